/*
 * The elements of a topology. Attributes stay text, so that a dump loses nothing; those that are
 * numbers were checked when they came in.
 */
#ifndef WEFT_COLLECTIVES_TOPO_NODE_H
#define WEFT_COLLECTIVES_TOPO_NODE_H

#include "base/util.h"
#include "collectives/topo/topo.h"

#define WEFT_CLASS_NVSWITCH 0x068000

enum weft_tag {
	WEFT_TAG_SYSTEM,
	WEFT_TAG_CPU,
	WEFT_TAG_PCI,
	WEFT_TAG_GPU,
	WEFT_TAG_NIC,
	WEFT_TAG_NET,
	/* The rest are links. */
	WEFT_TAG_NVLINK,
	WEFT_TAG_XGMI,
	WEFT_TAG_C2C,
	WEFT_TAG_PCILINK,
	WEFT_TAGS,
};

struct weft_node {
	struct weft_topo *topo;
	/* Children are in the order of weft_node_compare(). */
	struct weft_node *parent, *child, *next;
	enum weft_tag tag;
	uint64_t host;
	/* A CPU's NUMA id plus 1, a link's target, or the bus id of anything else; or 0. */
	uint64_t id;
	char *attributes; /* an envz vector */
	size_t bytes;
	int file;  /* the number of the reading that made it */
	bool live; /* detection has met it */
};

struct weft_topo {
	struct weft_node root; /* its host is the own one */
	int files;
	bool starved; /* an allocation has failed, so something is missing */
};

/* node.c */
extern const char *const weft_tag_names[WEFT_TAGS];

/* A bus id as a number that sorts as it does; 0 if the text is none. */
uint64_t weft_bus_parse(const char *text);
char *weft_bus_format(uint64_t bus, char text[16]);

/* A node that is not yet among its parent's children. NULL without memory or parent. */
struct weft_node *weft_node_create(struct weft_node *parent, enum weft_tag tag, uint64_t id);
/* Put it among them, or move it once its attributes have changed. Returns it, and takes NULL. */
struct weft_node *weft_node_place(struct weft_node *node);
/* The child with that tag and id, which is made if need be. */
struct weft_node *weft_node_ensure(struct weft_node *parent, enum weft_tag tag, uint64_t id);
/* With all that is inside it. */
void weft_node_free(struct weft_node *node);
/* By tag, host (the own one first), id, and for nets by port, name and number. */
int weft_node_compare(const struct weft_node *a, const struct weft_node *b);

/* The next in the order of the XML. */
struct weft_node *weft_node_walk(const struct weft_node *node);
struct weft_node *weft_node_child(const struct weft_node *node, enum weft_tag tag);
/* The first of that host with that tag and id. */
struct weft_node *weft_node_find(const struct weft_topo *topo, uint64_t host, enum weft_tag tag,
				 uint64_t id);
const struct weft_node *weft_node_cpu(const struct weft_node *node);

/* "" or the default_value for an attribute that is missing or empty. */
const char *weft_node_text(const struct weft_node *node, const char *key);
long long weft_node_number(const struct weft_node *node, const char *key, long long default_value);
/* The second leaves a value that is there. Both take NULL. */
WEFT_PRINTF(3, 4) void weft_node_set(struct weft_node *node, const char *key, const char *fmt, ...);
WEFT_PRINTF(3, 4)
void weft_node_fill(struct weft_node *node, const char *key, const char *fmt, ...);

/* read.c: a mask of hexadecimal words with commas, the highest first. */
bool weft_affinity_parse(const char *text, cpu_set_t *cpus);

/* machine.c: the own host as hwloc sees it. It must be loaded first. */
int weft_machine_load(void);
/* The PCI node with that id, made in its place if need be; for 0, a CPU. NULL without memory. */
struct weft_node *weft_machine_place(struct weft_topo *topo, uint64_t bus);

/* ways.c */

/* Whether it is a GPU with a rank or a net with a number. No answer counts the others. */
bool weft_node_is_used(const struct weft_node *node);
/* 90 for sm_90, 942 for gfx942 and 910 for gfx90a. */
unsigned weft_node_capability(const struct weft_node *gpu);
/* In 100 MB/s: of a PCI node's link upwards, a net's port, or all that a link element counts. */
unsigned weft_node_rate(const struct weft_node *node);
/* Of all its links to NVSwitches. */
unsigned weft_node_switch_rate(const struct weft_node *gpu);
/* Whether it is the lower level of a Broadcom switch, and so counts as part of its parent. */
bool weft_node_is_merged(const struct weft_node *pci);
/* From a GPU or a net to another, or to a CPU. */
struct weft_topo_path weft_node_path(const struct weft_node *from, const struct weft_node *to);

/* site.c */
/* The first of a host's GPUs or nets in use, by weft_node_compare(). Returns how many it has. */
int weft_topo_list(const struct weft_topo *topo, uint64_t host, enum weft_tag tag,
		   const struct weft_node **nodes, int most);
/* A site without its seats, for a GPU of any host. */
void weft_node_describe_gpu(const struct weft_node *gpu, struct weft_rank_topo *rank_topo);
struct weft_topo_fabric weft_node_fabric(const struct weft_node *gpu);

#endif
