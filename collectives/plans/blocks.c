#include "collectives/plans/blocks.h"

#define LL128_RINGS 16
#define SHM_RINGS 8     /* This many fill PCIe. */
#define TCP_RINGS 4     /* More connections only compete for the cores. */
#define RINGS_PER_NIC 8 /* This many keep a NIC busy through the waits of a ring's steps. */
#define P2P_RINGS 16
#define P2P_NET_RINGS 4
/* One slot of each ring that a rank reads for one kind of traffic adds up to about this. */
#define NET_SLOTS_BYTES (8 * WEFT_MIB)
#define NET_ALL_PAIRS_SLOTS_BYTES (16 * WEFT_MIB)
/* Within a host, where a rank has a link from every other, to at most this many full slots. */
#define ALL_PAIRS_FULL_SLOTS 4
#define MIN_SLOT_BYTES (4 * WEFT_KIB)

#define LINE_BYTES 128
#define LL128_DATA_BYTES 120 /* of a line */
#define WORD_BYTES 8

/* If min exceeds max, min wins. */
static int clamp(int value, int min, int max)
{
	return WEFT_MAX(min, WEFT_MIN(value, max));
}

/* The blocks that it takes to fill the links of a plan. */
static int useful_blocks(const struct weft_graph *graph, enum weft_protocol protocol)
{
	const struct weft_gpu_facts *gpu = &graph->gpu;
	int blocks = protocol == WEFT_LL128 ? WEFT_MIN(gpu->blocks, LL128_RINGS) : gpu->blocks;

	if (gpu->through_host)
		blocks = WEFT_MIN(blocks, SHM_RINGS);
	if (gpu->uses_network && graph->max_local_ranks == 1)
		blocks = WEFT_MIN(blocks, RINGS_PER_NIC * WEFT_MAX(graph->min_rails, 1));
	return WEFT_MAX(blocks, 1);
}

static int count_rings(const struct weft_graph *graph, enum weft_protocol protocol,
		       enum weft_traffic traffic)
{
	int blocks = useful_blocks(graph, protocol), others = WEFT_MAX(graph->ranks - 1, 1);
	int routes = WEFT_MAX(graph->routes, 1), most;

	if (traffic == WEFT_TRAFFIC_MSCCL || traffic == WEFT_TRAFFIC_COLLNET)
		return 1;
	if (!graph->gpu.uses_network)
		return traffic == WEFT_TRAFFIC_ROUTES ? WEFT_MAX(blocks / routes, 1) : blocks;
	most = WEFT_MIN(blocks, graph->rules.wire_speed ? WEFT_MAX_NET_RINGS : TCP_RINGS);
	if (traffic == WEFT_TRAFFIC_ALL_PAIRS)
		return clamp((graph->rules.wire_speed ? 2 : 3) * most / others, 1, most);
	/* Each route has a NIC to fill. */
	if (traffic == WEFT_TRAFFIC_ROUTES)
		return clamp(graph->gpu.blocks / routes, 1, WEFT_MIN(most, RINGS_PER_NIC));
	return most;
}

static size_t halve_to_fit(size_t slot, size_t count, size_t total, size_t smallest)
{
	while (slot > smallest && slot * count > total)
		slot /= 2;
	return slot;
}

struct weft_link_size weft_link_size(const struct weft_graph *graph, enum weft_protocol protocol,
				     enum weft_traffic traffic)
{
	static const size_t full[WEFT_PROTOCOLS] = { [WEFT_LL] = WEFT_PLAN_SLOT,
						     [WEFT_LL128] = 128 * WEFT_KIB,
						     [WEFT_SIMPLE] = 512 * WEFT_KIB };
	size_t rings = (size_t)count_rings(graph, protocol, traffic), slot = full[protocol];
	size_t others = (size_t)WEFT_MAX(graph->ranks - 1, 1);
	size_t links = traffic == WEFT_TRAFFIC_ROUTES ? (size_t)WEFT_MAX(graph->routes, 1) : 1;
	bool is_bulk = graph->gpu.uses_network && protocol == WEFT_SIMPLE;

	if (traffic == WEFT_TRAFFIC_MSCCL)
		slot = WEFT_PLAN_SLOT;
	else if (traffic == WEFT_TRAFFIC_ALL_PAIRS && is_bulk)
		slot = halve_to_fit(WEFT_MIB, rings * others, NET_ALL_PAIRS_SLOTS_BYTES,
				    MIN_SLOT_BYTES);
	else if (traffic == WEFT_TRAFFIC_ALL_PAIRS)
		slot = halve_to_fit(slot, others, ALL_PAIRS_FULL_SLOTS * slot, MIN_SLOT_BYTES);
	else if (is_bulk)
		slot = halve_to_fit(WEFT_MIB, rings * links, NET_SLOTS_BYTES, 128 * WEFT_KIB);
	return (struct weft_link_size){ (int)rings, slot };
}

