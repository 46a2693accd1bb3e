/*
 * Finding the ranks that slow a running job. Such a rank is waited for, and itself waits little. So
 * its lag is the share of recent time for which others have waited for it, less the share for which
 * it has waited for anything. No two hosts' clocks are compared.
 */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "tools/weft/why/why.h"

#define LEAST_LAG 0.2
#define LEAST_SAMPLES 16
#define GREATEST_SLOWDOWN 100
#define COUNT_RANGE 0x8000 /* of the count in a sample */

/* How a lag is known, from the surest way to the least. */
enum lag_source {
	LAG_NONE,
	LAG_IN_CALLS,   /* The ranks time their calls or kernels. */
	LAG_ON_NETWORK, /* Only the waits of their connections are known. */
	LAG_OF_CALLS,   /* It makes its calls later than the ranks of its host. */
};

struct lag {
	enum lag_source source;
	double others, own; /* shares of the time */
	const struct weft_trace_comm *comm;
	size_t waiters;
	/* On the network, the most that any connection has waited for this process. */
	double awaited;
	bool holds_senders_up;
	bool is_timed;
};

struct keyed_trace {
	uint64_t key;
	size_t index;
};

static double share_of(const struct trace *trace, uint64_t recent)
{
	double window = trace_window_ns(trace);

	return window ? WEFT_MIN(trace_recent(trace, recent) / window, 1) : 0;
}

static double repeated_share(const struct trace *trace, uint64_t recent)
{
	double ns = trace_repeated_ns(trace, recent);

	return ns < TRACE_LONG_MS * WEFT_MSEC ? 0 : ns / WEFT_MAX(trace_window_ns(trace), ns);
}

static double own_share(const struct trace *trace, enum weft_wait_kind kind)
{
	return share_of(trace, trace->pages->header.waited[kind].recent);
}

static void offer(struct lag *lag, enum lag_source source, const struct weft_trace_comm *comm,
		  double others, double own)
{
	if (lag->source && (lag->source < source || lag->others - lag->own >= others - own))
		return;
	lag->source = source;
	lag->comm = comm;
	lag->others = others;
	lag->own = own;
}

static struct lag *lag_of(struct lag *lags, const struct trace_job *job, const struct trace *trace)
{
	return &lags[trace - job->traces.items];
}

static bool is_active(const struct trace_member *member)
{
	return member->trace->condition == WEFT_RUNNING && !member->comm->entry.closed;
}

static double timed_share(const struct trace_member *member)
{
	return repeated_share(member->trace, member->comm->wait_ns.recent);
}

static int by_timed_share(const void *left, const void *right)
{
	double a = timed_share(left), b = timed_share(right);

	return WHY_ORDER(a, b);
}

/* The ranks are reordered. What the others wait is taken from the middle one. */
static void compare_timed(const struct trace_job *job, struct trace_member *ranks, size_t count,
			  struct lag *lags)
{
	const struct trace_member *usual = &ranks[count / 2];

	WHY_SORT(ranks, count, by_timed_share);
	for (const struct trace_member *member = ranks; member < usual; member++) {
		double own = own_share(member->trace, WEFT_WAITS_IN_CALLS);

		if (timed_share(usual) - own >= LEAST_LAG)
			offer(lag_of(lags, job, member->trace), LAG_IN_CALLS, member->comm,
			      share_of(usual->trace, usual->comm->wait_ns.recent), own);
	}
}

/* Whether, at that tick, half of the others had made a call that this rank was not about to make.
 */
static bool is_late(const struct trace_member *member, const struct trace_member *ranks,
		    size_t count, int64_t tick)
{
	uint16_t own = weft_trace_sample(member->comm, tick);
	size_t ahead = 0;

	for (size_t i = 0; own & 1 && i < count; i++) {
		unsigned lead = ((weft_trace_sample(ranks[i].comm, tick) >> 1) - (own >> 1)) &
				(COUNT_RANGE - 1);

		ahead += lead && lead < COUNT_RANGE / 2;
	}
	return ahead && 2 * ahead >= count - 1;
}

