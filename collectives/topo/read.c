/* Reading NCCL's and RCCL's topology XML. */
#include <argz.h>
#include <ctype.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/log.h"
#include "base/text.h"
#include "collectives/topo/node.h"
#include "collectives/xml/xml.h"

#define DEFAULT_PATH "/var/run/nvidia-topologyd/virtualTopology.xml"
#define MAX_BYTES (4 * WEFT_MIB)
#define MAX_ELEMENTS 8192
#define SWITCH_CLASS "0x0604"
#define MAX_CHILDREN 256
#define MAX_ATTRIBUTES 32
#define MAX_KEY 64

struct topo_reader {
	struct weft_xml xml;
	struct weft_topo *topo;
	struct weft_node *open[WEFT_XML_DEPTH]; /* the node of the open element at each depth */
	int elements;
};

/* The tags that each element's parent may have. */
static const enum weft_tag parents[WEFT_TAGS][2] = {
	[WEFT_TAG_CPU] = { WEFT_TAG_SYSTEM, WEFT_TAG_SYSTEM },
	[WEFT_TAG_PCI] = { WEFT_TAG_CPU, WEFT_TAG_PCI },
	[WEFT_TAG_GPU] = { WEFT_TAG_PCI, WEFT_TAG_PCI },
	[WEFT_TAG_NIC] = { WEFT_TAG_PCI, WEFT_TAG_CPU },
	[WEFT_TAG_NET] = { WEFT_TAG_NIC, WEFT_TAG_NIC },
	[WEFT_TAG_NVLINK] = { WEFT_TAG_GPU, WEFT_TAG_GPU },
	[WEFT_TAG_XGMI] = { WEFT_TAG_GPU, WEFT_TAG_GPU },
	[WEFT_TAG_C2C] = { WEFT_TAG_GPU, WEFT_TAG_GPU },
	[WEFT_TAG_PCILINK] = { WEFT_TAG_PCI, WEFT_TAG_PCI },
};

/* The numeric attributes that Weft uses, with their ranges. Other attributes are kept unchecked. */
static const struct {
	enum weft_tag tag;
	const char *key;
	int min, max;
} numbers[] = {
	{ WEFT_TAG_PCI, "class", 0, 0xffffff },
	{ WEFT_TAG_PCI, "vendor", 0, 0xffff },
	{ WEFT_TAG_PCI, "device", 0, 0xffff },
	{ WEFT_TAG_PCI, "subsystem_vendor", 0, 0xffff },
	{ WEFT_TAG_PCI, "subsystem_device", 0, 0xffff },
	{ WEFT_TAG_PCI, "link_width", 0, 255 },
	{ WEFT_TAG_GPU, "rank", -1, INT_MAX },
	{ WEFT_TAG_GPU, "sm", 0, 0xffff },
	{ WEFT_TAG_GPU, "multicast", 0, 1 },
	{ WEFT_TAG_GPU, "fabric", 0, 1 },
	{ WEFT_TAG_NET, "dev", -1, 0xffff },
	{ WEFT_TAG_NET, "port", -1, 0xffff },
	{ WEFT_TAG_NET, "speed", INT_MIN, INT_MAX },
	{ WEFT_TAG_NVLINK, "count", 0, 255 },
	{ WEFT_TAG_XGMI, "count", 0, 255 },
	{ WEFT_TAG_C2C, "count", 0, 255 },
	{ WEFT_TAG_C2C, "bw", 0, INT_MAX },
};

bool weft_affinity_parse(const char *text, cpu_set_t *cpus)
{
	size_t first_cpu = 0; /* of the word that is being parsed */

	CPU_ZERO(cpus);
	for (const char *c = text; *c; c++)
		if (*c == ',')
			first_cpu += 32;
	for (; *text; first_cpu -= 32) {
		char *end;
		unsigned long long word = strtoull(text, &end, 16);

		if (end == text || word > UINT32_MAX || (*end && *end != ','))
			return false;
		for (; word; word &= word - 1)
			CPU_SET(first_cpu + (size_t)__builtin_ctzll(word), cpus);
		text = *end ? end + 1 : end;
	}
	return true;
}

static uint64_t read_hash(struct weft_xml *xml, const char *key)
{
	const char *text = weft_xml_text(xml, key);
	char *end;
	uint64_t hash = strtoull(text, &end, strncasecmp(text, "0x", 2) ? 10 : 16);

	if (*end)
		weft_xml_fail(xml, "<%s> has %s=\"%.40s\", which must be a number such as 0x1f2e",
			      xml->tag, key, text);
	return hash;
}

