/* One-sided operations on the simulated GPU's memory: in place over RDMA, and staged over TCP. */
#include <dlfcn.h>
#include <limits.h>
#include <unistd.h>

#include "tests/rdma/gpu_memory.h"
#include "tests/rma/flow.h"

#define DATA_BYTES FLOW_BYTES(64 * KIB)
#define SHARE (2 * MIB) /* Each rank has this much of the GPU, with its signals at the end. */
#define LEN 5000

/* The stand-in runtime calls what this points to after each word that it writes to the GPU. */
static void (**watch)(void);
static struct group group;
static struct rank *const origin = &group.ranks[ORIGIN], *const target = &group.ranks[TARGET];

static void add_gpu(const char *runtime, bool dmabuf)
{
	watch = dlsym(load_runtime(runtime), "sim_watch");
	add_devices(dmabuf);
	setenv("TEST_SEND_DEVICE", "a", 1);
	setenv("TEST_RECV_DEVICE", "b", 1);
	setenv("WEFT_MULTIPATH_LANES", "0", 1);
}

static void add_gpu_on_tcp(const char *runtime)
{
	add_gpu(runtime, false);
	setenv("WEFT_TRANSPORTS", "tcp", 1);
	setenv("WEFT_RMA", "on", 1);
	unsetenv("TEST_SEND_DEVICE");
	unsetenv("TEST_RECV_DEVICE");
}

/* As NCCL does, give a dma-buf if the device takes one and close it at once; or else a pointer. */
static struct region region_in_gpu(struct rank *rank, size_t offset, size_t len, uint64_t flags)
{
	struct region region = { .view = gpu.view + offset, .len = len };
	const struct rma *rma = rank->group->rma;
	struct props props;

	memset(region.view, 0, len);
	MUST(rma_properties(rma, device_of_rank(rank->number), &props) == OK);
	if (props.ptr_support & DMABUF_MEMORY) {
		int fd = dup(gpu.fd);

		MUST(rma_reg_dmabuf(rma, rank->comm, gpu.pointer + offset, len, offset, fd, flags,
				    &region.mhandle) == OK);
		close(fd);
	} else {
		MUST(rma_reg(rma, rank->comm, gpu.pointer + offset, len, GPU_MEMORY, flags,
			     &region.mhandle) == OK);
	}
	return region;
}

static void open_group(struct rma *rma, int size, uint64_t signal_flags)
{
	group_connect(&group, rma, size, INT_MIN);
	for (size_t i = 0; i < (size_t)size; i++) {
		group.ranks[i].data = region_in_gpu(&group.ranks[i], i * SHARE, DATA_BYTES, 0);
		group.ranks[i].signals =
			region_in_gpu(&group.ranks[i], (i + 1) * SHARE - SIGNAL_BYTES, SIGNAL_BYTES,
				      STRICT_ORDER | signal_flags);
	}
}

/*
 * Without GDRCopy, the signals of a captured graph are in host memory. Such a signal does not
 * follow its data's way to the GPU, so nothing but Weft's own waiting keeps it behind.
 */
static void open_with_host_signals(struct rma *rma)
{
	group_connect(&group, rma, 2, INT_MIN);
	for (size_t i = 0; i < 2; i++) {
		group.ranks[i].data = region_in_gpu(&group.ranks[i], i * SHARE, DATA_BYTES, 0);
		group.ranks[i].signals = region_open(&group.ranks[i], SIGNAL_BYTES, STRICT_ORDER);
	}
}

static uint64_t reads_at_target(void)
{
	uint64_t reads;

	sim_lock();
	reads = devices[1]->counts.reads;
	sim_unlock();
	return reads;
}

static _Atomic bool saw_signal, saw_data;

/* Look as a kernel that polls the signal would, at the very moment that a word is written. */
static void watch_signal(void)
{
	if (saw_signal || !signal_at(target, 0))
		return;
	saw_data = pattern_holds(target->data.view, LEN, 1);
	saw_signal = true;
}