/* Returns the share of the ticks at which a rank was late, and in *repeated without its worst. */
static double late_share(const struct trace_member *member, const struct trace_member *ranks,
			 size_t count, int64_t from, int64_t to, double *repeated)
{
	int late = 0, in_a_row = 0, longest = 0;

	for (int64_t tick = from; tick <= to; tick++) {
		bool is_late_now = is_late(member, ranks, count, tick);

		if (!is_late_now || weft_trace_sample(member->comm, tick) !=
					    weft_trace_sample(member->comm, tick - 1))
			in_a_row = 0;
		late += is_late_now;
		in_a_row += is_late_now;
		longest = WEFT_MAX(longest, in_a_row);
	}
	*repeated = (double)(late - longest) / (double)(to - from + 1);
	return (double)late / (double)(to - from + 1);
}

/* The ranks are of one host, and so have one clock. */
static void compare_samples(const struct trace_job *job, const struct trace_member *ranks,
			    size_t count, struct lag *lags)
{
	int64_t from = 0, to = INT64_MAX;

	for (const struct trace_member *member = ranks; member < ranks + count; member++) {
		int64_t read_at = trace_time_of(member->trace) / WEFT_TRACE_SAMPLE_NS;

		from = WEFT_MAX(from, member->comm->first_called_at / WEFT_TRACE_SAMPLE_NS + 1);
		from = WEFT_MAX(from, read_at - WEFT_TRACE_SAMPLES + 2);
		to = WEFT_MIN(to, read_at);
	}
	for (size_t i = 0; count > 1 && to - from >= LEAST_SAMPLES && i < count; i++) {
		double repeated, late = late_share(&ranks[i], ranks, count, from, to, &repeated);
		/* While its connections wait, it is not what the job waits for. */
		double most = 1 - own_share(ranks[i].trace, WEFT_WAITS_ON_NETWORK);

		if (WEFT_MIN(repeated, most) >= LEAST_LAG)
			offer(lag_of(lags, job, ranks[i].trace), LAG_OF_CALLS, ranks[i].comm,
			      WEFT_MIN(late, most), 0);
	}
}

static int by_host(const void *left, const void *right)
{
	const struct trace_member *a = left, *b = right;

	return strcmp(a->trace->pages->header.host, b->trace->pages->header.host);
}

static void compare_by_host(const struct trace_job *job, struct trace_member *ranks, size_t count,
			    struct lag *lags)
{
	WHY_SORT(ranks, count, by_host);
	for (size_t first = 0, end = 0; first < count; first = end) {
		while (end < count && !by_host(&ranks[first], &ranks[end]))
			end++;
		compare_samples(job, &ranks[first], end - first, lags);
	}
}

/* `ranks` is working space. */
static void compare_comm(const struct trace_job *job, const struct trace_member *first,
			 const struct trace_member *end, struct trace_member *ranks,
			 struct lag *lags)
{
	bool timed = true;
	size_t count = 0;

	for (const struct trace_member *member = first; member < end; member++) {
		struct lag *lag = lag_of(lags, job, member->trace);

		lag->is_timed |= member->comm->is_timed;
		lag->waiters = WEFT_MAX(lag->waiters, (size_t)WEFT_MAX(member->comm->ranks, 1) - 1);
		if (!is_active(member) || member->comm->has_graphs ||
		    !(member->comm->is_timed || member->comm->called_at))
			continue;
		timed &= member->comm->is_timed;
		ranks[count++] = *member;
	}
	if (timed)
		compare_timed(job, ranks, count, lags);
	else
		compare_by_host(job, ranks, count, lags);
}

static int by_key(const void *left, const void *right)
{
	const struct keyed_trace *a = left, *b = right;

	return WHY_ORDER(a->key, b->key);
}

static void note_conn(const struct trace_job *job, const struct trace *trace,
		      const struct weft_trace_conn *conn, const struct keyed_trace *keys,
		      struct lag *lags)
{
	const struct keyed_trace key = { .key = trace_process_key(conn->peer_host,
								  conn->peer_pid) };
	const struct keyed_trace *peer =
		bsearch(&key, keys, job->traces.count, sizeof(key), by_key);
	double share = repeated_share(trace, conn->call_ns.recent), own;
	struct lag *lag;

