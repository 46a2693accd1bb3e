/* Completing a topology with the devices that a job really has. */
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "collectives/topo/node.h"

#define NAME_BYTES 256
#define CLASS_NVIDIA_GPU 0x030200
#define CLASS_AMD_GPU 0x038000
#define NO_TARGET "fffffff:ffff:ff" /* NCCL's target for a switch that has no bus id */

/*
 * Keep one host's CPUs, and give them the hash `host`. They are that host's if a file has described
 * it, and otherwise those of the first host that was read.
 */
static void keep_only_host(struct weft_topo *topo, uint64_t host)
{
	uint64_t kept = topo->root.host;

	for (struct weft_node *cpu = topo->root.child; cpu; cpu = cpu->next)
		if (cpu->host == host)
			kept = host;
	for (struct weft_node *cpu = topo->root.child, *next; cpu; cpu = next) {
		next = cpu->next;
		if (cpu->host != kept)
			weft_node_free(cpu);
	}
	for (struct weft_node *node = &topo->root; node; node = weft_node_next(node)) {
		node->host = host;
		node->live = false;
	}
}

static void mark_live(struct weft_node *node)
{
	for (; node; node = node->parent)
		node->live = true;
}

/* If a file has listed any NVLinks or xGMI links for the GPU, the detected ones are not added. */
static void add_links(struct weft_node *gpu, const struct weft_gpu_topo *found)
{
	int gpu_class = found->is_amd ? CLASS_AMD_GPU : CLASS_NVIDIA_GPU;
	struct weft_node *link;

	if (found->c2c_count) {
		link = weft_node_ensure(gpu, WEFT_TAG_C2C, 0);
		weft_node_set_if_absent(link, "bw", "%d", found->c2c_mb_per_s);
		weft_node_set_if_absent(link, "count", "%d", found->c2c_count);
	}
	if (weft_node_child(gpu, WEFT_TAG_NVLINK) || weft_node_child(gpu, WEFT_TAG_XGMI))
		return;
	for (int i = 0; i < found->link_count; i++) {
		const char *target = *found->links[i].bus ? found->links[i].bus : NO_TARGET;

		link = weft_node_ensure(gpu, found->is_amd ? WEFT_TAG_XGMI : WEFT_TAG_NVLINK,
					weft_bus_parse(target));
		weft_node_set_if_absent(link, "target", "%s", target);
		weft_node_set_if_absent(link, "count", "%d", found->links[i].count);
		weft_node_set_if_absent(link, "tclass", "0x%06x",
					found->links[i].to_switch ? WEFT_CLASS_NVSWITCH
								  : gpu_class);
	}
}

static void describe_gpu(struct weft_node *gpu, const struct weft_gpu_topo *found)
{
	if (found->device >= 0) {
		weft_node_set(gpu, "dev", "%d", found->device);
		weft_node_set_if_absent(gpu, "multicast", "%d", found->multicast);
		weft_node_set_if_absent(gpu, "fabric", "%d", found->fabric);
	}
	weft_node_set_if_absent(gpu, "sm", "%d", found->is_amd ? found->units : found->capability);
	if (found->is_amd) {
		weft_node_set_if_absent(&gpu->topo->root, "version", "2");
		weft_node_set_if_absent(gpu, "gcn", "%s", found->name);
	}
	if (found->clique)
		weft_node_set_if_absent(gpu, "clique", "0x%" PRIx64, found->clique);
	add_links(gpu, found);
}

/* A GPU that several ranks share gets the lowest of their numbers. */
static void add_gpu(struct weft_topo *topo, const struct weft_gpu_runtime *runtime, const char *bus,
		    int rank)
{
	uint64_t id = weft_bus_parse(bus);
	struct weft_node *gpu =
		weft_node_ensure(weft_machine_ensure_pci(topo, id), WEFT_TAG_GPU, id);
	struct weft_gpu_topo found;

	if (!gpu)
		return;
	if (!gpu->live && runtime && runtime->discover(bus, &found))
		describe_gpu(gpu, &found);
	if (!gpu->live || rank < weft_node_number(gpu, "rank", 0))
		weft_node_set(gpu, "rank", "%d", rank);
	mark_live(gpu);
}

/* The last bus id in a sysfs path, or 0. The path may end in another name, such as virtio0. */
static uint64_t last_bus_in(const char *path)
{
	char copy[PATH_MAX], *rest = copy;
	uint64_t bus = 0;

	weft_text_copy(copy, sizeof(copy), path ? path : "");
	while (rest) {
		uint64_t next = weft_bus_parse(strsep(&rest, "/"));

		if (next)
			bus = next;
	}
	return bus;
}

