/* Registrations: who shares them, what they hold up, and the descriptors that they keep. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/rdma/gpu_memory.h"

/* Count the memory regions that the adapters hold for exactly this range. */
static int regions_at(const char *memory, size_t len)
{
	const struct sim_fabric *fabric = sim_fabric();
	int count = 0;

	sim_lock();
	for (const struct sim_mr *mr = fabric->mrs; mr < fabric->mrs + fabric->mr_slots.end; mr++)
		if (mr->key && mr->memory == memory && mr->len == len)
			count++;
	sim_unlock();
	return count;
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

Test(global, a_registration_left_open_at_close_is_not_given_to_new_memory_at_its_address)
{
	struct pair own, other;
	void *mhandle;

	add_devices(false);
	connect_named(&own, newest_net(), "a", "b", MIB);
	connect_named(&other, newest_net(), "a", "b", MIB);
	MUST(net_close(newest_net(), CLOSE_RECV, own.rx.comm) == OK);
	MUST(net_reg(newest_net(), other.rx.comm, own.rx.memory, MIB, HOST_MEMORY, &mhandle) == OK);
	cr_assert_eq(regions_at(own.rx.memory, MIB), 2);
}

/* NCCL 2.21.5, transport/net.cc, sendProxyProgress: each send registers its part of the buffer. */
Test(global, a_part_of_a_registered_buffer_registers_with_no_call_of_the_adapter)
{
	struct pair own, other;
	size_t calls;
	void *part;

	add_devices(false);
	connect_named(&own, newest_net(), "a", "b", MIB);
	connect_named(&other, newest_net(), "a", "b", MIB);
	calls = sim_usage().control_calls;
	for (size_t at = 1000; at < 900 * KIB; at += 100 * KIB) {
		other.rx.memory = own.rx.memory + at;
		other.rx.bytes = 20000;
		MUST(net_reg(newest_net(), other.rx.comm, other.rx.memory, 20000, HOST_MEMORY,
			     &part) == OK);
		other.rx.mhandle = part;
		transfer(&other, 20000, at);
		MUST(net_dereg(newest_net(), other.rx.comm, part) == OK);
	}
	cr_assert_eq(sim_usage().control_calls, calls);
}

/* The rest of the buffer may be freed, and its addresses given to other pages. */
Test(global, a_part_outlives_the_whole_and_does_not_keep_it_in_the_cache)
{
	struct pair pair;
	void *whole, *rest;

	add_devices(false);
	connect_named(&pair, newest_net(), "a", "b", MIB);
	whole = pair.rx.mhandle;
	pair.rx.bytes = 8192;
	MUST(net_reg(newest_net(), pair.rx.comm, pair.rx.memory, 8192, HOST_MEMORY,
		     &pair.rx.mhandle) == OK);
	MUST(net_dereg(newest_net(), pair.rx.comm, whole) == OK);
	transfer(&pair, 8192, 1);
	MUST(net_reg(newest_net(), pair.rx.comm, pair.rx.memory + 8192, 4096, HOST_MEMORY, &rest) ==
	     OK);
	cr_assert_eq(regions_at(pair.rx.memory + 8192, 4096), 1);
	cr_assert_eq(regions_at(pair.rx.memory, MIB), 1);
	MUST(net_dereg(newest_net(), pair.rx.comm, pair.rx.mhandle) == OK);
	cr_assert_eq(regions_at(pair.rx.memory, MIB), 0);
}

Test(global, a_part_fails_over_to_a_backup_port_after_the_rest_has_been_freed)
{
	struct pair pair;
	char *all;
	void *whole;

	add_devices(false);
	connect_named(&pair, newest_net(), "a", "b", MIB);
	all = pair.rx.memory;
	whole = pair.rx.mhandle;
	pair.rx.memory += MIB - 8192;
	pair.rx.bytes = 8192;
	MUST(net_reg(newest_net(), pair.rx.comm, pair.rx.memory, 8192, HOST_MEMORY,
		     &pair.rx.mhandle) == OK);
	MUST(net_dereg(newest_net(), pair.rx.comm, whole) == OK);
	MUST(!mprotect(all, MIB - 8192, PROT_NONE));
	set_port(devices[1], false);
	await_backup_lane();
	transfer(&pair, 8192, 1);
	pair_close(&pair);
	cr_assert_eq(lanes_on(SELF, RECEIVERS, "ib").bytes, 8192);
}

static _Atomic int registering;

static void wait_for_the_other(void)
{
	registering++;
	UNTIL(registering == 2)
		;
}

/* Returns NULL on success. */
static void *register_a_page(void *arg)
{
	const struct end *end = arg;
	void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	void *mhandle;

	if (net_reg(end->net, end->comm, page, 4096, HOST_MEMORY, &mhandle) != OK)
		return arg;
	return NULL;
}

Test(scale, two_threads_can_be_inside_the_adapters_registration_at_once)
{
	struct pair pair;
	pthread_t thread;
	void *failed;

	connect_named(&pair, newest_net(), "sim0", "sim1", 4096);
	sim_before_registration = wait_for_the_other;
	MUST(!pthread_create(&thread, NULL, register_a_page, &pair.tx));
	cr_assert_null(register_a_page(&pair.rx));
	cr_assert(!pthread_join(thread, &failed) && !failed);
}

Test(scale, the_soft_limit_on_descriptors_is_raised)
{
	struct rlimit limit = { 100, 900 };

	MUST(!setrlimit(RLIMIT_NOFILE, &limit));
	newest_net();
	cr_assert(!getrlimit(RLIMIT_NOFILE, &limit) && limit.rlim_cur == 900);
}

/* Register `count` more pages of the GPU as dma-bufs, and leave them registered. */
static void register_dmabufs(const struct end *end, size_t count)
{
	static size_t at = 4 * MIB;

	for (size_t i = 0; i < count; i++, at += 4096) {
		int fd = dup(gpu.fd);

		MUST(fd >= 0);
		MUST(NET_CALL(end->net, REG_MR_DMABUF, void *, void *, size_t, int, uint64_t, int,
			      void **)(end->comm, gpu.pointer + at, 4096, GPU_MEMORY, at, fd,
				       &(void *){ NULL }) == OK);
		close(fd);
	}
}

Test(scale, few_dma_bufs_are_kept_for_backup_ports_and_a_forked_child_has_none)
{
	struct pair pair;
	int before, status;
	pid_t child;

	open_in_gpu(&pair, false);
	before = open_descriptors();
	register_dmabufs(&pair.rx, 400);
	cr_assert(open_descriptors() > before + 100 && open_descriptors() <= before + 256);
	child = fork();
	if (!child) {
		int open = 0;

		for (int fd = 0; fd < 1024; fd++)
			if (fcntl(fd, F_GETFD) >= 0)
				open++;
		_exit(open > before ? EXIT_FAILURE : EXIT_SUCCESS);
	}
	cr_assert(waitpid(child, &status, 0) == child && !status);
}

/*
 * The limit allows the two sockets of each connection, and leaves no descriptor for a kept dma-buf.
 */
Test(scale, kept_dma_bufs_give_way_to_what_the_job_needs)
{
	const int connections = 37;
	struct pair pair, more;
	rlim_t limit;

	open_in_gpu(&pair, false);
	limit = (rlim_t)open_descriptors() + 2 * (rlim_t)connections + 2;
	MUST(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit, limit }));
	register_dmabufs(&pair.rx, 200);
	for (int i = 0; i < connections; i++) {
		connect_named(&more, newest_net(), "a", "b", 4096);
		register_dmabufs(&more.rx, 3);
	}
	transfer(&more, 100, 1);
	cr_assert_eq(warning_count(), 0);
}

Test(scale, memory_whose_dma_buf_was_not_kept_is_exported_again_for_a_backup_port)
{
	struct pair pair;

	setenv("SIM_GPU_CALL", "cuMemGetHandleForAddressRange", 1);
	setenv("NCCL_NET_GDR_LEVEL", "SYS", 1);
	add_devices(true);
	connect_named(&pair, newest_net(), "a", "b", MIB);
	register_dmabufs(&pair.rx, 300);
	load_runtime("libcuda.so.9");
	MUST(reg_dmabuf(&pair.rx, 0, MIB, 0) == OK);
	set_port(devices[1], false);
	await_backup_lane();
	gpu_transfer(&pair, MIB);
	pair.rx.bytes = 0;
	pair_close(&pair);
	cr_assert_eq(lanes_on(SELF, RECEIVERS, "ib").bytes, MIB);
	cr_assert_eq(lanes_on(SELF, RECEIVERS, "ib/b").bytes, 0);
}
