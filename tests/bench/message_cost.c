/*
 * What one message costs on the simulated adapter:  message-cost weft|LIBNCCL BYTES COUNT
 *
 * Both ends are on one thread and the adapter works at once, so no call is spent waiting. Prints
 * the work requests, doorbells and completions of both ends. verbs_compare.py counts the
 * instructions of move_message() under callgrind. With NCCL_IB_DISABLE=1 it goes by loopback.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/bench/simulated.h"
#include "tests/support/pattern.h"

#define MUST(call) must(!(call), #call)
#define SLOT_BYTES (512 * WEFT_KIB)

static const struct nccl_net_v11 *net;
static void *send_comm, *recv_comm, *send_mr, *recv_mr;
static char source[SLOT_BYTES], target[SLOT_BYTES];

static void must(bool condition, const char *call)
{
	if (!condition) {
		fprintf(stderr, "message-cost: %s\n", call);
		exit(1);
	}
}

static void connect_ends(void)
{
	void *ctx = NULL, *listen_comm, *dev_comm = NULL;
	char handle[NCCL_NET_HANDLE_BYTES];

	MUST(net->init(&ctx, 0, &(struct nccl_net_config){ -1 }, NULL, NULL));
	MUST(net->listen(ctx, !getenv("NCCL_IB_DISABLE"), handle, &listen_comm));
	while (!send_comm || !recv_comm) {
		MUST(!send_comm && net->connect(ctx, 0, handle, &send_comm, &dev_comm));
		MUST(!recv_comm && net->accept(listen_comm, &recv_comm, &dev_comm));
	}
	MUST(net->reg_mr(send_comm, source, sizeof(source), NCCL_PTR_HOST, &send_mr));
	MUST(net->reg_mr(recv_comm, target, sizeof(target), NCCL_PTR_HOST, &recv_mr));
}

/*
 * The first message may wait for set-up, so main() sends it through this inline body directly.
 * Later messages go through move_message(), which is what callgrind counts.
 */
static inline __attribute__((always_inline)) int exchange(size_t len)
{
	void *data = target, *send = NULL, *recv = NULL, *phandle = NULL;
	int tag = 0, sent = 0, received = 0, size = 0, failed = 0;
	size_t capacity = SLOT_BYTES;

	while (!failed && !recv)
		failed = (int)net->irecv(recv_comm, 1, &data, &capacity, &tag, &recv_mr, &phandle,
					 &recv);
	while (!failed && !send)
		failed = (int)net->isend(send_comm, source, len, tag, send_mr, NULL, &send);
	while (!failed && !sent)
		failed = (int)net->test(send, &sent, &size);
	while (!failed && !received)
		failed = (int)net->test(recv, &received, &size);
	return failed || (size_t)size != len;
}

int move_message(size_t len);

__attribute__((noinline)) int move_message(size_t len)
{
	return exchange(len);
}

int main(int argc, char **argv)
{
	struct sim_device *devices[2], *a, *b;
	size_t len, count;

	must(argc == 4, "usage: message-cost weft|LIBNCCL BYTES COUNT");
	len = strtoul(argv[2], NULL, 10);
	count = strtoul(argv[3], NULL, 10);
	MUST(len > SLOT_BYTES);
	net = simulated_table(argv[1], devices);
	a = devices[0];
	b = devices[1];
	connect_ends();
	MUST(exchange(len));
	a->counts = b->counts = (struct sim_counts){ 0 };
	for (size_t i = 0; i < count; i++) {
		pattern_fill(source, len, i);
		MUST(move_message(len));
		MUST(!pattern_holds(target, len, i));
	}
	must((a->counts.bytes < len * count) == !!getenv("NCCL_IB_DISABLE"), "the wrong transport");
	printf("%zu %zu %zu\n", (size_t)(a->counts.work_requests + b->counts.work_requests),
	       (size_t)(a->counts.doorbells + b->counts.doorbells),
	       (size_t)(a->counts.completions + b->counts.completions));
	return 0;
}