static _Atomic size_t copied_words;

static void watch_for_early_signal(void)
{
	copied_words++;
	if (signal_at(target, 0))
		saw_signal = true;
}

static void put_under_watch(void)
{
	saw_signal = false;
	*watch = watch_signal;
	pattern_fill(origin->data.view, LEN, 1);
	perform(origin, with_signal(origin, put_op(origin, TARGET, 0, 0, LEN), 0, 1));
	GROUP_UNTIL(&group, saw_signal);
	MUST(saw_data);
	*watch = NULL;
}

/* The large put and the answer to its get must both come by the transport. */
static void check_round_trips(const char *transport)
{
	uint64_t before = lanes_on(SELF, RECEIVERS, transport).bytes;

	check_round_trip(origin, TARGET, 8, 2); /* It would be inline, if the CPU could read it. */
	check_round_trip(origin, ORIGIN, LEN, 3);
	check_round_trip(origin, TARGET, DATA_BYTES, 4);
	MUST(lanes_on(SELF, RECEIVERS, transport).bytes > before + 2 * DATA_BYTES);
	MUST(counters_of(SELF, RECEIVERS).bytes == lanes_on(SELF, RECEIVERS, transport).bytes);
	MUST(!warning_count());
}

static void check_staged(struct rma *rma)
{
	open_group(rma, 2, NEVER_RESET);
	put_under_watch();
	check_round_trips("tcp");
	group_close(&group);
}

Test(gpu, over_tcp_is_staged_through_cuda_and_the_signal_is_written_last)
{
	add_gpu_on_tcp("libcuda.so.9");
	run_rma_versions(check_staged);
}

Test(gpu, over_tcp_is_staged_through_hip_also_on_worker_lanes)
{
	setenv("WEFT_TCP_THREADS", "2", 1);
	add_gpu_on_tcp("libamdhip64.so.9");
	check_staged(newest_rma());
}

Test(gpu, over_tcp_holds_a_signal_back_until_its_data_is_copied)
{
	add_gpu_on_tcp("libcuda.so.9");
	open_with_host_signals(newest_rma());
	*watch = watch_for_early_signal;
	perform(origin, with_signal(origin, put_op(origin, TARGET, 0, 0, DATA_BYTES), 0, 1));
	MUST(await_signal(target, 0, 0) == 1 && copied_words >= DATA_BYTES / 8 && !saw_signal);
	group_close(&group);
}

/* The origin may stage only 64 MiB before it hears that the target has copied some. */
Test(gpu, over_tcp_takes_a_backlog_that_exceeds_what_may_be_staged)
{
	void *requests[50];

	add_gpu_on_tcp("libcuda.so.9");
	open_group(newest_rma(), 2, NEVER_RESET);
	pattern_fill(origin->data.view, DATA_BYTES, 1);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(requests); i++)
		requests[i] = post(origin, put_op(origin, TARGET, 0, 0, DATA_BYTES));
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(requests); i++)
		await_request(origin, requests[i]);
	fence(origin, TARGET);
	MUST(pattern_holds(target->data.view, DATA_BYTES, 1));
	MUST(lanes_on(SELF, RECEIVERS, "tcp").bytes > WEFT_ARRAY_SIZE(requests) * DATA_BYTES);
	group_close(&group);
}

/* NCCL registers GPU memory even with a table that offers only host pointers. */
Test(gpu, that_the_adapters_cannot_reach_takes_tcp)
{
	setenv("NCCL_DMABUF_ENABLE", "0", 1);
	setenv("WEFT_RMA", "on", 1);
	add_gpu("libcuda.so.9", false);
	check_staged(newest_rma());
}

/* The tests over RDMA show that `auto` offers the table where an adapter reaches the GPU. */
static void check_auto_declines(void)
{
	struct rma rma;

	unsetenv("WEFT_RMA");
	MUST(net_devices(newest_net()) > 0);
	MUST(rma_init(&rma, RMA_NEWEST) != OK && !warning_count());
	MUST(LINES_WITH(WEFT_INFO, "no RDMA adapter reaches GPU memory", "WEFT_RMA=on") == 1);
}

