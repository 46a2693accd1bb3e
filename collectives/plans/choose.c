/*
 * Choosing an algorithm, and the cost model for host memory; gpu_model.c has a GPU's. A rank's time
 * is the latency of the hops on its longest path, plus a cost for each message and each byte that
 * it handles. The models use only what all ranks know alike, so all ranks choose alike.
 */
#include <assert.h>

#include "base/util.h"
#include "collectives/plans/blocks.h"

/* The costs of moving data within a host or between hosts, in microseconds. */
struct medium {
	double hop, message, byte;
};

static const struct medium cpu_memory = { 0.45, 0.5, 1 / 6e3 };
static const struct medium cpu_network = { 3, 7, 1 / 2.5e3 };

/*
 * The part of a hop's latency that counts in a broadcast or a reduce. A rank returns as soon as its
 * own part is done, so most of a hop overlaps the next call.
 */
#define ROOTED_HOP 0.25
/* The part of a byte's cost that remains when all ranks read it from its owner's buffer. */
#define ZCOPY_BYTE 0.5
/* The part that remains when it is read from a swap buffer, or by all from one broadcast slot. */
#define SWAP_BYTE 0.6
#define BCAST_SLOT_BYTE 0.6
/* Waiting for a credit and waking a copy thread take as long as this many eager messages. */
#define RENDEZVOUS_MESSAGE 5.5
/* The part of that which each message still costs when many wait side by side. */
#define SIDE_BY_SIDE 0.5
/* The factor on a byte's cost when those keep both the caller and its copy threads busy. */
#define RENDEZVOUS_DIRECT_BYTE 0.92
/*
 * The factor on a byte's cost when it is sent eagerly to many peers. Each connection has an eager
 * ring of its own, and together they overflow the cache.
 */
#define EAGER_ALL_PAIRS_BYTE 1.5

/* What an algorithm asks of one rank. */
struct demand {
	double hops, messages;
	double volume; /* in multiples of the call's count */
};

static double time_of(struct medium medium, struct demand demand, size_t bytes)
{
	return demand.hops * medium.hop + demand.messages * medium.message +
	       demand.volume * (double)bytes * medium.byte;
}

static bool is_all_pairs(enum weft_algorithm algorithm)
{
	return algorithm == WEFT_DIRECT || algorithm == WEFT_ONE_SHOT;
}

static bool is_recursive(enum weft_algorithm algorithm)
{
	return algorithm == WEFT_HALVING || algorithm == WEFT_DOUBLING;
}

static struct demand all_reduce_demand(enum weft_algorithm algorithm, int ranks)
{
	double n = ranks, rounds = weft_floor_log2(ranks), share = (n - 1) / n;
	/* Ranks beyond a power of two send their input to a neighbour, and get the result back. */
	double extra = ranks & (ranks - 1) ? 2 : 0;

	switch (algorithm) {
	case WEFT_RING:
		return (struct demand){ 2 * (n - 1), 2 * (n - 1), 2 * share };
	case WEFT_TREE:
		return (struct demand){ 2 * (rounds + 1), 8, 3 };
	case WEFT_HALVING: /* Its steps are not fused, which costs an extra pass over memory. */
		return (struct demand){ 2 * rounds + extra, 2 * rounds + extra,
					2.3 * share + extra };
	case WEFT_DOUBLING:
		return (struct demand){ rounds + extra, rounds + extra, 1.25 * rounds + extra };
	case WEFT_ONE_SHOT:
		return (struct demand){ 1, n - 1, 1.2 * (n - 1) };
	default: /* Direct's slots shrink as ranks are added, so its bytes cost more. */
		return (struct demand){ 2, 2 * (n - 1), 2 * share * (1.1 + n / 200) };
	}
}

/* For a collective whose count is one rank's share. */
static struct demand per_rank_demand(enum weft_algorithm algorithm, enum weft_collective collective,
				     int ranks)
{
	double n = ranks;

	if (is_recursive(algorithm)) {
		double rounds = weft_ceil_log2(ranks);
		double volume = algorithm == WEFT_DOUBLING ? 0.9 * (n - 1) : 1.1 * (n - 1) + 0.5;

		/* Half of the shares move in each round, and are packed for it. */
		if (collective == WEFT_ALL_TO_ALL)
			volume = 1.4 * rounds * n / 2;
		else if (collective == WEFT_SCATTER) /* The root packs all of them once. */
			volume = 1.4 * (n - 1);
		return (struct demand){ rounds, rounds, volume };
	}
	if (algorithm == WEFT_RING)
		return (struct demand){ n - 1, n - 1, n - 1 };
	return (struct demand){ 1, n - 1, (n - 1) * (1.2 + n / 200) };
}

