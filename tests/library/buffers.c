/* Zero-copy from and to the caller's buffers, and the memory of ncclMemAlloc that allows it. */
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/library/algo_choice.h"

TestSuite(buffers, .init = library_setup_with_log);

#define VOTE_BYTES 4 /* what the zero-copy vote of two ranks moves through slots */
#define FLOATS ((size_t)1 << 20)

/* Run a trial of FLOATS floats on two ranks. Both ends count each byte that they move. */
static struct moved moved_by(enum layout layout, struct trial trial)
{
	struct world world;

	trial.type = ncclFloat;
	trial.count = FLOATS;
	world_open(&world, 2, layout);
	world_try(&world, &trial, 1);
	world_close(&world);
	return log_moved();
}

Test(buffers, from_nccl_mem_alloc_are_read_in_place_by_the_other_ranks_of_a_host)
{
	struct moved moved = moved_by(SHARED, (struct trial){ .allocated = true });

	cr_assert(moved.copied == VOTE_BYTES && moved.in_place == 16 * MIB);
	moved = moved_by(SHARED, (struct trial){ .allocated = true, .in_place = true });
	cr_assert(moved.copied == VOTE_BYTES && moved.in_place == 16 * MIB);
	moved = moved_by(SHARED, (struct trial){ 0 });
	cr_assert(moved.copied == 16 * MIB + VOTE_BYTES && moved.in_place == 0);
}

static size_t mapped_shared_bytes(void)
{
	FILE *status = fopen("/proc/self/status", "r");
	char line[256];

	MUST(status);
	do
		MUST(fgets(line, sizeof(line), status));
	while (strncmp(line, "RssShmem:", 9) != 0);
	fclose(status);
	return strtoul(line + 9, NULL, 10) * KIB;
}

/* Had the data gone through the slots, both ends would have touched 1 MiB of each of two rings. */
Test(buffers, from_malloc_go_to_and_fro_in_the_swap_buffers)
{
	struct world world;
	size_t before;

	world_open(&world, 2, SHARED);
	world_try(&world, &(struct trial){ WEFT_ALL_TO_ALL, ncclFloat, .count = 1 }, 1);
	before = mapped_shared_bytes();
	world_try(&world, &(struct trial){ WEFT_ALL_TO_ALL, ncclFloat, .count = FLOATS }, 1);
	cr_assert_lt(mapped_shared_bytes() - before, 5 * MIB / 2);
	world_close(&world);
}

#define MANY (WEFT_FEW_RANKS + 1)

static struct moved moved_among_many(enum weft_collective collective, size_t count)
{
	struct world world;

	world_open(&world, MANY, SHARED);
	world_try(&world, &(struct trial){ collective, ncclFloat, .count = count }, 1);
	world_close(&world);
	return log_moved();
}

/*
 * Data in a broadcast slot counts as moved in place, and each share here is larger than a whole
 * ring of those slots. The first half of an all-reduce sends each share to one rank, and so is
 * copied.
 */
Test(buffers, data_for_many_ranks_of_a_host_goes_through_one_broadcast_slot)
{
	const size_t share = 9 * MIB / 8, all = share * 2 * MANY * (MANY - 1);
	struct moved moved = moved_among_many(WEFT_ALL_GATHER, share / sizeof(float));

	cr_assert_eq(moved.in_place, all);
	cr_assert_eq(moved.copied / MIB, 0);
	moved = moved_among_many(WEFT_ALL_REDUCE, MANY * share / sizeof(float));
	cr_assert_eq(moved.in_place, all);
	cr_assert_eq(moved.copied / MIB, all / MIB);
}

/* The buffers of the first `allocating_ranks` ranks are from ncclMemAlloc. */
static void reduce_scatter(struct world *world, int calls, int allocating_ranks)
{
	struct trial trial = { WEFT_REDUCE_SCATTER, ncclFloat, .count = 1 << 16 };
	struct part parts[MANY];

	for (int i = 0; i < calls; i++) {
		OK_OR_WHY(ncclGroupStart());
		for (int rank = 0; rank < MANY; rank++) {
			trial.allocated = rank < allocating_ranks;
			part_fill(&parts[rank], &trial, MANY, rank);
			OK_OR_WHY(part_call(&parts[rank], &trial, world->comms[rank]));
		}
		OK_OR_WHY(ncclGroupEnd());
		for (int rank = 0; rank < MANY; rank++)
			part_check(&parts[rank], &trial, MANY, rank);
	}
}

