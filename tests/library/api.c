/* The rules of the API: arguments, groups, lifetimes, and splitting and shrinking communicators. */
#include <dlfcn.h>

#include "tests/library/polling.h"

TestSuite(api, .init = library_setup);

static const struct trial small_all_reduce = { .type = ncclInt, .count = 1000 };

static void check_calls_refuse(ncclComm_t comm)
{
	int number;

	cr_assert_eq(ncclCommCount(comm, &number), ncclInvalidArgument);
	cr_assert_eq(ncclAllReduce(&number, &number, 1, ncclInt, ncclSum, comm, NULL),
		     ncclInvalidArgument);
	/* As in NCCL, destroying NULL does nothing. */
	cr_assert_eq(ncclCommDestroy(comm), comm ? ncclInvalidArgument : ncclSuccess);
}

Test(api, a_wrong_or_destroyed_communicator_is_an_invalid_argument)
{
	struct world destroyed, live;
	char rubbish[64] = "";

	world_open(&destroyed, 1, SHARED);
	world_close(&destroyed);
	world_open(&live, 1, SHARED);
	check_calls_refuse(destroyed.comms[0]);
	check_calls_refuse((ncclComm_t)rubbish);
	check_calls_refuse((ncclComm_t)((char *)live.comms[0] + 1));
	check_calls_refuse(NULL);
	OK_OR_WHY(ncclCommFinalize(live.comms[0]));
	cr_assert_eq(ncclCommFinalize(live.comms[0]), ncclInvalidArgument);
	world_close(&live);
}

Test(api, bad_arguments_are_refused_and_harm_nothing)
{
	struct world world;
	ncclComm_t comm;
	ncclRedOp_t op;
	int x = 1;

	world_open(&world, 2, SHARED);
	comm = world.comms[0];
	cr_assert_eq(ncclBcast(&x, 1, ncclInt, 2, comm, NULL), ncclInvalidArgument);
	cr_assert_eq(ncclSend(&x, 1, ncclInt, -1, comm, NULL), ncclInvalidArgument);
	cr_assert_eq(ncclBcast(&x, 1, ncclNumTypes, 0, comm, NULL), ncclInvalidArgument);
	cr_assert_eq(ncclBcast(&x, SIZE_MAX, ncclInt, 0, comm, NULL), ncclInvalidArgument);
	cr_assert_eq(ncclBcast(NULL, 1, ncclInt, 0, comm, NULL), ncclInvalidArgument);
	cr_assert_eq(ncclAllReduceWithBias(&x, &x, 1, ncclInt, ncclSum, comm, NULL, NULL),
		     ncclInvalidArgument);
	cr_assert_eq(weftAllGatherv(&x, &x, NULL, NULL, ncclInt, comm, NULL), ncclInvalidArgument);
	OK_OR_WHY(ncclRedOpCreatePreMulSum(&op, &x, ncclInt, ncclScalarHostImmediate, comm));
	cr_assert_eq(ncclAllReduce(&x, &x, 1, ncclFloat, op, comm, NULL), ncclInvalidArgument);
	cr_assert_eq(ncclAllReduce(&x, &x, 1, ncclInt, op, world.comms[1], NULL),
		     ncclInvalidArgument);
	cr_assert_eq(ncclRedOpDestroy(ncclSum, comm), ncclInvalidArgument);
	OK_OR_WHY(ncclAllReduce(NULL, NULL, 0, ncclInt, ncclSum, comm, NULL));
	world_try(&world, &small_all_reduce, 1);
	world_close(&world);
}

/* MPI_IN_PLACE in Open MPI and in MPICH. */
static void *const in_place_values[] = { (void *)1, (void *)-1 }; /* NOLINT(*-no-int-to-ptr) */

#define HOLDS(array, ...) MUST(!memcmp(array, (int[]){ __VA_ARGS__ }, sizeof(array)))

