/* Reading traces, for `weft top`, `weft stats` and `weft why`. */
#ifndef WEFT_TOOLS_TRACE_H
#define WEFT_TOOLS_TRACE_H

#include <stdio.h>

#include "base/trace.h"
#include "tools/weft/cli.h"

#define TRACE_LONG_MS 500 /* a shorter wait may be any job's */

/* A copy of a trace, whose texts are printable and whose kinds and counts are in range. */
struct trace {
	union weft_trace_page *pages;
	size_t count; /* of pages, the head included */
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
/* Add the trace that is open as fd, unless a later copy of it is there. Otherwise, say why not. */
bool traces_add(struct traces *traces, int fd, const char **why);
/*
 * From files and folders; with none, this user's on this host. Also dump each to `save`, if given.
 * Returns a status.
 */
int traces_load(struct traces *traces, char *const *paths, int count, const char *save);
void traces_free(struct traces *traces);
/* The same connection in an earlier reading; if it is new, itself. */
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
/* Whether its owner still has it. */
bool trace_is_open(const struct trace *trace, const struct weft_trace_conn *conn);
/* The oldest request, if its owner was waiting when last seen; or NULL. */
const struct weft_trace_open *trace_oldest(const struct weft_trace_conn *conn);
/* Bytes a second; a count that has started again gives 0. */
double trace_rate(uint64_t before, uint64_t after, double seconds);
/* The launcher's, or else that in its widest communicator; or -1. */
int trace_rank_of(const struct trace *trace);
/* Such as "a send of 8 bytes (tag 1), for the peer to post its receive". */
struct trace_text trace_describe_request(const struct weft_trace_open *open);
struct trace_text trace_describe_call(const struct weft_trace_call *call);
/* The collective of that number, or with 0 the last call; NULL if it is not in the ring. */
const struct weft_trace_call *trace_find_call(const struct weft_trace_comm *comm, uint64_t number);

/* operations.c */
void trace_print_operations(const struct trace *trace);

/* table.c: at most so many lines. */
void trace_print_table(const struct traces *traces, const struct traces *earlier, bool lanes,
		       size_t lines);

/* prometheus.c */
void trace_print_metrics(const struct traces *traces);

/* blame.c */
/* In the order in which they explain a wait. */
enum trace_cause {
	TRACE_STOPPED,
	TRACE_DEAD,
	TRACE_CUT_OFF,
	TRACE_DISAGREES,
	TRACE_FAILED,
	TRACE_ABORTED,
	TRACE_ABSENT,
	TRACE_LATE,
	TRACE_UNSEEN,
	TRACE_DEADLOCK,
	TRACE_NO_CAUSE
};

/* A rank of a communicator of the library; or a process that has none, as under NCCL. */
struct trace_party {
	const struct trace *trace;          /* NULL if others name it, but its trace is not there */
	const struct weft_trace_comm *comm; /* or NULL */
	const char *host;
	int pid, rank;
	uint32_t id; /* of its communicator */

	enum trace_cause cause;
	const struct weft_trace_conn *cut; /* a connection of it or to it that has no path */
	const struct weft_trace_call *own_call, *usual_call; /* where it disagrees */
	size_t victims;
	bool current; /* it or one of them still lives */

	/* On its shortest way to a culprit. */
	struct trace_party *culprit, *next;
	const struct weft_trace_conn *conn; /* on which it waits for the next, or NULL */
	size_t distance;
};

/* Follow who waits for whom. Returns all parties, for the caller to free; NULL without memory. */
struct trace_party *trace_blame(const struct traces *traces, size_t *count);

#endif
