/* A call: one collective, send, receive or one-sided call, as it is queued and run. */
#ifndef WEFT_COLLECTIVES_COMM_CALL_H
#define WEFT_COLLECTIVES_COMM_CALL_H

#include <assert.h>
#include <string.h>

#include "collectives/plans/blocks.h"
#include "reduce/reduce.h"

/* What all ranks must agree on about a collective. Ranks hash, send and compare its bytes. */
struct weft_signature {
	uint64_t count;
	union {
		struct {
			int32_t root : 24;       /* unless the algorithm is WEFT_MSCCL */
			uint32_t max_blocks : 8; /* on a GPU, as tuned; 0 for no limit */
		};
		struct {
			int32_t schedule : 24; /* with WEFT_MSCCL: the index of the schedule */
		};
	};
	uint8_t collective, type;
	uint8_t op : 4;       /* as ncclRedOp_t, with one value for every PreMulSum */
	uint8_t protocol : 4; /* on a GPU */
	uint8_t algorithm : 4;
	/*
	 * On the CPU this is the call's channel set. On a GPU it is its index in its group, up to
	 * 3.
	 */
	uint8_t group_slot : 4;
};

static_assert(sizeof(struct weft_signature) == 16, "it has no padding, and is on the wire");

/* What the application allows one call. All ranks give the same. A field of 0 sets no limit. */
struct weft_call_limits {
	uint8_t algorithms; /* a bit for each enum weft_algorithm */
	uint8_t protocols;  /* a bit for each enum weft_protocol */
	uint8_t max_blocks;
};

/* What only a put, a signal or a wait has. A signal is a put of no bytes. */
struct weft_one_sided {
	uint64_t amount; /* of bytes to put, or of signals to wait for */
	uint64_t from_offset, to_offset;
	uint32_t from_window, to_window; /* their numbers */
	uint32_t signal;                 /* among those of all contexts */
	bool is_wait;
	/* If the target's window is mapped: its guard. The call's output is then the address. */
	struct weft_window_guard *guard;
};

struct weft_call {
	struct weft_comm *comm;
	struct weft_signature signature;
	int peer; /* unless it is a collective */
	const char *input, *bias;
	char *output;
	union {
		struct weft_reduction reduction;
		struct weft_one_sided one_sided; /* Such a call has no signature. */
	};
	struct weft_call_limits limits;
	bool is_local; /* It needs no other rank. */

	/* weft_call_log_append() sets hash and number. */
	uint64_t hash;   /* which every message of the call carries */
	uint64_t number; /* of a collective, counted from 1; 0 for a send or a receive */

	/* Only the GPU executor uses these fields. */
	void *stream;
	void *launch_event; /* the application's, to record once the kernel has begun; or NULL */
	const void *scalar; /* a PreMulSum's, if the kernel is to read it from GPU memory */
	struct weft_program *program;
	struct weft_slicing slicing;
	uint8_t nic_buffers; /* a bit for each enum weft_buffer that is worth sending in place */
};

static inline bool weft_call_is_p2p(const struct weft_call *call)
{
	return weft_collective_is_p2p(call->signature.collective);
}

static inline bool weft_call_is_send(const struct weft_call *call)
{
	return call->signature.collective == WEFT_SEND;
}

/* The size of the call's count of elements. */
static inline size_t weft_call_count_bytes(const struct weft_call *call)
{
	return call->signature.count * weft_type_size(call->signature.type);
}

/* A call that only moves data is known by its bytes, as in NCCL, so ranks may differ in its type.
 */
static inline struct weft_signature weft_signature_to_match(struct weft_signature signature)
{
	if (!weft_collective_reduces(signature.collective)) {
		signature.count *=
			weft_type_size(signature.type % WEFT_TYPES); /* It may be from the wire. */
		signature.type = 0;
	}
	return signature;
}

static inline bool weft_signatures_match(const struct weft_signature *a,
					 const struct weft_signature *b)
{
	struct weft_signature left = weft_signature_to_match(*a),
			      right = weft_signature_to_match(*b);

	return !memcmp((const char *)&left, (const char *)&right, sizeof(left));
}

/* What tells apart the plans of one collective and algorithm. A plan keeps it as its root. */
static inline int weft_signature_plan_key(const struct weft_signature *signature)
{
	return signature->algorithm == WEFT_MSCCL ? signature->schedule : signature->root;
}

static inline bool weft_signature_matches_plan(const struct weft_signature *signature,
					       const struct weft_plan *plan)
{
	return plan->collective == signature->collective &&
	       plan->algorithm == signature->algorithm &&
	       plan->root == weft_signature_plan_key(signature);
}

#endif