/* A rank may send to many others, and then each link is smaller. Half of the blocks receive. */
struct weft_link_size weft_p2p_link_size(const struct weft_graph *graph, bool crosses_network)
{
	int others = WEFT_MAX(graph->ranks - 1, 1), rings = P2P_RINGS;
	size_t slot = (graph->gpu.uses_network && others <= 16 ? 256 : 128) * WEFT_KIB;

	if (crosses_network && !graph->rules.wire_speed)
		rings = WEFT_MIN(8 / others, TCP_RINGS);
	else if (crosses_network)
		rings = others > 16 ? P2P_NET_RINGS / 2 : P2P_NET_RINGS;
	else if (graph->gpu.through_host)
		rings = SHM_RINGS / 2;
	return (struct weft_link_size){ clamp(rings, 1, graph->gpu.blocks / 2), slot };
}

struct weft_plan_outline weft_plan_outline(const struct weft_plan *plan)
{
	return (struct weft_plan_outline){ plan->collective,
					   plan->chunks_per_count ? 0 : plan->chunks,
					   plan->max_step_chunks, plan->stripes,
					   plan->max_workers };
}

/* How much data a slot holds besides the protocol's flags. */
static size_t slot_capacity(enum weft_protocol protocol, size_t slot_bytes)
{
	if (protocol == WEFT_LL)
		return slot_bytes / 2;
	if (protocol == WEFT_LL128)
		return slot_bytes / LINE_BYTES * LL128_DATA_BYTES;
	return slot_bytes;
}

/* The shortest message that is worth another block. */
static size_t min_message_bytes(const struct weft_graph *graph, enum weft_protocol protocol)
{
	if (graph->gpu.uses_network)
		return (graph->rules.wire_speed ? 16 : 128) * WEFT_KIB;
	return (protocol == WEFT_SIMPLE ? 16 : protocol == WEFT_LL ? 1 : 4) * WEFT_KIB;
}

/*
 * How many slices a ring's share is worth, if it has so many bytes in a step. More slices let one
 * be on the wire while a block copies another, but each waits for its own hops. Where the data
 * flows one way those waits overlap, and short slices fill the chain sooner.
 */
static size_t count_turns(const struct weft_graph *graph, enum weft_collective collective,
			  size_t bytes)
{
	bool is_one_way = weft_collective_is_one_way(collective);

	if (graph->gpu.uses_network && is_one_way && graph->rules.wire_speed)
		return WEFT_MIN(bytes / (128 * WEFT_KIB), 64);
	if (graph->gpu.uses_network || is_one_way)
		return WEFT_MIN(bytes / (128 * WEFT_KIB), 4);
	return 1;
}

struct weft_slicing weft_slice(const struct weft_graph *graph, struct weft_plan_outline outline,
			       enum weft_protocol protocol, struct weft_link_size link, int blocks,
			       size_t bytes)
{
	size_t rings = (size_t)clamp(blocks / outline.max_workers, 1, link.rings);
	size_t stripes = (size_t)outline.stripes, per_step = (size_t)outline.max_step_chunks;
	size_t chunks = (size_t)WEFT_MAX(outline.chunks, 1);
	size_t whole_chunk = WEFT_DIV_UP(WEFT_MAX(bytes, 1), chunks);
	size_t limit = slot_capacity(protocol, link.slot_bytes) / per_step;
	size_t unit = limit < LINE_BYTES ? WORD_BYTES : LINE_BYTES;
	size_t chunk = WEFT_DIV_UP(whole_chunk, rings * stripes), turns;
	uint64_t slices;

	/* Every block gets the same number of slices. */
	limit &= ~(unit - 1);
	turns = count_turns(graph, outline.collective, chunk * per_step);
	chunk = WEFT_DIV_UP(chunk, WEFT_MAX(turns, WEFT_DIV_UP(chunk, limit)));
	chunk = WEFT_MAX(chunk, min_message_bytes(graph, protocol) / per_step);
	chunk = WEFT_MIN(WEFT_ROUND_UP(WEFT_MIN(chunk, whole_chunk), LINE_BYTES), limit);
	/* With flags in the lines, a step can span fixed chunks only if one slice is all. */
	if (!outline.chunks && per_step > 1 && protocol != WEFT_SIMPLE)
		chunk = whole_chunk;
	// NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a slot has a word for each chunk
	slices = WEFT_DIV_UP(whole_chunk, chunk);
	return (struct weft_slicing){ chunk, slices,
				      (int)WEFT_MIN(rings, WEFT_DIV_UP(slices, stripes)) };
}
