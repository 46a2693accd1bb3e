/* One-sided operations over Soft-RoCE while its ports go down. All ranks are in this process. */
#include "net/wire/msg.h"
#include "tests/guest/guest.h"
#include "tests/rma/flow.h"

/* The origins' puts must leave by the interface, by the kernel's count, and by its adapter. */
static void move_by(struct flow *flow, const char *interface, const char *rail)
{
	uint64_t before = bytes_sent_by(interface);

	flow_move_on(flow, rail);
	MUST(bytes_sent_by(interface) > before + flow->slot_bytes);
}

/*
 * The target has the origins' ports too. So a backup lane may join a port to itself, and its bytes
 * count for that adapter without leaving by its interface.
 */
static void await_first_ports(struct flow *flow)
{
	FLOW_UNTIL(flow, lanes_numbered(SELF, SENDERS, WEFT_FIRST_PRIMARY_LANE).up ==
				 counters_of(SELF, SENDERS).open);
}

Test(failover, one_sided_operations_stripe_and_outlive_one_port_and_then_both,
     .fini = guest_restore)
{
	struct group group;
	struct flow flow;

	setenv("WEFT_FUSE", "rxe_a0,rxe_a1;rxe_b0,rxe_b1", 1);
	setenv("TEST_SEND_DEVICE", "rxe_a0+rxe_a1", 1);
	setenv("TEST_RECV_DEVICE", "rxe_b0+rxe_b1", 1);
	group_open(&group, newest_rma(), 3, FLOW_BYTES(100 * KIB));
	flow_start(&flow, &group);
	move_by(&flow, "a0", "ib/rxe_a0");
	move_by(&flow, "a1", "ib/rxe_a1");
	set_link("a0", false);
	move_by(&flow, "a1", "ib/rxe_a1");
	set_link("a1", false);
	move_by(&flow, "lo", "tcp");
	set_link("a0", true);
	set_link("a1", true);
	await_first_ports(&flow);
	move_by(&flow, "a0", "ib/rxe_a0");
	flow_end(&flow);
	group_close(&group);
}
