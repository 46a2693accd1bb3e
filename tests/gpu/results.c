/* The results of every operation on GPU memory, checked against a reference. */
#include <math.h>

#include "reduce/reduce.h"
#include "tests/gpu/harness.h"

TestSuite(results, .init = gpu_setup);

#define PROTOCOLS 3
#define RANK_COUNTS 4

static const char *const protocols[PROTOCOLS] = { "LL", "LL128", "Simple" };
static const int rank_counts[RANK_COUNTS] = { 2, 3, 4, 8 };

Test(results, of_every_operation_type_and_operator)
{
	uint64_t random = 1;

	for (int round = 0; round < PROTOCOLS; round++) {
		struct world world;

		setenv("NCCL_PROTO", protocols[round], 1);
		gpu_world_open(&world, 3, round == 1 ? MIXED : PEER_MEMORY);
		for (int i = round % gpu_sample(); i < WEFT_COLLECTIVES * ncclNumTypes * OPERATORS;
		     i += gpu_sample()) {
			struct trial trial = random_trial(&random, world.ranks, 2000);

			trial_set_collective(&trial, (enum weft_collective)(i % WEFT_COLLECTIVES));
			trial.type = (ncclDataType_t)(i / WEFT_COLLECTIVES % ncclNumTypes);
			trial.op = i / WEFT_COLLECTIVES / ncclNumTypes;
			/* Half of the trials are aligned, which allows wide loads. */
			if ((trial.seed >> 4) % 2 == 0)
				trial.skew = 0;
			trial.count += 16;
			world_try(&world, &trial, 1);
		}
		world_close(&world);
	}
}

Test(results, of_every_algorithm_protocol_and_path_with_warps_delayed)
{
	uint64_t random = 2;

	setenv("RCCL_INJECT_FAULTS", "1", 1);
	for (int i = 0; i < WEFT_ALGORITHMS * PROTOCOLS * RANK_COUNTS; i += gpu_sample()) {
		int ranks = rank_counts[i % RANK_COUNTS];
		int protocol = i / RANK_COUNTS % PROTOCOLS;
		int algorithm = i / RANK_COUNTS / PROTOCOLS;
		/* The paths shift against the rank counts, so that each count meets each path. */
		enum data_path path = (enum data_path)((i + i / RANK_COUNTS) % DATA_PATHS);
		struct world world;

		setenv("NCCL_ALGO", weft_algorithm_names[algorithm], 1);
		setenv("NCCL_PROTO", protocols[protocol], 1);
		gpu_world_open(&world, ranks, algorithm == WEFT_TWO_LEVEL ? MIXED : path);
		for (int j = 0; j < 10; j++) {
			struct trial trial = random_trial(&random, ranks, 30000);

			world_try(&world, &trial, 1);
		}
		world_close(&world);
	}
}

/* There are only two blocks, so that each goes round its rings many times. */
Test(results, of_more_slices_than_the_rings_have_slots)
{
	for (int i = 0; i < PROTOCOLS * DATA_PATHS; i += gpu_sample()) {
		struct trial trial = { .type = i % 2 ? ncclBfloat16 : ncclDouble,
				       .root = 1,
				       .seed = (uint64_t)i };
		enum layout layout = gpu_select_path((enum data_path)(i / PROTOCOLS));
		struct world world;

		setenv("NCCL_PROTO", protocols[(i + 2) % PROTOCOLS], 1);
		setenv("NCCL_MAX_CTAS", "2", 1);
		world_open(&world, 3, layout);
		for (; trial.collective < WEFT_COLLECTIVES;
		     trial.collective += (unsigned)gpu_sample()) {
			trial.count = trial.collective == WEFT_ALL_REDUCE ? 1200003 : 100016;
			trial.in_place = !trial.in_place && trial.collective != WEFT_ALL_TO_ALL;
			world_try(&world, &trial, 1);
		}
		world_close(&world);
	}
}

static void try_large_group(int ranks, enum data_path path, const char *algorithms,
			    uint64_t *random)
{
	struct trial trials[30];
	struct world world;

	setenv("NCCL_ALGO", algorithms, 1);
	gpu_world_open(&world, ranks, path);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(trials); i++)
		trials[i] = random_trial(random, ranks, 60000);
	world_try(&world, trials, WEFT_ARRAY_SIZE(trials));
	world_close(&world);
}

Test(results, of_many_operations_in_one_group_and_of_one_rank)
{
	uint64_t random = 7;

	try_large_group(4, PEER_MEMORY, "", &random);
	try_large_group(4, MIXED, "Tree,Doubling,Halving", &random);
	try_large_group(1, MIXED, "", &random);
}

/*
 * A tiny all-reduce has a kernel of its own, unless its group also has a send. One rank at a time
 * adds a send to itself, so that the two kernels must work with each other.
 */
