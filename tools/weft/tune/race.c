/* Timing every algorithm at one size, in rounds, so that a drift in the machine's speed hits all.
 */
#include <stdlib.h>
#include <unistd.h>

#include "collectives/oob/peer.h"
#include "tools/weft/topo/view.h"
#include "tools/weft/tune/tune.h"

#define ROUND_US 4000.0 /* for each entrant, out of place and again in place */

static const struct weft_gpu_runtime *runtime;
static void *event;

static void await_gpu(void)
{
	for (runtime->event_record(event, NULL, false); runtime->event_is_pending(event);)
		;
}

static int failure(const struct bench_rank *self)
{
	return cli_error(CLI_FAILED, "rank %d: %s", self->rank, ncclGetLastError(NULL));
}

/* A table's rows count hosts as the library does. A rank takes the GPU of its place on its machine.
 */
static int survey(struct tune_race *race, const struct bench_rank *self, int *seat)
{
	struct weft_peer *peers = calloc((size_t)self->ranks, sizeof(*peers));
	struct weft_config config;
	int status = CLI_OK;

	if (!peers)
		return cli_error(CLI_FAILED, "there is no memory for the list of ranks");
	weft_config_read(&config, environ);
	weft_peer_locate(&config, &peers[self->rank]);
	race->graph.ranks = self->ranks;
	race->graph.collnet_heads = config.collnet_enable == 1;
	if (ncclAllGather(&peers[self->rank], peers, sizeof(*peers), ncclChar, self->comm, NULL))
		status = failure(self);
	else if (!weft_peers_group(peers, &race->graph))
		status = cli_error(CLI_FAILED, "there is no memory for the list of ranks");
	for (int rank = 0; rank < self->rank; rank++)
		*seat += peers[rank].machine == peers[self->rank].machine;
	free(peers);
	return status;
}

static int open_gpu(int seat)
{
	struct weft_gpu_guard guard;
	char why[320];

	if (!(runtime = topo_find_runtime(why, sizeof(why))))
		return cli_error(CLI_FAILED, "--gpu finds no GPU: %s", why);
	if (runtime->enter(seat % WEFT_MAX(runtime->count(), 1), &guard) ||
	    runtime->event_create(&event))
		return cli_error(CLI_FAILED, "cannot use the GPU");
	setenv("WEFT_DEVICE", "auto", 1);
	return CLI_OK;
}

static bool is_wanted(const struct tune_race *race, enum weft_algorithm algorithm)
{
	for (enum weft_collective collective = 0; collective < WEFT_COLLECTIVES; collective++)
		if (race->options->collectives >> collective & 1 &&
		    weft_algorithm_supports(algorithm, collective, &race->graph))
			return true;
	return false;
}

static int enter(struct tune_race *race, const struct bench_rank *self, int algorithm, int protocol)
{
	struct tune_entrant *entrant = &race->entrants[race->count];
	ncclUniqueId id;

	*entrant = (struct tune_entrant){ *self, algorithm, protocol, 0 };
	entrant->self.await = runtime ? await_gpu : NULL;
	setenv("NCCL_ALGO", algorithm < 0 ? "" : weft_algorithm_names[algorithm], 1);
	setenv("NCCL_PROTO", protocol < 0 ? "" : tune_protocols[protocol], 1);
	if ((!self->rank && ncclGetUniqueId(&id)) ||
	    ncclBcast(&id, sizeof(id), ncclChar, 0, self->comm, NULL) ||
	    ncclCommInitRank(&entrant->self.comm, self->ranks, id, self->rank))
		return failure(self);
	race->count++;
	return CLI_OK;
}

int tune_open(struct tune_race *race, const struct bench_rank *self)
{
	bool on_gpu = race->options->on_gpu;
	int seat = 0, status = survey(race, self, &seat);

	if (!status && on_gpu)
		status = open_gpu(seat);
	status = status ? status : bench_allocate(&race->options->bench, race->memory);
	status = status ? status : enter(race, self, -1, -1);
	for (int algorithm = 0; algorithm < WEFT_ALGORITHMS; algorithm++)
		for (int i = on_gpu && algorithm != WEFT_COLLNET ? 0 : WEFT_SIMPLE;
		     !status && i < WEFT_PROTOCOLS && is_wanted(race, algorithm); i++)
			status = enter(race, self, algorithm, on_gpu ? i : -1);
	return status;
}

void tune_close(struct tune_race *race)
{
	for (int i = 0; i < race->count; i++)
		ncclCommDestroy(race->entrants[i].self.comm);
	bench_free(&race->options->bench, race->memory);
	weft_graph_free(&race->graph);
}

/* The first run also checks the results, where they are in host memory. */
static int run(const struct tune_race *race, const struct tune_entrant *entrant,
	       enum weft_collective collective, size_t bytes, bool first, double *microseconds)
{
	struct bench_options options = race->options->bench;
	struct bench_row row;

	options.collective = collective;
	options.check = first && !runtime;
	options.iterations =
		first ? 1 : (size_t)WEFT_MIN(ROUND_US / entrant->microseconds + 1, 2000);
	options.warmups = first ? 2 : options.iterations / 4;
	if (bench_measure(&options, &entrant->self, race->memory, bytes, &row))
		return failure(&entrant->self);
	*microseconds = (row.out_of_place.microseconds + row.in_place.microseconds) / 2;
	return row.out_of_place.wrong + row.in_place.wrong
		       ? cli_error(CLI_FAILED, "%s of %zu bytes has a wrong result",
				   bench_collectives[collective], bytes)
		       : CLI_OK;
}

static int by_time(const void *left, const void *right)
{
	double a = *(const double *)left, b = *(const double *)right;

	return (a > b) - (a < b);
}

int tune_measure(struct tune_race *race, enum weft_collective collective, size_t bytes)
{
	struct weft_algo_query query = {
		collective,
		bytes / (weft_count_is_per_rank(collective) ? (size_t)race->graph.ranks : 1),
		.collnet_capable = true
	};
	double fit[WEFT_ALGORITHMS], times[TUNE_ENTRANTS][TUNE_ROUNDS];
	size_t rounds = race->options->rounds, count = (size_t)race->count;
	int status = CLI_OK;

	weft_plan_choose(&race->graph, &query, fit);
	for (struct tune_entrant *entrant = race->entrants;
	     !status && entrant < race->entrants + count; entrant++) {
		entrant->microseconds = 0;
		if (entrant->algorithm < 0 || fit[entrant->algorithm] >= 0)
			status =
				run(race, entrant, collective, bytes, true, &entrant->microseconds);
	}
	for (size_t i = 0; !status && i < rounds * count; i++)
		if (race->entrants[i % count].microseconds > 0)
			status = run(race, &race->entrants[i % count], collective, bytes, false,
				     &times[i % count][i / count]);
	for (size_t i = 0; !status && i < count; i++) {
		if (race->entrants[i].microseconds > 0) {
			qsort(times[i], rounds, sizeof(double), by_time);
			race->entrants[i].microseconds = times[i][rounds / 2];
		}
	}
	return status;
}
