/*
 * A plan is one rank's part in a collective, for any size. It has workers that run side by side.
 * Each runs its steps in order, once for every slice of the data. A step waits for its FIFOs,
 * reduces its sources into its destinations, and signals.
 *
 * A step names the buffers by chunk. For all-reduce, broadcast and reduce a slice is one stretch of
 * the data, cut into the plan's chunks. For the rest, and for imported plans, a chunk is a fixed
 * part of the buffer and a slice is the same stretch of each; a step can then span chunks only if
 * one slice is all.
 */
#ifndef WEFT_COLLECTIVES_PLAN_H
#define WEFT_COLLECTIVES_PLAN_H

#include "collectives/plans/graph.h"

#define WEFT_FIFO_SLOTS 8
#define WEFT_FIFO_DEPTH 4 /* messages that a plan may count on sending before one is read */
/* The least that a slot holds, but for the all-pairs plans. */
#define WEFT_PLAN_SLOT ((size_t)64 << 10)
/* Lending costs a wait for the reader, and over a network a message. Shorter ones are copied. */
#define WEFT_ZCOPY_MIN_SHM (8 * WEFT_KIB)
#define WEFT_ZCOPY_MIN_NET (256 * WEFT_KIB)
#define WEFT_PLAN_WORKERS 64
#define WEFT_PLAN_CHANNELS                                                                         \
	(3 * WEFT_MAX_ROUTES)                /* FIFOs each way between two ranks, for one traffic */
#define WEFT_COLLNET_CHANNEL WEFT_MAX_ROUTES /* the first of CollNet's to and from the switch */

enum weft_collective {
	WEFT_ALL_REDUCE,
	WEFT_BROADCAST,
	WEFT_REDUCE,
	WEFT_ALL_GATHER, /* from here on a chunk is a rank's share */
	WEFT_REDUCE_SCATTER,
	WEFT_ALL_TO_ALL,
	WEFT_GATHER,
	WEFT_SCATTER,
	WEFT_COLLECTIVES,
	WEFT_SEND = WEFT_COLLECTIVES,
	WEFT_RECEIVE,
};

/*
 * Whether the call's count is one rank's share, so that its larger buffer has a share for each
 * rank. Otherwise the count is the whole buffer. This is also true of a send and a receive.
 */
static inline bool weft_count_is_per_rank(enum weft_collective collective)
{
	return collective > WEFT_REDUCE;
}

static inline bool weft_collective_is_p2p(enum weft_collective collective)
{
	return collective >= WEFT_SEND;
}

/* Whether the call names one other rank: a root, or the peer of a send or a receive. */
static inline bool weft_collective_has_root(enum weft_collective collective)
{
	return collective == WEFT_BROADCAST || collective == WEFT_REDUCE ||
	       collective >= WEFT_GATHER;
}

/* Whether it is one of the five collectives that NCCL's tuners and Weft's tuning tables know. */
static inline bool weft_collective_is_tunable(enum weft_collective collective)
{
	return collective <= WEFT_REDUCE_SCATTER;
}

static inline bool weft_collective_reduces(enum weft_collective collective)
{
	return collective == WEFT_ALL_REDUCE || collective == WEFT_REDUCE ||
	       collective == WEFT_REDUCE_SCATTER;
}

enum weft_algorithm {
	WEFT_RING,
	WEFT_TREE,      /* two binary trees, each with half of the data */
	WEFT_HALVING,   /* recursive halving, then doubling */
	WEFT_DOUBLING,  /* recursive doubling of the whole */
	WEFT_DIRECT,    /* every share goes straight to its rank, and is reduced in rank order */
	WEFT_ONE_SHOT,  /* the same with no shares: every rank reduces the whole */
	WEFT_TWO_LEVEL, /* direct within each host, and rings between them */
	WEFT_COLLNET,   /* through a switch that reduces */
	WEFT_ALGORITHMS,
	WEFT_MSCCL = WEFT_ALGORITHMS
};

