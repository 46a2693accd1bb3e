/*
 * Plans, the one form in which the CPU and the GPU run every algorithm.
 *
 * A plan is one rank's part in a collective, and does not depend on the size of the call. It has
 * workers that run side by side. The executor cuts the data into slices, and each worker runs its
 * steps in order once for every slice. A step waits for its FIFOs, reduces its sources into its
 * destinations, and signals its peers.
 *
 * A step addresses buffers in chunks, which have one of two meanings:
 *
 * - In the built-in all-reduce, broadcast and reduce, a slice is one contiguous range of the data,
 *   and is cut into the plan's chunks.
 * - In every other plan, a chunk is a fixed part of a buffer, such as one rank's share, and a slice
 *   is the same range of every chunk. The chunks of a slice are then not contiguous. A GPU gathers
 *   them under Simple; otherwise a step can carry several only if the whole call is one slice.
 *
 * Nothing in plans/ has global state, and a finished plan is only read.
 */
#ifndef WEFT_COLLECTIVES_PLAN_H
#define WEFT_COLLECTIVES_PLAN_H

#include "base/settings.h"
#include "collectives/plans/graph.h"

#define WEFT_FIFO_SLOTS 8
/* A built-in plan may rely on sending this many messages before its peer reads one. */
#define WEFT_FIFO_DEPTH 4
/* A FIFO's slot holds at least this many bytes, except under WEFT_TRAFFIC_ALL_PAIRS. */
#define WEFT_PLAN_SLOT ((size_t)64 << 10)
/*
 * Messages shorter than these limits are copied through a slot. A zero-copy send has to wait for
 * its reader, and over a network it also costs a message.
 */
#define WEFT_ZCOPY_MIN_SHM (8 * WEFT_KIB)
#define WEFT_ZCOPY_MIN_NET (128 * WEFT_KIB)
#define WEFT_PLAN_WORKERS 64

/*
 * A channel tells apart the FIFOs that one kind of traffic has from one rank to another. An
 * algorithm numbers its channels from 0, and relay.c adds two more ranges for relayed messages.
 */
#define WEFT_PLAN_CHANNELS (3 * WEFT_MAX_ROUTES)
/* From a sender to its relay. The algorithm's channel is added. */
#define WEFT_TO_RELAY_CHANNEL WEFT_MAX_ROUTES
/* From a relay to the receiver. A ring adds its route, and others the sender's local position. */
#define WEFT_FROM_RELAY_CHANNEL (2 * WEFT_MAX_ROUTES)
/* Between a CollNet head and the switch. The head's number is added. CollNet never relays. */
#define WEFT_COLLNET_CHANNEL WEFT_MAX_ROUTES

