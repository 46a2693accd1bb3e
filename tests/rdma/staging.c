/* GPU memory over TCP, through copies by the GPU's runtime. */
#include <dlfcn.h>
#include <unistd.h>

#include "tests/rdma/gpu_memory.h"

/* Take every port down and wait for the drop to TCP, or bring them up and wait for the return. */
static void set_ports(bool up)
{
	for (int i = 0; i < 4; i++)
		set_port(devices[i], up);
	if (up)
		COUNTERS_AWAIT(runs_on(SELF, SENDERS, "ib/a") && runs_on(SELF, RECEIVERS, "ib/b"));
	else
		COUNTERS_AWAIT(runs_on(SELF, SENDERS, "tcp"));
}

#define WATCHED 1000
static char expected[WATCHED];
static _Atomic int watches, overtaken;

/*
 * Runs after each 8 bytes that the runtime copies. It counts the lines of 64 or 128 bytes whose
 * last word, which a GPU would take for a flag, has arrived before the rest of the line.
 */
static void watch_lines(void)
{
	watches++;
	for (size_t line = 64; line <= 128; line *= 2) {
		for (size_t at = 0; at + line <= WATCHED; at += line) {
			size_t flag = at + line - 8;

			if (!memcmp(gpu.view + flag, expected + flag, 8) &&
			    memcmp(gpu.view + at, expected + at, line) != 0)
				overtaken++;
		}
	}
}

/*
 * Send a message with the flag at the end of each line. Returns whether no flag overtook its line.
 */
static bool is_ordered(struct pair *pair, size_t line, uint64_t flag)
{
	pattern_fill(expected, WATCHED, line + flag);
	for (size_t end = line; end <= WATCHED; end += line)
		memcpy(expected + end - 8, &flag, 8);
	memcpy(view_of(&pair->tx), expected, WATCHED);
	memset(gpu.view, 0xff, WATCHED);
	watches = overtaken = 0;
	send_as_it_is(pair, WATCHED);
	cr_assert(watches == WATCHED / 8 && !memcmp(gpu.view, expected, WATCHED));
	return !overtaken;
}

static void check_drop(const char *runtime, bool sending_too)
{
	void (**watch)(void) = dlsym(load_runtime(runtime), "sim_watch");
	struct pair pair;

	open_in_gpu(&pair, sending_too);
	set_ports(false);
	*watch = watch_lines;
	cr_assert(is_ordered(&pair, 128, 1) && is_ordered(&pair, 64, UINT64_C(1) << 32));
	cr_assert(!is_ordered(&pair, 256, 1) && !is_ordered(&pair, 128, 0), "these are not LL128");
	*watch = NULL;
	for (size_t less = 0; less < 4; less++)
		gpu_transfer(&pair, MIB - less * 61);
	cr_assert(flush(&pair, MIB) && !devices[1]->counts.reads, "a copy needs no read");
	set_ports(true);
	gpu_transfer(&pair, MIB / 2);
	pair.tx.bytes = pair.rx.bytes = 0;
	pair_close(&pair);
	cr_assert_eq(lanes_on(SELF, RECEIVERS, "tcp").bytes, 4 * (WATCHED + MIB) - (size_t)6 * 61);
	cr_assert_eq(lanes_on(SELF, RECEIVERS, "ib").bytes, MIB + MIB / 2);
}

Test(staging, through_cuda_no_flag_overtakes_its_data)
{
	setenv("WEFT_TCP_THREADS", "2", 1);
	check_drop("libcuda.so.9", true);
}

Test(staging, through_cudas_copy_engines_no_flag_overtakes_its_data)
{
	setenv("SIM_GPU_VMM", "1", 1);
	check_drop("libcuda.so.9", true);
}

/* A signal is a write of 8 bytes, and the kernel that waits for it holds the GPU. */
Test(staging, short_writes_do_not_wait_for_a_time_slice)
{
	static const size_t lens[] = { 2, 3, 7, 8, 9, 16, 24, 40, 1001, 16392 };
	_Atomic int *time_slices;
	struct pair pair;

	setenv("SIM_GPU_VMM", "1", 1);
	time_slices = dlsym(load_runtime("libcuda.so.9"), "sim_time_slices");
	open_in_gpu(&pair, true);
	set_ports(false);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(lens); i++)
		gpu_transfer(&pair, lens[i]);
	cr_assert_eq(lanes_on(SELF, RECEIVERS, "tcp").bytes, 17502);
	cr_assert_eq(*time_slices, 0);
	gpu_transfer(&pair, 1);
	cr_assert_eq(*time_slices, 1, "one byte cannot be cut into rows");
}

Test(staging, through_hip_from_host_memory)
{
	check_drop("libamdhip64.so.9", false);
}

/*
 * The peer has no RDMA, so its small messages are eager, and may come before or after their
 * receive.
 */