/* The world has two ranks, and rank 1 is the root. */
static void call_with_mpi_in_place(struct world *world, int rank)
{
	void *in_place = in_place_values[rank];
	ncclComm_t comm = world->comms[rank];
	int sum[] = { rank + 1 }, reduced[] = { rank + 1 }, own[] = { 7 }, scattered[] = { 5, 6 };
	int all[] = { 10 + rank, 20 + rank }, swapped[] = { 10 + rank, 20 + rank };
	int gathered[] = { 0, 8 }, uneven[] = { 10 + rank, 20 + rank, 30 + rank };

	OK_OR_WHY(ncclAllReduce(in_place, sum, 1, ncclInt, ncclSum, comm, NULL));
	HOLDS(sum, 3);
	OK_OR_WHY(ncclAllGather(in_place, all, 1, ncclInt, comm, NULL));
	HOLDS(all, 10, 21);
	OK_OR_WHY(ncclAlltoAll(in_place, swapped, 1, ncclInt, comm, NULL));
	HOLDS(swapped, 10 + 10 * rank, 11 + 10 * rank);
	OK_OR_WHY(weftAllGatherv(in_place, uneven, (size_t[]){ 1, 2 }, (size_t[]){ 2, 0 }, ncclInt,
				 comm, NULL));
	HOLDS(uneven, 11, 21, 30);
	OK_OR_WHY(ncclReduce(rank ? in_place : own, reduced, 1, ncclInt, ncclSum, 1, comm, NULL));
	HOLDS(reduced, rank ? 9 : 1);
	OK_OR_WHY(ncclGather(rank ? in_place : own, gathered, 1, ncclInt, 1, comm, NULL));
	HOLDS(gathered, rank ? 7 : 0, 8);
	OK_OR_WHY(ncclScatter(scattered, rank ? in_place : own, 1, ncclInt, 1, comm, NULL));
	HOLDS(own, rank ? 7 : 5);
	HOLDS(scattered, 5, 6);
}

Test(api, mpi_in_place_means_what_it_does_in_mpi)
{
	struct world world;

	world_open(&world, 2, SHARED);
	each_rank(&world, call_with_mpi_in_place);
	world_close(&world);
}

static void check_refusal(ncclResult_t result, const char *advice)
{
	const char *why = ncclGetLastError(NULL);

	cr_assert_eq(result, ncclInvalidArgument);
	cr_assert(strstr(why, "MPI_IN_PLACE") && strstr(why, advice), "%s", why);
}

Test(api, mpi_in_place_is_refused_elsewhere_with_advice)
{
	const size_t ones[] = { 1, 1 }, offsets[] = { 0, 1 };
	struct world world;
	int x[2] = { 0 };

	world_open(&world, 2, SHARED);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(in_place_values); i++) {
		ncclComm_t comm = world.comms[0];
		void *in_place = in_place_values[i];

		check_refusal(ncclAllGather(x, in_place, 1, ncclInt, comm, NULL), "only the send");
		check_refusal(ncclAllGather(in_place, in_place, 1, ncclInt, world.comms[1], NULL),
			      "only the send");
		check_refusal(ncclReduce(in_place, x, 1, ncclInt, ncclSum, 1, comm, NULL),
			      "root's send");
		check_refusal(ncclScatter(in_place, x, 1, ncclInt, 0, comm, NULL),
			      "root's receive");
		check_refusal(ncclReduceScatter(in_place, x, 1, ncclInt, ncclSum, comm, NULL),
			      "rank * count");
		check_refusal(ncclBroadcast(in_place, x, 1, ncclInt, 0, comm, NULL), "address");
		check_refusal(ncclRecv(in_place, 1, ncclInt, 1, comm, NULL), "address");
		check_refusal(
			ncclAllReduceWithBias(x, x, 1, ncclInt, ncclSum, comm, NULL, in_place),
			"bias");
		check_refusal(
			ncclAllToAllv(in_place, NULL, NULL, x, ones, offsets, ncclInt, comm, NULL),
			"two buffers");
		check_refusal(weftAllGatherv(x, in_place, ones, offsets, ncclInt, comm, NULL),
			      "a receive buffer");
		cr_assert_eq(ncclAllGather(in_place, NULL, 1, ncclInt, world.comms[1], NULL),
			     ncclInvalidArgument);
		cr_assert_eq(ncclAllGather(in_place, x, 1, ncclInt, NULL, NULL),
			     ncclInvalidArgument);
	}
	world_try(&world, &small_all_reduce, 1);
	world_close(&world);
}