/* The ranks vote beside their first, second and fourth long calls. A vote holds from the next. */
Test(buffers, the_algorithm_changes_once_all_ranks_have_voted_for_zcopy)
{
	struct world world;

	world_open(&world, MANY, SHARED);
	reduce_scatter(&world, 3, MANY - 1);
	cr_assert_eq(traced_calls_by(WEFT_DIRECT), 0);
	reduce_scatter(&world, 2, MANY);
	cr_assert_eq(traced_ranks_last_by(WEFT_DIRECT), MANY);
	world_close(&world);
}

/* Data that is to be reduced needs a slot at its receiver. That is a quarter of the bytes here. */
Test(buffers, of_any_kind_are_moved_in_place_by_tcp)
{
	struct moved moved = moved_by(NETWORK, (struct trial){ .collective = WEFT_ALL_GATHER });

	cr_assert(moved.copied == 0 && moved.in_place == 16 * MIB);
	moved = moved_by(NETWORK, (struct trial){ .in_place = true });
	cr_assert(moved.copied == 4 * MIB && moved.in_place == 12 * MIB);
}

Test(buffers, must_be_registered_to_be_moved_in_place_by_a_third_party_plugin)
{
	for (int version = 6; version <= 12; version++) {
		struct trial trial = { .collective = WEFT_ALL_GATHER,
				       .registered = version % 2 == 1 };
		struct moved moved;

		use_third_party("NCCL_NET_PLUGIN", version);
		moved = moved_by(NETWORK, trial);
		cr_assert_eq(moved.copied + moved.in_place, 16 * MIB);
		cr_assert_eq(moved.in_place, trial.registered ? 16 * MIB : 0);
	}
}

static char *zcopy_buffer;

static void *send_until_aborted(void *comm)
{
	MUST(ncclSend(zcopy_buffer, 64 * KIB, ncclChar, 1, comm, NULL) == ncclInvalidUsage);
	return NULL;
}

Test(buffers, a_zcopy_send_of_an_aborted_rank_is_not_received)
{
	static char copy[64 * KIB];
	struct world world;
	pthread_t thread;

	world_open(&world, 2, SHARED);
	OK_OR_WHY(ncclMemAlloc((void **)&zcopy_buffer, sizeof(copy)));
	OK_OR_WHY(ncclGroupStart());
	OK_OR_WHY(ncclSend(zcopy_buffer, sizeof(copy), ncclChar, 1, world.comms[0], NULL));
	OK_OR_WHY(ncclRecv(copy, sizeof(copy), ncclChar, 0, world.comms[1], NULL));
	OK_OR_WHY(ncclGroupEnd());
	MUST(!pthread_create(&thread, NULL, send_until_aborted, world.comms[0]));
	UNTIL(traced_ranks_waiting(0) == 1)
		usleep(10000);
	OK_OR_WHY(ncclCommAbort(world.comms[0]));
	pthread_join(thread, NULL);
	memset(zcopy_buffer, 1, sizeof(copy));
	cr_assert_eq(ncclRecv(copy, sizeof(copy), ncclChar, 0, world.comms[1], NULL),
		     ncclRemoteError);
	OK_OR_WHY(ncclCommDestroy(world.comms[1]));
	OK_OR_WHY(ncclMemFree(zcopy_buffer));
}

Test(buffers, allocations_never_overlap_and_bad_ones_are_refused)
{
	struct {
		char *memory;
		size_t len;
	} blocks[16] = { 0 };
	uint64_t random = 5;
	void *memory;

	for (int round = 0; round < 400; round++) {
		size_t i = random_below(&random, WEFT_ARRAY_SIZE(blocks));

		MUST(!blocks[i].memory || pattern_holds(blocks[i].memory, blocks[i].len, i));
		OK_OR_WHY(ncclMemFree(blocks[i].memory));
		blocks[i].len = random_below(&random, 40000);
		OK_OR_WHY(ncclMemAlloc((void **)&blocks[i].memory, blocks[i].len));
		pattern_fill(blocks[i].memory, blocks[i].len, i);
	}
	cr_assert_eq(ncclMemFree(blocks[0].memory + 1), ncclInvalidArgument);
	cr_assert_eq(ncclMemAlloc(&memory, (size_t)1 << 50), ncclSystemError);
	cr_assert_eq(ncclMemAlloc(&memory, SIZE_MAX), ncclSystemError);
}

Test(buffers, a_forked_child_neither_reuses_nor_erases_its_parents_memory)
{
	char *first, *second;
	int status;

	OK_OR_WHY(ncclMemAlloc((void **)&first, KIB));
	pattern_fill(first, KIB, 1);
	if (fork() == 0) {
		bool failed = ncclMemFree(first) || ncclMemAlloc((void **)&second, KIB);

		if (!failed)
			pattern_fill(second, KIB, 2);
		_exit(failed ? 1 : 0);
	}
	cr_assert(wait(&status) > 0 && !status);
	cr_assert(pattern_holds(first, KIB, 1));
}