Test(staging, carries_gpu_memory_on_a_tcp_connection)
{
	static const size_t lens[] = { 100, 100, 3000, MIB };

	load_runtime("libcuda.so.9");
	add_devices(true);
	for (int we_send = 0; we_send < 2; we_send++) {
		struct peer peer;
		struct end end;
		void *request;

		peer_start(&peer, newest_net(), "NCCL_IB_DISABLE=1",
			   we_send ? "recv 2x100 1x3000 1x1048576" : "send 2x100 1x3000 1x1048576");
		MUST(peer_try(&peer, &end, newest_net(), we_send, MIB) == OK);
		cr_assert_eq(reg_dmabuf(&end, 0, MIB, 0), OK);
		for (size_t i = 0; i < WEFT_ARRAY_SIZE(lens); i++) {
			pattern_fill(gpu.view, lens[i], we_send ? i : 99);
			if (we_send)
				request = post_send(&end, 0, lens[i], 0);
			else
				request = start_recv(&end, 0, MIB, 0);
			await_done(&end, request, NULL);
			MUST(pattern_holds(gpu.view, lens[i], i));
		}
		cr_assert_eq(peer_end(&peer, false), 0);
	}
}

Test(staging, a_copy_that_fails_is_an_error)
{
	void *recv;
	struct pair pair;

	load_runtime("libcuda.so.9");
	setenv("SIM_GPU_FAILS", "1", 1);
	open_in_gpu(&pair, false);
	set_ports(false);
	recv = start_recv(&pair.rx, 0, MIB, 0);
	start_send(&pair.tx, 0, 5000, 0, 1);
	cr_assert_neq(await_error(&pair.rx, recv), OK);
	MUST(WARNINGS_WITH("TCP", "libcuda.so", "error 1"));
}

Test(staging, needs_no_runtime_while_a_port_is_up_on_a_dead_network)
{
	struct pair pair;

	load_runtime("libcuda.so.9");
	setenv("SIM_GPU_FAILS", "1", 1);
	setenv("WEFT_STALL_MS", "1000", 1);
	setenv("NCCL_IB_HCA", "a,b", 1);
	open_in_gpu(&pair, true);
	SIM_SET(devices[0]->ports[0].network, 1);
	gpu_transfer(&pair, MIB - 3);
	cr_assert_eq(lanes_on(SELF, RECEIVERS, "tcp").bytes, MIB - 3);
}

/* Returns the stand-in's flag, which is set. */
static _Atomic bool *drop_while_program_waits(struct pair *pair, bool sending_too)
{
	_Atomic bool *waits = dlsym(load_runtime("libcuda.so.9"), "sim_program_waits");

	open_in_gpu(pair, sending_too);
	*waits = true;
	set_ports(false);
	return waits;
}

static void check_copies_pass_the_program(void)
{
	struct pair pair;

	drop_while_program_waits(&pair, true);
	gpu_transfer(&pair, MIB);
	cr_assert_eq(lanes_on(SELF, RECEIVERS, "tcp").bytes, MIB);
}

Test(staging, does_not_wait_for_the_program_with_memory_from_cuda_malloc)
{
	check_copies_pass_the_program();
}

Test(staging, does_not_wait_for_the_program_with_memory_from_cu_mem_create)
{
	setenv("SIM_GPU_VMM", "1", 1);
	check_copies_pass_the_program();
}

/* The GPU has no memory for a context, so every copy waits for the program. */
static void check_rdma_returns_to_a_held_copy(bool at_sender)
{
	void *recv, *send;
	struct pair pair;

	setenv("SIM_GPU_FULL", "1", 1);
	drop_while_program_waits(&pair, at_sender);
	pattern_fill(view_of(&pair.tx), MIB, 7);
	recv = start_recv(&pair.rx, 0, MIB, 0);
	send = post_send(&pair.tx, 0, MIB, 0);
	UNTIL(WARNINGS_WITH("copy of GPU memory", "cudaFree")) {
		send = send && is_done(&pair.tx, send, NULL) ? NULL : send;
		MUST(!is_done(&pair.rx, recv, NULL));
	}
	set_ports(true);
	MUST(finish(&pair, send, recv, NULL) == MIB && pattern_holds(gpu.view, MIB, 7));
	cr_assert_eq(counters_of(SELF, RECEIVERS).bytes, 2 * MIB);
	cr_assert(at_sender || lanes_on(SELF, RECEIVERS, "tcp").bytes == MIB);
	pair.tx.bytes = pair.rx.bytes = 0;
	pair_close(&pair);
}

Test(staging, a_send_whose_copy_is_held_up_goes_out_when_rdma_returns)
{
	check_rdma_returns_to_a_held_copy(true);
}

Test(staging, a_receive_whose_copy_is_held_up_is_finished_by_a_port_that_returns)
{
	check_rdma_returns_to_a_held_copy(false);
}

Test(staging, a_copy_that_stays_held_up_ends_the_job_with_the_reason_and_never_lands)
{
	_Atomic bool *waits;
	struct pair pair;
	void *recv;

	setenv("SIM_GPU_FULL", "1", 1);
	setenv("WEFT_RETRY_TIMEOUT", "1", 1);
	waits = drop_while_program_waits(&pair, false);
	memset(gpu.view, 0, MIB);
	recv = start_recv(&pair.rx, 0, MIB, 0);
	finish(&pair, start_send(&pair.tx, 0, 5000, 0, 1), NULL, NULL);
	cr_assert_eq(await_error(&pair.rx, recv), SYSTEM_ERROR);
	MUST(LAST_WARNING_HAS("WEFT_RETRY_TIMEOUT", "copy of GPU memory", "cudaFree"));
	pair.tx.bytes = pair.rx.bytes = 0;
	pair_close(&pair);
	*waits = false;
	usleep(20000);
	MUST(all_bytes_are(gpu.view, MIB, 0));
}
