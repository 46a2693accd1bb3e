/*
 * A rank that makes the calls that a test asks for:  test-drill library|plugin RANK RANKS FOLDER
 *
 * It prints a result when it has started, and one for each letter that it reads on standard input.
 *
 * With `library`, the letters are r (all-reduce), b (broadcast), s (split the communicator),
 * c (all-reduce in the split one) and a (abort).
 *
 * With `plugin`, it plays NCCL in a ring, whose handles pass through files in FOLDER. Each letter
 * sends a message once round the ring: rank 0 sends and then receives, and every other rank
 * receives and then sends. A message with wrong data gives the result -1.
 */
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/abi.h"

#define WRONG_DATA (-1)

enum direction {
	RECV,
	SEND,
	DIRECTIONS
};

static int rank, ranks;
static char memory[DIRECTIONS][256 << 10];
static ncclComm_t world, child;
static struct net net;
static void *comms[DIRECTIONS], *mhandles[DIRECTIONS];

static int call_library(int letter)
{
	if (letter == 's')
		return ncclCommSplit(world, 0, rank, &child, NULL);
	if (letter == 'a')
		return ncclCommAbort(world);
	if (letter == 'b')
		return ncclBcast(memory, 7, ncclFloat, 0, world, NULL);
	return ncclAllReduce(memory, memory, 1000, ncclFloat, ncclSum,
			     letter == 'c' ? child : world, NULL);
}

/* Publish this rank's handle, and replace it with the next rank's. */
static void exchange_handles(const char *folder, char handle[HANDLE_BYTES])
{
	char path[512];
	size_t got = 0;
	FILE *file;

	snprintf(path, sizeof(path), "%s/handle%d", folder, rank);
	file = fopen(path, "w");
	if (!file || !fwrite(handle, HANDLE_BYTES, 1, file) || fclose(file))
		abort();
	snprintf(path, sizeof(path), "%s/handle%d", folder, (rank + 1) % ranks);
	for (; !got; usleep(1000)) {
		file = fopen(path, "r");
		if (file) {
			got = fread(handle, HANDLE_BYTES, 1, file);
			fclose(file);
		}
	}
}

static int join_ring(const char *folder)
{
	char handle[HANDLE_BYTES];
	void *listener;
	int err = net_init(&net, 11);

	if (!err)
		err = net_listen(&net, 0, handle, &listener);
	if (err)
		return err;
	exchange_handles(folder, handle);
	for (; !err && !(comms[RECV] && comms[SEND]); usleep(1000)) {
		if (!comms[SEND])
			err = net_connect(&net, 0, handle, &comms[SEND]);
		if (!comms[RECV] && !err)
			err = net_accept(&net, listener, &comms[RECV]);
	}
	for (int i = 0; i < DIRECTIONS && !err; i++)
		err = net_reg(&net, comms[i], memory[i], sizeof(*memory), HOST_MEMORY,
			      &mhandles[i]);
	return err;
}

static int transfer(enum direction direction)
{
	void *request = NULL, *data = memory[direction];
	size_t len = sizeof(*memory);
	int tag = 9, done = 0, err = 0, size;

	for (; !err && !request; usleep(1000)) {
		if (direction == SEND)
			err = net_isend(&net, comms[SEND], data, len, tag, mhandles[SEND],
					&request);
		else
			err = net_irecv(&net, comms[RECV], 1, &data, &len, &tag, &mhandles[RECV],
					false, &request);
	}
	for (; !err && !done; usleep(1000))
		err = net_test(&net, request, &done, &size);
	return err;
}

/* In one round every rank sends the same bytes, which differ from those of the round before. */
static int send_round_ring(void)
{
	static size_t rounds;
	int err;

	rounds++;
	for (size_t i = 0; i < sizeof(*memory); i++)
		memory[SEND][i] = (char)(i % 251 + rounds);
	err = transfer(rank ? RECV : SEND);
	if (!err)
		err = transfer(rank ? SEND : RECV);
	if (!err && memcmp(memory[RECV], memory[SEND], sizeof(*memory)) != 0)
		err = WRONG_DATA;
	return err;
}

int main(int argc, char **argv)
{
	bool library;
	int result;

	if (argc != 5)
		return 2;
	library = !strcmp(argv[1], "library");
	rank = (int)strtol(argv[2], NULL, 10);
	ranks = (int)strtol(argv[3], NULL, 10);
	if (library)
		result = ncclCommInitRank(&world, ranks, (ncclUniqueId){ { 0 } }, rank);
	else
		result = join_ring(argv[4]);
	while (printf("%d\n", result) > 0 && !fflush(stdout)) {
		int letter = getchar();

		if (letter == EOF)
			break;
		result = library ? call_library(letter) : send_round_ring();
	}
	return library && !result ? (int)ncclCommDestroy(world) : 0;
}
