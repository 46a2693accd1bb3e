/* Tables, properties, connecting and finalizing. */
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/counters.h"
#include "tests/support/settings_guard.h"

EACH_VERSION(setup, every_property_is_filled_in)
{
	int v = net->version;
	struct props props;

	MUST(!strcmp(net_entry(net, NAME), "Weft"));
	for (int device = 0; device < net_devices(net); device++) {
		MUST(net_properties(net, device, &props) == OK && !props.overran);
		MUST(net_device_named(net, props.name) == device);
		MUST(!props.pci_path || !access(props.pci_path, F_OK));
		MUST((props.ptr_support & ~(GPU_MEMORY | DMABUF_MEMORY)) == HOST_MEMORY);
		MUST(props.speed > 0 && props.speed < 10000000 && props.latency == 0);
		MUST(props.port >= 0 && props.port < 256 && props.max_comms == 65536);
		MUST(props.max_recvs == 8);
		MUST(v < 7 || (props.device_type == 0 && props.device_version == 0));
		MUST(v < 8 || props.reg_is_global == 0 || props.reg_is_global == 1);
		MUST(v < 9 || (!props.force_flush && props.member_count == 1));
		MUST(v < 9 || props.members[0] == device);
		MUST(v < 9 ||
		     (props.max_p2p_bytes == 1LL << 40 && props.max_coll_bytes == 1LL << 40));
		MUST(v < 11 || props.max_multi_request == 1);
		MUST(v < 12 || (props.rail_id == -1 && props.plane_id == -1));
	}
}

EACH_VERSION(setup, a_wrong_device_number_is_an_invalid_argument)
{
	char handle[HANDLE_BYTES];
	struct props props;
	void *comm;

	MUST(net_properties(net, -1, &props) == INVALID_ARGUMENT);
	MUST(net_listen(net, net_devices(net), handle, &comm) == INVALID_ARGUMENT && !comm);
	MUST(net_connect(net, 999, handle, &comm) == INVALID_ARGUMENT && !comm);
	MUST(WARNINGS_WITH("device 999") == 1);
}

EACH_VERSION(setup, connect_and_accept_never_wait)
{
	int send_device = net_device_from(net, "TEST_SEND_DEVICE");
	char unaligned[HANDLE_BYTES + 2], *handle = unaligned + 1;
	int channel[2] = { 7, 7 }; /* RCCL may pass this where a device handle belongs */
	void *listen_comm, *comm;
	struct pair pair;

	memset(unaligned, 0x5a, sizeof(unaligned));
	net->dev_comm = channel;
	MUST(net_listen(net, net_device_from(net, "TEST_RECV_DEVICE"), handle, &listen_comm) == OK);
	MUST(unaligned[0] == 0x5a && unaligned[HANDLE_BYTES + 1] == 0x5a);
	MUST(net_accept(net, listen_comm, &comm) == OK && !comm);
	MUST(net_connect(net, send_device, handle, &comm) == OK && !comm);
	MUST(pair_try(&pair, net, send_device, handle, listen_comm, MIB) == OK);
	MUST(channel[0] == 7 && channel[1] == 7);
	transfer(&pair, 100, 1);
	pair_close(&pair);
}

EACH_VERSION(setup, many_connections_are_made_at_once_and_not_mixed_up)
{
	enum {
		COUNT = 12
	};
	int send_device = net_device_from(net, "TEST_SEND_DEVICE");
	int recv_device = net_device_from(net, "TEST_RECV_DEVICE");
	char handles[COUNT][HANDLE_BYTES];
	void *listens[COUNT], *comm;
	struct pair pairs[COUNT];

	for (int i = 0; i < COUNT; i++) {
		MUST(net_listen(net, recv_device, handles[i], &listens[i]) == OK);
		/* NCCL dials only one of the handles of a shared connection. */
		if (i % 3)
			MUST(net_connect(net, send_device, handles[i], &comm) == OK && !comm);
	}
	for (int i = COUNT - 1; i >= 0; i--) {
		if (i % 3)
			MUST(pair_try(&pairs[i], net, send_device, handles[i], listens[i], 4096) ==
			     OK);
		else
			MUST(net_close(net, CLOSE_LISTEN, listens[i]) == OK);
	}
	for (int i = 0; i < COUNT; i++) {
		if (i % 3) {
			transfer(&pairs[i], 64, (uint64_t)i);
			pair_close(&pairs[i]);
		}
	}
	MUST(!warning_count());
}

EACH_VERSION(setup, a_handle_from_elsewhere_is_refused_with_the_cure)
{
	char handle[HANDLE_BYTES];
	void *listen_comm, *comm;

	MUST(net_listen(net, 0, handle, &listen_comm) == OK);
	handle[4]++; /* the wire version */
	MUST(net_connect(net, 0, handle, &comm) == REMOTE_ERROR && !comm);
	MUST(WARNINGS_WITH("one release") == 1);
	pattern_fill(handle, sizeof(handle), 1);
	MUST(net_connect(net, 0, handle, &comm) == REMOTE_ERROR && !comm);
	MUST(WARNINGS_WITH("load the plugin") == 1);
	MUST(net_close(net, CLOSE_LISTEN, listen_comm) == OK);
}