/* Recordings, traces and the predicates in this header depend on the order. */
enum weft_collective {
	WEFT_ALL_REDUCE,
	WEFT_BROADCAST,
	WEFT_REDUCE,
	WEFT_ALL_GATHER,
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
 * rank. Otherwise the count is the whole buffer. A send and a receive also return true.
 */
static inline bool weft_count_is_per_rank(enum weft_collective collective)
{
	return collective > WEFT_REDUCE;
}

static inline bool weft_collective_is_p2p(enum weft_collective collective)
{
	return collective >= WEFT_SEND;
}

/* Whether the call's input, or its output, has a share for each rank. */
static inline bool weft_input_has_all_shares(enum weft_collective collective)
{
	return collective == WEFT_REDUCE_SCATTER || collective == WEFT_ALL_TO_ALL ||
	       collective == WEFT_SCATTER;
}

static inline bool weft_output_has_all_shares(enum weft_collective collective)
{
	return collective == WEFT_ALL_GATHER || collective == WEFT_ALL_TO_ALL ||
	       collective == WEFT_GATHER;
}

/* Whether one whole buffer flows from a root to all ranks, or from all ranks to a root. */
static inline bool weft_collective_is_one_way(enum weft_collective collective)
{
	return collective == WEFT_BROADCAST || collective == WEFT_REDUCE;
}

/* Whether the call names one rank: a root, or the peer of a send or a receive. */
static inline bool weft_collective_has_root(enum weft_collective collective)
{
	return weft_collective_is_one_way(collective) || collective >= WEFT_GATHER;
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
	WEFT_TREE,      /* two binary trees, each with half of the data; or a single tree */
	WEFT_HALVING,   /* recursive halving, then recursive doubling */
	WEFT_DOUBLING,  /* recursive doubling of the whole buffer */
	WEFT_DIRECT,    /* every share goes straight to its rank, and is reduced in rank order */
	WEFT_ONE_SHOT,  /* every rank sends its whole input to all, and reduces in rank order */
	WEFT_TWO_LEVEL, /* direct within each host, and rings between hosts */
	WEFT_COLLNET,   /* through a network switch that reduces */
	WEFT_ALGORITHMS,
	WEFT_MSCCL = WEFT_ALGORITHMS /* imported from a file, and never the cost model's choice */
};

/* Whether a GPU can run the algorithm with the Simple protocol alone. */
static inline bool weft_algorithm_is_simple_only(enum weft_algorithm algorithm)
{
	return algorithm == WEFT_COLLNET || algorithm == WEFT_MSCCL;
}

/* n must be positive. */
static inline int weft_floor_log2(int n)
{
	return 31 - __builtin_clz((unsigned)n);
}

static inline int weft_ceil_log2(int n)
{
	return n > 1 ? weft_floor_log2(n - 1) + 1 : 0;
}

/* Plans with the same kind of traffic share their FIFOs. */
enum weft_traffic {
	WEFT_TRAFFIC_NEIGHBOURS, /* each rank talks to a few others */
	WEFT_TRAFFIC_ALL_PAIRS,  /* each rank talks to every other */
	WEFT_TRAFFIC_ROUTES,     /* rings, with a channel for each of the graph's routes */
	WEFT_TRAFFIC_MSCCL,      /* imported plans, which may rely on all WEFT_FIFO_SLOTS */
	WEFT_TRAFFIC_COLLNET,
	WEFT_TRAFFICS
};

extern const char *const weft_collective_names[WEFT_RECEIVE + 1];
extern const char *const weft_algorithm_names[WEFT_MSCCL + 1];

/* A source or a destination of a step: a chunk of a local buffer, or a FIFO. */
struct weft_operand {
	enum {
		WEFT_INPUT,
		WEFT_OUTPUT,
		WEFT_SCRATCH, /* a buffer of the library's own */
		WEFT_PEER
	} kind;
	int index;   /* the first chunk, or the rank at the other end of the FIFO */
	int channel; /* of the FIFO; below WEFT_PLAN_CHANNELS */
};

struct weft_step {
	/* The sources come first. Among the destinations, a local buffer precedes the FIFOs. */
	struct weft_operand *operands;
	int sources, destinations;
	/* The step carries chunk_count chunks, starting at `chunk`. */
	int chunk, chunk_count;
	/* The step's result includes every rank's input, so an average is divided here. */
	bool ends_reduction;

	/* Only in an imported plan does a step wait for another worker, within the same slice. */
	bool awaited;     /* another worker waits for this step */
	int after_worker; /* the worker that this step waits for, or -1 */
	int after_step;   /* the index of the step of after_worker that it waits for */
	int xml_id;       /* its number in the MSCCL file; in a built-in plan, its index */
	int xml_line;     /* its line in the MSCCL file, or 0 */
	/* Its place, from 1, in an order of all ranks' steps that the checker ran to the end. */
	int sequence;
};

struct weft_worker {
	struct weft_step *steps;
	int count;
	/* The worker takes the slices whose number modulo the plan's `stripes` has this value. */
	int stripe;
};

struct weft_plan {
	enum weft_collective collective;
	enum weft_algorithm algorithm;
	enum weft_traffic traffic;
	int root; /* or the peer of a send or a receive, or the number of an MSCCL schedule */
	int chunks;
	int max_step_chunks; /* the most chunks in one message */
	int chunk_stride;    /* between the chunks of one step in the input or the output */
	int stripes;
	/*
	 * The call's count is cut into this many chunks. It is 0 where each slice is cut instead.
	 */
	int chunks_per_count;
	int scratch_chunks;
	int max_operands; /* of any step */
	/* No rank's plan has more workers than this, so all ranks can cut the data alike. */
	int max_workers;
	/*
	 * Whether a peer may read a step's local result where it lies, because no later step
	 * overwrites it first. The two flags are for calls out of place and in place.
	 */
	bool zcopy_safe, zcopy_safe_in_place;
	/* The extra element lets a builder start a worker that then gets no step. */
	struct weft_worker workers[WEFT_PLAN_WORKERS + 1];
	int worker_count;

