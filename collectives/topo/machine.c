/* Finding from hwloc where a PCI device is in this host. */
#include <hwloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "collectives/topo/node.h"

#define MAX_LEVELS 16

/* These are set once per process, and afterwards only read. */
static hwloc_topology_t machine;
static int load_errno;

static void load_once(void)
{
	/*
	 * hwloc's x86 component moves the thread from core to core. The others in this list open
	 * devices, or only repeat what sysfs says.
	 */
	static const char *const unwanted[] = { "x86",  "pci",  "gl",   "opencl",
						"cuda", "nvml", "rsmi", "levelzero" };

	if (hwloc_topology_init(&machine)) {
		load_errno = -weft_negated(errno);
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
		load_errno = -weft_negated(errno);
}

int weft_machine_load(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load_once);
	return load_errno ? weft_fail(load_errno,
				      "hwloc cannot describe this host (see whether lstopo "
				      "can, and unset any HWLOC_ variable)")
			  : 0;
}

/* Write the mask in the form that weft_affinity_parse() reads. */
static void describe_affinity(struct weft_node *cpu, hwloc_const_cpuset_t cpus)
{
	char mask[CPU_SETSIZE / 32 * 9 + 1] = "";

	for (int word = WEFT_MIN(hwloc_bitmap_last(cpus), CPU_SETSIZE - 1) / 32; word >= 0;
	     word--) {
		unsigned bits = 0;

		for (int bit = 0; bit < 32; bit++)
			if (hwloc_bitmap_isset(cpus, (unsigned)(32 * word + bit)))
				bits |= WEFT_BIT(bit);
		weft_text_append(mask, sizeof(mask), "%08x%s", bits, word ? "," : "");
	}
	weft_node_set_if_absent(cpu, "affinity", "%s", mask);
}

static void describe_cpu(struct weft_node *cpu, hwloc_const_cpuset_t cpus)
{
	/* Each row has an attribute of the XML, and hwloc's name for it. */
	static const char *const facts[][2] = { { "vendor", "CPUVendor" },
						{ "familyid", "CPUFamilyNumber" },
						{ "modelid", "CPUModelNumber" } };
	hwloc_obj_t package = hwloc_get_obj_by_type(machine, HWLOC_OBJ_PACKAGE, 0);
	const char *arch = hwloc_obj_get_info_by_name(hwloc_get_root_obj(machine), "Architecture");

	if (cpus)
		describe_affinity(cpu, cpus);
	if (arch)
		weft_node_set_if_absent(cpu, "arch", "%s",
					strcmp(arch, "aarch64") ? arch : "arm64");
	for (size_t i = 0; package && i < WEFT_ARRAY_SIZE(facts); i++) {
		const char *value = hwloc_obj_get_info_by_name(package, facts[i][1]);

		if (value)
			weft_node_set_if_absent(cpu, facts[i][0], "%s", value);
	}
}

/*
 * Find or make the CPU node of a device, which may be NULL. A device that belongs to no single NUMA
 * node goes under a CPU whose numaid is -1.
 */
static struct weft_node *ensure_cpu(struct weft_topo *topo, hwloc_obj_t device)
{
	hwloc_obj_t owner = device ? hwloc_get_non_io_ancestor_obj(machine, device)
				   : hwloc_get_root_obj(machine);
	hwloc_obj_t numa = hwloc_get_numanode_obj_by_os_index(
		machine, (unsigned)hwloc_bitmap_first(owner->nodeset));
	bool known = numa && (owner->parent || hwloc_bitmap_isequal(numa->cpuset, owner->cpuset));
	struct weft_node *cpu =
		weft_node_ensure(&topo->root, WEFT_TAG_CPU, known ? numa->os_index + 1 : 0);

	weft_node_set_if_absent(cpu, "numaid", "%d", known ? (int)numa->os_index : -1);
	describe_cpu(cpu, known ? numa->cpuset : NULL);
	return cpu;
}

static bool is_pci_bridge(hwloc_obj_t object)
{
	return object->type == HWLOC_OBJ_BRIDGE &&
	       object->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_PCI;
}