Test(api, groups_nest_and_an_error_drops_all_that_was_queued)
{
	ncclSimInfo_t info = NCCL_SIM_INFO_INITIALIZER;
	struct world world;
	int x = 1, y = 2;

	world_open(&world, 2, SHARED);
	cr_assert_eq(ncclGroupEnd(), ncclInvalidUsage);
	OK_OR_WHY(ncclGroupStart());
	OK_OR_WHY(ncclGroupStart());
	OK_OR_WHY(ncclSend(&x, 1, ncclInt, 0, world.comms[0], NULL));
	OK_OR_WHY(ncclGroupEnd());
	OK_OR_WHY(ncclRecv(&y, 1, ncclInt, 0, world.comms[0], NULL));
	cr_assert_eq(y, 2);
	OK_OR_WHY(ncclGroupEnd());
	cr_assert_eq(y, 1);
	cr_assert_eq(ncclSend(&x, 1, ncclInt, 0, world.comms[0], NULL), ncclInvalidUsage);
	OK_OR_WHY(ncclGroupStart());
	OK_OR_WHY(ncclBcast(&x, 1, ncclInt, 1, world.comms[0], NULL));
	cr_assert_eq(ncclBcast(&x, 1, ncclInt, 9, world.comms[0], NULL), ncclInvalidArgument);
	cr_assert_eq(ncclGroupEnd(), ncclInvalidArgument);
	OK_OR_WHY(ncclGroupStart());
	OK_OR_WHY(ncclBcast(&x, 1, ncclInt, 1, world.comms[0], NULL));
	OK_OR_WHY(ncclGroupSimulateEnd(&info));
	cr_assert_gt(info.estimatedTime, 0);
	world_try(&world, &small_all_reduce, 1);
	world_close(&world);
}

Test(api, one_thread_drives_non_blocking_ranks_without_a_group)
{
	ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
	ncclComm_t comms[2], halves[2], never_joined;
	int sums[] = { 1, 2 }, count;
	ncclUniqueId id;

	config.blocking = 0;
	OK_OR_WHY(ncclGetUniqueId(&id));
	cr_assert_eq(ncclCommInitRankConfig(&comms[0], 2, id, 0, &config), ncclInProgress);
	cr_assert_eq(ncclBcast(sums, 1, ncclInt, 0, comms[0], NULL), ncclInvalidArgument);
	cr_assert_eq(ncclCommInitRankScalable(&comms[1], 2, 1, 1, &id, &config), ncclInProgress);
	for (int i = 0; i < 2; i++) {
		await_success(comms[i]);
		cr_assert_eq(ncclAllReduce(&sums[i], &sums[i], 1, ncclInt, ncclSum, comms[i], NULL),
			     ncclInProgress);
	}
	for (int i = 0; i < 2; i++) {
		await_success(comms[i]);
		cr_assert_eq(sums[i], 3);
		cr_assert_eq(ncclCommSplit(comms[i], i, 0, &halves[i], NULL), ncclInProgress);
	}
	for (int i = 0; i < 2; i++) {
		await_success(comms[i]);
		OK_OR_WHY(ncclCommCount(halves[i], &count));
		cr_assert_eq(count, 1);
		OK_OR_WHY(ncclCommDestroy(halves[i]));
		OK_OR_WHY(ncclCommDestroy(comms[i]));
	}
	OK_OR_WHY(ncclGetUniqueId(&id));
	cr_assert_eq(ncclCommInitRankConfig(&never_joined, 2, id, 0, &config), ncclInProgress);
	OK_OR_WHY(ncclCommAbort(never_joined));
}

