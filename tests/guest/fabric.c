/* Fusion, addresses, rdma_cm and bad links, on Soft-RoCE. */
#include <unistd.h>

#include "tests/guest/guest.h"

static void open_fused(struct pair *pair, size_t bytes)
{
	/* The receiver lists its rails the other way round, and they are separate networks. */
	setenv("WEFT_FUSE", "rxe_a0,rxe_a1;rxe_b1,rxe_b0", 1);
	pair_open_on(pair, newest_net(), 0, 1, bytes);
}

Test(fused, traffic_crosses_both_ports)
{
	uint64_t before[] = { bytes_sent_by("a0"), bytes_sent_by("a1") };
	struct lanes lanes;
	struct pair pair;

	open_fused(&pair, 2 * MIB);
	transfer(&pair, 2 * MIB, 1);
	pair_close(&pair);
	lanes = closed_lanes(false);
	cr_assert(bytes_by(&lanes, "ib/rxe_b0") == MIB && bytes_by(&lanes, "ib/rxe_b1") == MIB);
	cr_assert(bytes_sent_by("a0") - before[0] > MIB && bytes_sent_by("a1") - before[1] > MIB);
}

Test(fused, the_faster_port_gets_more, .fini = guest_restore)
{
	const size_t len = 512 * KIB;
	void *sends[8] = { 0 }, *recvs[8] = { 0 };
	struct lanes lanes;
	struct pair pair;

	MUST(!system("tc qdisc add dev a0 root tbf rate 10mbit burst 32k limit 8m && "
		     "tc qdisc add dev a1 root tbf rate 40mbit burst 32k limit 8m"));
	open_fused(&pair, 8 * len);
	for (size_t i = 0; i < 32 + 8; i++) {
		if (i >= 8) {
			finish(&pair, sends[i % 8], recvs[i % 8], NULL);
			MUST(pattern_holds(pair.rx.memory + i % 8 * len, len, i - 8));
		}
		if (i < 32) {
			recvs[i % 8] = start_recv(&pair.rx, i % 8 * len, len, 0);
			sends[i % 8] = start_send(&pair.tx, i % 8 * len, len, 0, i);
		}
	}
	pair_close(&pair);
	lanes = closed_lanes(true);
	cr_assert(
		bytes_by(&lanes, "ib/rxe_a0") > 2 * MIB && bytes_by(&lanes, "ib/rxe_a0") < 5 * MIB,
		"the slow port got %zu KiB of 16 MiB", (size_t)bytes_by(&lanes, "ib/rxe_a0") / KIB);
}

static uint64_t responder_count(const char *counter)
{
	uint64_t total = 0;
	char text[32];

	for (int rail = 0; rail < 2; rail++) {
		MUST(weft_text_read(text, sizeof(text),
				    "/sys/class/infiniband/rxe_b%d/ports/1/hw_counters/%s", rail,
				    counter));
		total += strtoull(text, NULL, 10);
	}
	return total;
}

static void check_intact_under(const char *netem, const char *counter)
{
	uint64_t before = responder_count(counter);
	char command[256] = "";
	struct pair pair;

	setenv("NCCL_IB_TIMEOUT", "12", 1);
	open_fused(&pair, TRAFFIC_SLOTS * 300 * KIB);
	transfer(&pair, 8, 1);
	weft_text_append(command, sizeof(command),
			 "for port in a0 a1 b0; do tc qdisc add dev $port root netem %s; done",
			 netem);
	MUST(!system(command));
	random_traffic(&pair, 7, 100);
	pair_close(&pair);
	usleep(20000); /* the counters are cached for 10 ms */
	cr_assert_gt(responder_count(counter), before, "the fault never happened");
}

Test(bad_links, loss, .fini = guest_restore)
{
	check_intact_under("loss 2%", "out_of_seq_request");
}

Test(bad_links, reordering, .fini = guest_restore)
{
	check_intact_under("delay 1ms reorder 3%", "out_of_seq_request");
}

Test(bad_links, duplication, .fini = guest_restore)
{
	check_intact_under("duplicate 5%", "duplicate_request");
}

static void check_connects_by(const char *choice)
{
	uint64_t before = bytes_sent_by("a0");
	struct pair pair;

	pair_open(&pair, newest_net(), MIB);
	transfer(&pair, 300000, 1);
	pair_close(&pair);
	cr_assert(strstr(capture_last(WEFT_INFO, "rxe_a0: GID"), choice), "%s",
		  capture_last(WEFT_INFO, "rxe_a0: GID"));
	cr_assert_gt(bytes_sent_by("a0") - before, 300000);
}

