/* Reading traces, for `weft top`, `weft stats` and `weft why`. */
#ifndef WEFT_TOOLS_TRACE_H
#define WEFT_TOOLS_TRACE_H

#include <stdio.h>

#include "base/trace.h"
#include "tools/weft/cli.h"

#define TRACE_LONG_MS 500 /* A shorter wait can occur in any healthy job. */

/* A dump in memory, whose texts are printable and whose kinds and counts are in range. */
struct trace {
	union weft_trace_page *pages;
	size_t count; /* pages, including the header */
	enum weft_process_state condition;
	uint64_t identity; /* It is the same in every reading of one trace. */
};

struct trace_host {
	char name[80];
	char failure[200]; /* why it could not be read, or empty */
};

struct traces {
	struct trace *items;
	size_t count, capacity;
	struct trace_host *hosts; /* those of a fleet, whether they have traces or not */
	size_t host_count;
};

#define TRACE_EACH(trace, traces)                                                                  \
	for ((trace) = (traces)->items; (trace) && (trace) < (traces)->items + (traces)->count;    \
	     (trace)++)
#define TRACE_EACH_PAGE(page, trace, of_kind)                                                      \
	for ((page) = (trace)->pages + 1; (page) < (trace)->pages + (trace)->count; (page)++)      \
		if ((page)->entry.kind == (of_kind))

#define TRACE_EACH_LINK(link, page, trace)                                                         \
	TRACE_EACH_PAGE(page, trace, WEFT_TRACE_LINKS)                                             \
		for ((link) = (page)->links.at;                                                    \
		     (link) < (page)->links.at + WEFT_TRACE_PAGE_LINKS && (link)->number;          \
		     (link)++)

/* files.c. Both return an exit status. */
/*
 * Add the traces in files and folders. With no paths, add this user's traces on this host, or for
 * root every user's.
 */
int traces_load(struct traces *traces, char *const *paths, int count);
int traces_save(const struct traces *traces, const char *folder);

/* load.c */
/* Add a trace, unless there is a later reading of it. Both return NULL, or why it is unusable. */
const char *traces_add_file(struct traces *traces, int fd);
const char *traces_add_dump(struct traces *traces, const void *data, size_t len);
/* List a host of a fleet. Unless failure is NULL, report that it could not be read. */
void traces_add_host(struct traces *traces, const char *name, const char *failure);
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
extern const char *const trace_frames[WEFT_FRAME_COUNTS], *const trace_wait_kinds[WEFT_WAIT_KINDS];

struct trace_text {
	char text[200];
};

struct trace_totals {
	uint64_t bytes, retries, failovers;
};

/* Returns the Unix time in nanoseconds at which the trace was read, by its own host's clock. */
static inline int64_t trace_time_of(const struct trace *trace)
{
	return trace->pages->header.dumped_at;
}

/* Returns the value that a sum's `recent` had at that time. */
static inline double trace_recent(const struct trace *trace, uint64_t recent)
{
	return weft_trace_recent(&trace->pages->header, recent, trace_time_of(trace));
}

/* Returns a recent wait less the process's longest, since one pause or hang makes nothing slow. */
static inline double trace_repeated_ns(const struct trace *trace, uint64_t recent)
{
	return trace_recent(trace, recent) - trace_recent(trace, trace->pages->header.longest_wait);
}

/* Returns the recent wait of a process that has waited all the while. */
static inline double trace_window_ns(const struct trace *trace)
{
	return weft_trace_window_ns(&trace->pages->header, trace_time_of(trace));
}

static inline double trace_seconds(const struct weft_trace_sum *ns)
{
	return (double)ns->total / 1e9;
}

size_t trace_count_pages(const struct traces *traces);
/* This host's name. The rest of the text is zeros. */
struct trace_text trace_own_host(void);
/* Returns a hash of a process's host and pid. */
uint64_t trace_process_key(const char *host, int pid);
/* Returns NULL if the trace has no link of that number. */
const struct weft_trace_link *trace_find_link(const struct trace *trace, uint32_t number);
/* Returns an open connection that should use the link and cannot, or NULL. */
const struct weft_trace_conn *trace_find_loser(const struct trace *trace,
					       const struct weft_trace_link *link);
bool trace_has_small_packets(const struct trace *trace, const struct weft_trace_link *link);
/* Whether the connection is up on its own rails, with all its lanes and with full-size packets. */
bool trace_is_healthy(const struct weft_trace_conn *conn);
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

/* table.c: print a frame of at most `lines` lines. That of a fleet names each row's host. */
void trace_print_table(const struct traces *traces, const struct traces *earlier, bool lanes,
		       size_t lines);

/* stats_json.c. The earlier reading gives the rates. */
void trace_print_json(const struct traces *traces, const struct traces *earlier, FILE *out);

/* prometheus.c */
void trace_print_metrics(const struct traces *traces, FILE *out);

#endif
