/* Results on GPU memory, against a reference. */
#include <math.h>

#include "reduce/reduce.h"
#include "tests/gpu/stage.h"

TestSuite(results, .init = gpu_setup);

static const char *const protocols[] = { "LL", "LL128", "Simple", "" };
static const int rank_counts[] = { 2, 3, 4, 8 };

Test(results, every_operation_type_and_operator)
{
	uint64_t random = 1;

	for (int round = 0; round < 3; round++) {
		struct world world;

		setenv("NCCL_PROTO", protocols[round], 1);
		gpu_world_open(&world, 3, round == 1 ? MIXED : PEER_MEMORY);
		for (int i = round % gpu_sample(); i < WEFT_COLLECTIVES * ncclNumTypes * OPERATORS;
		     i += gpu_sample()) {
			struct trial trial = random_trial(&random, world.ranks, 2000);

			trial.collective = (enum weft_collective)(i % WEFT_COLLECTIVES);
			trial.type = (ncclDataType_t)(i / WEFT_COLLECTIVES % ncclNumTypes);
			trial.op = i / WEFT_COLLECTIVES / ncclNumTypes;
			trial.in_place &= trial.collective != WEFT_ALL_TO_ALL;
			trial.biased &= trial.collective == WEFT_ALL_REDUCE;
			trial.skew *= trial.seed >> 4 & 1;
			trial.count += 16;
			world_try(&world, &trial, 1);
		}
		world_close(&world);
	}
}

Test(results, every_algorithm_protocol_and_path_with_warps_delayed)
{
	uint64_t random = 2;

	setenv("RCCL_INJECT_FAULTS", "1", 1);
	for (int i = 0; i < WEFT_ALGORITHMS * 3 * 4; i += gpu_sample()) {
		int algorithm = i / 12, ranks = rank_counts[i % 4];
		struct world world;

		setenv("NCCL_ALGO", weft_algorithm_names[algorithm], 1);
		setenv("NCCL_PROTO", protocols[i / 4 % 3], 1);
		gpu_world_open(&world, ranks,
			       algorithm == WEFT_TWO_LEVEL ? MIXED
							   : (enum path)((i + i / 4) % PATHS));
		for (int j = 0; j < 10; j++)
			world_try(&world, (struct trial[]){ random_trial(&random, ranks, 30000) },
				  1);
		world_close(&world);
	}
}

/* Few blocks, so that each goes round its rings many times. */
Test(results, of_more_slices_than_the_rings_have_slots)
{
	for (int i = 0; i < 3 * PATHS; i += gpu_sample()) {
		struct trial trial = { .type = i % 2 ? ncclBfloat16 : ncclDouble,
				       .root = 1,
				       .seed = (uint64_t)i };
		enum layout layout = gpu_take_path((enum path)(i / 3));
		struct world world;

		setenv("NCCL_PROTO", protocols[(i + 2) % 3], 1);
		setenv("NCCL_MAX_CTAS", "2", 1);
		world_open(&world, 3, layout);
		for (; trial.collective < WEFT_COLLECTIVES;
		     trial.collective += (unsigned)gpu_sample()) {
			trial.count = trial.collective ? 100016 : 1200003;
			trial.in_place = !trial.in_place && trial.collective != WEFT_ALL_TO_ALL;
			world_try(&world, &trial, 1);
		}
		world_close(&world);
	}
}

Test(results, of_many_operations_in_one_group_and_of_one_rank)
{
	uint64_t random = 7;

	for (int round = 0; round < 3; round++) {
		struct trial trials[30];
		struct world world;

		setenv("NCCL_ALGO", round == 1 ? "Tree,Doubling,Halving" : "", 1);
		gpu_world_open(&world, round == 2 ? 1 : 4, round ? MIXED : PEER_MEMORY);
		for (size_t i = 0; i < WEFT_ARRAY_SIZE(trials); i++)
			trials[i] = random_trial(&random, world.ranks, 60000);
		world_try(&world, trials, WEFT_ARRAY_SIZE(trials));
		world_close(&world);
	}
}

/* Alone, an all-reduce of these sizes has a kernel of its own, and beside a send it has not. */
static void reduce_tiny(struct world *world, int rank)
{
	ncclComm_t comm = world->comms[rank];
	char *spare = gpu_put("a", 2);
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
			OK_OR_WHY(ncclSend(spare, 1, ncclChar, rank, comm, gpu_stream(rank)));
			OK_OR_WHY(ncclRecv(spare + 1, 1, ncclChar, rank, comm, gpu_stream(rank)));
		}
		OK_OR_WHY(ncclGroupEnd());
		part_check(&part, &trial, world->ranks, rank);
	}
}

Test(results, of_tiny_all_reduces)
{
	setenv("NCCL_ALGO", "OneShot", 1);
	setenv("RCCL_INJECT_FAULTS", "1", 1);
	for (int i = 0; i < PATHS + 1; i++) {
		struct world world;

		setenv("NCCL_PROTO", i == PATHS ? "Simple" : "", 1);
		gpu_world_open(&world, rank_counts[(i + 3) % 4], (enum path)(i % PATHS));
		each_rank(&world, reduce_tiny);
		world_close(&world);
	}
}

