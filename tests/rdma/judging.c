/* Which silences and errors make a connection leave an adapter, and which must not. */
#include <sys/prctl.h>
#include <unistd.h>

#include "net/wire/msg.h"
#include "tests/rdma/gpu_memory.h"

static struct pair pair;

static void open_with_spares(const char *stall_ms)
{
	setenv("WEFT_STALL_MS", stall_ms, 1);
	setenv("NCCL_NET_GDR_LEVEL", "SYS", 1);
	load_runtime("libcuda.so.9");
	open_in_gpu(&pair, true);
}

static void check_own_ports_carried(uint64_t bytes)
{
	pair.tx.bytes = pair.rx.bytes = 0;
	pair_close(&pair);
	cr_assert_eq(lanes_on(SELF, RECEIVERS, "ib/b").bytes, bytes);
	cr_assert_eq(counters_of(SELF, RECEIVERS).bytes, bytes);
}

Test(judging, a_pause_of_twice_the_stall_time_costs_no_lane)
{
	open_with_spares("300");
	sim_fabric()->paused_until = weft_now() + 750 * WEFT_MSEC;
	gpu_transfer(&pair, MIB);
	check_own_ports_carried(2 * MIB);
	cr_assert_eq(lanes_numbered(SELF, SENDERS, WEFT_FIRST_PRIMARY_LANE).failovers, 0);
}

Test(judging, a_port_is_kept_through_a_pause_that_a_given_nccl_ib_timeout_allows)
{
	setenv("NCCL_IB_TIMEOUT", "22", 1);
	open_with_spares("40");
	sim_fabric()->paused_until = weft_now() + 700 * WEFT_MSEC;
	gpu_transfer(&pair, MIB);
	check_own_ports_carried(2 * MIB);
	cr_assert_eq(lanes_numbered(SELF, SENDERS, WEFT_FIRST_PRIMARY_LANE).failovers, 0);
}

Test(judging, a_given_nccl_ib_timeout_does_not_keep_a_lane_whose_sibling_works)
{
	setenv("NCCL_IB_TIMEOUT", "0", 1);
	setenv("WEFT_FUSE", "a,c;b,d", 1);
	add_devices(false);
	connect_named(&pair, newest_net(), "a+c", "b+d", MIB);
	SIM_SET(devices[0]->ports[0].black_hole, true);
	transfer(&pair, MIB, 1);
	cr_assert_eq(lanes_on(SELF, SENDERS, "ib/c").bytes, MIB);
	pair_close(&pair);
}

Test(judging, a_round_trip_of_several_stall_times_connects_and_carries)
{
	setenv("WEFT_STALL_MS", "40", 1);
	setenv("WEFT_TRANSPORTS", "ib", 1);
	add_devices(false);
	setenv("NCCL_IB_HCA", "a", 1);
	sim_fabric()->delay_ns = 100 * WEFT_MSEC;
	connect_named(&pair, newest_net(), "a", "a", MIB);
	transfer(&pair, MIB, 1);
	pair_close(&pair);
	cr_assert_eq(lanes_on(SELF, RECEIVERS, "ib/a").bytes, MIB);
}

Test(judging, a_lost_last_packet_is_sent_again_on_the_same_queue_pair)
{
	open_with_spares("1000");
	SIM_SET(devices[0]->loses_next, true);
	gpu_transfer(&pair, 1000);
	check_own_ports_carried(MIB + 1000);
	cr_assert_eq(counters_of(SELF, ALL_CONNS).failovers, 0);
}

Test(judging, after_an_error_the_same_ports_are_tried_before_any_other)
{
	open_with_spares("1000");
	SIM_SET(devices[0]->fail_next, IBV_WC_RETRY_EXC_ERR);
	gpu_transfer(&pair, MIB);
	check_own_ports_carried(2 * MIB);
	cr_assert_eq(lanes_numbered(SELF, SENDERS, WEFT_FIRST_PRIMARY_LANE).failovers, 1);
	cr_assert_eq(lanes_numbered(SELF, SENDERS, WEFT_BACKUP_LANE).count, 0);
}

static void check_memory_faults_at(int device)
{
	void *recv, *send;

	open_with_spares("1000");
	SIM_SET(devices[device]->gpu_path, SIM_GPU_FAULTS);
	recv = start_recv(&pair.rx, 0, MIB, 0);
	send = post_send(&pair.tx, 0, MIB, 0);
	cr_assert_eq(await_error(&pair.tx, send), SYSTEM_ERROR);
	MUST(LAST_WARNING_HAS("ACS", "IOMMU", "NCCL_NET_GDR_LEVEL=LOC"));
	cr_assert_eq(await_error(&pair.rx, recv), REMOTE_ERROR);
	cr_assert_leq(counters_of(SELF, SENDERS).failovers, 2);
}

