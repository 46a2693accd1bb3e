/* What a kernel's blocks do while they run, as the simulated GPU sees it. */
#include <dirent.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/gpu/harness.h"
#include "tests/sim/gpu.h"
#include "tests/sim/watch.h"

TestSuite(pipeline, .init = gpu_setup);

static struct part parts[4];

static void watch(void)
{
	sim_watch = (struct sim_watch){ .is_on = true };
}

/* The others have yet to call, so rank 0's kernel is the only one. */
static void start_first_rank(struct world *world, const struct trial *trial)
{
	part_fill(&parts[0], trial, world->ranks, 0);
	OK_OR_WHY(part_call(&parts[0], trial, world->comms[0]));
}

static void finish_all_ranks(struct world *world, const struct trial *trial)
{
	for (int rank = 1; rank < world->ranks; rank++) {
		part_fill(&parts[rank], trial, world->ranks, rank);
		OK_OR_WHY(part_call(&parts[rank], trial, world->comms[rank]));
	}
	for (int rank = 0; rank < world->ranks; rank++)
		part_check(&parts[rank], trial, world->ranks, rank);
	world_close(world);
}

/* A slot has at most 512 KiB, and each slice ends with a fence. */
Test(pipeline, a_block_copies_on_while_a_fence_lasts)
{
	struct trial trial = { WEFT_BROADCAST, ncclInt64, .count = 256 * KIB, .in_place = true };
	struct world world;

	setenv("NCCL_MAX_NCHANNELS", "1", 1);
	setenv("NCCL_ALGO", "Direct", 1);
	gpu_world_open(&world, 2, THROUGH_HOST);
	watch();
	sim_watch.holds_fences = true;
	start_first_rank(&world, &trial);
	UNTIL(sim_watch.stored_bytes > 1024 * KIB)
		usleep(100);
	sim_watch.holds_fences = false;
	finish_all_ranks(&world, &trial);
}

Test(pipeline, blocks_start_with_the_shares_of_different_peers)
{
	struct trial trial = { WEFT_REDUCE_SCATTER, ncclInt64, .count = 48 * KIB };
	struct world world;
	unsigned peers = 0;
	const char *input;

	setenv("NCCL_MAX_NCHANNELS", "3", 1);
	setenv("NCCL_ALGO", "Direct", 1);
	gpu_world_open(&world, 4, THROUGH_HOST);
	watch();
	start_first_rank(&world, &trial);
	input = part_address(&parts[0], INPUT_MEMORY, parts[0].input);
	for (int block = 0; block < 3; block++) {
		UNTIL(sim_watch.first_loads[block])
			usleep(100);
		peers |= 1u << (size_t)((const char *)sim_watch.first_loads[block] - input) /
				       (trial.count * sizeof(int64_t));
	}
	cr_assert_eq(peers, 0xe);
	finish_all_ranks(&world, &trial);
}

/* The message is longer than the ring, so its writer must wait for the reader. */
Test(pipeline, a_writer_polls_the_memory_of_its_own_gpu)
{
	const size_t bytes = 4096 * KIB;
	struct world world = { .ranks = 2 };
	cudaStream_t streams[2];
	int own_polls = 0;
	void *buffers[2];

	setenv("NCCL_MAX_NCHANNELS", "1", 1);
	OK_OR_WHY(ncclCommInitAll(world.comms, 2, NULL));
	for (int gpu = 1; gpu >= 0; gpu--) {
		CUDA(cudaSetDevice(gpu));
		CUDA(cudaMalloc(&buffers[gpu], bytes));
		streams[gpu] = gpu_stream(gpu);
	}
	watch();
	OK_OR_WHY(ncclSend(buffers[0], bytes, ncclChar, 1, world.comms[0], streams[0]));
	UNTIL(own_polls == 200) {
		int gpu = sim_gpu_of_memory(sim_watch.last_poll);

		MUST(gpu != 1);
		own_polls += gpu == 0;
		usleep(500);
	}
	cr_assert_eq(cudaStreamQuery(streams[0]), cudaErrorNotReady);
	OK_OR_WHY(ncclRecv(buffers[1], bytes, ncclChar, 0, world.comms[1], streams[1]));
	for (int gpu = 0; gpu < 2; gpu++)
		CUDA(cudaStreamSynchronize(streams[gpu]));
	world_close(&world);
}

