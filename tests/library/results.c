/* The results of every operation on host memory, checked against a reference. */
#include <math.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "reduce/reduce.h"
#include "tests/library/comm_trace.h"
#include "tests/library/world.h"
#include "tests/support/deadline.h"

/* The long sweeps run one in SAMPLE of their cases. */
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
#define SAMPLE 11
#else
#define SAMPLE 1
#endif

#define MANY_RANKS 7 /* from here on, connecting a world takes longer than its trials */

TestSuite(results, .init = library_setup);

/* A case's number has the digits collective, type, operator and placement, lowest first. */
static struct trial numbered_trial(uint64_t *random, int ranks, int number)
{
	struct trial trial = random_trial(random, ranks, 700);
	enum weft_collective collective = (enum weft_collective)(number % WEFT_COLLECTIVES);

	number /= WEFT_COLLECTIVES;
	trial.type = (ncclDataType_t)(number % ncclNumTypes);
	number /= ncclNumTypes;
	trial.op = number % OPERATORS;
	trial.in_place = number / OPERATORS == 1;
	trial.count++;
	trial_set_collective(&trial, collective);
	return trial;
}

Test(results, of_every_operation_type_and_operator)
{
	const int cases = WEFT_COLLECTIVES * ncclNumTypes * OPERATORS * 2;
	uint64_t random = 1;

	for (enum layout layout = SHARED; layout <= PAIRS; layout++) {
		struct world world;

		world_open(&world, layout == PAIRS ? 4 : 3, layout);
		for (int i = 0; i < cases; i += 2 * SAMPLE - 1) {
			struct trial trial = numbered_trial(&random, world.ranks, i);

			world_try(&world, &trial, 1);
		}
		world_close(&world);
	}
}

/* The single tree that NCCL_ALGO=Tree gives is the first of these two. */
static void confine_to(enum weft_algorithm algorithm)
{
	setenv("NCCL_ALGO", algorithm == WEFT_TREE ? "DoubleTree" : weft_algorithm_names[algorithm],
	       1);
}

/*
 * Run random trials on a new world that NCCL_ALGO confines to one algorithm. The library takes any
 * algorithm for a collective that this one does not support, mostly one that connects all pairs of
 * ranks. If there is an `unconfined` world, of one host, such trials run there by the same plans,
 * so that those connections are made only once.
 */
static void try_algorithm(enum weft_algorithm algorithm, int ranks, enum layout layout,
			  struct world *unconfined, uint64_t *random)
{
	const struct weft_graph one_host = { .ranks = ranks, .hosts = 1, .per_host = ranks };
	struct world world;

	confine_to(algorithm);
	world_open(&world, ranks, layout);
	unsetenv("NCCL_ALGO");
	for (int i = 0; i < 8; i++) {
		struct trial trial = random_trial(random, ranks, 3000);

		if (unconfined && !weft_algorithm_supports(algorithm, trial.collective, &one_host))
			world_try(unconfined, &trial, 1);
		else
			world_try(&world, &trial, 1);
	}
	world_close(&world);
}

static void sweep_algorithms_and_ranks(enum layout layout)
{
	uint64_t random = 2 + layout;
	int number = 0;

	for (int ranks = 1; ranks <= 17; ranks++) {
		bool many = ranks >= MANY_RANKS;
		int sample = many && layout != SHARED ? 4 * SAMPLE + 1 : SAMPLE;
		struct world world, *unconfined = many && sample == 1 ? &world : NULL;

		if (unconfined)
			world_open(unconfined, ranks, SHARED);
		for (enum weft_algorithm algorithm = 0; algorithm < WEFT_ALGORITHMS; algorithm++) {
			if (number % sample == 0)
				try_algorithm(algorithm, ranks, layout, unconfined, &random);
			number++;
		}
		if (unconfined)
			world_close(unconfined);
	}
}

Test(results, of_every_algorithm_and_rank_count_in_shared_memory)
{
	sweep_algorithms_and_ranks(SHARED);
}

Test(results, of_every_algorithm_and_rank_count_over_the_network)
{
	sweep_algorithms_and_ranks(NETWORK);
}

Test(results, of_every_algorithm_and_rank_count_on_hosts_of_two)
{
	sweep_algorithms_and_ranks(PAIRS);
}