Test(judging, protection_errors_end_the_connection_with_advice)
{
	check_memory_faults_at(0);
}

Test(judging, remote_access_errors_end_the_connection_with_advice)
{
	check_memory_faults_at(1);
}

static _Atomic bool holding;
static _Atomic int held;

static void hold(void)
{
	held += holding;
	while (holding)
		usleep(1000);
}

Test(blocking, a_failover_does_not_wait_for_a_queue_pair_to_be_destroyed)
{
	sim_before_destroy = hold;
	open_with_spares("1000");
	holding = true;
	set_port(devices[0], false);
	await_backup_lane();
	gpu_transfer(&pair, MIB);
	COUNTERS_AWAIT(held);
	holding = false;
	cr_assert_eq(lanes_on(SELF, SENDERS, "ib/a").bytes, MIB);
	cr_assert_eq(lanes_numbered(SELF, SENDERS, WEFT_BACKUP_LANE).bytes, MIB);
}

/* The service thread registers the queue pairs' own memory. */
static void hold_buffers(void)
{
	char name[16] = "";

	prctl(PR_GET_NAME, name);
	if (strcmp(name, "weft-service") != 0)
		hold();
}

Test(blocking, the_ports_return_while_a_registration_on_a_spare_one_is_held_up)
{
	void *recv;

	setenv("WEFT_STALL_MS", "1000", 1);
	sim_before_registration = hold_buffers;
	add_devices(false);
	connect_named(&pair, newest_net(), "a", "b", MIB);
	set_port(devices[1], false);
	await_backup_lane();
	holding = true;
	recv = start_recv(&pair.rx, 0, MIB, 0);
	COUNTERS_AWAIT(held);
	set_port(devices[1], true);
	COUNTERS_AWAIT(runs_on(SELF, RECEIVERS, "ib/b"));
	MUST(finish(&pair, start_send(&pair.tx, 0, MIB, 0, 1), recv, NULL) == MIB);
	MUST(pattern_holds(pair.rx.memory, MIB, 1));
	cr_assert_eq(lanes_on(SELF, RECEIVERS, "ib/b").bytes, MIB);
	holding = false;
}

/* b is the receiver's own port, and c its only spare one. The sender's memory is the host's. */
static void lose_receivers_port(const char *where_c_is)
{
	setenv("WEFT_STALL_MS", "1000", 1);
	setenv("SIM_GPU_CALL", "hsa_amd_portable_export_dmabuf", 1);
	add_devices(true);
	plug(devices[0], "../pci0000:80/0000:80:01.0/0000:81:00.0");
	plug(devices[1], "0000:00:01.0/0000:01:00.0/0000:02:00.0/0000:03:00.0");
	plug(devices[2], where_c_is);
	SIM_SET(devices[0]->gpu_path, SIM_GPU_FAULTS);
	setenv("NCCL_IB_HCA", "^d", 1);
	connect_named(&pair, newest_net(), "a", "b", MIB);
	MUST(reg_dmabuf(&pair.rx, 0, MIB, 0) == OK);
	set_port(devices[1], false);
	await_backup_lane();
}

#define ON_THE_SWITCH "0000:00:01.0/0000:01:00.0/0000:02:01.0/0000:04:00.0"
#define UNDER_THE_HOST_BRIDGE "0000:00:02.0/0000:05:00.0"

static void check_carried_by(const char *rail)
{
	gpu_transfer(&pair, MIB);
	cr_assert_eq(lanes_on(SELF, RECEIVERS, rail).bytes, MIB);
}

Test(spare, on_the_same_switch_needs_no_trial)
{
	lose_receivers_port(ON_THE_SWITCH);
	check_carried_by("ib/c");
}

Test(spare, that_is_further_is_taken_if_nccl_net_gdr_level_allows)
{
	setenv("NCCL_NET_GDR_LEVEL", "PHB", 1);
	lose_receivers_port(UNDER_THE_HOST_BRIDGE);
	check_carried_by("ib/c");
}

Test(spare, that_is_further_is_taken_after_a_trial)
{
	load_runtime("libcuda.so.9");
	load_runtime("libhsa-runtime64.so.9");
	lose_receivers_port(UNDER_THE_HOST_BRIDGE);
	check_carried_by("ib/c");
	MUST(LINES_WITH(WEFT_INFO, "c: a trial", "arrived") == 1);
}

Test(spare, whose_writes_vanish_gets_no_gpu_memory)
{
	load_runtime("libcuda.so.9");
	load_runtime("libhsa-runtime64.so.9");
	lose_receivers_port(UNDER_THE_HOST_BRIDGE);
	SIM_SET(devices[2]->gpu_path, SIM_GPU_WRITES_VANISH);
	check_carried_by("tcp");
	COUNTERS_AWAIT(WARNINGS_WITH("NCCL_NET_GDR_LEVEL", "trial"));
}