/*
 * The first split leaves rank 6 out, and parts the even ranks from the odd. Its key puts ranks 4
 * and 5 first, and leaves ties to the rank. The second split parts ranks 4 and 5 from the others.
 */
static void split_twice(struct world *world, int rank)
{
	int members[3], own = rank, count;
	ncclComm_t half, again;

	OK_OR_WHY(ncclCommRevoke(world->comms[rank], NCCL_REVOKE_DEFAULT));
	MUST(ncclBcast(&own, 1, ncclInt, 0, world->comms[rank], NULL) == ncclInvalidUsage);
	OK_OR_WHY(ncclCommSplit(world->comms[rank], rank == 6 ? NCCL_SPLIT_NOCOLOR : rank % 2,
				-(rank / 4), &half, NULL));
	if (rank == 6) {
		MUST(!half);
		return;
	}
	MUST(half);
	OK_OR_WHY(ncclAllGather(&own, members, 1, ncclInt, half, NULL));
	MUST(members[0] == 4 + rank % 2 && members[1] == rank % 2 && members[2] == 2 + rank % 2);
	OK_OR_WHY(ncclCommSplit(half, rank < 4, 0, &again, NULL));
	OK_OR_WHY(ncclCommDestroy(half));
	OK_OR_WHY(ncclCommCount(again, &count));
	OK_OR_WHY(ncclAllReduce(&own, &own, 1, ncclInt, ncclSum, again, NULL));
	if (rank < 4)
		MUST(count == 2 && own == members[1] + members[2]);
	else
		MUST(count == 1 && own == rank);
	OK_OR_WHY(ncclCommDestroy(again));
}

Test(api, a_revoked_communicator_splits_by_color_then_key_then_rank)
{
	struct world world;

	world_open(&world, 7, UNEVEN);
	each_rank(&world, split_twice);
	world_close(&world);
}

Test(api, a_shrink_keeps_the_order_and_never_waits_for_the_excluded)
{
	struct world world, survivors = { .ranks = 3 };
	ncclComm_t child;
	int rank;

	world_open(&world, 5, PAIRS);
	cr_assert_eq(ncclCommShrink(world.comms[0], (int[]){ 0 }, 1, &child, NULL, 0),
		     ncclInvalidArgument);
	cr_assert_eq(ncclCommShrink(world.comms[0], (int[]){ 1 }, 0, &child, NULL, 0),
		     ncclInvalidArgument);
	OK_OR_WHY(ncclGroupStart());
	for (size_t i = 0; i < 3; i++)
		OK_OR_WHY(ncclCommShrink(world.comms[2 * i], (int[]){ 3, 1 }, 2,
					 &survivors.comms[i], NULL, 0));
	OK_OR_WHY(ncclGroupEnd());
	OK_OR_WHY(ncclCommUserRank(survivors.comms[2], &rank));
	cr_assert_eq(rank, 2);
	world_try(&survivors, &small_all_reduce, 1);
	world_try(&world, &small_all_reduce, 1);
	world_close(&world);
	world_close(&survivors);
}

Test(api, registrations_are_counted)
{
	void *memory, *first, *second;
	struct world world = { .ranks = 2 };

	cr_assert_eq(ncclCommInitAll(world.comms, 2, (int[]){ 1, 1 }), ncclInvalidUsage);
	OK_OR_WHY(ncclCommInitAll(world.comms, 2, NULL));
	OK_OR_WHY(ncclMemAlloc(&memory, 100));
	OK_OR_WHY(ncclCommRegister(world.comms[0], memory, 100, &first));
	OK_OR_WHY(ncclCommRegister(world.comms[0], memory, 100, &second));
	cr_assert_eq(ncclCommDeregister(world.comms[1], first), ncclInvalidUsage);
	OK_OR_WHY(ncclCommDeregister(world.comms[0], first));
	OK_OR_WHY(ncclCommDeregister(world.comms[0], second));
	cr_assert_eq(ncclCommDeregister(world.comms[0], second), ncclInvalidUsage);
	OK_OR_WHY(ncclCommDeregister(world.comms[0], NULL));
	OK_OR_WHY(ncclMemFree(memory));
	world_close(&world);
}