Test(results, of_every_algorithm_and_rank_count_on_uneven_hosts)
{
	sweep_algorithms_and_ranks(UNEVEN);
}

/* Slots are four times as large where there are several hosts. */
static size_t count_beyond_a_fifo(enum weft_collective collective, enum layout layout)
{
	if (layout == PAIRS && !weft_count_is_per_rank(collective))
		return 600011;
	return collective == WEFT_ALL_REDUCE ? 240007 : 80021;
}

Test(results, of_more_slices_than_a_fifo_has_slots)
{
	const struct weft_graph graph = { .hosts = 2, .per_host = 2 };

	setenv("WEFT_TCP_THREADS", "1", 1);
	for (int i = 0; i < 2 * WEFT_ALGORITHMS; i += SAMPLE / 2 + 1) {
		enum weft_algorithm algorithm = (enum weft_algorithm)(i / 2);
		enum layout layout = i % 2 ? PAIRS : SHARED;
		struct trial trial = { .type = ncclDouble,
				       .root = 1,
				       .in_place = algorithm % 2 == 1,
				       .seed = (uint64_t)i * 0x9e3779b97f4a7c15 };
		struct world world;

		confine_to(algorithm);
		world_open(&world, layout == PAIRS ? 4 : 3, layout);
		for (enum weft_collective collective = 0; collective < WEFT_COLLECTIVES;
		     collective++) {
			trial_set_collective(&trial, collective);
			trial.count = count_beyond_a_fifo(collective, layout);
			if (weft_algorithm_supports(algorithm, collective, &graph))
				world_try(&world, &trial, 1);
		}
		world_close(&world);
	}
}

Test(results, of_many_operations_in_one_group)
{
	static const enum layout layouts[] = { SHARED, PAIRS };
	uint64_t random = 7;

	for (size_t layout = 0; layout < WEFT_ARRAY_SIZE(layouts); layout++) {
		struct trial trials[11];
		struct world world;

		world_open(&world, 4, layouts[layout]);
		for (int round = 0; round < 12 / SAMPLE; round++) {
			for (size_t i = 0; i < WEFT_ARRAY_SIZE(trials); i++)
				trials[i] = random_trial(&random, 4, 40000);
			world_try(&world, trials, WEFT_ARRAY_SIZE(trials));
		}
		world_close(&world);
	}
}

#define LARGE_GROUP 3000

/* The polls that the last large group has logged. */
static size_t logged_polls(void)
{
	FILE *log = fopen(getenv("NCCL_DEBUG_FILE"), "r");
	size_t polls = 0;
	char line[1024];

	MUST(log);
	while (fgets(line, sizeof(line), log))
		if (strstr(line, " polls"))
			polls = strtoull(strstr(line, " took ") + strlen(" took "), NULL, 10);
	fclose(log);
	return polls;
}

/* Each rank sends its values to the other one at a time, and sums each with the other's. */
static void run_exchanges(struct world *world, int count)
{
	static int values[2][LARGE_GROUP], received[2][LARGE_GROUP], sums[2][LARGE_GROUP];

	OK_OR_WHY(ncclGroupStart());
	for (int i = 0; i < 2 * count; i++) {
		int rank = i / count, at = i % count;
		ncclComm_t comm = world->comms[rank];

		values[rank][at] = i;
		OK_OR_WHY(ncclSend(&values[rank][at], 1, ncclInt, 1 - rank, comm, NULL));
		OK_OR_WHY(ncclRecv(&received[rank][at], 1, ncclInt, 1 - rank, comm, NULL));
		OK_OR_WHY(ncclAllReduce(&values[rank][at], &sums[rank][at], 1, ncclInt, ncclSum,
					comm, NULL));
	}
	OK_OR_WHY(ncclGroupEnd());
	for (int at = 0; at < count; at++)
		MUST(received[0][at] == count + at && received[1][at] == at &&
		     sums[0][at] == count + 2 * at && sums[1][at] == sums[0][at]);
}

