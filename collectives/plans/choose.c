/*
 * The cost model. A rank's time is the latencies on its longest path, plus the messages and the
 * bytes that it handles. It uses only what all ranks know alike, so all choose alike.
 */
#include "base/util.h"
#include "collectives/plans/plan.h"

struct medium {
	double hop, message; /* microseconds */
	double byte;
};

/* On the CPU, and on a GPU. */
static const struct medium memory[] = { { 0.45, 0.5, 1 / 6e3 }, { 2, 2.5, 1 / 200e3 } };
static const struct medium network[] = { { 3, 7, 1 / 2.5e3 }, { 12, 7, 1 / 8e3 } };

/* A rank leaves a rooted call when its part is done, and so most of a hop overlaps what follows. */
#define ROOTED_HOP 0.25
/* What is left of a byte's cost where all ranks read it from its owner's buffer. */
#define LENT_BYTE 0.5
/* And where they all read it from one copy. */
#define BULLETIN_BYTE 0.6
/* Waiting for a credit and waking a copy thread take as long as so many short messages. */
#define BULKY_MESSAGE 5.5
/* Short messages pass through each connection's own ring, and those of many overflow the cache. */
#define SCATTERED_BYTE 1.5

struct load {
	double hops, messages;
	double volume; /* in units of the count */
};

static double time_of(const struct medium *medium, struct load load, size_t bytes)
{
	return load.hops * medium->hop + load.messages * medium->message +
	       load.volume * (double)bytes * medium->byte;
}

static struct load all_reduce_load(enum weft_algorithm algorithm, int ranks)
{
	double n = ranks, rounds = 31 - __builtin_clz((unsigned)ranks), share = (n - 1) / n;
	double fold = ranks & (ranks - 1) ? 2 : 0;

	switch (algorithm) {
	case WEFT_RING:
		return (struct load){ 2 * (n - 1), 2 * (n - 1), 2 * share };
	case WEFT_TREE:
		return (struct load){ 2 * (rounds + 1), 8, 3 };
	case WEFT_HALVING: /* its steps are not fused, which costs a pass over memory */
		return (struct load){ 2 * rounds + fold, 2 * rounds + fold, 2.3 * share + fold };
	case WEFT_DOUBLING:
		return (struct load){ rounds + fold, rounds + fold, 1.25 * rounds + fold };
	case WEFT_ONE_SHOT:
		return (struct load){ 1, n - 1, 1.2 * (n - 1) };
	default: /* its slots shrink as ranks are added */
		return (struct load){ 2, 2 * (n - 1), 2 * share * (1.1 + n / 200) };
	}
}

static struct load load_of(enum weft_algorithm algorithm, enum weft_collective collective,
			   int ranks)
{
	double n = ranks;

	if (collective == WEFT_ALL_REDUCE)
		return all_reduce_load(algorithm, ranks);
	if (algorithm == WEFT_DOUBLING || algorithm == WEFT_HALVING) {
		double rounds = 32 - __builtin_clz((unsigned)ranks - 1);

		return (struct load){ rounds, rounds,
				      algorithm == WEFT_DOUBLING ? 0.9 * (n - 1)
								 : 1.1 * (n - 1) + 0.5 };
	}
	if (weft_count_is_per_rank(collective))
		return algorithm == WEFT_RING
			       ? (struct load){ n - 1, n - 1, n - 1 }
			       : (struct load){ 1, n - 1, (n - 1) * (1.2 + n / 200) };
	if (algorithm == WEFT_TREE)
		return (struct load){ ROOTED_HOP * (32 - __builtin_clz((unsigned)ranks)), 3, 1.5 };
	return algorithm == WEFT_RING ? (struct load){ ROOTED_HOP * (n - 1), 1, 1 }
				      : (struct load){ ROOTED_HOP, n - 1, n - 1 };
}

/* Between GPUs whose rates the topology has told, those hold. */
static struct medium at_rate(const struct medium *media, const struct weft_graph *graph,
			     double rate)
{
	struct medium medium = media[graph->on_gpu];

	medium.byte = rate > 0 ? 1 / rate : medium.byte;
	return medium;
}

/* Within each host, and then between them with a share of the data for each of several ranks. */
static double in_two_levels(enum weft_algorithm algorithm, const struct weft_graph *graph,
			    const struct weft_algo_query *query)
{
	int seats = graph->per_host ? graph->per_host : graph->max_local_ranks;
	int users = algorithm == WEFT_COLLNET ? graph->collnet_heads : seats;
	double sharers = (double)users / WEFT_MAX(WEFT_MIN(graph->min_rails, users), 1);
	struct medium near = at_rate(memory, graph, graph->mesh_rate);
	struct medium far = at_rate(network, graph, graph->nic_rate / sharers);
	struct load inside = all_reduce_load(WEFT_DIRECT, seats);
	struct load across = all_reduce_load(WEFT_RING, graph->hosts);

	if (algorithm == WEFT_COLLNET) {
		double shares = query->collective == WEFT_ALL_REDUCE ? 1 : graph->ranks;

		inside.volume *= shares * seats / users;
		across = (struct load){ 2, WEFT_MAX(shares / users, 1), shares };
	}
	across.volume /= users;
	return time_of(&near, inside, query->bytes) + time_of(&far, across, query->bytes);
}

