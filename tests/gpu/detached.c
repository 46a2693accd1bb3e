/* Registered GPU buffers cross the network in place. The adapters show where each byte went. */
#include <stdatomic.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "tests/gpu/adapter.h"

#define COUNT (256 * KIB) /* of 8 bytes each */
#define BYTES (COUNT * sizeof(int64_t))

static struct part parts[4];
static void (*move_for_adapter)(void *to, const void *from, size_t len);
/* The bytes that the adapters have taken from the caller's buffers, and have put there. */
static _Atomic size_t taken, placed;
static struct {
	_Atomic uintptr_t start, end;
} buffers[WEFT_ARRAY_SIZE(parts)][OUTPUT_MEMORY + 1];

static bool is_in_a_buffer(const void *pointer)
{
	for (size_t rank = 0; rank < WEFT_ARRAY_SIZE(buffers); rank++)
		for (int i = INPUT_MEMORY; i <= OUTPUT_MEMORY; i++)
			if ((uintptr_t)pointer >= buffers[rank][i].start &&
			    (uintptr_t)pointer < buffers[rank][i].end)
				return true;
	return false;
}

/*
 * Simulated kernels order an adapter's accesses with a stream's, which TSan cannot see. So these
 * copies are bare system calls, which it does not see either.
 */
static void count_move(void *to, const void *from, size_t len)
{
	taken += is_in_a_buffer(from) && len > 1 ? len : 0; /* A flush reads one byte. */
	placed += is_in_a_buffer(to) ? len : 0;
#ifdef SIMULATED
	if (syscall(SYS_process_vm_writev, (long)getpid(), &(struct iovec){ (void *)from, len }, 1L,
		    &(struct iovec){ to, len }, 1L, 0L) == (ssize_t)len)
		return;
#endif
	move_for_adapter(to, from, len);
}

TestSuite(detached, .init = gpu_setup);

static void open_world(struct world *world, int ranks, enum data_path path)
{
	setenv("NCCL_MAX_NCHANNELS", "2", 1); /* so that each ring has long messages */
	adapters_add(ON_GPUS_SWITCH);
	move_for_adapter = sim_gpu_copy;
	sim_gpu_copy = count_move;
	for (int i = 0; i < ADAPTERS; i++)
		adapters[i]->in_order = true; /* so that every copy goes through that function */
	gpu_world_open(world, ranks, path);
}

static void call(struct world *world, struct trial trial, int rank, bool registered)
{
	trial.registered = registered;
	part_fill(&parts[rank], &trial, world->ranks, rank);
	OK_OR_WHY(part_call(&parts[rank], &trial, world->comms[rank]));
	for (int i = INPUT_MEMORY; i <= OUTPUT_MEMORY; i++) {
		buffers[rank][i].end = 0;
		buffers[rank][i].start = (uintptr_t)parts[rank].gpu_copies[i];
		buffers[rank][i].end = buffers[rank][i].start + parts[rank].bytes;
	}
}

/* `registering` has a bit for each rank that registers its buffers. */
static void start(struct world *world, struct trial trial, unsigned registering)
{
	taken = placed = 0;
	OK_OR_WHY(ncclGroupStart());
	for (int rank = 0; rank < world->ranks; rank++)
		call(world, trial, rank, registering >> rank & 1);
	OK_OR_WHY(ncclGroupEnd());
}

static void run(struct world *world, struct trial trial, unsigned registering)
{
	start(world, trial, registering);
	for (int rank = 0; rank < world->ranks; rank++)
		part_check(&parts[rank], &trial, world->ranks, rank);
}

static void check_moved(size_t from_buffers, size_t to_buffers)
{
	cr_assert(taken == from_buffers && placed == to_buffers,
		  "%zu bytes were taken and %zu placed", (size_t)taken, (size_t)placed);
}

/* Between two ranks, this sends BYTES from rank 0 to rank 1. */
static const struct trial scatter = { WEFT_SCATTER, ncclInt64, .count = COUNT };

Test(detached, each_end_uses_its_buffer_if_that_is_registered)
{
	struct world world;

	open_world(&world, 2, VIA_NETWORK);
	for (unsigned registering = 0; registering < 4; registering++) {
		run(&world, scatter, registering);
		check_moved(registering & 1 ? BYTES : 0, registering == 3 ? BYTES : 0);
	}
	world_close(&world);
}

Test(detached, every_collective_is_right_whoever_registers)
{
	uint64_t random = 21;
	struct world world;
	size_t in_place = 0;

	open_world(&world, 4, MIXED);
	for (int i = 0; i < 60 / gpu_sample() + 3; i++) {
		struct trial trial = random_trial(&random, world.ranks, 10);

		trial.type = i % 2 ? ncclInt64 : ncclDouble;
		trial.count = 40 * KIB + (size_t)i * 1001;
		trial.count *= weft_count_is_per_rank(trial.collective) ? 1 : 4;
		run(&world, trial, i % 3 ? 0xf : (unsigned)i * 7 + 5);
		in_place += taken;
	}
	cr_assert_gt(in_place, 0);
	world_close(&world);
}