/* One thread runs both ranks, so once they are connected the polls do not depend on timing. */
Test(results, of_a_large_group_take_a_few_polls_for_each_call, .init = library_setup_with_log)
{
	const size_t calls = (size_t)2 * 3 * LARGE_GROUP;
	struct world world;

	world_open(&world, 2, SHARED);
	run_exchanges(&world, 16);
	run_exchanges(&world, LARGE_GROUP);
	world_close(&world);
	cr_assert(logged_polls() >= calls && logged_polls() < 2 * calls, "%zu", logged_polls());
}

TestSuite(deadline_results, .init = library_setup);

/* To search the group from its start for each receive takes hundreds of times as long. */
Test(deadline_results, sends_to_oneself_are_matched_in_one_pass)
{
	static int sent[100000 / SAMPLE], received[WEFT_ARRAY_SIZE(sent)];
	struct world world;
	uint64_t start;

	world_open(&world, 1, SHARED);
	OK_OR_WHY(ncclGroupStart());
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(sent); i++) {
		sent[i] = (int)i;
		OK_OR_WHY(ncclSend(&sent[i], 1, ncclInt, 0, world.comms[0], NULL));
		OK_OR_WHY(ncclRecv(&received[i], 1, ncclInt, 0, world.comms[0], NULL));
	}
	start = weft_now();
	OK_OR_WHY(ncclGroupEnd());
	MUST_BE_WITHIN(start, 2 * WEFT_SEC);
	cr_assert_arr_eq(received, sent, sizeof(sent));
	world_close(&world);
}

/* Rank 0 counts words and rank 1 bytes. Polling for errors makes them compare their logs. */
static void move_as_own_type(struct world *world, int rank)
{
	const int own = 1 + rank;
	ncclDataType_t type = rank ? ncclChar : ncclInt;
	size_t count = rank ? sizeof(int) : 1;
	ncclComm_t comm = world->comms[rank];
	int gathered[2], received[2];
	ncclResult_t state;

	OK_OR_WHY(ncclAllGather(&own, gathered, count, type, comm, NULL));
	OK_OR_WHY(ncclGroupStart());
	for (int peer = 0; peer < 2; peer++) {
		OK_OR_WHY(ncclSend(&own, 1, ncclInt, peer, comm, NULL));
		OK_OR_WHY(ncclRecv(&received[peer], sizeof(int), ncclChar, peer, comm, NULL));
	}
	OK_OR_WHY(ncclGroupEnd());
	MUST(gathered[0] == 1 && gathered[1] == 2 && received[0] == 1 && received[1] == 2);
	DURING(100) {
		OK_OR_WHY(ncclCommGetAsyncError(comm, &state));
		OK_OR_WHY(state);
	}
}

Test(results, of_the_same_bytes_under_two_types)
{
	for (enum layout layout = SHARED; layout <= NETWORK; layout++) {
		struct world world;

		world_open(&world, 2, layout);
		each_rank(&world, move_as_own_type);
		world_close(&world);
	}
}

static void run_random_trials(struct world *world, int rank)
{
	uint64_t random = 9;

	for (int i = 0; i < 150 / SAMPLE; i++) {
		struct trial trial = random_trial(&random, world->ranks, 50000);

		rank_try(world->comms[rank], &trial, world->ranks, rank);
	}
}

Test(results, with_a_thread_for_each_rank)
{
	for (enum layout layout = SHARED; layout < LAYOUTS; layout++) {
		struct world world;

		world_open(&world, 5, layout);
		each_rank(&world, run_random_trials);
		world_close(&world);
	}
}

#define UNEVEN_RANKS 4
#define REGION_BYTES ((size_t)1000000) /* a buffer has a region for each rank */

/* Some pairs of ranks exchange nothing, most a few bytes, and rank 1 sends many slots. */
static size_t uneven_bytes(int from, int to)
{
	return (size_t)((from * 7 + to * 3) % 4) * (from == 1 ? 300007 : 5);
}

static uint64_t seed_between(int from, int to)
{
	return (uint64_t)from * UNEVEN_RANKS + (uint64_t)to;
}

/* The regions are in reverse order, so that a library which ignored the offsets would fail. */
static size_t region_of(int peer)
{
	return (size_t)(UNEVEN_RANKS - 1 - peer) * REGION_BYTES;
}

