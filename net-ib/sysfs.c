/* What sysfs tells about a port and verbs does not. */
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "gdr/gdr.h"
#include "net-ib/ib.h"

static_assert(sizeof(((struct weft_ib_port_info *)0)->root) >= IBV_SYSFS_PATH_MAX, "any root fits");

#define MAX_MBPS 100000000 /* The sum of the rates of a fused device must fit an int. */

/* Verbs has eight bits for the speed, and NDR took the last, so the rate in sysfs is preferred. */
static int port_mbps(const char *device, uint8_t number, const struct ibv_port_attr *port)
{
	/* 1X, 4X, 8X, 12X, 2X */
	static const int widths[] = { 1, 4, 8, 12, 2 };
	/* SDR, DDR, QDR, FDR10, FDR, EDR, HDR, NDR */
	static const int mbps[] = { 2500, 5000, 10000, 10000, 14000, 25000, 50000, 100000 };
	size_t width = (size_t)ffs(port->active_width) - 1,
	       speed = (size_t)ffs(port->active_speed) - 1;
	char text[64], *rest;

	/* The file reads like "2.5 Gb/sec (1X SDR)", whatever the locale. */
	if (weft_text_read(text, sizeof(text), "%s/ports/%u/rate", device, number)) {
		long gbps = strtol(text, &rest, 10);
		bool and_a_half = !strncmp(rest, ".5", 2);

		if (gbps > 0 && gbps <= MAX_MBPS / 1000)
			return (int)gbps * 1000 + (and_a_half ? 500 : 0);
	}
	if (width >= WEFT_ARRAY_SIZE(widths) || speed >= WEFT_ARRAY_SIZE(mbps))
		return 0;
	return widths[width] * mbps[speed];
}

bool weft_ib_read_interface(const struct weft_ib_rail *rail, int index, char name[IF_NAMESIZE])
{
	return weft_text_read(name, IF_NAMESIZE, "%s/ports/%u/gid_attrs/ndevs/%d",
			      rail->adapter->context->device->ibdev_path, rail->port, index);
}

/*
 * A bonded adapter reports the rate of one member, and needs a queue pair for each member to use
 * all of them.
 */
static void read_bond(struct weft_ib_rail *rail, const char *root)
{
	char interface[IF_NAMESIZE], text[512], *members = text;
	long long mbps;
	int count = 0;

	if (!weft_ib_read_interface(rail, rail->gids->index, interface))
		return;
	interface[strcspn(interface, ".")] = '\0'; /* A VLAN's parent is the bond. */
	if (!weft_text_read(text, sizeof(text), "%s/sys/class/net/%s/bonding/slaves", root,
			    interface))
		return;
	while (members) {
		const char *member = strsep(&members, " ");

		if (*member)
			count++;
	}
	/* An active-backup bond gives the speed of its one active member. */
	if (!weft_text_read(text, sizeof(text), "%s/sys/class/net/%s/speed", root, interface) ||
	    !weft_text_int(text, &mbps) || mbps <= rail->base.mbps || mbps > MAX_MBPS)
		return;
	rail->base.mbps = (int)mbps;
	rail->base.lanes = WEFT_MAX(count, 1);
	weft_text_append(rail->base.detail, sizeof(rail->base.detail), "; bond of %d", count);
}

/* Replace the end of the path's PCI address, "bb:dd.f", if the resulting device exists. */
static void try_sibling(char *path, const char *ending)
{
	size_t len = strlen(path), changed = strlen(ending);
	char before[8];

	if (len < 8 || path[len - 2] != '.' || path[len - 5] != ':')
		return;
	weft_text_copy(before, sizeof(before), path + len - changed);
	weft_text_copy(path + len - changed, changed + 1, ending);
	if (access(path, F_OK))
		weft_text_copy(path + len - changed, changed + 1, before);
}

/* All functions of a card share its PCI link, so NCCL is shown them at one address. */
static char *card_path(const char *device, bool merge_vfs)
{
	char link[PATH_MAX], *path;

	snprintf(link, sizeof(link), "%s/device/physfn", device);
	path = merge_vfs ? realpath(link, NULL) : NULL;
	*strrchr(link, '/') = '\0';
	if (!path)
		path = realpath(link, NULL);
	if (!path)
		return NULL;
	try_sibling(path, ".0");
	if (merge_vfs) /* Inside a virtual machine there is no physfn to follow. */
		try_sibling(path, "00.0");
	return path;
}