	if (!peer || conn->one_sided || !trace_is_open(trace, conn))
		return;
	lag = &lags[peer->index];
	own = own_share(&job->traces.items[peer->index], WEFT_WAITS_ON_NETWORK);
	lag->holds_senders_up |= conn->sender && share >= LEAST_LAG / 2;
	if (share - own >= LEAST_LAG)
		lag->awaited = WEFT_MAX(lag->awaited, share_of(trace, conn->call_ns.recent));
}

/*
 * NCCL posts a receive as soon as a call is made, which may be long before the GPU needs the data.
 * A rank that is only later in calling would then seem slow. So a rank that waits too counts only
 * if a sender has had data ready for it.
 */
static void compare_conns(const struct trace_job *job, struct keyed_trace *keys, struct lag *lags)
{
	const union weft_trace_page *page;
	const struct trace *trace;

	for (size_t i = 0; i < job->traces.count; i++) {
		const struct weft_trace_header *header = &job->traces.items[i].pages->header;

		keys[i] = (struct keyed_trace){ trace_process_key(header->host, header->pid), i };
	}
	WHY_SORT(keys, job->traces.count, by_key);
	TRACE_EACH(trace, &job->traces)
		TRACE_EACH_PAGE(page, trace, WEFT_TRACE_CONN)
			note_conn(job, trace, &page->conn, keys, lags);
	TRACE_EACH(trace, &job->traces) {
		struct lag *lag = lag_of(lags, job, trace);
		double own = own_share(trace, WEFT_WAITS_ON_NETWORK);

		if (lag->awaited && !lag->is_timed && trace->condition == WEFT_RUNNING &&
		    (lag->holds_senders_up || own < lag->awaited / 2))
			offer(lag, LAG_ON_NETWORK, NULL, lag->awaited, own);
	}
}

static void report_lag(struct trace_report *report, const struct trace *trace,
		       const struct lag *lag)
{
	struct trace_finding finding = {
		.cause = "slow_rank",
		.cure = "Look at its load, its input, and the clocks of its CPU and GPU",
		.host = trace->pages->header.host,
		.rank = trace_rank_of(trace),
		.pid = trace->pages->header.pid,
		.id = lag->comm ? lag->comm->id : 0,
		.holds_up = lag->waiters ? lag->waiters : report->job->living - 1,
		.slowdown = 1 / WEFT_MAX(1 - (lag->others - lag->own), 1.0 / GREATEST_SLOWDOWN),
	};

	weft_text_append(finding.verdict, sizeof(finding.verdict),
			 "%s is slow, and makes the job take %s%.1f times as long",
			 trace_name_process(trace).text,
			 lag->source == LAG_IN_CALLS ? "" : "up to ", finding.slowdown);
	if (lag->source == LAG_OF_CALLS)
		weft_text_append(finding.evidence, sizeof(finding.evidence),
				 "For %.0f%% of the time it has yet to make a call that the other "
				 "ranks of its host have made",
				 100 * lag->others);
	else
		weft_text_append(finding.evidence, sizeof(finding.evidence),
				 lag->source == LAG_IN_CALLS
					 ? "The other ranks wait in their calls for %.0f%% of the "
					   "time, and it for %.0f%%"
					 : "A peer waits for its calls for %.0f%% of the time, and "
					   "it waits for the network for %.0f%%",
				 100 * lag->others, 100 * lag->own);
	trace_report_add(report, &finding);
}

bool trace_report_stragglers(struct trace_report *report)
{
	const struct trace_job *job = report->job;
	struct trace_member *ranks = calloc(job->member_count + 1, sizeof(*ranks)), *first, *end;
	struct keyed_trace *keys = calloc(job->traces.count, sizeof(*keys));
	struct lag *lags = calloc(job->traces.count, sizeof(*lags));
	bool good = ranks && keys && lags;

	for (first = job->members; good && first < job->members + job->member_count; first = end) {
		end = trace_members_end(job, first);
		compare_comm(job, first, end, ranks, lags);
	}
	if (good)
		compare_conns(job, keys, lags);
	for (size_t i = 0; good && i < job->traces.count; i++)
		if (lags[i].source)
			report_lag(report, &job->traces.items[i], &lags[i]);
	free(lags);
	free(keys);
	free(ranks);
	return good;
}
