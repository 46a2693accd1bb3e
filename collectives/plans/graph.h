/*
 * A communicator's graph: which ranks are on which host, and by which links and NICs data goes
 * between them. Every rank computes the whole graph from the same gathered weft_rank_topo structs,
 * so all ranks agree on it with no further message.
 *
 * - A rail is one NIC port of a host, together with the matching port of every other host.
 * - A route is the order of one ring through all ranks, with the NICs by which it enters and leaves
 *   each host.
 * - A relay is a rank that forwards for another rank of its host, which has no good path itself.
 * - A rank's position is its index in `order`, and its local position counts from its host's first.
 *   Positions follow the GPUs' bus ids. Local ranks, in contrast, follow the ranks' numbers.
 */
#ifndef WEFT_COLLECTIVES_GRAPH_H
#define WEFT_COLLECTIVES_GRAPH_H

#include <stdbool.h>
#include <stddef.h>

#include "base/util.h"
#include "collectives/plans/rank_topo.h"

#define WEFT_MAX_ROUTES 32
#define WEFT_MAX_COLLNET_HEADS 8 /* ranks of one host that talk to the CollNet switch */

/*
 * Whether a message may leave on one rail and arrive on another. The values are NCCL_CROSS_NIC's.
 */
enum weft_cross_nic {
	WEFT_CROSS_NIC_NEVER,
	WEFT_CROSS_NIC_FREELY,
	WEFT_CROSS_NIC_IF_NEEDED,
};

/* The settings that a graph depends on. All ranks must use the same values. */
struct weft_graph_rules {
	enum weft_cross_nic cross_nic;
	int min_routes, max_routes; /* 0 for no limit */
	/* A kernel has this many blocks, which must leave some for relaying. 0 forbids relays. */
	int blocks;
	bool pxn;        /* a rank may send through the GPU that is next to a NIC */
	bool wire_speed; /* NICs move data at their ports' rates, which TCP does not */
};

/* What plans and the cost model know of the GPUs. All ranks must use the same values. */
struct weft_gpu_facts {
	int blocks;          /* that a kernel may have */
	int ranks_per_gpu;   /* the most that share one */
	double memory_rate;  /* in bytes per microsecond, or 0 if it is not known */
	bool uses_network;   /* Some link of some rank may. */
	bool through_host;   /* Some two GPUs of a host cannot use each other's memory. */
	bool reads_in_place; /* The ranks of each host read each other's buffers, unregistered too.
			      */
};

/* How one route enters and leaves one host. */
struct weft_route_nics {
	uint8_t in, out; /* rails */
	int relay;       /* the rank that sends for the route's last rank on this host, or -1 */
};

struct weft_graph {
	int ranks;
	int hosts;    /* groups of ranks that share memory */
	int per_host; /* ranks on each host, or 0 if hosts differ */
	bool on_gpu;
	int *order;    /* all ranks, host by host */
	int *position; /* by rank: its index in `order`, whose allocation this array shares */
	int *host_of;  /* by rank */

	/* graph.c sets these fields. Until then they are zero, and plans follow `order` alone. */
	struct weft_graph_rules rules;
	/* By rank. Their NICs are indexed by rail, and a NIC that a rank lacks has a rate of 0. */
	struct weft_rank_topo *rank_topos;
	int *local_rank_of; /* by rank: its index in the peer_paths of its host's ranks */
	int *host_start;    /* by host: its first position; host_start[hosts] is `ranks` */
	uint32_t *rails_of; /* by rank: a bit for each rail that is assigned to it */
	int max_local_ranks;
	int min_rails; /* the fewest rails that any host uses */
	bool relays;   /* some rank needs a relay to reach all others */
	bool relays_within_hosts;
	int rail_stride; /* see weft_graph_rail_stride() */

	/* routes.c sets these fields. With no routes, a ring follows `order`. */
	int routes;
	int *route_order, *route_position;  /* an `order` and a `position` for each route in turn */
	struct weft_route_nics *route_nics; /* indexed by route * hosts + host */
	int max_relayed_routes;             /* the most routes that one rank relays for */

	/* Rates are in bytes per microsecond, at the slowest place. They are 0 if unknown. */
	double ring_rate; /* of all routes together */
	double mesh_rate; /* from a GPU to all the other GPUs of its host at once */
	double nic_rate;  /* of one NIC */

	struct weft_gpu_facts gpu; /* The GPU executor sets this during set-up. */
	int collnet_heads;         /* on each host; 0 without CollNet */
	bool single_tree; /* Tree all-reduces in one tree, which adds every element in one order */
};

/* The number of ranks on a host. */
static inline int weft_graph_local_ranks(const struct weft_graph *graph, int host)
{
	return graph->host_start[host + 1] - graph->host_start[host];
}

static inline int weft_graph_rank_at(const struct weft_graph *graph, int host, int local_position)
{
	return graph->order[graph->host_start[host] + local_position];
}

/*
 * The rank that is a host's CollNet head with the given number. Heads are spread evenly over the
 * host. Rounding up picks the first of the ranks that share a NIC, so that each head has its own.
 */
static inline int weft_graph_collnet_head(const struct weft_graph *graph, int host, int number)
{
	return weft_graph_rank_at(
		graph, host,
		WEFT_DIV_UP(number * weft_graph_local_ranks(graph, host), graph->collnet_heads));
}

/* graph.c */

/*
 * Compute the rails, the relays and the routes. The caller has set every field from `ranks` to
 * `host_of`, with each host's ranks in rising order; they are then sorted by their GPUs' bus ids.
 * The graph takes over rank_topos, which is from malloc() or NULL. Returns false if there is no
 * memory.
 */
bool weft_graph_compute(struct weft_graph *graph, struct weft_rank_topo *rank_topos,
			struct weft_graph_rules rules);
/* Free all of the graph's arrays, including `order` and `host_of`, which the caller allocated. */
void weft_graph_free(struct weft_graph *graph);
/*
 * How much a rank's number grows from one host to the next at every local position, or 0 if the
 * ranks are not laid out so regularly.
 */
int weft_graph_rail_stride(const struct weft_graph *graph);
/* The path between two ranks of one host. */
struct weft_topo_path weft_graph_path(const struct weft_graph *graph, int from, int to);
/* A bit for each rail that is assigned to some rank of the host. */
uint32_t weft_graph_host_rails(const struct weft_graph *graph, int host);
/* The nth rail in a mask, where n wraps round. Returns 0 for an empty mask. */
int weft_rails_pick(uint32_t rails, int nth);

/* The rails by which a message leaves one host and enters another. */
struct weft_hop {
	int out, in;
};

/*
 * The hop between ranks of two hosts, for traffic that follows no route. Different values of
 * `spread` select different rails of a rank that has several. With `needs_crossing`,
 * WEFT_CROSS_NIC_IF_NEEDED lets the sender use its own rail if the receiver's is far from it.
 */
struct weft_hop weft_graph_hop(const struct weft_graph *graph, int from, int to, int spread,
			       bool needs_crossing);
/*
 * The hop of one ring of a GPU's link for sends. Often only some of a host's ranks send at once, so
 * such a link uses all rails that are nearest to both ends, and not only those assigned to them.
 */
struct weft_hop weft_graph_p2p_hop(const struct weft_graph *graph, int from, int to, int ring);
/* The rank that relays between two others, for traffic that follows no route; or -1. */
int weft_graph_relay(const struct weft_graph *graph, int from, int to);

/* routes.c */

/* The last stage of weft_graph_compute(). Returns false if there is no memory. */
bool weft_routes_find(struct weft_graph *graph);

#endif