static void send_round_a_ring(struct world *world, size_t bytes)
{
	char *sent = calloc(2, bytes), *received = sent + bytes, *buffers[4];

	MUST(sent);
	OK_OR_WHY(ncclGroupStart());
	for (int rank = 0, ranks = world->ranks; rank < ranks; rank++) {
		memset(sent, rank + 1, bytes);
		buffers[rank] = gpu_upload(sent, 2 * bytes);
		OK_OR_WHY(ncclSend(buffers[rank], bytes, ncclChar, (rank + 1) % ranks,
				   world->comms[rank], gpu_stream(rank)));
		OK_OR_WHY(ncclRecv(buffers[rank] + bytes, bytes, ncclChar,
				   (rank + ranks - 1) % ranks, world->comms[rank],
				   gpu_stream(rank)));
	}
	OK_OR_WHY(ncclGroupEnd());
	for (int rank = 0; rank < world->ranks; rank++) {
		memset(sent, (rank + world->ranks - 1) % world->ranks + 1, bytes);
		gpu_download(world->comms[rank], received, buffers[rank] + bytes, bytes);
		cr_assert_arr_eq(received, sent, bytes);
	}
	free(sent);
}

Test(pipeline, is_left_out_of_small_calls_of_one_round)
{
	static const enum weft_collective collectives[] = { WEFT_ALL_REDUCE, WEFT_ALL_GATHER,
							    WEFT_REDUCE_SCATTER, WEFT_BROADCAST,
							    WEFT_ALL_TO_ALL };

	for (enum data_path path = 0; path <= VIA_NETWORK; path++) {
		struct world world;

		gpu_world_open(&world, 2, path);
		for (size_t i = 0; i <= WEFT_ARRAY_SIZE(collectives); i++) {
			watch();
			if (i < WEFT_ARRAY_SIZE(collectives))
				world_try(
					&world,
					&(struct trial){ collectives[i], ncclFloat, .count = 100 },
					1);
			else
				send_round_a_ring(&world, 400);
			cr_assert(sim_watch.short_threads && !sim_watch.other_threads,
				  "call %zu on path %d", i, path);
		}
		send_round_a_ring(&world, 2048 * KIB);
		cr_assert(sim_watch.other_threads);
		world_close(&world);
	}
}

/* How often a thread has blocked, if it is a proxy. To yield is not to block. */
static long count_naps(const char *task)
{
	static const char key[] = "voluntary_ctxt_switches:";
	char line[sizeof("/proc/self/task//status") + NAME_MAX];
	bool is_proxy = false;
	long naps = 0;
	FILE *status;

	snprintf(line, sizeof(line), "/proc/self/task/%s/status", task);
	status = fopen(line, "re");
	if (!status)
		return 0;
	while (fgets(line, sizeof(line), status)) {
		is_proxy |= !strcmp(line, "Name:\tweft-proxy\n");
		if (is_proxy && !strncmp(line, key, strlen(key)))
			naps = strtol(line + strlen(key), NULL, 10);
	}
	fclose(status);
	return naps;
}

static long count_proxies_naps(void)
{
	DIR *tasks = opendir("/proc/self/task");
	long naps = 0;

	MUST(tasks);
	for (const struct dirent *task = readdir(tasks); task; task = readdir(tasks))
		naps += count_naps(task->d_name);
	closedir(tasks);
	return naps;
}

/* A proxy that napped would do so hundreds of times. That of rank 1 sleeps until its launch. */
Test(pipeline, a_proxy_does_not_nap_while_its_kernel_waits)
{
	struct trial trial = { WEFT_ALL_REDUCE, ncclFloat, .count = 100 };
	struct world world;
	long naps;

	gpu_world_open(&world, 2, VIA_NETWORK);
	world_try(&world, &trial, 1);
	start_first_rank(&world, &trial);
	naps = count_proxies_naps();
	usleep(500000);
	cr_assert_lt(count_proxies_naps() - naps, 60);
	finish_all_ranks(&world, &trial);
}
