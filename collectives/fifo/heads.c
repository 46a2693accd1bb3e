/* Connecting the heads of all hosts through the net plugin's CollNet table. */
#include <stdlib.h>

#include "collectives/fifo/switch.h"
#include "collectives/fifo/table.h"

struct bid {
	char handle[NCCL_NET_HANDLE_BYTES];
	uint64_t reduces; /* as the communicator's switch_reduces */
	uint32_t can;     /* and its switch_can; 0 after a failure */
};

static void count_heads(struct weft_graph *graph)
{
	graph->collnet_heads = WEFT_MIN(WEFT_MAX_COLLNET_HEADS, WEFT_MAX(graph->min_rails, 1));
	if (graph->rules.blocks)
		graph->collnet_heads =
			WEFT_MIN(graph->collnet_heads, WEFT_MAX(graph->rules.blocks / 2, 1));
	for (int host = 0; host < graph->hosts; host++)
		graph->collnet_heads =
			WEFT_MIN(graph->collnet_heads, weft_graph_local_ranks(graph, host));
}

/* Returns why not, or NULL. A plugin numbers its CollNet devices as it does its others. */
static const char *start(const struct weft_comm *comm, struct weft_switch *s, struct bid *own)
{
	const struct weft_graph *graph = &comm->graph;
	void *library = weft_table_library(&comm->config);
	int count = 0;

	s->version = 11;
	s->table = library ? weft_plugin_find(library, "ncclCollNetPlugin", 6, 12, &s->version)
			   : &ncclCollNetPlugin_v11;
	if (!s->table)
		return "NCCL_NET_PLUGIN has no CollNet table";
	s->started = !(s->version >= 11 ? s->v11->init(&s->ctx, 0, weft_log_current())
					: s->v6->init(weft_log_current()));
	if (!s->started || s->v6->devices(&count) || count < 1)
		return library ? "the plugin has no device for it"
			       : "Weft's own, in software, needs WEFT_COLLNET=1";
	s->device = graph->rank_topos[comm->rank]
			    .nics[weft_rails_pick(graph->rails_of[comm->rank], 0)]
			    .device %
		    count;
	if (s->version >= 11 ? s->v11->listen(s->ctx, s->device, own->handle, &s->listening)
			     : s->v6->listen(s->device, own->handle, &s->listening))
		return "the plugin cannot listen";
	own->can = 1u << WEFT_ALL_REDUCE;
	if (s->version >= 8 && s->v8->iallgather)
		own->can |= 1u << WEFT_ALL_GATHER;
	if (s->version >= 8 && s->v8->ireducescatter)
		own->can |= 1u << WEFT_REDUCE_SCATTER;
	return NULL;
}

static const char *join(const struct weft_comm *comm, struct weft_switch *s, int head,
			struct bid *bids)
{
	const struct weft_graph *graph = &comm->graph;
	void **handles = calloc((size_t)graph->hosts, sizeof(void *));
	bool joined;

	for (int host = 0; handles && host < graph->hosts; host++)
		handles[host] = bids[weft_graph_collnet_head(graph, host, head)].handle;
	joined = handles &&
		 !s->v6->connect(handles, graph->hosts, graph->host_of[comm->rank], s->listening,
				 &s->connection) &&
		 weft_switch_dress(s);
	free((void *)handles);
	for (int i = 0, can = 0; joined && i < WEFT_TYPES * WEFT_OPS; i++, can = 0)
		if (s->v6->reduce_support(i / WEFT_OPS, i % WEFT_OPS, &can) || !can)
			bids[comm->rank].reduces &= ~(UINT64_C(1) << i);
	return joined ? NULL : "the plugin cannot connect";
}

/* Tell all ranks how this one has fared, and keep what all can do. */
static int compare(struct weft_comm *comm, struct bid *bids, const char *obstacle)
{
	int err;

	if (obstacle) {
		bids[comm->rank].can = 0;
		weft_warn("rank %d: CollNet is off, since %s", comm->rank, obstacle);
	}
	err = weft_comm_gather(comm, bids, sizeof(*bids));
	for (int rank = 0; rank < comm->graph.ranks; rank++) {
		comm->switch_can &= err ? 0 : bids[rank].can;
		comm->switch_reduces &= bids[rank].reduces;
	}
	return err;
}

/* A switch knows nothing of WEFT_CLIP. */
int weft_switch_open(struct weft_comm *comm)
{
	struct weft_graph *graph = &comm->graph;
	struct bid *bids = calloc((size_t)graph->ranks, sizeof(*bids));
	struct weft_switch *s = comm->head = calloc(1, sizeof(*s));
	int head = -1, err;

	if (!bids || !s) {
		free(bids);
		return weft_comm_fail(comm, -ENOMEM, "there is no memory for CollNet");
	}
	count_heads(graph);
	for (int i = 0; i < graph->collnet_heads; i++)
		head = weft_graph_collnet_head(graph, graph->host_of[comm->rank], i) == comm->rank
			       ? i
			       : head;
	bids[comm->rank].can = comm->switch_can = ~0u;
	bids[comm->rank].reduces = comm->switch_reduces = comm->config.clip ? 0 : UINT64_MAX;
	err = compare(comm, bids, head < 0 ? NULL : start(comm, s, &bids[comm->rank]));
	if (comm->switch_can)
		err = compare(comm, bids, head < 0 ? NULL : join(comm, s, head, bids));
	graph->collnet_heads = comm->switch_can ? graph->collnet_heads : 0;
	if (graph->collnet_heads && head >= 0)
		weft_info(WEFT_LOG_INIT,
			  "rank %d is head %d of %d for the CollNet of %s (v%d), on device %d",
			  comm->rank, head, graph->collnet_heads, s->v6->name, s->version,
			  s->device);
	free(bids);
	return err;
}

void weft_switch_close(struct weft_switch *s)
{
	if (!s)
		return;
	weft_table_close(s->network);
	if (s->connection)
		WEFT_SWITCH_TAIL(s, close_coll)(s->connection);
	if (s->listening)
		WEFT_SWITCH_TAIL(s, close_listen)(s->listening);
	if (s->started && s->version >= 11)
		s->v11->finalize(s->ctx);
	free(s);
}
