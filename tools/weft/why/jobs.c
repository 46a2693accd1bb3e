/*
 * Telling jobs apart. Two processes are of one job if they share a name, a communicator or a
 * connection, and were alive at the same time. So a job that is started again is a new one.
 */
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "tools/weft/why/why.h"

/* Something that a trace has, and may share with others. */
struct tie {
	uint64_t key;
	int64_t from, to;
	size_t trace;
};

struct placed_trace {
	int64_t job_started_at;
	size_t job, index;
	struct trace trace;
};

/* A dead process of a release that kept no such time may have lived until it was read. */
static int64_t last_alive(const struct trace *trace)
{
	const struct weft_trace_header *header = &trace->pages->header;
	int64_t seen_at = header->seen_at;

	if (trace->condition != WEFT_DEAD || !seen_at)
		seen_at = trace_time_of(trace);
	return WEFT_MAX(seen_at, header->started_at);
}

static struct tie *list_ties(const struct trace *trace, size_t index, struct tie *next)
{
	const struct weft_trace_header *header = &trace->pages->header;
	struct tie tie = { 0, header->started_at, last_alive(trace), index };
	const union weft_trace_page *page;

	tie.key = weft_hash(~(uint64_t)header->uid, header->job, strlen(header->job));
	*next++ = tie;
	tie.key = trace_process_key(header->host, header->pid);
	*next++ = tie;
	TRACE_EACH_PAGE(page, trace, WEFT_TRACE_COMM) {
		tie.key = page->comm.id;
		if (tie.key)
			*next++ = tie;
	}
	TRACE_EACH_PAGE(page, trace, WEFT_TRACE_CONN) {
		tie.key = trace_process_key(page->conn.peer_host, page->conn.peer_pid);
		if (page->conn.peer_pid)
			*next++ = tie;
	}
	return next;
}

static int by_key_and_time(const void *left, const void *right)
{
	const struct tie *a = left, *b = right;

	return a->key != b->key ? WHY_ORDER(a->key, b->key) : WHY_ORDER(a->from, b->from);
}

/* The `job` fields form trees, whose roots are the jobs' oldest processes. */
static size_t root_of(struct placed_trace *placed, size_t at)
{
	while (placed[at].job != at)
		at = placed[at].job = placed[placed[at].job].job;
	return at;
}

static void join(struct placed_trace *placed, size_t a, size_t b)
{
	a = root_of(placed, a);
	b = root_of(placed, b);
	if (placed[a].job_started_at <= placed[b].job_started_at)
		placed[b].job = a;
	else
		placed[a].job = b;
}

static void join_tied(struct placed_trace *placed, struct tie *ties, size_t count)
{
	WHY_SORT(ties, count, by_key_and_time);
	for (size_t i = 1; i < count; i++) {
		if (ties[i].key != ties[i - 1].key || ties[i].from > ties[i - 1].to)
			continue;
		join(placed, ties[i].trace, ties[i - 1].trace);
		ties[i].to = WEFT_MAX(ties[i].to, ties[i - 1].to);
	}
}

static int by_job(const void *left, const void *right)
{
	const struct placed_trace *a = left, *b = right;

	if (a->job_started_at != b->job_started_at)
		return WHY_ORDER(a->job_started_at, b->job_started_at);
	return a->job != b->job ? WHY_ORDER(a->job, b->job) : WHY_ORDER(a->index, b->index);
}

static void add_to_job(struct trace_job *job, struct trace *trace)
{
	const struct weft_trace_header *header = &trace->pages->header;

	if (!job->traces.count++) {
		job->traces.items = trace;
		job->name = header->job;
	}
	job->seen_at = WEFT_MAX(job->seen_at, last_alive(trace));
	job->living += trace->condition != WEFT_DEAD;
}

static size_t place(struct traces *traces, struct placed_trace *placed, struct tie *ties,
		    struct trace_job *jobs)
{
	struct tie *end = ties;
	size_t count = 0;

	for (size_t i = 0; i < traces->count; i++) {
		const struct trace *trace = &traces->items[i];

		placed[i] = (struct placed_trace){ trace->pages->header.started_at, i, i, *trace };
		end = list_ties(trace, i, end);
	}
	join_tied(placed, ties, (size_t)(end - ties));
	for (size_t i = 0; i < traces->count; i++) {
		placed[i].job = root_of(placed, i);
		placed[i].job_started_at = placed[placed[i].job].job_started_at;
	}
	WHY_SORT(placed, traces->count, by_job);
	for (size_t i = 0; i < traces->count; i++) {
		if (!i || placed[i].job != placed[i - 1].job)
			jobs[count++].started_at = placed[i].job_started_at;
		traces->items[i] = placed[i].trace;
		add_to_job(&jobs[count - 1], &traces->items[i]);
	}
	return count;
}

struct trace_job *trace_find_jobs(struct traces *traces, size_t *count)
{
	struct placed_trace *placed = calloc(traces->count + 1, sizeof(*placed));
	struct trace_job *jobs = calloc(traces->count + 1, sizeof(*jobs));
	struct tie *ties = calloc(trace_count_pages(traces) + traces->count + 1, sizeof(*ties));

	if (placed && jobs && ties) {
		*count = place(traces, placed, ties, jobs);
	} else {
		free(jobs);
		jobs = NULL;
	}
	free(ties);
	free(placed);
	return jobs;
}

bool trace_job_is_named(const struct trace_job *job, const char *name)
{
	size_t len = strnlen(name, sizeof(job->traces.items->pages->header.job) - 1);
	const struct trace *trace;

	TRACE_EACH(trace, &job->traces) {
		const char *own = trace->pages->header.job;

		if (!strncmp(own, name, len) && (!own[len] || own[len] == '.'))
			return true;
	}
	return false;
}
