/* The answers that the planner needs from a topology. */
#include <string.h>

#include "collectives/topo/node.h"

/* An unknown path counts as one between sockets, over a PCIe link whose speed is missing. */
#define UNKNOWN_PATH ((struct weft_topo_path){ WEFT_PATH_SYS, 0, 120 })

int weft_topo_list(const struct weft_topo *topo, uint64_t host, enum weft_tag tag,
		   const struct weft_node **nodes, int capacity)
{
	int count = 0;

	for (const struct weft_node *node = &topo->root; node; node = weft_node_next(node)) {
		int at = WEFT_MIN(count, capacity);

		if (node->tag != tag || node->host != host || !weft_node_is_used(node))
			continue;
		/* This is an insertion sort that drops whatever moves past the capacity. */
		for (; at && weft_node_compare(node, nodes[at - 1]) < 0; at--)
			if (at < capacity)
				nodes[at] = nodes[at - 1];
		if (at < capacity)
			nodes[at] = node;
		count++;
	}
	return count;
}

int weft_topo_gpus(const struct weft_topo *topo, char (*buses)[16], int capacity)
{
	const struct weft_node *gpus[capacity + 1];
	int count = weft_topo_list(topo, topo->root.host, WEFT_TAG_GPU, gpus, capacity);

	for (int i = 0; i < WEFT_MIN(count, capacity); i++)
		weft_bus_format(gpus[i]->id, buses[i]);
	return count;
}

static const struct weft_node *find_gpu(const struct weft_topo *topo, uint64_t host,
					const char *bus)
{
	const struct weft_node *gpu = weft_node_find(topo, host, WEFT_TAG_GPU, weft_bus_parse(bus));

	return gpu && weft_node_is_used(gpu) ? gpu : NULL;
}

struct weft_topo_fabric weft_node_fabric(const struct weft_node *gpu)
{
	return (struct weft_topo_fabric){ .clique = (uint64_t)weft_node_number(gpu, "clique", 0),
					  .multicast = weft_node_number(gpu, "multicast", 0),
					  .memory = weft_node_number(gpu, "fabric", 0) };
}

struct weft_topo_fabric weft_topo_fabric(const struct weft_topo *topo, const char *bus)
{
	const struct weft_node *gpu = find_gpu(topo, topo->root.host, bus);

	return gpu ? weft_node_fabric(gpu) : (struct weft_topo_fabric){ 0 };
}

bool weft_topo_gpu_has_c2c(const struct weft_topo *topo, const char *bus)
{
	const struct weft_node *gpu = find_gpu(topo, topo->root.host, bus);

	return gpu && weft_node_child(gpu, WEFT_TAG_C2C);
}

/* On AMD's processors RCCL allows any path, and NCCL does so for a pair of GPUs. */
enum weft_path_type weft_topo_default_p2p_level(const struct weft_topo *topo)
{
	const struct weft_node *gpu = NULL;
	int gpus = weft_topo_list(topo, topo->root.host, WEFT_TAG_GPU, &gpu, 1);

	if (!gpu || strcmp(weft_node_text(weft_node_cpu(gpu), "vendor"), "AuthenticAMD") != 0)
		return WEFT_PATH_PXB;
	return gpus <= 2 || *weft_node_text(gpu, "gcn") ? WEFT_PATH_SYS : WEFT_PATH_PXB;
}

struct weft_topo_path weft_topo_gpu_path(const struct weft_topo *topo, const char *bus,
					 uint64_t host, const char *other)
{
	const struct weft_node *from = find_gpu(topo, topo->root.host, bus);
	const struct weft_node *to = find_gpu(topo, host, other);

	if (from && to)
		return weft_node_path(from, to);
	return host == topo->root.host ? UNKNOWN_PATH
				       : (struct weft_topo_path){ .type = WEFT_PATH_NET };
}

static const struct weft_node *find_net(const struct weft_topo *topo, int device)
{
	const struct weft_node *node = &topo->root;

	for (; node && node->host == topo->root.host && device >= 0; node = weft_node_next(node))
		if (node->tag == WEFT_TAG_NET && weft_node_number(node, "dev", -1) == device)
			return node;
	return NULL;
}

static bool get_nic_cpus(const struct weft_node *net, cpu_set_t *cpus)
{
	return weft_affinity_parse(weft_node_text(weft_node_cpu(net), "affinity"), cpus) &&
	       CPU_COUNT(cpus);
}

const char *weft_topo_nic_name(const struct weft_topo *topo, int device)
{
	const struct weft_node *net = find_net(topo, device);

	return net ? weft_node_text(net, "name") : NULL;
}

