/* One-sided operations over TCP's worker lanes, and under its faults. */
#include <stdlib.h>

#include "net/wire/msg.h"
#include "tests/faults/lan.h"
#include "tests/rma/flow.h"
#include "tests/support/resets.h"

#define WORKERS 3

static void check_stripes(struct rma *rma)
{
	const size_t len = 4 * MIB;
	struct group group;
	struct rank *origin = &group.ranks[ORIGIN];
	uint64_t before[WORKERS];

	group_open(&group, rma, 2, len);
	perform(origin, put_op(origin, TARGET, 0, 0, len));
	GROUP_UNTIL(&group, lanes_on(SELF, NEWEST_SENDER, "tcp").up > WORKERS &&
				    lanes_on(SELF, NEWEST_RECEIVER, "tcp").up > WORKERS);
	fence(origin, TARGET);
	for (int i = 0; i < WORKERS; i++)
		before[i] = lanes_numbered(SELF, NEWEST_RECEIVER, WEFT_FIRST_WORKER_LANE + i).bytes;
	pattern_fill(origin->data.view, len, 1);
	perform(origin, with_signal(origin, put_op(origin, TARGET, 0, 0, len), 0, 1));
	MUST(await_signal(&group.ranks[TARGET], 0, 0) == 1);
	MUST(pattern_holds(group.ranks[TARGET].data.view, len, 1));
	for (int i = 0; i < WORKERS; i++)
		MUST(lanes_numbered(SELF, NEWEST_RECEIVER, WEFT_FIRST_WORKER_LANE + i).bytes >=
		     before[i] + len / WORKERS / 2);
	group_close(&group);
}

Test(tcp, a_large_put_is_striped_over_the_worker_lanes)
{
	setenv("WEFT_TCP_THREADS", "3", 1);
	setenv("WEFT_MULTIPATH_LANES", "0", 1);
	run_rma_versions(check_stripes);
}

/* Only TCP can have such a region without the memory for it. */
EACH_RMA_VERSION(tcp, offsets_have_64_bits)
{
	struct group group;

	group_open(&group, rma, 2, 4100 * MIB);
	check_round_trip(&group.ranks[ORIGIN], TARGET, 100 * KIB, 1);
	group_close(&group);
}

static void check_resets(struct rma *rma)
{
	struct group group;
	struct flow flow;

	group_open(&group, rma, 3, FLOW_BYTES(300 * KIB));
	flow_start(&flow, &group);
	flow_move(&flow, MIB);
	for (int i = 0; i < 3; i++) {
		int failovers = counters_of(SELF, NEWEST_SENDER).failovers;
		uint64_t seen[3] = { 0, flow.origins[1].posted, flow.origins[2].posted };

		MUST(reset_connections());
		FLOW_UNTIL(&flow, flow.origins[1].seen > seen[1] &&
					  flow.origins[2].seen > seen[2] &&
					  counters_of(SELF, SENDERS).failovers > failovers);
	}
	flow_end(&flow);
	group_close(&group);
}

Test(tcp, resets_lose_and_repeat_no_signal)
{
	setenv("WEFT_STALL_MS", "200", 1);
	run_rma_versions(check_resets);
}

/* The rule changes a word before TCP's checksum is made, so only Weft's can find it. */
Test(tcp, corruption_is_repaired_before_any_signal_announces_it)
{
	struct group group;
	struct flow flow;

	lan_open();
	setenv("NCCL_SOCKET_IFNAME", "=lo", 1);
	setenv("WEFT_STALL_MS", "200", 1);
	lan_shell(
		NULL, NEAR,
		"ip link set lo mtu 1500 gso_max_segs 1 && "
		"echo 'table ip t { chain c { type filter hook output priority 0; "
		"meta length > 1400 numgen inc mod 1000 == 500 @th,4000,32 set 0x55aa55aa; }; }' | "
		"nft -f -");
	group_open(&group, newest_rma(), 3, FLOW_BYTES(100 * KIB));
	flow_start(&flow, &group);
	FLOW_UNTIL(&flow, corruptions_on(SELF, "lo") > 8);
	flow_end(&flow);
	MUST(WARNINGS_WITH("checksum"));
	group_close(&group);
}
