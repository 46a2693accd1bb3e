#include "tests/gpu/harness.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#define ARENA_BYTES (256 * MIB)
#define STREAMS 18
#define COPY_STREAM (STREAMS - 1) /* no kernel runs on it */
#define UPLOAD_ALIGNMENT 256

/* Each GPU gets its streams and its arena for uploads when a thread first uses it. */
static struct gpu {
	cudaStream_t streams[STREAMS];
	char *arena;
} gpus[MAX_GPUS];

int gpu_sample(void)
{
	const char *sample = getenv("TEST_SAMPLE");

#ifdef SIMULATED
	if (!sample)
		sample = SIMULATED; /* the build defines it as the default */
#endif
	return sample ? (int)WEFT_MAX(strtol(sample, NULL, 10), 1) : 1;
}

static const struct gpu *current_gpu(void)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	struct gpu *gpu;
	int device;

	CUDA(cudaGetDevice(&device));
	gpu = &gpus[device];
	pthread_mutex_lock(&lock);
	if (!gpu->arena) {
		const char *kind = getenv("WEFT_DEVICE");

		/* With that setting, the arena would be host memory. */
		MUST(!kind || strcmp(kind, "cpu") != 0);
		/* Other processes can read this kind of memory in place, once it is registered. */
		OK_OR_WHY(ncclMemAlloc((void **)&gpu->arena, ARENA_BYTES));
		for (int i = 0; i < STREAMS; i++)
			CUDA(cudaStreamCreateWithFlags(&gpu->streams[i], cudaStreamNonBlocking));
	}
	pthread_mutex_unlock(&lock);
	return gpu;
}

cudaStream_t gpu_stream(int number)
{
	return current_gpu()->streams[number];
}

void gpu_copy(void *to, const void *from, size_t bytes)
{
	CUDA(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, gpu_stream(COPY_STREAM)));
	CUDA(cudaStreamSynchronize(gpu_stream(COPY_STREAM)));
}

void *gpu_upload(const void *host, size_t bytes)
{
	static _Atomic size_t used;
	char *arena = current_gpu()->arena;
	size_t at;

	MUST(bytes < ARENA_BYTES / 2);
	do
		at = atomic_fetch_add(&used, WEFT_ROUND_UP(bytes, UPLOAD_ALIGNMENT)) % ARENA_BYTES;
	while (at + bytes > ARENA_BYTES);
	gpu_copy(arena + at, host, bytes);
	return arena + at;
}

static void *stream_of(ncclComm_t comm)
{
	int rank;

	OK_OR_WHY(ncclCommUserRank(comm, &rank));
	return gpu_stream(rank);
}

void gpu_download(ncclComm_t comm, void *host, const void *copy, size_t bytes)
{
	ncclResult_t state;

	CUDA(cudaStreamSynchronize(stream_of(comm)));
	OK_OR_WHY(ncclCommGetAsyncError(comm, &state));
	OK_OR_WHY(state);
	gpu_copy(host, copy, bytes);
}

void gpu_setup(void)
{
	static const struct gpu_hooks hooks = { gpu_upload, gpu_download, stream_of };

	library_setup();
	unsetenv("WEFT_DEVICE");
	/* Streams that shared a hardware queue would wait for each other. */
	setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
	setenv("GPU_MAX_HW_QUEUES", "32", 1);
	gpu_hooks = &hooks;
}

enum layout gpu_select_path(enum data_path path)
{
	setenv("NCCL_P2P_DISABLE", path == THROUGH_HOST ? "1" : "0", 1);
	/* Pinning memory for a block on every multiprocessor would take most of the time. */
	setenv("NCCL_MAX_CTAS", path == THROUGH_HOST ? "6" : "0", 1);
	switch (path) {
	case VIA_NETWORK:
		return NETWORK;
	case MIXED:
		return PAIRS;
	default:
		return SHARED;
	}
}

void gpu_world_open(struct world *world, int ranks, enum data_path path)
{
	world_open(world, ranks, gpu_select_path(path));
}

static struct trial replayed;

/* part_call() uploads the buffers, which a capture would record, so it runs before the capture. */
static void replay(struct world *world, int rank)
{
	struct trial trial = replayed;
	struct part first, part;
	cudaGraphExec_t executable;
	cudaGraph_t graph;

	part_fill(&first, &trial, world->ranks, rank);
	OK_OR_WHY(part_call(&first, &trial, world->comms[rank]));
	CUDA(cudaStreamBeginCapture(gpu_stream(rank), cudaStreamCaptureModeThreadLocal));
	OK_OR_WHY(part_call_again(&first, &trial));
	CUDA(cudaStreamEndCapture(gpu_stream(rank), &graph));
	CUDA(cudaGraphInstantiate(&executable, graph, 0));
	for (int i = 0; i < 3; i++) {
		trial.seed++;
		part_fill(&part, &trial, world->ranks, rank);
		part.comm = first.comm;
		CUDA(cudaStreamSynchronize(gpu_stream(rank)));
		for (int j = INPUT_MEMORY; j <= OUTPUT_MEMORY; j++) {
			part.gpu_copies[j] = first.gpu_copies[j];
			gpu_copy(part.gpu_copies[j], part.memory[j], part.bytes);
		}
		if (i == 1)
			OK_OR_WHY(part_call_again(&part, &trial));
		else
			CUDA(cudaGraphLaunch(executable, gpu_stream(rank)));
		part_check(&part, &trial, world->ranks, rank);
	}
	part_free(&first);
	CUDA(cudaGraphExecDestroy(executable));
	CUDA(cudaGraphDestroy(graph));
}

void gpu_replay(struct world *world, struct trial trial)
{
	replayed = trial;
	each_rank(world, replay);
}

int gpu_trial_count;

void gpu_run_trials(struct world *world, int rank)
{
	uint64_t random = 9;

	for (int done = 0; done < gpu_trial_count; done += 4) {
		struct trial trials[4];
		struct part parts[4];

		for (int i = 0; i < 4; i++) {
			/* A batch starts with a tiny all-reduce, which has its own kernel. */
			trials[i] = random_trial(&random, world->ranks, i == 0 ? 500 : 50000);
			if (i == 0)
				trials[i].collective = WEFT_ALL_REDUCE;
			trials[i].registered = i == 2;
			part_fill(&parts[i], &trials[i], world->ranks, rank);
			OK_OR_WHY(part_call(&parts[i], &trials[i], world->comms[rank]));
		}
		for (int i = 0; i < 4; i++)
			part_check(&parts[i], &trials[i], world->ranks, rank);
	}
}

void gpu_run_process_rank(int rank)
{
	struct world world = { .ranks = GPU_PROCESS_RANKS };

	gpu_trial_count = 12;
	for (enum data_path path = 0; path < MIXED; path++) {
		enum layout layout = gpu_select_path(path);
		ncclUniqueId id;
		char host[16];

		snprintf(host, sizeof(host), "host%d", layout == NETWORK ? rank : 0);
		setenv("NCCL_HOSTID", host, 1);
		OK_OR_WHY(ncclGetUniqueId(&id));
		OK_OR_WHY(ncclCommInitRank(&world.comms[rank], world.ranks, id, rank));
		gpu_run_trials(&world, rank);
		OK_OR_WHY(ncclCommDestroy(world.comms[rank]));
	}
}