Test(api, a_window_with_any_flags_belongs_to_its_communicator)
{
	struct world world;
	ncclWindow_t window;
	char memory[100];
	void *found;

	world_open(&world, 2, SHARED);
	OK_OR_WHY(ncclCommWindowRegister(world.comms[0], memory, 100, &window, NCCL_WIN_DEFAULT));
	OK_OR_WHY(ncclWinGetUserPtr(world.comms[0], window, &found));
	cr_assert_eq(found, memory);
	cr_assert_eq(ncclWinGetUserPtr(world.comms[1], window, &found), ncclInvalidUsage);
	OK_OR_WHY(ncclCommWindowDeregister(world.comms[0], window));
	cr_assert_eq(ncclCommWindowDeregister(world.comms[0], window), ncclInvalidUsage);
	OK_OR_WHY(ncclCommWindowRegister(world.comms[0], memory, 100, &window,
					 NCCL_WIN_COLL_SYMMETRIC));
	OK_OR_WHY(ncclWinGetUserPtr(world.comms[0], window, &found));
	cr_assert_eq(found, memory);
	OK_OR_WHY(ncclCommWindowDeregister(world.comms[0], window));
	OK_OR_WHY(ncclWinGetUserPtr(world.comms[0], NULL, &found));
	cr_assert_null(found);
	OK_OR_WHY(ncclCommWindowDeregister(world.comms[0], NULL));
	/* This one is left for the destroy to free. */
	OK_OR_WHY(ncclCommWindowRegister(world.comms[0], memory, 100, &window, NCCL_WIN_DEFAULT));
	world_close(&world);
}

Test(api, what_needs_symmetric_memory_is_refused_and_harms_nothing)
{
	ncclResult_t (*create)(ncclComm_t comm, const void *requirements, void *out);
	struct world world;

	world_open(&world, 2, SHARED);
	*(void **)&create = dlsym(RTLD_DEFAULT, "ncclDevCommCreate");
	cr_assert(create && create(world.comms[0], NULL, NULL) == ncclInvalidUsage);
	world_try(&world, &small_all_reduce, 1);
	world_close(&world);
}

Test(api, a_key_for_encryption_is_an_error)
{
	ncclEncryptionConfig_t config = NCCL_ENCRYPTION_CONFIG_INITIALIZER;

	OK_OR_WHY(ncclSetEncryption(&config));
	config.mode = NCCL_ENCRYPTION_MODE_PSK;
	config.psk = "a key that has at least thirty-two bytes";
	cr_assert_eq(ncclSetEncryption(&config), ncclInvalidUsage);
	cr_assert(strstr(ncclGetLastError(NULL), "cannot encrypt"));
	config.mode = 2;
	cr_assert_eq(ncclSetEncryption(&config), ncclInvalidArgument);
	cr_assert_eq(ncclSetEncryption(&(ncclEncryptionConfig_t){ 0 }), ncclInvalidArgument);
}

Test(api, nccl_comm_id_replaces_the_unique_id_and_can_be_used_again)
{
	set_loopback_comm_id();
	for (int round = 0; round < 2; round++) {
		struct world world = { .ranks = 3 };

		OK_OR_WHY(ncclGroupStart());
		/* Rank 0 opens the root's listener, and comes last so that the others must wait. */
		for (int rank = 2; rank >= 0; rank--)
			OK_OR_WHY(ncclCommInitRank(&world.comms[rank], 3, (ncclUniqueId){ { 0 } },
						   rank));
		OK_OR_WHY(ncclGroupEnd());
		world_try(&world, &small_all_reduce, 1);
		world_close(&world);
	}
}