static void check_finalize_after_abort(int version, int descriptors)
{
	char handles[8][HANDLE_BYTES], foreign[64] = { 0 };
	struct net aborted = { 0 };
	void *comm;

	MUST(net_init(&aborted, version) == OK);
	for (int i = 0; i < 8; i++) {
		MUST(net_listen(&aborted, 0, handles[i], &comm) == OK);
		MUST(net_connect(&aborted, 0, handles[i], &comm) == OK && !comm);
	}
	UNTIL(open_descriptors() >= descriptors + 16)
		;
	MUST(net_finalize(&aborted) == OK);
	COUNTERS_AWAIT(counters_of(SELF, ALL_CONNS).unfreed == 2);
	UNTIL(open_descriptors() == descriptors)
		;
	/* After a failed init, NCCL finalizes with nothing, or with another plugin's context. */
	MUST(NET_CALL(&aborted, FINALIZE, void *)(NULL) == OK);
	MUST(NET_CALL(&aborted, FINALIZE, void *)(foreign) == OK);
}

/*
 * One connection is made first and kept, so that the descriptors which stay for good are open when
 * they are counted. Those include a memif port's, which it gets only when its link comes up.
 */
Test(setup, finalize_frees_what_an_abort_leaves)
{
	char handle[HANDLE_BYTES];
	struct pair kept;
	int descriptors;
	void *comm;

	pair_open(&kept, newest_net(), 4096);
	transfer(&kept, 100, 1);
	MUST(net_listen(newest_net(), 0, handle, &comm) == OK);
	MUST(net_close(newest_net(), CLOSE_LISTEN, comm) == OK);
	COUNTERS_AWAIT(counters_of(SELF, ALL_CONNS).unfreed == 2);
	descriptors = open_descriptors();
	for (int version = 11; version <= ABI_NEWEST; version++)
		check_finalize_after_abort(version, descriptors);
	pair_close(&kept);
}

/*
 * NCCL 2.30.7 gives the context to its own one-sided table (rma/rma_proxy.cc), which reads an int
 * from it as the traffic class and stores one there (net_ib/connect.cc, ncclIbSetTrafficClass).
 */
EACH_VERSION_FROM(11, setup, the_context_begins_with_a_traffic_class_that_nccl_may_overwrite)
{
	struct net later = { .traffic_class = 40 };
	struct pair pair;

	MUST(net_init(&later, net->version) == OK);
	MUST(*(int *)net->ctx == -1 && *(int *)later.ctx == 40);
	*(int *)net->ctx = *(int *)later.ctx = INT_MIN;
	pair_open(&pair, &later, 4096);
	transfer(&pair, 100, 1);
	pair_close(&pair);
	MUST(net_finalize(&later) == OK);
}

Test(setup, no_device_is_a_success_with_no_context)
{
	setenv("WEFT_TRANSPORTS", "dpdk", 1);
	unsetenv("WEFT_DPDK_ARGS");
	unsetenv("WEFT_DPDK_ADDR");
	for (int version = ABI_OLDEST; version <= ABI_NEWEST; version++) {
		struct net net = { 0 };

		cr_assert_eq(net_init(&net, version), OK);
		cr_assert_eq(net_devices(&net), 0);
		cr_assert_null(net.ctx);
		cr_assert_eq(net_finalize(&net), OK);
	}
	cr_assert_eq(WARNINGS_WITH("no usable device", "weft info"), 1);
}

Test(setup, settings_are_reported_through_the_hosts_logger)
{
	setenv_rejected("WEFT_CONNECT_TIMEOUT", "soon");
	setenv_rejected("WEFT_TRANSPORT", "tcp");
	setenv_rejected("NCCL_DEBUG_SUBSYS", "ADDED_BY_A_LATER_NCCL");
	newest_net();
	cr_assert_eq(WARNINGS_WITH("WEFT_CONNECT_TIMEOUT", "soon", " 60"), 1);
	cr_assert_eq(WARNINGS_WITH("WEFT_TRANSPORT ", "WEFT_TRANSPORTS?"), 1);
	cr_assert_eq(warning_count(), 2);
}

/* Open a connection, use it until any worker lanes are up at both ends, and close it. */
static void use_every_lane_and_close(int tcp_lanes)
{
	struct pair pair;

	pair_open(&pair, newest_net(), MIB);
	transfer(&pair, 256 * KIB, 1);
	UNTIL(lanes_on(SELF, ALL_CONNS, "tcp").up == 2 * tcp_lanes)
		transfer(&pair, 256 * KIB, 1);
	transfer(&pair, 256 * KIB, 1);
	transfer(&pair, 8, 2);
	pair_close(&pair);
	COUNTERS_AWAIT(!counters_of(SELF, ALL_CONNS).unfreed);
}

Test(setup, closed_connections_leave_no_descriptors)
{
	const char *threads = getenv("WEFT_TCP_THREADS");
	int workers = threads ? (int)strtol(threads, NULL, 10) : 2;
	int tcp_lanes = over_tcp() ? 1 + workers : 1, before;

	setenv("WEFT_TCP_THREADS", "2", 0);
	use_every_lane_and_close(tcp_lanes); /* this opens the descriptors that stay for good */
	before = open_descriptors();
	for (int round = 0; round < 5; round++)
		use_every_lane_and_close(tcp_lanes);
	UNTIL(open_descriptors() <= before)
		;
}