Test(gpu, over_tcp_gets_no_table_unless_the_user_asks)
{
	add_gpu_on_tcp("libcuda.so.9");
	check_auto_declines();
}

Test(gpu, that_the_adapters_cannot_reach_gets_no_table_unless_the_user_asks)
{
	add_gpu("libcuda.so.9", false);
	check_auto_declines();
}

static void check_in_place(struct rma *rma)
{
	open_group(rma, 2, NEVER_RESET);
	check_round_trips("ib");
	group_close(&group);
}

Test(gpu, over_rdma_is_written_in_place_as_a_dma_buf)
{
	add_gpu("libcuda.so.9", true);
	run_rma_versions(check_in_place);
}

Test(gpu, over_rdma_is_flushed_by_one_read_before_a_signal_that_follows_data)
{
	uint64_t reads;

	add_gpu("libcuda.so.9", true);
	open_with_host_signals(newest_rma());
	fence(origin, TARGET);
	reads = reads_at_target();
	perform(origin, put_op(origin, TARGET, 0, 0, LEN));
	perform(origin, put_op(origin, TARGET, LEN, LEN, LEN));
	for (int i = 0; i < 2; i++) {
		fence(origin, TARGET);
		cr_assert_eq(reads_at_target(), reads + 1);
	}
	group_close(&group);
}

/* Such writes complete at once, and land only when a strict write pushes them. */
Test(gpu, on_amd_shows_relaxed_writes_before_a_signal_or_the_end_of_a_get)
{
	load_runtime("libhsa-runtime64.so.9");
	setenv("SIM_GPU_CALL", "hsa_amd_portable_export_dmabuf", 1);
	add_gpu("libamdhip64.so.9", true);
	open_with_host_signals(newest_rma());
	for (int i = 0; i < 2; i++)
		SIM_SET(devices[i]->holds_relaxed_writes, true);
	check_round_trips("ib");
	group_close(&group);
}

static _Atomic bool copies_may_go_on;

static void hold_copies(void)
{
	copied_words++;
	while (!copies_may_go_on)
		usleep(1000);
}

static void set_ports(bool up)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(devices); i++)
		set_port(devices[i], up);
	GROUP_UNTIL(&group, runs_on(SELF, SENDERS, up ? "ib/a" : "tcp"));
}

/* The first put is done, but the target is still copying it when the adapter has come back. */
Test(gpu, a_put_over_rdma_does_not_overtake_one_that_came_by_tcp)
{
	void *request;

	setenv("WEFT_STALL_MS", "200", 1);
	add_gpu("libcuda.so.9", true);
	open_with_host_signals(newest_rma());
	perform(origin, put_op(origin, TARGET, 0, 0, LEN));
	set_ports(false);
	*watch = hold_copies;
	pattern_fill(origin->data.view, LEN, 1);
	perform(origin, put_op(origin, TARGET, 0, 0, LEN));
	GROUP_UNTIL(&group, copied_words);

	set_ports(true);
	pattern_fill(origin->data.view, LEN, 2);
	request = post(origin, put_op(origin, TARGET, 0, 0, LEN));
	DURING(50)
		group_progress(&group);
	copies_may_go_on = true;
	await_request(origin, request);
	fence(origin, TARGET);
	MUST(pattern_holds(target->data.view, LEN, 2));
	MUST(lanes_on(SELF, RECEIVERS, "tcp").bytes >= LEN);
	MUST(lanes_on(SELF, RECEIVERS, "ib").bytes >= 2 * LEN);
	group_close(&group);
}

/* Add 5, have a kernel store 100, and add 7. Returns the word. */
static uint64_t add_around_a_store(struct rma *rma, uint64_t flags)
{
	uint64_t word;

	open_group(rma, 2, flags);
	perform(origin, signal_op(origin, TARGET, 0, 5));
	MUST(await_signal(target, 0, 0) == 5);
	*(_Atomic uint64_t *)target->signals.view = 100;
	perform(origin, signal_op(origin, TARGET, 0, 7));
	word = await_signal(target, 0, 100);
	group_close(&group);
	return word;
}

