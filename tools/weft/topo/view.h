/* What `weft topo` shows of a topology, in whichever form. */
#ifndef WEFT_TOOLS_TOPO_VIEW_H
#define WEFT_TOOLS_TOPO_VIEW_H

#include "collectives/topo/node.h"
#include "tools/weft/topo/runtime.h"

#define TOPO_GPUS 128 /* that have paths and NICs; the rest are only in the tree */

enum topo_kind {
	TOPO_HOST,
	TOPO_CPU,
	TOPO_SWITCH,
	TOPO_GPU,
	TOPO_CARD,
	TOPO_NIC, /* a port of a card, or an interface that has none */
	TOPO_NVSWITCH,
	TOPO_DEVICE,
	TOPO_KINDS,
};

/* A line of the tree. */
struct topo_item {
	enum topo_kind kind;
	const struct weft_node *node; /* a CPU, PCI or net element; a host has its first CPU */
	const struct topo_item *parent;
	const struct topo_host *host;
	int depth;
	int number; /* of a GPU in the view, or of a NIC in its host; or -1 */
};

struct topo_host {
	uint64_t hash;
	int nic_count;
	const struct weft_node *nics[WEFT_MAX_HOST_RAILS]; /* in the order of a site's */
};

struct topo_gpu {
	const struct weft_node *node;
	const struct topo_host *host;
	struct weft_rank_topo rank_topo;
	uint32_t nics; /* a bit for each that a job on all GPUs gives it */
};

struct topo_view {
	struct topo_item *items;
	struct topo_host *hosts;
	struct topo_gpu gpus[TOPO_GPUS];
	int item_count, host_count, gpu_count;
};

/* Printable, and cut if they are long. */
struct topo_words {
	char name[320], facts[512];
};

/* host.c. If there is no GPU, the reason goes to why. */
/* Read the file, or with NULL add this host's GPUs and NICs. Returns an exit status. */
int topo_obtain(struct weft_topo *topo, const char *path, char *why, size_t size);

/* view.c */
/*
 * A skeleton's bare GPUs and NICs are added to the topology, which must outlast the view. NULL
 * without memory.
 */
struct topo_view *topo_view_create(struct weft_topo *topo);
void topo_view_free(struct topo_view *view);
/* Whether a GPU or a net is known only by the class of its PCI element. */
bool topo_is_presumed(const struct weft_node *node);

/* words.c */
extern const char *const topo_kind_names[TOPO_KINDS];
void topo_item_describe(const struct topo_item *item, struct topo_words *words);
/* Such as sm_90 or gfx90a; NULL if it is not known. */
const char *topo_gpu_architecture(const struct weft_node *gpu, char text[16]);

/* text.c, json.c and dot.c */
void topo_print_text(const struct topo_view *view);
void topo_print_json(const struct topo_view *view);
void topo_print_dot(const struct topo_view *view, FILE *out);
/* Has Graphviz write the file, and returns an exit status. */
int topo_draw(const struct topo_view *view, const char *format, const char *path);

#endif
