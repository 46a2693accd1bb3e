/* GPU memory over TCP, through copies by the GPU's runtime. */
#include <dlfcn.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "tests/rdma/gpu_memory.h"

static void set_ports(bool up)
{
	capture_clear();
	for (int i = 0; i < 4; i++)
		set_port(devices[i], up);
	UNTIL(capture_count(WEFT_WARN,
			    up ? "recovered; now on RDMA from a to b" : "dropped to TCP"))
		;
}

#define WATCHED 1000
static char expected[WATCHED];
static _Atomic int watches, overtaken;

/* As a GPU would that took the last word of each 64 or 128 bytes for a flag. */
static void watch_lines(void)
{
	watches++;
	for (size_t line = 64; line <= 128; line *= 2)
		for (size_t at = 0; at + line <= WATCHED; at += line)
			overtaken +=
				!memcmp(gpu.view + at + line - 8, expected + at + line - 8, 8) &&
				memcmp(gpu.view + at, expected + at, line) != 0;
}

/* Whether a message with a flag at the end of every so many bytes has its lines kept in order. */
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
	struct lanes lanes;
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
	lanes = closed_lanes(false);
	cr_assert_eq(bytes_by(&lanes, "tcp"), 4 * (WATCHED + MIB) - (size_t)6 * 61);
	cr_assert_eq(bytes_by(&lanes, "ib"), MIB + MIB / 2);
}

Test(staging, through_cuda_no_flag_overtakes_its_data)
{
	setenv("WEFT_TCP_THREADS", "2", 1);
	check_drop("libcuda.so.9", true);
}

Test(staging, through_hip_from_host_memory)
{
	check_drop("libamdhip64.so.9", false);
}

/* The peer has no RDMA, so its small messages come unasked, and early or late. */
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
			UNTIL((request = we_send ? try_send(&end, 0, lens[i], 0)
						 : try_recv(&end, 0, MIB, 0)))
				;
			UNTIL(is_done(&end, request, NULL))
				;
			MUST(pattern_holds(gpu.view, lens[i], i));
		}
		cr_assert_eq(peer_end(&peer, false), 0);
	}
}

Test(staging, a_copy_that_fails_is_an_error_at_both_ends)
{
	void *recv, *send;
	struct pair pair;

	load_runtime("libcuda.so.9");
	setenv("SIM_GPU_FAILS", "1", 1);
	open_in_gpu(&pair, false);
	set_ports(false);
	recv = start_recv(&pair.rx, 0, MIB, 0);
	send = start_send(&pair.tx, 0, 5000, 0, 1);
	cr_assert_neq(await_error(&pair.rx, recv), OK);
	cr_assert_eq(await_error(&pair.tx, send), REMOTE_ERROR);
	cr_assert(capture_count(WEFT_WARN, "for TCP: libcuda.so gave error 1"));
}

static _Atomic bool holding, copy_thread_seen;

static void hold_copy_thread(void)
{
	static _Thread_local char name[16];

	if (!*name)
		prctl(PR_GET_NAME, name);
	if (strncmp(name, "weft-copy", strlen("weft-copy")) != 0)
		return;
	copy_thread_seen = true;
	while (holding)
		usleep(1000);
}

/* The receiver is held in its first piece until the sender has given its bulk socket up. */
Test(staging, a_staged_send_that_is_unfinished_when_rdma_returns_goes_out_from_the_gpu)
{
	void (**watch)(void) = dlsym(load_runtime("libcuda.so.9"), "sim_watch");
	const size_t len = 8 * MIB;
	void *recv, *send;
	struct pair pair;
	uint64_t before;

	setenv("WEFT_TCP_THREADS", "1", 1);
	setenv("NCCL_SOCKET_SNDBUF", "131072", 1);
	setenv("NCCL_SOCKET_RCVBUF", "131072", 1);
	open_in_gpu(&pair, true);
	MUST(reg_dmabuf(&pair.rx, 0, len, 0) == OK && reg_dmabuf(&pair.tx, len, len, len) == OK);
	set_ports(false);
	*watch = hold_copy_thread;
	UNTIL(copy_thread_seen)
		gpu_transfer(&pair, 256 * KIB);
	holding = true;
	pattern_fill(view_of(&pair.tx), len, 7);
	recv = start_recv(&pair.rx, 0, len, 0);
	UNTIL((send = try_send(&pair.tx, 0, len, 0)))
		;
	before = devices[0]->counts.bytes;
	capture_clear();
	set_port(devices[0], true);
	set_port(devices[1], true);
	UNTIL(devices[0]->counts.bytes > before) /* a new lane has been tried */
		;
	DURING(100)
		MUST(!is_done(&pair.tx, send, NULL));
	holding = false;
	MUST(finish(&pair, send, recv, NULL) == (int)len && pattern_holds(gpu.view, len, 7));
	cr_assert_gt(devices[0]->counts.bytes, before + MIB);
	cr_assert_eq(capture_count(WEFT_INFO, "could not reach a local buffer"), 0);
}
