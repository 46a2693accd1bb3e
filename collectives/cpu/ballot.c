/*
 * The best plan on one host depends on whether all ranks' buffers can be lent, and all must choose
 * alike. So now and then they vote, in a tiny all-reduce that runs beside a long call. The outcome
 * holds for the calls that follow, since programs keep to their buffers.
 */
#include "collectives/cpu/task.h"

#define VOTE_EVERY 64 /* long calls; and before that after 1, 2, 4 and so on */

static bool can_lend(const struct weft_call *call)
{
	struct weft_file_place unused;

	return weft_heap_find(call->input, 1, &unused) && weft_heap_find(call->output, 1, &unused);
}

bool weft_ballot_consider(const struct weft_call *call)
{
	struct weft_comm *comm = call->comm;
	struct weft_ballot *ballot = &comm->ballot;

	if (comm->graph.hosts > 1 || !weft_zcopy_affects_choice(call->signature.collective) ||
	    ballot->open)
		return false;
	ballot->long_calls++;
	if (ballot->long_calls % VOTE_EVERY && ballot->long_calls & (ballot->long_calls - 1))
		return false;
	ballot->vote = can_lend(call);
	ballot->call =
		(struct weft_call){ comm,
				    { 1, .collective = WEFT_ALL_REDUCE, .type = WEFT_UINT8,
				      .algorithm = WEFT_DOUBLING },
				    (const char *)&ballot->vote,
				    .output = (char *)&ballot->vote,
				    .reduction = { .type = WEFT_UINT8, .op = WEFT_MINIMUM } };
	return ballot->open = true;
}

void weft_ballot_count(struct weft_comm *comm)
{
	comm->all_lend = comm->ballot.vote;
	comm->ballot.open = false;
}