static struct demand demand_of(enum weft_algorithm algorithm, enum weft_collective collective,
			       int ranks)
{
	double n = ranks;

	if (collective == WEFT_ALL_REDUCE)
		return all_reduce_demand(algorithm, ranks);
	if (weft_count_is_per_rank(collective))
		return per_rank_demand(algorithm, collective, ranks);
	if (algorithm == WEFT_TREE)
		return (struct demand){ ROOTED_HOP * (weft_floor_log2(ranks) + 1), 3, 1.5 };
	if (algorithm == WEFT_RING)
		return (struct demand){ ROOTED_HOP * (n - 1), 1, 1 };
	return (struct demand){ ROOTED_HOP, n - 1, n - 1 };
}

/* A rate from the topology, in bytes per microsecond, replaces the default cost of a byte. */
static struct medium with_rate(struct medium medium, double rate)
{
	if (rate > 0)
		medium.byte = 1 / rate;
	return medium;
}

/*
 * TwoLevel and CollNet work within each host, and then between hosts, where each of several ranks
 * of a host sends a share of the data.
 */
static double estimate_two_levels(enum weft_algorithm algorithm, const struct weft_graph *graph,
				  const struct weft_algo_query *query)
{
	int local_ranks = graph->per_host ? graph->per_host : graph->max_local_ranks;
	int senders = algorithm == WEFT_COLLNET ? graph->collnet_heads : local_ranks;
	double senders_per_nic = (double)senders / WEFT_MAX(WEFT_MIN(graph->min_rails, senders), 1);
	struct demand inside = all_reduce_demand(WEFT_DIRECT, local_ranks);
	struct demand across = all_reduce_demand(WEFT_RING, graph->hosts);

	if (algorithm == WEFT_COLLNET) {
		double shares = query->collective == WEFT_ALL_REDUCE ? 1 : graph->ranks;

		inside.volume *= shares * local_ranks / senders;
		across = (struct demand){ 2, WEFT_MAX(shares / senders, 1), shares };
	}
	across.volume /= senders;
	return time_of(with_rate(cpu_memory, graph->mesh_rate), inside, query->bytes) +
	       time_of(with_rate(cpu_network, graph->nic_rate / senders_per_nic), across,
		       query->bytes);
}

/* The part of a byte's cost that remains in an all-pairs plan, given how long messages are read. */
static double copy_factor(enum weft_algorithm algorithm, const struct weft_graph *graph,
			  const struct weft_algo_query *query)
{
	bool sends_shares = query->collective == WEFT_ALL_REDUCE && algorithm == WEFT_DIRECT;
	size_t message_bytes = sends_shares ? query->bytes / (size_t)graph->ranks : query->bytes;

	if (!weft_zcopy_affects_choice(query->collective) || message_bytes < WEFT_ZCOPY_MIN_SHM)
		return 1;
	if (query->zcopy_capable)
		return ZCOPY_BYTE;
	if (graph->hosts == 1 && graph->ranks <= WEFT_FEW_RANKS)
		return SWAP_BYTE;
	if (!weft_uses_bcast_slots(graph, query->collective))
		return 1;
	/* Of a Direct all-reduce's two phases, only the all-gather sends one message to all. */
	return sends_shares ? (1 + BCAST_SLOT_BYTE) / 2 : BCAST_SLOT_BYTE;
}

/* How many of an all-reduce's messages are too long for TCP to send eagerly. */
static double count_rendezvous(enum weft_algorithm algorithm, int ranks, size_t bytes,
			       struct demand demand)
{
	double count = 0;

	if (algorithm == WEFT_RING || algorithm == WEFT_DIRECT)
		bytes /= (size_t)ranks;
	if (algorithm != WEFT_HALVING)
		return bytes > WEFT_PLAN_SLOT ? demand.messages : 0;
	for (bytes /= 2; ranks > 1 && bytes > WEFT_PLAN_SLOT; bytes /= 2, ranks /= 2)
		count += 2;
	return count;
}

static double estimate_on_one_host(enum weft_algorithm algorithm, const struct weft_graph *graph,
				   const struct weft_algo_query *query)
{
	struct demand demand = demand_of(algorithm, query->collective, graph->ranks);
	double rate = graph->mesh_rate;

	if (algorithm == WEFT_RING)
		rate = graph->ring_rate;
	else if (!is_all_pairs(algorithm) && graph->routes > 1)
		rate = graph->ring_rate / graph->routes;
	if (is_all_pairs(algorithm))
		demand.volume *= copy_factor(algorithm, graph, query);
	return time_of(with_rate(cpu_memory, rate), demand, query->bytes);
}

