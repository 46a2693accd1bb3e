/* `weft plan show`: running the planner on a cluster made of copies of one host. */
#include <stdlib.h>
#include <unistd.h>

#include "base/settings.h"
#include "collectives/oob/root.h"
#include "tools/weft/bench/bench.h"
#include "tools/weft/plan/plan.h"
#include "tools/weft/topo/view.h"

/*
 * What the library learns from a GPU's runtime, and a topology does not hold. Each row is of the
 * commonest GPU of its architecture. HIP's module reports no rate of memory, so AMD's have none.
 */
static const struct gpu_kind {
	int capability, blocks, memory_gb_per_s;
} gpu_kinds[] = {
	{ 80, 32, 2039 },  /* A100 */
	{ 90, 32, 3352 },  /* H100 */
	{ 100, 32, 7672 }, /* B200 */
	{ 940, 72, 0 },    /* MI300X, as early releases of ROCm name it */
	{ 942, 72, 0 },    /* MI300X */
	{ 950, 64, 0 },    /* MI355X */
}, other_gpu = { 0, 32, 0 };

struct show_request {
	const char *file;
	size_t hosts, local_ranks, bytes;
	int collective;
	bool json;
};

static int parse_option(int letter, const char *value, struct show_request *request)
{
	switch (letter) {
	case 't':
		request->file = value;
		return CLI_OK;
	case 'j':
		request->json = true;
		return CLI_OK;
	case 'H':
		return cli_number(value, 1, WEFT_MAX_RANKS, &request->hosts);
	case 'p':
		return cli_number(value, 1, WEFT_MAX_LOCAL_RANKS, &request->local_ranks);
	case 's':
		return cli_number(value, 1, (size_t)1 << 40, &request->bytes);
	case 'h':
		plan_help();
		return -1;
	default:
		return cli_bad_usage("plan", NULL);
	}
}

/* Returns an exit status, or -1 after --help. */
static int parse(int argc, char **argv, struct show_request *request)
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

	while (!status && (letter = getopt_long(argc, argv, "h", known, NULL)) >= 0)
		status = parse_option(letter, optarg, request);
	if (!status && optind + 1 < argc)
		return cli_bad_usage("plan", argv[optind + 1]);
	return status ? status
		      : cli_choose(optind < argc ? argv[optind] : "", bench_collectives,
				   WEFT_COLLECTIVES, &request->collective);
}

static const struct gpu_kind *find_gpu_kind(int capability)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(gpu_kinds); i++)
		if (gpu_kinds[i].capability == capability)
			return &gpu_kinds[i];
	return &other_gpu;
}

static int copy_hosts(const struct weft_rank_topo *rank_topos, int local_ranks, int hosts,
		      const struct weft_config *config, struct weft_graph *graph)
{
	const struct gpu_kind *kind = find_gpu_kind(rank_topos->capability);
	struct weft_graph_rules rules = { .cross_nic = config->cross_nic,
					  .min_routes = config->min_channels,
					  .max_routes = config->max_channels,
					  .blocks = WEFT_MAX(kind->blocks, config->min_channels),
					  .pxn = !config->pxn_disable,
					  .wire_speed = true };

	if (config->max_channels)
		rules.blocks = WEFT_MIN(rules.blocks, config->max_channels);
	if (!weft_graph_init_uniform(graph, rank_topos, local_ranks, hosts, rules))
		return cli_error(CLI_FAILED, "there is no memory for so many ranks");
	graph->gpu.memory_rate = 1e3 * kind->memory_gb_per_s;
	return CLI_OK;
}

static int make_graph(struct weft_topo *topo, const struct show_request *request,
		      const struct weft_config *config, struct weft_graph *graph)
{
	struct weft_rank_topo rank_topos[WEFT_MAX_LOCAL_RANKS];
	char buses[WEFT_MAX_LOCAL_RANKS][16];
	int gpus, local_ranks;

	/* Making a view adds the GPUs and NICs that a skeleton file only implies. */
	topo_view_free(topo_view_create(topo));
	gpus = WEFT_MIN(weft_topo_gpus(topo, buses, WEFT_MAX_LOCAL_RANKS), WEFT_MAX_LOCAL_RANKS);
	local_ranks = request->local_ranks ? (int)request->local_ranks : WEFT_MAX(gpus, 1);
	if (gpus && local_ranks > gpus)
		return cli_error(CLI_USAGE, "--per-host is %d, but a host has %d GPUs", local_ranks,
				 gpus);
	if ((size_t)local_ranks * request->hosts < 2 ||
	    (size_t)local_ranks * request->hosts > WEFT_MAX_RANKS)
		return cli_error(CLI_USAGE,
				 "a plan is for 2 to %d ranks; change --hosts or --per-host",
				 WEFT_MAX_RANKS);
	for (int local_rank = 0; local_rank < local_ranks; local_rank++)
		weft_topo_describe_rank(topo, gpus ? (const char (*)[16])buses : NULL, local_ranks,
					local_rank, NULL, &rank_topos[local_rank]);
	if (request->hosts > 1 && !rank_topos->nic_count)
		return cli_error(CLI_FAILED, "the topology has no NIC, so try --hosts 1");
	return copy_hosts(rank_topos, local_ranks, (int)request->hosts, config, graph);
}

static int choose_and_add_loads(struct plan_report *report)
{
	report->choice = weft_plan_choose(&report->graph, &report->query, report->times);
	for (enum weft_algorithm i = 0; report->graph.on_gpu && i < WEFT_ALGORITHMS; i++)
		if (report->times[i] >= 0)
			report->estimates[i] = weft_gpu_estimate(
				&report->graph, report->query.collective, i, report->query.bytes);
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

static int explain(struct weft_topo *topo, const struct show_request *request)
{
	struct plan_report report = { topo, .bytes = request->bytes };
	struct weft_config config;
	char unused[320];
	int status = topo_read_or_detect(topo, request->file, unused, sizeof(unused));

	weft_config_read(&config, environ);
	if (!status)
		status = make_graph(topo, request, &config, &report.graph);
	if (!status) {
		size_t shares = weft_count_is_per_rank(request->collective)
					? (size_t)WEFT_MAX(report.graph.ranks, 1)
					: 1;

		report.graph.single_tree = weft_wants_single_tree(&config);
		report.query = (struct weft_algo_query){
			.collective = request->collective,
			.bytes = WEFT_DIV_UP(request->bytes, shares),
			.allowed = weft_allowed_algorithms(&config, request->collective),
			.deterministic = config.deterministic
		};
		status = choose_and_add_loads(&report);
	}
	if (!status && request->json)
		plan_print_json(&report);
	else if (!status)
		plan_print_text(&report);
	weft_graph_free(&report.graph);
	return status;
}

int plan_show(int argc, char **argv)
{
	struct show_request request = { .hosts = 2, .bytes = 64 * WEFT_MIB };
	int status = parse(argc, argv, &request);
	struct weft_topo *topo;

	if (status)
		return WEFT_MAX(status, CLI_OK);
	topo = weft_topo_create();
	status = topo ? explain(topo, &request) : cli_error(CLI_FAILED, "there is no memory");
	weft_topo_free(topo);
	return status;
}
