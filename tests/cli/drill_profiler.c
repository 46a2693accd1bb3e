/*
 * Plays NCCL's side of the profiler table:  test-drill-profiler v4|v5 RANK RANKS FOLDER
 *
 * It answers letters as drill.c does. They are r (all-reduce), b (broadcast from rank 0), g (an
 * all-reduce in a CUDA graph), z (sleep for 20 ms), w (an all-reduce whose kernel waits for 20 ms)
 * and d (destroy). Like NCCL's, no call waits for another rank. The layouts and the order of the
 * calls are those of NCCL 2.27 and 2.28, and are not taken from Weft's header.
 */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"

enum {
	GROUP = 1,
	COLL = 2,
	KERNEL_CH = 64,
	GROUP_API = 256,
	COLL_API = 512,
	KERNEL_CH_STOP = 22,
};

/* The type, the parent and the rank take a word each. The members of the union follow. */
struct event {
	uint64_t type, parent, rank, words[12];
};

static const struct {
	const char *name;
	union {
		int (*v4)(void **, int *, const char *, uint64_t, int, int, int, void *);
		int (*v5)(void **, uint64_t, int *, const char *, int, int, int, void *);
	} init;
	int (*start)(void *, void **, const struct event *);
	int (*stop)(void *);
	int (*record)(void *, int, const uint64_t *);
	int (*finalize)(void *);
} *table;

static bool is_v4;
static void *context;
static int mask;

/* Version 4 sets only the first byte of its type, and leaves the rest as the stack had it. */
static void *start(struct event event)
{
	void *handle = &mask;

	event.type |= is_v4 ? 0xa5a5a500 : 0;
	if (table->start(context, &handle, &event) || handle == &mask)
		abort();
	return handle;
}

static void call(const char *func, uint64_t count, bool in_graph, unsigned kernel_us)
{
	static uint64_t sequences[2];
	uint64_t *sequence = &sequences[*func == 'B'], type = (uintptr_t)"ncclFloat32";

	if (!is_v4 && mask & (COLL_API | COLL | KERNEL_CH)) {
		start((struct event){ .type = GROUP_API, .words = { in_graph } });
		start((struct event){ COLL_API,
				      .words = { (uintptr_t)func, count, type, 0, 0, in_graph } });
	}
	if (mask & (COLL | KERNEL_CH) && (start((struct event){ .type = GROUP }) || !is_v4)) {
		start((struct event){
			COLL, .words = { *sequence, (uintptr_t)func, 0, 0, count, 0, type } });
	}
	*sequence += !in_graph;
	for (uint64_t channel = 0, began = weft_now(); channel < 2; channel++) {
		void *handle =
			mask & KERNEL_CH
				? start((struct event){ KERNEL_CH, .words = { channel, began } })
				: NULL;

		usleep(channel ? 0 : kernel_us);
		if (handle && (table->record(handle, KERNEL_CH_STOP, &(uint64_t){ weft_now() }) ||
			       table->stop(handle)))
			abort();
	}
}

static int act(int letter)
{
	if (letter == 'd')
		return table->finalize(context);
	if (letter == 'z')
		return usleep(20000);
	call(letter == 'b' ? "Broadcast" : "AllReduce", letter == 'b' ? 7 : 1000, letter == 'g',
	     letter == 'w' ? 20000 : 0);
	return 0;
}

int main(int argc, char **argv)
{
	void *plugin = argc == 5 ? dlopen(PLUGIN, RTLD_NOW) : NULL;
	int rank, ranks, result;

	if (!plugin)
		return 2;
	is_v4 = !strcmp(argv[1], "v4");
	rank = (int)strtol(argv[2], NULL, 10);
	ranks = (int)strtol(argv[3], NULL, 10);
	table = dlsym(plugin, is_v4 ? "ncclProfiler_v4" : "ncclProfiler_v5");
	result = is_v4 ? table->init.v4(&context, &mask, NULL, 0xabcd, 1, ranks, rank, NULL)
		       : table->init.v5(&context, 0xabcd, &mask, NULL, 1, ranks, rank, NULL);
	for (int letter;
	     printf("%d\n", result) > 0 && !fflush(stdout) && (letter = getchar()) != EOF;)
		result = act(letter);
	return 0;
}
