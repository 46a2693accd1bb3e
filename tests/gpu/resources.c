/* The blocks and the memory that the library takes, as only the simulated GPU shows them. */
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include "tests/gpu/adapter.h"
#include "tests/sim/gpu.h"

#define COUNT (256 * KIB) /* floats, which are worth every block */

static sem_t gate;

static void setup(void)
{
	library_setup_with_log();
	gpu_setup();
	sem_init(&gate, 0, 0);
}

TestSuite(gpu_resources, .init = setup);

static void wait_at_gate(void *unused)
{
	(void)unused;
	while (sem_wait(&gate))
		;
}

static float *new_buffer(void)
{
	void *memory;

	OK_OR_WHY(ncclMemAlloc(&memory, 2 * COUNT * sizeof(float)));
	return memory;
}

static void sum(ncclComm_t comm, float *buffer, cudaStream_t stream)
{
	OK_OR_WHY(ncclAllReduce(buffer, buffer + COUNT, COUNT, ncclFloat, ncclSum, comm, stream));
}

static size_t gpu_bytes_in_use(void)
{
	size_t free_bytes, total;

	CUDA(cudaMemGetInfo(&free_bytes, &total));
	return total - free_bytes;
}

static void change_stream(void)
{
	float *buffer = new_buffer();
	struct world world;

	gpu_world_open(&world, 1, PEER_MEMORY);
	CUDA(cudaLaunchHostFunc(gpu_stream(0), wait_at_gate, NULL));
	sum(world.comms[0], buffer, gpu_stream(0));
	sum(world.comms[0], buffer, gpu_stream(1));
	DURING(50)
		MUST(!sim_gpu_resident_blocks() &&
		     cudaStreamQuery(gpu_stream(1)) == cudaErrorNotReady);
	sem_post(&gate);
	CUDA(cudaStreamSynchronize(gpu_stream(1)));
	world_close(&world);
}

Test(gpu_resources, a_change_of_stream_waits_on_no_multiprocessor)
{
	change_stream();
	setenv("SIM_NO_VMM", "1", 1);
	change_stream();
}

Test(gpu_resources, the_implicit_order_holds_back_another_communicators_kernel)
{
	float *buffer = new_buffer();

	for (int ordered = 0; ordered < 2; ordered++) {
		struct world first, second;

		setenv("NCCL_LAUNCH_ORDER_IMPLICIT", ordered ? "1" : "0", 1);
		gpu_world_open(&first, 1, PEER_MEMORY);
		gpu_world_open(&second, 1, PEER_MEMORY);
		CUDA(cudaLaunchHostFunc(gpu_stream(0), wait_at_gate, NULL));
		sum(first.comms[0], buffer, gpu_stream(0));
		sum(second.comms[0], new_buffer(), gpu_stream(1));
		if (ordered)
			DURING(200)
				MUST(cudaStreamQuery(gpu_stream(1)) == cudaErrorNotReady);
		else
			CUDA(cudaStreamSynchronize(gpu_stream(1)));
		sem_post(&gate);
		CUDA(cudaDeviceSynchronize());
		world_close(&first);
		world_close(&second);
	}
}

/* Rank 1 has yet to call when rank 0's blocks are counted. It makes its links on request. */
static unsigned blocks_of_a_sum(struct world *world, const ncclCollConfig_t *config)
{
	unsigned blocks = 0;

	for (int rank = 0; rank < 2; rank++) {
		float *buffer = new_buffer();

		OK_OR_WHY(ncclAllReduceConfig(buffer, buffer, 2 * COUNT, ncclFloat, ncclSum,
					      world->comms[rank], gpu_stream(rank), config));
		UNTIL(blocks)
			blocks = sim_gpu_resident_blocks();
	}
	CUDA(cudaDeviceSynchronize());
	return blocks;
}

Test(gpu_resources, a_call_has_at_most_its_own_limit_of_blocks)
{
	ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
	struct world world;

	gpu_world_open(&world, 2, PEER_MEMORY);
	cr_assert_eq(blocks_of_a_sum(&world, &config), 8);
	config.maxCTAs = 3;
	cr_assert_eq(blocks_of_a_sum(&world, &config), 3);
	world_close(&world);
}

