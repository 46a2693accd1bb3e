/* A view as text: the tree, the table of paths, and each GPU's NICs. */
#include "base/text.h"
#include "tools/weft/topo/view.h"

static const char *const meanings[WEFT_PATH_NET + 1] = {
	[WEFT_PATH_NVL] = "NVLink or xGMI",
	[WEFT_PATH_NVB] = "NVLink or xGMI, through another GPU",
	[WEFT_PATH_PIX] = "one PCIe switch",
	[WEFT_PATH_PXB] = "several PCIe switches",
	[WEFT_PATH_P2C] = "C2C to the CPU, then PCIe",
	[WEFT_PATH_PHB] = "through a CPU",
	[WEFT_PATH_SYS] = "between NUMA nodes",
	[WEFT_PATH_NET] = "over the network",
};

static void print_tree(const struct topo_view *view)
{
	for (const struct topo_item *item = view->items; item < view->items + view->item_count;
	     item++) {
		struct topo_label label;

		topo_item_describe(item, &label);
		printf("%*s%s%s%s\n", 2 * item->depth, "", label.name, *label.facts ? ": " : "",
		       label.facts);
	}
}

static void print_column_titles(const char *kind, int count)
{
	for (int i = 0; i < count; i++) {
		char title[16];

		snprintf(title, sizeof(title), "%s%d", kind, i);
		printf(" %5s", title);
	}
}

/* Returns the bit of the path's type. */
static unsigned print_cell(struct weft_topo_path path)
{
	printf(" %5s", path.type == WEFT_PATH_LOC ? "-" : weft_path_type_names[path.type]);
	return WEFT_BIT(path.type);
}

static void print_paths(const struct topo_view *view)
{
	unsigned types = 0;
	int nics = 0;

	for (int i = 0; i < view->gpu_count; i++)
		nics = WEFT_MAX(nics, view->gpus[i].rank_topo.nic_count);
	printf("\n%-6s", "Paths");
	print_column_titles("GPU", view->gpu_count);
	print_column_titles("NIC", nics);
	for (int i = 0; i < view->gpu_count; i++) {
		const struct topo_gpu *gpu = &view->gpus[i];

		printf("\nGPU%-3d", i);
		for (int other = 0; other < view->gpu_count; other++)
			types |= print_cell(weft_node_path(gpu->node, view->gpus[other].node));
		for (int nic = 0; nic < gpu->rank_topo.nic_count; nic++)
			types |= print_cell(gpu->rank_topo.nics[nic].path);
	}
	puts("\n");
	for (int type = 0; type <= WEFT_PATH_NET; type++)
		if (types & WEFT_BIT(type) && meanings[type])
			printf("  %s  %s\n", weft_path_type_names[type], meanings[type]);
}

static void print_nics(const struct topo_gpu *gpu, int number)
{
	printf("GPU%d uses%s", number, gpu->nics ? "" : " no NIC");
	for (uint32_t rest = gpu->nics; rest; rest &= rest - 1) {
		int nic = __builtin_ctz(rest);
		char name[256];

		weft_text_printable(name, sizeof(name),
				    weft_node_text(gpu->host->nics[nic], "name"));
		printf("%s NIC%d %s (%s)", rest == gpu->nics ? "" : ",", nic, name,
		       weft_path_type_names[gpu->rank_topo.nics[nic].path.type]);
	}
	putchar('\n');
}

static void print_notes(const struct topo_view *view)
{
	bool presumes = false, omits = false;

	for (const struct topo_item *item = view->items; item < view->items + view->item_count;
	     item++) {
		const struct weft_node *device = item->kind == TOPO_GPU
							 ? weft_node_child(item->node, WEFT_TAG_GPU)
							 : item->node;

		presumes |= device && topo_is_presumed(device);
		omits |= device && weft_node_is_used(device) && item->number < 0;
	}
	if (presumes)
		puts("\nThe file gives only the PCI class of the presumed devices, so NVLinks and "
		     "port "
		     "speeds are\nmissing. On the host itself, NCCL_TOPO_FILE=FILE weft topo "
		     "completes it.");
	if (omits)
		printf("\nOnly the first %d GPUs, and %d NICs of each host, have numbers and "
		       "paths.\n",
		       TOPO_GPUS, WEFT_MAX_HOST_RAILS);
}

void topo_print_text(const struct topo_view *view)
{
	print_tree(view);
	if (view->gpu_count) {
		print_paths(view);
		putchar('\n');
	}
	for (int i = 0; i < view->gpu_count; i++)
		print_nics(&view->gpus[i], i);
	print_notes(view);
}
