/* Completing a topology with the devices that a job really has. */
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "collectives/topo/node.h"

#define NAME_BYTES 256
#define NO_TARGET "fffffff:ffff:ff" /* NCCL's word for a switch that has no bus id */

/* Keep one host, the live one if a file has it, and make it the live one. */
static void adopt(struct weft_topo *topo, uint64_t host)
{
	uint64_t kept = topo->root.host;

	for (struct weft_node *cpu = topo->root.child; cpu; cpu = cpu->next)
		kept = cpu->host == host ? host : kept;
	for (struct weft_node *cpu = topo->root.child, *next; cpu; cpu = next) {
		next = cpu->next;
		if (cpu->host != kept)
			weft_node_free(cpu);
	}
	for (struct weft_node *node = &topo->root; node; node = weft_node_walk(node)) {
		node->host = host;
		node->live = false;
	}
}

static void keep(struct weft_node *node)
{
	for (; node; node = node->parent)
		node->live = true;
}

static void add_links(struct weft_node *gpu, const struct weft_gpu_topo *survey)
{
	struct weft_node *link;

	if (survey->c2c_count) {
		link = weft_node_ensure(gpu, WEFT_TAG_C2C, 0);
		weft_node_fill(link, "bw", "%d", survey->c2c_mb_per_s);
		weft_node_fill(link, "count", "%d", survey->c2c_count);
	}
	if (weft_node_child(gpu, WEFT_TAG_NVLINK) || weft_node_child(gpu, WEFT_TAG_XGMI))
		return;
	for (int i = 0; i < survey->link_count; i++) {
		const char *target = *survey->links[i].bus ? survey->links[i].bus : NO_TARGET;

		link = weft_node_ensure(gpu, survey->is_amd ? WEFT_TAG_XGMI : WEFT_TAG_NVLINK,
					weft_bus_parse(target));
		weft_node_fill(link, "target", "%s", target);
		weft_node_fill(link, "count", "%d", survey->links[i].count);
		weft_node_fill(link, "tclass", "0x%06x",
			       survey->links[i].to_switch ? WEFT_CLASS_NVSWITCH
			       : survey->is_amd           ? 0x038000
							  : 0x030200);
	}
}

static void describe_gpu(struct weft_node *gpu, const struct weft_gpu_topo *survey)
{
	if (survey->device >= 0) {
		weft_node_set(gpu, "dev", "%d", survey->device);
		weft_node_fill(gpu, "multicast", "%d", survey->multicast);
		weft_node_fill(gpu, "fabric", "%d", survey->fabric);
	}
	weft_node_fill(gpu, "sm", "%d", survey->is_amd ? survey->units : survey->capability);
	if (survey->is_amd) {
		weft_node_fill(&gpu->topo->root, "version", "2");
		weft_node_fill(gpu, "gcn", "%s", survey->name);
	}
	if (survey->clique)
		weft_node_fill(gpu, "clique", "0x%" PRIx64, survey->clique);
	add_links(gpu, survey);
}

/* A GPU that several ranks share has the least of their numbers. */
static void add_gpu(struct weft_topo *topo, const struct weft_gpu_runtime *runtime, const char *bus,
		    int rank)
{
	uint64_t id = weft_bus_parse(bus);
	struct weft_node *gpu = weft_node_ensure(weft_machine_place(topo, id), WEFT_TAG_GPU, id);
	struct weft_gpu_topo survey;

	if (!gpu)
		return;
	if (!gpu->live && runtime && runtime->discover(bus, &survey))
		describe_gpu(gpu, &survey);
	if (!gpu->live || rank < weft_node_number(gpu, "rank", 0))
		weft_node_set(gpu, "rank", "%d", rank);
	keep(gpu);
}

/* The last bus id in a sysfs path, which may go on with such as virtio0. */
static uint64_t bus_in(const char *path)
{
	char copy[PATH_MAX], *rest = copy;
	uint64_t bus = 0;

	weft_text_copy(copy, sizeof(copy), path ? path : "");
	while (rest) {
		uint64_t next = weft_bus_parse(strsep(&rest, "/"));

		bus = next ? next : bus;
	}
	return bus;
}

