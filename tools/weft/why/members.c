/* The ranks of each communicator, and how their calls compare. */
#include <stdlib.h>

#include "base/clock.h"
#include "collectives/plans/plan.h"
#include "reduce/reduce.h"
#include "tools/weft/why/why.h"

/* The oldest calls of a ring may be overwritten while it is read. */
#define COMPARED_CALLS (WEFT_TRACE_CALLS - 8)

static int by_comm_and_rank(const void *left, const void *right)
{
	const struct trace_member *a = left, *b = right;

	if (a->comm->id != b->comm->id)
		return WHY_ORDER(a->comm->id, b->comm->id);
	return WHY_ORDER(a->comm->rank, b->comm->rank);
}

struct trace_member *trace_members_end(const struct trace_job *job, struct trace_member *first)
{
	struct trace_member *end = first;

	while (end < job->members + job->member_count && end->comm->id == first->comm->id)
		end++;
	return end;
}

static uint64_t bytes_of(const struct weft_trace_call *call)
{
	return call->count * weft_type_size(call->type % WEFT_TYPES);
}

/* NCCL only moves the bytes of a collective that does not reduce, so their types may differ. */
static bool is_same_call(const struct weft_trace_call *a, const struct weft_trace_call *b)
{
	if (a->root != b->root || a->collective != b->collective || a->op != b->op)
		return false;
	if (a->op == WEFT_TRACE_UNKNOWN_OP && !weft_collective_reduces(a->collective))
		return bytes_of(a) == bytes_of(b);
	return a->count == b->count && a->type == b->type;
}

/*
 * Returns the call that most ranks made as that collective, if most agree, or else any rank's. This
 * is the Boyer-Moore vote. *margin is how many more ranks made that call than others.
 */
static const struct weft_trace_call *vote(const struct trace_member *first,
					  const struct trace_member *end, uint64_t number,
					  long *margin)
{
	const struct weft_trace_call *usual = NULL, *call;

	*margin = 0;
	for (const struct trace_member *member = first; member < end; member++) {
		call = trace_find_call(member->comm, number);
		if (call && !*margin)
			usual = call;
		if (call)
			*margin += is_same_call(usual, call) ? 1 : -1;
	}
	*margin = 0;
	for (const struct trace_member *member = first; usual && member < end; member++) {
		call = trace_find_call(member->comm, number);
		if (call)
			*margin += is_same_call(usual, call) ? 1 : -1;
	}
	return usual;
}

/* Whether a rank made, in place of another's call, the one that the other rank made next. */
static bool has_skipped(const struct weft_trace_call *call, const struct trace_member *other)
{
	const struct weft_trace_call *next = trace_find_call(other->comm, call->number + 1);

	return next && is_same_call(call, next);
}

/* With no majority, a rank that has skipped a call is at fault, and failing that both sides are. */
static void mark_both_sides(struct trace_member *first, struct trace_member *end,
			    const struct weft_trace_call *one)
{
	struct trace_member *sides[2] = { NULL, NULL };
	const struct weft_trace_call *calls[2];

	for (struct trace_member *member = end; member-- > first;) {
		const struct weft_trace_call *call = trace_find_call(member->comm, one->number);

		if (call) {
			sides[is_same_call(call, one)] = member;
			calls[is_same_call(call, one)] = call;
		}
	}
	for (int side = 0; side < 2 && sides[0] && sides[1]; side++) {
		if (has_skipped(calls[side], sides[!side]) ||
		    !has_skipped(calls[!side], sides[side])) {
			sides[side]->own_call = calls[side];
			sides[side]->usual_call = calls[!side];
		}
	}
}

/* Mark the ranks that disagree on the first collective on which any do. Returns one, or NULL. */
static const struct trace_member *mark_disagreement(struct trace_member *first,
						    struct trace_member *end, uint64_t latest)
{
	for (uint64_t age = WEFT_MIN(latest, COMPARED_CALLS); age; age--) {
		long margin;
		const struct weft_trace_call *usual = vote(first, end, latest - age + 1, &margin);
		const struct trace_member *odd = NULL;

		if (usual && margin <= 0)
			mark_both_sides(first, end, usual);
		for (struct trace_member *member = first; usual && member < end; member++) {
			const struct weft_trace_call *call =
				trace_find_call(member->comm, usual->number);

			if (margin > 0 && call && !is_same_call(usual, call)) {
				member->own_call = call;
				member->usual_call = usual;
			}
			odd = member->own_call ? member : odd;
		}
		if (odd)
			return odd;
	}
	return NULL;
}

static bool is_quiet(const struct trace_member *member)
{
	return trace_time_of(member->trace) - member->comm->called_at >=
	       (int64_t)(TRACE_LONG_MS * WEFT_MSEC);
}

/* A small broadcast or reduce can end on some ranks before others have begun it. */
static bool needs(const struct trace_member *ahead, const struct trace_member *behind)
{
	const struct weft_trace_comm *comm = ahead->comm;

	for (uint64_t number = comm->collectives; number > behind->comm->collectives; number--) {
		const struct weft_trace_call *call = trace_find_call(comm, number);

		if (!call || !weft_collective_has_root(call->collective) ||
		    call->root ==
			    (call->collective == WEFT_BROADCAST ? behind->comm->rank : comm->rank))
			return true;
	}
	return false;
}

/* Ranks are read at slightly different times, so only those that have long made no call count. */
static void mark_laggards(struct trace_member *first, struct trace_member *end)
{
	struct trace_member *front = first, *rear = first, *member;

	for (member = first; member < end; member++) {
		front = member->comm->collectives > front->comm->collectives ? member : front;
		rear = member->comm->collectives < rear->comm->collectives ? member : rear;
	}
	if (!is_quiet(front) || !is_quiet(rear))
		return;
	for (member = first; member < end; member++) {
		if (member->comm->collectives == rear->comm->collectives && is_quiet(member) &&
		    needs(front, member))
			member->waiter = front;
		if (is_quiet(member) && needs(member, rear))
			member->awaited = rear;
	}
}

/* The library checks its own calls, so they are compared here only once it has failed. */
static void compare_calls(struct trace_member *first, struct trace_member *end)
{
	bool of_nccl = first->comm->of_nccl, failed = false;
	const struct trace_member *odd;
	uint64_t latest = 0;

	for (const struct trace_member *member = first; member < end; member++) {
		if (member->comm->has_graphs)
			return;
		failed |= member->comm->entry.failed && member->comm->blamed < 0;
		latest = WEFT_MAX(latest, member->comm->collectives);
	}
	odd = of_nccl || failed ? mark_disagreement(first, end, latest) : NULL;
	for (struct trace_member *member = first; odd && member < end; member++)
		if (!member->own_call && (of_nccl || member->comm->entry.failed))
			member->awaited = odd;
	if (of_nccl && !odd)
		mark_laggards(first, end);
}

bool trace_find_members(struct trace_job *job)
{
	const union weft_trace_page *page;
	struct trace_member *first, *end;
	const struct trace *trace;

	job->members = calloc(trace_count_pages(&job->traces) + 1, sizeof(*job->members));
	if (!job->members)
		return false;
	TRACE_EACH(trace, &job->traces)
		TRACE_EACH_PAGE(page, trace, WEFT_TRACE_COMM)
			if (page->comm.id)
				job->members[job->member_count++] =
					(struct trace_member){ trace, .comm = &page->comm };
	WHY_SORT(job->members, job->member_count, by_comm_and_rank);
	for (first = job->members; first < job->members + job->member_count; first = end) {
		end = trace_members_end(job, first);
		compare_calls(first, end);
	}
	return true;
}
