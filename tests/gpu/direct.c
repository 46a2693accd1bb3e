/* GPU memory that is used in place: slots by GPUDirect RDMA, and buffers by CUDA IPC. */
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/gpu/adapter.h"
#include "tests/support/counters.h"

/* try_some() sends more than this, and the connections' own messages less. */
#define MIN_DATA_BYTES 100000

static void setup(void)
{
	library_setup_with_log();
	gpu_setup();
}

TestSuite(direct, .init = setup);

static void try_some(struct world *world)
{
	uint64_t random = 5;

	for (int i = 0; i < 6; i++) {
		struct trial trial = random_trial(&random, world->ranks, i == 0 ? 9 : 200000);

		world_try(world, &trial, 1);
	}
}

/* Run trials over RDMA with these settings. Returns whether their slots were in GPU memory. */
static bool slots_are_on_gpu(const char *gdr_level, const char *protocol)
{
	uint64_t before = adapters[0]->counts.bytes;
	struct world world;
	int gpu_regions;

	setenv("NCCL_NET_GDR_LEVEL", gdr_level, 1);
	setenv("NCCL_PROTO", protocol, 1);
	gpu_world_open(&world, 2, VIA_NETWORK);
	try_some(&world);
	gpu_regions = adapters_gpu_regions();
	world_close(&world);
	MUST(adapters[0]->counts.bytes > before + MIN_DATA_BYTES);
	return gpu_regions > 0;
}

/* A flush is the only RDMA read that Weft makes. */
Test(direct, slots_are_on_the_gpu_for_a_near_nic_and_flushed_only_before_hopper)
{
	const int hopper = 9;
	int major;

	adapters_add(ON_GPUS_SWITCH);
	cr_assert_not(slots_are_on_gpu("LOC", ""));
	cr_assert_eq(adapters[0]->counts.reads, 0);
	cr_assert(slots_are_on_gpu("", ""));
	cr_assert(slots_are_on_gpu("", "LL"));
	CUDA(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0));
	cr_assert_eq(adapters[0]->counts.reads > 0, major < hopper);
#ifdef SIMULATED
	adapters[0]->counts.reads = 0;
	setenv("SIM_HOPPER", "1", 1);
	cr_assert(slots_are_on_gpu("", ""));
	cr_assert_eq(adapters[0]->counts.reads, 0);
#endif
}

Test(direct, a_far_nic_gets_host_slots_unless_the_level_says_otherwise)
{
	adapters_add(ON_GPUS_CPU);
	cr_assert_not(slots_are_on_gpu("", ""));
	cr_assert(slots_are_on_gpu(" phb", ""));
}

Test(direct, a_nic_that_refuses_gpu_memory_gets_host_slots_and_a_warning)
{
	struct world world;

	adapters_add(ON_GPUS_SWITCH);
	gpu_world_open(&world, 2, VIA_NETWORK);
	sim_fabric()->large_reg_failures = 1;
	try_some(&world);
	world_close(&world);
	cr_assert_eq(sim_fabric()->large_reg_failures, 0);
	cr_assert_gt(log_count("GPU memory", "NCCL_NET_GDR_LEVEL=LOC"), 0);
}

static bool all_senders_are_on_rdma(void)
{
	struct counters senders = counters_of(SELF, SENDERS);

	return senders.routes[WEFT_ON_ITS_PATH] == senders.open;
}

Test(direct, slots_on_the_gpu_drop_to_tcp_and_come_back)
{
	struct world world;

#ifdef SIMULATED
	cr_skip_test("the simulated GPU has no driver for the plugin to copy with");
#endif
	adapters_add(ON_GPUS_SWITCH);
	setenv("WEFT_STALL_MS", "400", 1);
	gpu_world_open(&world, 3, VIA_NETWORK);
	for (int round = 0; round < 4; round++) {
		uint64_t before = adapters[0]->counts.bytes;
		bool up = round % 2 == 0;

		adapters_set_ports(up);
		if (round == 2)
			COUNTERS_AWAIT(all_senders_are_on_rdma());
		try_some(&world);
		cr_assert_eq(adapters[0]->counts.bytes > before + MIN_DATA_BYTES, up);
	}
	world_close(&world);
}