static uint64_t read_bus(struct weft_xml *xml, const char *key)
{
	const char *text = weft_xml_text(xml, key);
	uint64_t bus = weft_bus_parse(text);

	if (!bus)
		weft_xml_fail(xml,
			      "<%s> has %s=\"%.40s\", which must be a bus id such as 0000:3b:00.0",
			      xml->tag, key, text);
	return bus;
}

/* Check the element's values, and give the node its host and id. */
static void check_and_identify(struct weft_xml *xml, struct weft_node *node)
{
	cpu_set_t cpus;

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(numbers); i++)
		if (numbers[i].tag == node->tag)
			weft_xml_number(xml, numbers[i].key, 0, numbers[i].min, numbers[i].max);
	switch (node->tag) {
	case WEFT_TAG_CPU:
		node->id = (uint64_t)(weft_xml_number(xml, "numaid", -1, -1, 0xffff) + 1);
		node->host = read_hash(xml, "host_hash");
		if (!node->parent->child && !node->parent->host)
			node->parent->host = node->host;
		if (!weft_affinity_parse(weft_xml_text(xml, "affinity"), &cpus))
			weft_xml_fail(xml,
				      "<cpu> has affinity=\"%.40s\", which must be a mask such as "
				      "0000ffff,00000000",
				      xml->value);
		break;
	case WEFT_TAG_PCI:
		node->id = read_bus(xml, "busid");
		break;
	case WEFT_TAG_GPU:
		read_hash(xml, "clique");
		break;
	case WEFT_TAG_NVLINK:
	case WEFT_TAG_XGMI:
	case WEFT_TAG_PCILINK:
		/* A virtual machine cannot see its NVSwitches, so they may have no valid bus id. */
		node->id = weft_xml_number(xml, "tclass", 0, 0, 0xffffff) == WEFT_CLASS_NVSWITCH
				   ? weft_bus_parse(weft_xml_text(xml, "target"))
				   : read_bus(xml, "target");
		break;
	default:
		break;
	}
}

/* Give the node the element's attributes that it lacks, with their names in lower case. */
static void copy_attributes(struct weft_xml *xml, struct weft_node *node)
{
	for (const char **at = xml->attributes; *at && !*xml->why; at += 2) {
		char key[MAX_KEY + 1];

		weft_text_copy(key, sizeof(key), *at);
		for (char *c = key; *c; c++)
			if (*c >= 'A' && *c <= 'Z')
				*c = (char)(*c - 'A' + 'a');
		weft_node_set_if_absent(node, key, "%s", weft_xml_text(xml, *at));
		if (strlen(*at) > MAX_KEY)
			weft_xml_fail(xml, "an attribute's name is over the limit of %d bytes",
				      MAX_KEY);
		if ((at - xml->attributes) / 2 >= MAX_ATTRIBUTES ||
		    argz_count(node->attributes, node->bytes) > MAX_ATTRIBUTES)
			weft_xml_fail(xml, "<%s> has more attributes than the limit of %d",
				      xml->tag, MAX_ATTRIBUTES);
	}
}

static bool is_switch_class(const char *class)
{
	return !strncmp(class, SWITCH_CLASS, strlen(SWITCH_CLASS));
}

/* One of RCCL's own files gives a switch the bus id of a NIC, and RCCL accepts that. */
static bool only_one_is_switch(const struct weft_node *a, const struct weft_node *b)
{
	const char *first = weft_node_text(a, "class"), *second = weft_node_text(b, "class");

	return *first && *second && is_switch_class(first) != is_switch_class(second);
}

/*
 * The node in the tree that a new node repeats, or NULL. Equal links within one file are not
 * duplicates, because their rates add up.
 */
static struct weft_node *find_duplicate(struct weft_xml *xml, const struct weft_node *node)
{
	struct weft_node *duplicate = NULL;
	int siblings = 0;

	if (node->tag == WEFT_TAG_PCI)
		duplicate = weft_node_find(node->topo, node->host, node->tag, node->id);
	if (duplicate && only_one_is_switch(duplicate, node))
		duplicate = NULL;
	if (duplicate && duplicate->file == node->file && duplicate->parent != node->parent)
		weft_xml_fail(xml, "bus id %s is in two places; take one out",
			      weft_node_text(node, "busid"));
	for (struct weft_node *other = node->parent->child; other && !duplicate;
	     other = other->next) {
		if (!weft_node_compare(other, node) &&
		    (!weft_tag_is_link(node->tag) || other->file != node->file))
			return other;
		siblings++;
		if (siblings == MAX_CHILDREN)
			weft_xml_fail(xml, "<%s> has more children than the limit of %d",
				      weft_tag_names[node->parent->tag], MAX_CHILDREN);
	}
	return duplicate;
}

