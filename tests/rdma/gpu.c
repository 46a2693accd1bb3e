/* GPUDirect: peer memory, dma-bufs, and failover of GPU memory between ports. */
#include <sys/inotify.h>
#include <unistd.h>

#include "gdr/gdr.h"
#include "tests/rdma/gpu_memory.h"
#include "tests/support/deadline.h"

Test(gpudirect, without_it_host_memory_is_offered_and_the_reason_given_once)
{
	add_devices(false);
	cr_assert_eq(props_of(newest_net(), "a").ptr_support, HOST_MEMORY);
	cr_assert_eq(LINES_WITH(WEFT_INFO, "GPUDirect", "no peer-memory module"), 1);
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
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(files); i++) {
		const char *vendor;

		sim_write(files[i][0], "1");
		snprintf(root, sizeof(root), "%s/%c", getenv("SIM_ROOT"), files[i][0][0]);
		vendor = weft_gdr_peer_memory(root);
		cr_assert_str_eq(vendor ? vendor : "", files[i][1] ? files[i][1] : "", "%s",
				 files[i][0]);
	}
}

/* The kernel generates the 200,000 lines or so of /proc/kallsyms anew for each reader. */
Test(gpudirect, kallsyms_is_searched_once_for_all_ports)
{
	_Alignas(struct inotify_event) char events[16 * sizeof(struct inotify_event)];
	int watch = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
	char path[256];

	add_devices(false);
	sim_write("sys/module/amdgpu/version", "1");
	sim_write("proc/kallsyms", "0000 T ib_register_peer_memory_client");
	snprintf(path, sizeof(path), "%s/proc/kallsyms", getenv("SIM_ROOT"));
	MUST(inotify_add_watch(watch, path, IN_OPEN | IN_CLOSE) >= 0);
	cr_assert(props_of(newest_net(), "d").ptr_support & GPU_MEMORY);
	cr_assert_eq(read(watch, events, sizeof(events)), 2 * sizeof(struct inotify_event));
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
	cr_assert_eq(capture_count(WEFT_TRACE, "GPU memory"), 1);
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
	MUST(reg_dmabuf(&pair.rx, GPU_BYTES - 4096, MIB, GPU_BYTES - 4096) == SYSTEM_ERROR);
	MUST(WARNINGS_WITH("1048576 bytes", "dma-buf") == 1);
	pair.tx.bytes = pair.rx.bytes = 0;
	pair_close(&pair);
}

Test(gpudirect, dma_bufs_are_registered_at_any_offset)
{
	add_devices(true);
	run_versions(ABI_OLDEST, check_dmabufs);
}

Test(gpudirect, nccl_dmabuf_enable_turns_dma_bufs_off)
{
	setenv("NCCL_DMABUF_ENABLE", "0", 1);
	add_devices(true);
	cr_assert_eq(props_of(newest_net(), "a").ptr_support, HOST_MEMORY);
	cr_assert_eq(capture_count(WEFT_INFO, "NCCL_DMABUF_ENABLE is 0,"), 1);
}

static void check_export(const char *call, size_t offset)
{
	struct pair pair;
	int before;

	setenv("SIM_GPU_FULL", "1", 1);
	add_devices(true);
	connect_named(&pair, newest_net(), "a", "b", MIB);
	cr_assert_eq(reg_pointer(&pair.rx, offset, MIB), SYSTEM_ERROR);
	MUST(LAST_WARNING_HAS(call, " 801"));
	setenv("SIM_GPU_CALL", call, 1);
	before = open_descriptors();
	cr_assert_eq(reg_pointer(&pair.rx, offset, MIB), OK);
	cr_assert_leq(open_descriptors(), before + 1, "one is kept, for a backup port");
	gpu_transfer(&pair, 300000);
}

