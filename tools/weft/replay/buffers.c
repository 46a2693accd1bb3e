/*
 * Placing a call's dummy buffers, so that they overlap and are aligned as the recorded ones were.
 */
#include "reduce/reduce.h"
#include "tools/weft/replay/script.h"

#define MAX_COUNT (UINT64_C(1) << 44)
#define MAX_BYTES (UINT64_C(1) << 56)
#define ALIGNMENT 256

/* The lengths of a call's buffers, and its size as nccl-tests counts it, in elements. */
struct extents {
	size_t send, recv, size;
};

static bool measure_lists(const struct weft_record *call, int first, size_t *extent, size_t *size)
{
	const size_t *counts = call->lists[first], *displacements = call->lists[first + 1];
	size_t total = 0;

	for (int64_t i = 0; i < call->items; i++) {
		if (!counts[i])
			continue;
		if (counts[i] > MAX_COUNT || displacements[i] > MAX_COUNT)
			return false;
		*extent = WEFT_MAX(*extent, displacements[i] + counts[i]);
		total += counts[i];
	}
	*size = WEFT_MAX(*size, total);
	return true;
}

static bool measure_call(const struct weft_record *call, const struct replay_member *member,
			 struct extents *out)
{
	size_t one = (size_t)call->count, all = one * (size_t)member->ranks;
	size_t at_root = call->root == member->rank ? all : 0;

	switch (call->kind) {
	case WEFT_RECORD_ALL_TO_ALL_V:
		return call->items == member->ranks &&
		       measure_lists(call, 0, &out->recv, &out->size) &&
		       measure_lists(call, 2, &out->send, &out->size);
	case WEFT_RECORD_ALL_GATHER_V:
		if (call->items != member->ranks)
			return false;
		out->send = ((const size_t *)call->lists[0])[member->rank];
		return measure_lists(call, 0, &out->recv, &out->size);
	case WEFT_RECORD_ALL_GATHER:
	case WEFT_RECORD_GATHER:
		*out = (struct extents){ one, call->kind == WEFT_RECORD_GATHER ? at_root : all,
					 all };
		break;
	case WEFT_RECORD_REDUCE_SCATTER:
	case WEFT_RECORD_SCATTER:
		*out = (struct extents){ call->kind == WEFT_RECORD_SCATTER ? at_root : all, one,
					 all };
		break;
	case WEFT_RECORD_ALL_TO_ALL:
		*out = (struct extents){ all, all, all };
		break;
	default:
		*out = (struct extents){ call->kind == WEFT_RECORD_RECV ? 0 : one,
					 call->kind == WEFT_RECORD_SEND ? 0 : one, one };
	}
	return one <= MAX_COUNT;
}

/*
 * Append a buffer to the step's range, misaligned by the same whole elements as the recorded one.
 * Returns its offset.
 */
static size_t add_buffer(struct replay_step *step, const void *recorded, size_t bytes)
{
	size_t element = weft_type_size(step->type);
	size_t at = step->buffer_bytes + (uintptr_t)recorded % ALIGNMENT / element * element;

	step->buffer_bytes = WEFT_ROUND_UP(at + bytes, ALIGNMENT);
	return at;
}

static void place_buffers(struct replay_step *step, const struct weft_record *call, size_t send,
			  size_t recv)
{
	/* A negative distance wraps to a huge one, which then overlaps nothing. */
	size_t ahead = (uintptr_t)call->recv - (uintptr_t)call->send, behind = -ahead;

	step->in_place = send && recv && (ahead < send || behind < recv);
	if (!step->in_place) {
		step->send_at = add_buffer(step, call->send, send);
		step->recv_at = add_buffer(step, call->recv, recv);
	} else if (ahead < send) {
		step->send_at = add_buffer(step, call->send, WEFT_MAX(send, ahead + recv));
		step->recv_at = step->send_at + ahead;
	} else {
		step->recv_at = add_buffer(step, call->recv, WEFT_MAX(recv, behind + send));
		step->send_at = step->recv_at + behind;
	}
	if (call->kind == WEFT_RECORD_WITH_BIAS)
		step->bias_at = add_buffer(step, call->bias, recv);
}

bool replay_place_buffers(struct replay_step *step, const struct weft_record *call)
{
	uint64_t ranks = (uint64_t)step->member->ranks;
	struct extents extents = { 0 };
	size_t size;

	if ((uint64_t)call->type >= WEFT_TYPES || (uint64_t)call->root >= ranks ||
	    (uint64_t)call->peer >= ranks || call->op < 0 ||
	    !measure_call(call, step->member, &extents))
		return false;
	step->type = (int)call->type;
	size = weft_type_size(step->type);
	step->bytes = extents.size * size;
	if (step->bytes > MAX_BYTES)
		return false;
	place_buffers(step, call, extents.send * size, extents.recv * size);
	return true;
}
