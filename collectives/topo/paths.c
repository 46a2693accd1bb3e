/* The way between two devices. Rates never decide which way is taken. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "collectives/topo/node.h"

#define BROADCOM 0x1000
#define MAX_STOPS 64 /* a file's levels, and those that detection may add */
#define UNLIMITED UINT16_MAX

/* A place on the way up from a device, with the switches and the narrowest link up to there. */
struct stop {
	const struct weft_node *node;
	unsigned switches, rate;
};

bool weft_node_is_used(const struct weft_node *node)
{
	return (node->tag == WEFT_TAG_GPU && weft_node_number(node, "rank", -1) >= 0) ||
	       (node->tag == WEFT_TAG_NET && weft_node_number(node, "dev", -1) >= 0);
}

unsigned weft_node_capability(const struct weft_node *gpu)
{
	const char *gcn = weft_node_text(gpu, "gcn");
	char *end;
	unsigned number = (uint16_t)strtoul(strncasecmp(gcn, "gfx", 3) ? gcn : gcn + 3, &end, 10);

	if (!*gcn)
		return (unsigned)weft_node_number(gpu, "sm", 0);
	return *end == 'a' || *end == 'A' ? number * 10 + 10 : number;
}

/* These are the rates that NCCL and RCCL expect to reach, somewhat below the wires'. */
static long long pci_rate(const struct weft_node *pci)
{
	static const int transfers[] = { 2, 5, 8, 16, 32, 64 }; /* whole GT/s */
	long speed = strtol(weft_node_text(pci, "link_speed"), NULL, 10);
	long long width = weft_node_number(pci, "link_width", 0), lane = 60;

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(transfers); i++)
		if (speed == transfers[i])
			lane = 15 << i;
	return (width ? width : 16) * lane / 8;
}

static long long rate_of(const struct weft_node *node)
{
	long long count = weft_node_number(node, "count", 1), mbps;
	unsigned model;

	switch (node->tag) {
	case WEFT_TAG_PCI:
		return pci_rate(node);
	case WEFT_TAG_NET:
		mbps = weft_node_number(node, "speed", 0);
		return WEFT_MAX((mbps > 0 ? mbps : 10000) / 800, 1);
	case WEFT_TAG_NVLINK:
		model = weft_node_capability(node->parent);
		return count * (model >= 100 ? 401 : model >= 90 ? 206 : model == 86 ? 120 : 200);
	case WEFT_TAG_XGMI:
		model = weft_node_capability(node->parent);
		return count * (model >= 940 ? 480 : model == 910 ? 360 : 240);
	case WEFT_TAG_C2C:
		return count * weft_node_number(node, "bw", 0) / 100;
	default:
		return UNLIMITED;
	}
}

unsigned weft_node_rate(const struct weft_node *node)
{
	long long rate = rate_of(node);

	return (unsigned)WEFT_MIN(rate, UNLIMITED);
}

static bool is_gpu_link(const struct weft_node *node)
{
	return node->tag == WEFT_TAG_NVLINK || node->tag == WEFT_TAG_XGMI;
}

unsigned weft_node_switch_rate(const struct weft_node *gpu)
{
	unsigned rate = 0;

	for (const struct weft_node *link = gpu->child; link; link = link->next)
		if (is_gpu_link(link) && weft_node_number(link, "tclass", 0) == WEFT_CLASS_NVSWITCH)
			rate += weft_node_rate(link);
	return rate;
}

/* Of the links that a node lists to a target. */
static unsigned rate_to(const struct weft_node *node, uint64_t target)
{
	unsigned rate = 0;

	for (const struct weft_node *link = node->child; link; link = link->next)
		if (link->id == target && link->tag >= WEFT_TAG_NVLINK)
			rate += weft_node_rate(link);
	return rate;
}

/* A link needs to be listed at only one of its ends. */
static unsigned direct_rate(const struct weft_node *a, const struct weft_node *b)
{
	unsigned there = rate_to(a, b->id), back = rate_to(b, a->id);

	return WEFT_MAX(there, back);
}

/* The widest way through a third GPU. */
static unsigned relayed_rate(const struct weft_node *a, const struct weft_node *b)
{
	unsigned best = 0;

	for (const struct weft_node *relay = &a->topo->root; relay; relay = weft_node_walk(relay)) {
		unsigned first, second;

		if (relay->tag != WEFT_TAG_GPU || relay->host != a->host ||
		    !(first = direct_rate(a, relay)))
			continue;
		second = direct_rate(relay, b);
		if (WEFT_MIN(first, second) > best && weft_node_is_used(relay))
			best = WEFT_MIN(first, second);
	}
	return best;
}