Test(export, through_cuda)
{
	load_runtime("libcuda.so.9");
	check_export("cuMemGetHandleForAddressRange", 100);
	cr_assert(props_of(newest_net(), "a").ptr_support & GPU_MEMORY);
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

/* With no peer memory, RCCL takes the offer of GPU pointers on trust. It judges dma-bufs itself. */
static bool amd_is_offered_gpu_pointers(const char *exporter, int refusing_adapters)
{
	int support;

	load_runtime("libhsa-runtime64.so.9");
	load_runtime("libamdhip64.so.9");
	setenv("SIM_GPU_CALL", exporter, 1);
	add_devices(true);
	for (int i = 0; i < refusing_adapters; i++)
		devices[i]->refuses_dmabufs = true;
	support = props_of(newest_net(), "a").ptr_support;
	cr_assert(support & DMABUF_MEMORY && !warning_count());
	COUNTERS_AWAIT(!sim_usage().queue_pairs && !sim_usage().regions);
	return support & GPU_MEMORY;
}

Test(export, on_amd_is_offered_once_a_trial_has_passed_on_some_port)
{
	cr_assert(amd_is_offered_gpu_pointers("hsa_amd_portable_export_dmabuf", 1));
}

Test(export, on_amd_is_not_offered_if_the_kernel_refuses_the_dma_buf)
{
	cr_assert(!amd_is_offered_gpu_pointers("hsa_amd_portable_export_dmabuf", 4));
	MUST(LINES_WITH(WEFT_INFO, "trial", "dma-buf", "cannot register"));
}

/* This exporter loses the page's offset in its allocation. */
Test(export, on_amd_is_not_offered_if_the_write_goes_astray)
{
	cr_assert(!amd_is_offered_gpu_pointers("hipMemGetHandleForAddressRange", 0));
	MUST(LINES_WITH(WEFT_INFO, "trial", "dma-buf", "did not reach"));
}

Test(gpudirect, over_tcp_with_no_runtime_to_copy_it_is_a_clear_error)
{
	struct peer peer;
	struct end rx;

	add_devices(true);
	peer_start(&peer, newest_net(), "NCCL_IB_DISABLE=1", "send pause");
	MUST(peer_try(&peer, &rx, newest_net(), false, MIB) == OK);
	cr_assert_eq(reg_dmabuf(&rx, 0, MIB, 0), SYSTEM_ERROR);
	cr_assert_eq(WARNINGS_WITH("TCP", "GPU runtime"), 1);
	peer_end(&peer, true);
}

/* Take both ends' ports down under GPU memory. The next message must go from c to c. */
Test(failover, gpu_memory_moves_to_other_ports_and_is_flushed_there)
{
	struct pair pair;

	setenv("NCCL_NET_GDR_LEVEL", "SYS", 1);
	setenv("WEFT_STALL_MS", "1000", 1);
	open_in_gpu(&pair, true);
	set_port(devices[0], false);
	set_port(devices[1], false);
	COUNTERS_AWAIT(runs_on(SELF, SENDERS, "ib/c") && runs_on(SELF, RECEIVERS, "ib/c"));
	gpu_transfer(&pair, MIB - 8);
	cr_assert(flush(&pair, MIB));
	cr_assert(devices[1]->counts.reads == 0 && devices[2]->counts.reads == 1);
	COUNTERS_AWAIT(WARNINGS_WITH("from c to c"));
	pair.tx.bytes = pair.rx.bytes = 0;
	pair_close(&pair);
	cr_assert_eq(lanes_on(SELF, RECEIVERS, "ib/c").bytes, MIB - 8);
	cr_assert_eq(lanes_on(SELF, RECEIVERS, "tcp").bytes, 0);
	MUST(WARNINGS_WITH("failed over", "from c to c") && !WARNINGS_WITH("TCP"));
}

Test(failover, a_flush_outlives_its_port)
{
	struct pair pair;

	open_in_gpu(&pair, true);
	sim_lock();
	devices[1]->fail_next = IBV_WC_RETRY_EXC_ERR;
	sim_unlock();
	cr_assert(flush(&pair, MIB));
	COUNTERS_AWAIT(lanes_on(SELF, SENDERS, "ib/a").failovers &&
		       WARNINGS_WITH("GPU memory", "flushed"));
	gpu_transfer(&pair, 5000);
}

/* Take every port down, and start a message of GPU memory that TCP cannot carry. */
static void start_message_without_rdma(struct pair *pair, void **send, void **recv)
{
	for (int i = 0; i < 4; i++)
		set_port(devices[i], false);
	COUNTERS_AWAIT(runs_on(SELF, SENDERS, "tcp"));
	capture_clear();
	*recv = start_recv(&pair->rx, 0, MIB, 0);
	pattern_fill(view_of(&pair->tx), 5000, 7);
	*send = post_send(&pair->tx, 0, 5000, 0);
}

/* Each of two outages has its warning, and the message arrives when RDMA returns. */
static void check_wait_for_rdma(bool sending_too)
{
	void *recv, *send;
	struct pair pair;

	open_in_gpu(&pair, sending_too);
	for (int outage = 0; outage < 2; outage++) {
		memset(gpu.view, 0, 5000);
		start_message_without_rdma(&pair, &send, &recv);
		UNTIL(WARNINGS_WITH("GPU memory", "NCCL_NET_GDR_LEVEL")) {
			MUST(!is_done(&pair.tx, send, NULL));
			usleep(1000);
		}
		COUNTERS_AWAIT(counters_of(SELF, SENDERS).routes[WEFT_NO_PATH]);
		for (int i = 0; i < 4; i++)
			set_port(devices[i], true);
		MUST(finish(&pair, send, recv, NULL) == 5000 && pattern_holds(gpu.view, 5000, 7));
	}
	cr_assert_eq(lanes_on(SELF, RECEIVERS, "tcp").bytes, 0);
}

Test(failover, gpu_memory_that_no_runtime_can_copy_waits_for_rdma)
{
	check_wait_for_rdma(true);
}

Test(failover, a_receivers_gpu_memory_that_no_runtime_can_copy_waits_for_rdma)
{
	check_wait_for_rdma(false);
}

static void check_timeout_without_rdma(bool sending_too)
{
	void *recv, *send;
	struct pair pair;

	setenv("WEFT_RETRY_TIMEOUT", "1", 1);
	open_in_gpu(&pair, sending_too);
	start_message_without_rdma(&pair, &send, &recv);
	cr_assert_eq(await_error(&pair.tx, send), REMOTE_ERROR);
	MUST(LAST_WARNING_HAS("1 s (WEFT_RETRY_TIMEOUT)", "GPU memory", "NCCL_NET_GDR_LEVEL"));
	cr_assert_eq(await_error(&pair.rx, recv), REMOTE_ERROR);
}

Test(retry_timeout, ends_the_wait_of_gpu_memory_that_no_runtime_can_copy)
{
	check_timeout_without_rdma(true);
}

Test(retry_timeout, ends_the_wait_if_only_the_receiver_has_such_gpu_memory)
{
	check_timeout_without_rdma(false);
}