/* This works for a bridge too, whose attributes begin with those of a PCI device. */
static uint64_t bus_of(hwloc_obj_t object)
{
	const struct hwloc_pcidev_attr_s *pci = &object->attr->pcidev;
	char text[32];

	snprintf(text, sizeof(text), "%x:%x:%x.%x", pci->domain, pci->bus, pci->dev, pci->func);
	return weft_bus_parse(text);
}

/*
 * A partition of a GPU has a function number that is not on the bus, so function 0 is tried next.
 */
static hwloc_obj_t find_device(uint64_t bus)
{
	char text[16];
	hwloc_obj_t device = hwloc_get_pcidev_by_busidstring(machine, weft_bus_format(bus, text));

	if (device)
		return device;
	return hwloc_get_pcidev_by_busidstring(machine,
					       weft_bus_format(weft_bus_first_function(bus), text));
}

/*
 * Set link_speed or link_width to the lower of the maxima at the link's two ends. They come from
 * sysfs, because hwloc has only the current speed, which an idle GPU lowers.
 */
static void describe_link(struct weft_node *pci, hwloc_obj_t object, const char *key)
{
	hwloc_obj_t ends[] = { object, is_pci_bridge(object->parent) ? object->parent : object };
	char lowest[32] = "", value[32], bus[16];

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(ends); i++)
		if (weft_text_read(value, sizeof(value), "/sys/bus/pci/devices/%s/max_%s",
				   weft_bus_format(bus_of(ends[i]), bus), key) &&
		    strtol(value, NULL, 10) > 0 &&
		    (!*lowest || strtol(value, NULL, 10) < strtol(lowest, NULL, 10)))
			weft_text_copy(lowest, sizeof(lowest), value);
	weft_node_set_if_absent(pci, key, "%s", lowest);
}

static void describe_pci(struct weft_node *pci, hwloc_obj_t object)
{
	const struct hwloc_pcidev_attr_s *ids = &object->attr->pcidev;

	weft_node_set_if_absent(pci, "class", "0x%04x00", ids->class_id);
	weft_node_set_if_absent(pci, "vendor", "0x%04x", ids->vendor_id);
	weft_node_set_if_absent(pci, "device", "0x%04x", ids->device_id);
	weft_node_set_if_absent(pci, "subsystem_vendor", "0x%04x", ids->subvendor_id);
	weft_node_set_if_absent(pci, "subsystem_device", "0x%04x", ids->subdevice_id);
	if (!hwloc_topology_is_thissystem(machine))
		return;
	describe_link(pci, object, "link_speed");
	describe_link(pci, object, "link_width");
}

/* A PCIe switch appears as two levels of bridges, and the upper bridge stands for it. */
static hwloc_obj_t switch_above(hwloc_obj_t object)
{
	return object && is_pci_bridge(object->parent) && is_pci_bridge(object->parent->parent)
		       ? object->parent->parent
		       : NULL;
}

struct weft_node *weft_machine_ensure_pci(struct weft_topo *topo, uint64_t bus)
{
	/* The device and the switches above it. The device is NULL if hwloc does not know it. */
	hwloc_obj_t chain[MAX_LEVELS] = { bus ? find_device(bus) : NULL };
	struct weft_node *node = weft_node_find(topo, topo->root.host, WEFT_TAG_PCI, bus);
	int top = 0;
	char text[16];

	/*
	 * Climb to the first level that the topology already has, and then fill in from there down.
	 */
	while (!node && top + 1 < MAX_LEVELS && switch_above(chain[top])) {
		chain[top + 1] = switch_above(chain[top]);
		top++;
		node = weft_node_find(topo, topo->root.host, WEFT_TAG_PCI, bus_of(chain[top]));
	}
	node = node ? node->parent : ensure_cpu(topo, chain[0]);
	for (; bus && top >= 0; top--) {
		uint64_t id = top ? bus_of(chain[top]) : bus;

		node = weft_node_ensure(node, WEFT_TAG_PCI, id);
		weft_node_set_if_absent(node, "busid", "%s", weft_bus_format(id, text));
		if (chain[top])
			describe_pci(node, chain[top]);
	}
	return node;
}