static void restore_addresses(void)
{
	MUST(!system(
		"ip -6 address flush dev a0 scope global; ip -6 address flush dev b0 scope global;"
		"ip -4 address flush dev b0; ip address add 10.77.0.2/24 dev b0;"
		"ip -4 address flush dev a0; ip address add 10.77.0.1/24 dev a0;"
		"tc qdisc del dev a0 clsact 2>/dev/null; true"));
	usleep(300000);
}

Test(addresses, ipv6_serves_when_one_end_has_no_ipv4_and_link_local_is_blocked,
     .fini = restore_addresses)
{
	MUST(!system("ip address add fd77::1/64 dev a0 nodad && ip address add fd77::2/64 dev b0 "
		     "nodad && "
		     "ip -4 address flush dev b0 && tc qdisc add dev a0 clsact && "
		     "tc filter add dev a0 egress protocol ipv6 flower ip_proto udp dst_ip "
		     "fe80::/10 action drop"));
	usleep(300000);
	check_connects_by("fd77::1 to fd77::2, RoCE v2");
}

/* Nothing but a try tells these two apart. The filter stands for a switch that drops the first. */
Test(addresses, a_ports_second_address_is_tried_when_its_first_is_of_no_use,
     .fini = restore_addresses)
{
	MUST(!system("ip -4 address flush dev a0 && ip address add 10.77.0.9/24 dev a0 && "
		     "ip address add 10.77.0.1/24 dev a0 && tc qdisc add dev a0 clsact && "
		     "tc filter add dev a0 egress protocol ip flower ip_proto udp src_ip "
		     "10.77.0.9 action drop"));
	usleep(300000);
	check_connects_by("10.77.0.1 to 10.77.0.2, RoCE v2");
	cr_assert(capture_count(WEFT_INFO, "10.77.0.9 to 10.77.0.2"));
}

Test(addresses, a_changing_table_is_followed, .fini = restore_addresses)
{
	check_connects_by("10.77.0.1 to 10.77.0.2");
	MUST(!system("ip address del 10.77.0.1/24 dev a0"));
	UNTIL(capture_count(WEFT_INFO, "rxe_a0: its addresses changed; it now offers GID 0 fe80"))
		usleep(1000);
	/* Another address takes the freed entry for a while. */
	MUST(!system("ip address add 10.78.0.1/24 dev a0; ip address add 10.77.0.1/24 dev a0; "
		     "ip address del 10.78.0.1/24 dev a0"));
	UNTIL(strstr(capture_last(WEFT_INFO, "rxe_a0: its addresses changed"), "10.77.0.1"))
		usleep(1000);
	check_connects_by("10.77.0.1 to 10.77.0.2");
	cr_assert(!strstr(capture_last(WEFT_INFO, "rxe_a0: GID"), "GID 1 "));
}

Test(rdma_cm, connects_each_lane_of_a_fused_device)
{
	struct lanes lanes;
	struct pair pair;

	setenv("WEFT_IB_CONNECT", "rdma_cm", 1);
	open_fused(&pair, TRAFFIC_SLOTS * 300 * KIB);
	cr_assert_eq(capture_count(WEFT_INFO, "connected through rdma_cm"), 4);
	transfer(&pair, MIB, 1);
	random_traffic(&pair, 1, 100);
	pair_close(&pair);
	lanes = closed_lanes(false);
	cr_assert(bytes_by(&lanes, "ib/rxe_b0") >= MIB / 2 &&
		  bytes_by(&lanes, "ib/rxe_b1") >= MIB / 2);
}

Test(rdma_cm, is_used_only_if_both_ends_ask_for_it)
{
	static const char *const settings[] = { "WEFT_IB_CONNECT=verbs",
						"WEFT_IB_CONNECT=rdma_cm" };

	setenv("WEFT_IB_CONNECT", "rdma_cm", 1);
	for (int i = 0; i < 2; i++) {
		struct peer peer;
		struct pair pair;

		peer_start(&peer, newest_net(), settings[i], "recv 1x200000");
		MUST(peer_try(&peer, &pair.tx, newest_net(), true, MIB) == OK);
		finish(&pair, start_send(&pair.tx, 0, 200000, 0, 0), NULL, NULL);
		cr_assert_eq(peer_end(&peer, false), 0);
		cr_assert_eq(capture_count(WEFT_INFO, "connected through rdma_cm"), i);
		end_close(&pair.tx);
	}
}

Test(rdma_cm, says_when_there_is_no_route)
{
	struct job job;

	setenv("WEFT_IB_CONNECT", "rdma_cm", 1);
	setenv("NCCL_IB_HCA", "rxe_a0", 1);
	job_start(&job, "NCCL_IB_HCA=rxe_b1");
	job_end(&job);
	cr_assert(strstr(capture_last(WEFT_WARN, "rdma_cm gave"), "GID 10.77.0.1 to GID 10.77.1.2"),
		  "%s", capture_last(WEFT_WARN, ""));
}
