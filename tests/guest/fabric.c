/* Fusion, addresses, rdma_cm and bad links, on Soft-RoCE. */
#include <arpa/inet.h>
#include <unistd.h>

#include "tests/guest/guest.h"
#include "tests/support/deadline.h"

static void open_fused(struct pair *pair, size_t bytes)
{
	/* The receiver lists its rails the other way round, and they are separate networks. */
	setenv("WEFT_FUSE", "rxe_a0,rxe_a1;rxe_b1,rxe_b0", 1);
	pair_open_on(pair, newest_net(), 0, 1, bytes);
}

Test(fused, traffic_crosses_both_ports)
{
	uint64_t before[] = { bytes_sent_by("a0"), bytes_sent_by("a1") };
	struct pair pair;

	open_fused(&pair, 2 * MIB);
	transfer(&pair, 2 * MIB, 1);
	pair_close(&pair);
	cr_assert_eq(lanes_on(SELF, RECEIVERS, "ib/rxe_b0").bytes, MIB);
	cr_assert_eq(lanes_on(SELF, RECEIVERS, "ib/rxe_b1").bytes, MIB);
	cr_assert(bytes_sent_by("a0") - before[0] > MIB && bytes_sent_by("a1") - before[1] > MIB);
}

/* The shares follow the rates only if the machine is fast enough to fill both ports. */
Test(deadline_fused, the_faster_port_gets_more, .fini = guest_restore)
{
	const size_t len = 512 * KIB;
	void *sends[8] = { 0 }, *recvs[8] = { 0 };
	uint64_t slow_bytes;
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
	slow_bytes = lanes_on(SELF, SENDERS, "ib/rxe_a0").bytes;
	if (deadlines_are_checked())
		cr_assert(slow_bytes > 2 * MIB && slow_bytes < 5 * MIB,
			  "the slow port got %zu KiB of 16 MiB", (size_t)slow_bytes / KIB);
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
	/* The kernel caches these counters for 10 ms. */
	UNTIL_OR_SAY(responder_count(counter) > before, "the fault never happened")
		usleep(1000);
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

/* Connect and move a message over a0. The log of the chosen GIDs must contain `choice`. */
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

/*
 * Whether a port's GID table has the address, in which an IPv4 address is written ::ffff:a.b.c.d.
 */
static bool has_gid(const char *port, const char *address)
{
	struct in6_addr wanted, gid;
	char text[64];

	MUST(inet_pton(AF_INET6, address, &wanted) == 1);
	for (int index = 0; index < 8; index++)
		if (weft_text_read(text, sizeof(text), "/sys/class/infiniband/%s/ports/1/gids/%d",
				   port, index) &&
		    inet_pton(AF_INET6, text, &gid) == 1 && !memcmp(&gid, &wanted, sizeof(gid)))
			return true;
	return false;
}

/*
 * The kernel updates a GID table some time after an address changes, in the order of the changes.
 */
static void await_gid(const char *port, const char *address, bool present)
{
	UNTIL(has_gid(port, address) == present)
		usleep(1000);
}

static void restore_addresses(void)
{
	MUST(!system("for port in a0 b0; do ip -6 address flush dev $port scope global; "
		     "ip -4 address flush dev $port; done; "
		     "tc qdisc del dev a0 clsact 2>/dev/null; true"));
	await_gid("rxe_a0", "::ffff:10.77.0.1", false);
	await_gid("rxe_b0", "::ffff:10.77.0.2", false);
	MUST(!system("ip address add 10.77.0.1/24 dev a0 && ip address add 10.77.0.2/24 dev b0"));
	await_gid("rxe_a0", "::ffff:10.77.0.1", true);
	await_gid("rxe_b0", "::ffff:10.77.0.2", true);
}

Test(addresses, ipv6_serves_when_one_end_has_no_ipv4_and_link_local_is_blocked,
     .fini = restore_addresses)
{
	MUST(!system("ip address add fd77::1/64 dev a0 nodad && "
		     "ip address add fd77::2/64 dev b0 nodad && "
		     "ip -4 address flush dev b0 && tc qdisc add dev a0 clsact && "
		     "tc filter add dev a0 egress protocol ipv6 flower ip_proto udp dst_ip "
		     "fe80::/10 action drop"));
	await_gid("rxe_a0", "fd77::1", true);
	await_gid("rxe_b0", "fd77::2", true);
	await_gid("rxe_b0", "::ffff:10.77.0.2", false);
	check_connects_by("fd77::1 to fd77::2, RoCE v2");
}

/*
 * Only trying tells the two addresses apart. The filter stands for a switch that drops 10.77.0.9.
 */
Test(addresses, a_ports_second_address_is_tried_when_its_first_is_of_no_use,
     .fini = restore_addresses)
{
	MUST(!system("ip -4 address flush dev a0 && ip address add 10.77.0.9/24 dev a0 && "
		     "ip address add 10.77.0.1/24 dev a0 && tc qdisc add dev a0 clsact && "
		     "tc filter add dev a0 egress protocol ip flower ip_proto udp src_ip "
		     "10.77.0.9 action drop"));
	await_gid("rxe_a0", "::ffff:10.77.0.9", true);
	await_gid("rxe_a0", "::ffff:10.77.0.1", true);
	check_connects_by("10.77.0.1 to 10.77.0.2, RoCE v2");
	cr_assert(capture_count(WEFT_INFO, "10.77.0.9 to 10.77.0.2"));
}

Test(addresses, a_changing_table_is_followed, .fini = restore_addresses)
{
	check_connects_by("10.77.0.1 to 10.77.0.2");
	MUST(!system("ip address del 10.77.0.1/24 dev a0"));
	UNTIL(LINES_WITH(WEFT_INFO, "rxe_a0: ", "changed", "offers GID 0 fe80"))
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
	struct pair pair;

	setenv("WEFT_IB_CONNECT", "rdma_cm", 1);
	open_fused(&pair, TRAFFIC_SLOTS * 300 * KIB);
	cr_assert_eq(capture_count(WEFT_INFO, "connected through rdma_cm"), 4);
	transfer(&pair, MIB, 1);
	random_traffic(&pair, 1, 100);
	pair_close(&pair);
	cr_assert_geq(lanes_on(SELF, RECEIVERS, "ib/rxe_b0").bytes, MIB / 2);
	cr_assert_geq(lanes_on(SELF, RECEIVERS, "ib/rxe_b1").bytes, MIB / 2);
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
	cr_assert_eq(lanes_on(SELF, SENDERS, "tcp").bytes, job.stream.bytes);
	MUST(WARNINGS_WITH("rdma_cm", "GID 10.77.0.1", "GID 10.77.1.2"));
}