static void check_all_to_allv(ncclComm_t comm, int rank, char *send, char *recv)
{
	size_t send_counts[UNEVEN_RANKS], recv_counts[UNEVEN_RANKS], offsets[UNEVEN_RANKS];

	for (int peer = 0; peer < UNEVEN_RANKS; peer++) {
		send_counts[peer] = uneven_bytes(rank, peer);
		recv_counts[peer] = uneven_bytes(peer, rank);
		offsets[peer] = region_of(peer);
		pattern_fill(send + offsets[peer], send_counts[peer], seed_between(rank, peer));
	}
	OK_OR_WHY(ncclAllToAllv(send, send_counts, offsets, recv, recv_counts, offsets, ncclChar,
				comm, NULL));
	for (int peer = 0; peer < UNEVEN_RANKS; peer++)
		MUST(pattern_holds(recv + offsets[peer], recv_counts[peer],
				   seed_between(peer, rank)));
}

static void check_all_gatherv_in_place(ncclComm_t comm, int rank, char *buffer)
{
	size_t counts[UNEVEN_RANKS], offsets[UNEVEN_RANKS];

	for (int peer = 0; peer < UNEVEN_RANKS; peer++) {
		counts[peer] = uneven_bytes(peer, 0) / sizeof(float);
		offsets[peer] = region_of(peer) / sizeof(float);
	}
	pattern_fill(buffer + region_of(rank), counts[rank] * sizeof(float), (uint64_t)rank);
	OK_OR_WHY(weftAllGatherv(buffer + region_of(rank), buffer, counts, offsets, ncclFloat, comm,
				 NULL));
	for (int peer = 0; peer < UNEVEN_RANKS; peer++)
		MUST(pattern_holds(buffer + region_of(peer), counts[peer] * sizeof(float),
				   (uint64_t)peer));
}

/* Each message has a length of its own, and a receive of another length would fail. */
static void check_sends_keep_their_order(ncclComm_t comm, int rank, char *send, char *recv)
{
	int next = (rank + 1) % UNEVEN_RANKS, previous = (rank + UNEVEN_RANKS - 1) % UNEVEN_RANKS;
	const size_t messages = 3, bytes = 900000;

	OK_OR_WHY(ncclGroupStart());
	for (size_t i = 0; i < messages; i++)
		OK_OR_WHY(ncclRecv(recv + i * bytes, bytes - i, ncclChar, previous, comm, NULL));
	for (size_t i = 0; i < messages; i++) {
		pattern_fill(send + i * bytes, bytes, i);
		OK_OR_WHY(ncclSend(send + i * bytes, bytes - i, ncclChar, next, comm, NULL));
	}
	OK_OR_WHY(ncclGroupEnd());
	for (size_t i = 0; i < messages; i++)
		MUST(pattern_holds(recv + i * bytes, bytes - i, i));
}

static void exchange_unevenly(struct world *world, int rank)
{
	char *send = malloc(UNEVEN_RANKS * REGION_BYTES);
	char *recv = malloc(UNEVEN_RANKS * REGION_BYTES);

	MUST(send && recv);
	check_all_to_allv(world->comms[rank], rank, send, recv);
	check_all_gatherv_in_place(world->comms[rank], rank, recv);
	check_sends_keep_their_order(world->comms[rank], rank, send, recv);
	free(send);
	free(recv);
}

Test(results, of_sends_and_of_uneven_exchanges)
{
	setenv("WEFT_TCP_THREADS", "3", 1);
	for (enum layout layout = SHARED; layout <= PAIRS; layout++) {
		struct world world;

		world_open(&world, UNEVEN_RANKS, layout);
		each_rank(&world, exchange_unevenly);
		world_close(&world);
	}
}

#define NOISE_RANKS 5
#define NOISE_COUNT 70001

static float noise[NOISE_RANKS][NOISE_COUNT], noise_sums[NOISE_RANKS][NOISE_COUNT];

/* The values have full mantissas and many exponents, so the order of adding shows in a sum. */
static void make_noise(void)
{
	uint64_t random = 3;

	for (int rank = 0; rank < NOISE_RANKS; rank++) {
		for (int i = 0; i < NOISE_COUNT; i++) {
			float mantissa = (float)random_below(&random, 1 << 24) - 8e6f;

			noise[rank][i] = ldexpf(mantissa, -(int)random_below(&random, 20));
		}
	}
}