/* Whether a GPU can run the algorithm with the Simple protocol alone. */
static inline bool weft_algorithm_is_simple_only(enum weft_algorithm algorithm)
{
	return algorithm == WEFT_COLLNET || algorithm == WEFT_MSCCL;
}

/* Plans of one kind of traffic share their FIFOs. */
enum weft_traffic {
	WEFT_TRAFFIC_NEIGHBOURS,
	WEFT_TRAFFIC_ALL_PAIRS,
	WEFT_TRAFFIC_ROUTES, /* a lane for each of the shape's routes */
	WEFT_TRAFFIC_MSCCL,  /* imported, and so counting on all of WEFT_FIFO_SLOTS */
	WEFT_TRAFFIC_COLLNET,
	WEFT_TRAFFICS
};

extern const char *const weft_collective_names[WEFT_RECEIVE + 1];
extern const char *const weft_algorithm_names[WEFT_MSCCL + 1];

struct weft_operand {
	enum {
		WEFT_INPUT,
		WEFT_OUTPUT,
		WEFT_SCRATCH, /* the library's */
		WEFT_PEER
	} kind;
	int index; /* a chunk, or the rank at the other end of a FIFO */
	int channel;
};

struct weft_step {
	struct weft_operand
		*operands; /* the sources, and then the destinations, the output first */
	int sources, destinations;
	int chunk, chunk_count; /* what it carries: so many chunks from that one */
	bool ends_reduction;    /* it completes the reduction */

	/* In an imported plan. */
	bool awaited; /* by another worker */
	int after_worker,
		after_step;   /* that it waits for in the same slice; the worker is -1 for none */
	int xml_id, xml_line; /* in its file */
	int sequence;         /* in an order of all ranks' steps that the checker found to work */
};

struct weft_worker {
	struct weft_step *steps;
	int count;
	int stripe; /* it takes the slices whose number is this, modulo the plan's stripes */
};

struct weft_plan {
	enum weft_collective collective;
	enum weft_algorithm algorithm;
	enum weft_traffic traffic;
	int root;
	int chunks, max_step_chunks, stripes;
	int chunks_per_count; /* chunks to a count; 0 if a slice is one stretch */
	int scratch_chunks;
	int max_operands;
	int max_workers; /* on any rank, so that all can cut the data alike */
	bool has_scratch;
	/* Whether a step's home stays as it is until what was sent from there has been read. */
	bool zcopy_safe, zcopy_safe_in_place;
	struct weft_worker workers[WEFT_PLAN_WORKERS + 1]; /* the last is spare */
	int worker_count;
	int build_worker, build_channel; /* that are being built */
	bool out_of_memory;
};

/* The operand in the caller's buffers that has the step's result afterwards, or NULL. */
static inline const struct weft_operand *weft_step_local_result(const struct weft_step *step)
{
	if (step->sources == 1 && step->operands->kind != WEFT_PEER)
		return step->operands;
	return step->destinations && step->operands[step->sources].kind != WEFT_PEER
		       ? &step->operands[step->sources]
		       : NULL;
}

static inline bool weft_channel_is_collnet(enum weft_traffic traffic, int lane)
{
	return traffic == WEFT_TRAFFIC_COLLNET && lane >= WEFT_COLLNET_CHANNEL;
}

/* algorithms.c */
bool weft_algorithm_supports(enum weft_algorithm algorithm, enum weft_collective collective,
			     const struct weft_graph *graph);
/* As weft_plan_make(), but with no relays. */
struct weft_plan *weft_plan_make_unrelayed(enum weft_collective collective,
					   enum weft_algorithm algorithm,
					   const struct weft_graph *graph, int rank, int root);
/* For a rank by itself: from the input to the output. */
struct weft_plan *weft_plan_make_single_rank(void);

/* collnet.c. The rank after the last is the switch, whose plan only the checker runs. */
void weft_plan_collnet(struct weft_plan *plan, const struct weft_graph *graph, int rank);

