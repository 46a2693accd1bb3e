/* `weft plan show`: the planner, run on copies of one host. */
#include <stdlib.h>
#include <unistd.h>

#include "base/settings.h"
#include "collectives/oob/root.h"
#include "tools/weft/bench/bench.h"
#include "tools/weft/plan/plan.h"
#include "tools/weft/topo/view.h"

#define BLOCKS 32 /* as a kernel has on most GPUs */

struct request {
	const char *file;
	size_t hosts, seats, bytes;
	int collective;
	bool json;
};

/* Returns a status, or -1 after --help. */
static int parse(int argc, char **argv, struct request *request)
{
	static const struct option known[] = {
		{ "topo", 1, NULL, 't' },
		{ "hosts", 1, NULL, 'H' },
		{ "per-host", 1, NULL, 'p' },
		{ "size", 1, NULL, 's' },
		{ "json", 0, NULL, 'j' },
		{ "help", 0, NULL, 'h' },
		{ 0 },
	};
	int letter, status = CLI_OK;

	while (!status && (letter = getopt_long(argc, argv, "h", known, NULL)) >= 0) {
		request->file = letter == 't' ? optarg : request->file;
		request->json |= letter == 'j';
		if (letter == 'H')
			status = cli_number(optarg, 1, WEFT_MAX_RANKS, &request->hosts);
		else if (letter == 'p')
			status = cli_number(optarg, 1, WEFT_MAX_LOCAL_RANKS, &request->seats);
		else if (letter == 's')
			status = cli_number(optarg, 1, (size_t)1 << 40, &request->bytes);
		else if (letter == 'h' || letter == '?')
			status = letter == 'h' ? plan_help() - 1 : cli_bad_usage("plan", NULL);
	}
	if (!status && optind + 1 < argc)
		return cli_bad_usage("plan", argv[optind + 1]);
	return status ? status
		      : cli_choose(optind < argc ? argv[optind] : "", bench_collectives,
				   WEFT_COLLECTIVES, &request->collective);
}

static int lay_out(struct weft_topo *topo, const struct request *request,
		   const struct weft_config *config, struct weft_graph *graph)
{
	struct weft_graph_rules rules = { config->cross_nic,     config->least_channels,
					  config->most_channels, BLOCKS,
					  !config->pxn_disable,  true };
	struct weft_rank_topo rank_topos[WEFT_MAX_LOCAL_RANKS];
	char buses[WEFT_MAX_LOCAL_RANKS][16];
	int gpus, seats;

	topo_view_free(topo_view_create(topo)); /* for a skeleton's GPUs and NICs */
	gpus = WEFT_MIN(weft_topo_gpus(topo, buses, WEFT_MAX_LOCAL_RANKS), WEFT_MAX_LOCAL_RANKS);
	seats = request->seats ? (int)request->seats : WEFT_MAX(gpus, 1);
	if (gpus && seats > gpus)
		return cli_error(CLI_USAGE, "--per-host is %d, but a host has %d GPUs", seats,
				 gpus);
	if ((size_t)seats * request->hosts < 2 || (size_t)seats * request->hosts > WEFT_MAX_RANKS)
		return cli_error(CLI_USAGE,
				 "a plan is for 2 to %d ranks; change --hosts or --per-host",
				 WEFT_MAX_RANKS);
	for (int seat = 0; seat < seats; seat++)
		weft_topo_describe_rank(topo, gpus ? (const char (*)[16])buses : NULL, seats, seat,
					NULL, &rank_topos[seat]);
	if (request->hosts > 1 && !rank_topos->nic_count)
		return cli_error(CLI_FAILED, "the topology has no NIC, so try --hosts 1");
	return weft_graph_init_uniform(graph, rank_topos, seats, (int)request->hosts, rules)
		       ? CLI_OK
		       : cli_error(CLI_FAILED, "there is no memory for so many ranks");
}

static int weigh(struct plan_report *report)
{
	report->choice = weft_plan_choose(&report->graph, &report->query, report->times);
	for (int rank = 0; rank < report->graph.per_host; rank++) {
		struct weft_plan *plan = weft_plan_make(report->query.collective, report->choice,
							&report->graph, rank, 0);

		if (!plan)
			return cli_error(CLI_FAILED, "there is no memory for a plan");
		weft_plan_add_loads(plan, &report->graph, rank, &report->loads);
		weft_plan_free(plan);
	}
	return CLI_OK;
}

static int explain(struct weft_topo *topo, const struct request *request)
{
	struct plan_report report = { topo, .bytes = request->bytes };
	struct weft_config config;
	char unused[320];
	int status = topo_obtain(topo, request->file, unused, sizeof(unused));

	weft_config_read(&config, environ);
	if (!status && !(status = lay_out(topo, request, &config, &report.graph))) {
		report.query = (struct weft_algo_query){
			request->collective,
			WEFT_DIV_UP(request->bytes,
				    weft_count_is_per_rank(request->collective)
					    ? (size_t)WEFT_MAX(report.graph.ranks, 1)
					    : 1),
			(unsigned)config.algorithms, .deterministic = config.deterministic
		};
		status = weigh(&report);
	}
	if (!status)
		(request->json ? plan_print_json : plan_print_text)(&report);
	weft_graph_free(&report.graph);
	return status;
}

int plan_show(int argc, char **argv)
{
	struct request request = { .hosts = 2, .bytes = 64 * WEFT_MIB };
	int status = parse(argc, argv, &request);
	struct weft_topo *topo;

	if (status)
		return WEFT_MAX(status, CLI_OK);
	topo = weft_topo_create();
	status = topo ? explain(topo, &request) : cli_error(CLI_FAILED, "there is no memory");
	weft_topo_free(topo);
	return status;
}
