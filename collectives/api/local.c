/*
 * Calls that need no other rank: empty collectives, those of a single rank, and sends to oneself.
 */
#include "collectives/api/api.h"

static bool is_with_self(const struct weft_call *call, enum weft_collective send_or_receive)
{
	return call->signature.collective == send_or_receive && call->peer == call->comm->rank;
}

/*
 * Run the call if it is local, and return whether it is done. On a GPU a local call is only marked
 * as such, since it must go on its stream in order with the other calls.
 */
static bool try_to_run(struct weft_call *call)
{
	const char *input = call->input;
	char *output = call->output;

	if (weft_call_is_p2p(call))
		return false;
	if (!call->signature.count)
		return true;
	if (call->comm->graph.ranks == 1)
		call->is_local = true;
	if (!call->is_local)
		return false;
	if (input == output && !call->bias && !call->reduction.scales && !call->launch_event)
		return true;
	if (call->comm->gpu)
		return false;
	weft_reduce(&call->reduction, &(struct weft_fused){ .sources = &input,
							    .destinations = &output,
							    .source_count = 1,
							    .destination_count = 1,
							    .input = 0,
							    .last = true,
							    .bias = call->bias,
							    .count = call->signature.count });
	return true;
}

/* The send becomes a local copy, and the receive empty. */
static int join_self_send(struct weft_call *send, struct weft_call *recv)
{
	if (weft_call_count_bytes(recv) != weft_call_count_bytes(send))
		return weft_refuse(EPERM, "rank %d sends itself %zu bytes, and receives %zu",
				   send->comm->rank, weft_call_count_bytes(send),
				   weft_call_count_bytes(recv));
	send->signature.collective = WEFT_BROADCAST;
	send->output = recv->output;
	send->is_local = true;
	recv->signature = (struct weft_signature){ .collective = WEFT_ALL_REDUCE, .count = 0 };
	return 0;
}

/* Match all of one communicator's sends to itself, from the first on, with its receives. */
static int match_self_sends(struct weft_call *first, struct weft_call *calls, size_t count)
{
	const struct weft_comm *comm = first->comm;
	struct weft_call *recv = calls, *end = calls + count;
	int err = 0;

	for (struct weft_call *send = first; !err && send < end; send++) {
		if (send->comm != comm || !is_with_self(send, WEFT_SEND))
			continue;
		while (recv < end && !(recv->comm == comm && is_with_self(recv, WEFT_RECEIVE)))
			recv++;
		if (recv == end)
			return weft_refuse(
				EPERM, "rank %d sends to itself with no receive in the same group",
				comm->rank);
		err = join_self_send(send, recv);
	}
	return err;
}

static void swap_calls(struct weft_call *a, struct weft_call *b)
{
	struct weft_call saved = *a;

	*a = *b;
	*b = saved;
}

int weft_calls_run_local(struct weft_call *calls, size_t *count)
{
	size_t remaining = 0;

	for (size_t i = 0; i < *count; i++) {
		int err = 0;

		if (is_with_self(&calls[i], WEFT_SEND))
			err = match_self_sends(&calls[i], calls, *count);
		if (err)
			return err;
	}
	for (size_t i = 0; i < *count; i++) {
		if (is_with_self(&calls[i], WEFT_RECEIVE))
			return weft_refuse(
				EPERM,
				"rank %d receives from itself with no send in the same group",
				calls[i].comm->rank);
		if (try_to_run(&calls[i]))
			continue;
		if (remaining != i)
			swap_calls(&calls[remaining], &calls[i]);
		remaining++;
	}
	*count = remaining;
	return 0;
}
