/* Numbering a topology's devices, and assigning its NICs to its GPUs as a job would. */
#include "tools/weft/topo/view.h"

#include <stdlib.h>

#define CLASS_NETWORK 0x02
#define CLASS_DISPLAY 0x03
#define CLASS_BRIDGE 0x06
#define CLASS_ACCELERATOR 0x12

static enum topo_kind kind_of_pci(const struct weft_node *pci)
{
	long long class = weft_node_number(pci, "class", 0);

	if (weft_node_child(pci, WEFT_TAG_GPU))
		return TOPO_GPU;
	if (weft_node_child(pci, WEFT_TAG_PCI))
		return TOPO_SWITCH;
	if (weft_node_child(pci, WEFT_TAG_NIC))
		return TOPO_CARD;
	switch (class >> 16) {
	case CLASS_NETWORK:
		return TOPO_CARD;
	case CLASS_DISPLAY:
	case CLASS_ACCELERATOR:
		return TOPO_GPU;
	case CLASS_BRIDGE:
		return class == WEFT_CLASS_NVSWITCH ? TOPO_NVSWITCH : TOPO_SWITCH;
	default:
		return TOPO_DEVICE;
	}
}

/*
 * Give an empty PCI element the GPU or the net that its class implies. A net gets the number
 * `device`.
 */
static void add_presumed_device(struct weft_node *pci, int device)
{
	struct weft_node *node = NULL;
	char bus[16];

	if (kind_of_pci(pci) == TOPO_GPU) {
		node = weft_node_ensure(pci, WEFT_TAG_GPU, pci->id);
		weft_node_set(node, "rank", "0");
	} else if (kind_of_pci(pci) == TOPO_CARD) {
		node = weft_node_ensure(weft_node_ensure(pci, WEFT_TAG_NIC, pci->id), WEFT_TAG_NET,
					pci->id);
		weft_node_set(node, "name", "%s", weft_bus_format(pci->id, bus));
		weft_node_set(node, "dev", "%d", device);
	}
	weft_node_set(node, "presumed", "1");
}

bool topo_is_presumed(const struct weft_node *node)
{
	return *weft_node_text(node, "presumed");
}

static void add_gpus(struct topo_view *view, const struct weft_topo *topo,
		     const struct topo_host *host)
{
	struct topo_gpu *gpus = view->gpus + view->gpu_count;
	const struct weft_rank_topo *rank_topos[TOPO_GPUS];
	const struct weft_node *nodes[TOPO_GPUS];
	uint32_t nics[TOPO_GPUS];
	int capacity = TOPO_GPUS - view->gpu_count;
	int count = weft_topo_list(topo, host->hash, WEFT_TAG_GPU, nodes, capacity);

	count = WEFT_MIN(count, capacity);
	for (int i = 0; i < count; i++) {
		gpus[i] = (struct topo_gpu){ .node = nodes[i], .host = host };
		weft_node_describe_gpu(nodes[i], &gpus[i].rank_topo);
		rank_topos[i] = &gpus[i].rank_topo;
	}
	if (count)
		weft_rank_topos_assign_nics(rank_topos, count, nics);
	for (int i = 0; i < count; i++)
		gpus[i].nics = nics[i];
	view->gpu_count += count;
}

static const struct topo_item *add_host(struct topo_view *view, const struct weft_node *cpu)
{
	struct topo_host *host = &view->hosts[view->host_count++];
	int count =
		weft_topo_list(cpu->topo, cpu->host, WEFT_TAG_NET, host->nics, WEFT_MAX_HOST_RAILS);

	host->hash = cpu->host;
	host->nic_count = WEFT_MIN(count, WEFT_MAX_HOST_RAILS);
	add_gpus(view, cpu->topo, host);
	view->items[view->item_count] =
		(struct topo_item){ .kind = TOPO_HOST, .node = cpu, .host = host, .number = -1 };
	return &view->items[view->item_count++];
}

static int number_of(const struct topo_view *view, const struct topo_item *item)
{
	for (int i = 0; item->kind == TOPO_GPU && i < view->gpu_count; i++)
		if (view->gpus[i].node->parent == item->node)
			return i;
	for (int i = 0; item->kind == TOPO_NIC && i < item->host->nic_count; i++)
		if (item->host->nics[i] == item->node)
			return i;
	return -1;
}

/* Nodes come in the order of the XML, so a node's parent is the last item or an ancestor of it. */
static const struct topo_item *find_parent(struct topo_view *view, const struct weft_node *node)
{
	const struct weft_node *above =
		node->tag == WEFT_TAG_NET ? node->parent->parent : node->parent;
	const struct topo_item *item = view->item_count ? &view->items[view->item_count - 1] : NULL;

	if (!item || item->host->hash != node->host)
		return add_host(view, node);
	while (item->parent && item->node != above)
		item = item->parent;
	return item;
}

static void add_item(struct topo_view *view, const struct weft_node *node, enum topo_kind kind)
{
	const struct topo_item *parent = find_parent(view, node);
	struct topo_item *item = &view->items[view->item_count++];

	*item = (struct topo_item){ kind, node, parent, parent->host, parent->depth + 1, -1 };
	item->number = number_of(view, item);
}

struct topo_view *topo_view_create(struct weft_topo *topo)
{
	struct topo_view *view = calloc(1, sizeof(*view));
	size_t nodes = 1, cpus = 1;

	if (!view)
		return NULL;
	for (struct weft_node *node = topo->root.child; node; node = weft_node_next(node)) {
		if (node->tag == WEFT_TAG_PCI && !node->child)
			add_presumed_device(node, UINT16_MAX - (int)nodes);
		nodes++;
		if (node->tag == WEFT_TAG_CPU)
			cpus++;
	}
	view->items = calloc(nodes + cpus, sizeof(*view->items));
	view->hosts = calloc(cpus, sizeof(*view->hosts));
	if (!view->items || !view->hosts || topo->out_of_memory) {
		topo_view_free(view);
		return NULL;
	}
	for (const struct weft_node *node = topo->root.child; node; node = weft_node_next(node)) {
		if (node->tag == WEFT_TAG_PCI)
			add_item(view, node, kind_of_pci(node));
		else if (node->tag == WEFT_TAG_CPU || node->tag == WEFT_TAG_NET)
			add_item(view, node, node->tag == WEFT_TAG_CPU ? TOPO_CPU : TOPO_NIC);
	}
	return view;
}

void topo_view_free(struct topo_view *view)
{
	free(view->items);
	free(view->hosts);
	free(view);
}
