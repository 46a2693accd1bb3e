/* What sysfs knows about a port and verbs does not. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "gdr/gdr.h"
#include "net-ib/ib.h"

#define MAX_MBPS 100000000 /* so that the sum for a fused device fits an int */

/* Verbs has eight bits for the rate, which NDR used up, so the kernel's own figure comes first. */
static int port_mbps(const char *device, uint8_t number, const struct ibv_port_attr *port)
{
	static const int lanes[] = { 1, 4, 8, 12, 2 };
	/* SDR, DDR, QDR, FDR10, FDR, EDR, HDR, NDR */
	static const int mbps[] = { 2500, 5000, 10000, 10000, 14000, 25000, 50000, 100000 };
	size_t width = (size_t)ffs(port->active_width) - 1,
	       speed = (size_t)ffs(port->active_speed) - 1;
	char text[64], *rest;
	long whole;

	/* "2.5 Gb/sec (1X SDR)", whatever the locale. */
	if (weft_text_read(text, sizeof(text), "%s/ports/%u/rate", device, number) &&
	    (whole = strtol(text, &rest, 10)) > 0 && whole <= MAX_MBPS / 1000)
		return (int)whole * 1000 + (strncmp(rest, ".5", 2) ? 0 : 500);
	return width < WEFT_COUNT(lanes) && speed < WEFT_COUNT(mbps) ? lanes[width] * mbps[speed]
								     : 0;
}

/* A bonded adapter reports one member's rate, and needs a queue pair per member to fill them all.
 */
static void read_bond(struct weft_ib_rail *ib, const char *device, const char *root)
{
	char interface[64], text[512], *members = text;
	long long mbps;
	int index = 0, count = 0;

	for (int family = WEFT_IB_FAMILIES; family--;)
		index = ib->gids[family].version ? ib->gids[family].index : index;
	if (!weft_text_read(interface, sizeof(interface), "%s/ports/%u/gid_attrs/ndevs/%d", device,
			    ib->port, index))
		return;
	interface[strcspn(interface, ".")] = '\0'; /* a VLAN's parent */
	if (!weft_text_read(text, sizeof(text), "%s/sys/class/net/%s/bonding/slaves", root,
			    interface))
		return;
	while (members)
		count += *strsep(&members, " ") != '\0';
	/* An active-backup bond gives the speed of its one active member. */
	if (!weft_text_read(text, sizeof(text), "%s/sys/class/net/%s/speed", root, interface) ||
	    !weft_text_int(text, &mbps) || mbps <= ib->rail.mbps || mbps > MAX_MBPS)
		return;
	ib->rail.mbps = (int)mbps;
	ib->rail.lanes = WEFT_MAX(count, 1);
	weft_text_append(ib->rail.detail, sizeof(ib->rail.detail), "; bond of %d", count);
}

/* Overwrite the end of a PCI address, "bb:dd.f", if that names something too. */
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
	if (!path && !(path = realpath(link, NULL)))
		return NULL;
	try_sibling(path, ".0");
	if (merge_vfs) /* inside a virtual machine there is no physfn to follow */
		try_sibling(path, "00.0");
	return path;
}

void weft_ib_read_sysfs(struct weft_ib_rail *ib, const struct ibv_port_attr *port)
{
	const char *device = ib->adapter->context->device->ibdev_path;
	const char *tail = strstr(device, "/sys/class/"), *vendor;
	struct weft_rail *rail = &ib->rail;
	char root[IBV_SYSFS_PATH_MAX];

	/* Everything is read from the tree in which libibverbs found the adapter. */
	weft_text_copy(root, tail ? (size_t)(tail - device) + 1 : 1, device);
	rail->mbps = port_mbps(device, ib->port, port);
	rail->lanes = 1;
	if (ib->link_layer == IBV_LINK_LAYER_ETHERNET)
		read_bond(ib, device, root);
	if (rail->config->ib_qps != WEFT_AUTO)
		rail->lanes = rail->config->ib_qps;
	rail->pci_path = card_path(device, rail->config->ib_merge_vfs);
	vendor = weft_gdr_peer_memory(root);
	rail->peer_memory = vendor != NULL;
	if (vendor)
		weft_text_append(rail->detail, sizeof(rail->detail), "; %s peer memory", vendor);
	if (rail->dmabuf)
		weft_text_append(rail->detail, sizeof(rail->detail), "; dma-buf");
}
