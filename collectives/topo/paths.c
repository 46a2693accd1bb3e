/*
 * The path between two devices. Its type and its switches decide which path is taken, and its rate
 * never does.
 */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "collectives/topo/node.h"

#define BROADCOM 0x1000
#define BROADCOM_GEN4_SWITCH 0xc010
#define BROADCOM_GEN5_SWITCH 0xc030
#define MAX_ANCESTORS 64 /* the levels of a file, and those that detection may add */
#define UNLIMITED UINT16_MAX

/* A node above a device, with the number of switches and the narrowest rate up to that node. */
struct ancestor {
	const struct weft_node *node;
	unsigned switches, rate;
};

bool weft_node_is_used(const struct weft_node *node)
{
	return (node->tag == WEFT_TAG_GPU && weft_node_number(node, "rank", -1) >= 0) ||
	       (node->tag == WEFT_TAG_NET && weft_node_number(node, "dev", -1) >= 0);
}

/* In RCCL's files `sm` counts compute units, and `gcn` is such as "gfx942", "942" or "gfx90a". */
unsigned weft_node_capability(const struct weft_node *gpu)
{
	const char *gcn = weft_node_text(gpu, "gcn");
	unsigned number;
	char *end;

	if (!*gcn)
		return (unsigned)weft_node_number(gpu, "sm", 0);
	if (!strncasecmp(gcn, "gfx", 3))
		gcn += 3;
	number = (uint16_t)strtoul(gcn, &end, 10);
	return *end == 'a' || *end == 'A' ? number * 10 + 10 : number;
}

/*
 * This file's rates are those that NCCL and RCCL expect to reach, which are somewhat below the
 * wires' own. A PCIe link with no speed or width counts as 8 GT/s or x16.
 */
static long long pci_rate(const struct weft_node *pci)
{
	static const struct {
		int gigatransfers; /* rounded down */
		int x8_rate;
	} generations[] = {
		{ 2, 15 }, { 5, 30 }, { 8, 60 }, { 16, 120 }, { 32, 240 }, { 64, 480 }
	};
	long speed = strtol(weft_node_text(pci, "link_speed"), NULL, 10);
	long long width = weft_node_number(pci, "link_width", 0), x8_rate = 60;

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(generations); i++)
		if (speed == generations[i].gigatransfers)
			x8_rate = generations[i].x8_rate;
	return (width ? width : 16) * x8_rate / 8;
}

static int nvlink_rate(unsigned capability)
{
	if (capability >= 100)
		return 401;
	if (capability >= 90)
		return 206;
	return capability == 86 ? 120 : 200;
}

static int xgmi_rate(unsigned capability)
{
	if (capability >= 940)
		return 480;
	return capability == 910 ? 360 : 240;
}

