/* Results, against a reference. */
#include <math.h>
#include <sys/mman.h>
#include <unistd.h>

#include "reduce/reduce.h"
#include "tests/library/world.h"

#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
#define SAMPLE 11 /* one in so many of the larger sweeps' cases */
#else
#define SAMPLE 1
#endif

TestSuite(results, .init = library_setup);

Test(results, every_operation_type_and_operator)
{
	uint64_t random = 1;

	for (enum layout layout = SHARED; layout <= PAIRS; layout++) {
		struct world world;

		world_open(&world, 3 + (int)layout / 2, layout);
		for (int i = 0; i < WEFT_COLLECTIVES * ncclNumTypes * OPERATORS * 2;
		     i += 2 * SAMPLE - 1) {
			struct trial trial = random_trial(&random, world.ranks, 700);

			trial.collective = (enum weft_collective)(i % WEFT_COLLECTIVES);
			trial.type = (ncclDataType_t)(i / WEFT_COLLECTIVES % ncclNumTypes);
			trial.op = i / WEFT_COLLECTIVES / ncclNumTypes % OPERATORS;
			trial.in_place = i / WEFT_COLLECTIVES / ncclNumTypes / OPERATORS &&
					 trial.collective != WEFT_ALL_TO_ALL;
			trial.biased &= trial.collective == WEFT_ALL_REDUCE;
			trial.count++;
			world_try(&world, &trial, 1);
		}
		world_close(&world);
	}
}

static void sweep(enum layout layout)
{
	uint64_t random = 2 + layout;
	int number = 0;

	for (int ranks = 1; ranks <= 17; ranks++) {
		for (int algorithm = 0; algorithm < WEFT_ALGORITHMS; algorithm++) {
			struct world world;

			if (number++ % (layout == SHARED || ranks < 7 ? SAMPLE : 4 * SAMPLE + 1))
				continue;
			setenv("NCCL_ALGO", weft_algorithm_names[algorithm], 1);
			world_open(&world, ranks, layout);
			for (int i = 0; i < 8; i++)
				world_try(&world,
					  (struct trial[]){ random_trial(&random, ranks, 3000) },
					  1);
			world_close(&world);
		}
	}
}

Test(results, every_algorithm_and_rank_count_in_shared_memory)
{
	sweep(SHARED);
}

Test(results, over_the_network)
{
	sweep(NETWORK);
}

Test(results, in_pairs)
{
	sweep(PAIRS);
}

Test(results, on_uneven_hosts)
{
	sweep(UNEVEN);
}

Test(results, of_more_slices_than_a_fifo_has_slots)
{
	setenv("WEFT_TCP_THREADS", "1", 1);
	for (int i = 0; i < 2 * WEFT_ALGORITHMS; i += SAMPLE / 2 + 1) {
		enum weft_algorithm algorithm = (enum weft_algorithm)(i / 2);
		struct trial trial = { .type = ncclDouble,
				       .root = 1,
				       .in_place = i / 2 % 2,
				       .seed = (uint64_t)i * 0x9e3779b97f4a7c15 };
		struct world world;

		setenv("NCCL_ALGO", weft_algorithm_names[algorithm], 1);
		world_open(&world, i % 2 ? 4 : 3, i % 2 ? PAIRS : SHARED);
		for (; trial.collective < WEFT_COLLECTIVES; trial.collective++) {
			trial.count = (i % 2 && !weft_count_is_per_rank(trial.collective) ? 600011
				       : trial.collective                                 ? 80021
											  : 240007);
			trial.in_place &= trial.collective != WEFT_ALL_TO_ALL;
			if (weft_algorithm_supports(
				    algorithm, trial.collective,
				    &(struct weft_graph){ .hosts = 2, .per_host = 2 }))
				world_try(&world, &trial, 1);
		}
		world_close(&world);
	}
}

