/* The name and the facts that the tree and the picture show for each device. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "tools/weft/topo/view.h"

#define ADD_FACT(label, ...)                                                                       \
	weft_text_append((label)->facts, sizeof((label)->facts), ", " __VA_ARGS__)

const char *const topo_kind_names[] = { "host", "CPU", "switch",   "GPU",
					"card", "NIC", "NVSwitch", "device" };

const char *topo_gpu_architecture(const struct weft_node *gpu, char text[16])
{
	unsigned capability = weft_node_capability(gpu);

	if (!*weft_node_text(gpu, "gcn"))
		snprintf(text, 16, "sm_%u", capability);
	else if (capability == 910)
		snprintf(text, 16, "gfx90a");
	else
		snprintf(text, 16, "gfx%u", capability);
	return capability ? text : NULL;
}

static void describe_cpu(const struct weft_node *cpu, struct topo_label *label)
{
	const char *vendor = weft_node_text(cpu, "vendor"), *arch = weft_node_text(cpu, "arch");
	char ranges[160] = "";
	cpu_set_t cpus;

	if (*vendor || *arch)
		ADD_FACT(label, "%.40s", *vendor ? vendor : arch);
	weft_affinity_parse(weft_node_text(cpu, "affinity"), &cpus);
	for (int last = 0; last < CPU_SETSIZE; last++) {
		int first = last;

		if (!CPU_ISSET(first, &cpus))
			continue;
		while (CPU_ISSET(last + 1, &cpus))
			last++;
		weft_text_append(ranges, sizeof(ranges), first == last ? ",%d" : ",%d-%d", first,
				 last);
	}
	if (*ranges)
		ADD_FACT(label, "processors %s", ranges + 1);
	if (!cpu->id)
		ADD_FACT(label, "no NUMA node");
}

static void describe_links(const struct weft_node *gpu, struct topo_label *label)
{
	const struct weft_node *c2c = weft_node_child(gpu, WEFT_TAG_C2C);
	long long count = 0;

	for (const struct weft_node *link = gpu->child; link; link = link->next)
		if (link->tag != WEFT_TAG_C2C && link->id != gpu->id)
			count += weft_node_number(link, "count", 1);
	if (count)
		ADD_FACT(label, "%s x%lld%s",
			 weft_node_child(gpu, WEFT_TAG_XGMI) ? "xGMI" : "NVLink", count,
			 weft_node_switch_rate(gpu) ? " with NVSwitch" : "");
	if (c2c)
		ADD_FACT(label, "C2C %g GB/s", weft_node_rate(c2c) / 10.0);
}

static void describe_gpu(const struct weft_node *gpu, struct topo_label *label)
{
	struct weft_topo_fabric fabric = weft_node_fabric(gpu);
	char text[16];

	if (topo_gpu_architecture(gpu, text))
		ADD_FACT(label, "%s", text);
	if (weft_node_is_used(gpu) && !topo_is_presumed(gpu))
		ADD_FACT(label, "rank %lld", weft_node_number(gpu, "rank", 0));
	describe_links(gpu, label);
	if (fabric.multicast)
		ADD_FACT(label, "multicast");
	if (fabric.memory)
		ADD_FACT(label, "fabric memory");
	if (fabric.clique)
		ADD_FACT(label, "clique 0x%" PRIx64, fabric.clique);
	if (topo_is_presumed(gpu))
		ADD_FACT(label, "presumed");
	if (!weft_node_is_used(gpu))
		ADD_FACT(label, "left out: it has no rank");
}

static void describe_pci(const struct weft_node *pci, struct topo_label *label)
{
	const struct weft_node *gpu = weft_node_child(pci, WEFT_TAG_GPU);
	bool known = strtol(weft_node_text(pci, "link_speed"), NULL, 10) > 0;

	if (weft_node_is_merged(pci))
		ADD_FACT(label, "part of the one above");
	else if (known)
		ADD_FACT(label, "PCIe %g GB/s", weft_node_rate(pci) / 10.0);
	if (gpu)
		describe_gpu(gpu, label);
}

static void describe_net(const struct weft_node *net, struct topo_label *label)
{
	long long mbps = weft_node_number(net, "speed", 0);

	if (mbps > 0)
		ADD_FACT(label, "%g Gbit/s", (double)mbps / 1000);
	if (weft_node_number(net, "gdr", 0))
		ADD_FACT(label, "GPUDirect");
	if (weft_node_number(net, "coll", 0))
		ADD_FACT(label, "CollNet");
	if (topo_is_presumed(net))
		ADD_FACT(label, "presumed");
	if (!weft_node_is_used(net))
		ADD_FACT(label, "left out: it has no dev");
}

void topo_item_describe(const struct topo_item *item, struct topo_label *label)
{
	const struct weft_node *node = item->node;
	struct topo_label raw = { 0 };
	char bus[16];

	weft_text_copy(raw.name, sizeof(raw.name), topo_kind_names[item->kind]);
	if (item->number >= 0)
		weft_text_append(raw.name, sizeof(raw.name), "%d", item->number);
	if (item->kind == TOPO_HOST) {
		if (node->host)
			weft_text_append(raw.name, sizeof(raw.name), " 0x%" PRIx64, node->host);
	} else if (item->kind == TOPO_CPU) {
		if (node->id)
			weft_text_append(raw.name, sizeof(raw.name), " %" PRIu64, node->id - 1);
		describe_cpu(node, &raw);
	} else if (item->kind == TOPO_NIC) {
		weft_text_append(raw.name, sizeof(raw.name), " %s", weft_node_text(node, "name"));
		describe_net(node, &raw);
	} else {
		weft_text_append(raw.name, sizeof(raw.name), " %s", weft_bus_format(node->id, bus));
		describe_pci(node, &raw);
	}
	weft_text_printable(label->name, sizeof(label->name), raw.name);
	weft_text_printable(label->facts, sizeof(label->facts), raw.facts + strlen(", "));
}
