/* Real faults under a stream over Soft-RoCE. We have the ports rxe_a*, and the peer rxe_b*. */
#include "tests/guest/guest.h"
#include "tests/support/resets.h"

static struct job job;

static void start_fused(void)
{
	setenv("WEFT_FUSE", "rxe_a0,rxe_a1", 1);
	guest_start(&job, "NCCL_IB_HCA=rxe_b WEFT_FUSE=rxe_b0,rxe_b1");
}

Test(failover, one_port_down_then_both_then_back, .fini = guest_restore)
{
	start_fused();
	guest_check_interfaces(&job, PORT0 | PORT1);
	set_link("a0", false);
	job_await_rails(&job, "ib/rxe_a1");
	guest_check_interfaces(&job, PORT1);
	set_link("b1", false);
	job_await_rails(&job, "tcp/lo");
	guest_check_interfaces(&job, LOOPBACK);
	set_link("a0", true);
	set_link("b1", true);
	job_await_rails(&job, "ib/rxe_a0 ib/rxe_a1");
	guest_check_interfaces(&job, PORT0 | PORT1);
	job_end(&job);
	cr_assert_gt(lanes_on(SELF, SENDERS, "tcp/lo").bytes, 2 * MIB);
}

Test(failover, an_unfused_port_falls_silent_and_another_stands_in, .fini = guest_restore)
{
	job_shell(NULL, "tc qdisc add dev a0 clsact");
	guest_start(&job, "NCCL_IB_HCA=rxe_b");
	guest_check_interfaces(&job, PORT0);
	job_shell(&job, "tc filter add dev a0 ingress matchall action drop");
	job_await_rails(&job, "ib/rxe_a1");
	JOB_UNTIL(&job, WARNINGS_WITH("from rxe_a0 to rxe_b0", "acknowledged"));
	guest_check_interfaces(&job, PORT1);
	job_shell(&job, "tc filter del dev a0 ingress");
	job_await_rails(&job, "ib/rxe_a0");
	guest_check_interfaces(&job, PORT0);
	job_end(&job);
}

Test(failover, a_fused_device_fails_over_without_tcp, .fini = guest_restore)
{
	start_fused();
	job_shell(&job, "tc qdisc add dev lo root netem loss 100%; ip link set a0 down");
	job_await_rails(&job, "ib/rxe_a1");
	guest_check_interfaces(&job, PORT1);
	job_shell(&job, "tc qdisc del dev lo root; ip link set a0 up");
	job_await_rails(&job, "ib/rxe_a0 ib/rxe_a1");
	guest_check_interfaces(&job, PORT0 | PORT1);
	job_end(&job);
}

static void remove_firewall(void)
{
	job_shell(NULL, "nft flush ruleset");
}

Test(failover, a_firewall_that_rejects_tcp_is_no_exit_while_rdma_answers, .fini = remove_firewall)
{
	guest_start(&job, "NCCL_IB_HCA=rxe_b");
	job_shell(&job, REJECT_TCP);
	reset_connections(); /* The firewall has reset any socket that was in use meanwhile. */
	JOB_UNTIL(&job, lanes_on(SELF, SENDERS, "tcp/lo").failovers);
	job_run(&job, 2000); /* far beyond the 400 ms after which refusals alone mean an exit */
	guest_check_interfaces(&job, PORT0);
	job_shell(&job, "nft flush ruleset");
	JOB_UNTIL(&job, lanes_on(SELF, SENDERS, "tcp/lo").up && WARNINGS_WITH("TCP from lo"));
	cr_assert_gt(lanes_on(SELF, SENDERS, "tcp/lo").retries, 0);
	job_end(&job);
}

/* Another address takes the freed GID entry before the deleted address returns. */
Test(failover, an_address_returns_at_another_gid_index, .fini = guest_restore)
{
	char before[16];

	setenv("NCCL_IB_ADDR_RANGE", "10.77.0.0/24", 1);
	setenv("NCCL_IB_HCA", "rxe_a0", 1);
	job_start(&job, "NCCL_IB_HCA=rxe_b0");
	weft_text_copy(before, sizeof("GID 1 "),
		       strstr(capture_last(WEFT_INFO, "rxe_a0: GID"), "GID"));
	job_shell(&job, "ip address del 10.77.0.1/24 dev a0");
	job_await_rails(&job, "tcp/lo");
	guest_check_interfaces(&job, LOOPBACK);
	job_shell(&job, "ip address add 10.78.0.1/24 dev a0; ip address add 10.77.0.1/24 dev a0");
	job_await_rails(&job, "ib/rxe_a0");
	guest_check_interfaces(&job, PORT0);
	job_shell(&job, "ip address del 10.78.0.1/24 dev a0");
	job_end(&job);
	cr_assert(strstr(capture_last(WEFT_INFO, "rxe_a0: GID"), "10.77.0.1 to 10.77.0.2"));
	cr_assert(!strstr(capture_last(WEFT_INFO, "rxe_a0: GID"), before));
}

Test(failover, flaps_leave_nothing_behind, .fini = guest_restore)
{
	struct resource_usage before[2];

	setenv("WEFT_TRANSPORTS", "ib", 1);
	setenv("NCCL_IB_HCA", "rxe_a0", 1);
	job_start(&job, "NCCL_IB_HCA=rxe_b0");
	for (int i = 0; i < 10; i++) {
		const char *port = i % 2 ? "a0" : "b0";
		struct lane_counters lanes;

		if (i == 2) {
			before[0] = resource_usage_of(getpid());
			before[1] = resource_usage_of(job.peer.pid);
		}
		/* A late event of the last flap may have left no lane to lose. */
		JOB_UNTIL(&job, (lanes = lanes_on(SELF, SENDERS, "ib")).up);
		set_link(port, false);
		JOB_UNTIL(&job, lanes_on(SELF, SENDERS, "ib").failovers > lanes.failovers);
		set_link(port, true);
		job_await_rails(&job, "ib/rxe_a0");
		job_move(&job, MIB);
	}
	job_await_no_growth(&job, before);
	job_end(&job);
}
