/*
 * Timing every candidate at one size. They take turns in several rounds, so that a drift in the
 * machine's speed affects them all alike.
 */
#include <stdlib.h>
#include <unistd.h>

#include "collectives/oob/peer.h"
#include "tools/weft/topo/view.h"
#include "tools/weft/tune/tune.h"

#define ROUND_US 4000.0 /* for each candidate, out of place and again in place */

static const struct weft_gpu_runtime *runtime;
static void *event;

static void wait_for_gpu(void)
{
	runtime->event_record(event, NULL, false);
	while (runtime->event_is_pending(event))
		continue;
}

static int report_failure(const struct bench_rank *self)
{
	return cli_error(CLI_FAILED, "rank %d: %s", self->rank, ncclGetLastError(NULL));
}

/*
 * Group the ranks into hosts as the library does, since a table's rows count those. *local_rank is
 * the rank's index on its machine, which selects its GPU.
 */
static int locate_ranks(struct tune_state *tune, const struct bench_rank *self, int *local_rank)
{
	struct weft_peer *peers = calloc((size_t)self->ranks, sizeof(*peers));
	struct weft_config config;
	int status = CLI_OK;

	if (!peers)
		return cli_error(CLI_FAILED, "there is no memory for the list of ranks");
	weft_config_read(&config, environ);
	weft_peer_locate(&config, &peers[self->rank]);
	tune->graph.ranks = self->ranks;
	tune->graph.collnet_heads = config.collnet_enable == 1;
	if (ncclAllGather(&peers[self->rank], peers, sizeof(*peers), ncclChar, self->comm, NULL))
		status = report_failure(self);
	else if (!weft_peers_group(peers, &tune->graph))
		status = cli_error(CLI_FAILED, "there is no memory for the list of ranks");
	for (int rank = 0; rank < self->rank; rank++)
		if (peers[rank].machine == peers[self->rank].machine)
			(*local_rank)++;
	free(peers);
	return status;
}

static int open_gpu(int local_rank)
{
	struct weft_gpu_guard guard;
	char why[320];

	runtime = topo_find_runtime(why, sizeof(why));
	if (!runtime)
		return cli_error(CLI_FAILED, "--gpu finds no GPU: %s", why);
	if (runtime->enter(local_rank % WEFT_MAX(runtime->count(), 1), &guard) ||
	    runtime->event_create(&event))
		return cli_error(CLI_FAILED, "cannot use the GPU");
	setenv("WEFT_DEVICE", "auto", 1);
	return CLI_OK;
}

static bool is_wanted(const struct tune_state *tune, enum weft_algorithm algorithm)
{
	for (enum weft_collective collective = 0; collective < WEFT_COLLECTIVES; collective++)
		if (tune->options->collectives & WEFT_BIT(collective) &&
		    weft_algorithm_supports(algorithm, collective, &tune->graph))
			return true;
	return false;
}

/* A table's Tree has two trees, which NCCL_ALGO=Tree would not give. */
static const char *algo_setting_for(int algorithm)
{
	if (algorithm < 0)
		return "";
	return algorithm == WEFT_TREE ? "DoubleTree" : weft_algorithm_names[algorithm];
}

static int add_candidate(struct tune_state *tune, const struct bench_rank *self, int algorithm,
			 int protocol)
{
	struct tune_candidate *candidate = &tune->candidates[tune->count];
	ncclUniqueId id;

	*candidate = (struct tune_candidate){ *self, algorithm, protocol, 0 };
	candidate->self.wait_for_gpu = runtime ? wait_for_gpu : NULL;
	setenv("NCCL_ALGO", algo_setting_for(algorithm), 1);
	setenv("NCCL_PROTO", protocol < 0 ? "" : tune_protocols[protocol], 1);
	if ((!self->rank && ncclGetUniqueId(&id)) ||
	    ncclBcast(&id, sizeof(id), ncclChar, 0, self->comm, NULL) ||
	    ncclCommInitRank(&candidate->self.comm, self->ranks, id, self->rank))
		return report_failure(self);
	tune->count++;
	return CLI_OK;
}