Test(results, of_many_operations_in_one_group)
{
	uint64_t random = 7;

	for (enum layout layout = SHARED; layout <= PAIRS; layout += 2) {
		struct trial trials[11];
		struct world world;

		world_open(&world, 4, layout);
		for (int round = 0; round < 12 / SAMPLE; round++) {
			for (size_t i = 0; i < WEFT_ARRAY_SIZE(trials); i++)
				trials[i] = random_trial(&random, 4, 40000);
			world_try(&world, trials, WEFT_ARRAY_SIZE(trials));
		}
		world_close(&world);
	}
}

static void run_trials(struct world *world, int rank)
{
	uint64_t random = 9;

	for (int i = 0; i < 150 / SAMPLE; i++) {
		struct trial trial = random_trial(&random, world->ranks, 50000);
		struct part part;

		part_fill(&part, &trial, world->ranks, rank);
		OK_OR_WHY(part_call(&part, &trial, world->comms[rank]));
		part_check(&part, &trial, world->ranks, rank);
	}
}

Test(results, with_a_thread_for_each_rank)
{
	for (enum layout layout = SHARED; layout < LAYOUTS; layout++) {
		struct world world;

		world_open(&world, 5, layout);
		each_rank(&world, run_trials);
		world_close(&world);
	}
}

static size_t share(int from, int to)
{
	return (size_t)((from * 7 + to * 3) % 4) * (from == 1 ? 300007 : 5);
}

static void exchange_unevenly(struct world *world, int rank)
{
	size_t counts[2][4], at[2][4], room = 4 * (size_t)1000000;
	char *send = malloc(room), *recv = malloc(room);

	MUST(send && recv);
	for (int peer = 0; peer < 4; peer++) {
		counts[0][peer] = share(rank, peer);
		counts[1][peer] = share(peer, rank);
		at[0][peer] = at[1][peer] = (size_t)(3 - peer) * 1000000;
		pattern_fill(send + at[0][peer], counts[0][peer],
			     (uint64_t)rank * 4 + (uint64_t)peer);
	}
	OK_OR_WHY(ncclAllToAllv(send, counts[0], at[0], recv, counts[1], at[1], ncclChar,
				world->comms[rank], NULL));
	for (int peer = 0; peer < 4; peer++) {
		MUST(pattern_holds(recv + at[1][peer], counts[1][peer],
				   (uint64_t)peer * 4 + (uint64_t)rank));
		counts[1][peer] = share(peer, 0) / 4;
		at[1][peer] /= 4;
	}
	pattern_fill(recv + 4 * at[1][rank], 4 * counts[1][rank], (uint64_t)rank);
	OK_OR_WHY(weftAllGatherv(recv + 4 * at[1][rank], recv, counts[1], at[1], ncclFloat,
				 world->comms[rank], NULL));
	for (int peer = 0; peer < 4; peer++)
		MUST(pattern_holds(recv + 4 * at[1][peer], 4 * counts[1][peer], (uint64_t)peer));
	/* Sends to one rank arrive in their order, whatever lies between them. */
	OK_OR_WHY(ncclGroupStart());
	for (size_t i = 0; i < 3; i++)
		OK_OR_WHY(ncclRecv(recv + i * 900000, 900000 - i, ncclChar, (rank + 3) % 4,
				   world->comms[rank], NULL));
	for (size_t i = 0; i < 3; i++) {
		pattern_fill(send + i * 900000, 900000, i);
		OK_OR_WHY(ncclSend(send + i * 900000, 900000 - i, ncclChar, (rank + 1) % 4,
				   world->comms[rank], NULL));
	}
	OK_OR_WHY(ncclGroupEnd());
	for (size_t i = 0; i < 3; i++)
		MUST(pattern_holds(recv + i * 900000, 900000 - i, i));
	free(send);
	free(recv);
}

Test(results, of_sends_and_of_uneven_exchanges)
{
	setenv("WEFT_TCP_THREADS", "3", 1);
	for (enum layout layout = SHARED; layout <= PAIRS; layout++) {
		struct world world;

		world_open(&world, 4, layout);
		each_rank(&world, exchange_unevenly);
		world_close(&world);
	}
}

