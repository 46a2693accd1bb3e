/* Growing a communicator by new ranks. */
#include <unistd.h>

#include "tests/library/polling.h"

TestSuite(grow, .init = library_setup);

static const struct trial small_all_reduce = { .type = ncclInt, .count = 1000 };

/* Every newcomer passes the id, and so does each member whose bit is in `passers`. */
static void grow_world(const struct world *smaller, struct world *grown, const ncclUniqueId *id,
		       unsigned passers)
{
	OK_OR_WHY(ncclGroupStart());
	for (int rank = 0; rank < grown->ranks; rank++) {
		if (rank < smaller->ranks)
			OK_OR_WHY(ncclCommGrow(smaller->comms[rank], grown->ranks,
					       passers >> rank & 1 ? id : NULL, -1,
					       &grown->comms[rank], NULL));
		else
			OK_OR_WHY(ncclCommGrow(NULL, grown->ranks, id, rank, &grown->comms[rank],
					       NULL));
	}
	OK_OR_WHY(ncclGroupEnd());
	for (int rank = 0, own; rank < grown->ranks; rank++) {
		OK_OR_WHY(ncclCommUserRank(grown->comms[rank], &own));
		MUST(own == rank);
	}
	world_try(grown, &small_all_reduce, 1);
}

Test(grow, any_member_makes_the_id_and_the_maker_or_all_or_none_pass_it)
{
	static const unsigned passers[] = { 1, 7, 0 };
	struct world world;
	ncclUniqueId id;

	world_open(&world, 3, PAIRS);
	OK_OR_WHY(ncclCommGetUniqueId(world.comms[2], &id)); /* This one is never used. */
	for (int maker = 0; maker < 3; maker++) {
		struct world grown = { .ranks = 4 + maker };

		OK_OR_WHY(ncclCommGetUniqueId(world.comms[maker], &id));
		grow_world(&world, &grown, &id, passers[maker]);
		world_close(&grown);
	}
	world_try(&world, &small_all_reduce, 1);
	world_close(&world);
}

Test(grow, survivors_take_in_a_replacement_also_under_nccl_comm_id)
{
	struct world world, survivors = { .ranks = 2 }, whole = { .ranks = 3 };
	ncclUniqueId id;

	set_loopback_comm_id();
	world_open(&world, 3, NETWORK);
	OK_OR_WHY(ncclCommAbort(world.comms[0]));
	world.comms[0] = NULL;
	OK_OR_WHY(ncclGroupStart());
	for (int i = 0; i < 2; i++)
		OK_OR_WHY(ncclCommShrink(world.comms[i + 1], (int[]){ 0 }, 1, &survivors.comms[i],
					 NULL, NCCL_SHRINK_ABORT));
	OK_OR_WHY(ncclGroupEnd());
	OK_OR_WHY(ncclCommGetUniqueId(survivors.comms[1], &id));
	grow_world(&survivors, &whole, &id, 2);
	world_close(&world);
	world_close(&survivors);
	world_close(&whole);
}

Test(grow, non_blocking_members_go_on_working_until_the_newcomer_is_there)
{
	ncclComm_t pair[2], grown[3];
	int sums[] = { 1, 2 };
	ncclResult_t state;
	ncclUniqueId id;

	open_non_blocking_pair(pair);
	OK_OR_WHY(ncclCommGetUniqueId(pair[0], &id));
	for (int i = 0; i < 2; i++) {
		cr_assert_eq(ncclCommGrow(pair[i], 3, &id, -1, &grown[i], NULL), ncclInProgress);
		cr_assert_eq(ncclAllReduce(&sums[i], &sums[i], 1, ncclInt, ncclSum, pair[i], NULL),
			     ncclInProgress);
	}
	for (int i = 0; i < 2; i++) {
		await_success(pair[i]);
		OK_OR_WHY(ncclCommGetAsyncError(grown[i], &state));
		cr_assert(sums[i] == 3 && state == ncclInProgress);
	}
	OK_OR_WHY(ncclCommGrow(NULL, 3, &id, 2, &grown[2], NULL));
	for (int i = 0; i < 3; i++)
		await_success(grown[i]);
	for (int i = 0; i < 5; i++)
		OK_OR_WHY(ncclCommDestroy(i < 2 ? pair[i] : grown[i - 2]));
}

static void grow_in_background_and_split(struct world *world, int rank)
{
	ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
	ncclComm_t grown, child;
	ncclUniqueId id;

	config.blocking = 0;
	if (rank == 0)
		OK_OR_WHY(ncclCommGetUniqueId(world->comms[0], &id));
	MUST(ncclCommGrow(world->comms[rank], 3, NULL, -1, &grown, &config) == ncclInProgress);
	if (rank == 1) /* Its grow's thread is to begin before its split, and rank 0's after. */
		usleep(5000);
	OK_OR_WHY(ncclCommSplit(world->comms[rank], 0, rank, &child, NULL));
	rank_try(child, &small_all_reduce, 2, rank);
	OK_OR_WHY(ncclCommAbort(grown));
	OK_OR_WHY(ncclCommDestroy(child));
}

Test(grow, a_communicator_can_be_split_while_it_grows)
{
	for (int round = 0; round < 5; round++) {
		struct world world;

		world_open(&world, 2, SHARED);
		each_rank(&world, grow_in_background_and_split);
		world_close(&world);
	}
}

static void check_grow_fails(const struct world *world, const char *clue)
{
	ncclComm_t grown[2];

	OK_OR_WHY(ncclGroupStart());
	for (int rank = 0; rank < 2; rank++)
		OK_OR_WHY(ncclCommGrow(world->comms[rank], 3, NULL, -1, &grown[rank], NULL));
	cr_assert_eq(ncclGroupEnd(), ncclInvalidUsage);
	cr_assert(strstr(ncclGetLastError(NULL), clue), "%s", ncclGetLastError(NULL));
}

Test(grow, a_misuse_is_named_and_leaves_the_communicator_working)
{
	ncclUniqueId id = { { 0 } };
	struct world world;
	ncclComm_t grown;

	world_open(&world, 2, SHARED);
	cr_assert_eq(ncclCommGrow(world.comms[0], 2, NULL, -1, &grown, NULL), ncclInvalidArgument);
	cr_assert_eq(ncclCommGrow(world.comms[0], 3, NULL, 0, &grown, NULL), ncclInvalidArgument);
	cr_assert_eq(ncclCommGrow(NULL, 3, NULL, 2, &grown, NULL), ncclInvalidArgument);
	cr_assert_eq(ncclCommGrow(NULL, 3, &id, 2, &grown, NULL), ncclInvalidArgument);
	check_grow_fails(&world, "no member has a unique id");
	for (int rank = 0; rank < 2; rank++)
		OK_OR_WHY(ncclCommGetUniqueId(world.comms[rank], &id));
	cr_assert_eq(ncclCommGrow(NULL, 3, &id, 3, &grown, NULL), ncclInvalidArgument);
	check_grow_fails(&world, "ranks 0 and 1 have different unique ids");
	world_try(&world, &small_all_reduce, 1);
	world_close(&world);
}
