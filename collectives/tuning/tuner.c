/* Using a third party's NCCL tuner plugin, of any version from 2 to 6. */
#include <dlfcn.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "base/hash.h"
#include "collectives/netplugin/load.h"
#include "collectives/tuning/selector.h"
#include "plugin-api/nccl_tuner.h"

/* NCCL's table of costs has a row for each algorithm, with a cell for each protocol. */
#define COST_CELLS (NCCL_ALGORITHMS * NCCL_PROTOCOLS)

struct weft_tuner {
	union {
		const void *table;
		const struct nccl_tuner_v2 *v2;
		const struct nccl_tuner_v3 *v3;
		const struct nccl_tuner_v5 *v5;
	};
	int version;
	void *ctx;
};

/* Without a name, NCCL tries libnccl-tuner.so and then the net plugin's library. */
static void *open_default_library(const struct weft_config *config)
{
	void *library = dlopen("libnccl-tuner.so", RTLD_NOW | RTLD_LOCAL);

	return library ? library : weft_netplugin_library(config);
}

/*
 * Weft's own tuner plugin is never used. It serves the rows of the tuning table that are meant for
 * NCCL, and the library has rows of its own there.
 */
static int find_tuner(const struct weft_config *config, struct weft_tuner *tuner)
{
	const char *name = config->tuner_plugin;
	char why[512] = "";
	void *library;

	if (!strcasecmp(name, "none") || !strcasecmp(name, "weft"))
		return 0;
	library = *name ? weft_netplugin_dlopen("tuner", name, why, sizeof(why))
			: open_default_library(config);
	tuner->table = weft_netplugin_dlsym(library, "ncclTunerPlugin", 2, 6, &tuner->version);
	if (*name && !tuner->table)
		return weft_refuse(
			ENOPKG,
			"cannot load NCCL_TUNER_PLUGIN. %sUnset it to use Weft's own choice",
			library ? "It has no ncclTunerPlugin_v2 to v6. " : why);
	if (tuner->table && !strcmp(tuner->v2->name, "Weft"))
		tuner->table = NULL;
	return 0;
}

/* A tuner may change the constants of NCCL's cost model. Weft has its own model, and drops them. */
static ncclResult_t start_tuner(const struct weft_comm *comm, struct weft_tuner *tuner)
{
	const struct weft_graph *graph = &comm->graph;
	size_t ranks = (size_t)graph->ranks, hosts = (size_t)graph->hosts;
	uint64_t comm_id = comm->oob.id >> 32;
	struct nccl_nvl_domains domains = { graph->hosts, graph->ranks / graph->hosts,
					    WEFT_DIV_UP(graph->ranks, graph->hosts) };
	struct nccl_tuner_constants constants = { { 0 } };

	if (tuner->version < 5)
		return tuner->v2->init(ranks, hosts, weft_log_current(), &tuner->ctx);
	return tuner->v5->init(&tuner->ctx, comm_id, ranks, hosts, weft_log_current(), &domains,
			       &constants);
}

int weft_tuner_open(const struct weft_comm *comm, struct weft_tuner **out, uint64_t *digest)
{
	struct weft_tuner tuner = { .version = 0 };
	int err = find_tuner(&comm->options.config, &tuner);

	if (err || !tuner.table)
		return err;
	if (start_tuner(comm, &tuner) != ncclSuccess)
		return weft_refuse(
			EIO,
			"the tuner %s has failed to start; NCCL_TUNER_PLUGIN=none does without",
			tuner.v2->name);
	*out = malloc(sizeof(tuner));
	if (!*out) {
		tuner.v2->finalize(tuner.ctx);
		return weft_fail(ENOMEM, "cannot allocate a tuner");
	}
	**out = tuner;
	*digest = weft_hash(*digest, tuner.v2->name, strlen(tuner.v2->name));
	weft_info(WEFT_LOG_INIT, "rank %d has the tuner %s (v%d)", comm->rank, tuner.v2->name,
		  tuner.version);
	return 0;
}

void weft_tuner_close(struct weft_tuner *tuner)
{
	if (tuner)
		tuner->v2->finalize(tuner->ctx);
	free(tuner);
}

