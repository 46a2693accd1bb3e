/*
 * The counters of a process's connections, read from its trace (base/trace_format.h). Tests use
 * them to learn what happened, so that they do not depend on the wording of the log.
 *
 * Every function reads the trace afresh. The process may be running or stopped, but it must not
 * have exited. A lane's `up` and a connection's route are written by the service thread shortly
 * after the event, so wait for them with COUNTERS_AWAIT() or JOB_UNTIL().
 */
#ifndef WEFT_TESTS_COUNTERS_H
#define WEFT_TESTS_COUNTERS_H

#include <unistd.h>

#include "base/trace_format.h"
#include "tests/support/pair.h"

#define SELF 0 /* as a pid: this process */

/* Sleep until the condition holds, making no call to the plugin. */
#define COUNTERS_AWAIT(condition)                                                                  \
	UNTIL(condition)                                                                           \
	usleep(1000)

/*
 * Which connections are read. Closed connections are included, but a trace keeps only the 32 that
 * were closed last.
 */
enum which_conns {
	ALL_CONNS,
	SENDERS,
	RECEIVERS,
	NEWEST_SENDER,
	NEWEST_RECEIVER,
};

/* Sums over the chosen connections. */
struct counters {
	int conns;
	int open;    /* connections that their owner has not closed */
	int unfreed; /* connections that are open, or that the service thread has yet to free */
	int failed;  /* connections that have returned an error from a call */
	int routes[WEFT_TRACE_ROUTES]; /* open connections, by enum weft_trace_route */
	int failovers;                 /* times that a lane was lost */
	int retries;                   /* failed attempts to make a lane */
	int former_retries;            /* those of them on rails that their lanes are not on now */
	uint64_t bytes;                /* on all lanes, including former_bytes */
	uint64_t former_bytes;         /* carried on rails that their lanes have since left */

	/* These fields describe the whole process, whichever connections are chosen. */
	uint64_t library_calls; /* collectives, sends and receives that have begun */
	uint64_t strangers[WEFT_STRANGERS];
	uint64_t frames[WEFT_FRAME_COUNTS];
};

/*
 * Sums over some lanes of the chosen connections. A lane's counts are of its present rail.
 */
struct lane_counters {
	int count; /* lanes that have been opened at least once */
	int up;    /* lanes that are up now, in connections that are open */
	int used;  /* lanes that have carried data on their present rail */
	int failovers, retries;
	uint64_t bytes; /* on the present rail */
};

struct counters counters_of(pid_t pid, enum which_conns which);

/*
 * Sum the lanes that are now on a transport ("ib", "tcp", "dpdk") or on one rail of it ("ib/sim0",
 * "tcp/eth1"). "" means every lane. The control lane is a TCP lane.
 */
struct lane_counters lanes_on(pid_t pid, enum which_conns which, const char *where);

/*
 * Sum the lanes that have one number of net/wire/msg.h, such as WEFT_CTRL_LANE, on whatever rail.
 */
struct lane_counters lanes_numbered(pid_t pid, enum which_conns which, int number);

/*
 * Whether the chosen connections have a path, and their data takes exactly these rails. The rails
 * belong to one transport and are separated by spaces, as in "ib/a0 ib/a1". A transport's name
 * alone stands for any of its rails.
 */
bool runs_on(pid_t pid, enum which_conns which, const char *rails);

/* How many wrong checksums the process has counted against a rail, such as "eth0". */
uint64_t corruptions_on(pid_t pid, const char *rail);

/* Copy the trace's entry of the newest sender or receiver, which must exist. */
void newest_conn(pid_t pid, bool sender, struct weft_trace_conn *conn);

typedef int comm_counter(const struct weft_trace_comm *comm, uint64_t arg);
/* Sum a function over the open communicators. A process that is exiting may have none. */
int sum_over_comms(pid_t pid, comm_counter *count, uint64_t arg);

#endif
