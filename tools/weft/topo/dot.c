/* The picture of a topology, which is written in Graphviz's language and drawn by its `dot`. */
#include <inttypes.h>
#include <string.h>

#include "tools/weft/cli.h"
#include "tools/weft/plot/picture.h"
#include "tools/weft/topo/view.h"

#define LINK_STYLE "color=\"#2e7d32\""

static const char *const fills[TOPO_KINDS] = {
	[TOPO_HOST] = "#ffffff",     [TOPO_CPU] = "#ffe0b2",    [TOPO_SWITCH] = "#eeeeee",
	[TOPO_GPU] = "#c8e6c9",      [TOPO_CARD] = "#e3f2fd",   [TOPO_NIC] = "#90caf9",
	[TOPO_NVSWITCH] = "#a5d6a7", [TOPO_DEVICE] = "#ffffff",
};

/* Graphviz interprets both backslash escapes and HTML entities in a label. */
static void print_escaped(FILE *out, const char *text, size_t len)
{
	for (const char *c = text; c < text + len; c++) {
		if (*c == '"' || *c == '\\')
			fputc('\\', out);
		fputc(*c, out);
		if (*c == '&')
			fputs("amp;", out);
	}
}

/* Each fact gets a line. */
static void print_label(FILE *out, const struct topo_item *item)
{
	struct topo_label label;

	topo_item_describe(item, &label);
	print_escaped(out, label.name, strlen(label.name));
	for (const char *fact = label.facts; *fact;) {
		const char *separator = strstr(fact, ", ");
		size_t len = separator ? (size_t)(separator - fact) : strlen(fact);

		fputs("\\n", out);
		print_escaped(out, fact, len);
		fact = separator ? separator + strlen(", ") : fact + len;
	}
}

/* A numbered GPU or NIC has an id made from its number, so that links can name it. */
static void print_id(FILE *out, const struct topo_view *view, const struct topo_item *item)
{
	if (item->number < 0)
		fprintf(out, "item%td", item - view->items);
	else if (item->kind == TOPO_GPU)
		fprintf(out, "gpu%d", item->number);
	else
		fprintf(out, "nic%td_%d", item->host - view->hosts, item->number);
}

static void print_item(FILE *out, const struct topo_view *view, const struct topo_item *item)
{
	fputs("  ", out);
	print_id(out, view, item);
	fprintf(out, " [fillcolor=\"%s\", label=\"", fills[item->kind]);
	print_label(out, item);
	fputs("\"];\n", out);
	if (!item->parent)
		return;
	fputs("  ", out);
	print_id(out, view, item->parent);
	fputs(" -- ", out);
	print_id(out, view, item);
	fputs(" [weight=10];\n", out);
}

/* The NVSwitches of a clique, or else of a host, are drawn as one. */
static void print_switch(FILE *out, const struct topo_view *view, int number)
{
	const struct topo_gpu *gpu = &view->gpus[number];
	uint64_t clique = weft_node_fabric(gpu->node).clique;
	char id[48];

	snprintf(id, sizeof(id), "nvswitch_%" PRIx64 "_%td", clique,
		 clique ? 0 : gpu->host - view->hosts);
	fprintf(out, "  %s [fillcolor=\"%s\", label=\"NVSwitch\"];\n", id, fills[TOPO_NVSWITCH]);
	fprintf(out, "  gpu%d -- %s [" LINK_STYLE ", penwidth=2];\n", number, id);
}

static void print_links(FILE *out, const struct topo_view *view, int number)
{
	const struct topo_gpu *gpu = &view->gpus[number];

	if (gpu->rank_topo.has_nvswitch)
		print_switch(out, view, number);
	for (int i = number + 1; i < view->gpu_count; i++) {
		struct weft_topo_path path = weft_node_path(gpu->node, view->gpus[i].node);

		if (path.type == WEFT_PATH_NVL &&
		    !(gpu->rank_topo.has_nvswitch && view->gpus[i].rank_topo.has_nvswitch))
			fprintf(out,
				"  gpu%d -- gpu%d [" LINK_STYLE
				", constraint=false, penwidth=%.1f];\n",
				number, i, WEFT_MIN(0.5 + path.rate / 500.0, 5));
	}
	for (int i = 0; i < gpu->rank_topo.nic_count; i++)
		if (gpu->nics & WEFT_BIT(i))
			fprintf(out,
				"  gpu%d -- nic%td_%d [color=\"#1565c0\", style=dashed, "
				"constraint=false];\n",
				number, gpu->host - view->hosts, i);
}

void topo_print_dot(const struct topo_view *view, FILE *out)
{
	fputs("graph topology {\n"
	      "  graph [rankdir=LR, fontname=Helvetica, fontsize=11, nodesep=0.15,\n"
	      "         label=\"grey: PCIe    green: NVLink or xGMI, wider is faster    dashed: a "
	      "GPU's NIC\"];\n"
	      "  node [shape=box, style=\"rounded,filled\", fontname=Helvetica, fontsize=10];\n"
	      "  edge [color=\"#757575\"];\n",
	      out);
	for (int i = 0; i < view->item_count; i++)
		print_item(out, view, &view->items[i]);
	for (int i = 0; i < view->gpu_count; i++)
		print_links(out, view, i);
	fputs("}\n", out);
}

int topo_draw(const struct topo_view *view, const char *format, const char *path)
{
	const char *argv[] = { "dot", "-T", format, NULL };
	FILE *script = picture_start();

	if (!script)
		return CLI_FAILED;
	topo_print_dot(view, script);
	return picture_finish(script, argv, "install Graphviz, or use --dot and draw it elsewhere",
			      path);
}
