/* One-sided operations on the simulated adapters: queue pairs, stripes and failover. */
#include <limits.h>

#include "tests/rdma/gpu_memory.h"
#include "tests/rma/flow.h"

/* Add the adapters a to d, and name the devices of the origins and of the target. */
static void place_ranks(const char *origins, const char *target)
{
	add_devices(false);
	setenv("TEST_TRANSPORT", "ib", 1);
	setenv("TEST_SEND_DEVICE", origins, 1);
	setenv("TEST_RECV_DEVICE", target, 1);
	setenv("WEFT_MULTIPATH_LANES", "0", 1);
	setenv("WEFT_STALL_MS", "200", 0);
}

/* NCCL may first ask this table for its count after it has fused devices for the net table. */
Test(adapters, that_nccl_has_fused_are_not_counted)
{
	int members[9] = { 2, 0, 1 }, fused;

	place_ranks("a", "b");
	MUST(NET_CALL(newest_net(), MAKE_VDEVICE, int *, int *)(&fused, members) == OK);
	cr_assert(net_devices(newest_net()) == 5 && rma_devices(newest_rma()) == 4);
}

static void check_queue_pairs(struct rma *rma)
{
	struct group group;
	struct rank *origin = &group.ranks[ORIGIN];

	COUNTERS_AWAIT(!sim_usage().queue_pairs);
	group_open_among_many(&group, rma);
	MUST(!sim_usage().queue_pairs);
	for (int i = 0; i < MANY_CONTEXTS; i++) {
		struct rma_op put = put_op(origin, TARGET, 0, 0, 8);

		put.context = i;
		perform(origin, put);
	}
	fence(origin, TARGET);
	MUST(sim_usage().queue_pairs == 2); /* the two ends of one lane */
	group_close(&group);
	COUNTERS_AWAIT(!sim_usage().queue_pairs && !sim_usage().regions);
}

Test(adapters, have_one_queue_pair_for_each_rank_that_is_addressed_whatever_the_contexts)
{
	place_ranks("a", "b");
	run_rma_versions(check_queue_pairs);
}

static void check_traffic_class(struct rma *rma, int given, int expected)
{
	struct group group;
	void *block;

	COUNTERS_AWAIT(!sim_usage().queue_pairs);
	group_connect(&group, rma, 2, given);
	for (int i = 0; i < 2; i++) {
		struct rank *rank = &group.ranks[i];

		MUST(rma_create_context(rma, rank->comm, 1, INT_MIN, &block) == OK);
		MUST(rma_call(rma, RMA_DESTROY_CONTEXT, block) == OK);
		rank->signals = region_open(rank, SIGNAL_BYTES, STRICT_ORDER);
	}
	fence(&group.ranks[ORIGIN], TARGET);
	MUST(qp_of(devices[0])->attr.ah_attr.grh.traffic_class == expected);
	group_close(&group);
}

static void check_traffic_classes(struct rma *rma)
{
	check_traffic_class(rma, 96, 96);
	check_traffic_class(rma, INT_MIN, 0);
}

Test(adapters, take_a_blocks_traffic_class_unless_it_is_unset)
{
	place_ranks("a", "b");
	run_rma_versions(check_traffic_classes);
}

static bool is_relaxed(const struct region *region)
{
	const struct sim_fabric *fabric = sim_fabric();
	int found = 0, relaxed = 0;

	sim_lock();
	for (const struct sim_mr *mr = fabric->mrs; mr < fabric->mrs + fabric->mr_slots.end; mr++) {
		if (mr->key && mr->memory == region->view) {
			found++;
			relaxed += !!(mr->access & IBV_ACCESS_RELAXED_ORDERING);
		}
	}
	sim_unlock();
	MUST(found == 1);
	return relaxed;
}

static void check_ordering(struct rma *rma)
{
	struct group group;

	group_open(&group, rma, 1, 4096);
	MUST(is_relaxed(&group.ranks[0].data) && !is_relaxed(&group.ranks[0].signals));
	group_close(&group);
}

Test(adapters, register_without_relaxed_ordering_where_nccl_asks_for_strict)
{
	place_ranks("a", "b");
	run_rma_versions(check_ordering);
}

/* The origin's adapters write the put, and the target's write the answer to the get. */
static void check_stripes(struct rma *rma)
{
	const size_t len = 2 * MIB;
	struct group group;
	uint64_t before[4];

	group_open(&group, rma, 2, len);
	check_round_trip(&group.ranks[ORIGIN], TARGET, 8, 1);
	GROUP_UNTIL(&group, runs_on(SELF, SENDERS, "ib/a ib/b ib/c ib/d"));
	for (int i = 0; i < 4; i++)
		before[i] = devices[i]->counts.bytes;
	check_round_trip(&group.ranks[ORIGIN], TARGET, len, 2);
	for (int i = 0; i < 4; i++) {
		uint64_t bytes = devices[i]->counts.bytes - before[i];

		MUST(bytes > len / 4 && bytes < len * 3 / 4);
	}
	MUST(!lanes_on(SELF, ALL_CONNS, "tcp").bytes);
	group_close(&group);
}

Test(adapters, that_are_fused_each_carry_a_share_of_a_large_put_and_of_a_get)
{
	setenv("WEFT_FUSE", "a,b;c,d", 1);
	setenv("WEFT_STALL_MS", "60000", 1);
	place_ranks("a+b", "c+d");
	run_rma_versions(check_stripes);
}