#define SEND_BYTES (64 * KIB)

static _Atomic int *barrier_arrivals; /* in memory that both processes share */

/* Arrivals 2n and 2n + 1 wait for each other. */
static void barrier_of_two(void)
{
	int number = atomic_fetch_add(barrier_arrivals, 1);
	int target = number - number % 2 + 2;

	UNTIL(*barrier_arrivals >= target)
		usleep(100);
}

enum send_kind {
	COPIED, /* to a slot, so the send ends before its receive is posted */
	ZCOPY,  /* the send ends only with its receive */
};

static void check_send(ncclComm_t comm, int rank, char *buffer, enum send_kind kind)
{
	static char host[SEND_BYTES];
	static uint64_t seed;

	seed++;
	pattern_fill(host, SEND_BYTES, seed + (uint64_t)rank);
	gpu_copy(buffer, host, SEND_BYTES);
	if (rank == 0) {
		OK_OR_WHY(ncclSend(buffer, SEND_BYTES, ncclChar, 1, comm, gpu_stream(0)));
		if (kind == ZCOPY)
			DURING(50)
				MUST(cudaStreamQuery(gpu_stream(0)) == cudaErrorNotReady);
		else
			UNTIL(cudaStreamQuery(gpu_stream(0)) == cudaSuccess)
				usleep(100);
	}
	barrier_of_two();
	if (rank == 1)
		OK_OR_WHY(ncclRecv(buffer, SEND_BYTES, ncclChar, 0, comm, gpu_stream(1)));
	gpu_download(comm, host, buffer, SEND_BYTES);
	MUST(pattern_holds(host, SEND_BYTES, seed));
}

static void register_in_a_process(int rank)
{
	uint64_t random = 4;
	void *handle, *memory, *plain;
	ncclUniqueId id;
	ncclComm_t comm;
	char *buffer;
	int before;

	OK_OR_WHY(ncclGetUniqueId(&id));
	OK_OR_WHY(ncclCommInitRank(&comm, 2, id, rank));
	OK_OR_WHY(ncclMemAlloc(&memory, 4 * MIB));
	buffer = (char *)memory + MIB + 16;
	/* A first byte makes the link, which needs both ranks. */
	if (rank == 0)
		OK_OR_WHY(ncclSend(buffer, 1, ncclChar, 1, comm, gpu_stream(0)));
	else
		OK_OR_WHY(ncclRecv(buffer, 1, ncclChar, 0, comm, gpu_stream(1)));
	CUDA(cudaStreamSynchronize(gpu_stream(rank)));
	check_send(comm, rank, buffer, COPIED);
	before = open_descriptors();
	for (int i = 0; i < 20; i++) {
		barrier_of_two();
		OK_OR_WHY(ncclCommRegister(comm, buffer - (size_t)i * 64, 2 * SEND_BYTES, &handle));
		if (i % 10 == 9)
			check_send(comm, rank, buffer, ZCOPY);
		OK_OR_WHY(ncclCommDeregister(comm, handle));
	}
	check_send(comm, rank, buffer, COPIED);
	/* A range that runs past the end of its allocation cannot be shared. */
	OK_OR_WHY(ncclCommRegister(comm, buffer, 4 * MIB, &handle));
	check_send(comm, rank, buffer, COPIED);
	OK_OR_WHY(ncclCommDeregister(comm, handle));
	/* The simulated GPU holds a descriptor for each IPC mapping, so a leaked mapping shows. */
	COUNTERS_AWAIT(open_descriptors() <= before);
	/* Memory from cudaMalloc must not be freed while a peer maps it, so it is not shared. */
	CUDA(cudaMalloc(&plain, SEND_BYTES));
	OK_OR_WHY(ncclCommRegister(comm, plain, SEND_BYTES, &handle));
	check_send(comm, rank, plain, COPIED);
	OK_OR_WHY(ncclCommDeregister(comm, handle));
	CUDA(cudaFree(plain));
	for (int i = 0; i < 16; i++) {
		struct trial trial = random_trial(&random, 2, 200000);

		trial.registered = i % 4 != rank;
		rank_try(comm, &trial, 2, rank);
	}
	barrier_of_two();
	OK_OR_WHY(ncclCommDestroy(comm));
	OK_OR_WHY(ncclMemFree(memory));
}