/* A host's ranks share its NICs, so the cost depends on how many of them send at once. */
static double estimate_across_hosts(enum weft_algorithm algorithm, const struct weft_graph *graph,
				    const struct weft_algo_query *query)
{
	struct demand demand = demand_of(algorithm, query->collective, graph->ranks);
	double local_ranks = (double)graph->ranks / graph->hosts;
	double rate = graph->nic_rate;

	if (algorithm == WEFT_RING)
		rate = graph->ring_rate;
	else if (algorithm != WEFT_TREE)
		rate *= WEFT_MIN(graph->min_rails, local_ranks);
	if (is_all_pairs(algorithm) || (is_recursive(algorithm) && graph->nic_rate > 0))
		demand.volume *= local_ranks;
	if (is_all_pairs(algorithm))
		demand.volume *= copy_factor(algorithm, graph, query);
	if (!graph->rules.wire_speed && query->collective == WEFT_ALL_REDUCE) {
		double rendezvous = count_rendezvous(algorithm, graph->ranks, query->bytes, demand);

		/* Direct's messages wait side by side. But it loads several rails unevenly. */
		if (algorithm == WEFT_DIRECT && rendezvous && graph->min_rails <= 1) {
			rendezvous = demand.hops + SIDE_BY_SIDE * rendezvous;
			demand.volume *= RENDEZVOUS_DIRECT_BYTE;
		}
		demand.messages += RENDEZVOUS_MESSAGE * rendezvous;
		if (is_all_pairs(algorithm) && !rendezvous && graph->ranks > 2)
			demand.volume *= EAGER_ALL_PAIRS_BYTE;
	}
	return time_of(with_rate(cpu_network, rate), demand, query->bytes);
}

static double estimate(enum weft_algorithm algorithm, const struct weft_graph *graph,
		       const struct weft_algo_query *query)
{
	if (graph->on_gpu)
		return weft_gpu_estimate(graph, query->collective, algorithm, query->bytes)
			.microseconds;
	if (algorithm == WEFT_TWO_LEVEL || algorithm == WEFT_COLLNET)
		return estimate_two_levels(algorithm, graph, query);
	if (graph->hosts > 1)
		return estimate_across_hosts(algorithm, graph, query);
	return estimate_on_one_host(algorithm, graph, query);
}

static_assert(WEFT_NAMED_COLLECTIVES == WEFT_ALL_TO_ALL &&
		      WEFT_ALGO_NVLS == WEFT_BIT(WEFT_ALGORITHMS),
	      "the settings number collectives and algorithms as plans do");

bool weft_wants_single_tree(const struct weft_config *config)
{
	return weft_allowed_algorithms(config, WEFT_ALL_REDUCE) == WEFT_BIT(WEFT_TREE) &&
	       !(weft_collective_set(&config->algorithms, WEFT_ALL_REDUCE) & WEFT_ALGO_DOUBLE_TREE);
}

static bool can_run(enum weft_algorithm algorithm, const struct weft_graph *graph,
		    const struct weft_algo_query *query)
{
	if (!weft_algorithm_supports(algorithm, query->collective, graph))
		return false;
	if (algorithm == WEFT_COLLNET && !query->collnet_capable)
		return false;
	/* A flat recursive plan sends several shares in one message, so the call must be one slice.
	 */
	if (is_recursive(algorithm) && weft_count_is_per_rank(query->collective) &&
	    !weft_has_two_levels(algorithm, query->collective, graph) &&
	    query->bytes * (size_t)graph->ranks > WEFT_PLAN_SLOT)
		return false;
	/* Only the all-pairs algorithms reduce in rank order. */
	if (query->deterministic && weft_collective_reduces(query->collective) &&
	    !is_all_pairs(algorithm))
		return false;
	/*
	 * A bias goes into the rank's own output only, so the plan must not send from the output.
	 */
	return !query->biased || is_all_pairs(algorithm) || algorithm == WEFT_RING ||
	       algorithm == WEFT_TREE;
}

enum weft_algorithm weft_plan_choose(const struct weft_graph *graph,
				     const struct weft_algo_query *query,
				     double times[WEFT_ALGORITHMS])
{
	enum weft_algorithm best = WEFT_DIRECT;
	unsigned candidates = 0;

	for (enum weft_algorithm algorithm = 0; algorithm < WEFT_ALGORITHMS; algorithm++)
		if (can_run(algorithm, graph, query))
			candidates |= WEFT_BIT(algorithm);
	candidates = weft_narrow(weft_narrow(candidates, query->allowed), query->requested);
	for (enum weft_algorithm algorithm = 0; algorithm < WEFT_ALGORITHMS; algorithm++)
		times[algorithm] =
			candidates & WEFT_BIT(algorithm) ? estimate(algorithm, graph, query) : -1;
	for (enum weft_algorithm algorithm = 0; algorithm < WEFT_ALGORITHMS; algorithm++)
		if (times[algorithm] >= 0 && (times[best] < 0 || times[algorithm] < times[best]))
			best = algorithm;
	return best;
}
