/* The tree of a topology's nodes, and their attributes. */
#include "collectives/topo/node.h"

#include <ctype.h>
#include <envz.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "collectives/xml/xml.h"

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

const char *const weft_tag_names[] = { "system", "cpu",    "pci",  "gpu", "nic",
				       "net",    "nvlink", "xgmi", "c2c", "pcilink" };

/* The number has the id's hexadecimal digits, after a leading 1 that keeps it from being 0. */
uint64_t weft_bus_parse(const char *text)
{
	/* The domain, the bus, the device and the function. */
	static const struct {
		int bits;
		char terminator;
	} fields[] = { { 28, ':' }, { 8, ':' }, { 8, '.' }, { 4, '\0' } };
	uint64_t bus = 1;

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(fields); i++) {
		char *end;
		unsigned long long value = strtoull(text, &end, 16);

		if (!isxdigit((unsigned char)*text) || *end != fields[i].terminator ||
		    value >> fields[i].bits)
			return 0;
		bus = bus << fields[i].bits | value;
		text = end + 1;
	}
	return bus;
}

char *weft_bus_format(uint64_t bus, char text[16])
{
	snprintf(text, 16, "%04x:%02x:%02x.%x", (unsigned)(bus >> 20) & 0xfffffff,
		 (unsigned)(bus >> 12) & 0xff, (unsigned)(bus >> 4) & 0xff, (unsigned)bus & 0xf);
	return text;
}

struct weft_topo *weft_topo_create(void)
{
	struct weft_topo *topo = calloc(1, sizeof(*topo));

	if (topo)
		topo->root.topo = topo;
	return topo;
}

void weft_topo_free(struct weft_topo *topo)
{
	if (!topo)
		return;
	for (struct weft_node *cpu = topo->root.child, *next; cpu; cpu = next) {
		next = cpu->next;
		weft_node_free(cpu);
	}
	free(topo->root.attributes);
	free(topo);
}

struct weft_node *weft_node_create(struct weft_node *parent, enum weft_tag tag, uint64_t id)
{
	struct weft_node *node;

	if (!parent)
		return NULL;
	node = malloc(sizeof(*node));
	if (!node) {
		parent->topo->out_of_memory = true;
		return NULL;
	}
	*node = (struct weft_node){
		.topo = parent->topo, .parent = parent, .tag = tag, .host = parent->host, .id = id
	};
	return node;
}

static void detach(struct weft_node *node)
{
	struct weft_node **at = &node->parent->child;

	while (*at && *at != node)
		at = &(*at)->next;
	if (*at)
		*at = node->next;
}

struct weft_node *weft_node_insert(struct weft_node *node)
{
	struct weft_node **at;

	if (!node)
		return NULL;
	detach(node);
	at = &node->parent->child;
	while (*at && weft_node_compare(*at, node) <= 0)
		at = &(*at)->next;
	node->next = *at;
	*at = node;
	return node;
}

struct weft_node *weft_node_ensure(struct weft_node *parent, enum weft_tag tag, uint64_t id)
{
	for (struct weft_node *node = parent ? parent->child : NULL; node; node = node->next)
		if (node->tag == tag && node->id == id)
			return node;
	return weft_node_insert(weft_node_create(parent, tag, id));
}

void weft_node_free(struct weft_node *node)
{
	detach(node);
	node->parent = NULL;
	while (node) {
		struct weft_node *child = node->child, *parent = node->parent;

		if (child) {
			node->child = child->next;
		} else {
			free(node->attributes);
			free(node);
		}
		node = child ? child : parent;
	}
}

int weft_node_compare(const struct weft_node *a, const struct weft_node *b)
{
	uint64_t own = a->topo->root.host;
	int order;

	if (a->tag != b->tag)
		return COMPARE(a->tag, b->tag);
	if (a->host != b->host && (a->host == own || b->host == own))
		return a->host == own ? -1 : 1;
	if (a->host != b->host)
		return COMPARE(a->host, b->host);
	if (a->id != b->id || a->tag != WEFT_TAG_NET)
		return COMPARE(a->id, b->id);
	order = COMPARE(weft_node_number(a, "port", 0), weft_node_number(b, "port", 0));
	if (!order)
		order = strverscmp(weft_node_text(a, "name"), weft_node_text(b, "name"));
	if (!order)
		order = COMPARE(weft_node_number(a, "dev", -1), weft_node_number(b, "dev", -1));
	return order;
}

struct weft_node *weft_node_next(const struct weft_node *node)
{
	if (node->child)
		return node->child;
	while (node && !node->next)
		node = node->parent;
	return node ? node->next : NULL;
}

struct weft_node *weft_node_child(const struct weft_node *node, enum weft_tag tag)
{
	struct weft_node *child = node->child;

	while (child && child->tag != tag)
		child = child->next;
	return child;
}

struct weft_node *weft_node_find(const struct weft_topo *topo, uint64_t host, enum weft_tag tag,
				 uint64_t id)
{
	struct weft_node *node = topo->root.child;

	/* The CPUs of other hosts are skipped, with all that is under them. */
	while (node && (node->id != id || node->tag != tag || node->host != host))
		node = node->host == host ? weft_node_next(node) : node->next;
	return node;
}

const struct weft_node *weft_node_cpu(const struct weft_node *node)
{
	while (node->tag != WEFT_TAG_CPU)
		node = node->parent;
	return node;
}

const char *weft_node_text(const struct weft_node *node, const char *key)
{
	const char *value = envz_get(node->attributes, node->bytes, key);

	return value ? value : "";
}

/* This uses strtoull() because a hash fills all 64 bits. It accepts a minus sign too. */
long long weft_node_number(const struct weft_node *node, const char *key, long long default_value)
{
	const char *text = weft_node_text(node, key);

	return *text ? (long long)strtoull(text, NULL, strncasecmp(text, "0x", 2) ? 10 : 16)
		     : default_value;
}

static WEFT_PRINTF(3, 0) void store_attribute(struct weft_node *node, const char *key,
					      const char *fmt, va_list args)
{
	char value[WEFT_XML_VALUE];

	vsnprintf(value, sizeof(value), fmt, args);
	if (*value && !strcmp(value, weft_node_text(node, key)))
		return;
	if (envz_add(&node->attributes, &node->bytes, key, value))
		node->topo->out_of_memory = true;
}

void weft_node_set(struct weft_node *node, const char *key, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	if (node)
		store_attribute(node, key, fmt, args);
	va_end(args);
}

void weft_node_set_if_absent(struct weft_node *node, const char *key, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	if (node && !*weft_node_text(node, key))
		store_attribute(node, key, fmt, args);
	va_end(args);
}
