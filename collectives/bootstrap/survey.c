/* What a rank finds out about its host, and about the others of its NVLink clique. */
#include <stdlib.h>
#include <string.h>

#include "base/cpu.h"
#include "base/text.h"
#include "collectives/bootstrap/terms.h"
#include "collectives/fifo/table.h"
#include "collectives/gpu/executor.h"

static bool dumps(const struct weft_comm *comm)
{
	return *comm->config.topo_dump_file && comm->config.topo_dump_rank == comm->rank;
}

/* The shape is not laid out yet, so a host's ranks are still rising in its order. */
static int detect(struct weft_comm *comm, struct weft_topo *topo, struct weft_rank_topo *rank_topo)
{
	const struct weft_graph *graph = &comm->graph;
	struct weft_topo_nic nics[WEFT_TABLE_DEVICES];
	struct weft_topo_live live = { comm->peers[comm->rank].host, weft_gpu_runtime(comm),
				       .nics = nics };
	int first = graph->position[comm->rank], seats = 0, err;
	char (*buses)[16];

	while (first && graph->host_of[graph->order[first - 1]] == graph->host_of[comm->rank])
		first--;
	while (first + seats < graph->ranks &&
	       graph->host_of[graph->order[first + seats]] == graph->host_of[comm->rank])
		seats++;
	if (!(buses = calloc((size_t)seats + 1, sizeof(*buses))))
		return weft_fail(ENOMEM, "cannot list a host's GPUs");
	for (int seat = 0; seat < seats; seat++)
		memcpy(buses[seat], comm->peers[graph->order[first + seat]].gpu, sizeof(*buses));
	live.buses = comm->gpu ? (const char (*)[16])buses : NULL;
	live.ranks = graph->order + first;
	live.gpu_count = comm->gpu ? seats : 0;
	live.nic_count = comm->networks ? weft_table_list(comm->networks, nics) : 0;
	err = weft_topo_detect(topo, &live);
	if (!err)
		weft_topo_describe_rank(topo, live.buses, seats,
					graph->position[comm->rank] - first, weft_cpu_mask(),
					rank_topo);
	free(buses);
	return err;
}

int weft_survey_host(struct weft_comm *comm, struct weft_terms *own, struct weft_topo **out)
{
	int err = 0;

	if (comm->graph.hosts > 1)
		err = weft_table_open(&comm->config, comm->traffic_class, &comm->networks);
	if (err || !(comm->networks || (comm->gpu && comm->graph.ranks > 1) || dumps(comm)))
		return err;
	if (!(*out = weft_topo_create()))
		return weft_fail(ENOMEM, "cannot allocate the topology");
	if ((err = weft_topo_load(*out, comm->config.topo_file)) ||
	    (err = detect(comm, *out, &own->rank_topo)))
		return err;
	own->clique = weft_topo_fabric(*out, comm->peers[comm->rank].gpu).clique;
	own->wire_speed =
		own->rank_topo.nic_count &&
		weft_table_pins(weft_table_device(comm->networks, own->rank_topo.nics[0].device));
	return 0;
}

/* Whether that is the first rank of another host of this rank's clique. */
static bool speaks_for_host(const struct weft_comm *comm, const struct weft_terms *all, int rank)
{
	return all[rank].clique && all[rank].clique == all[comm->rank].clique &&
	       !comm->graph.local_rank_of[rank];
}

static int tell_clique(struct weft_comm *comm, const struct weft_terms *all,
		       const struct weft_topo *topo)
{
	char *text = NULL;
	size_t len = 0;
	FILE *file = open_memstream(&text, &len);
	int err;

	if (file)
		weft_topo_write(topo, file);
	err = !file || fclose(file) ? weft_fail(ENOMEM, "cannot write the topology") : 0;
	for (int rank = 0; !err && rank < comm->graph.ranks; rank++)
		if (all[rank].clique == all[comm->rank].clique &&
		    comm->peers[rank].host != comm->peers[comm->rank].host)
			err = weft_comm_send(comm, rank, WEFT_TAG(WEFT_TOPOLOGY, 0), text, len);
	free(text);
	return err ? err : weft_comm_await_delivery(comm);
}

static int hear_host(struct weft_comm *comm, int rank, struct weft_topo *topo)
{
	struct weft_letter *letter;
	char why[400] = "there is no memory";
	int err = weft_comm_await(comm, rank, WEFT_TAG(WEFT_TOPOLOGY, 0), &letter);
	FILE *file;

	if (err)
		return err;
	file = fmemopen(letter->bytes, letter->len, "r");
	if (!file || !weft_topo_read(topo, file, why, sizeof(why)))
		err = weft_comm_fail(comm, -EPROTO, "cannot read the topology of rank %d: %s", rank,
				     why);
	if (file)
		fclose(file);
	free(letter);
	return err;
}

static void dump(const struct weft_comm *comm, const struct weft_topo *topo)
{
	FILE *file = fopen(comm->config.topo_dump_file, "we");

	if (file)
		weft_topo_write(topo, file);
	if (!file || fclose(file))
		weft_log(WEFT_WARN, WEFT_LOG_ALL, errno, "cannot write NCCL_TOPO_DUMP_FILE=%s",
			 comm->config.topo_dump_file);
}

static void report(const struct weft_comm *comm, const struct weft_topo *topo, int clique_hosts)
{
	const struct weft_rank_topo *rank_topo = &comm->graph.rank_topos[comm->rank];
	struct weft_topo_fabric fabric = weft_topo_fabric(topo, comm->peers[comm->rank].gpu);
	char nics[400] = "";

	for (int rail = 0; rail < rank_topo->nic_count; rail++)
		if (comm->graph.rails_of[comm->rank] >> rail & 1)
			weft_text_append(nics, sizeof(nics), " %s (%s)",
					 weft_topo_nic_name(topo, rank_topo->nics[rail].device),
					 weft_path_type_names[rank_topo->nics[rail].path.type]);
	weft_info(WEFT_LOG_INIT, "rank %d has %d routes, and the NICs:%s", comm->rank,
		  WEFT_MAX(comm->graph.routes, 1), *nics ? nics : " none");
	if (fabric.multicast || fabric.memory || clique_hosts > 1)
		weft_info(WEFT_LOG_INIT,
			  "rank %d is in an NVLink clique of %d hosts, %s multicast and %s fabric "
			  "memory; Weft uses neither",
			  comm->rank, clique_hosts, fabric.multicast ? "with" : "without",
			  fabric.memory ? "with" : "without");
}

int weft_survey_finish(struct weft_comm *comm, const struct weft_terms *all, struct weft_topo *topo)
{
	const struct weft_rank_topo *rank_topo = &comm->graph.rank_topos[comm->rank];
	int rail = weft_rails_pick(comm->graph.rails_of[comm->rank], 0), hosts = 1;
	int err = speaks_for_host(comm, all, comm->rank) ? tell_clique(comm, all, topo) : 0;

	for (int rank = 0; !err && rank < comm->graph.ranks; rank++) {
		if (speaks_for_host(comm, all, rank) &&
		    comm->peers[rank].host != comm->peers[comm->rank].host) {
			err = hear_host(comm, rank, topo);
			hosts++;
		}
	}
	if (err)
		return err;
	if (weft_topo_nic_cpus(topo, rank_topo->nics[rail].device, &comm->near_nic))
		CPU_AND(&comm->near_nic, &comm->near_nic, weft_cpu_mask());
	if (dumps(comm))
		dump(comm, topo);
	report(comm, topo, hosts);
	return 0;
}