/*
 * Add the current element under `parent`, or merge it into its duplicate. Returns its node, or NULL
 * after a fault.
 */
static struct weft_node *add_element(struct weft_xml *xml, struct weft_node *parent,
				     enum weft_tag tag)
{
	bool shares_id = tag != WEFT_TAG_C2C && parent->tag != WEFT_TAG_CPU;
	struct weft_node *node = weft_node_create(parent, tag, shares_id ? parent->id : 0);
	struct weft_node *duplicate;

	if (!node)
		return NULL;
	node->file = node->topo->files;
	check_and_identify(xml, node);
	copy_attributes(xml, node);
	duplicate = find_duplicate(xml, node);
	if (!duplicate && !*xml->why)
		return weft_node_insert(node);
	weft_node_free(node);
	if (duplicate)
		copy_attributes(xml, duplicate);
	return duplicate;
}

static bool open_element(struct weft_xml *xml)
{
	struct topo_reader *reader = WEFT_CONTAINER_OF(xml, struct topo_reader, xml);
	struct weft_node **open = &reader->open[xml->depth];
	enum weft_tag tag = WEFT_TAG_CPU;

	if (!xml->depth) {
		if (!weft_xml_is(xml, "system"))
			return weft_xml_fail(xml, "a topology starts with <system>, not <%.40s>",
					     xml->tag);
		weft_xml_number(xml, "version", WEFT_XML_REQUIRED, 1, 2);
		*open = &reader->topo->root;
		copy_attributes(xml, *open);
		return true;
	}
	while (tag < WEFT_TAGS && !weft_xml_is(xml, weft_tag_names[tag]))
		tag++;
	if (tag == WEFT_TAGS)
		return false; /* An unknown element is skipped, and is no fault. */
	reader->elements++;
	if (reader->elements > MAX_ELEMENTS)
		return weft_xml_fail(xml, "there are more elements than the limit of %d",
				     MAX_ELEMENTS);
	if (open[-1]->tag != parents[tag][0] && open[-1]->tag != parents[tag][1])
		return weft_xml_fail(xml, "<%s> is inside <%s>; move it into a <%s>", xml->tag,
				     weft_tag_names[open[-1]->tag],
				     weft_tag_names[parents[tag][0]]);
	*open = add_element(xml, open[-1], tag);
	if (reader->topo->out_of_memory)
		return weft_xml_fail(xml, "%s", strerror(ENOMEM));
	return *open != NULL;
}

bool weft_topo_read(struct weft_topo *topo, FILE *file, char *why, size_t size)
{
	struct topo_reader reader = { { .open = open_element, .max_bytes = MAX_BYTES },
				      .topo = topo };

	topo->files++;
	weft_xml_read(&reader.xml, file);
	weft_text_copy(why, size, reader.xml.why);
	return !*reader.xml.why;
}

/* Returns NULL if the file has text to read, or else the reason. */
static const char *why_unreadable(FILE *file)
{
	int c;

	if (!file)
		return strerror(errno);
	do
		c = getc(file);
	while (isspace(c));
	if (c == EOF)
		return ferror(file) ? strerror(errno) : "it is empty";
	if (ftell(file) <= 1 || fseek(file, 0, SEEK_SET))
		ungetc(c, file);
	return NULL;
}

/* A container often inherits the setting without the file, or has a folder mounted in its place. */
static void warn_unreadable(const char *path, const char *reason)
{
	static atomic_flag warned = ATOMIC_FLAG_INIT;

	if (!atomic_flag_test_and_set(&warned))
		weft_warn("cannot read %s (%s), so the topology is only what can be detected; "
			  "correct or unset NCCL_TOPO_FILE",
			  path, reason);
}

int weft_topo_load(struct weft_topo *topo, const char *path)
{
	const char *name = path && *path ? path : DEFAULT_PATH;
	FILE *file = fopen(name, "re");
	const char *reason = why_unreadable(file);
	char why[320];
	bool good;

	if (reason) {
		if (name == path)
			warn_unreadable(path, reason);
		if (file)
			fclose(file);
		return 0;
	}
	good = weft_topo_read(topo, file, why, sizeof(why));
	fclose(file);
	return good ? 0 : weft_refuse(EINVAL, "topology file %s, %s", name, why);
}
