/*
 * As drill.c, for one-sided operations:  test-drill-one-sided rma RANK RANKS FOLDER
 *
 * Each rank starts with one region, and its target is the next rank. The letters are n (register a
 * new region), p (put the newest region, with a signal), g (get it), f (flush), and w (poll until a
 * signal has come since the last w). Between letters a rank makes no call.
 */
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "net/rma.h"

#define MAX_RANKS 8

static int rank, ranks;
static struct weft_rma_group *group;
static struct weft_rma_region *region;
static struct {
	char data[256 << 10];
	_Atomic uint64_t signal;
} memory;

/* Write this rank's handle to a file, and then read those of the others. */
static int join(const char *folder)
{
	static char handles[MAX_RANKS][WEFT_HANDLE_BYTES];
	void *pointers[MAX_RANKS];
	int err;

	weft_net_open(NULL);
	err = weft_rma_open(0, handles[rank], &group);
	if (err)
		return err;
	for (int i = 0; i < ranks; i++) {
		int of = (rank + i) % ranks;
		char path[512];

		snprintf(path, sizeof(path), "%s/handle%d", folder, of);
		for (size_t moved = 0; !moved; usleep(1000)) {
			FILE *file = fopen(path, i ? "r" : "w");

			if (!file)
				continue;
			moved = i ? fread(handles[of], WEFT_HANDLE_BYTES, 1, file)
				  : fwrite(handles[of], WEFT_HANDLE_BYTES, 1, file);
			fclose(file);
		}
		pointers[of] = handles[of];
	}
	return weft_rma_join(group, pointers, ranks, rank, NULL);
}

static int add_region(void)
{
	const struct weft_range range = { &memory, sizeof(memory), .dmabuf_fd = -1 };

	return weft_rma_register(group, &range, false, &region);
}

static int operate(int letter)
{
	struct weft_rma_op op = { (rank + 1) % ranks, sizeof(memory.data), region,
				  .remote = region };
	struct weft_rma_req *req;
	int err;

	if (letter == 'p') {
		op.signal = region;
		op.signal_offset = sizeof(memory.data);
		op.signal_value = 1;
		err = weft_rma_put(group, &op, &req);
	} else if (letter == 'g') {
		err = weft_rma_get(group, &op, &req);
	} else {
		err = weft_rma_flush(group, op.rank, &req);
	}
	if (err)
		return err;
	while ((err = weft_rma_test(req)) == -EAGAIN)
		usleep(1000);
	return err;
}

static int await_signal(void)
{
	for (; !atomic_exchange(&memory.signal, 0); usleep(1000))
		weft_rma_progress(group);
	return 0;
}

int main(int argc, char **argv)
{
	int result;

	if (argc != 5)
		return 2;
	rank = (int)strtol(argv[2], NULL, 10);
	ranks = (int)strtol(argv[3], NULL, 10);
	result = ranks <= MAX_RANKS ? join(argv[4]) : -EINVAL;
	if (!result)
		result = add_region();
	while (printf("%d\n", result) > 0 && !fflush(stdout)) {
		int letter = getchar();

		if (letter == EOF)
			break;
		result = letter == 'n'   ? add_region()
			 : letter == 'w' ? await_signal()
					 : operate(letter);
	}
	if (group)
		weft_rma_close(group);
	return 0;
}
