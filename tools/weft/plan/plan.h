/*
 * The subcommands of `weft plan`. Each takes its own name as argv[0], and returns an exit status.
 */
#ifndef WEFT_TOOLS_PLAN_H
#define WEFT_TOOLS_PLAN_H

#include "collectives/plans/blocks.h"
#include "collectives/plans/plan.h"
#include "collectives/topo/topo.h"
#include "tools/weft/cli.h"

int plan_check(int argc, char **argv);
int plan_show(int argc, char **argv);
int plan_help(void);

/* What `weft plan show` has worked out. */
struct plan_report {
	const struct weft_topo *topo;
	struct weft_graph graph;
	struct weft_algo_query query;
	size_t bytes; /* of the larger buffer */
	enum weft_algorithm choice;
	double times[WEFT_ALGORITHMS];
	struct weft_gpu_estimate estimates[WEFT_ALGORITHMS]; /* on GPUs, of those with a time */
	struct weft_loads loads;                             /* on the first host's rails */
};

/* report.c */
void plan_print_text(const struct plan_report *report);
void plan_print_json(const struct plan_report *report);

#endif
