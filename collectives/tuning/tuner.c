/* Somebody else's tuner plugin, in whichever version it has. */
#include <dlfcn.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "base/text.h"
#include "collectives/fifo/table.h"
#include "collectives/tuning/tuning.h"
#include "plugin-api/nccl_tuner.h"

#define CELLS (NCCL_ALGORITHMS * NCCL_PROTOCOLS)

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

/* Weft's own would serve the table's rows for NCCL, and the library has rows of its own. */
static int find(const struct weft_config *config, struct weft_tuner *tuner)
{
	const char *name = config->tuner_plugin;
	char why[512] = "";
	void *library;

	if (!strcasecmp(name, "none") || !strcasecmp(name, "weft"))
		return 0;
	library = *name ? weft_plugin_open("tuner", name, why, sizeof(why))
			: dlopen("libnccl-tuner.so", RTLD_NOW | RTLD_LOCAL);
	if (!library && !*name)
		library = weft_table_library(config);
	tuner->table = weft_plugin_find(library, "ncclTunerPlugin", 2, 6, &tuner->version);
	if (*name && !tuner->table)
		return weft_refuse(
			ENOPKG,
			"cannot load NCCL_TUNER_PLUGIN. %sUnset it to use Weft's own choice",
			library ? "It has no ncclTunerPlugin_v2 to v6. " : why);
	if (tuner->table && !strcmp(tuner->v2->name, "Weft"))
		tuner->table = NULL;
	return 0;
}

/* NCCL's model has no part here, so what it makes of the constants is dropped. */
static ncclResult_t start(const struct weft_comm *comm, struct weft_tuner *tuner)
{
	const struct weft_graph *graph = &comm->graph;
	size_t ranks = (size_t)graph->ranks, hosts = (size_t)graph->hosts;
	int seats = WEFT_DIV_UP(graph->ranks, graph->hosts);

	if (tuner->version < 5)
		return tuner->v2->init(ranks, hosts, weft_log_current(), &tuner->ctx);
	return tuner->v5->init(
		&tuner->ctx, weft_hash(0, comm->box.name.secret, sizeof(uint64_t)) >> 32, ranks,
		hosts, weft_log_current(),
		&(struct nccl_nvl_domains){ graph->hosts, graph->ranks / graph->hosts, seats },
		&(struct nccl_tuner_constants){ { 0 } });
}

int weft_tuner_open(const struct weft_comm *comm, struct weft_tuner **out, uint64_t *digest)
{
	struct weft_tuner tuner = { .version = 0 };
	int err = find(&comm->config, &tuner);

	if (err || !tuner.table)
		return err;
	if (start(comm, &tuner))
		return weft_refuse(
			EIO,
			"the tuner %s has failed to start; NCCL_TUNER_PLUGIN=none does without",
			tuner.v2->name);
	if (!(*out = malloc(sizeof(tuner)))) {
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

/* The engine's like of one of NCCL's algorithms, or -1. */
static int like(enum nccl_algorithm algorithm, enum nccl_func collective)
{
	if (algorithm == NCCL_PAT &&
	    (collective == NCCL_ALL_GATHER || collective == NCCL_REDUCE_SCATTER))
		return collective == NCCL_ALL_GATHER ? WEFT_DOUBLING : WEFT_HALVING;
	if (algorithm == NCCL_COLLNET_DIRECT || algorithm == NCCL_COLLNET_CHAIN)
		return WEFT_COLLNET;
	return algorithm == NCCL_TREE ? WEFT_TREE : algorithm == NCCL_RING ? WEFT_RING : -1;
}

static ncclResult_t ask(const struct weft_tuner *tuner, int func, size_t bytes, float *costs,
			int *channels)
{
	int algorithm = -1, protocol = -1;
	ncclResult_t result;

	if (tuner->version > 3)
		return tuner->v5->advise(tuner->ctx, func, bytes, 1, costs, NCCL_ALGORITHMS,
					 NCCL_PROTOCOLS, 0, channels);
	if (tuner->version == 3)
		return tuner->v3->advise(tuner->ctx, func, bytes, 1, costs, NCCL_ALGORITHMS,
					 NCCL_PROTOCOLS, channels);
	result = tuner->v2->advise(tuner->ctx, func, bytes,
				   costs[(size_t)NCCL_COLLNET_DIRECT * NCCL_PROTOCOLS] >= 0, 0, 1,
				   &algorithm, &protocol, channels);
	for (int cell = 0; cell < CELLS; cell++)
		if (cell / NCCL_PROTOCOLS == algorithm &&
		    (protocol < 0 || cell % NCCL_PROTOCOLS == protocol) && costs[cell] >= 0)
			costs[cell] = 0;
	return result;
}

/* It is shown the model's times. The algorithms that NCCL lacks keep theirs, and may still win. */
void weft_tuner_advise(struct weft_tuner *tuner, enum nccl_func collective, size_t bytes,
		       const double *times, struct weft_advice *advice)
{
	float costs[CELLS], least = INFINITY;
	unsigned shown = 0;
	int channels = 0;

	for (int cell = 0; cell < CELLS; cell++) {
		int own = like(cell / NCCL_PROTOCOLS, collective);

		costs[cell] = own < 0 ? NCCL_UNAVAILABLE : (float)times[own];
		shown |= own < 0 ? 0 : 1u << own;
	}
	if (ask(tuner, (int)collective, bytes, costs, &channels))
		return;
	advice->channels = WEFT_MAX(WEFT_MIN(channels, WEFT_TUNING_MAX_CHANNELS), 0);
	for (int own = 0; own < WEFT_ALGORITHMS; own++)
		if (!(shown >> own & 1) && times[own] >= 0 && times[own] < least)
			least = (float)times[advice->algorithm = own];
	for (int cell = 0; cell < CELLS; cell++) {
		int own = like(cell / NCCL_PROTOCOLS, collective);

		if (own < 0 || times[own] < 0 || !(costs[cell] >= 0 && costs[cell] <= least))
			continue;
		advice->protocol =
			costs[cell] < least ? cell % NCCL_PROTOCOLS : -1; /* a tie leaves it open */
		advice->algorithm =
			costs[cell] < least ? (enum weft_algorithm)own : advice->algorithm;
		least = costs[cell];
	}
}
