/*
 * Connecting the heads of all hosts. The heads listen, all ranks gather their handles, the heads
 * connect, and all ranks gather again to learn what every head can do.
 */
#include <stdlib.h>

#include "collectives/collnet/collnet.h"
#include "collectives/collnet/conn.h"
#include "collectives/comm/error.h"
#include "collectives/netplugin/load.h"
#include "collectives/netplugin/netdev.h"

/* What each rank tells all others. A rank that is no head claims to support everything. */
struct collnet_report {
	char handle[NCCL_NET_HANDLE_BYTES];
	uint64_t reductions;  /* as in struct weft_collnet */
	uint32_t collectives; /* as in struct weft_collnet; 0 after a failure */
};

static int count_heads(const struct weft_graph *graph)
{
	int heads = WEFT_MIN(WEFT_MAX_COLLNET_HEADS, WEFT_MAX(graph->min_rails, 1));

	if (graph->rules.blocks)
		heads = WEFT_MIN(heads, WEFT_MAX(graph->rules.blocks / 2, 1));
	for (int host = 0; host < graph->hosts; host++)
		heads = WEFT_MIN(heads, weft_graph_local_ranks(graph, host));
	return heads;
}

/* This rank's index among the heads of its host, or -1. */
static int own_head_index(const struct weft_comm *comm)
{
	const struct weft_graph *graph = &comm->graph;

	for (int head = graph->collnet_heads - 1; head >= 0; head--)
		if (weft_graph_collnet_head(graph, graph->host_of[comm->rank], head) == comm->rank)
			return head;
	return -1;
}

static bool start_plugin(struct weft_collnet_conn *conn)
{
	if (conn->version >= 11)
		return conn->v11->init(&conn->ctx, 0, weft_log_current()) == ncclSuccess;
	return conn->v6->init(weft_log_current()) == ncclSuccess;
}

static bool start_listening(struct weft_collnet_conn *conn, void *handle)
{
	if (conn->version >= 11)
		return conn->v11->listen(conn->ctx, conn->device, handle, &conn->listener) ==
		       ncclSuccess;
	return conn->v6->listen(conn->device, handle, &conn->listener) == ncclSuccess;
}

/* Returns NULL, or else the reason why this head cannot use CollNet. */
static const char *listen_as_head(const struct weft_comm *comm, struct collnet_report *own)
{
	struct weft_collnet_conn *conn = comm->collnet->conn;
	void *library = weft_netplugin_library(&comm->options.config);
	int first_rail = weft_rails_pick(comm->graph.rails_of[comm->rank], 0), devices = 0;

	conn->table = &ncclCollNetPlugin_v11;
	conn->version = 11;
	if (library)
		conn->table =
			weft_netplugin_dlsym(library, "ncclCollNetPlugin", 6, 12, &conn->version);
	if (!conn->table)
		return "NCCL_NET_PLUGIN has no CollNet table";
	conn->started = start_plugin(conn);
	if (!conn->started && !library)
		return "Weft's own, in software, did not start; the warning before this says why";
	if (!conn->started || conn->v6->devices(&devices) || devices < 1)
		return library ? "the plugin has no device for it"
			       : "Weft's own, in software, needs WEFT_COLLNET=1";
	/* A plugin numbers its CollNet devices as it numbers its net devices. */
	conn->device = comm->graph.rank_topos[comm->rank].nics[first_rail].device % devices;
	if (!start_listening(conn, own->handle))
		return "the plugin cannot listen";
	own->collectives = WEFT_BIT(WEFT_ALL_REDUCE);
	if (conn->version >= 8 && conn->v8->iallgather)
		own->collectives |= WEFT_BIT(WEFT_ALL_GATHER);
	if (conn->version >= 8 && conn->v8->ireducescatter)
		own->collectives |= WEFT_BIT(WEFT_REDUCE_SCATTER);
	return NULL;
}

/* On these GPUs of AMD's, the 8-bit floats have an encoding that no switch knows. */
static bool has_fnuz_floats(const struct weft_comm *comm)
{
	unsigned capability = comm->graph.rank_topos[comm->rank].capability;

	return capability >= 900 && capability < 950;
}

static uint64_t supported_reductions(const struct weft_collnet_conn *conn, bool fnuz)
{
	uint64_t reductions = 0;

	for (int type = 0; type < (fnuz ? WEFT_FLOAT8_E4M3 : WEFT_TYPES); type++) {
		for (int op = 0; op < WEFT_OPS; op++) {
			int supported = 0;

			if (conn->v6->reduce_support(type, op, &supported) == ncclSuccess &&
			    supported)
				reductions |= weft_collnet_reduction_bit(type, op);
		}
	}
	return reductions;
}

