/*
 * GPUDirect. "GPU memory" is a memory file: tests see it through one mapping, while the plugin is
 * given addresses that the CPU cannot touch.
 */
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include "gdr/gdr.h"
#include "tests/rdma/simulated.h"

#define GPU_BYTES (4 * MIB)

static struct {
	int fd;
	char *pointer, *view;
} gpu;

static struct sim_device *devices[4];

static void add_devices(bool dmabuf)
{
	char text[64];

	for (int i = 0; i < 4; i++) {
		devices[i] = sim_add_device((char[]){ (char)('a' + i), '\0' }, ROCE, 1);
		devices[i]->dmabuf = dmabuf;
	}
	gpu.fd = memfd_create("gpu", MFD_CLOEXEC);
	MUST(gpu.fd >= 0 && !ftruncate(gpu.fd, GPU_BYTES));
	gpu.view = mmap(NULL, GPU_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, gpu.fd, 0);
	gpu.pointer = mmap(NULL, GPU_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	snprintf(text, sizeof(text), "%d %p", gpu.fd, (void *)gpu.pointer);
	setenv("SIM_GPU", text, 1);
}

/* As NCCL does, close the descriptor at once. */
static int reg_dmabuf(struct end *end, size_t offset, size_t len, uint64_t file_offset)
{
	int fd = dup(gpu.fd), result;

	MUST(net_dereg(end->net, end->comm, end->mhandle) == OK);
	end->memory = gpu.pointer + offset;
	result = NET_CALL(end->net, REG_MR_DMABUF, void *, void *, size_t, int, uint64_t, int,
			  void **)(end->comm, end->memory, len, GPU_MEMORY, file_offset, fd,
				   &end->mhandle);
	MUST(!close(fd));
	return result;
}

static int reg_pointer(struct end *end, size_t offset, size_t len)
{
	MUST(net_dereg(end->net, end->comm, end->mhandle) == OK);
	end->memory = gpu.pointer + offset;
	return net_reg(end->net, end->comm, end->memory, len, GPU_MEMORY, &end->mhandle);
}

static char *view_of(const struct end *end)
{
	bool in_gpu = end->memory >= gpu.pointer && end->memory < gpu.pointer + GPU_BYTES;

	return in_gpu ? gpu.view + (end->memory - gpu.pointer) : end->memory;
}

static void send_as_it_is(struct pair *pair, size_t len)
{
	void *recv = start_recv(&pair->rx, 0, len, 0), *send;

	UNTIL((send = try_send(&pair->tx, 0, len, 0)))
		;
	MUST(finish(pair, send, recv, NULL) == (int)len);
}

static void gpu_transfer(struct pair *pair, size_t len)
{
	pattern_fill(view_of(&pair->tx), len, len);
	send_as_it_is(pair, len);
	MUST(pattern_holds(view_of(&pair->rx), len, len));
}

/* Flush the last receive. Returns whether there was anything to wait for. */
static bool flush(struct pair *pair, int len)
{
	void *data = pair->rx.memory, *request = pair;

	MUST(NET_CALL(pair->rx.net, IFLUSH, void *, int, void **, int *, void **,
		      void **)(pair->rx.comm, 1, &data, &len, &pair->rx.mhandle, &request) == OK);
	UNTIL(!request || is_done(&pair->rx, request, NULL))
		;
	return request != NULL;
}

Test(gpudirect, without_it_host_memory_is_offered_and_the_reason_given_once)
{
	add_devices(false);
	cr_assert_eq(props_of(newest_net(), "a").ptr_support, HOST_MEMORY);
	cr_assert_eq(capture_count(WEFT_INFO, "GPUDirect: no peer-memory module is loaded"), 1);
}

Test(gpudirect, every_kind_of_peer_memory_is_found)
{
	static const char *const files[][2] = {
		{ "1/sys/module/nvidia_peermem/version", "NVIDIA" },
		{ "2/sys/kernel/mm/memory_peers/nv_mem/version", "NVIDIA" },
		{ "3/sys/kernel/mm/memory_peers/nv_mem_nc/version", "NVIDIA" },
		{ "4/sys/kernel/mm/memory_peers/amdkfd/version", "AMD" },
		{ "5/sys/kernel/memory_peers/amdkfd/version", "AMD" },
		{ "6/sys/memory_peers/amdkfd/version", "AMD" },
		{ "7/sys/module/amdgpu/version", "AMD" },
		{ "8/sys/module/amdgpu/version", NULL },
		{ "9/sys/module/nvidia/version", NULL },
	};
	char root[256];

	sim_write("7/proc/kallsyms",
		  "0000 T ib_umem_get\n0000 T ib_register_peer_memory_client\t[ib_core]");
	sim_write("8/proc/kallsyms", "0000 T not_ib_register_peer_memory_client_2");
	sim_write("9/proc/kallsyms", "0000 T ib_register_peer_memory_client");
	for (size_t i = 0; i < WEFT_COUNT(files); i++) {
		const char *vendor;

		sim_write(files[i][0], "1");
		snprintf(root, sizeof(root), "%s/%c", getenv("SIM_ROOT"), files[i][0][0]);
		vendor = weft_gdr_peer_memory(root);
		cr_assert_str_eq(vendor ? vendor : "", files[i][1] ? files[i][1] : "", "%s",
				 files[i][0]);
	}
}

Test(gpudirect, with_peer_memory_a_gpu_pointer_is_registered_as_it_is)
{
	struct pair pair;

	add_devices(false);
	gpu.pointer = gpu.view;
	sim_write("sys/module/nvidia_peermem/version", "1");
	cr_assert_eq(props_of(newest_net(), "a").ptr_support, HOST_MEMORY | GPU_MEMORY);
	connect_named(&pair, newest_net(), "a", "b", MIB);
	capture_clear();
	cr_assert_eq(reg_pointer(&pair.rx, 100, MIB), OK);
	cr_assert_eq(capture_count(WEFT_TRACE, "bytes of GPU memory"), 1);
	cr_assert_eq(capture_count(WEFT_INFO, ""), 0);
	gpu_transfer(&pair, 5000);
	cr_assert(flush(&pair, 5000));
}

static void check_dmabufs(struct net *net)
{
	struct pair pair;

	MUST(props_of(net, "a").ptr_support == (HOST_MEMORY | DMABUF_MEMORY));
	connect_named(&pair, net, "a", "b", MIB);
	/* The offset may be that of the address, or of its page. */
	MUST(reg_dmabuf(&pair.tx, 8192 + 100, MIB, 8192 + 100) == OK);
	MUST(reg_dmabuf(&pair.rx, 2 * MIB + 300, MIB, 2 * MIB) == OK);
	gpu_transfer(&pair, 8); /* it would fit inline, if the CPU could read it */
	gpu_transfer(&pair, MIB);
	MUST(reg_dmabuf(&pair.rx, 3 * MIB + 4096, MIB, 3 * MIB + 4096) == SYSTEM_ERROR);
	MUST(capture_count(WEFT_WARN, "cannot register 1048576 bytes of a dma-buf") == 1);
	pair.tx.bytes = pair.rx.bytes = 0;
	pair_close(&pair);
}

Test(gpudirect, dma_bufs_are_registered_at_any_offset)
{
	add_devices(true);
	run_versions(ABI_OLDEST, check_dmabufs);
}

Test(gpudirect, nccl_dmabuf_enable_turns_that_off)
{
	setenv("NCCL_DMABUF_ENABLE", "0", 1);
	add_devices(true);
	cr_assert_eq(props_of(newest_net(), "a").ptr_support, HOST_MEMORY);
	cr_assert_eq(capture_count(WEFT_INFO, "NCCL_DMABUF_ENABLE is 0, so"), 1);
}

static void *load_runtime(const char *name)
{
	char path[512];
	void *library;

	snprintf(path, sizeof(path), "%s/%s", SIM_FOLDER, name);
	MUST((library = dlopen(path, RTLD_NOW | RTLD_LOCAL)));
	return library;
}

static void check_export(const char *call, size_t offset)
{
	struct pair pair;
	int before;

	add_devices(true);
	cr_assert_eq(props_of(newest_net(), "a").ptr_support,
		     HOST_MEMORY | GPU_MEMORY | DMABUF_MEMORY);
	connect_named(&pair, newest_net(), "a", "b", MIB);
	cr_assert_eq(reg_pointer(&pair.rx, offset, MIB), SYSTEM_ERROR);
	cr_assert(strstr(capture_last(WEFT_WARN, "gave 801"), call));
	setenv("SIM_GPU_CALL", call, 1);
	before = open_descriptors();
	cr_assert_eq(reg_pointer(&pair.rx, offset, MIB), OK);
	cr_assert_leq(open_descriptors(), before + 1, "one is kept, for a spare port");
	gpu_transfer(&pair, 300000);
}

Test(export, through_cuda)
{
	load_runtime("libcuda.so.9");
	check_export("cuMemGetHandleForAddressRange", 100);
}

Test(export, through_hsa)
{
	load_runtime("libhsa-runtime64.so.9");
	check_export("hsa_amd_portable_export_dmabuf", MIB + 100);
}

Test(export, through_hip)
{
	load_runtime("libhsa-runtime64.so.9");
	load_runtime("libamdhip64.so.9");
	check_export("hipMemGetHandleForAddressRange", 100);
}

static void open_fused(struct pair *pair)
{
	setenv("WEFT_FUSE", "a,b;c,d", 1);
	add_devices(true);
	connect_named(pair, newest_net(), "a+b", "c+d", MIB);
	gpu_transfer(pair, 100);
	cr_assert(!flush(pair, 100), "host memory was flushed");
	MUST(reg_dmabuf(&pair->rx, 0, MIB, 0) == OK);
}

Test(flush, reads_through_every_rail_that_wrote_and_no_other)
{
	struct pair pair;

	open_fused(&pair);
	gpu_transfer(&pair, 100);
	cr_assert(flush(&pair, 100));
	cr_assert(devices[2]->counts.reads == 1 && devices[3]->counts.reads == 0);
	gpu_transfer(&pair, MIB);
	cr_assert(flush(&pair, MIB));
	cr_assert(devices[2]->counts.reads == 2 && devices[3]->counts.reads == 1);
	cr_assert(!flush(&pair, 0));
	for (int i = 0; i < 600; i++)
		MUST(flush(&pair, MIB));
}

Test(flush, works_after_the_sender_has_closed)
{
	struct pair pair;

	open_fused(&pair);
	gpu_transfer(&pair, MIB);
	end_close(&pair.tx);
	usleep(400000);
	cr_assert(flush(&pair, MIB));
}

Test(flush, can_be_turned_off)
{
	struct pair pair;

	setenv("NCCL_GDR_FLUSH_DISABLE", "1", 1);
	open_fused(&pair);
	gpu_transfer(&pair, MIB);
	cr_assert(!flush(&pair, MIB));
}

Test(gpudirect, over_tcp_with_no_runtime_to_copy_it_is_a_clear_error)
{
	struct peer peer;
	struct end rx;

	add_devices(true);
	peer_start(&peer, newest_net(), "NCCL_IB_DISABLE=1", "send pause");
	MUST(peer_try(&peer, &rx, newest_net(), false, MIB) == OK);
	cr_assert_eq(reg_dmabuf(&rx, 0, MIB, 0), SYSTEM_ERROR);
	cr_assert_eq(capture_count(WEFT_WARN, "runs over TCP, and no loaded GPU runtime can copy"),
		     1);
	peer_end(&peer, true);
}

static void open_in_gpu(struct pair *pair, bool sending_too)
{
	setenv("WEFT_STALL_MS", "100", 1);
	add_devices(true);
	connect_named(pair, newest_net(), "a", "b", MIB);
	MUST(!sending_too || reg_dmabuf(&pair->tx, 2 * MIB, MIB, 2 * MIB) == OK);
	MUST(reg_dmabuf(&pair->rx, 0, MIB, 0) == OK);
	gpu_transfer(pair, MIB);
}

Test(failover, gpu_memory_moves_to_other_ports_and_is_flushed_there)
{
	struct lanes lanes;
	struct pair pair;

	open_in_gpu(&pair, true);
	set_port(devices[0], false);
	set_port(devices[1], false);
	UNTIL(capture_count(WEFT_WARN, "now on RDMA from c to c")) /* by way of TCP, if slow */
		;
	gpu_transfer(&pair, MIB - 8);
	cr_assert(flush(&pair, MIB));
	cr_assert(devices[1]->counts.reads == 0 && devices[2]->counts.reads == 1);
	pair.tx.bytes = pair.rx.bytes = 0;
	pair_close(&pair);
	lanes = closed_lanes(false);
	cr_assert(bytes_by(&lanes, "ib/c") == MIB - 8 && !bytes_by(&lanes, "tcp"));
}

Test(failover, a_flush_outlives_its_port)
{
	struct pair pair;

	open_in_gpu(&pair, true);
	sim_lock();
	devices[1]->fail_next = IBV_WC_RETRY_EXC_ERR;
	sim_unlock();
	cr_assert(flush(&pair, MIB));
	UNTIL(capture_count(WEFT_WARN, "at the peer, GPU memory cannot be flushed"))
		;
	gpu_transfer(&pair, 5000);
}

static void check_no_drop(bool sending_too)
{
	void *recv, *send;
	struct pair pair;

	setenv("WEFT_RETRY_TIMEOUT", "1", 1);
	open_in_gpu(&pair, sending_too);
	for (int outage = 0; outage < 2; outage++) {
		capture_clear();
		for (int i = 0; i < 4; i++)
			set_port(devices[i], false);
		UNTIL(capture_count(WEFT_WARN, "dropped to TCP"))
			;
		recv = start_recv(&pair.rx, 0, MIB, 0);
		pattern_fill(view_of(&pair.tx), 5000, 7);
		UNTIL((send = try_send(&pair.tx, 0, 5000, 0)))
			;
		UNTIL(capture_count(WEFT_WARN, "no loaded runtime can copy this GPU memory"))
			MUST(!is_done(&pair.tx, send, NULL));
		if (outage)
			break;
		for (int i = 0; i < 4; i++)
			set_port(devices[i], true);
		MUST(finish(&pair, send, recv, NULL) == 5000 && pattern_holds(gpu.view, 5000, 7));
	}
	cr_assert_eq(await_error(&pair.tx, send), REMOTE_ERROR);
	cr_assert(strstr(capture_last(WEFT_WARN, "no path to the peer for 1 s"),
			 "TCP works, but no loaded runtime can copy this GPU memory"));
	cr_assert_eq(await_error(&pair.rx, recv), REMOTE_ERROR);
}

Test(failover, gpu_memory_that_no_runtime_can_copy_waits_for_rdma_and_then_is_an_error)
{
	check_no_drop(true);
}

Test(failover, also_if_only_the_receiver_has_it)
{
	check_no_drop(false);
}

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
		for (size_t i = 0; i < WEFT_COUNT(lens); i++) {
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

/* NCCL 2.20 to 2.23 register user buffers on a connection of their own. */
Test(global, a_registration_serves_other_connections_and_outlives_its_own)
{
	struct pair own, other;
	void *recv;

	add_devices(false);
	cr_assert_eq(props_of(newest_net(), "b").reg_is_global, 1);
	connect_named(&own, newest_net(), "a", "b", MIB);
	connect_named(&other, newest_net(), "a", "b", MIB);
	other.rx.memory = own.rx.memory;
	other.rx.mhandle = own.rx.mhandle;
	MUST(net_close(newest_net(), CLOSE_RECV, own.rx.comm) == OK);
	transfer(&other, MIB, 1);
	recv = start_recv(&other.rx, 0, MIB, 0);
	MUST(net_dereg(newest_net(), other.tx.comm, own.rx.mhandle) == OK);
	cr_assert_eq(await_error(&other.rx, recv), INVALID_USAGE);
}

Test(global, one_left_open_at_close_is_not_given_to_new_memory_at_its_address)
{
	struct pair own, other;
	void *mhandle;

	add_devices(false);
	connect_named(&own, newest_net(), "a", "b", MIB);
	connect_named(&other, newest_net(), "a", "b", MIB);
	MUST(net_close(newest_net(), CLOSE_RECV, own.rx.comm) == OK);
	capture_clear();
	MUST(net_reg(newest_net(), other.rx.comm, own.rx.memory, MIB, HOST_MEMORY, &mhandle) == OK);
	cr_assert_eq(capture_count(WEFT_TRACE, "registered 1048576 bytes"), 1);
}
