/* Callers' buffers that are used in place, and the memory that allows it. */
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/library/planned.h"

TestSuite(buffers, .init = library_setup_with_log);

#define VOTES 4 /* bytes, of a ballot between two ranks */
#define FLOATS ((size_t)1 << 20)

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

Test(buffers, allocated_ones_are_read_in_place_by_the_other_ranks_of_a_host)
{
	struct moved moved = moved_by(SHARED, (struct trial){ .allocated = true });

	cr_assert(moved.copied == VOTES && moved.in_place == 16 * MIB);
	moved = moved_by(SHARED, (struct trial){ .allocated = true, .in_place = true });
	cr_assert(moved.copied == VOTES && moved.in_place == 16 * MIB);
	moved = moved_by(SHARED, (struct trial){ 0 });
	cr_assert(moved.copied == 16 * MIB + VOTES && moved.in_place == 0);
}

/* A share is more than a ring of bulletins. Only the first half of an all-reduce is for one rank.
 */
Test(buffers, what_is_for_all_ranks_of_a_host_is_copied_once_from_any)
{
	const struct trial trials[] = { { WEFT_ALL_GATHER, ncclFloat, .count = FLOATS / 2 },
					{ WEFT_ALL_REDUCE, ncclFloat, .count = 2 * FLOATS } };

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(trials); i++) {
		struct world world;
		struct moved moved;

		world_open(&world, 4, SHARED);
		world_try(&world, &trials[i], 1);
		world_close(&world);
		moved = log_moved();
		cr_assert_eq(moved.in_place, 48 * MIB);
		cr_assert_eq(moved.copied / MIB, i ? 48 : 0);
	}
}

/* Three ranks' buffers are from ncclMemAlloc, and the last one's only if it is told so. */
static int direct_plans_after(struct world *world, int calls, bool allocated)
{
	struct part parts[4];

	for (int i = 0; i < calls; i++) {
		struct trial trial = { WEFT_REDUCE_SCATTER, ncclFloat, .count = 1 << 16 };

		OK_OR_WHY(ncclGroupStart());
		for (int rank = 0; rank < 4; rank++) {
			trial.allocated = allocated || rank < 3;
			part_fill(&parts[rank], &trial, 4, rank);
			OK_OR_WHY(part_call(&parts[rank], &trial, world->comms[rank]));
		}
		OK_OR_WHY(ncclGroupEnd());
		for (int rank = 0; rank < 4; rank++)
			part_check(&parts[rank], &trial, 4, rank);
	}
	return log_count("plans ReduceScatter by Direct");
}

Test(buffers, change_the_plan_once_all_ranks_have_found_theirs_allocated)
{
	struct world world;

	world_open(&world, 4, SHARED);
	cr_assert_eq(direct_plans_after(&world, 3, false), 0);
	cr_assert_eq(direct_plans_after(&world, 2, true), 4);
	world_close(&world);
}

/* What is to be reduced needs a slot at the reader, which is a quarter of the count here. */
Test(buffers, tcp_moves_any_in_place)
{
	struct moved moved = moved_by(NETWORK, (struct trial){ .collective = WEFT_ALL_GATHER });

	cr_assert(moved.copied == 0 && moved.in_place == 16 * MIB);
	moved = moved_by(NETWORK, (struct trial){ .in_place = true });
	cr_assert(moved.copied == 4 * MIB && moved.in_place == 12 * MIB);
}

Test(buffers, another_plugin_of_any_version_moves_only_registered_ones_in_place)
{
	for (int version = 6; version <= 12; version++) {
		struct trial trial = { .collective = WEFT_ALL_GATHER, .registered = version % 2 };

		struct moved moved;

		use_other("NCCL_NET_PLUGIN", version);
		moved = moved_by(NETWORK, trial);
		cr_assert_eq(moved.copied + moved.in_place, 16 * MIB);
		cr_assert_eq(moved.in_place, trial.registered ? 16 * MIB : 0);
	}
}

static char *lent;

static void *send_lent(void *comm)
{
	MUST(ncclSend(lent, 64 * KIB, ncclChar, 1, comm, NULL) == ncclInvalidUsage);
	return NULL;
}

Test(buffers, what_an_aborted_rank_had_lent_is_not_taken_for_its_data)
{
	static char copy[64 * KIB];
	struct world world;
	pthread_t thread;

	world_open(&world, 2, SHARED);
	OK_OR_WHY(ncclMemAlloc((void **)&lent, sizeof(copy)));
	OK_OR_WHY(ncclGroupStart());
	OK_OR_WHY(ncclSend(lent, sizeof(copy), ncclChar, 1, world.comms[0], NULL));
	OK_OR_WHY(ncclRecv(copy, sizeof(copy), ncclChar, 0, world.comms[1], NULL));
	OK_OR_WHY(ncclGroupEnd());
	MUST(!pthread_create(&thread, NULL, send_lent, world.comms[0]));
	usleep(200000);
	OK_OR_WHY(ncclCommAbort(world.comms[0]));
	pthread_join(thread, NULL);
	memset(lent, 1, sizeof(copy));
	cr_assert_eq(ncclRecv(copy, sizeof(copy), ncclChar, 0, world.comms[1], NULL),
		     ncclRemoteError);
	OK_OR_WHY(ncclCommDestroy(world.comms[1]));
	OK_OR_WHY(ncclMemFree(lent));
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

Test(buffers, a_forked_child_neither_reuses_nor_erases_its_parents)
{
	char *first, *second;
	int status;

	OK_OR_WHY(ncclMemAlloc((void **)&first, KIB));
	pattern_fill(first, KIB, 1);
	if (!fork()) {
		bool failed = ncclMemFree(first) || ncclMemAlloc((void **)&second, KIB);

		if (!failed)
			pattern_fill(second, KIB, 2);
		_exit(failed);
	}
	cr_assert(wait(&status) > 0 && !status);
	cr_assert(pattern_holds(first, KIB, 1));
}