static char *on_gpu(int rank, enum part_memory memory)
{
	const struct part *part = &parts[rank];

	return part_address(part, memory, memory == INPUT_MEMORY ? part->input : part->output);
}

/* Wait for a scatter between two ranks, and spoil rank 1's result. */
static void forget_the_result(void)
{
	for (int rank = 0; rank < 2; rank++)
		CUDA(cudaStreamSynchronize(gpu_stream(rank)));
	gpu_copy(on_gpu(1, OUTPUT_MEMORY), parts[1].output, BYTES);
	taken = placed = 0;
}

Test(detached, a_send_goes_from_buffer_to_buffer)
{
	struct world world;

	open_world(&world, 2, VIA_NETWORK);
	start(&world, scatter, 3);
	forget_the_result();
	OK_OR_WHY(ncclGroupStart());
	OK_OR_WHY(ncclSend(on_gpu(0, INPUT_MEMORY) + BYTES, BYTES, ncclChar, 1, world.comms[0],
			   gpu_stream(0)));
	OK_OR_WHY(ncclRecv(on_gpu(1, OUTPUT_MEMORY), BYTES, ncclChar, 0, world.comms[1],
			   gpu_stream(1)));
	OK_OR_WHY(ncclGroupEnd());
	for (int rank = 0; rank < 2; rank++)
		part_check(&parts[rank], &scatter, 2, rank);
	check_moved(BYTES, BYTES);
	world_close(&world);
}

Test(detached, the_nics_let_go_of_a_deregistered_buffer)
{
	struct world world;
	int regions;

	open_world(&world, 2, VIA_NETWORK);
	start(&world, scatter, 3);
	for (int rank = 0; rank < 2; rank++)
		CUDA(cudaStreamSynchronize(gpu_stream(rank)));
	regions = adapters_gpu_regions();
	for (int rank = 0; rank < 2; rank++)
		part_check(&parts[rank], &scatter, 2, rank);
	UNTIL(adapters_gpu_regions() <= regions - 2)
		usleep(1000);
	world_close(&world);
	cr_assert_eq(adapters_gpu_regions(), 0);
}

static void suspend_and_resume(struct world *world, int rank)
{
	OK_OR_WHY(ncclCommSuspend(world->comms[rank], NCCL_SUSPEND_MEM));
	OK_OR_WHY(ncclCommResume(world->comms[rank]));
}

Test(detached, buffers_are_used_again_after_a_suspension)
{
	struct world world;

	open_world(&world, 2, VIA_NETWORK);
	run(&world, scatter, 3);
	each_rank(&world, suspend_and_resume);
	run(&world, scatter, 3);
	check_moved(BYTES, BYTES);
	world_close(&world);
}

Test(detached, a_graph_replays_with_registered_buffers)
{
	cudaGraphExec_t executables[2];
	cudaGraph_t graphs[2];
	struct world world;

	open_world(&world, 2, VIA_NETWORK);
	start(&world, scatter, 3);
	for (int rank = 0; rank < 2; rank++) {
		CUDA(cudaStreamSynchronize(gpu_stream(rank)));
		CUDA(cudaStreamBeginCapture(gpu_stream(rank), cudaStreamCaptureModeThreadLocal));
		OK_OR_WHY(part_call_again(&parts[rank], &scatter));
		CUDA(cudaStreamEndCapture(gpu_stream(rank), &graphs[rank]));
		CUDA(cudaGraphInstantiate(&executables[rank], graphs[rank], 0));
	}
	forget_the_result();
	for (int i = 0; i < 2 * 2; i++)
		CUDA(cudaGraphLaunch(executables[i % 2], gpu_stream(i % 2)));
	for (int rank = 0; rank < 2; rank++) {
		part_check(&parts[rank], &scatter, 2, rank);
		CUDA(cudaGraphExecDestroy(executables[rank]));
		CUDA(cudaGraphDestroy(graphs[rank]));
	}
	check_moved(2 * BYTES, 2 * BYTES);
	world_close(&world);
}

/* Rank 1 never calls, so rank 0's data waits at its NIC. */
Test(detached, an_abort_takes_the_buffers_from_the_nics)
{
	struct world world;

	open_world(&world, 2, VIA_NETWORK);
	run(&world, scatter, 3);
	taken = 0;
	call(&world, scatter, 0, true);
	DURING(100)
		MUST(cudaStreamQuery(gpu_stream(0)) == cudaErrorNotReady);
	OK_OR_WHY(ncclCommAbort(world.comms[0]));
	CUDA(cudaStreamSynchronize(gpu_stream(0)));
	OK_OR_WHY(ncclCommAbort(world.comms[1]));
	cr_assert_eq(taken, 0);
	UNTIL(!adapters_gpu_regions())
		usleep(1000);
}
