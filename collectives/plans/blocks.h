/*
 * How a plan runs on a GPU's blocks: the rings and slots of its links, and the slices of a call.
 * The GPU executor and its cost model both go by these functions.
 */
#ifndef WEFT_COLLECTIVES_PLANS_BLOCKS_H
#define WEFT_COLLECTIVES_PLANS_BLOCKS_H

#include "collectives/plans/plan.h"
#include "device/work.h"

#define WEFT_MAX_NET_RINGS 64 /* of one link. Each is a connection. */

struct weft_link_size {
	int rings;
	size_t slot_bytes;
};

struct weft_link_size weft_link_size(const struct weft_graph *graph, enum weft_protocol protocol,
				     enum weft_traffic traffic);
/* The same for the sends between two ranks. All such links have one size of slot. */
struct weft_link_size weft_p2p_link_size(const struct weft_graph *graph, bool crosses_network);

/* What the slices of a call depend on. The fields have the meanings of a plan's. */
struct weft_plan_outline {
	enum weft_collective collective;
	int chunks; /* of a slice, or 0 if a chunk is a fixed part of its buffer */
	int max_step_chunks, stripes, max_workers;
};

struct weft_plan_outline weft_plan_outline(const struct weft_plan *plan);

struct weft_slicing {
	size_t chunk_bytes; /* within one slice */
	uint64_t slices;
	int rings; /* The call has this many blocks for each worker. */
};

/*
 * Spread a call over at most so many blocks. `bytes` is all the data, or with fixed chunks one of
 * them. A plan gets at least a block for each worker.
 */
struct weft_slicing weft_slice(const struct weft_graph *graph, struct weft_plan_outline outline,
			       enum weft_protocol protocol, struct weft_link_size link, int blocks,
			       size_t bytes);

/*
 * Whether the short kernel beats the general one on a slice with such chunks, if a block moves so
 * many of them before it receives, or after.
 */
static inline bool weft_slice_is_short(enum weft_protocol protocol, size_t chunk_bytes,
				       size_t steps)
{
	return protocol == WEFT_LL || (chunk_bytes <= WEFT_SHORT_SLICE_MAX &&
				       chunk_bytes * steps <= 2 * (size_t)WEFT_SHORT_SLICE_MAX);
}

/* gpu_model.c */

struct weft_gpu_estimate {
	double microseconds;
	/* What the time would be if blocks copied infinitely fast. */
	double microseconds_without_blocks;
	enum weft_protocol protocol; /* the quickest */
	int blocks;
};

/* The algorithm must be able to run the call. For a send, `collective` is WEFT_SEND. */
struct weft_gpu_estimate weft_gpu_estimate(const struct weft_graph *graph,
					   enum weft_collective collective,
					   enum weft_algorithm algorithm, size_t bytes);

#endif