bool weft_topo_nic_cpus(const struct weft_topo *topo, int device, cpu_set_t *cpus)
{
	const struct weft_node *net = find_net(topo, device);

	return net && get_nic_cpus(net, cpus);
}

/*
 * An FNV-1a hash that is equal for the matching NIC of an identical host. A card's functions may
 * all call their port 1, so the net's index among them is hashed too.
 */
static uint32_t identity_of(const struct weft_node *net)
{
	char text[64];
	uint32_t hash = 2166136261u;
	int index = 0;

	for (const struct weft_node *other = net->parent->child; other != net; other = other->next)
		if (weft_node_is_used(other))
			index++;
	snprintf(text, sizeof(text), "%llx %lld %d", (unsigned long long)net->id,
		 weft_node_number(net, "port", 0), index);
	for (const char *c = net->id ? text : weft_node_text(net, "name"); *c; c++)
		hash = (hash ^ (unsigned char)*c) * 16777619u;
	return hash;
}

/*
 * The path from host memory to a NIC. PCIe switches make no difference here, so they are not
 * counted.
 */
static struct weft_topo_path path_from_memory(const struct weft_node *net, const cpu_set_t *cpus)
{
	struct weft_topo_path path = { WEFT_PATH_PHB, 0,
				       weft_node_path(net, weft_node_cpu(net)).rate };
	cpu_set_t near;

	if (!net->id)
		path.rate = (uint16_t)weft_node_rate(net);
	if (cpus && get_nic_cpus(net, &near)) {
		CPU_AND(&near, &near, cpus);
		path.type = CPU_COUNT(&near) ? WEFT_PATH_PHB : WEFT_PATH_SYS;
	}
	return path;
}

static void add_nics(const struct weft_topo *topo, const struct weft_node *gpu,
		     const cpu_set_t *cpus, struct weft_rank_topo *rank_topo)
{
	uint64_t host = gpu ? gpu->host : topo->root.host;
	const struct weft_node *nets[WEFT_MAX_HOST_RAILS];
	int count = weft_topo_list(topo, host, WEFT_TAG_NET, nets, WEFT_MAX_HOST_RAILS);

	rank_topo->nic_count = (uint8_t)WEFT_MIN(count, WEFT_MAX_HOST_RAILS);
	for (int i = 0; i < rank_topo->nic_count; i++)
		rank_topo->nics[i] = (struct weft_rank_nic){
			.identity = identity_of(nets[i]),
			.device = (uint16_t)weft_node_number(nets[i], "dev", 0),
			.rate = (uint16_t)weft_node_rate(nets[i]),
			.path = gpu ? weft_node_path(gpu, nets[i])
				    : path_from_memory(nets[i], cpus),
		};
}

void weft_node_describe_gpu(const struct weft_node *gpu, struct weft_rank_topo *rank_topo)
{
	memset(rank_topo, 0, sizeof(*rank_topo));
	rank_topo->bus = gpu->id;
	rank_topo->capability = (uint16_t)weft_node_capability(gpu);
	rank_topo->has_nvswitch = weft_node_switch_rate(gpu) > 0;
	add_nics(gpu->topo, gpu, NULL, rank_topo);
}

void weft_topo_describe_rank(const struct weft_topo *topo, const char (*buses)[16], int local_ranks,
			     int local_rank, const cpu_set_t *cpus,
			     struct weft_rank_topo *rank_topo)
{
	uint64_t host = topo->root.host;
	const struct weft_node *gpu = buses ? find_gpu(topo, host, buses[local_rank]) : NULL;

	if (gpu) {
		weft_node_describe_gpu(gpu, rank_topo);
	} else {
		memset(rank_topo, 0, sizeof(*rank_topo));
		rank_topo->bus = buses ? weft_bus_parse(buses[local_rank]) : 0;
		add_nics(topo, NULL, cpus, rank_topo);
	}
	for (int i = 0; i < WEFT_MIN(local_ranks, WEFT_MAX_LOCAL_RANKS); i++) {
		rank_topo->peer_paths[i] =
			gpu ? weft_topo_gpu_path(topo, buses[local_rank], host, buses[i])
			    : UNKNOWN_PATH;
		if (i == local_rank ||
		    (rank_topo->bus && weft_bus_parse(buses[i]) == rank_topo->bus))
			rank_topo->peer_paths[i] =
				(struct weft_topo_path){ WEFT_PATH_LOC, 0, UINT16_MAX };
	}
}