static bool is_broadcom(const struct weft_node *pci, int device, int level)
{
	return pci->tag == WEFT_TAG_PCI && weft_node_number(pci, "device", 0) == device &&
	       weft_node_number(pci, "vendor", 0) == BROADCOM &&
	       weft_node_number(pci, "subsystem_vendor", 0) == BROADCOM &&
	       weft_node_number(pci, "subsystem_device", -1) >> 12 == level;
}

/* Both levels of the fourth generation look alike, so in a chain of them every second one is. */
bool weft_node_is_merged(const struct weft_node *pci)
{
	bool merged = false;

	if (is_broadcom(pci, 0xc030, 1))
		return is_broadcom(pci->parent, 0xc030, 0);
	for (; is_broadcom(pci, 0xc010, 0xa) && is_broadcom(pci->parent, 0xc010, 0xa);
	     pci = pci->parent)
		merged = !merged;
	return merged;
}

static unsigned c2c_rate(const struct weft_node *device)
{
	const struct weft_node *link = weft_node_child(device, WEFT_TAG_C2C);

	return link ? weft_node_rate(link) : 0;
}

/* List the device's PCI node, its switches and its CPU. Returns the last. */
static const struct stop *climb(const struct weft_node *device, struct stop *stop)
{
	const struct stop *last = stop + MAX_STOPS - 1;
	const struct weft_node *node = device;

	while (node->tag > WEFT_TAG_PCI)
		node = node->parent;
	*stop = (struct stop){ node, 0, UNLIMITED };
	for (bool first = true; node->tag == WEFT_TAG_PCI && stop < last; first = false) {
		bool merged = !first && weft_node_is_merged(node);
		unsigned rate = merged ? UNLIMITED : weft_node_rate(node);

		node = node->parent;
		stop[1] = (struct stop){ node,
					 stop->switches + (!merged && node->tag == WEFT_TAG_PCI),
					 WEFT_MIN(stop->rate, rate) };
		stop++;
	}
	if (c2c_rate(device))
		*stop = (struct stop){ node, 0, c2c_rate(device) };
	return stop;
}

static struct weft_topo_path way(enum weft_path_type span, unsigned switches, unsigned rate)
{
	return (struct weft_topo_path){ span, (uint8_t)switches,
					(uint16_t)WEFT_MIN(rate, UNLIMITED) };
}

static struct weft_topo_path pci_way(const struct weft_node *from, const struct weft_node *to)
{
	struct stop up[MAX_STOPS], down[MAX_STOPS];
	const struct stop *near = climb(from, up), *far = climb(to, down);
	struct weft_topo_path best =
		way(near->node == far->node ? WEFT_PATH_PHB : WEFT_PATH_SYS,
		    near->switches + far->switches, WEFT_MIN(near->rate, far->rate));

	if (best.type == WEFT_PATH_PHB && !c2c_rate(from) != !c2c_rate(to))
		best.type = to->tag == WEFT_TAG_CPU ? WEFT_PATH_C2C : WEFT_PATH_P2C;
	for (const struct stop *a = up; a < near; a++) {
		for (const struct stop *b = down; b < far; b++) {
			bool meet = a->node == b->node;
			unsigned switches = a->switches + b->switches - (meet && a->switches);
			struct weft_topo_path next =
				way(switches > 1 ? WEFT_PATH_PXB : WEFT_PATH_PIX, switches,
				    WEFT_MIN(a->rate, b->rate));

			if (weft_topo_path_distance(next) < weft_topo_path_distance(best) &&
			    (meet || direct_rate(a->node, b->node)))
				best = next;
		}
	}
	return best;
}

static bool share_fabric(const struct weft_node *a, const struct weft_node *b)
{
	long long clique = weft_node_number(a, "clique", 0);

	return a->host == b->host || (clique && clique == weft_node_number(b, "clique", 0));
}

struct weft_topo_path weft_node_path(const struct weft_node *from, const struct weft_node *to)
{
	if (from == to)
		return way(WEFT_PATH_LOC, 0, UNLIMITED);
	if (from->tag == WEFT_TAG_GPU && to->tag == WEFT_TAG_GPU && share_fabric(from, to)) {
		unsigned out = weft_node_switch_rate(from), in = weft_node_switch_rate(to);
		unsigned direct = from->host == to->host ? direct_rate(from, to) : 0, relayed;

		if (direct || (out && in))
			return way(WEFT_PATH_NVL, 0, WEFT_MAX(direct, WEFT_MIN(out, in)));
		if (from->host == to->host && (relayed = relayed_rate(from, to)))
			return way(WEFT_PATH_NVB, 0, relayed);
	}
	return from->host == to->host ? pci_way(from, to) : way(WEFT_PATH_NET, 0, 0);
}
