/*
 * The cost model for GPUs. A call's slices go round-robin over its blocks, and a block finishes one
 * before it begins the next. So a call takes the longer of two times: that of a block's slices one
 * after another, and that of the busiest link or memory that all blocks share.
 *
 * Times are in microseconds, and rates in bytes per microsecond. docs/performance.md says how the
 * constants were measured.
 */
#include "collectives/plans/blocks.h"

#define BLOCK_STORE_RATE 49e3
#define BLOCK_LOAD_RATE 35e3
#define SHORT_LOAD_RATE 18e3 /* of a block in the short kernel */
#define MEMORY_SHARE 0.96    /* of the memory's peak rate that plans get */
#define SLOT_TRAFFIC 0.69    /* the part of the accesses to slots that L2 does not absorb */
#define NIC_SHARE 0.97
#define MAX_LL_CHUNK (1 << 10) /* Outside the short kernel, LL copies far slower than Simple. */
#define DEFAULT_LINK_RATE 200e3
#define DEFAULT_NIC_RATE 8e3

#define SHORT_LAUNCH 2.1
#define LAUNCH 3.4
#define LAUNCH_PER_SHARER 0.88 /* A GPU starts and retires the kernels of its ranks one by one. */
#define BATCH 0.39
#define NET_BATCH 0.9  /* added for the fence that comes before the proxy may send */
#define SEND_START 2.0 /* for the two ends of a long send to agree how it travels */
#define OPERAND 0.3    /* for each peer in a batch */
#define LL_HOP 0.98
#define HOP 1.1
#define REMOTE_HOP 1.5 /* added between GPUs, for the link; under Simple twice, for the fence */
#define NET_HOP 12.3
#define NET_MESSAGE 0.66 /* of the proxy thread's time */
#define TCP_MESSAGE 7.0
/* A rank returns once its own part is done, so most of a one-way chain overlaps the next call. */
#define ONE_WAY_HOP 0.19
/* Two limits that are close add up to more than the larger, since neither hides the other fully. */
#define MEMORY_OVERLAP 0.26
#define WIRE_OVERLAP 0.028
#define PHASE_OVERLAP 0.22 /* where a slice is exchanged within the host and only then sent */
/* The part of a slice's copying that comes before or after the wire is busy. */
#define FIRST_COPY 0.5

/* What a plan asks of a rank. Volumes are in multiples of the call's count. */
struct demand {
	struct weft_plan_outline outline;
	enum weft_traffic traffic;
	double hops, net_hops; /* on a slice's longest path */
	double batches;        /* of a worker for one slice */
	double operands;       /* that those batches have beyond one link each */
	double local, net;     /* sent within the host, and to other hosts */
	double read, written;  /* in the rank's own buffers */
	double lent;           /* of `local`, what a reader can find in those buffers */
	double only_sent;      /* of `read`, what needs no reading if it is lent */
	double fan_out;        /* how many times the average rank's sending the busiest does */
	bool is_one_round;     /* it only sends and then only receives */
	bool is_pipelined;     /* a block begins a slice while the last is still on its way */
	bool has_cycles; /* ranks wait for each other, so that one call cannot overlap the next */
	bool has_phases; /* its work within the host does not overlap that between hosts */
};

/* The part of a plan that runs among so many members: all ranks, or a rail's. */
struct rounds {
	double hops, batches, sent, read, written, lent;
	int chunks, max_step_chunks;
};

static struct rounds all_reduce_rounds(enum weft_algorithm algorithm, int members)
{
	int levels = weft_floor_log2(members), nodes = 1 << levels, depth = weft_ceil_log2(members);
	double m = members, extra = members > nodes ? 1 : 0, half = 1 - 1.0 / nodes;

	switch (algorithm) {
	case WEFT_TREE:
		return (struct rounds){ 2 * depth, 2, members > 2 ? 2.5 : 1, 1, 1, 0.5, 1, 1 };
	case WEFT_HALVING:
		return (struct rounds){ 2 * (levels + extra),
					4 * levels + 2 * extra,
					2 * half + extra,
					3 * half + extra,
					2 * half + extra,
					1,
					nodes,
					extra ? nodes : nodes / 2 };
	case WEFT_DOUBLING:
		return (struct rounds){ levels + 2 * extra,
					2 * (levels + extra),
					levels + extra,
					2 * (levels + extra),
					levels + extra,
					0,
					1,
					1 };
	default:
		return (struct rounds){ 2 * (m - 1), 2 * m - 1, 2 * (m - 1) / m, 1,
					1,           0.5,       members,         1 };
	}
}