/* A rank's first call would wait for an upload on any other stream, and so for its first kernel. */
Test(gpu_resources, a_new_program_is_uploaded_without_waiting_on_one_hardware_queue)
{
	float *buffer = new_buffer();
	struct world world;

	setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1", 1);
	setenv("NCCL_RUNTIME_CONNECT", "0", 1);
	gpu_world_open(&world, 2, PEER_MEMORY);
	for (int i = 0; i < 2; i++)
		CUDA(cudaLaunchHostFunc(gpu_stream(0), wait_at_gate, NULL));
	OK_OR_WHY(ncclGroupStart());
	for (int rank = 0; rank < 2; rank++)
		sum(world.comms[rank], rank ? new_buffer() : buffer, gpu_stream(rank));
	OK_OR_WHY(ncclGroupEnd());
	for (int i = 0; i < 2; i++)
		sem_post(&gate);
	CUDA(cudaDeviceSynchronize());
	world_close(&world);
}

static void *send_to_rank_1(void *world)
{
	OK_OR_WHY(ncclSend(new_buffer(), 1, ncclFloat, 1, ((struct world *)world)->comms[0],
			   gpu_stream(0)));
	return NULL;
}

/* The slots that rank 0 asks for are cleared behind the gate, and rank 1 sends to itself meanwhile.
 */
Test(gpu_resources, a_call_does_not_wait_for_a_link_that_only_a_peer_needs)
{
	float *buffer = new_buffer();
	struct world world;
	pthread_t sender;
	size_t before;

	setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1", 1);
	gpu_world_open(&world, 2, PEER_MEMORY);
	for (int i = 0; i < 2; i++)
		CUDA(cudaLaunchHostFunc(gpu_stream(1), wait_at_gate, NULL));
	before = gpu_bytes_in_use();
	cr_assert_eq(pthread_create(&sender, NULL, send_to_rank_1, &world), 0);
	UNTIL(gpu_bytes_in_use() > before + 2 * COUNT * sizeof(float))
		usleep(1000);
	OK_OR_WHY(ncclGroupStart());
	OK_OR_WHY(ncclSend(buffer, 1, ncclFloat, 1, world.comms[1], gpu_stream(1)));
	OK_OR_WHY(ncclRecv(buffer + 1, 1, ncclFloat, 1, world.comms[1], gpu_stream(1)));
	OK_OR_WHY(ncclGroupEnd());
	for (int i = 0; i < 2; i++)
		sem_post(&gate);
	pthread_join(sender, NULL);
	OK_OR_WHY(ncclRecv(buffer, 1, ncclFloat, 0, world.comms[1], gpu_stream(1)));
	CUDA(cudaDeviceSynchronize());
	world_close(&world);
}

Test(gpu_resources, runtime_connect_0_makes_every_collectives_links_in_init)
{
	struct world world;

	setenv("NCCL_RUNTIME_CONNECT", "0", 1);
	gpu_world_open(&world, 4, MIXED);
	cr_assert_gt(log_count("sends to rank"), 0);
	for (enum weft_collective collective = 0; weft_collective_is_tunable(collective);
	     collective++)
		for (size_t count = 1; count < 200000; count *= 19)
			world_try(&world,
				  &(struct trial){ collective, ncclFloat, .root = (int)count % 4,
						   .count = count },
				  1);
	cr_assert_eq(log_count("sends to rank"), 0);
	world_close(&world);
}

Test(gpu_resources, mem_alloc_gives_memory_whose_handle_can_be_taken)
{
	CUmemGenericAllocationHandle handle;
	void *memory = &handle;

	setenv("SIM_HOPPER", "1", 1); /* which offers fabric handles, and then refuses them */
	cr_assert_eq(cuMemRetainAllocationHandle(&handle, new_buffer()), CUDA_SUCCESS);
	OK_OR_WHY(ncclMemAlloc(&memory, 0));
	cr_assert_null(memory);
}

