/* How NCCL's GIN proxy and its host RMA drive a table. The sources are those of NCCL 2.30.7. */
#include <limits.h>
#include <pthread.h>

#include "tests/rma/flow.h"

/* The host RMA of 2.30.4 is such a caller. So is any NCCL while its thread is paused. */
EACH_RMA_VERSION(habits, nobody_has_to_call_the_progress_function)
{
	struct group group;

	group_open(&group, rma, 2, 200 * KIB);
	group.never_progresses = true;
	check_round_trip(&group.ranks[ORIGIN], TARGET, 8, 1);
	check_round_trip(&group.ranks[ORIGIN], TARGET, 200 * KIB, 2);
	group_close(&group);
}

EACH_RMA_VERSION(habits, a_target_in_another_process_makes_no_call)
{
	const size_t len = 300000;
	struct group group;
	struct rank *origin = &group.ranks[ORIGIN];
	struct peer peer;

	group_open_with_peer(&group, rma, &peer, "await pause");
	pattern_fill(origin->data.view, len, 0);
	perform(origin, with_signal(origin, put_op(origin, TARGET, 0, 0, len), 0, len));
	perform(origin, get_op(origin, TARGET, 0, MIB, len));
	MUST(pattern_holds(origin->data.view + MIB, len, 0));
	peer_await_pause(&peer);
	MUST(runs_on(SELF, NEWEST_SENDER, transport_under_test()));
	group_close(&group);
	MUST(peer_end(&peer, false) == 0);
}

/* rma_proxy_progress.cc: ncclRmaProxyFlushNicGpuPath. Its source is its destination. */
EACH_RMA_VERSION(habits, a_captured_graph_puts_a_word_onto_itself_and_spins_on_test)
{
	struct group group;
	struct rank *rank = &group.ranks[ORIGIN];

	group_open(&group, rma, 2, 16);
	group.never_progresses = true;
	for (int i = 0; i < 20; i++)
		perform(rank, put_op(rank, ORIGIN, 8, 8, 8));
	fence(rank, ORIGIN);
	MUST(lanes_on(SELF, NEWEST_RECEIVER, transport_under_test()).bytes >= UINT64_C(20) * 8);
	group_close(&group);
}

/* A run of hinted operations may end with a flush, after which only progress is called. */
EACH_RMA_VERSION(habits, an_operation_that_promises_another_needs_none)
{
	struct group group;
	struct rank *origin = &group.ranks[ORIGIN];
	void *request, *flush;
	struct rma_op op;

	group_open(&group, rma, 2, 4096);
	check_round_trip(origin, TARGET, 100, 1);
	op = with_signal(origin, put_op(origin, TARGET, 0, 0, 100), 0, 1);
	op.aggregate = true;
	request = post(origin, op);
	MUST(rma_iflush(rma, origin->block, origin->signals.mhandle, TARGET, &flush) == OK);
	MUST(await_signal(&group.ranks[TARGET], 0, 0) == 1);
	MUST(pattern_holds(group.ranks[TARGET].data.view, 100, 1));
	await_request(origin, request);
	group_close(&group);
}

struct proxy {
	pthread_t thread;
	struct flow *flow;
	struct rank *rank;
	_Atomic bool stop;
};

/* gin_host_proxy.cc: ncclGinProxyProgress. */
static void *run_proxy(void *arg)
{
	struct proxy *proxy = arg;
	struct rank *rank = proxy->rank;

	for (uint64_t began = weft_now(); !proxy->stop; pause_in_wait(began)) {
		if (rank->number != TARGET)
			flow_push(proxy->flow, rank->number);
		MUST(rma_call(rank->group->rma, RMA_PROGRESS, rank->block) == OK);
	}
	return NULL;
}

/* Make, use and destroy what a device communicator needs, as the application's thread does. */
static void come_and_go(struct flow *flow)
{
	struct group *group = flow->group;
	struct rank *origin = &group->ranks[ORIGIN];
	struct region signals[MAX_RANKS] = { 0 };
	struct rma_op op = signal_op(origin, TARGET, 0, 1);
	void *blocks[MAX_RANKS];

	MUST(group->size > ORIGIN);
	for (int i = 0; i < group->size; i++) {
		struct rank *rank = &group->ranks[i];

		MUST(rma_create_context(group->rma, rank->comm, 8, INT_MIN, &blocks[i]) == OK);
		signals[i] = region_open(rank, 64, STRICT_ORDER | NEVER_RESET);
		MUST(rma_last_error(group->rma, rank->block) == 0);
	}
	op.signal = signals[ORIGIN].mhandle;
	perform(origin, op);
	UNTIL(*(_Atomic uint64_t *)signals[TARGET].view == 1)
		flow_read(flow);
	for (int i = 0; i < group->size; i++) {
		MUST(rma_call(group->rma, RMA_DESTROY_CONTEXT, blocks[i]) == OK);
		region_close(&group->ranks[i], &signals[i]);
	}
}

EACH_RMA_VERSION(threads, the_application_registers_and_reads_while_each_ranks_proxy_spins)
{
	struct proxy proxies[3];
	struct group group;
	struct flow flow;

	group_open(&group, rma, WEFT_ARRAY_SIZE(proxies), FLOW_BYTES(80 * KIB));
	group.never_progresses = true;
	flow_start(&flow, &group);
	for (int i = 0; i < group.size; i++) {
		proxies[i] = (struct proxy){ .flow = &flow, .rank = &group.ranks[i] };
		MUST(!pthread_create(&proxies[i].thread, NULL, run_proxy, &proxies[i]));
	}
	for (uint64_t i = 1; i <= 10; i++) {
		come_and_go(&flow);
		UNTIL(flow.bytes_seen >= i * 200 * KIB)
			flow_read(&flow);
	}
	for (int i = 0; i < group.size; i++) {
		proxies[i].stop = true;
		MUST(!pthread_join(proxies[i].thread, NULL));
	}
	flow_end(&flow);
	group_close(&group);
	MUST(!warning_count());
}

EACH_RMA_VERSION(scale, contexts_share_one_connection_and_a_rank_that_is_not_addressed_has_none)
{
	struct group group;
	struct rank *origin = &group.ranks[ORIGIN];
	void *requests[MANY_CONTEXTS];

	COUNTERS_AWAIT(!counters_of(SELF, ALL_CONNS).open);
	group_open_among_many(&group, rma);
	MUST(!counters_of(SELF, ALL_CONNS).open);
	for (int i = 0; i < MANY_CONTEXTS; i++) {
		struct rma_op op = signal_op(origin, TARGET, (size_t)i, (uint64_t)i + 1);

		op.context = i;
		requests[i] = post(origin, op);
	}
	for (size_t i = 0; i < MANY_CONTEXTS; i++) {
		await_request(origin, requests[i]);
		MUST(await_signal(&group.ranks[TARGET], i, 0) == i + 1);
	}
	MUST(counters_of(SELF, SENDERS).open == 1 && counters_of(SELF, RECEIVERS).open == 1);
	group_close(&group);
}
