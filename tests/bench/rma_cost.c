/*
 * What a one-sided operation costs on the simulated adapter:
 *
 *   rma-cost weft|LIBNCCL put|signal|get BYTES BATCH COUNT
 *
 * It calls an RMA table as NCCL's proxy does. Both ranks are on one thread and the adapter works at
 * once, so no call is spent waiting. Prints the work requests, doorbells and completions of both
 * ends, for COUNT batches. verbs_compare.py counts the instructions of move_message() under
 * callgrind.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/bench/simulated.h"
#include "tests/support/pattern.h"

#define MUST(call) must(!(call), #call)
#define MAX_BATCH 32
#define REGION_BYTES (512 * WEFT_KIB)

struct rank {
	void *ctx, *listen_comm, *group, *block, *data_mr, *signal_mr;
	char handle[NCCL_NET_HANDLE_BYTES];
	_Alignas(4096) char data[REGION_BYTES];
	_Alignas(4096) volatile uint64_t signal;
};

static const struct nccl_rma_v17 *rma;
static struct rank ranks[2], *const origin = &ranks[0], *const target = &ranks[1];
static enum {
	PUT,
	SIGNAL,
	GET
} operation;
static size_t len, batch;

static void must(bool condition, const char *call)
{
	if (!condition) {
		fprintf(stderr, "rma-cost: %s\n", call);
		exit(1);
	}
}

/* These calls are collective, so each rank makes them on a thread of its own. */
static void *join(void *arg)
{
	void *handles[] = { origin->handle, target->handle };
	struct nccl_rma_config_v17 config = { 1, -1, (int[]){ 0, 1 }, 2 };
	struct rank *rank = arg;

	MUST(rma->connect(rank->ctx, handles, 2, rank == target, rank->listen_comm, &rank->group,
			  NULL));
	MUST(rma->create_context(rank->group, &config, &rank->block));
	MUST(rma->reg_mr(rank->group, rank->data, REGION_BYTES, NCCL_PTR_HOST, 0, &rank->data_mr));
	MUST(rma->reg_mr(rank->group, (void *)&rank->signal, sizeof(rank->signal), NCCL_PTR_HOST,
			 NCCL_RMA_MR_STRICT_ORDER, &rank->signal_mr));
	return NULL;
}

static void connect_ranks(void)
{
	pthread_t thread;

	for (int i = 0; i < 2; i++) {
		MUST(rma->init(&ranks[i].ctx, 0, NULL));
		MUST(rma->listen(ranks[i].ctx, i, ranks[i].handle, &ranks[i].listen_comm));
	}
	MUST(pthread_create(&thread, NULL, join, target));
	join(origin);
	MUST(pthread_join(thread, NULL));
}

WEFT_INLINE ncclResult_t post(size_t index, void **request)
{
	uint32_t flags = index + 1 < batch ? NCCL_RMA_AGGREGATE : 0;
	void *block = origin->block, *mr = origin->data_mr;
	uint64_t at = index * len;

	if (operation == SIGNAL)
		return rma->iput_signal(block, 0, at, mr, len, at, mr, 1, 0, origin->signal_mr, 1,
					NCCL_RMA_SIGNAL_INC, true, flags, request);
	return (operation == GET ? rma->iget : rma->iput)(block, 0, at, mr, len, at, mr, 1, flags,
							  request);
}

/* NCCL's own table has no progress function, since its target does nothing. */
WEFT_INLINE int serve(void)
{
	return rma->progress ? (int)rma->progress(target->block) : 0;
}

/* As in message_cost.c, the first batch goes through this inline body directly. */
WEFT_INLINE int exchange(void)
{
	uint64_t expected = target->signal + (operation == SIGNAL ? batch : 0);
	void *requests[MAX_BATCH];
	int failed = 0;

	for (size_t i = 0; i < batch && !failed; i++)
		failed = (int)post(i, &requests[i]);
	for (size_t i = 0; i < batch && !failed;) {
		int done = 0;

		failed = (int)rma->test(origin->group, requests[i], &done);
		if (done)
			i++;
		else
			failed |= serve();
	}
	do
		failed |= operation == GET ? 0 : serve();
	while (!failed && target->signal < expected);
	return failed || target->signal != expected;
}

int move_message(void);

__attribute__((noinline)) int move_message(void)
{
	return exchange();
}

int main(int argc, char **argv)
{
	struct sim_device *devices[2], *a, *b;
	size_t count;

	must(argc == 6, "usage: rma-cost weft|LIBNCCL put|signal|get BYTES BATCH COUNT");
	operation = !strcmp(argv[2], "get") ? GET : !strcmp(argv[2], "signal") ? SIGNAL : PUT;
	len = strtoul(argv[3], NULL, 10);
	batch = strtoul(argv[4], NULL, 10);
	count = strtoul(argv[5], NULL, 10);
	MUST(batch > MAX_BATCH || len > REGION_BYTES || len * batch > REGION_BYTES);
	rma = simulated_rma_table(argv[1], devices);
	a = devices[0];
	b = devices[1];
	connect_ranks();
	MUST(exchange());
	a->counts = b->counts = (struct sim_counts){ 0 };
	for (size_t i = 0; i < count; i++) {
		pattern_fill((operation == GET ? target : origin)->data, len * batch, i);
		MUST(move_message());
		MUST(!pattern_holds((operation == GET ? origin : target)->data, len * batch, i));
	}
	must(a->counts.bytes + b->counts.bytes >= len * batch * count, "the wrong transport");
	printf("%zu %zu %zu\n", (size_t)(a->counts.work_requests + b->counts.work_requests),
	       (size_t)(a->counts.doorbells + b->counts.doorbells),
	       (size_t)(a->counts.completions + b->counts.completions));
	return 0;
}
