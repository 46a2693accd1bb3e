/*
 * Timing every candidate at one size. They take turns in several rounds, so that a drift in the
 * machine's speed affects them all alike.
 */
#include <stdio.h>
#include <stdlib.h>

#include "tools/weft/tune/tune.h"

#define ROUND_US 4000.0 /* for each candidate, out of place and again in place */
#define GPU_BLOCKS 32   /* the number that a kernel has on most GPUs */

/*
 * Complete the graph with what decides which algorithms the library has on GPUs. It has no
 * topology, so its predicted times mean little, and only say whether an algorithm can run a call.
 */
static void describe_gpus(struct weft_graph *graph)
{
	graph->on_gpu = true;
	graph->gpu = (struct weft_gpu_facts){ .blocks = GPU_BLOCKS,
					      .ranks_per_gpu = 1,
					      .uses_network = graph->hosts > 1 };
	graph->rail_stride = weft_graph_rail_stride(graph);
	graph->max_local_ranks = graph->per_host;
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

	*candidate = (struct tune_candidate){ .self = *self,
					      .algorithm = algorithm,
					      .protocol = protocol };
	snprintf(candidate->name, sizeof(candidate->name), "%s%s%s",
		 algorithm < 0 ? "auto" : weft_algorithm_names[algorithm], protocol < 0 ? "" : "/",
		 protocol < 0 ? "" : tune_protocols[protocol]);
	setenv("NCCL_ALGO", algo_setting_for(algorithm), 1);
	setenv("NCCL_PROTO", protocol < 0 ? "" : tune_protocols[protocol], 1);
	if (bench_new_comm(&candidate->self))
		return CLI_FAILED;
	tune->count++;
	return CLI_OK;
}

int tune_open(struct tune_state *tune, const struct bench_rank *self)
{
	bool on_gpu = tune->options->bench.on_gpu;
	struct bench_rank own = *self;
	int local_rank, status = bench_locate(self, false, &tune->graph, &local_rank);

	if (!status && on_gpu) {
		describe_gpus(&tune->graph);
		status = bench_open_gpu(&own, local_rank);
	}
	if (!status)
		status = bench_allocate(&tune->options->bench, tune->memory);
	if (!status)
		status = add_candidate(tune, &own, -1, -1);
	for (int algorithm = 0; algorithm < WEFT_ALGORITHMS; algorithm++) {
		bool all_protocols = on_gpu && !weft_algorithm_is_simple_only(algorithm);

		if (status || !is_wanted(tune, algorithm))
			continue;
		for (int protocol = all_protocols ? WEFT_LL : WEFT_SIMPLE;
		     !status && protocol < WEFT_PROTOCOLS; protocol++)
			status = add_candidate(tune, &own, algorithm, on_gpu ? protocol : -1);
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

/* The first run is short, and also checks the results. */
static int time_candidate(const struct tune_state *tune, const struct tune_candidate *candidate,
			  enum weft_collective collective, size_t bytes, bool first,
			  double *microseconds)
{
	struct bench_options options = tune->options->bench;
	struct bench_row row;

	options.collective = collective;
	options.check = first;
	options.iterations =
		first ? 1 : (size_t)WEFT_MIN(ROUND_US / candidate->microseconds + 1, 2000);
	options.warmups = first ? 2 : options.iterations / 4;
	if (bench_measure(&options, &candidate->self, tune->memory, bytes, &row))
		return bench_report_failure(&candidate->self);
	*microseconds = (row.out_of_place.microseconds + row.in_place.microseconds) / 2;
	return row.out_of_place.wrong + row.in_place.wrong
		       ? cli_error(CLI_FAILED, "%s of %zu bytes has a wrong result by %s",
				   bench_collectives[collective], bytes, candidate->name)
		       : CLI_OK;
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
			cli_sort_reals(times[i], rounds);
			tune->candidates[i].microseconds = times[i][rounds / 2];
		}
	}
	return status;
}