#define NOISY 70001

/* The bits of an all-reduce of noise, made in two calls that meet at `cut`. */
static void sum_noise(int layout, size_t cut, float *result)
{
	static float inputs[5][NOISY], outputs[5][NOISY];
	struct world world;
	uint64_t random = 3;

	for (int i = 0; i < 5 * NOISY; i++)
		inputs[i / NOISY][i % NOISY] = ldexpf((float)random_below(&random, 1 << 24) - 8e6f,
						      -(int)random_below(&random, 20));
	world_open(&world, 5, (enum layout)layout);
	for (size_t from = 0, to = cut; from < NOISY; from = to, to = NOISY) {
		OK_OR_WHY(ncclGroupStart());
		for (int rank = 0; rank < 5; rank++)
			OK_OR_WHY(ncclAllReduce(inputs[rank] + from, outputs[rank] + from,
						to - from, ncclFloat, ncclSum, world.comms[rank],
						NULL));
		OK_OR_WHY(ncclGroupEnd());
	}
	world_close(&world);
	memcpy(result, outputs[layout], sizeof(outputs[0]));
}

Test(results, are_the_same_bits_in_the_deterministic_mode_and_not_otherwise)
{
	static float first[NOISY], again[NOISY];

	setenv("NCCL_ALGO", "Ring", 1);
	for (int deterministic = 0; deterministic < 2; deterministic++) {
		setenv("WEFT_DETERMINISTIC", deterministic ? "1" : "0", 1);
		sum_noise(SHARED, NOISY, first);
		for (int layout = SHARED; layout < LAYOUTS; layout++) {
			sum_noise(layout, layout % 2 ? 7 : 30011, again);
			cr_assert_eq(!memcmp((char *)first, (char *)again, sizeof(first)),
				     deterministic);
		}
	}
}

Test(results, beyond_four_gibibytes)
{
	const size_t len = ((size_t)4 << 30) + 12345, step = 64 * MIB - 4097;
	struct world world;
	char *memory[2];

	if (SAMPLE > 1)
		cr_skip_test(
			"the sanitizer's shadow of 8 GiB is too slow; the plain build runs this");
	if (sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) < 12L << 30)
		cr_skip_test("it needs a machine with 12 GiB of memory");
	world_open(&world, 2, SHARED);
	/* One rank lends its buffer, and the other's goes through slots. */
	OK_OR_WHY(ncclMemAlloc((void **)&memory[0], len));
	memory[1] = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	MUST(memory[1] != MAP_FAILED);
	OK_OR_WHY(ncclGroupStart());
	for (int rank = 0; rank < 2; rank++) {
		madvise(memory[rank], len, MADV_HUGEPAGE);
		for (size_t at = (len - 1) % step; at < len; at += step)
			memory[rank][at] = (char)(at / step % 50 + (size_t)rank);
		OK_OR_WHY(ncclAllReduce(memory[rank], memory[rank], len, ncclChar, ncclSum,
					world.comms[rank], NULL));
	}
	OK_OR_WHY(ncclGroupEnd());
	for (size_t at = (len - 1) % step; at < len; at += step)
		MUST(memory[0][at] == (char)(at / step % 50 * 2 + 1) &&
		     memory[1][at] == memory[0][at]);
}

Test(results, of_an_all_to_all_among_128_ranks_connected_in_rounds)
{
	struct world world;

#ifdef __SANITIZE_THREAD__
	cr_skip_test(
		"its 32,000 mappings are too many for this sanitizer; the other builds run it");
#endif
	setenv("NCCL_CONNECT_ROUND_MAX_PEERS", "8", 1);
	world_open(&world, 128, SHARED);
	world_try(&world,
		  &(struct trial){ .collective = WEFT_ALL_TO_ALL, .type = ncclInt, .count = 5 }, 1);
	world_close(&world);
}