static void reduce_tiny(struct world *world, int rank)
{
	ncclComm_t comm = world->comms[rank];
	char *to_self = gpu_upload("a", 2);
	uint64_t random = 11;

	for (int i = 0; i < 2 * ncclNumTypes * ncclAvg; i += gpu_sample()) {
		struct trial trial = random_trial(&random, world->ranks, i % 2 ? 1000 : 9);
		struct part part;

		trial.collective = WEFT_ALL_REDUCE;
		trial.type = (ncclDataType_t)(i / 2 % ncclNumTypes);
		trial.op = i / 2 / ncclNumTypes;
		trial.biased = false;
		part_fill(&part, &trial, world->ranks, rank);
		OK_OR_WHY(ncclGroupStart());
		OK_OR_WHY(part_call(&part, &trial, comm));
		if (rank == i % 7) {
			OK_OR_WHY(ncclSend(to_self, 1, ncclChar, rank, comm, gpu_stream(rank)));
			OK_OR_WHY(ncclRecv(to_self + 1, 1, ncclChar, rank, comm, gpu_stream(rank)));
		}
		OK_OR_WHY(ncclGroupEnd());
		part_check(&part, &trial, world->ranks, rank);
	}
}

Test(results, of_tiny_all_reduces)
{
	setenv("NCCL_ALGO", "OneShot", 1);
	setenv("RCCL_INJECT_FAULTS", "1", 1);
	for (int i = 0; i < DATA_PATHS + 1; i++) {
		struct world world;

		setenv("NCCL_PROTO", i == DATA_PATHS ? "Simple" : "", 1);
		gpu_world_open(&world, rank_counts[(i + 3) % RANK_COUNTS],
			       (enum data_path)(i % DATA_PATHS));
		each_rank(&world, reduce_tiny);
		world_close(&world);
	}
}

Test(results, with_a_thread_for_each_rank)
{
	const int step = gpu_sample() > 1 ? 3 : 1;

	gpu_trial_count = 60 / gpu_sample();
	for (int i = 0; i < 2 * RANK_COUNTS; i += step) {
		struct world world;

		gpu_world_open(&world, rank_counts[i / 2], i % 2 ? VIA_NETWORK : PEER_MEMORY);
		each_rank(&world, gpu_run_trials);
		world_close(&world);
	}
}

static void run_on_own_gpu(struct world *world, int rank)
{
	CUDA(cudaSetDevice(rank));
	gpu_run_trials(world, rank);
}

Test(results, on_several_gpus)
{
	struct world world;

	CUDA(cudaGetDeviceCount(&world.ranks));
	if (world.ranks < 2)
		cr_skip_test("there is only one GPU");
	world.ranks = WEFT_MIN(world.ranks, MAX_GPUS);
	/* Make each GPU's arena now. Allocating later could wait for another rank's kernel. */
	for (int i = world.ranks - 1; i >= 0; i--) {
		CUDA(cudaSetDevice(i));
		gpu_stream(0);
	}
	gpu_trial_count = 120 / gpu_sample();
	for (enum data_path path = PEER_MEMORY; path <= THROUGH_HOST; path++) {
		gpu_select_path(path);
		OK_OR_WHY(ncclCommInitAll(world.comms, world.ranks, NULL));
		each_rank(&world, run_on_own_gpu);
		world_close(&world);
	}
}

Test(results, with_a_process_for_each_rank)
{
	gpu_in_processes(GPU_PROCESS_RANKS, gpu_run_process_rank);
}

#define REGION_BYTES ((size_t)1 << 20) /* a buffer has a region for each rank */

/* Some pairs of ranks exchange nothing, most a few bytes, and rank 1 sends many slots. */
static size_t uneven_bytes(int from, int to)
{
	return (size_t)((from * 7 + to * 3) % 4) * (from == 1 ? 300007 : 5);
}

static void exchange_unevenly(struct world *world, int rank)
{
	size_t send_counts[4], recv_counts[4], offsets[4];
	char *host = calloc(4, REGION_BYTES), *send, *recv;
	ncclComm_t comm = world->comms[rank];

	MUST(host);
	recv = gpu_upload(host, 4 * REGION_BYTES);
	for (int peer = 0; peer < 4; peer++) {
		send_counts[peer] = uneven_bytes(rank, peer);
		recv_counts[peer] = uneven_bytes(peer, rank);
		offsets[peer] = (size_t)(3 - peer) * REGION_BYTES;
		pattern_fill(host + offsets[peer], REGION_BYTES,
			     (uint64_t)rank * 4 + (uint64_t)peer);
	}
	send = gpu_upload(host, 4 * REGION_BYTES);
	OK_OR_WHY(ncclAllToAllv(send, send_counts, offsets, recv, recv_counts, offsets, ncclChar,
				comm, gpu_stream(rank)));
	gpu_download(comm, host, recv, 4 * REGION_BYTES);
	for (int peer = 0; peer < 4; peer++)
		MUST(pattern_holds(host + offsets[peer], recv_counts[peer],
				   (uint64_t)peer * 4 + (uint64_t)rank));
	/* This group has more calls than one launch holds, and all its sends come first. */
	OK_OR_WHY(ncclGroupStart());
	for (size_t i = 0; i < 32; i++)
		OK_OR_WHY(ncclSend(send + i * REGION_BYTES / 32, REGION_BYTES / 32, ncclChar,
				   rank ^ 1, comm, gpu_stream(rank)));
	for (size_t i = 0; i < 32; i++)
		OK_OR_WHY(ncclRecv(recv + i * REGION_BYTES / 32, REGION_BYTES / 32, ncclChar,
				   rank ^ 1, comm, gpu_stream(rank)));
	OK_OR_WHY(ncclGroupEnd());
	gpu_download(comm, host, recv, REGION_BYTES);
	MUST(pattern_holds(host, REGION_BYTES, (uint64_t)(rank ^ 1) * 4 + 3));
	free(host);
}

