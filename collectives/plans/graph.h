/*
 * The ranks, where they are, and how data is to go between them. Every rank works out the whole
 * shape from the same sites, and so all agree without another word.
 *
 * A rail joins the like NICs of all hosts. A route is one ring through all ranks, which enters and
 * leaves each host by a gate. A relay forwards for a rank of its host that has no good way itself.
 */
#ifndef WEFT_COLLECTIVES_GRAPH_H
#define WEFT_COLLECTIVES_GRAPH_H

#include <stdbool.h>
#include <stddef.h>

#include "base/util.h"
#include "collectives/plans/rank_topo.h"

#define WEFT_MAX_ROUTES 32
#define WEFT_MAX_COLLNET_HEADS 8 /* ranks of a host that use CollNet */

/* As NCCL_CROSS_NIC numbers it. */
enum weft_cross_nic {
	WEFT_CROSS_NIC_NEVER,
	WEFT_CROSS_NIC_FREELY,
	WEFT_CROSS_NIC_IF_NEEDED,
};

struct weft_graph_rules {
	enum weft_cross_nic cross_nic;
	int min_routes, max_routes; /* 0 for no limit */
	int blocks;                 /* that relays must fit in; 0 forbids them */
	bool pxn;
	bool wire_speed; /* NICs move data at their ports' rates, as TCP does not */
};

struct weft_route_nics {
	uint8_t in, out; /* rails */
	int relay;       /* the rank that sends for the host's last, or -1 */
};

struct weft_graph {
	int ranks;
	int hosts;    /* groups of ranks that share memory */
	int per_host; /* 0 if they are not all alike */
	bool on_gpu;
	int *order;    /* the ranks, host by host */
	int *position; /* of each rank in that order */

	/* rails.c. Until the shape is laid out, the rest is zero and plans follow the order. */
	struct weft_graph_rules rules;
	struct weft_rank_topo
		*rank_topos; /* by rank, with their NICs by rail; one that it lacks has no rate */
	int *host_of, *local_rank_of; /* by rank; a seat is as sites number it */
	int *host_start;              /* the place at which each host starts, and then the end */
	uint32_t *rails_of;           /* by rank: a bit for each of its own */
	int max_local_ranks;
	int min_rails; /* in use on a host */
	bool relays;   /* in some plans that are no rings */

	/* routes.c. With no routes, a ring follows the order. */
	int routes;
	int *route_order, *route_position;  /* route after route */
	struct weft_route_nics *route_nics; /* by route, and then by host */
	int max_relayed_routes;             /* routes, by one rank */

	/* In bytes a microsecond, at the worst place; 0 if unknown. */
	double ring_rate; /* of all routes together */
	double mesh_rate; /* from a GPU to all the others of its host at once */
	double nic_rate;

	int collnet_heads; /* 0 without CollNet */
};

static inline int weft_graph_local_ranks(const struct weft_graph *graph, int host)
{
	return graph->host_start[host + 1] - graph->host_start[host];
}

static inline int weft_graph_rank_at(const struct weft_graph *graph, int host, int seat)
{
	return graph->order[graph->host_start[host] + seat];
}

/* Rounded up, it is the first of the seats that are dealt that NIC. */
static inline int weft_graph_collnet_head(const struct weft_graph *graph, int host, int head)
{
	return weft_graph_rank_at(
		graph, host,
		WEFT_DIV_UP(head * weft_graph_local_ranks(graph, host), graph->collnet_heads));
}

/* rails.c */
/*
 * The order must be there, with each host's ranks rising, and host_of. This takes over the sites,
 * and puts each host's ranks in the order of their GPUs. False without memory.
 */
bool weft_graph_compute(struct weft_graph *graph, struct weft_rank_topo *rank_topos,
			struct weft_graph_rules rules);
/* Also the order, whose allocation the places share, and host_of. */
void weft_graph_free(struct weft_graph *graph);
/* Between two ranks of a host. */
struct weft_topo_path weft_graph_path(const struct weft_graph *graph, int from, int to);
/* The rails that a host's ranks call their own. */
uint32_t weft_graph_host_rails(const struct weft_graph *graph, int host);
/* The nth of the rails, counting round; 0 if there are none. */
int weft_rails_pick(uint32_t rails, int nth);

/* The NICs between ranks of two hosts, off the routes. `turn` spreads pairs over a rank's rails. */
struct weft_hop {
	int out, in; /* rails */
};

struct weft_hop weft_graph_hop(const struct weft_graph *graph, int from, int to, int turn,
			       bool needy);
/* The rank that relays between two others, off the routes; or -1. */
int weft_graph_relay(const struct weft_graph *graph, int from, int to);

/* routes.c. False without memory. */
bool weft_routes_find(struct weft_graph *graph);

#endif