Test(results, with_a_thread_for_each_rank)
{
	gpu_trial_count = 60 / gpu_sample();
	for (int i = 0; i < 8; i += gpu_sample() > 1 ? 3 : 1) {
		struct world world;

		gpu_world_open(&world, rank_counts[i / 2], i % 2 ? TCP : PEER_MEMORY);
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
	world.ranks = WEFT_MIN(world.ranks, MOST_GPUS);
	for (int i = world.ranks;
	     i--;) { /* allocating later could wait for another rank's kernel */
		CUDA(cudaSetDevice(i));
		gpu_stream(0);
	}
	gpu_trial_count = 120 / gpu_sample();
	for (enum path path = PEER_MEMORY; path <= THROUGH_HOST; path++) {
		gpu_take_path(path);
		OK_OR_WHY(ncclCommInitAll(world.comms, world.ranks, NULL));
		each_rank(&world, run_on_own_gpu);
		world_close(&world);
	}
}

Test(results, with_a_process_for_each_rank)
{
	gpu_in_processes(3, gpu_be_a_process);
}

#define SHARE ((size_t)1 << 20)

static size_t share(int from, int to)
{
	return (size_t)((from * 7 + to * 3) % 4) * (from == 1 ? 300007 : 5);
}

static void exchange_unevenly(struct world *world, int rank)
{
	size_t counts[2][4], at[4];
	char *host = calloc(4, SHARE), *send, *recv;
	ncclComm_t comm = world->comms[rank];

	MUST(host);
	recv = gpu_put(host, 4 * SHARE);
	for (int peer = 0; peer < 4; peer++) {
		counts[0][peer] = share(rank, peer);
		counts[1][peer] = share(peer, rank);
		at[peer] = (size_t)(3 - peer) * SHARE;
		pattern_fill(host + at[peer], SHARE, (uint64_t)rank * 4 + (uint64_t)peer);
	}
	send = gpu_put(host, 4 * SHARE);
	OK_OR_WHY(ncclAllToAllv(send, counts[0], at, recv, counts[1], at, ncclChar, comm,
				gpu_stream(rank)));
	stage->get(comm, host, recv, 4 * SHARE);
	for (int peer = 0; peer < 4; peer++)
		MUST(pattern_holds(host + at[peer], counts[1][peer],
				   (uint64_t)peer * 4 + (uint64_t)rank));
	/* More than a launch holds, with all the sends first. */
	OK_OR_WHY(ncclGroupStart());
	for (size_t i = 0; i < 32; i++)
		OK_OR_WHY(ncclSend(send + i * SHARE / 32, SHARE / 32, ncclChar, rank ^ 1, comm,
				   gpu_stream(rank)));
	for (size_t i = 0; i < 32; i++)
		OK_OR_WHY(ncclRecv(recv + i * SHARE / 32, SHARE / 32, ncclChar, rank ^ 1, comm,
				   gpu_stream(rank)));
	OK_OR_WHY(ncclGroupEnd());
	stage->get(comm, host, recv, SHARE);
	MUST(pattern_holds(host, SHARE, (uint64_t)(rank ^ 1) * 4 + 3));
	free(host);
}

Test(results, of_sends_and_of_uneven_exchanges)
{
	for (enum path path = 0; path < MIXED; path++) {
		struct world world;

		gpu_world_open(&world, 4, path);
		each_rank(&world, exchange_unevenly);
		world_close(&world);
	}
}

#define NOISY 30001

/* An average of noise on three ranks, or with `huge` a sum that overflows. */
static void reduce_noise(bool on_gpu, enum weft_type type, bool huge, char *result)
{
	static char buffers[3][8 * NOISY];
	size_t size = weft_type_size(type);
	struct world world;
	uint64_t random = 3;
	char *places[3];

	setenv("WEFT_DEVICE", on_gpu ? "auto" : "cpu", 1);
	gpu_world_open(&world, 3, type % 2 ? PEER_MEMORY : MIXED);
	OK_OR_WHY(ncclGroupStart());
	for (int rank = 0; rank < 3; rank++) {
		for (size_t i = 0; i < NOISY; i++)
			weft_element_write(
				type, buffers[rank] + i * size,
				huge ? (type == WEFT_FLOAT16 ? 6e4 : -3e38)
				     : ldexp((double)random_below(&random, 1 << 24) - 8e6,
					     -15 - (int)random_below(&random, 20)));
		places[rank] = on_gpu ? gpu_put(buffers[rank], NOISY * size) : buffers[rank];
		OK_OR_WHY(ncclAllReduce(places[rank], places[rank], NOISY, (ncclDataType_t)type,
					huge ? ncclSum : ncclAvg, world.comms[rank],
					gpu_stream(rank)));
	}
	OK_OR_WHY(ncclGroupEnd());
	if (on_gpu)
		stage->get(world.comms[1], buffers[1], places[1], NOISY * size);
	memcpy(result, buffers[1], NOISY * size);
	world_close(&world);
}

Test(results, have_the_cpus_bits_in_the_deterministic_mode_and_can_be_clipped)
{
	static char results[2][8 * NOISY];

	setenv("WEFT_DETERMINISTIC", "1", 1);
	for (enum weft_type type = WEFT_FLOAT16; type < WEFT_TYPES; type++) {
		for (int on_gpu = 0; on_gpu < 2; on_gpu++)
			reduce_noise(on_gpu, type, false, results[on_gpu]);
		cr_assert(!memcmp(results[0], results[1], NOISY * weft_type_size(type)), "%s",
			  weft_type_names[type]);
	}
	for (int i = 0; i < 8; i++) {
		enum weft_type type = i & 2 ? WEFT_FLOAT16 : WEFT_BFLOAT16;

		setenv("WEFT_CLIP", i & 4 ? "1" : "0", 1);
		reduce_noise(i & 1, type, true, results[0]);
		cr_assert_eq(!isinf(weft_element_read(type, results[0])), i >= 4);
		cr_assert_gt(fabs(weft_element_read(type, results[0] + 2 * (NOISY - 1))), 65000);
	}
}