/* What is left of a byte's cost in an all-pairs plan, given how its long messages are read. */
static double sharing(enum weft_algorithm algorithm, const struct weft_graph *graph,
		      const struct weft_algo_query *query)
{
	bool cut = query->collective == WEFT_ALL_REDUCE && algorithm == WEFT_DIRECT;

	if (!weft_zcopy_affects_choice(query->collective) ||
	    query->bytes / (cut ? (size_t)graph->ranks : 1) < WEFT_ZCOPY_MIN_SHM)
		return 1;
	if (query->zcopy_capable)
		return LENT_BYTE;
	if (!weft_uses_bcast_slots(graph, query->collective))
		return 1;
	return cut ? (1 + BULLETIN_BYTE) / 2 : BULLETIN_BYTE;
}

/* How many of an all-reduce's messages are too long for TCP to send at once. */
static double bulky_messages(enum weft_algorithm algorithm, int ranks, size_t bytes,
			     struct load load)
{
	double count = 0;

	if (algorithm == WEFT_RING || algorithm == WEFT_DIRECT)
		bytes /= (size_t)ranks;
	if (algorithm != WEFT_HALVING)
		return bytes > WEFT_PLAN_SLOT ? load.messages : 0;
	for (; ranks > 1 && (bytes /= 2) > WEFT_PLAN_SLOT; ranks /= 2)
		count += 2;
	return count;
}

/* A host's ranks share its network, so what counts there is how many of them use it. */
static double estimate(enum weft_algorithm algorithm, const struct weft_graph *graph,
		       const struct weft_algo_query *query)
{
	struct load load = load_of(algorithm, query->collective, graph->ranks);
	double seats = (double)graph->ranks / graph->hosts, rate = graph->mesh_rate;
	bool all_pairs = algorithm == WEFT_DIRECT || algorithm == WEFT_ONE_SHOT;
	struct medium medium;

	if (algorithm == WEFT_TWO_LEVEL || algorithm == WEFT_COLLNET)
		return in_two_levels(algorithm, graph, query);
	if (graph->hosts > 1) {
		load.volume *=
			all_pairs || (graph->nic_rate > 0 && algorithm > WEFT_TREE) ? seats : 1;
		rate = graph->nic_rate *
		       (algorithm == WEFT_TREE ? 1 : WEFT_MIN(graph->min_rails, seats));
	} else if (!all_pairs && graph->routes > 1) {
		rate = graph->ring_rate / graph->routes;
	}
	/* A GPU's threads wait for all their sources at once, and reduce them in fewer passes. */
	if (algorithm == WEFT_DIRECT && graph->on_gpu && graph->hosts == 1 && graph->ranks <= 8)
		load.volume *= 0.8;
	if (algorithm == WEFT_ONE_SHOT && graph->on_gpu && graph->hosts == 1)
		load.messages /= 10;
	if (all_pairs)
		load.volume *= sharing(algorithm, graph, query);
	medium = at_rate(graph->hosts > 1 ? network : memory, graph,
			 algorithm == WEFT_RING ? graph->ring_rate : rate);
	if (graph->hosts > 1 && !graph->on_gpu && !graph->rules.wire_speed &&
	    query->collective == WEFT_ALL_REDUCE) {
		double bulky = bulky_messages(algorithm, graph->ranks, query->bytes, load);

		load.messages += BULKY_MESSAGE * bulky;
		load.volume *= all_pairs && !bulky && graph->ranks > 2 ? SCATTERED_BYTE : 1;
	}
	return time_of(&medium, load, query->bytes);
}

/* A bias is for the own output alone, so plans that forward from their output cannot take one. */
static bool is_fit(enum weft_algorithm algorithm, const struct weft_graph *graph,
		   const struct weft_algo_query *query)
{
	bool in_rank_order = algorithm == WEFT_DIRECT || algorithm == WEFT_ONE_SHOT;

	/* These span shares, and so can have only one slice. */
	if ((algorithm == WEFT_DOUBLING || algorithm == WEFT_HALVING) &&
	    weft_count_is_per_rank(query->collective) &&
	    query->bytes * (size_t)graph->ranks > WEFT_PLAN_SLOT)
		return false;
	return weft_algorithm_supports(algorithm, query->collective, graph) &&
	       (algorithm != WEFT_COLLNET || query->collnet_capable) &&
	       (in_rank_order || !weft_collective_reduces(query->collective) ||
		!query->deterministic) &&
	       (in_rank_order || algorithm <= WEFT_TREE || !query->biased);
}

enum weft_algorithm weft_plan_choose(const struct weft_graph *graph,
				     const struct weft_algo_query *query,
				     double times[WEFT_ALGORITHMS])
{
	enum weft_algorithm best = WEFT_DIRECT;
	unsigned fit = 0;

	for (enum weft_algorithm algorithm = 0; algorithm < WEFT_ALGORITHMS; algorithm++)
		fit |= (unsigned)is_fit(algorithm, graph, query) << algorithm;
	fit &= fit & query->allowed ? query->allowed : fit;
	for (enum weft_algorithm algorithm = 0; algorithm < WEFT_ALGORITHMS; algorithm++)
		times[algorithm] = fit >> algorithm & 1 ? estimate(algorithm, graph, query) : -1;
	for (enum weft_algorithm algorithm = 0; algorithm < WEFT_ALGORITHMS; algorithm++)
		if (times[algorithm] >= 0 && (times[best] < 0 || times[algorithm] < times[best]))
			best = algorithm;
	return best;
}