static void in_two_processes(void (*body)(int rank))
{
	barrier_arrivals = mmap(NULL, sizeof(*barrier_arrivals), PROT_READ | PROT_WRITE,
				MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	gpu_in_processes(2, body);
}

Test(direct, another_process_reads_a_registered_buffer_in_place)
{
	in_two_processes(register_in_a_process);
}

#ifdef SIMULATED
/* The simulated GPU counts as taken what the process has allocated or mapped. */
static size_t free_bytes(void)
{
	size_t bytes, total;

	CUDA(cudaMemGetInfo(&bytes, &total));
	return bytes;
}

/* Rank 0 deregisters its buffer while a send waits for rank 1, and frees it when that has ended. */
static void free_after_a_send(ncclComm_t comm, int rank, char *received)
{
	static char host[SEND_BYTES];
	size_t unmapped = free_bytes();
	void *memory, *handle;

	barrier_of_two();
	if (rank == 0) {
		OK_OR_WHY(ncclMemAlloc(&memory, SEND_BYTES));
		pattern_fill(host, SEND_BYTES, 77);
		gpu_copy(memory, host, SEND_BYTES);
		OK_OR_WHY(ncclCommRegister(comm, memory, SEND_BYTES, &handle));
		OK_OR_WHY(ncclSend(memory, SEND_BYTES, ncclChar, 1, comm, gpu_stream(0)));
		OK_OR_WHY(ncclCommDeregister(comm, handle));
		barrier_of_two();
		CUDA(cudaStreamSynchronize(gpu_stream(0)));
		OK_OR_WHY(ncclMemFree(memory));
	} else {
		barrier_of_two();
		DURING(50)
			MUST(free_bytes() < unmapped);
		OK_OR_WHY(ncclRecv(received, SEND_BYTES, ncclChar, 0, comm, gpu_stream(1)));
		gpu_download(comm, host, received, SEND_BYTES);
		MUST(pattern_holds(host, SEND_BYTES, 77));
	}
	UNTIL(free_bytes() == unmapped)
		usleep(1000);
	barrier_of_two();
}

static void free_in_a_process(int rank)
{
	char *plain = gpu_upload((char[SEND_BYTES]){ 0 }, SEND_BYTES);
	size_t at_first = free_bytes();
	void *memory, *handle;
	ncclUniqueId id;
	ncclComm_t comm;

	OK_OR_WHY(ncclGetUniqueId(&id));
	OK_OR_WHY(ncclCommInitRank(&comm, 2, id, rank));
	check_send(comm, rank, plain, COPIED);
	free_after_a_send(comm, rank, plain);
	/* A buffer that is freed while it is registered stays mapped until the end. */
	OK_OR_WHY(ncclMemAlloc(&memory, SEND_BYTES));
	OK_OR_WHY(ncclCommRegister(comm, memory, SEND_BYTES, &handle));
	check_send(comm, rank, memory, ZCOPY);
	OK_OR_WHY(ncclMemFree(memory));
	check_send(comm, rank, plain, COPIED);
	barrier_of_two();
	OK_OR_WHY(ncclCommDestroy(comm));
	MUST(free_bytes() == at_first);
}

Test(direct, a_peer_maps_a_freed_buffer_only_while_it_may_read_it)
{
	in_two_processes(free_in_a_process);
}
#endif
