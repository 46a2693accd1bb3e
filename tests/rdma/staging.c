/* GPU memory over TCP, through copies by the GPU's runtime. */
#include <dlfcn.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "net/wire/handshake.h"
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
	MUST(WARNINGS_WITH("TCP", "libcuda.so", "error 1"));
}

static _Atomic bool holding, copy_thread_seen, copy_thread_held;

static void hold_copy_thread(void)
{
	static _Thread_local char name[16];

	if (!*name)
		prctl(PR_GET_NAME, name);
	if (strncmp(name, "weft-copy", strlen("weft-copy")) != 0)
		return;
	copy_thread_seen = true;
	while (holding) {
		copy_thread_held = true;
		usleep(1000);
	}
}

/* The receiver is held in its first fragment until the sender has given up its worker lane. */
Test(staging, a_staged_send_that_is_unfinished_when_rdma_returns_goes_out_from_the_gpu)
{
	void (**watch)(void) = dlsym(load_runtime("libcuda.so.9"), "sim_watch");
	const size_t len = 8 * MIB;
	void *recv, *send;
	struct pair pair;
	uint64_t before;
	int failovers;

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
	send = post_send(&pair.tx, 0, len, 0);
	UNTIL(copy_thread_held)
		MUST(!is_done(&pair.tx, send, NULL));
	before = devices[0]->counts.bytes;
	failovers = lanes_on(SELF, SENDERS, "ib").failovers;
	set_port(devices[0], true);
	set_port(devices[1], true);
	UNTIL(lanes_on(SELF, SENDERS, "ib").up &&
	      !lanes_numbered(SELF, SENDERS, WEFT_FIRST_WORKER_LANE).up)
		MUST(!is_done(&pair.tx, send, NULL));
	holding = false;
	MUST(finish(&pair, send, recv, NULL) == (int)len && pattern_holds(gpu.view, len, 7));
	cr_assert_gt(devices[0]->counts.bytes, before + MIB);
	cr_assert_eq(lanes_on(SELF, SENDERS, "ib").failovers, failovers);
}
