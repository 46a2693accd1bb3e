/* Paths that only trying can find, over Soft-RoCE. */
#include "tests/guest/guest.h"

static struct job job;

Test(choice, rails_on_separate_subnets_in_different_orders)
{
	guest_start(&job, "NCCL_IB_HCA=rxe_b TEST_RECV_DEVICE=rxe_b1");
	guest_check_interfaces(&job, PORT0);
	job_end(&job);
	cr_assert_eq(lanes_on(SELF, SENDERS, "ib/rxe_a0").bytes, job.stream.bytes);
	MUST(warning_count() == 1 && LAST_WARNING_HAS("from rxe_a0 to rxe_b0"));
}

Test(choice, unequal_numbers_of_ports)
{
	setenv("WEFT_FUSE", "rxe_a0,rxe_a1", 1);
	guest_start(&job, "NCCL_IB_HCA=rxe_b1 WEFT_FUSE=");
	guest_check_interfaces(&job, PORT1);
	job_end(&job);
	cr_assert_eq(lanes_on(SELF, SENDERS, "ib/rxe_a1").bytes, job.stream.bytes);
	cr_assert_eq(warning_count(), 0);
}

Test(choice, roce_is_blocked_while_tcp_passes, .fini = guest_restore)
{
	job_shell(NULL,
		  "for port in b0 b1; do tc qdisc add dev $port clsact; for family in ip ipv6; do "
		  "tc filter add dev $port ingress protocol $family flower ip_proto udp "
		  "dst_port 4791 action drop; done; done");
	guest_start(&job, "NCCL_IB_HCA=rxe_b");
	guest_check_interfaces(&job, LOOPBACK);
	cr_assert_eq(counters_of(SELF, SENDERS).routes[WEFT_DROPPED_TO_TCP], 1);
	MUST(warning_count() == 1 && LAST_WARNING_HAS("UDP port 4791"));
	job_shell(&job, "tc qdisc del dev b0 clsact");
	job_await_rails(&job, "ib/rxe_a0");
	guest_check_interfaces(&job, PORT0);
	job_end(&job);
}

/* The filters drop packets whose IP length has the bit for 2048 or for 4096. */
Test(choice, a_smaller_mtu_in_the_middle, .fini = guest_restore)
{
	job_shell(NULL, "tc qdisc add dev b0 clsact; for bit in 0x800 0x1000; do "
			"tc filter add dev b0 ingress protocol ip u32 match u16 $bit $bit at 2 "
			"action drop; done");
	guest_start(&job, "NCCL_IB_HCA=rxe_b");
	guest_check_interfaces(&job, PORT0);
	job_end(&job);
	cr_assert(strstr(capture_last(WEFT_INFO, "rxe_a0: GID"), "MTU 1024"));
	MUST(warning_count() == 1 && LAST_WARNING_HAS("1024 bytes", "4096", "MTU"));
}
