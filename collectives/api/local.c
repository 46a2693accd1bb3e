/* Calls that need no other rank: empty collectives, those of one rank, and sends to oneself. */
#include "collectives/api/api.h"

static bool is_to_self(const struct weft_call *call, enum weft_collective kind)
{
	return call->signature.collective == kind && call->signature.root == call->comm->rank;
}

/* A GPU's is only marked, and goes on its stream with the rest. */
static bool is_done_here(struct weft_call *call)
{
	const char *input = call->input;
	char *output = call->output;

	if (weft_call_is_p2p(call))
		return false;
	call->alone |= call->comm->graph.ranks == 1;
	if (!call->signature.count ||
	    (call->alone && input == output && !call->bias && !call->reduction.scales))
		return true;
	if (!call->alone || call->comm->gpu)
		return false;
	weft_reduce(&call->reduction,
		    &(struct weft_fused){ &input, &output, 1, 1, 0, true, call->bias,
					  call->signature.count, false });
	return true;
}

/* Of a pair that has been matched, the send becomes a copy and the receive an empty collective. */
static int match(struct weft_call *send, struct weft_call *calls, size_t count)
{
	struct weft_call *recv = calls;

	while (recv < calls + count &&
	       !(recv->comm == send->comm && is_to_self(recv, WEFT_RECEIVE)))
		recv++;
	if (recv == calls + count)
		return weft_refuse(EPERM,
				   "rank %d sends to itself with no receive in the same group",
				   send->comm->rank);
	if (recv->signature.count != send->signature.count ||
	    recv->signature.type != send->signature.type)
		return weft_refuse(EPERM,
				   "rank %d sends itself %llu of %s, and receives %llu of %s",
				   send->comm->rank, (unsigned long long)send->signature.count,
				   weft_type_names[send->signature.type],
				   (unsigned long long)recv->signature.count,
				   weft_type_names[recv->signature.type]);
	send->signature.collective = WEFT_BROADCAST;
	send->output = recv->output;
	send->alone = true;
	recv->signature = (struct weft_signature){ 0 };
	return 0;
}

/* The rest keep their order, and come first. All stay in the array, since they hold communicators.
 */
int weft_calls_do_local(struct weft_call *calls, size_t *count)
{
	size_t rest = 0;
	int err = 0;

	for (size_t i = 0; i < *count && !err; i++)
		if (is_to_self(&calls[i], WEFT_SEND))
			err = match(&calls[i], calls, *count);
	for (size_t i = 0; i < *count && !err; i++) {
		if (is_to_self(&calls[i], WEFT_RECEIVE)) {
			err = weft_refuse(
				EPERM,
				"rank %d receives from itself with no send in the same group",
				calls[i].comm->rank);
		} else if (is_done_here(&calls[i])) {
			continue;
		} else if (rest++ != i) {
			struct weft_call done = calls[rest - 1];

			calls[rest - 1] = calls[i];
			calls[i] = done;
		}
	}
	*count = rest;
	return err;
}