static struct rounds rounds_of(enum weft_collective collective, enum weft_algorithm algorithm,
			       int members)
{
	bool gathers = collective == WEFT_ALL_GATHER;
	int depth = weft_ceil_log2(members);
	double m = members;

	if (collective == WEFT_ALL_REDUCE)
		return all_reduce_rounds(algorithm, members);
	if (algorithm == WEFT_TREE)
		return (struct rounds){ depth, 1, 1, 0, 1, 1, 1, 1 };
	if (!weft_count_is_per_rank(collective))
		return (struct rounds){ m - 1, 1, 1, 0, 1, 1, 1, 1 };
	if (algorithm == WEFT_HALVING || algorithm == WEFT_DOUBLING)
		return (struct rounds){ depth, 2 * depth + 1, m - 1, gathers ? m : 2 * m, m, 0,
					0,     members / 2 };
	return (struct rounds){ m - 1, m, m - 1, gathers ? 1 : m, gathers ? m : 1, gathers, 0, 1 };
}

static int count_batches(int steps, int workers)
{
	return WEFT_DIV_UP(steps, workers * WEFT_BATCH_STEPS);
}

static struct demand direct_demand(const struct weft_graph *graph, enum weft_collective collective,
				   enum weft_algorithm algorithm)
{
	double n = graph->ranks, per_host = n / graph->hosts, share = 1;
	double batches = count_batches(graph->ranks - 1, 1);
	struct demand d = { .outline = { collective, 0, 1, 1, 1 },
			    .traffic = WEFT_TRAFFIC_ALL_PAIRS,
			    .hops = 1,
			    .batches = batches + 1,
			    .read = collective == WEFT_ALL_GATHER ? 1 : n,
			    .written = collective == WEFT_REDUCE_SCATTER ? 1 : n,
			    .fan_out = 1,
			    .is_one_round = true };

	if (!weft_count_is_per_rank(collective)) {
		d.outline.chunks = 1;
		d.read = d.written = 1;
	}
	if (collective == WEFT_ALL_REDUCE && algorithm == WEFT_DIRECT) {
		d.outline.chunks = graph->ranks;
		d.hops = 2;
		d.batches += batches;
		d.is_one_round = false;
		share = 2 / n;
	} else if (collective == WEFT_ALL_TO_ALL) {
		d.outline.max_workers = weft_all_to_all_workers(graph);
		d.batches = 2 * count_batches(graph->ranks, d.outline.max_workers);
	} else if (weft_collective_has_root(collective)) {
		d.fan_out = n;
		d.batches = 1;
		share = 1 / n;
		if (collective == WEFT_BROADCAST)
			d.read = share;
	}
	if (collective != WEFT_BROADCAST)
		d.operands = d.batches * (n - 2) / d.outline.max_workers / batches;
	d.lent = d.local = share * (per_host - 1);
	d.net = share * (n - per_host);
	if (collective == WEFT_ALL_TO_ALL || collective == WEFT_REDUCE_SCATTER || !d.is_one_round)
		d.only_sent = d.is_one_round ? d.lent : d.lent / 2;
	else if (collective == WEFT_BROADCAST)
		d.only_sent = d.lent / 4; /* Its readers find some of it in L2. */
	if (graph->hosts > 1) {
		d.net_hops = d.hops;
		d.hops = 0;
	}
	return d;
}

static struct demand flat_demand(const struct weft_graph *graph, enum weft_collective collective,
				 enum weft_algorithm algorithm)
{
	struct rounds r = rounds_of(collective, algorithm, graph->ranks);
	struct demand d = { .outline = { collective, r.chunks, r.max_step_chunks, 1, 1 },
			    .batches = r.batches,
			    .read = r.read,
			    .written = r.written,
			    .fan_out = 1 };
	double crossing = graph->hosts > 1 ? 1 : 0; /* the part of the hops that leave a host */

	if (algorithm == WEFT_RING) {
		d.traffic = graph->routes ? WEFT_TRAFFIC_ROUTES : WEFT_TRAFFIC_NEIGHBOURS;
		d.outline.stripes = d.outline.max_workers = WEFT_MAX(graph->routes, 1);
		crossing *= (double)graph->hosts / graph->ranks;
		d.has_cycles =
			graph->routes && graph->hosts > 1; /* It may return to the root's host. */
	} else if (algorithm == WEFT_TREE) {
		d.outline.chunks = collective == WEFT_ALL_REDUCE && graph->single_tree ? 1 : 2;
		d.outline.max_workers = d.outline.chunks * (collective == WEFT_ALL_REDUCE ? 2 : 1);
		d.fan_out = d.outline.chunks == 1 ? 1.5 : 1;
		d.is_pipelined = true;
		d.has_cycles = graph->ranks > 2;
	}
	d.net_hops = r.hops * crossing;
	d.hops = r.hops - d.net_hops;
	d.net = r.sent * crossing;
	d.local = r.sent - d.net;
	d.lent = r.lent * d.local;
	return d;
}