int tune_open(struct tune_state *tune, const struct bench_rank *self)
{
	bool on_gpu = tune->options->on_gpu;
	int local_rank = 0, status = locate_ranks(tune, self, &local_rank);

	if (!status && on_gpu)
		status = open_gpu(local_rank);
	if (!status)
		status = bench_allocate(&tune->options->bench, tune->memory);
	if (!status)
		status = add_candidate(tune, self, -1, -1);
	for (int algorithm = 0; algorithm < WEFT_ALGORITHMS; algorithm++) {
		bool all_protocols = on_gpu && !weft_algorithm_is_simple_only(algorithm);

		if (status || !is_wanted(tune, algorithm))
			continue;
		for (int protocol = all_protocols ? WEFT_LL : WEFT_SIMPLE;
		     !status && protocol < WEFT_PROTOCOLS; protocol++)
			status = add_candidate(tune, self, algorithm, on_gpu ? protocol : -1);
	}
	return status;
}

void tune_close(struct tune_state *tune)
{
	for (int i = 0; i < tune->count; i++)
		ncclCommDestroy(tune->candidates[i].self.comm);
	bench_free(&tune->options->bench, tune->memory);
	weft_graph_free(&tune->graph);
}

/* The first run is short, and also checks the results if they are in host memory. */
static int time_candidate(const struct tune_state *tune, const struct tune_candidate *candidate,
			  enum weft_collective collective, size_t bytes, bool first,
			  double *microseconds)
{
	struct bench_options options = tune->options->bench;
	struct bench_row row;

	options.collective = collective;
	options.check = first && !runtime;
	options.iterations =
		first ? 1 : (size_t)WEFT_MIN(ROUND_US / candidate->microseconds + 1, 2000);
	options.warmups = first ? 2 : options.iterations / 4;
	if (bench_measure(&options, &candidate->self, tune->memory, bytes, &row))
		return report_failure(&candidate->self);
	*microseconds = (row.out_of_place.microseconds + row.in_place.microseconds) / 2;
	return row.out_of_place.wrong + row.in_place.wrong
		       ? cli_error(CLI_FAILED, "%s of %zu bytes has a wrong result",
				   bench_collectives[collective], bytes)
		       : CLI_OK;
}

static int compare_doubles(const void *left, const void *right)
{
	double a = *(const double *)left, b = *(const double *)right;

	return (a > b) - (a < b);
}

int tune_measure(struct tune_state *tune, enum weft_collective collective, size_t bytes)
{
	struct weft_algo_query query = {
		collective,
		bytes / (weft_count_is_per_rank(collective) ? (size_t)tune->graph.ranks : 1),
		.collnet_capable = true
	};
	double estimates[WEFT_ALGORITHMS], times[TUNE_MAX_CANDIDATES][TUNE_MAX_ROUNDS];
	size_t rounds = tune->options->rounds, count = (size_t)tune->count;
	int status = CLI_OK;

	weft_plan_choose(&tune->graph, &query, estimates);
	for (struct tune_candidate *candidate = tune->candidates;
	     !status && candidate < tune->candidates + count; candidate++) {
		candidate->microseconds = 0;
		if (candidate->algorithm < 0 || estimates[candidate->algorithm] >= 0)
			status = time_candidate(tune, candidate, collective, bytes, true,
						&candidate->microseconds);
	}
	for (size_t round = 0; round < rounds; round++)
		for (size_t i = 0; !status && i < count; i++)
			if (tune->candidates[i].microseconds > 0)
				status = time_candidate(tune, &tune->candidates[i], collective,
							bytes, false, &times[i][round]);
	for (size_t i = 0; !status && i < count; i++) {
		if (tune->candidates[i].microseconds > 0) {
			qsort(times[i], rounds, sizeof(double), compare_doubles);
			tune->candidates[i].microseconds = times[i][rounds / 2];
		}
	}
	return status;
}