static void sum_noise_range(struct world *world, size_t first, size_t end)
{
	OK_OR_WHY(ncclGroupStart());
	for (int rank = 0; rank < NOISE_RANKS; rank++)
		OK_OR_WHY(ncclAllReduce(noise[rank] + first, noise_sums[rank] + first, end - first,
					ncclFloat, ncclSum, world->comms[rank], NULL));
	OK_OR_WHY(ncclGroupEnd());
}

/* Sum the noise in two calls that meet at `cut`. Each layout returns another rank's bits. */
static void sum_noise(enum layout layout, size_t cut, char result[sizeof(noise[0])])
{
	struct world world;

	world_open(&world, NOISE_RANKS, layout);
	sum_noise_range(&world, 0, cut);
	if (cut < NOISE_COUNT)
		sum_noise_range(&world, cut, NOISE_COUNT);
	world_close(&world);
	memcpy(result, noise_sums[layout], sizeof(noise[0]));
}

Test(results, are_the_same_bits_in_the_deterministic_mode_and_not_otherwise)
{
	static char first[sizeof(noise[0])], again[sizeof(noise[0])];

	make_noise();
	setenv("NCCL_ALGO", "Ring", 1);
	for (int pass = 0; pass < 2; pass++) {
		bool deterministic = pass == 1;

		setenv("WEFT_DETERMINISTIC", deterministic ? "1" : "0", 1);
		sum_noise(SHARED, NOISE_COUNT, first);
		for (enum layout layout = SHARED; layout < LAYOUTS; layout++) {
			sum_noise(layout, layout % 2 ? 7 : 30011, again);
			cr_assert_eq(memcmp(first, again, sizeof(first)) == 0, deterministic);
		}
	}
}

/* Only one byte in every `step` is not zero, and the last byte is among those. */
Test(results, beyond_four_gibibytes)
{
	const size_t len = ((size_t)4 << 30) + 12345, step = 64 * MIB - 4097;
	const size_t first_mark = (len - 1) % step;
	struct world world;
	char *memory[2];

	if (SAMPLE > 1)
		cr_skip_test(
			"the sanitizer's shadow of 8 GiB is too slow; the plain build runs this");
	if (sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) < 12L << 30)
		cr_skip_test("it needs a machine with 12 GiB of memory");
	world_open(&world, 2, SHARED);
	/* Rank 0's buffer is read by zero-copy, and rank 1's goes through slots. */
	OK_OR_WHY(ncclMemAlloc((void **)&memory[0], len));
	memory[1] = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	MUST(memory[1] != MAP_FAILED);
	OK_OR_WHY(ncclGroupStart());
	for (int rank = 0; rank < 2; rank++) {
		/* These hints spare a million page faults. Old kernels refuse them. */
		madvise(memory[rank], len, MADV_HUGEPAGE);
#ifdef MADV_POPULATE_WRITE
		madvise(memory[rank], len, MADV_POPULATE_WRITE);
#endif
		for (size_t at = first_mark; at < len; at += step)
			memory[rank][at] = (char)(at / step % 50 + (size_t)rank);
		OK_OR_WHY(ncclAllReduce(memory[rank], memory[rank], len, ncclChar, ncclSum,
					world.comms[rank], NULL));
	}
	OK_OR_WHY(ncclGroupEnd());
	for (size_t at = first_mark; at < len; at += step) {
		char sum = (char)(at / step % 50 * 2 + 1);

		MUST(memory[0][at] == sum && memory[1][at] == sum);
	}
}

Test(results, of_a_small_all_to_all_or_scatter_between_hosts_come_by_doubling)
{
	struct world world;

	world_open(&world, 7, NETWORK);
	for (int i = 0; i < 4; i++) {
		struct trial trial = { i < 2 ? WEFT_ALL_TO_ALL : WEFT_SCATTER, ncclInt8,
				       .count = 101, .root = 5, .in_place = i % 2 };

		world_try(&world, &trial, 1);
		cr_assert_eq(traced_ranks_last_by(WEFT_DOUBLING), 7);
	}
	world_close(&world);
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