/*
 * Ports and virtual functions share their card's link, and so its node, unless a file gives them
 * their own. A guest sees no physical function, so the devices on its root bus stay apart.
 */
static uint64_t card_of(const struct weft_topo *topo, const char *path)
{
	char link[PATH_MAX], physical[PATH_MAX];
	uint64_t bus = bus_in(path);

	if (!bus || weft_node_find(topo, topo->root.host, WEFT_TAG_PCI, bus))
		return bus;
	snprintf(link, sizeof(link), "%s/physfn", path);
	return (realpath(link, physical) ? bus_in(physical) : bus) & ~0xfULL;
}

/* Of the nets not yet taken, one with that name, or else at that card; if possible of that port. */
static struct weft_node *match(const struct weft_topo *topo, const char *name, uint64_t card,
			       int port)
{
	struct weft_node *found = NULL;

	for (struct weft_node *net = topo->root.child; net; net = weft_node_walk(net)) {
		if (net->tag != WEFT_TAG_NET || net->live ||
		    (card ? net->id != card : strcmp(weft_node_text(net, "name"), name) != 0))
			continue;
		if (weft_node_number(net, "port", 0) == port)
			return net;
		found = found ? found : net;
	}
	return found;
}

/* Without `anyhow`, only if a net has its name. */
static void add_nic(struct weft_topo *topo, const struct weft_topo_nic *nic, bool anyhow)
{
	uint64_t card = anyhow ? card_of(topo, nic->pci_path) : 0;
	char name[NAME_BYTES];
	struct weft_node *net =
		match(topo, weft_text_printable(name, sizeof(name), nic->name), card, nic->port);

	if (!net && anyhow)
		net = weft_node_create(
			weft_node_ensure(weft_machine_place(topo, card), WEFT_TAG_NIC, card),
			WEFT_TAG_NET, card);
	weft_node_set(net, "name", "%s", name);
	weft_node_set(net, "dev", "%d", nic->device);
	weft_node_fill(net, "speed", "%d", nic->mbps);
	weft_node_fill(net, "port", "%d", nic->port);
	weft_node_fill(net, "guid", "0x%" PRIx64, nic->guid);
	weft_node_fill(net, "gdr", "%d", nic->takes_gpu_memory);
	weft_node_fill(net, "coll", "%d", nic->reduces);
	keep(weft_node_place(net));
}

static bool is_added(const struct weft_topo *topo, const struct weft_topo_nic *nic)
{
	for (const struct weft_node *net = &topo->root; net; net = weft_node_walk(net))
		if (net->tag == WEFT_TAG_NET && net->live &&
		    weft_node_number(net, "dev", -1) == nic->device)
			return true;
	return false;
}

static void prune(struct weft_topo *topo)
{
	for (struct weft_node *node = &topo->root; node; node = weft_node_walk(node)) {
		for (struct weft_node *child = node->child, *next; child; child = next) {
			next = child->next;
			if (!child->live && child->tag < WEFT_TAG_NVLINK)
				weft_node_free(child);
		}
	}
}

int weft_topo_detect(struct weft_topo *topo, const struct weft_topo_live *live)
{
	int err = weft_machine_load();

	if (err)
		return err;
	adopt(topo, live->host);
	for (int i = 0; i < live->gpu_count; i++) {
		if (!weft_bus_parse(live->buses[i]))
			return weft_refuse(EINVAL, "a GPU has '%.15s' for its bus id",
					   live->buses[i]);
		add_gpu(topo, live->runtime, live->buses[i], live->ranks[i]);
	}
	/* Names go first, so that no NIC takes by its bus id a net that is named for another. */
	for (int i = 0; i < live->nic_count; i++)
		add_nic(topo, &live->nics[i], false);
	for (int i = 0; i < live->nic_count; i++)
		if (!is_added(topo, &live->nics[i]))
			add_nic(topo, &live->nics[i], true);
	prune(topo);
	for (struct weft_node *cpu = topo->root.child; cpu; cpu = cpu->next)
		weft_node_set(cpu, "host_hash", "0x%" PRIx64, live->host);
	return topo->starved ? weft_fail(ENOMEM, "cannot allocate the topology") : 0;
}