/*
 * The target's ports hold a put back until its region is deregistered. The same pages are in a
 * second region, and are registered with the net table.
 */
static void check_dead_key(struct rma *rma, int first_port, int ports)
{
	const size_t len = MIB;
	struct group group;
	struct rank *origin = &group.ranks[ORIGIN], *target = &group.ranks[TARGET];
	struct region again = { 0 };
	void *request, *in_net;
	struct pair pair;

	pair_open(&pair, newest_net(), 4096);
	group_open(&group, rma, 2, len);
	again.view = target->data.view;
	MUST(rma_reg(rma, target->comm, again.view, len, HOST_MEMORY, 0, &again.mhandle) == OK);
	MUST(net_reg(pair.rx.net, pair.rx.comm, again.view, len, HOST_MEMORY, &in_net) == OK);
	pattern_fill(origin->data.view, len, 1);
	perform(origin, put_op(origin, TARGET, 0, 0, len));
	fence(origin, TARGET);
	GROUP_UNTIL(&group, lanes_on(SELF, NEWEST_SENDER, "ib").up == ports);

	for (int i = first_port; i < first_port + ports; i++)
		SIM_SET(devices[i]->ports[0].black_hole, true);
	request = post(origin, put_op(origin, TARGET, 0, 0, len));
	MUST(!request_is_done(origin, request));
	region_deregister(target, &target->data);
	memset(again.view, 0x77, len);
	for (int i = first_port; i < first_port + ports; i++)
		SIM_SET(devices[i]->ports[0].black_hole, false);

	await_request(origin, request);
	fence(origin, TARGET);
	MUST(all_bytes_are(again.view, len, 0x77));
	MUST(counters_of(SELF, NEWEST_SENDER).failovers && !rma_last_error(rma, target->block));
	MUST(net_dereg(pair.rx.net, pair.rx.comm, in_net) == OK);
	pair_close(&pair);
	region_close(target, &again);
	group_close(&group);
}

Test(adapters, refuse_a_write_that_was_on_its_way_to_a_deregistered_region)
{
	setenv("WEFT_STALL_MS", "1000", 1);
	place_ranks("a", "b");
	check_dead_key(newest_rma(), 1, 1);
}

/* Faults on two lanes would otherwise mean that the adapters cannot reach the memory at all. */
Test(adapters, that_are_fused_all_refuse_such_a_write_and_the_group_lives_on)
{
	setenv("WEFT_FUSE", "a,b;c,d", 1);
	setenv("WEFT_STALL_MS", "1000", 1);
	place_ranks("a+b", "c+d");
	check_dead_key(newest_rma(), 2, 2);
}

static void start_flow(struct flow *flow, struct group *group, struct rma *rma)
{
	group_open(group, rma, 3, FLOW_BYTES(200 * KIB));
	flow_start(flow, group);
	flow_move_on(flow, "ib/a");
}

Test(failover, goes_to_another_port_then_to_tcp_and_back_with_every_signal_counted_once)
{
	struct group group;
	struct flow flow;

	setenv("NCCL_IB_HCA", "a,b", 1);
	place_ranks("a", "a");
	start_flow(&flow, &group, newest_rma());
	set_port(devices[0], false);
	flow_move_on(&flow, "ib/b");
	set_port(devices[1], false);
	flow_move_on(&flow, "tcp");
	set_port(devices[0], true);
	flow_move_on(&flow, "ib/a");
	flow_end(&flow);
	MUST(WARNINGS_WITH("dropped to TCP"));
	group_close(&group);
}

/* The writes land, in any order, and the origin cannot know which. */
Test(failover, repeats_no_signal_when_only_acknowledgements_are_lost)
{
	struct group group;
	struct flow flow;

	setenv("SIM_SCATTER", "1", 1);
	setenv("WEFT_FUSE", "a,b;c,d", 1);
	place_ranks("a+b", "c+d");
	start_flow(&flow, &group, newest_rma());
	for (int port = 0; port < 2; port++) {
		const char *rail = port ? "ib/b" : "ib/a";
		int before = lanes_on(SELF, SENDERS, rail).failovers;

		SIM_SET(devices[port]->ports[0].loses_acks, true);
		FLOW_UNTIL(&flow, lanes_on(SELF, SENDERS, rail).failovers > before);
		flow_move(&flow, 2 * MIB);
		SIM_SET(devices[port]->ports[0].loses_acks, false);
		flow_move_on(&flow, rail);
	}
	flow_end(&flow);
	group_close(&group);
}

static void check_failed_completions(struct rma *rma)
{
	struct group group;
	struct flow flow;

	start_flow(&flow, &group, rma);
	for (int device = 0; device < 2; device++) {
		const char *rail = device ? "ib/b" : "ib/a";
		int before;

		flow_move_on(&flow, rail);
		before = counters_of(SELF, ALL_CONNS).failovers;
		SIM_SET(devices[device]->fail_next, IBV_WC_RETRY_EXC_ERR);
		FLOW_UNTIL(&flow, counters_of(SELF, ALL_CONNS).failovers > before);
	}
	flow_move(&flow, MIB);
	flow_end(&flow);
	group_close(&group);
}

/* Under NCCL's own table, one failed completion ends the job. */
Test(failover, survives_a_failed_completion_at_an_origin_and_at_the_target)
{
	place_ranks("a", "b");
	run_rma_versions(check_failed_completions);
}
