/*
 * The topology has a node for each CPU and GPU, and each node has its links. Both are numbered from
 * 0 with no gaps, and have a file of properties with a name and a decimal number on each line.
 */
#include "device/kfd.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/util.h"

#define NODES "/sys/class/kfd/kfd/topology/nodes"
#define LINK_XGMI 11

/* The weights of direct links. Any other xGMI link passes through a third GPU. */
#define WEIGHT_ONE_HOP 15
#define WEIGHT_SAME_SOCKET 13 /* between partitions of one GPU */
#define WEIGHT_NEXT_SOCKET (2 * WEIGHT_SAME_SOCKET + WEIGHT_ONE_HOP)

/* A file's text, after a newline, so that every name follows one. */
struct properties {
	char text[4096];
};

/*
 * Returns whether the file exists. A GPU that the cgroup denies has files that cannot be read, and
 * so has no properties.
 */
static bool read_properties(const char *path, struct properties *out)
{
	FILE *file = fopen(path, "re");
	size_t len = file ? fread(out->text + 1, 1, sizeof(out->text) - 2, file) : 0;

	out->text[0] = '\n';
	out->text[len + 1] = '\0';
	if (!file)
		return false;
	fclose(file);
	return true;
}

static bool read_node(unsigned node, struct properties *out)
{
	char path[128];

	snprintf(path, sizeof(path), NODES "/%u/properties", node);
	return read_properties(path, out);
}

static bool read_link(unsigned node, unsigned link, struct properties *out)
{
	char path[128];

	snprintf(path, sizeof(path), NODES "/%u/io_links/%u/properties", node, link);
	return read_properties(path, out);
}

/* Returns 0 for a property that is missing. */
static unsigned property(const struct properties *properties, const char *name)
{
	char key[48];
	int len = snprintf(key, sizeof(key), "\n%s ", name);
	const char *line = strstr(properties->text, key);

	return line ? (unsigned)strtoul(line + len, NULL, 10) : 0;
}

/* Returns whether the node is a GPU. A partition has its number as the function, as it does in HIP.
 */
static bool get_bus_id(const struct properties *node, char bus[16])
{
	unsigned location = property(node, "location_id");

	snprintf(bus, 16, "%04x:%02x:%02x.%x", property(node, "domain") & 0xfffffff,
		 location >> 8 & 0xff, location >> 3 & 0x1f, location & 7);
	return property(node, "simd_count");
}

static bool is_direct_xgmi(const struct properties *link)
{
	unsigned weight = property(link, "weight");

	return property(link, "type") == LINK_XGMI &&
	       (weight == WEIGHT_ONE_HOP || weight == WEIGHT_SAME_SOCKET ||
		weight == WEIGHT_NEXT_SOCKET);
}

/* The least bandwidth is that of one link, and the most that of all. Both may be unknown. */
static int count_links(const struct properties *link)
{
	unsigned one = property(link, "min_bandwidth"), all = property(link, "max_bandwidth");

	return one && all > one ? (int)WEFT_MIN(all / one, 255u) : 1;
}

/* An xGMI link may also lead to a CPU, and is then left out. */
static void add_links(unsigned node, struct weft_gpu_topo *out)
{
	struct properties link, peer;

	for (unsigned i = 0; out->link_count < WEFT_GPU_LINKS && read_link(node, i, &link); i++) {
		struct weft_gpu_link found = { .count = count_links(&link) };

		if (is_direct_xgmi(&link) && read_node(property(&link, "node_to"), &peer) &&
		    get_bus_id(&peer, found.bus))
			out->links[out->link_count++] = found;
	}
}

bool weft_kfd_discover(const char *bus, struct weft_gpu_topo *out)
{
	struct properties properties;
	char found[16];

	for (unsigned node = 0; read_node(node, &properties); node++) {
		/* This has two decimal digits for each part of the name: 90010 is gfx90a. */
		unsigned version = property(&properties, "gfx_target_version");

		if (!get_bus_id(&properties, found) || strcasecmp(found, bus) != 0)
			continue;
		if (version)
			snprintf(out->name, sizeof(out->name), "gfx%u%x%x", version / 10000,
				 version / 100 % 100, version % 100);
		add_links(node, out);
		return true;
	}
	return false;
}
