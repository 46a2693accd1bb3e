/* The text of an error belongs to its communicator, also where ranks are threads of one process. */
#include <pthread.h>
#include <string.h>

#include "tests/library/world.h"

TestSuite(error_text, .init = library_setup);

static struct world first, second;

static bool has(const char *text, const char *part)
{
	return strstr(text, part) != NULL;
}

static void on_another_thread(void *(*body)(void *unused))
{
	pthread_t thread;

	cr_assert_eq(pthread_create(&thread, NULL, body, NULL), 0);
	pthread_join(thread, NULL);
}

/* Fail both ranks of a world, by a send of `count` elements and a receive of one more. */
static void mismatch(struct world *world, size_t count)
{
	static char buffers[2][256];

	OK_OR_WHY(ncclGroupStart());
	OK_OR_WHY(ncclSend(buffers[0], count, ncclChar, 1, world->comms[0], NULL));
	OK_OR_WHY(ncclRecv(buffers[1], count + 1, ncclChar, 0, world->comms[1], NULL));
	MUST(ncclGroupEnd() == ncclInvalidUsage);
}

/* Log a warning that fails no communicator. */
static void pass_bad_root(ncclComm_t comm, int root)
{
	char byte;

	MUST(ncclBcast(&byte, 1, ncclChar, root, comm, NULL) == ncclInvalidArgument);
}

Test(error_text, each_communicator_keeps_the_text_of_its_own_failure)
{
	world_open(&first, 2, SHARED);
	world_open(&second, 2, SHARED);
	mismatch(&first, 11);
	mismatch(&second, 77);
	for (int rank = 0; rank < 2; rank++) {
		cr_assert(has(ncclGetLastError(first.comms[rank]), "with 11 bytes"));
		cr_assert(has(ncclGetLastError(second.comms[rank]), "with 77 bytes"));
	}
	world_close(&first);
	world_close(&second);
}

static void *pass_root_88(void *unused)
{
	pass_bad_root(first.comms[1], 88);
	return unused;
}

Test(error_text, a_handle_gives_this_threads_text_and_null_gives_the_last_of_the_process)
{
	world_open(&first, 2, SHARED);
	pass_bad_root(first.comms[0], 55);
	on_another_thread(pass_root_88);
	cr_assert(has(ncclGetLastError(first.comms[0]), "no rank 55 "));
	cr_assert(has(ncclGetLastError(NULL), "no rank 88 "));
	world_close(&first);
	cr_assert(has(ncclGetLastError(first.comms[0]), "no rank 88 "));
}

static void *fail_first_and_then_warn(void *unused)
{
	mismatch(&first, 11);
	pass_bad_root(second.comms[1], 88);
	return unused;
}

/* Open both worlds, and stop the first while a group that has a call on each is open. */
static void cut_off_group(void *(*stop_first)(void *unused))
{
	char byte = 0;

	world_open(&first, 2, SHARED);
	world_open(&second, 2, SHARED);
	OK_OR_WHY(ncclGroupStart());
	OK_OR_WHY(ncclBcast(&byte, 1, ncclChar, 0, first.comms[1], NULL));
	OK_OR_WHY(ncclBcast(&byte, 1, ncclChar, 1, second.comms[0], NULL));
	on_another_thread(stop_first);
	cr_assert_eq(ncclGroupEnd(), ncclInvalidUsage);
}

/* The first communicator fails while the group is open, and an unrelated warning follows. */
Test(error_text, a_group_passes_on_the_text_of_the_communicator_that_failed)
{
	cut_off_group(fail_first_and_then_warn);
	cr_assert(has(ncclGetLastError(second.comms[0]), "with 11 bytes"));
	cr_assert_not(has(ncclGetLastError(second.comms[0]), "no rank 88 "));
	world_close(&first);
	world_close(&second);
}

static void *revoke_first(void *unused)
{
	OK_OR_WHY(ncclCommRevoke(first.comms[1], 0));
	return unused;
}

/* A non-blocking caller has only the asynchronous error to tell it that its call was cut off. */
static void check_other_communicator_of_group_fails(void *(*stop_first)(void *unused))
{
	ncclResult_t state;

	cut_off_group(stop_first);
	OK_OR_WHY(ncclCommGetAsyncError(second.comms[0], &state));
	cr_assert_eq(state, ncclInvalidUsage);
	world_close(&first);
	world_close(&second);
}

Test(error_text, a_failure_in_a_group_shows_in_the_async_error_of_its_other_communicators)
{
	check_other_communicator_of_group_fails(fail_first_and_then_warn);
}

Test(error_text, a_revoke_in_a_group_shows_in_the_async_error_of_its_other_communicators)
{
	check_other_communicator_of_group_fails(revoke_first);
}