	int build_worker;  /* the worker that new steps are added to */
	int build_channel; /* the channel that new FIFO operands get */
	bool out_of_memory;
};

/*
 * The local operand that holds exactly what the step sends, once the step is done. It is NULL if
 * the result goes only to FIFOs. A zero-copy send lets the peer read from this operand.
 */
static inline const struct weft_operand *weft_step_local_result(const struct weft_step *step)
{
	if (step->sources == 1 && step->operands->kind != WEFT_PEER)
		return step->operands;
	if (step->destinations && step->operands[step->sources].kind != WEFT_PEER)
		return &step->operands[step->sources];
	return NULL;
}

/* Whether the other end of a FIFO on this channel is the CollNet switch. */
static inline bool weft_channel_is_collnet(enum weft_traffic traffic, int channel)
{
	return traffic == WEFT_TRAFFIC_COLLNET && channel >= WEFT_COLLNET_CHANNEL;
}

/* relay.c */

/*
 * Make a rank's plan, for weft_plan_free(). The graph must have two ranks or more, and the
 * algorithm must support the collective. For a send or a receive, `root` is the peer. Returns NULL
 * if there is no memory.
 */
struct weft_plan *weft_plan_make(enum weft_collective collective, enum weft_algorithm algorithm,
				 const struct weft_graph *graph, int rank, int root);
/* The most workers that relaying adds to any rank's plan. It is 0 if nothing is relayed. */
int weft_forwarding_workers(enum weft_collective collective, enum weft_algorithm algorithm,
			    const struct weft_graph *graph);
/*
 * The rails that a FIFO between two hosts uses. On a GPU a FIFO has several ring buffers, which may
 * use different rails, and `ring` selects one. On the CPU it is 0.
 */
struct weft_hop weft_plan_hop(const struct weft_graph *graph, enum weft_traffic traffic,
			      int channel, int ring, int from, int to);

/* algorithms.c */

bool weft_algorithm_supports(enum weft_algorithm algorithm, enum weft_collective collective,
			     const struct weft_graph *graph);
/* Like weft_plan_make(), but every message goes straight to its receiver. */
struct weft_plan *weft_plan_make_unrelayed(enum weft_collective collective,
					   enum weft_algorithm algorithm,
					   const struct weft_graph *graph, int rank, int root);
/* Make a plan with no peers, whose one step goes from the input to the output. */
struct weft_plan *weft_plan_make_single_rank(void);

/* How many workers a GPU's all-to-all has, besides those that relay. */
int weft_all_to_all_workers(const struct weft_graph *graph);

/* two_levels.c */

/* A message has a chunk for each host, and must fit a slot. */
#define WEFT_MAX_RAIL_HOSTS 4096

/* Whether the algorithm is direct within each host, and runs between hosts on each rail. */
bool weft_has_two_levels(enum weft_algorithm algorithm, enum weft_collective collective,
			 const struct weft_graph *graph);

/* collnet.c */

/*
 * Add a rank's workers to an empty CollNet plan. The rank graph->ranks stands for the switch, whose
 * plan only the checker runs.
 */
void weft_plan_collnet(struct weft_plan *plan, const struct weft_graph *graph, int rank);

/*
 * build.c. Once an allocation has failed, the weft_plan_add_*() functions do nothing, and
 * weft_plan_finish() reports the failure.
 */

/* Returns an empty plan, or NULL if there is no memory. */
struct weft_plan *weft_plan_begin(enum weft_collective collective, enum weft_algorithm algorithm,
				  int root);
/* Start a worker whose FIFOs are on `channel`. A worker that gets no step is left out. */
void weft_plan_add_worker(struct weft_plan *plan, int channel, int stripe);
/* Returns the new step, which is valid until another is added; or NULL if there is no memory. */
struct weft_step *weft_plan_add_step(struct weft_plan *plan, int chunk, int chunk_count,
				     bool ends_reduction);
/* Add an operand to the newest step, sources before destinations. A negative index adds nothing. */
void weft_plan_add_source(struct weft_plan *plan, int kind, int index);
void weft_plan_add_destination(struct weft_plan *plan, int kind, int index);
/* Returns the plan. If an allocation has failed, it frees the plan and returns NULL. */
struct weft_plan *weft_plan_finish(struct weft_plan *plan);
/* The plan may be NULL. */
void weft_plan_free(struct weft_plan *plan);

/* choose.c */

/* A bit for each algorithm that NCCL_ALGO allows the collective, or 0 if it sets no limit. */
static inline unsigned weft_allowed_algorithms(const struct weft_config *config,
					       enum weft_collective collective)
{
	const unsigned all = WEFT_BIT(WEFT_ALGORITHMS) - 1;
	unsigned allowed = weft_collective_set(&config->algorithms, (int)collective) & all;

