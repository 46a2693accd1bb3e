/*
 * A job whose ranks are forked processes, on the hosts of tests/faults/lan.h. Each rank counts as a
 * host of its own, so all of its data crosses the network. A rank may use MUST(), which ends it.
 */
#ifndef WEFT_TESTS_HOSTS_RANKS_H
#define WEFT_TESTS_HOSTS_RANKS_H

#include <nccl.h>

#include "tests/faults/lan.h"
#include "tests/support/env.h"

#define MAX_RANKS 256

/* What the test and its ranks share. */
struct board {
	int count;
	_Atomic bool has_id;
	ncclUniqueId id;
	_Atomic int released;       /* the last step that the ranks may pass */
	_Atomic uint64_t marked_at; /* when a test's event happened, if it sets this */
	struct rank_report {
		pid_t pid;
		_Atomic int step; /* the last that it has reached */
		/* The first call that has failed under CALL(). The rank has then exited. */
		ncclResult_t result;
		uint64_t failed_at;
		char error[1024];
		/* For a rank's own use. */
		ncclUniqueId id;
		char handle[HANDLE_BYTES];
		_Atomic bool has_handle;
		uint64_t figure;
	} of[MAX_RANKS];
};

extern struct board *board;
extern int rank;        /* in a rank: its number */
extern ncclComm_t comm; /* in a rank: what join() has made */

typedef void rank_body(void);

/* Make the board. This comes before ranks_fork(), and may come again once all ranks have ended. */
void ranks_prepare(int count);
/*
 * Fork one rank in the present namespace. It exits normally when its body returns. It may take the
 * number of one that has ended.
 */
void ranks_fork(int number, rank_body *body);
/* Prepare, and fork all ranks: the even ones on the near host and the odd ones on the far host. */
void ranks_start(int count, rank_body *body);

/* Wait until a rank, or every rank, has reached the step. */
void rank_await(int number, int step);
void ranks_await(int step);
/* Let the ranks pass all steps up to this one. */
void ranks_release(int step);

enum rank_end {
	RANK_RUNS,
	RANK_SUCCEEDED,
	RANK_GOT_ERROR, /* from a call under CALL() */
	RANK_BROKE,     /* It has failed a check, crashed or been killed. */
};

/* Find out how a rank has ended, without waiting. */
enum rank_end rank_poll(int number);
enum rank_end rank_await_end(int number);
/* End a rank with SIGKILL, and set marked_at. */
void rank_kill(int number);
/* Wait for a rank to succeed. */
void rank_finish(int number);
void ranks_finish(void);
/* Wait for a rank to get an error whose ncclGetLastError() has all of the given strings. */
#define RANK_FAILS_WITH(number, ...) rank_fails_with(number, (const char *[]){ __VA_ARGS__, NULL })
void rank_fails_with(int number, const char *const *facts);

/* Get what a rank has printed. The text lasts until the next call. */
const char *rank_log(int number);
/* Print every rank's log, to explain a failure. */
void ranks_show(void);
/* Whether a communicator's trace says that the rank has long waited for that other one. */
bool rank_is_traced_awaiting(int number, int awaited);

uint64_t largest_figure(void);
/* Set WEFT_CONNECT_TIMEOUT and WEFT_RETRY_TIMEOUT for the ranks that are forked from now on. */
void set_timeouts(const char *seconds);

/* Only a rank calls the rest. */

/* Make a call of the library. If it fails, report that and exit at once. */
#define CALL(call) check_result(call)
void check_result(ncclResult_t result);
/* Reach a step, and go on. */
void reach(int step);
/* Reach a step, and wait until it is released. */
void pause_at(int step);
/* Get the job's id, which rank 0 makes. */
ncclUniqueId share_id(void);
/* Make `comm`. */
void join(void);
/* These calls check their results. */
void all_reduce(ncclComm_t on, size_t count);
void broadcast(ncclComm_t on, int root, size_t bytes, uint64_t seed);
/* A whole small job: join, one all-reduce, and destroy. */
void run_small_job(void);
/* Count the set-up messages of this rank's open communicators. */
uint64_t setup_msgs_sent(void);

#endif
