/* What `weft plan show` prints. */
#include "base/text.h"
#include "tools/weft/bench/bench.h"
#include "tools/weft/plan/plan.h"

static const char *nic_name(const struct plan_report *report, int rail)
{
	static char text[64];
	const char *name =
		weft_topo_nic_name(report->topo, report->graph.rank_topos->nics[rail].device);

	return weft_text_printable(text, sizeof(text), name ? name : "?");
}

static int rails_to_show(const struct plan_report *report)
{
	return report->graph.hosts > 1 ? report->graph.rank_topos->nic_count : 0;
}

static int routes_to_show(const struct plan_report *report)
{
	return report->choice == WEFT_RING ? report->graph.routes : 0;
}

static int64_t bytes_of(const struct plan_report *report, double load)
{
	return (int64_t)(load * (double)report->query.bytes + 0.5);
}

static void print_route(const struct plan_report *report, int route)
{
	const struct weft_graph *graph = &report->graph;
	const struct weft_route_nics *nics = &graph->route_nics[route * graph->hosts];

	printf("  %2d ", route);
	if (graph->hosts > 1)
		printf(" %s >", nic_name(report, nics->in));
	for (int at = 0; at < graph->per_host; at++)
		printf(" %d", graph->route_order[route * graph->ranks + at]);
	if (nics->relay >= 0)
		printf(" (relayed by %d)", nics->relay);
	if (graph->hosts > 1)
		printf(" > %s", nic_name(report, nics->out));
	printf("\n");
}

static void print_time(const struct plan_report *report, enum weft_algorithm algorithm)
{
	int blocks = report->estimates[algorithm].blocks;

	printf("  %-9s%12.1f us", weft_algorithm_names[algorithm], report->times[algorithm]);
	if (report->graph.on_gpu)
		printf(" on %3d block%s", blocks, cli_plural(blocks));
	printf("%s\n", algorithm == report->choice ? "  chosen" : "");
}

void plan_print_text(const struct plan_report *report)
{
	const struct weft_graph *graph = &report->graph;

	printf("%s of %zu bytes among %d ranks %s, %d to a host: %s\n\nPredicted times:\n",
	       bench_collectives[report->query.collective], report->bytes, graph->ranks,
	       graph->on_gpu ? "on GPUs" : "on host memory", graph->per_host,
	       weft_algorithm_names[report->choice]);
	for (enum weft_algorithm i = 0; i < WEFT_ALGORITHMS; i++)
		if (report->times[i] >= 0)
			print_time(report, i);
	if (routes_to_show(report))
		printf("\nRings through the first host, by rank:\n");
	for (int route = 0; route < routes_to_show(report); route++)
		print_route(report, route);
	if (!rails_to_show(report))
		return;
	printf("\nRail loads of the first host, in bytes:\n  %-16s%16s%16s\n", "NIC", "sent",
	       "received");
	for (int rail = 0; rail < rails_to_show(report); rail++)
		printf("  %-16s%16lld%16lld\n", nic_name(report, rail),
		       (long long)bytes_of(report, report->loads.sent[rail]),
		       (long long)bytes_of(report, report->loads.received[rail]));
	printf("%lld bytes cross to another rail, and %lld are handed to a relay.\n",
	       (long long)bytes_of(report, report->loads.crossing),
	       (long long)bytes_of(report, report->loads.relayed));
}

static void add_route(json_object *item, const struct plan_report *report, int route)
{
	const struct weft_graph *graph = &report->graph;
	const struct weft_route_nics *nics = &graph->route_nics[route * graph->hosts];
	json_object *ranks = cli_json_array(item, "ranks");

	for (int at = 0; at < graph->per_host; at++)
		json_object_array_add(
			ranks, json_object_new_int(graph->route_order[route * graph->ranks + at]));
	cli_json_text(item, "in", graph->hosts > 1 ? nic_name(report, nics->in) : NULL);
	cli_json_text(item, "out", graph->hosts > 1 ? nic_name(report, nics->out) : NULL);
	json_object_object_add(item, "relay",
			       nics->relay < 0 ? NULL : json_object_new_int(nics->relay));
}

static void add_blocks(json_object *document, const struct plan_report *report)
{
	const struct weft_gpu_estimate *chosen = &report->estimates[report->choice];

	cli_json_int(document, "blocks", chosen->blocks);
	cli_json_int(document, "max_blocks", report->graph.gpu.blocks);
	cli_json_real(document, "microseconds_without_blocks", chosen->microseconds_without_blocks);
}

void plan_print_json(const struct plan_report *report)
{
	json_object *document = cli_json_document("weft-plan", 1), *list;

	cli_json_text(document, "collective", bench_collectives[report->query.collective]);
	cli_json_int(document, "bytes", (int64_t)report->bytes);
	cli_json_int(document, "hosts", report->graph.hosts);
	cli_json_int(document, "ranks", report->graph.ranks);
	cli_json_text(document, "algorithm", weft_algorithm_names[report->choice]);
	list = cli_json_object(document, "microseconds");
	for (enum weft_algorithm i = 0; i < WEFT_ALGORITHMS; i++)
		if (report->times[i] >= 0)
			cli_json_real(list, weft_algorithm_names[i], report->times[i]);
	if (report->graph.on_gpu)
		add_blocks(document, report);
	list = cli_json_array(document, "rings");
	for (int route = 0; route < routes_to_show(report); route++)
		add_route(cli_json_append(list), report, route);
	list = cli_json_array(document, "rails");
	for (int rail = 0; rail < rails_to_show(report); rail++) {
		json_object *item = cli_json_append(list);

		cli_json_text(item, "nic", nic_name(report, rail));
		cli_json_int(item, "sent", bytes_of(report, report->loads.sent[rail]));
		cli_json_int(item, "received", bytes_of(report, report->loads.received[rail]));
	}
	cli_json_int(document, "crossing", bytes_of(report, report->loads.crossing));
	cli_json_int(document, "relayed", bytes_of(report, report->loads.relayed));
	cli_json_print(document);
}