static struct demand two_level_demand(const struct weft_graph *graph,
				      enum weft_collective collective,
				      enum weft_algorithm algorithm)
{
	struct rounds r = rounds_of(collective, algorithm, graph->hosts);
	bool is_per_rank = weft_count_is_per_rank(collective),
	     gathers = collective == WEFT_ALL_GATHER;
	double phases = collective == WEFT_ALL_REDUCE ? 2 : 1, peers = graph->per_host - 1;
	/* What a rank has of a host's data after the exchange within the host, and of its own. */
	double share = is_per_rank ? 1 : 1.0 / graph->per_host;
	double range = is_per_rank ? graph->hosts : share;
	bool has_rings = algorithm == WEFT_TWO_LEVEL && !weft_collective_has_root(collective);
	double exchanges = phases * (has_rings ? graph->hosts : 1);
	struct demand d = { .outline = { collective, r.chunks * graph->per_host, 1, 1, 1 },
			    .hops = peers ? exchanges : 0,
			    .net_hops = r.hops,
			    .batches = r.batches + exchanges,
			    .local = phases * peers * range,
			    .net = r.sent * share,
			    .read = r.read * share + (gathers ? 0 : peers * range),
			    .written = r.written * share +
				       (collective == WEFT_REDUCE_SCATTER ? 0 : peers * range),
			    .fan_out = 1 };

	if (algorithm == WEFT_TREE) {
		d.outline.stripes = d.outline.max_workers =
			collective == WEFT_ALL_REDUCE && graph->single_tree ? 1 : 2;
		d.has_cycles = graph->hosts > 2;
	} else if (algorithm != WEFT_TWO_LEVEL) {
		d.outline.max_step_chunks = is_per_rank ? graph->hosts : r.chunks;
		d.batches += is_per_rank ? 3 : phases;
		d.read += range;
		d.written += gathers ? 0 : range;
	}
	d.operands = 2 * exchanges * peers;
	d.has_phases = peers && algorithm != WEFT_TWO_LEVEL;
	if (algorithm == WEFT_TWO_LEVEL || algorithm == WEFT_TREE || (r.lent && !is_per_rank))
		d.lent = d.local;
	d.only_sent = gathers ? 0 : d.lent / phases;
	return d;
}

/* The heads of a host take the others' data, and the switch is two hops away. */
static struct demand collnet_demand(const struct weft_graph *graph, enum weft_collective collective)
{
	double shares = collective == WEFT_ALL_REDUCE ? 1 : graph->ranks;
	double local_ranks = (double)graph->ranks / graph->hosts;

	return (struct demand){ .outline = { collective, graph->collnet_heads, 1, 1,
					     2 * graph->collnet_heads },
				.traffic = WEFT_TRAFFIC_COLLNET,
				.hops = 2,
				.net_hops = 2,
				.batches = 4,
				.local = 2 * shares * (local_ranks - 1) / graph->collnet_heads,
				.net = shares / local_ranks,
				.read = shares,
				.written = shares,
				.fan_out = 1 };
}

/* Every rank sends to the next. */
static struct demand send_demand(const struct weft_graph *graph)
{
	double local_ranks = (double)graph->ranks / graph->hosts;
	double net = graph->hosts > 1 ? 1 / local_ranks : 0;
	int rails = net ? __builtin_popcount(weft_rank_topo_nearest_nics(graph->rank_topos)) : 0;

	/* Between hosts, the one rank of each that sends there has only its nearest NICs. */
	return (struct demand){ .outline = { WEFT_SEND, 0, 1, 1, 2 },
				.hops = net ? 0 : 1,
				.net_hops = net,
				.batches = 2,
				.local = 1 - net,
				.net = net * WEFT_MAX(graph->min_rails, 1) / WEFT_MAX(rails, 1),
				.read = 1,
				.written = 1,
				.lent = 1 - net,
				.only_sent = 1 - net,
				.has_cycles = true,
				.fan_out = 1,
				.is_one_round = true };
}

