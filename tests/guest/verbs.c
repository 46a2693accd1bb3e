/* What only real verbs can show. These run in the guest; `network` describes its ports. */
#include "tests/guest/guest.h"

Test(devices, rdma_ports_are_offered_instead_of_tcp)
{
	static const char *const names[] = { "rxe_a0", "rxe_a1", "rxe_b0", "rxe_b1" };

	cr_assert_eq(net_devices(newest_net()), 4);
	for (int i = 0; i < 4; i++)
		cr_assert_eq(net_device_named(newest_net(), names[i]), i);
}

static void check_only_device(const char *setting, const char *value, const char *name)
{
	setenv(setting, value, 1);
	cr_assert_eq(net_devices(newest_net()), 1);
	cr_assert_eq(net_device_named(newest_net(), name), 0);
}

Test(devices, nccl_ib_disable_leaves_tcp)
{
	check_only_device("NCCL_IB_DISABLE", "1", "lo");
}

Test(devices, weft_transports_can_leave_tcp)
{
	check_only_device("WEFT_TRANSPORTS", "tcp", "lo");
}

Test(devices, nccl_ib_hca_chooses_ports)
{
	check_only_device("NCCL_IB_HCA", "^rxe_a,rxe_b0:1", "rxe_b1");
}

Test(devices, a_forced_gid_that_is_empty_is_explained)
{
	check_only_device("NCCL_IB_GID_INDEX", "9", "lo");
	cr_assert_eq(WARNINGS_WITH("is skipped", "GIDs"), 4);
	cr_assert(strstr(capture_last(WEFT_WARN, "uses none"), "fits NCCL_IB_GID_INDEX"));
}

Test(wire, the_data_crosses_the_port_and_not_loopback)
{
	uint64_t port = bytes_sent_by("a0"), loopback = bytes_sent_by("lo");
	struct pair pair;

	pair_open(&pair, newest_net(), 2 * MIB);
	transfer(&pair, 2 * MIB, 1);
	pair_close(&pair);
	cr_assert_gt(bytes_sent_by("a0") - port, 2 * MIB);
	cr_assert_lt(bytes_sent_by("lo") - loopback, 16 * KIB);
}

Test(mixed, a_peer_without_rdma_is_reached_over_tcp_with_a_warning)
{
	for (int we_send = 0; we_send < 2; we_send++) {
		struct peer peer;
		struct end end;

		peer_start(&peer, newest_net(), "NCCL_IB_DISABLE=1",
			   we_send ? "recv 1x200000" : "send 1x200000");
		MUST(peer_try(&peer, &end, newest_net(), we_send, MIB) == OK);
		if (we_send)
			await_done(&end, start_send(&end, 0, 200000, 0, 0), NULL);
		else
			await_done(&end, start_recv(&end, 0, MIB, 0), NULL);
		MUST(pattern_holds(end.memory, 200000, 0) && peer_end(&peer, false) == 0);
		end_close(&end);
		cr_assert_eq(lanes_on(SELF, we_send ? SENDERS : RECEIVERS, "tcp/lo").bytes, 200000);
		cr_assert_eq(WARNINGS_WITH("only one end", "RDMA"), 1 + we_send);
	}
}

Test(mixed, weft_transports_can_forbid_tcp_to_a_peer_without_rdma)
{
	setenv("WEFT_TRANSPORTS", "ib", 1);
	for (int we_send = 0; we_send < 2; we_send++) {
		struct peer peer;
		struct end end;

		peer_start(&peer, newest_net(), "WEFT_TRANSPORTS=tcp", we_send ? "recv" : "send");
		cr_assert_eq(peer_try(&peer, &end, newest_net(), we_send, MIB), REMOTE_ERROR);
		cr_assert_neq(peer_end(&peer, false), 0);
		cr_assert_eq(capture_count(WEFT_WARN, "WEFT_TRANSPORTS"), 1 + we_send);
	}
}