/* Weft's algorithm that corresponds to the row of a cell of NCCL's table, or -1. */
static int algorithm_of_cell(int cell, enum nccl_func func)
{
	switch (cell / NCCL_PROTOCOLS) {
	case NCCL_TREE:
		return WEFT_TREE;
	case NCCL_RING:
		return WEFT_RING;
	case NCCL_COLLNET_DIRECT:
	case NCCL_COLLNET_CHAIN:
		return WEFT_COLLNET;
	case NCCL_PAT:
		if (func == NCCL_ALL_GATHER)
			return WEFT_DOUBLING;
		return func == NCCL_REDUCE_SCATTER ? WEFT_HALVING : -1;
	default:
		return -1;
	}
}

/* Version 2 names its choice instead of changing the costs, so the chosen cells get a cost of 0. */
static ncclResult_t ask_tuner_v2(const struct weft_tuner *tuner, int func, size_t bytes,
				 float *costs, int *channels)
{
	bool has_collnet = costs[(size_t)NCCL_COLLNET_DIRECT * NCCL_PROTOCOLS] >= 0;
	int algorithm = -1, protocol = -1;
	ncclResult_t result = tuner->v2->advise(tuner->ctx, func, bytes, has_collnet, 0, 1,
						&algorithm, &protocol, channels);

	for (int cell = 0; cell < COST_CELLS; cell++)
		if (cell / NCCL_PROTOCOLS == algorithm &&
		    (protocol < 0 || cell % NCCL_PROTOCOLS == protocol) && costs[cell] >= 0)
			costs[cell] = 0;
	return result;
}

static ncclResult_t ask_tuner(const struct weft_tuner *tuner, int func, size_t bytes, float *costs,
			      int *channels)
{
	if (tuner->version > 3)
		return tuner->v5->advise(tuner->ctx, func, bytes, 1, costs, NCCL_ALGORITHMS,
					 NCCL_PROTOCOLS, 0, channels);
	if (tuner->version == 3)
		return tuner->v3->advise(tuner->ctx, func, bytes, 1, costs, NCCL_ALGORITHMS,
					 NCCL_PROTOCOLS, channels);
	return ask_tuner_v2(tuner, func, bytes, costs, channels);
}

/*
 * The tuner is shown the model's times as NCCL's costs, and may change them. The algorithms that
 * NCCL lacks keep their times, and may still win. A tie leaves the protocol to the executor.
 */
void weft_tuner_adjust(struct weft_tuner *tuner, enum nccl_func func, size_t bytes,
		       const double *times, struct weft_algo_choice *choice)
{
	float costs[COST_CELLS], lowest = INFINITY;
	unsigned shown = 0;
	int channels = 0;

	for (int cell = 0; cell < COST_CELLS; cell++) {
		int algorithm = algorithm_of_cell(cell, func);

		costs[cell] = algorithm < 0 ? NCCL_UNAVAILABLE : (float)times[algorithm];
		if (algorithm >= 0)
			shown |= WEFT_BIT(algorithm);
	}
	if (ask_tuner(tuner, (int)func, bytes, costs, &channels) != ncclSuccess)
		return;
	choice->max_blocks = WEFT_MAX(WEFT_MIN(channels, WEFT_TUNING_MAX_CHANNELS), 0);
	for (int algorithm = 0; algorithm < WEFT_ALGORITHMS; algorithm++) {
		if (!(shown & WEFT_BIT(algorithm)) && times[algorithm] >= 0 &&
		    times[algorithm] < lowest) {
			choice->algorithm = algorithm;
			lowest = (float)times[algorithm];
		}
	}
	for (int cell = 0; cell < COST_CELLS; cell++) {
		int algorithm = algorithm_of_cell(cell, func);
		bool usable = algorithm >= 0 && times[algorithm] >= 0 && costs[cell] >= 0;

		if (usable && costs[cell] < lowest) {
			choice->algorithm = algorithm;
			choice->protocol = cell % NCCL_PROTOCOLS;
			lowest = costs[cell];
		} else if (usable && costs[cell] == lowest) {
			choice->protocol = -1;
		}
	}
}
