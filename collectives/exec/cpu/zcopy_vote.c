/*
 * The best plan on one host depends on whether all ranks' buffers can be read without a copy, and
 * all ranks must choose alike. So now and then they vote, in a one-byte all-reduce that runs beside
 * a long call. The outcome holds for the calls that follow, since programs keep to their buffers.
 */
#include "collectives/exec/cpu/executor.h"
#include "collectives/exec/cpu/run.h"

#define VOTE_INTERVAL 64 /* long calls; the first votes come after 1, 2, 4 and so on */

static bool buffers_are_in_heap(const struct weft_call *call)
{
	struct weft_heap_place unused;

	return weft_heap_find(call->input, 1, &unused) && weft_heap_find(call->output, 1, &unused);
}

static bool is_due(uint64_t long_calls)
{
	bool is_power_of_two = (long_calls & (long_calls - 1)) == 0;

	return is_power_of_two || long_calls % VOTE_INTERVAL == 0;
}

bool weft_zcopy_vote_open_if_due(const struct weft_call *call)
{
	struct weft_comm *comm = call->comm;
	struct weft_zcopy_vote *vote = &comm->cpu->zcopy_vote;

	if (comm->graph.hosts > 1 || !weft_zcopy_affects_choice(call->signature.collective) ||
	    vote->open)
		return false;
	vote->long_calls++;
	if (!is_due(vote->long_calls))
		return false;
	vote->value = buffers_are_in_heap(call) ? 1 : 0;
	vote->call = (struct weft_call){
		.comm = comm,
		.signature = { .count = 1,
			       .collective = WEFT_ALL_REDUCE,
			       .type = WEFT_UINT8,
			       .algorithm = WEFT_DOUBLING },
		.input = (const char *)&vote->value,
		.output = (char *)&vote->value,
		.reduction = { .type = WEFT_UINT8, .op = WEFT_MINIMUM },
	};
	vote->open = true;
	return true;
}

void weft_zcopy_vote_close(struct weft_zcopy_vote *vote)
{
	vote->all_capable = vote->value != 0;
	vote->open = false;
}

bool weft_cpu_is_zcopy_capable(const struct weft_comm *comm)
{
	return comm->cpu->zcopy_vote.all_capable;
}
