/*
 * A rank of a job that computes and all-reduces in turn:  test-training RANK RANKS
 *
 * It checks every result, and prints a line once it has started. Its computing is a sleep, so that
 * many ranks fit on few cores. After SIGUSR1 that takes ten times as long.
 */
#include <nccl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define ELEMENTS_PER_RANK (128 << 10) /* With so many, a ring uses both of two rails. */
#define MAX_RANKS 8
#define COMPUTE_US 50000

static volatile sig_atomic_t slowdown = 1;
static int data[MAX_RANKS * ELEMENTS_PER_RANK];

static void slow_down(int number)
{
	(void)number;
	slowdown = 10;
}

int main(int argc, char **argv)
{
	int rank = argc == 3 ? (int)strtol(argv[1], NULL, 10) : -1;
	int ranks = argc == 3 ? (int)strtol(argv[2], NULL, 10) : -1;
	int count = ranks * ELEMENTS_PER_RANK;
	ncclComm_t comm;

	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = slow_down }, NULL);
	if (ranks > MAX_RANKS || ncclCommInitRank(&comm, ranks, (ncclUniqueId){ { 0 } }, rank))
		return 1;
	for (int step = 0;; step++) {
		usleep(COMPUTE_US * (useconds_t)slowdown);
		for (int i = 0; i < count; i++)
			data[i] = i + step + rank;
		if (ncclAllReduce(data, data, (size_t)count, ncclInt, ncclSum, comm, NULL))
			return 1;
		for (int i = 0; i < count; i++)
			if (data[i] != ranks * (i + step) + ranks * (ranks - 1) / 2)
				abort();
		if (step == 1 && (puts("0") < 0 || fflush(stdout)))
			return 1;
	}
}