static long long rate_of(const struct weft_node *node)
{
	long long count = weft_node_number(node, "count", 1), mbps;

	switch (node->tag) {
	case WEFT_TAG_PCI:
		return pci_rate(node);
	case WEFT_TAG_NET:
		mbps = weft_node_number(node, "speed", 0);
		return WEFT_MAX((mbps > 0 ? mbps : 10000) / 800, 1);
	case WEFT_TAG_NVLINK:
		return count * nvlink_rate(weft_node_capability(node->parent));
	case WEFT_TAG_XGMI:
		return count * xgmi_rate(weft_node_capability(node->parent));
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

/* The total rate of the link elements that a node has for one target. */
static unsigned rate_of_links_to(const struct weft_node *node, uint64_t target)
{
	unsigned rate = 0;

	for (const struct weft_node *link = node->child; link; link = link->next)
		if (link->id == target && weft_tag_is_link(link->tag))
			rate += weft_node_rate(link);
	return rate;
}

/* A link needs to be listed at only one of its ends. */
static unsigned direct_rate(const struct weft_node *a, const struct weft_node *b)
{
	unsigned there = rate_of_links_to(a, b->id), back = rate_of_links_to(b, a->id);

	return WEFT_MAX(there, back);
}

/* The best rate through a third GPU, or 0. */
static unsigned relayed_rate(const struct weft_node *a, const struct weft_node *b)
{
	unsigned best = 0;

	for (const struct weft_node *relay = &a->topo->root; relay; relay = weft_node_next(relay)) {
		unsigned first, second;

		if (relay->tag != WEFT_TAG_GPU || relay->host != a->host)
			continue;
		first = direct_rate(a, relay);
		second = first ? direct_rate(relay, b) : 0;
		if (WEFT_MIN(first, second) > best && weft_node_is_used(relay))
			best = WEFT_MIN(first, second);
	}
	return best;
}

/* The top four bits of the subsystem's device id give the level within the switch. */
static bool is_broadcom(const struct weft_node *pci, int device, int level)
{
	return pci->tag == WEFT_TAG_PCI && weft_node_number(pci, "device", 0) == device &&
	       weft_node_number(pci, "vendor", 0) == BROADCOM &&
	       weft_node_number(pci, "subsystem_vendor", 0) == BROADCOM &&
	       weft_node_number(pci, "subsystem_device", -1) >> 12 == level;
}

static bool is_gen4_level(const struct weft_node *pci)
{
	return is_broadcom(pci, BROADCOM_GEN4_SWITCH, 0xa);
}

/* The two levels of a Gen4 switch look alike, so in a chain of them every second one is merged. */
bool weft_node_is_merged(const struct weft_node *pci)
{
	bool merged = false;

	if (is_broadcom(pci, BROADCOM_GEN5_SWITCH, 1))
		return is_broadcom(pci->parent, BROADCOM_GEN5_SWITCH, 0);
	for (; is_gen4_level(pci) && is_gen4_level(pci->parent); pci = pci->parent)
		merged = !merged;
	return merged;
}

static unsigned c2c_rate(const struct weft_node *device)
{
	const struct weft_node *link = weft_node_child(device, WEFT_TAG_C2C);

	return link ? weft_node_rate(link) : 0;
}

/*
 * List the device's own PCI node, the switches above it and its CPU, starting at `at`. Returns the
 * CPU's entry.
 */
static const struct ancestor *list_ancestors(const struct weft_node *device, struct ancestor *at)
{
	const struct ancestor *last = at + MAX_ANCESTORS - 1;
	const struct weft_node *node = device;

	while (node->tag != WEFT_TAG_PCI && node->tag != WEFT_TAG_CPU)
		node = node->parent;
	*at = (struct ancestor){ node, 0, UNLIMITED };
	for (bool first = true; node->tag == WEFT_TAG_PCI && at < last; first = false) {
		bool merged = !first && weft_node_is_merged(node);
		unsigned rate = merged ? UNLIMITED : weft_node_rate(node);

		node = node->parent;
		at[1] = (struct ancestor){ node, at->switches, WEFT_MIN(at->rate, rate) };
		if (!merged && node->tag == WEFT_TAG_PCI)
			at[1].switches++;
		at++;
	}
	if (c2c_rate(device))
		*at = (struct ancestor){ node, 0, c2c_rate(device) };
	return at;
}

static struct weft_topo_path make_path(enum weft_path_type type, unsigned switches, unsigned rate)
{
	return (struct weft_topo_path){ type, (uint8_t)switches,
					(uint16_t)WEFT_MIN(rate, UNLIMITED) };
}

/* Start with the path through the CPUs, and improve it by any common switch or <pcilink>. */
static struct weft_topo_path pci_path(const struct weft_node *from, const struct weft_node *to)
{
	struct ancestor up[MAX_ANCESTORS], down[MAX_ANCESTORS];
	const struct ancestor *from_cpu = list_ancestors(from, up),
			      *to_cpu = list_ancestors(to, down);
	struct weft_topo_path best = make_path(
		from_cpu->node == to_cpu->node ? WEFT_PATH_PHB : WEFT_PATH_SYS,
		from_cpu->switches + to_cpu->switches, WEFT_MIN(from_cpu->rate, to_cpu->rate));

	if (best.type == WEFT_PATH_PHB && (c2c_rate(from) > 0) != (c2c_rate(to) > 0))
		best.type = to->tag == WEFT_TAG_CPU ? WEFT_PATH_C2C : WEFT_PATH_P2C;
	for (const struct ancestor *a = up; a < from_cpu; a++) {
		for (const struct ancestor *b = down; b < to_cpu; b++) {
			bool is_common = a->node == b->node;
			unsigned switches = a->switches + b->switches;
			struct weft_topo_path next;

			/* Both sides have counted a common switch. */
			if (is_common && a->switches)
				switches--;
			next = make_path(switches > 1 ? WEFT_PATH_PXB : WEFT_PATH_PIX, switches,
					 WEFT_MIN(a->rate, b->rate));
			if (weft_topo_path_distance(next) < weft_topo_path_distance(best) &&
			    (is_common || direct_rate(a->node, b->node)))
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
		return make_path(WEFT_PATH_LOC, 0, UNLIMITED);
	if (from->tag == WEFT_TAG_GPU && to->tag == WEFT_TAG_GPU && share_fabric(from, to)) {
		unsigned out = weft_node_switch_rate(from), in = weft_node_switch_rate(to);
		unsigned direct = from->host == to->host ? direct_rate(from, to) : 0, relayed;

		if (direct || (out && in))
			return make_path(WEFT_PATH_NVL, 0, WEFT_MAX(direct, WEFT_MIN(out, in)));
		relayed = from->host == to->host ? relayed_rate(from, to) : 0;
		if (relayed)
			return make_path(WEFT_PATH_NVB, 0, relayed);
	}
	return from->host == to->host ? pci_path(from, to) : make_path(WEFT_PATH_NET, 0, 0);
}