Test(results, of_sends_and_of_uneven_exchanges)
{
	for (enum data_path path = 0; path < MIXED; path++) {
		struct world world;

		gpu_world_open(&world, 4, path);
		each_rank(&world, exchange_unevenly);
		world_close(&world);
	}
}

#define NOISE_COUNT 30001

/* Returns noise, or with `huge` a value whose sum over three ranks overflows the type. */
static double noise_value(uint64_t *random, enum weft_type type, bool huge)
{
	double mantissa;

	if (huge)
		return type == WEFT_FLOAT16 ? 6e4 : -3e38;
	mantissa = (double)random_below(random, 1 << 24) - 8e6;
	return ldexp(mantissa, -15 - (int)random_below(random, 20));
}

/* Average noise over three ranks, or with `huge` take a sum that overflows. */
static void reduce_noise(bool on_gpu, enum weft_type type, bool huge, char *result)
{
	static char buffers[3][8 * NOISE_COUNT];
	size_t size = weft_type_size(type);
	struct world world;
	uint64_t random = 3;
	char *in_out[3];

	setenv("WEFT_DEVICE", on_gpu ? "auto" : "cpu", 1);
	gpu_world_open(&world, 3, type % 2 ? PEER_MEMORY : MIXED);
	OK_OR_WHY(ncclGroupStart());
	for (int rank = 0; rank < 3; rank++) {
		for (size_t i = 0; i < NOISE_COUNT; i++)
			weft_element_write(type, buffers[rank] + i * size,
					   noise_value(&random, type, huge));
		in_out[rank] =
			on_gpu ? gpu_upload(buffers[rank], NOISE_COUNT * size) : buffers[rank];
		OK_OR_WHY(ncclAllReduce(in_out[rank], in_out[rank], NOISE_COUNT,
					(ncclDataType_t)type, huge ? ncclSum : ncclAvg,
					world.comms[rank], on_gpu ? gpu_stream(rank) : NULL));
	}
	OK_OR_WHY(ncclGroupEnd());
	if (on_gpu)
		gpu_download(world.comms[1], buffers[1], in_out[1], NOISE_COUNT * size);
	memcpy(result, buffers[1], NOISE_COUNT * size);
	world_close(&world);
}

Test(results, have_the_cpus_bits_in_the_deterministic_mode)
{
	static char results[2][8 * NOISE_COUNT];

	setenv("WEFT_DETERMINISTIC", "1", 1);
	for (enum weft_type type = WEFT_FLOAT16; type < WEFT_TYPES; type++) {
		for (int on_gpu = 0; on_gpu < 2; on_gpu++)
			reduce_noise(on_gpu, type, false, results[on_gpu]);
		cr_assert(!memcmp(results[0], results[1], NOISE_COUNT * weft_type_size(type)), "%s",
			  weft_type_names[type]);
	}
}

static void check_overflow(enum weft_type type, bool on_gpu, bool clip)
{
	static char result[8 * NOISE_COUNT];
	const char *last = result + (NOISE_COUNT - 1) * weft_type_size(type);

	setenv("WEFT_CLIP", clip ? "1" : "0", 1);
	reduce_noise(on_gpu, type, true, result);
	cr_assert_eq(!isinf(weft_element_read(type, result)), clip);
	cr_assert_gt(fabs(weft_element_read(type, last)), 65000);
}

Test(results, that_overflow_stay_finite_only_if_they_are_clipped)
{
	setenv("WEFT_DETERMINISTIC", "1", 1);
	for (int clip = 0; clip < 2; clip++) {
		for (int on_gpu = 0; on_gpu < 2; on_gpu++) {
			check_overflow(WEFT_BFLOAT16, on_gpu == 1, clip == 1);
			check_overflow(WEFT_FLOAT16, on_gpu == 1, clip == 1);
		}
	}
}
