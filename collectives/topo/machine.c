/* Where a PCI device is in this host, from hwloc. */
#include <hwloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "collectives/topo/node.h"

#define MAX_LEVELS 16

/* Loaded once, and from then on only read. */
static hwloc_topology_t machine;
static int failure;

static void load(void)
{
	/* x86 moves the thread from core to core, and the others open devices or repeat sysfs. */
	static const char *const unwanted[] = { "x86",  "pci",  "gl",   "opencl",
						"cuda", "nvml", "rsmi", "levelzero" };

	if (hwloc_topology_init(&machine)) {
		failure = -weft_negated(errno);
		return;
	}
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(unwanted); i++)
		hwloc_topology_set_components(machine, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
					      unwanted[i]);
	/* Ranks that are confined to different processors must still see one machine. */
	hwloc_topology_set_flags(machine, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
	hwloc_topology_set_all_types_filter(machine, HWLOC_TYPE_FILTER_KEEP_NONE);
	hwloc_topology_set_type_filter(machine, HWLOC_OBJ_PACKAGE, HWLOC_TYPE_FILTER_KEEP_ALL);
	hwloc_topology_set_type_filter(machine, HWLOC_OBJ_GROUP, HWLOC_TYPE_FILTER_KEEP_STRUCTURE);
	hwloc_topology_set_type_filter(machine, HWLOC_OBJ_BRIDGE, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
	hwloc_topology_set_type_filter(machine, HWLOC_OBJ_PCI_DEVICE,
				       HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
	if (hwloc_topology_load(machine))
		failure = -weft_negated(errno);
}

int weft_machine_load(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load);
	return failure ? weft_fail(failure, "hwloc cannot describe this host (see whether lstopo "
					    "can, and unset any HWLOC_ variable)")
		       : 0;
}

static void describe_cpu(struct weft_node *cpu, hwloc_const_cpuset_t cpus)
{
	static const char *const facts[][2] = { { "vendor", "CPUVendor" },
						{ "familyid", "CPUFamilyNumber" },
						{ "modelid", "CPUModelNumber" } };
	hwloc_obj_t package = hwloc_get_obj_by_type(machine, HWLOC_OBJ_PACKAGE, 0);
	const char *arch = hwloc_obj_get_info_by_name(hwloc_get_root_obj(machine), "Architecture");
	char mask[CPU_SETSIZE / 32 * 9 + 1] = "";

	for (int word = cpus ? WEFT_MIN(hwloc_bitmap_last(cpus), CPU_SETSIZE - 1) / 32 : -1;
	     word >= 0; word--) {
		unsigned bits = 0;

		for (int bit = 0; bit < 32; bit++)
			bits |= (unsigned)hwloc_bitmap_isset(cpus, (unsigned)(32 * word + bit))
				<< bit;
		weft_text_append(mask, sizeof(mask), "%08x%s", bits, word ? "," : "");
	}
	if (cpus)
		weft_node_fill(cpu, "affinity", "%s", mask);
	if (arch)
		weft_node_fill(cpu, "arch", "%s", strcmp(arch, "aarch64") ? arch : "arm64");
	for (size_t i = 0; package && i < WEFT_ARRAY_SIZE(facts); i++) {
		const char *value = hwloc_obj_get_info_by_name(package, facts[i][1]);

		if (value)
			weft_node_fill(cpu, facts[i][0], "%s", value);
	}
}

/* What belongs to the whole of a machine with several NUMA nodes gets a CPU of the id -1. */
static struct weft_node *place_cpu(struct weft_topo *topo, hwloc_obj_t device)
{
	hwloc_obj_t owner = device ? hwloc_get_non_io_ancestor_obj(machine, device)
				   : hwloc_get_root_obj(machine);
	hwloc_obj_t numa = hwloc_get_numanode_obj_by_os_index(
		machine, (unsigned)hwloc_bitmap_first(owner->nodeset));
	bool known = numa && (owner->parent || hwloc_bitmap_isequal(numa->cpuset, owner->cpuset));
	struct weft_node *cpu =
		weft_node_ensure(&topo->root, WEFT_TAG_CPU, known ? numa->os_index + 1 : 0);

	weft_node_fill(cpu, "numaid", "%d", known ? (int)numa->os_index : -1);
	describe_cpu(cpu, known ? numa->cpuset : NULL);
	return cpu;
}

static bool is_pci_bridge(hwloc_obj_t object)
{
	return object->type == HWLOC_OBJ_BRIDGE &&
	       object->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_PCI;
}

/* A bridge's attributes start with a device's. */
static uint64_t bus_of(hwloc_obj_t object)
{
	const struct hwloc_pcidev_attr_s *pci = &object->attr->pcidev;
	char text[32];

	snprintf(text, sizeof(text), "%x:%x:%x.%x", pci->domain, pci->bus, pci->dev, pci->func);
	return weft_bus_parse(text);
}

/* A partition of a GPU has a function number that the bus does not know. */
static hwloc_obj_t find_device(uint64_t bus)
{
	char text[16];
	hwloc_obj_t device = hwloc_get_pcidev_by_busidstring(machine, weft_bus_format(bus, text));

	return device ? device
		      : hwloc_get_pcidev_by_busidstring(machine,
							weft_bus_format(bus & ~0xfULL, text));
}

/* The lower of the values at a link's two ends. hwloc has only the speed of the moment, which an
 * idle GPU lowers. */
static void describe_link(struct weft_node *pci, hwloc_obj_t object, const char *key)
{
	hwloc_obj_t ends[] = { object, is_pci_bridge(object->parent) ? object->parent : object };
	char least[32] = "", value[32], bus[16];

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(ends); i++)
		if (weft_text_read(value, sizeof(value), "/sys/bus/pci/devices/%s/max_%s",
				   weft_bus_format(bus_of(ends[i]), bus), key) &&
		    strtol(value, NULL, 10) > 0 &&
		    (!*least || strtol(value, NULL, 10) < strtol(least, NULL, 10)))
			weft_text_copy(least, sizeof(least), value);
	weft_node_fill(pci, key, "%s", least);
}

