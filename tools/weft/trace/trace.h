/* Reading traces, for `weft top`, `weft stats` and `weft why`. */
#ifndef WEFT_TOOLS_TRACE_H
#define WEFT_TOOLS_TRACE_H

#include <stdio.h>

#include "base/trace.h"
#include "tools/weft/cli.h"

#define TRACE_LONG_MS 500 /* A shorter wait can occur in any healthy job. */

/* A copy of a trace, whose texts are printable and whose kinds and counts are in range. */
struct trace {
	union weft_trace_page *pages;
	size_t count; /* pages, including the header */
	enum weft_process_state condition;
	uint64_t read_at;
};

struct traces {
	struct trace *items;
	size_t count;
};

#define TRACE_EACH(trace, traces)                                                                  \
	for ((trace) = (traces)->items; (trace) && (trace) < (traces)->items + (traces)->count;    \
	     (trace)++)
#define TRACE_EACH_PAGE(page, trace, of_kind)                                                      \
	for ((page) = (trace)->pages + 1; (page) < (trace)->pages + (trace)->count; (page)++)      \
		if ((page)->entry.kind == (of_kind))

/* load.c */
/*
 * Add the trace that is open as fd, unless traces has a later copy of it. If the file is unusable,
 * this returns false with the reason in *why.
 */
bool traces_add(struct traces *traces, int fd, const char **why);
/*
 * Load traces from files and folders. With no paths, load this user's traces on this host. If
 * `save` names a folder, also dump each trace there. Returns an exit status.
 */
int traces_load(struct traces *traces, char *const *paths, int count, const char *save);
void traces_free(struct traces *traces);
/*
 * Returns the same connection in an earlier reading, or conn itself if it is new. *seconds is the
 * time between the readings.
 */
const struct weft_trace_conn *traces_find(const struct traces *earlier, const struct trace *trace,
					  const struct weft_trace_conn *conn, double *seconds);

/* words.c */
extern const char *const trace_conditions[WEFT_PROCESS_STATES];
extern const char *const trace_awaited[WEFT_AWAITED_KINDS], *const trace_strangers[WEFT_STRANGERS];
extern const char *const trace_frames[WEFT_FRAME_COUNTS];

struct trace_text {
	char text[200];
};

struct trace_totals {
	uint64_t bytes, retries, failovers;
};

struct trace_totals trace_totals_of(const struct weft_trace_conn *conn);
bool trace_is_used(const struct weft_trace_lane *lane);
const char *trace_state_of(const struct weft_trace_conn *conn);
/* Returns whether the connection's process is alive and has not closed it. */
bool trace_is_open(const struct trace *trace, const struct weft_trace_conn *conn);
/* Returns the oldest request if the connection's owner was waiting when last seen, or NULL. */
const struct weft_trace_open *trace_oldest(const struct weft_trace_conn *conn);
/* Returns the oldest request if it has waited for TRACE_LONG_MS, or NULL. */
const struct weft_trace_open *trace_long_wait(const struct weft_trace_conn *conn);
/* Returns the region that a one-sided operation waits for its target to register, or 0. */
uint32_t trace_awaited_region(const struct weft_trace_conn *conn,
			      const struct weft_trace_open *open);
/* Returns bytes a second. A counter that has restarted gives 0. */
double trace_rate(uint64_t before, uint64_t after, double seconds);
/* Returns the rank that the launcher gave, or else the rank in the widest communicator, or -1. */
int trace_rank_of(const struct trace *trace);
/* Describe a request, as in "a send of 8 bytes (tag 1) waits for the peer to post its receive". */
struct trace_text trace_describe_request(const struct weft_trace_conn *conn,
					 const struct weft_trace_open *open);
struct trace_text trace_describe_call(const struct weft_trace_call *call);
/*
 * Returns the collective of that number, or with 0 the last call. Returns NULL if the call is no
 * longer in the ring.
 */
const struct weft_trace_call *trace_find_call(const struct weft_trace_comm *comm, uint64_t number);

/* operations.c */
void trace_print_operations(const struct trace *trace);

/* table.c: print a frame of at most `lines` lines. */
void trace_print_table(const struct traces *traces, const struct traces *earlier, bool lanes,
		       size_t lines);

/* prometheus.c */
void trace_print_metrics(const struct traces *traces);

/* blame.c */
/* The causes are in order of priority: an earlier cause is tried first as the reason for a wait. */
enum trace_cause {
	TRACE_STOPPED,
	TRACE_DEAD,
	TRACE_CUT_OFF,
	TRACE_DISAGREES,
	TRACE_FAILED,
	TRACE_ABORTED,
	TRACE_UNREGISTERED,
	TRACE_ABSENT,
	TRACE_LATE,
	TRACE_UNSEEN,
	TRACE_DEADLOCK,
	TRACE_NO_CAUSE
};

/*
 * A party is a rank of one of the library's communicators. A process that has no communicator, as
 * under NCCL, is one party.
 */
struct trace_party {
	/* It is NULL if other parties name this party, but its trace is missing. */
	const struct trace *trace;
	const struct weft_trace_comm *comm; /* or NULL */
	const char *host;
	int pid, rank;
	uint32_t id; /* its communicator's id */

	enum trace_cause cause;
	const struct weft_trace_conn *cut; /* a connection with no path, from or to it */
	/* These are set if the cause is TRACE_DISAGREES. */
	const struct weft_trace_call *own_call, *usual_call;
	uint32_t region; /* for TRACE_UNREGISTERED, the region that is awaited */
	size_t victims;
	bool current; /* the party or one of its victims is still alive */

	/*
	 * The party's culprit, and the next party on the shortest chain of waits to that culprit.
	 */
	struct trace_party *culprit, *next;
	const struct weft_trace_conn *conn; /* the connection on which it waits, or NULL */
	size_t distance;
};

/*
 * Follow who waits for whom. Returns all parties, which the caller frees, or NULL if there is no
 * memory.
 */
struct trace_party *trace_blame(const struct traces *traces, size_t *count);

#endif