/*
 * The bus id of the card that a sysfs path belongs to. Ports and virtual functions share their
 * card's link, and so its node, unless a file gives them nodes of their own. A virtual machine sees
 * no physical function, so the devices on its root bus stay apart.
 */
static uint64_t card_of(const struct weft_topo *topo, const char *path)
{
	char link[PATH_MAX], physical[PATH_MAX];
	uint64_t bus = last_bus_in(path);

	if (!bus || weft_node_find(topo, topo->root.host, WEFT_TAG_PCI, bus))
		return bus;
	snprintf(link, sizeof(link), "%s/physfn", path);
	if (realpath(link, physical))
		bus = last_bus_in(physical);
	return weft_bus_first_function(bus);
}

/*
 * Find a net from a file that no NIC has claimed yet. It is on `card`, or if that is 0, has the
 * name. A net with the same port is preferred.
 */
static struct weft_node *find_unclaimed_net(const struct weft_topo *topo, const char *name,
					    uint64_t card, int port)
{
	struct weft_node *first = NULL;

	for (struct weft_node *net = topo->root.child; net; net = weft_node_next(net)) {
		if (net->tag != WEFT_TAG_NET || net->live)
			continue;
		if (card ? net->id != card : strcmp(weft_node_text(net, "name"), name) != 0)
			continue;
		if (weft_node_number(net, "port", 0) == port)
			return net;
		if (!first)
			first = net;
	}
	return first;
}

/*
 * Without by_bus, the NIC is added only if a file has a net of its name. With by_bus, it takes a
 * net on its card, or gets a new one.
 */
static void add_nic(struct weft_topo *topo, const struct weft_topo_nic *nic, bool by_bus)
{
	uint64_t card = by_bus ? card_of(topo, nic->pci_path) : 0;
	char name[NAME_BYTES];
	struct weft_node *net = find_unclaimed_net(
		topo, weft_text_printable(name, sizeof(name), nic->name), card, nic->port);

	if (!net && by_bus)
		net = weft_node_create(
			weft_node_ensure(weft_machine_ensure_pci(topo, card), WEFT_TAG_NIC, card),
			WEFT_TAG_NET, card);
	weft_node_set(net, "name", "%s", name);
	weft_node_set(net, "dev", "%d", nic->device);
	weft_node_set_if_absent(net, "speed", "%d", nic->mbps);
	weft_node_set_if_absent(net, "port", "%d", nic->port);
	weft_node_set_if_absent(net, "guid", "0x%" PRIx64, nic->guid);
	weft_node_set_if_absent(net, "gdr", "%d", nic->takes_gpu_memory);
	weft_node_set_if_absent(net, "coll", "%d", nic->reduces);
	mark_live(weft_node_insert(net));
}

static bool is_added(const struct weft_topo *topo, const struct weft_topo_nic *nic)
{
	for (const struct weft_node *net = &topo->root; net; net = weft_node_next(net))
		if (net->tag == WEFT_TAG_NET && net->live &&
		    weft_node_number(net, "dev", -1) == nic->device)
			return true;
	return false;
}

static void remove_absent_devices(struct weft_topo *topo)
{
	for (struct weft_node *node = &topo->root; node; node = weft_node_next(node)) {
		for (struct weft_node *child = node->child, *next; child; child = next) {
			next = child->next;
			if (!child->live && !weft_tag_is_link(child->tag))
				weft_node_free(child);
		}
	}
}

int weft_topo_detect(struct weft_topo *topo, const struct weft_topo_live *live)
{
	int err = weft_machine_load();

	if (err)
		return err;
	keep_only_host(topo, live->host);
	for (int i = 0; i < live->gpu_count; i++) {
		if (!weft_bus_parse(live->buses[i]))
			return weft_refuse(EINVAL, "a GPU has '%.15s' for its bus id",
					   live->buses[i]);
		add_gpu(topo, live->runtime, live->buses[i], live->ranks[i]);
	}
	/*
	 * Match names first, so that no NIC claims by its bus id a net that is named for another
	 * NIC.
	 */
	for (int i = 0; i < live->nic_count; i++)
		add_nic(topo, &live->nics[i], false);
	for (int i = 0; i < live->nic_count; i++)
		if (!is_added(topo, &live->nics[i]))
			add_nic(topo, &live->nics[i], true);
	remove_absent_devices(topo);
	for (struct weft_node *cpu = topo->root.child; cpu; cpu = cpu->next)
		weft_node_set(cpu, "host_hash", "0x%" PRIx64, live->host);
	return topo->out_of_memory ? weft_fail(ENOMEM, "cannot allocate the topology") : 0;
}
