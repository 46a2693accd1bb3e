/* A view is what `weft topo` shows of a topology, in any of its output forms. */
#ifndef WEFT_TOOLS_TOPO_VIEW_H
#define WEFT_TOOLS_TOPO_VIEW_H

#include "collectives/topo/node.h"
#include "tools/weft/topo/runtime.h"

#define TOPO_GPUS 128 /* the most that get paths and NICs; others appear only in the tree */

enum topo_kind {
	TOPO_HOST,
	TOPO_CPU,
	TOPO_SWITCH,
	TOPO_GPU,
	TOPO_CARD,
	TOPO_NIC, /* a port of a card, or an interface with no card */
	TOPO_NVSWITCH,
	TOPO_DEVICE,
	TOPO_KINDS,
};

/* A line of the tree. */
struct topo_item {
	enum topo_kind kind;
	const struct weft_node *node; /* a CPU, PCI or net element; for a host, its first CPU */
	const struct topo_item *parent;
	const struct topo_host *host;
	int depth;
	int number; /* of a GPU in the view, or of a NIC in its host; or -1 */
};

struct topo_host {
	uint64_t hash;
	int nic_count;
	const struct weft_node *nics[WEFT_MAX_HOST_RAILS]; /* in the order of a rank_topo's */
};

struct topo_gpu {
	const struct weft_node *node;
	const struct topo_host *host;
	struct weft_rank_topo rank_topo;
	uint32_t nics; /* a bit for each NIC that it gets in a job on all GPUs */
};

struct topo_view {
	struct topo_item *items;
	struct topo_host *hosts;
	struct topo_gpu gpus[TOPO_GPUS];
	int item_count, host_count, gpu_count;
};

/* The text of an item. It is made printable, and cut if it is long. */
struct topo_label {
	char name[320], facts[512];
};

/* host.c */
/*
 * Read the file, or if `path` is NULL, detect this host's GPUs and NICs. `why` gets the reason to
 * show if there is no GPU. Returns an exit status.
 */
int topo_read_or_detect(struct weft_topo *topo, const char *path, char *why, size_t size);

/* view.c */
/*
 * A skeleton file has PCI elements with no <gpu> or <net> inside. This adds the GPUs and NICs that
 * their classes imply to the topology, which must outlast the view. Returns NULL if there is no
 * memory.
 */
struct topo_view *topo_view_create(struct weft_topo *topo);
void topo_view_free(struct topo_view *view);
/* Whether a GPU or a net is known only by the class of its PCI element. */
bool topo_is_presumed(const struct weft_node *node);

/* labels.c */
extern const char *const topo_kind_names[TOPO_KINDS];
void topo_item_describe(const struct topo_item *item, struct topo_label *label);
/* Returns a name such as sm_90 or gfx90a, or NULL if it is not known. */
const char *topo_gpu_architecture(const struct weft_node *gpu, char text[16]);

/* text.c, json.c and dot.c */
void topo_print_text(const struct topo_view *view);
void topo_print_json(const struct topo_view *view);
void topo_print_dot(const struct topo_view *view, FILE *out);
/* Have Graphviz draw the picture into a file. Returns an exit status. */
int topo_draw(const struct topo_view *view, const char *format, const char *path);

#endif
