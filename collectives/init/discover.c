/* What a rank finds out about its host, and about the other hosts of its NVLink clique. */
#include <stdlib.h>

#include "base/cpu.h"
#include "base/notice.h"
#include "base/text.h"
#include "collectives/comm/error.h"
#include "collectives/init/setup.h"
#include "collectives/netplugin/netdev.h"

/* Between two GPUs multicast saves no traffic, and NCCL's cost model prefers a ring. */
#define MIN_MULTICAST_GPUS 3

static bool dumps_topo(const struct weft_comm *comm)
{
	const struct weft_config *config = &comm->options.config;

	return *config->topo_dump_file && config->topo_dump_rank == comm->rank;
}

/* The graph is not computed yet, so its order still lists each host's ranks by rising number. */
static int detect_topo(struct weft_comm *comm, struct weft_topo *topo, struct weft_rank_topo *own)
{
	const struct weft_graph *graph = &comm->graph;
	struct weft_topo_nic nics[WEFT_MAX_NETDEVS];
	struct weft_topo_live live = { .host = comm->peers[comm->rank].host,
				       .runtime = weft_gpu_runtime(comm),
				       .nics = nics };
	int host = graph->host_of[comm->rank], first = graph->position[comm->rank];
	int local_ranks = 0, err;
	char (*buses)[16];

	while (first && graph->host_of[graph->order[first - 1]] == host)
		first--;
	while (first + local_ranks < graph->ranks &&
	       graph->host_of[graph->order[first + local_ranks]] == host)
		local_ranks++;
	buses = calloc((size_t)local_ranks + 1, sizeof(*buses));
	if (!buses)
		return weft_fail(ENOMEM, "cannot list a host's GPUs");
	for (int i = 0; i < local_ranks; i++)
		memcpy(buses[i], comm->peers[graph->order[first + i]].gpu, sizeof(*buses));
	live.ranks = graph->order + first;
	if (comm->gpu) {
		live.buses = (const char (*)[16])buses;
		live.gpu_count = local_ranks;
	}
	if (comm->netdevs)
		live.nic_count = weft_netdevs_describe(comm->netdevs, nics);
	err = weft_topo_detect(topo, &live);
	if (!err)
		weft_topo_describe_rank(topo, live.buses, local_ranks,
					graph->position[comm->rank] - first, weft_cpu_mask(), own);
	free(buses);
	return err;
}

static bool needs_topo(const struct weft_comm *comm)
{
	return comm->netdevs || (comm->gpu && comm->graph.ranks > 1) || dumps_topo(comm);
}

int weft_discover_host(struct weft_comm *comm, struct weft_proposal *own, struct weft_topo **topo)
{
	const struct weft_config *config = &comm->options.config;
	int err = 0;

	if (comm->graph.hosts > 1)
		err = weft_netdevs_open(config, comm->options.traffic_class, &comm->netdevs);
	if (err || !needs_topo(comm))
		return err;
	*topo = weft_topo_create();
	if (!*topo)
		return weft_fail(ENOMEM, "cannot allocate the topology");
	err = weft_topo_load(*topo, config->topo_file);
	if (!err)
		err = detect_topo(comm, *topo, &own->topo);
	if (err)
		return err;
	own->clique = weft_topo_fabric(*topo, comm->peers[comm->rank].gpu).clique;
	/* Every network but Weft's TCP is taken to run at its port's rate. */
	if (own->topo.nic_count)
		own->wire_speed = weft_netdev_needs_reg_mr(
			weft_netdevs_get(comm->netdevs, own->topo.nics[0].device));
	return 0;
}

/* Whether the rank is in this rank's clique, and sends the clique the topology of its host. */
static bool speaks_for_host(const struct weft_comm *comm, const struct weft_proposal *all, int rank)
{
	return all[rank].clique && all[rank].clique == all[comm->rank].clique &&
	       comm->graph.local_rank_of[rank] == 0;
}

static int send_topo_to_clique(struct weft_comm *comm, const struct weft_proposal *all,
			       const struct weft_topo *topo)
{
	char *text = NULL;
	size_t len = 0;
	FILE *file = open_memstream(&text, &len);
	int err = 0;

	if (file)
		weft_topo_write(topo, file);
	if (!file || fclose(file))
		err = weft_fail(ENOMEM, "cannot write the topology");
	for (int rank = 0; !err && rank < comm->graph.ranks; rank++)
		if (all[rank].clique == all[comm->rank].clique &&
		    !weft_comm_shares_host(comm, rank))
			err = weft_comm_oob_send(comm, rank, weft_oob_tag(WEFT_OOB_TOPOLOGY, 0),
						 text, len);
	free(text);
	return err;
}

static int merge_topo_from(struct weft_comm *comm, int rank, struct weft_topo *topo)
{
	struct weft_oob_msg *msg;
	char why[400] = "there is no memory";
	int err = weft_comm_oob_recv(comm, rank, weft_oob_tag(WEFT_OOB_TOPOLOGY, 0), &msg);
	FILE *file;

	if (err)
		return err;
	file = fmemopen(msg->bytes, msg->len, "r");
	if (!file || !weft_topo_read(topo, file, why, sizeof(why)))
		err = weft_comm_fail(comm, -EPROTO, "cannot read the topology of rank %d: %s", rank,
				     why);
	if (file)
		fclose(file);
	free(msg);
	return err;
}