uint64_t weft_ib_pci_address(const char *device)
{
	char link[PATH_MAX], path[PATH_MAX], *field;
	uint64_t address = 0;

	snprintf(link, sizeof(link), "%s/device", device);
	if (!realpath(link, path))
		return UINT64_MAX;
	/* Pack the domain, the bus, the device and the function of a name like 0000:3b:00.1. */
	for (field = basename(path); *field;) {
		address = address << 8 | strtoul(field, &field, 16);
		if (*field)
			field++; /* Skip the separator. */
	}
	return address;
}

bool weft_ib_is_efa(const char *device)
{
	char link[PATH_MAX], path[PATH_MAX];

	snprintf(link, sizeof(link), "%.*s/device/driver", PATH_MAX / 2, device);
	return realpath(link, path) && !strcmp(basename(path), "efa");
}

/* Find the root of the tree in which libibverbs found the adapter. All files are read under it. */
static void find_root(const char *device, char root[IBV_SYSFS_PATH_MAX])
{
	const char *tail = strstr(device, "/sys/class/");

	weft_text_copy(root, tail ? (size_t)(tail - device) + 1 : 1, device);
}

/* The answer is cached, since it holds for the whole host and may take a search of kallsyms. */
static const char *peer_memory_vendor(const char *root)
{
	static const char *vendor;
	static bool has_looked;

	if (!has_looked)
		vendor = weft_gdr_peer_memory(root);
	has_looked = true;
	return vendor;
}

void weft_ib_read_sysfs(struct weft_ib_rail *rail, const struct ibv_port_attr *port)
{
	const char *device = rail->adapter->context->device->ibdev_path, *vendor;
	struct weft_rail *base = &rail->base;
	char *root = rail->info.root;

	find_root(device, root);
	base->mbps = port_mbps(device, rail->port, port);
	base->lanes = 1;
	if (rail->link_layer == IBV_LINK_LAYER_ETHERNET)
		read_bond(rail, root);
	if (base->config->ib_qps != WEFT_AUTO)
		base->lanes = base->config->ib_qps;
	base->pci_path = card_path(device, base->config->ib_merge_vfs);
	vendor = peer_memory_vendor(root);
	base->peer_memory = vendor != NULL;
	if (vendor)
		weft_text_append(base->detail, sizeof(base->detail), "; %s peer memory", vendor);
	if (base->dmabuf)
		weft_text_append(base->detail, sizeof(base->detail), "; dma-buf");
}

static bool is_listed(struct ibv_device *const *listed, const char *name)
{
	while (listed && *listed && strcmp((*listed)->name, name) != 0)
		listed++;
	return listed && *listed;
}

/* libibverbs leaves out an adapter that has no device node, or that no provider claims. */
static const char *why_unlisted(const char *root, const char *uverbs, char why[WEFT_WHY_BYTES])
{
	char node[PATH_MAX];

	snprintf(node, sizeof(node), "%s/dev/infiniband/%s", root, uverbs);
	if (!access(node, F_OK))
		return "libibverbs has no provider for it; install ibverbs-providers, or its "
		       "vendor's, to match libibverbs and the kernel's driver";
	snprintf(why, WEFT_WHY_BYTES,
		 "its device node /dev/infiniband/%.32s is missing; give it to the container "
		 "(Docker, --device /dev/infiniband; Kubernetes, an RDMA device plugin)",
		 uverbs);
	return why;
}

int weft_ib_skip_unlisted(struct ibv_device *const *listed, const struct weft_config *config,
			  const struct weft_discovery *discovery)
{
	char root[IBV_SYSFS_PATH_MAX], pattern[PATH_MAX], name[IBV_SYSFS_NAME_MAX];
	char text[WEFT_WHY_BYTES];
	glob_t found = { 0 };
	int count = 0;

	find_root(listed && *listed ? listed[0]->ibdev_path : "", root);
	snprintf(pattern, sizeof(pattern), "%s/sys/class/infiniband_verbs/uverbs*", root);
	glob(pattern, 0, NULL, &found);
	for (size_t i = 0; i < found.gl_pathc; i++) {
		const char *folder = found.gl_pathv[i], *why;

		if (!weft_text_read(name, sizeof(name), "%s/ibdev", folder) ||
		    is_listed(listed, name))
			continue;
		why = weft_ib_is_efa(folder) ? WEFT_IB_EFA
					     : why_unlisted(root, basename(folder), text);
		discovery->skipped("ib", name, weft_ib_skip_reason(config, name, why));
		count++;
	}
	globfree(&found);
	return count;
}
