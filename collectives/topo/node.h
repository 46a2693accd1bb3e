/*
 * The elements of a topology, for the files of topo/ and for `weft topo`. Attributes are kept as
 * text, so that writing a topology loses nothing. Numeric attributes were checked when they were
 * read.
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
	WEFT_TAG_NVLINK,
	WEFT_TAG_XGMI,
	WEFT_TAG_C2C,
	WEFT_TAG_PCILINK,
	WEFT_TAGS,
};

/* Whether the element describes a link from its parent to another device, and not a device. */
static inline bool weft_tag_is_link(enum weft_tag tag)
{
	return tag >= WEFT_TAG_NVLINK;
}

struct weft_node {
	struct weft_topo *topo;
	/* Children are in the order of weft_node_compare(). */
	struct weft_node *parent, *child, *next;
	enum weft_tag tag;
	uint64_t host; /* the hash of its host */
	/*
	 * For a CPU, its NUMA id plus 1. For a link, its target's bus id. For any other element,
	 * its own bus id. It is 0 if unknown.
	 */
	uint64_t id;
	char *attributes; /* an envz vector */
	size_t bytes;     /* of `attributes` */
	int file;         /* the number of the file that added it, from 1; or 0 */
	bool live;        /* detection has found this device, or one below it */
};

struct weft_topo {
	struct weft_node root; /* a <system>, whose `host` is the own host */
	int files;             /* that have been read */
	bool out_of_memory;    /* an allocation has failed, so the tree is incomplete */
};

/* node.c */
extern const char *const weft_tag_names[WEFT_TAGS];

/* Parse a bus id into a number that sorts as the ids do. Returns 0 if the text is not a bus id. */
uint64_t weft_bus_parse(const char *text);
char *weft_bus_format(uint64_t bus, char text[16]);

/* The bus id of function 0 of the same PCI device. */
static inline uint64_t weft_bus_first_function(uint64_t bus)
{
	return bus & ~UINT64_C(0xf);
}

/*
 * Make a node that is not yet among its parent's children. Returns NULL if there is no memory, or
 * if `parent` is NULL. The functions that change a node accept NULL, so that a caller need check
 * only the topology's out_of_memory, at the end.
 */
struct weft_node *weft_node_create(struct weft_node *parent, enum weft_tag tag, uint64_t id);
/*
 * Put a node among its parent's children, or move it after a change of attributes. Returns the
 * node.
 */
struct weft_node *weft_node_insert(struct weft_node *node);
/* Find or make the child with that tag and id. */
struct weft_node *weft_node_ensure(struct weft_node *parent, enum weft_tag tag, uint64_t id);
/* Remove a node from the tree, and free it with all its descendants. */
void weft_node_free(struct weft_node *node);
/*
 * Order nodes by tag, by host with the own host first, and by id. Nets then go by port, name and
 * device number.
 */
int weft_node_compare(const struct weft_node *a, const struct weft_node *b);

/* The next node in the order of the XML document, or NULL after the last. */
struct weft_node *weft_node_next(const struct weft_node *node);
/* The first child with that tag, or NULL. */
struct weft_node *weft_node_child(const struct weft_node *node, enum weft_tag tag);
/* The host's first node with that tag and id, or NULL. */
struct weft_node *weft_node_find(const struct weft_topo *topo, uint64_t host, enum weft_tag tag,
				 uint64_t id);
/* The CPU that a node is under. */
const struct weft_node *weft_node_cpu(const struct weft_node *node);

/* An attribute that is missing or empty reads as "", or as default_value. */
const char *weft_node_text(const struct weft_node *node, const char *key);
long long weft_node_number(const struct weft_node *node, const char *key, long long default_value);

WEFT_PRINTF(3, 4) void weft_node_set(struct weft_node *node, const char *key, const char *fmt, ...);
WEFT_PRINTF(3, 4)
void weft_node_set_if_absent(struct weft_node *node, const char *key, const char *fmt, ...);

/* read.c: parse a mask of 32-bit hexadecimal words, separated by commas, with the highest first. */
bool weft_affinity_parse(const char *text, cpu_set_t *cpus);

/* machine.c: load hwloc's view of this host, once per process. Returns 0 or a negative errno. */
int weft_machine_load(void);
/*
 * Find or make the PCI node with that bus id, and the switches and the CPU above it. For a bus id
 * of 0, returns a CPU. Returns NULL if there is no memory. weft_machine_load() must have succeeded.
 */
struct weft_node *weft_machine_ensure_pci(struct weft_topo *topo, uint64_t bus);

/* paths.c */

/*
 * Whether the node is a GPU with a rank, or a net with a device number. Paths and lists leave other
 * GPUs and nets out.
 */
bool weft_node_is_used(const struct weft_node *node);
/* Returns 90 for sm_90, 942 for gfx942 and 910 for gfx90a. */
unsigned weft_node_capability(const struct weft_node *gpu);
/*
 * The rate in 100 MB/s of a PCI node's upstream link, of a net's port, or of all the links that a
 * link element counts.
 */
unsigned weft_node_rate(const struct weft_node *node);
/* The rate of all of a GPU's links to NVSwitches together. */
unsigned weft_node_switch_rate(const struct weft_node *gpu);
/* Whether the node is the lower level of a Broadcom switch, which counts as part of its parent. */
bool weft_node_is_merged(const struct weft_node *pci);
/* The path from a GPU or a net to a GPU, a net or a CPU. */
struct weft_topo_path weft_node_path(const struct weft_node *from, const struct weft_node *to);

/* query.c */
/*
 * Store the first `capacity` of a host's GPUs or nets that are in use, in the order of
 * weft_node_compare(). Returns how many the host has.
 */
int weft_topo_list(const struct weft_topo *topo, uint64_t host, enum weft_tag tag,
		   const struct weft_node **nodes, int capacity);
/* Fill in all of a rank_topo except its peer_paths, for a GPU of any host. */
void weft_node_describe_gpu(const struct weft_node *gpu, struct weft_rank_topo *rank_topo);
struct weft_topo_fabric weft_node_fabric(const struct weft_node *gpu);

#endif
