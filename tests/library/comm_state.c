/* The communicator's state machine by itself. No call of the API can make an illegal transition. */
#include <criterion/criterion.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>

#include "collectives/comm/state.h"

#define THREADS 4

static struct weft_comm_lifecycle lifecycle;

static enum weft_comm_state apply(enum weft_comm_event event)
{
	weft_comm_transition(&lifecycle, event, NULL);
	return lifecycle.state;
}

static enum weft_comm_state stop(enum weft_comm_event event, int err, const char *text)
{
	struct weft_comm_cause cause = { .err = err };

	snprintf(cause.warning, sizeof(cause.warning), "%s", text);
	weft_comm_transition(&lifecycle, event, &cause);
	return lifecycle.state;
}

Test(comm_state, the_first_error_and_its_text_outlast_every_later_event)
{
	cr_assert_eq(apply(WEFT_COMM_PEERS_KNOWN), WEFT_COMM_NEGOTIATING);
	cr_assert_eq(apply(WEFT_COMM_NEGOTIATED), WEFT_COMM_READY);
	cr_assert_eq(lifecycle.err, 0);
	cr_assert_eq(stop(WEFT_COMM_STOP, -ENOTCONN, "first"), WEFT_COMM_STOPPED);
	cr_assert_eq(stop(WEFT_COMM_STOP, -EPERM, "second"), WEFT_COMM_STOPPED);
	cr_assert_eq(apply(WEFT_COMM_FINALIZE), WEFT_COMM_STOPPED_FINALIZED);
	cr_assert_eq(stop(WEFT_COMM_ABORT, -ECANCELED, ""), WEFT_COMM_ABORTED);
	cr_assert_eq(lifecycle.err, -ENOTCONN);
	cr_assert_str_eq(lifecycle.cause.warning, "first");
}

Test(comm_state, one_that_is_revoked_while_joining_can_be_a_parent_once_it_knows_its_peers)
{
	cr_assert_not(weft_comm_state_can_be_parent(stop(WEFT_COMM_STOP, -ECANCELED, "")));
	cr_assert(weft_comm_state_can_be_parent(apply(WEFT_COMM_PEERS_KNOWN)));
	cr_assert_eq(apply(WEFT_COMM_NEGOTIATED), WEFT_COMM_STOPPED);
}

static pthread_barrier_t start;
static _Atomic int winners, winning_err;

static void *fail_with(void *arg)
{
	struct weft_comm_cause cause = { .err = *(const int *)arg };

	snprintf(cause.warning, sizeof(cause.warning), "%d", cause.err);
	pthread_barrier_wait(&start);
	if (!weft_comm_state_has_error(weft_comm_transition(&lifecycle, WEFT_COMM_STOP, &cause))) {
		winners++;
		winning_err = cause.err;
	}
	return NULL;
}

Test(comm_state, of_threads_that_fail_it_at_once_one_wins_with_its_own_text)
{
	pthread_t threads[THREADS];
	int errs[THREADS];
	char text[16];

	pthread_barrier_init(&start, NULL, THREADS);
	for (int i = 0; i < THREADS; i++) {
		errs[i] = -1 - i;
		cr_assert_eq(pthread_create(&threads[i], NULL, fail_with, &errs[i]), 0);
	}
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	snprintf(text, sizeof(text), "%d", winning_err);
	cr_assert_eq(winners, 1);
	cr_assert_eq(lifecycle.err, winning_err);
	cr_assert_str_eq(lifecycle.cause.warning, text);
}

/* A build with assertions aborts. Any other build leaves the state as it is. */
Test(comm_state, an_illegal_transition_is_caught, .signal = WEFT_ASSERTS ? SIGABRT : 0)
{
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
	cr_assert_eq(apply(WEFT_COMM_PEERS_KNOWN), WEFT_COMM_NEGOTIATING);
	cr_assert_eq(apply(WEFT_COMM_FINALIZE), WEFT_COMM_NEGOTIATING);
}