/* Another communicator lives throughout, so that the process's last one never ends. */
static void abort_repeatedly(enum data_path path)
{
	struct trial trial = { .type = ncclFloat, .count = 100000 };
	size_t on_gpu = 0, pinned = 0;
	struct world lasting;

	gpu_world_open(&lasting, 1, PEER_MEMORY);
	for (int round = 0; round < 3; round++) {
		struct world world;

		gpu_world_open(&world, 2, path);
		world_try(&world, &trial, 1);
		for (int rank = 0; rank < 2; rank++)
			OK_OR_WHY(ncclCommAbort(world.comms[rank]));
		cr_assert(!round ||
			  (gpu_bytes_in_use() == on_gpu && sim_gpu_pinned_bytes() == pinned));
		on_gpu = gpu_bytes_in_use();
		pinned = sim_gpu_pinned_bytes();
	}
	world_close(&lasting);
	cr_assert_eq(sim_gpu_pinned_bytes(), 0);
}

Test(gpu_resources, an_aborted_communicators_memory_serves_the_next)
{
	abort_repeatedly(PEER_MEMORY);
	abort_repeatedly(VIA_NETWORK);
	abort_repeatedly(THROUGH_HOST);
}

/* The kernel runs after the abort, and would fault on memory that had been freed. */
Test(gpu_resources, memory_outlasts_a_kernel_that_is_queued_at_the_abort)
{
	float *buffer = new_buffer();
	cudaStream_t stream = gpu_stream(0);
	size_t before = gpu_bytes_in_use();
	struct world world;

	gpu_world_open(&world, 2, PEER_MEMORY);
	CUDA(cudaLaunchHostFunc(stream, wait_at_gate, NULL));
	sum(world.comms[0], buffer, stream);
	OK_OR_WHY(ncclCommAbort(world.comms[0]));
	sem_post(&gate);
	CUDA(cudaStreamSynchronize(stream));
	OK_OR_WHY(ncclCommAbort(world.comms[1]));
	cr_assert_eq(gpu_bytes_in_use(), before);
	cr_assert_eq(sim_gpu_pinned_bytes(), 0);
}

static void suspend(struct world *world, int rank)
{
	OK_OR_WHY(ncclCommSuspend(world->comms[rank], NCCL_SUSPEND_MEM));
}

static void resume(struct world *world, int rank)
{
	OK_OR_WHY(ncclCommResume(world->comms[rank]));
}

static void check_suspension(enum data_path path)
{
	struct trial trial = { WEFT_ALL_GATHER, ncclFloat, .count = 30000 };
	uint64_t suspendable = 0, bytes;
	struct world world;
	size_t before;

	gpu_world_open(&world, 4, path);
	world_try(&world, &trial, 1);
	before = gpu_bytes_in_use();
	each_rank(&world, suspend);
	for (int rank = 0; rank < world.ranks; rank++) {
		OK_OR_WHY(ncclCommMemStats(world.comms[rank], ncclStatGpuMemSuspend, &bytes));
		suspendable += bytes;
	}
	cr_assert(suspendable && gpu_bytes_in_use() == before - suspendable);
	cr_assert_eq(adapters_gpu_regions(), 0);
	each_rank(&world, resume);
	cr_assert_eq(gpu_bytes_in_use(), before);
	bytes = adapters[0]->counts.bytes;
	world_try(&world, &trial, 1);
	cr_assert_eq(adapters[0]->counts.bytes - bytes >= trial.count * sizeof(float),
		     path == MIXED);
	world_close(&world);
}

Test(gpu_resources, suspending_frees_the_slots_that_peers_and_nics_use)
{
	adapters_add(ON_GPUS_SWITCH);
	check_suspension(MIXED);
	setenv("SIM_NO_VMM", "1", 1);
	check_suspension(PEER_MEMORY);
}

Test(gpu_resources, processes_share_memory_without_vmm)
{
	setenv("SIM_NO_VMM", "1", 1);
	gpu_in_processes(GPU_PROCESS_RANKS, gpu_run_process_rank);
}