static struct demand demand_of(const struct weft_graph *graph, enum weft_collective collective,
			       enum weft_algorithm algorithm)
{
	if (weft_collective_is_p2p(collective))
		return send_demand(graph);
	if (algorithm == WEFT_DIRECT || algorithm == WEFT_ONE_SHOT)
		return direct_demand(graph, collective, algorithm);
	if (algorithm == WEFT_COLLNET)
		return collnet_demand(graph, collective);
	if (weft_has_two_levels(algorithm, collective, graph))
		return two_level_demand(graph, collective, algorithm);
	return flat_demand(graph, collective, algorithm);
}

/* The rate at which one rank sends within its host, or 0 if all its links are in its own GPU. */
static double link_rate(const struct weft_graph *graph, enum weft_algorithm algorithm,
			enum weft_collective collective)
{
	double rate = graph->mesh_rate;

	if (graph->gpu.ranks_per_gpu >= graph->max_local_ranks && !graph->gpu.through_host)
		return 0;
	if (graph->hosts == 1 && algorithm == WEFT_RING)
		rate = graph->ring_rate;
	else if (graph->hosts == 1 && graph->routes > 1 &&
		 (weft_collective_is_p2p(collective) ||
		  (algorithm != WEFT_DIRECT && algorithm != WEFT_ONE_SHOT)))
		rate = graph->ring_rate / graph->routes;
	return rate > 0 ? rate : DEFAULT_LINK_RATE;
}

/* One rank's share of its host's NICs. */
static double nic_rate(const struct weft_graph *graph)
{
	double local_ranks = (double)graph->ranks / graph->hosts;

	if (graph->nic_rate <= 0)
		return DEFAULT_NIC_RATE / local_ranks;
	return NIC_SHARE * graph->nic_rate * WEFT_MAX(graph->min_rails, 1) / local_ranks;
}

static double time_at(double bytes, double rate)
{
	return rate > 0 ? bytes / rate : 0;
}

static double longer_of(double a, double b, double overlap)
{
	double longer = WEFT_MAX(a, b), shorter = WEFT_MIN(a, b);

	return longer > 0 ? longer + overlap * shorter * shorter / longer : 0;
}

/* A plan, as it would run one call. */
struct run {
	struct demand d;
	enum weft_protocol protocol;
	struct weft_slicing cut;
	int workers;  /* without those that relay */
	double turns; /* slices of one block */
	double bytes; /* of the call's count */
	double link_rate;
	bool is_short;
};

static struct run plan_run(const struct weft_graph *graph, enum weft_algorithm algorithm,
			   struct demand d, enum weft_protocol protocol, size_t bytes)
{
	enum weft_collective collective = d.outline.collective;
	bool is_p2p = weft_collective_is_p2p(collective);
	struct weft_link_size link = is_p2p ? weft_p2p_link_size(graph, d.net > 0)
					    : weft_link_size(graph, protocol, d.traffic);
	struct run r = { d, protocol, .workers = d.outline.max_workers, .bytes = (double)bytes,
			 .link_rate = link_rate(graph, algorithm, collective) };
	int phase_steps =
		weft_count_is_per_rank(collective) && !is_p2p ? (graph->ranks - 1) / r.workers : 1;
	uint64_t turns;

	r.d.outline.max_workers += weft_forwarding_workers(collective, algorithm, graph);
	r.cut = weft_slice(graph, r.d.outline, protocol, link, graph->gpu.blocks, bytes);
	turns = WEFT_DIV_UP(r.cut.slices, (uint64_t)r.cut.rings * (uint64_t)d.outline.stripes);
	r.turns = (double)turns;
	r.is_short =
		d.is_one_round && turns == 1 && r.workers == r.d.outline.max_workers &&
		(is_p2p || 2 * graph->ranks <= WEFT_SHORT_OPERANDS * r.workers) &&
		weft_slice_is_short(protocol, r.cut.chunk_bytes, (size_t)WEFT_MAX(phase_steps, 1));
	return r;
}

static bool is_one_way(const struct run *r)
{
	enum weft_collective collective = r->d.outline.collective;

	return weft_collective_is_one_way(collective) || weft_collective_is_p2p(collective);
}

static double time_of_hops(const struct run *r)
{
	double hop = r->protocol == WEFT_LL ? LL_HOP : HOP;

	if (r->link_rate)
		hop += r->protocol == WEFT_LL ? REMOTE_HOP : 2 * REMOTE_HOP;
	return r->d.hops * hop + r->d.net_hops * NET_HOP;
}

static double batch_time(const struct run *r)
{
	return BATCH + (r->d.net_hops ? NET_BATCH : 0);
}

/* The time for which each slice waits, with nothing else in its way. */
static double latency_of(const struct run *r)
{
	return (is_one_way(r) ? 0 : time_of_hops(r)) +
	       (r->is_short ? 0 : r->d.batches * batch_time(r) + r->d.operands * OPERAND);
}