/*
 * Connect to the heads with the same index on all hosts. Returns NULL, or else the reason why not.
 */
static const char *connect_as_head(const struct weft_comm *comm, int head,
				   struct collnet_report *reports)
{
	const struct weft_graph *graph = &comm->graph;
	struct weft_collnet *collnet = comm->collnet;
	struct weft_collnet_conn *conn = collnet->conn;
	void **handles = calloc((size_t)graph->hosts, sizeof(void *));

	for (int host = 0; handles && host < graph->hosts; host++)
		handles[host] = reports[weft_graph_collnet_head(graph, host, head)].handle;
	if (handles && conn->v6->connect(handles, graph->hosts, graph->host_of[comm->rank],
					 conn->listener, &conn->coll_comm) == ncclSuccess)
		collnet->netdev = weft_collnet_make_netdev(conn);
	free((void *)handles);
	if (!collnet->netdev)
		return "the plugin cannot connect";
	reports[comm->rank].reductions &= supported_reductions(conn, has_fnuz_floats(comm));
	return NULL;
}

/* Tell all ranks how this rank has fared, and keep only what all of them support. */
static int share_reports(struct weft_comm *comm, struct collnet_report *reports,
			 const char *why_not)
{
	struct weft_collnet *collnet = comm->collnet;
	int err;

	if (why_not) {
		reports[comm->rank].collectives = 0;
		weft_warn("rank %d: CollNet is off, since %s", comm->rank, why_not);
	}
	err = weft_comm_allgather(comm, reports, sizeof(*reports));
	for (int rank = 0; rank < comm->graph.ranks; rank++) {
		collnet->collectives &= reports[rank].collectives;
		collnet->reductions &= reports[rank].reductions;
	}
	if (err)
		collnet->collectives = 0;
	return err;
}

static int connect_heads(struct weft_comm *comm, struct collnet_report *reports)
{
	struct weft_collnet *collnet = comm->collnet;
	struct collnet_report *own = &reports[comm->rank];
	int head, err;

	comm->graph.collnet_heads = count_heads(&comm->graph);
	head = own_head_index(comm);
	own->collectives = collnet->collectives = UINT32_MAX;
	/* CollNet knows nothing of WEFT_CLIP, so with that setting it may not reduce. */
	own->reductions = collnet->reductions = comm->options.config.clip ? 0 : UINT64_MAX;
	err = share_reports(comm, reports, head < 0 ? NULL : listen_as_head(comm, own));
	if (collnet->collectives)
		err = share_reports(comm, reports,
				    head < 0 ? NULL : connect_as_head(comm, head, reports));
	if (!collnet->collectives)
		comm->graph.collnet_heads = 0;
	else if (head >= 0)
		weft_info(WEFT_LOG_INIT,
			  "rank %d is head %d of %d for the CollNet of %s (v%d), on device %d",
			  comm->rank, head, comm->graph.collnet_heads, collnet->conn->v6->name,
			  collnet->conn->version, collnet->conn->device);
	return err;
}

int weft_collnet_open(struct weft_comm *comm)
{
	struct collnet_report *reports = calloc((size_t)comm->graph.ranks, sizeof(*reports));
	int err;

	comm->collnet = calloc(1, sizeof(*comm->collnet));
	if (comm->collnet)
		comm->collnet->conn = calloc(1, sizeof(*comm->collnet->conn));
	if (reports && comm->collnet && comm->collnet->conn)
		err = connect_heads(comm, reports);
	else
		err = weft_comm_fail(comm, -ENOMEM, "there is no memory for CollNet");
	free(reports);
	return err;
}

static void close_conn(struct weft_collnet_conn *conn)
{
	if (conn->coll_comm)
		WEFT_COLLNET_CALL(conn, close_coll)(conn->coll_comm);
	if (conn->listener)
		WEFT_COLLNET_CALL(conn, close_listen)(conn->listener);
	if (conn->started && conn->version >= 11)
		conn->v11->finalize(conn->ctx);
	free(conn);
}

void weft_collnet_close(struct weft_collnet *collnet)
{
	if (!collnet)
		return;
	weft_netdevs_close(collnet->netdev);
	if (collnet->conn)
		close_conn(collnet->conn);
	free(collnet);
}