static void describe_pci(struct weft_node *pci, hwloc_obj_t object)
{
	const struct hwloc_pcidev_attr_s *ids = &object->attr->pcidev;

	weft_node_fill(pci, "class", "0x%04x00", ids->class_id);
	weft_node_fill(pci, "vendor", "0x%04x", ids->vendor_id);
	weft_node_fill(pci, "device", "0x%04x", ids->device_id);
	weft_node_fill(pci, "subsystem_vendor", "0x%04x", ids->subvendor_id);
	weft_node_fill(pci, "subsystem_device", "0x%04x", ids->subdevice_id);
	if (!hwloc_topology_is_thissystem(machine))
		return;
	describe_link(pci, object, "link_speed");
	describe_link(pci, object, "link_width");
}

/* A switch is two levels of bridges, of which the upper one stands for it. */
static hwloc_obj_t switch_above(hwloc_obj_t object)
{
	return object && is_pci_bridge(object->parent) && is_pci_bridge(object->parent->parent)
		       ? object->parent->parent
		       : NULL;
}

struct weft_node *weft_machine_place(struct weft_topo *topo, uint64_t bus)
{
	hwloc_obj_t chain[MAX_LEVELS] = { bus ? find_device(bus) : NULL };
	struct weft_node *node;
	int top = 0;
	char text[16];

	/* Go up to the first that the topology has already, and from there down again. */
	while (!(node = weft_node_find(topo, topo->root.host, WEFT_TAG_PCI,
				       top ? bus_of(chain[top]) : bus)) &&
	       top + 1 < MAX_LEVELS && (chain[top + 1] = switch_above(chain[top])))
		top++;
	node = node ? node->parent : place_cpu(topo, chain[0]);
	for (; bus && top >= 0; top--) {
		uint64_t id = top ? bus_of(chain[top]) : bus;

		node = weft_node_ensure(node, WEFT_TAG_PCI, id);
		weft_node_fill(node, "busid", "%s", weft_bus_format(id, text));
		if (chain[top])
			describe_pci(node, chain[top]);
	}
	return node;
}