/* Where the data flows one way, only the first slice waits, but it is copied at every hop. */
static double filling_time(const struct run *r)
{
	double copy =
		r->is_short ? 0 : batch_time(r) + (double)r->cut.chunk_bytes / BLOCK_STORE_RATE;

	if (!is_one_way(r))
		return r->d.is_pipelined ? (r->d.hops + r->d.net_hops) * copy : 0;
	return (r->d.has_cycles ? 1 : ONE_WAY_HOP) *
	       (time_of_hops(r) + (r->d.hops + r->d.net_hops) * copy);
}

/* A send has one source and nothing to reduce, so its loads keep up with its stores. */
static double load_rate(const struct run *r)
{
	if (r->is_short)
		return SHORT_LOAD_RATE;
	return weft_collective_is_p2p(r->d.outline.collective) ? BLOCK_STORE_RATE : BLOCK_LOAD_RATE;
}

static double launch_time(const struct run *r)
{
	if (r->is_short)
		return SHORT_LAUNCH;
	return LAUNCH + (weft_collective_is_p2p(r->d.outline.collective) ? SEND_START : 0);
}

static struct weft_gpu_estimate estimate(const struct weft_graph *graph, const struct run *r)
{
	const struct weft_gpu_facts *gpu = &graph->gpu;
	const struct demand *d = &r->d;
	double swell = r->protocol == WEFT_LL ? 2 : 1; /* by the flags */
	double lent = gpu->reads_in_place && !r->is_short ? d->lent : 0;
	double slots = swell * (d->local + d->net - lent); /* written, and as much read */
	double read = d->read + (lent ? lent - d->only_sent : 0);
	double stored = r->bytes * (d->written + slots * d->fan_out);
	double loaded = r->bytes * (read + slots);
	double blocks = r->cut.rings * r->workers; /* without those that relay */
	double copying = WEFT_MAX(stored / BLOCK_STORE_RATE, loaded / load_rate(r)) / blocks;
	double wire = WEFT_MAX(time_at(r->bytes * swell * d->local * d->fan_out, r->link_rate),
			       time_at(r->bytes * d->net * d->fan_out, nic_rate(graph)));
	double memory = time_at(r->bytes * (read + d->written + 2 * SLOT_TRAFFIC * slots) *
					gpu->ranks_per_gpu,
				MEMORY_SHARE * gpu->memory_rate);
	double latency = latency_of(r);
	double launch = launch_time(r) + LAUNCH_PER_SHARER * (gpu->ranks_per_gpu - 1);
	double message_bytes = (double)r->cut.chunk_bytes * d->outline.max_step_chunks;
	double messages = d->net * d->fan_out * WEFT_MAX(r->bytes / message_bytes, 1);
	double fixed = launch + latency + filling_time(r), waiting;
	double overlap = d->has_phases ? PHASE_OVERLAP : WIRE_OVERLAP;

	wire = graph->rules.wire_speed ? WEFT_MAX(wire, NET_MESSAGE * messages)
				       : wire + TCP_MESSAGE * messages;
	waiting = (r->turns - 1) * latency + wire / blocks;
	copying = longer_of(copying, memory, MEMORY_OVERLAP);
	return (struct weft_gpu_estimate){
		.microseconds = fixed + longer_of(waiting + copying,
						  wire ? wire + FIRST_COPY * copying / r->turns : 0,
						  overlap),
		.microseconds_without_blocks = fixed + longer_of(waiting + memory, wire, overlap),
		.protocol = r->protocol,
		.blocks = r->cut.rings * d->outline.max_workers
	};
}

/* Over a network the proxy needs a memory fence anyway, so LL's flags would gain nothing. */
struct weft_gpu_estimate weft_gpu_estimate(const struct weft_graph *graph,
					   enum weft_collective collective,
					   enum weft_algorithm algorithm, size_t bytes)
{
	struct demand demand = demand_of(graph, collective, algorithm);
	struct run run = plan_run(graph, algorithm, demand, WEFT_SIMPLE, bytes);
	struct weft_gpu_estimate simple = estimate(graph, &run), ll;

	if (graph->gpu.uses_network || weft_collective_is_p2p(collective))
		return simple;
	run = plan_run(graph, algorithm, demand, WEFT_LL, bytes);
	ll = estimate(graph, &run);
	if (!run.is_short && run.cut.chunk_bytes > MAX_LL_CHUNK)
		return simple;
	return ll.microseconds < simple.microseconds ? ll : simple;
}