static void dump_topo(const char *path, const struct weft_topo *topo)
{
	FILE *file = fopen(path, "we");

	if (file)
		weft_topo_write(topo, file);
	if (!file || fclose(file))
		weft_log(WEFT_WARN, WEFT_LOG_ALL, errno, "cannot write NCCL_TOPO_DUMP_FILE=%s",
			 path);
}

static void log_topo(const struct weft_comm *comm, const struct weft_topo *topo, int clique_hosts)
{
	const struct weft_rank_topo *own = &comm->graph.rank_topos[comm->rank];
	struct weft_topo_fabric fabric = weft_topo_fabric(topo, comm->peers[comm->rank].gpu);
	char nics[400] = "";

	for (int rail = 0; rail < own->nic_count; rail++)
		if (comm->graph.rails_of[comm->rank] & WEFT_BIT(rail))
			weft_text_append(nics, sizeof(nics), " %s (%s)",
					 weft_topo_nic_name(topo, own->nics[rail].device),
					 weft_path_type_names[own->nics[rail].path.type]);
	weft_info(WEFT_LOG_INIT, "rank %d: routes %d, NICs%s", comm->rank,
		  WEFT_MAX(comm->graph.routes, 1), *nics ? nics : " none");
	if (fabric.multicast || fabric.memory || clique_hosts > 1)
		weft_info(WEFT_LOG_INIT,
			  "rank %d is in an NVLink clique of %d hosts, %s multicast and %s fabric "
			  "memory; Weft uses neither",
			  comm->rank, clique_hosts, fabric.multicast ? "with" : "without",
			  fabric.memory ? "with" : "without");
}

static bool machine_has_shared_gpu(const struct weft_comm *comm)
{
	const struct weft_peer *peers = comm->peers;

	for (int rank = 0; rank < comm->graph.ranks; rank++) {
		if (peers[rank].machine != peers[comm->rank].machine)
			continue;
		for (int other = 0; other < rank; other++)
			if (weft_peers_share_gpu(&peers[rank], &peers[other]))
				return true;
	}
	return false;
}

static bool nccl_would_multicast(const struct weft_comm *comm, struct weft_topo_fabric fabric)
{
	const struct weft_config *config = &comm->options.config;
	const struct weft_graph *graph = &comm->graph;
	unsigned algorithms = weft_collective_set(&config->algorithms, WEFT_ALL_REDUCE);

	return fabric.multicast && config->nvls_enable &&
	       (!algorithms || algorithms & (WEFT_ALGO_NVLS | WEFT_ALGO_NVLS_TREE)) &&
	       graph->rank_topos[comm->rank].has_nvswitch &&
	       weft_graph_local_ranks(graph, graph->host_of[comm->rank]) >= MIN_MULTICAST_GPUS;
}

/* Say once in a process that NCCL would use something of NVLink's that the library does not. */
static void notice_unused_nvlink(const struct weft_comm *comm, const struct weft_topo *topo,
				 int clique_hosts)
{
	static atomic_flag noticed = ATOMIC_FLAG_INIT;
	const struct weft_config *config = &comm->options.config;
	struct weft_topo_fabric fabric = weft_topo_fabric(topo, comm->peers[comm->rank].gpu);
	bool joins_hosts = clique_hosts > 1 && fabric.memory && config->mnnvl_enable;

	if (!joins_hosts && !nccl_would_multicast(comm, fabric))
		return;
	if (config->p2p_disable || machine_has_shared_gpu(comm) ||
	    atomic_flag_test_and_set(&noticed))
		return;
	weft_notice(WEFT_NOTICE_UNUSED,
		    "these GPUs have %s, which libweft does not use. NCCL with Weft's plugin "
		    "(NCCL_NET_PLUGIN=weft) will be faster here",
		    joins_hosts ? "NVLink between hosts" : "NVLink multicast (NVLS)");
}

static void find_nic_cores(struct weft_comm *comm, const struct weft_topo *topo)
{
	int first_rail = weft_rails_pick(comm->graph.rails_of[comm->rank], 0);
	int device = comm->graph.rank_topos[comm->rank].nics[first_rail].device;
	cpu_set_t *cores = &comm->options.nic_cores;

	if (weft_topo_nic_cpus(topo, device, cores))
		CPU_AND(cores, cores, weft_cpu_mask());
}

int weft_discover_clique(struct weft_comm *comm, const struct weft_proposal *all,
			 struct weft_topo *topo)
{
	int clique_hosts = 1, err = 0;

	if (speaks_for_host(comm, all, comm->rank))
		err = send_topo_to_clique(comm, all, topo);
	for (int rank = 0; !err && rank < comm->graph.ranks; rank++) {
		if (speaks_for_host(comm, all, rank) && !weft_comm_shares_host(comm, rank)) {
			err = merge_topo_from(comm, rank, topo);
			clique_hosts++;
		}
	}
	if (err)
		return err;
	find_nic_cores(comm, topo);
	if (dumps_topo(comm))
		dump_topo(comm->options.config.topo_dump_file, topo);
	log_topo(comm, topo, clique_hosts);
	notice_unused_nvlink(comm, topo, clique_hosts);
	return 0;
}
