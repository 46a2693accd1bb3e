/* What the parts of `weft why` share. */
#ifndef WEFT_TOOLS_WHY_H
#define WEFT_TOOLS_WHY_H

#include "tools/weft/trace/trace.h"

/* Sort an array, which may be empty and NULL. */
#define WHY_SORT(array, count, compare)                                                            \
	((count) ? qsort(array, count, sizeof(*(array)), compare) : (void)0)
#define WHY_ORDER(a, b) (((a) > (b)) - ((a) < (b)))

/* A rank of a communicator, the library's or NCCL's. */
struct trace_member {
	const struct trace *trace;
	const struct weft_trace_comm *comm;
	/* If its calls differ from those of the others: the first that does, and theirs. */
	const struct weft_trace_call *own_call, *usual_call;
	/* A rank that holds it up, as it disagrees or, under NCCL, has yet to make its call. */
	const struct trace_member *awaited;
	/* Under NCCL: a rank that waits for it, if it holds any up. */
	const struct trace_member *waiter;
};

/* One run of a job: processes that belong together, and were alive at one time. */
struct trace_job {
	struct traces traces; /* a part of all that were read, which it does not own */
	const char *name;     /* or empty */
	int64_t started_at;
	int64_t seen_at; /* when a process was last known to be alive */
	size_t living;
	/* Its members are in the order of their communicators, and then of their ranks. */
	struct trace_member *members;
	size_t member_count;
};

/* jobs.c */
/* Sort the traces into jobs, the oldest first. Returns NULL if there is no memory. */
struct trace_job *trace_find_jobs(struct traces *traces, size_t *count);
/* Whether any of its processes has that name, or the name of one of that job's steps. */
bool trace_job_is_named(const struct trace_job *job, const char *name);

/* members.c */
/* List a job's members, which the caller frees, and compare their calls. False without memory. */
bool trace_find_members(struct trace_job *job);
/* Returns the end of the members of first's communicator. */
struct trace_member *trace_members_end(const struct trace_job *job, struct trace_member *first);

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
	TRACE_MISSING,
	TRACE_ABSENT,
	TRACE_LATE,
	TRACE_UNSEEN,
	TRACE_UNDELIVERED,
	TRACE_DEADLOCK,
	TRACE_NO_CAUSE
};

/*
 * A party is a rank of one of the library's communicators. Any other process is one party, since
 * under NCCL it is not known for which communicator it waits.
 */
struct trace_party {
	/* It is NULL if other parties name this party, but its trace is missing. */
	const struct trace *trace;
	const struct weft_trace_comm *comm; /* or NULL */
	const char *host;
	int pid, rank;
	uint32_t id; /* its communicator's id */

	enum trace_cause cause;
	/* A connection from or to it that has no path, or for TRACE_UNDELIVERED delivers nothing.
	 */
	const struct weft_trace_conn *cut;
	const struct trace_member *lagging; /* its rank that is behind or disagrees, or NULL */
	uint32_t region;                    /* for TRACE_UNREGISTERED, the region that is awaited */
	size_t victims;
	uint32_t longest_ms; /* of its victims' waits */

	/*
	 * The party's culprit, and the next party on the shortest chain of waits to that culprit.
	 */
	struct trace_party *culprit, *next;
	const struct weft_trace_conn *conn; /* the connection on which it waits, or NULL */
	const struct trace_member *ahead;   /* its rank that has made a call in vain, or NULL */
	size_t distance;
};

/*
 * Follow who waits for whom. Returns all parties, which the caller frees, or NULL if there is no
 * memory.
 */
struct trace_party *trace_blame(const struct trace_job *job, size_t *count);
/* Returns what the party said when it failed, or NULL if it has not failed. */
const char *trace_failure_of(const struct trace_party *party);

/* report.c */
struct trace_finding {
	const char *cause, *cure;
	const char *host, *rail;           /* NULL unless known */
	const char *peer_host, *peer_rail; /* the other end, if either of two may be at fault */
	int rank, pid;                     /* -1 and 0 unless known */
	uint32_t id;                       /* of a communicator, or 0 */
	size_t holds_up;
	double slowdown; /* how many times longer the job takes for it, or 0 if that is not known */
	char verdict[400], evidence[1024];
};

struct trace_report {
	const struct traces *all;
	const struct trace_job *job;
	json_object *list; /* NULL for text */
	size_t found;      /* in this job */
};

/* Returns whether it was printed as text. Only a job's first findings are. */
bool trace_report_add(struct trace_report *report, const struct trace_finding *finding);
void trace_report_end(const struct trace_report *report);
/* Name a process, as in "rank 3 (pid 77 on node1)". */
struct trace_text trace_name_process(const struct trace *trace);

/* The functions that report on a job return false if there is no memory. */

/* culprits.c: who holds the job up. On a bad network only a long wait is any rank's fault. */
bool trace_report_culprits(struct trace_report *report, bool has_bad_links);
/* links.c: the links that are down, slow or faulty. */
bool trace_report_links(struct trace_report *report);
/* stragglers.c: the ranks that slow the job. */
bool trace_report_stragglers(struct trace_report *report);
/* notes.c: print what may matter in a job that has no finding. */
void trace_print_notes(const struct trace_job *job);

#endif