/* The store breaks the second promise, and so shows that the word is never read from the GPU. */
static void check_reset_signals(struct rma *rma)
{
	MUST(add_around_a_store(rma, 0) == 107);
	MUST(add_around_a_store(rma, NEVER_RESET) == 12);
}

Test(gpu, signals_are_read_first_unless_nccl_promises_never_to_reset_them)
{
	add_gpu("libcuda.so.9", true);
	run_rma_versions(check_reset_signals);
}

/* NCCL registers a window with the group of each NIC, and a kernel may signal it through any. */
Test(gpu, a_word_in_two_groups_loses_no_addition)
{
	const uint64_t each = 300;
	struct group groups[2];
	void *requests[2];

	add_gpu_on_tcp("libcuda.so.9");
	for (int i = 0; i < 2; i++) {
		group_connect(&groups[i], newest_rma(), 2, INT_MIN);
		for (size_t j = 0; j < 2; j++)
			groups[i].ranks[j].signals =
				region_in_gpu(&groups[i].ranks[j], j * SHARE, SIGNAL_BYTES, 0);
	}
	for (uint64_t round = 0; round < each; round++) {
		for (int i = 0; i < 2; i++)
			requests[i] = post(&groups[i].ranks[ORIGIN],
					   signal_op(&groups[i].ranks[ORIGIN], TARGET, 0, 1));
		for (int i = 0; i < 2; i++)
			await_request(&groups[i].ranks[ORIGIN], requests[i]);
		for (int i = 0; i < 2; i++)
			group_progress(&groups[i]);
	}
	for (int i = 0; i < 2; i++)
		fence(&groups[i].ranks[ORIGIN], TARGET);
	cr_assert_eq(signal_at(&groups[0].ranks[TARGET], 0), 2 * each);
	for (int i = 0; i < 2; i++)
		group_close(&groups[i]);
}

static void check_late_write(void)
{
	struct rma_op put;
	int result;

	open_group(newest_rma(), 2, NEVER_RESET);
	check_round_trip(origin, TARGET, DATA_BYTES, 1);
	put = put_op(origin, TARGET, 0, 0, DATA_BYTES);
	post(origin, with_signal(origin, put, 0, 1));
	region_deregister(target, &target->data);
	memset(target->data.view, 0x77, DATA_BYTES);
	result = result_of_op(origin, put);
	MUST(result == OK || result == INVALID_USAGE);
	fence(origin, TARGET);
	MUST(all_bytes_are(target->data.view, DATA_BYTES, 0x77));
	group_close(&group);
}

Test(gpu, that_is_deregistered_is_not_touched_by_a_late_copy)
{
	add_gpu_on_tcp("libcuda.so.9");
	check_late_write();
}

Test(gpu, that_is_deregistered_is_not_touched_by_a_late_write)
{
	add_gpu("libcuda.so.9", true);
	check_late_write();
}

Test(gpu, fails_over_to_another_port_and_to_tcp_with_every_signal_counted_once)
{
	struct flow flow;

	setenv("NCCL_IB_HCA", "a,b", 1);
	setenv("NCCL_NET_GDR_LEVEL", "SYS", 1);
	setenv("WEFT_STALL_MS", "200", 1);
	add_gpu("libcuda.so.9", true);
	setenv("TEST_RECV_DEVICE", "a", 1);
	open_group(newest_rma(), 3, 0);
	flow_start(&flow, &group);
	flow_move_on(&flow, "ib/a");
	set_port(devices[0], false);
	flow_move_on(&flow, "ib/b");
	set_port(devices[1], false);
	flow_move_on(&flow, "tcp");
	set_port(devices[0], true);
	flow_move_on(&flow, "ib/a");
	flow_end(&flow);
	group_close(&group);
}