/* relay.c */
/* For two ranks or more, and an algorithm that serves; a send's or a receive's root is its peer.
 * NULL without memory. */
struct weft_plan *weft_plan_make(enum weft_collective collective, enum weft_algorithm algorithm,
				 const struct weft_graph *graph, int rank, int root);
/* The rails of a FIFO between hosts; on a GPU, of one of its rings. */
struct weft_hop weft_plan_hop(const struct weft_graph *graph, enum weft_traffic traffic, int lane,
			      int ring, int from, int to);

/* build.c. After a failure to allocate, the rest do nothing. */
struct weft_plan *weft_plan_begin(enum weft_collective collective, enum weft_algorithm algorithm,
				  int root);
/* One that gets no step is left out. */
void weft_plan_add_worker(struct weft_plan *plan, int lane, int stripe);
/* Returns the step, until the next; or NULL. */
struct weft_step *weft_plan_add_step(struct weft_plan *plan, int chunk, int span, bool last);
/* To the last step, sources first. A FIFO to rank -1 is left out. */
void weft_plan_add_source(struct weft_plan *plan, int kind, int at);
void weft_plan_add_destination(struct weft_plan *plan, int kind, int at);
/* Returns the plan; or frees it and returns NULL, if there was no memory for all of it. */
struct weft_plan *weft_plan_finish(struct weft_plan *plan);
void weft_plan_free(struct weft_plan *plan);

/* choose.c */
struct weft_algo_query {
	enum weft_collective collective;
	size_t bytes;     /* of the count */
	unsigned allowed; /* a bit for each algorithm; where none of them fits, any may */
	bool deterministic, biased;
	bool collnet_capable; /* CollNet can do it */
	bool zcopy_capable;   /* every rank's buffers are thought to be, in host memory */
};

/* These have a choice of plans, and no rank is through with one before all have begun it. */
static inline bool weft_zcopy_affects_choice(enum weft_collective collective)
{
	return collective == WEFT_ALL_REDUCE || collective == WEFT_ALL_GATHER ||
	       collective == WEFT_REDUCE_SCATTER;
}

/*
 * Whether a long message for all other ranks is a bulletin: copied once, and lent to them. Lending
 * makes a call wait for its readers, and so this is only for calls that do anyway.
 */
static inline bool weft_uses_bcast_slots(const struct weft_graph *graph,
					 enum weft_collective collective)
{
	return graph->hosts == 1 && graph->ranks > 2 && !graph->on_gpu &&
	       (collective == WEFT_ALL_REDUCE || collective == WEFT_ALL_GATHER);
}

/* Each algorithm's time in microseconds, or -1 if it is not to be had. Returns the quickest. */
enum weft_algorithm weft_plan_choose(const struct weft_graph *graph,
				     const struct weft_algo_query *query,
				     double times[WEFT_ALGORITHMS]);

/* loads.c */
/* What a rank's or a host's rails carry, in units of the count. */
struct weft_loads {
	double sent[WEFT_MAX_HOST_RAILS], received[WEFT_MAX_HOST_RAILS];
	double crossing, relayed; /* of what it sends: to another rail, and to a relay */
};

/* Lay out so many hosts, whose ranks have those sites. Free the shape, even after false. */
bool weft_graph_init_uniform(struct weft_graph *graph, const struct weft_rank_topo *rank_topos,
			     int seats, int hosts, struct weft_graph_rules rules);
void weft_plan_add_loads(const struct weft_plan *plan, const struct weft_graph *graph, int rank,
			 struct weft_loads *loads);

/*
 * check.c: run the plans of all ranks on symbols, with FIFOs of so many slots. CollNet's are
 * followed by the switch's. Returns whether they finish with the right result; if not, why names
 * the rank and the step. Imported steps are given their turns, and must not race.
 */
bool weft_plans_check(struct weft_plan *const *plans, int ranks, bool in_place, int slots,
		      char *why, size_t size);

#endif