	return allowed == all ? 0 : allowed;
}

/*
 * Whether NCCL_ALGO confines all-reduces to Tree. Programs do that to get sums that do not depend
 * on the size of the call, so it sets the graph's single_tree.
 */
bool weft_wants_single_tree(const struct weft_config *config);

/* What the choice of an algorithm depends on. All ranks must ask with the same values. */
struct weft_algo_query {
	enum weft_collective collective;
	size_t bytes; /* the count times the size of an element */
	/* A bit for each permitted algorithm. It is ignored if none of them can run the call. */
	unsigned allowed;
	unsigned requested;   /* by the call. It narrows `allowed`, and is ignored likewise. */
	bool deterministic;   /* reductions must be in rank order */
	bool biased;          /* the call adds a bias to its result */
	bool collnet_capable; /* the switch supports the collective, the type and the operator */
	bool zcopy_capable;   /* all ranks' host buffers are thought to be readable in place */
};

/*
 * Whether zcopy_capable can change the algorithm. These collectives have a choice of plans, and no
 * rank finishes one before all ranks have begun it.
 */
static inline bool weft_zcopy_affects_choice(enum weft_collective collective)
{
	return collective == WEFT_ALL_REDUCE || collective == WEFT_ALL_GATHER ||
	       collective == WEFT_REDUCE_SCATTER;
}

/* Among up to this many ranks of a host, a rank's swap buffers (fifo/shm.h) stay in its cache. */
#define WEFT_FEW_RANKS 8

/*
 * Whether a long message for all other ranks is copied once, into a broadcast slot that they all
 * read. The sender must then wait for its readers, so this is only for collectives in which it
 * waits for them anyway.
 */
static inline bool weft_uses_bcast_slots(const struct weft_graph *graph,
					 enum weft_collective collective)
{
	return graph->hosts == 1 && graph->ranks > WEFT_FEW_RANKS && !graph->on_gpu &&
	       (collective == WEFT_ALL_REDUCE || collective == WEFT_ALL_GATHER);
}

/* The members of `set` that are in `wanted`, or the whole set if there are none. */
static inline unsigned weft_narrow(unsigned set, unsigned wanted)
{
	return set & wanted ? set & wanted : set;
}

/*
 * Returns the quickest algorithm. `times` gets each algorithm's estimate in microseconds, or -1 if
 * that algorithm cannot or may not run the call.
 */
enum weft_algorithm weft_plan_choose(const struct weft_graph *graph,
				     const struct weft_algo_query *query,
				     double times[WEFT_ALGORITHMS]);

/* loads.c */

/* The data that a rank's or a host's rails carry, in multiples of the call's count. */
struct weft_loads {
	double sent[WEFT_MAX_HOST_RAILS], received[WEFT_MAX_HOST_RAILS];
	double crossing; /* sent on one rail and received on another */
	double relayed;  /* handed to a relay */
};

/*
 * Compute the graph of a cluster of identical hosts. rank_topos describes the ranks of one host.
 * Returns false if there is no memory. The caller must call weft_graph_free() in either case.
 */
bool weft_graph_init_uniform(struct weft_graph *graph, const struct weft_rank_topo *rank_topos,
			     int local_ranks, int hosts, struct weft_graph_rules rules);
/* Add what the rank's plan sends and receives to `loads`. */
void weft_plan_add_loads(const struct weft_plan *plan, const struct weft_graph *graph, int rank,
			 struct weft_loads *loads);

/* check.c */

/*
 * Run the plans of all ranks on symbolic data, with FIFOs of `slots` slots. For CollNet,
 * plans[ranks] is the switch's plan. Returns whether they all finish with the right result. If
 * not, `why` names the rank and the step at fault. Imported plans must also be free of races, and
 * each of their steps gets its `sequence`.
 */
bool weft_plans_check(struct weft_plan *const *plans, int ranks, bool in_place, int slots,
		      char *why, size_t size);

#endif
