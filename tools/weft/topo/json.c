/* A view as JSON. Hosts, NICs and parents are referred to by their indices in lists. */
#include <inttypes.h>

#include "tools/weft/cli.h"
#include "tools/weft/topo/view.h"

/* A negative value becomes null. */
static void add_count(json_object *object, const char *key, long long value)
{
	json_object_object_add(object, key, value < 0 ? NULL : json_object_new_int64(value));
}

/* A hash is written as text, since some readers cannot hold 64 bits. 0 becomes null. */
static void add_hash(json_object *object, const char *key, uint64_t hash)
{
	char text[24];

	snprintf(text, sizeof(text), "0x%" PRIx64, hash);
	cli_json_text(object, key, hash ? text : NULL);
}

static void add_bus(json_object *object, uint64_t bus)
{
	char text[16];

	cli_json_text(object, "bus", bus ? weft_bus_format(bus, text) : NULL);
}

static void add_path(json_object *list, struct weft_topo_path path)
{
	json_object *object = cli_json_append(list);

	cli_json_text(object, "class", weft_path_type_names[path.type]);
	if (path.type == WEFT_PATH_LOC || path.type == WEFT_PATH_NET)
		cli_json_text(object, "gb_per_s", NULL);
	else
		cli_json_real(object, "gb_per_s", path.rate / 10.0);
}

static void add_nic(json_object *object, const struct weft_node *net)
{
	long long mbps = weft_node_number(net, "speed", 0);

	cli_json_text(object, "name", weft_node_text(net, "name"));
	add_bus(object, net->id);
	add_count(object, "device", topo_is_presumed(net) ? -1 : weft_node_number(net, "dev", -1));
	add_count(object, "mbit_per_s", mbps ? mbps : -1);
	cli_json_bool(object, "presumed", topo_is_presumed(net));
}

static void add_host(json_object *object, const struct topo_host *host)
{
	json_object *nics;

	add_hash(object, "hash", host->hash);
	nics = cli_json_array(object, "nics");
	for (int i = 0; i < host->nic_count; i++)
		add_nic(cli_json_append(nics), host->nics[i]);
}

static void add_paths(json_object *object, const struct topo_view *view, const struct topo_gpu *gpu)
{
	json_object *own = cli_json_array(object, "nics");
	json_object *to_gpus = cli_json_array(object, "paths_to_gpus");
	json_object *to_nics = cli_json_array(object, "paths_to_nics");

	for (int i = 0; i < view->gpu_count; i++)
		add_path(to_gpus, weft_node_path(gpu->node, view->gpus[i].node));
	for (int i = 0; i < gpu->rank_topo.nic_count; i++) {
		add_path(to_nics, gpu->rank_topo.nics[i].path);
		if (gpu->nics & WEFT_BIT(i))
			json_object_array_add(own, json_object_new_int(i));
	}
}

static void add_gpu(json_object *object, const struct topo_view *view, const struct topo_gpu *gpu)
{
	struct weft_topo_fabric fabric = weft_node_fabric(gpu->node);
	bool presumed = topo_is_presumed(gpu->node);
	char text[16];

	cli_json_int(object, "host", gpu->host - view->hosts);
	add_bus(object, gpu->node->id);
	add_count(object, "rank", presumed ? -1 : weft_node_number(gpu->node, "rank", -1));
	cli_json_text(object, "architecture", topo_gpu_architecture(gpu->node, text));
	cli_json_bool(object, "presumed", presumed);
	cli_json_bool(object, "multicast", fabric.multicast);
	cli_json_bool(object, "fabric_memory", fabric.memory);
	add_hash(object, "clique", fabric.clique);
	add_paths(object, view, gpu);
}

static void add_item(json_object *object, const struct topo_view *view,
		     const struct topo_item *item)
{
	struct topo_label label;

	topo_item_describe(item, &label);
	cli_json_text(object, "kind", topo_kind_names[item->kind]);
	add_count(object, "parent", item->parent ? item->parent - view->items : -1);
	add_count(object, "number", item->number);
	add_bus(object, item->node->tag == WEFT_TAG_CPU ? 0 : item->node->id);
	cli_json_text(object, "name", label.name);
	cli_json_text(object, "detail", label.facts);
}

void topo_print_json(const struct topo_view *view)
{
	json_object *document = cli_json_document("weft-topo", 1);
	json_object *hosts = cli_json_array(document, "hosts");
	json_object *gpus = cli_json_array(document, "gpus");
	json_object *tree = cli_json_array(document, "tree");

	for (int i = 0; i < view->host_count; i++)
		add_host(cli_json_append(hosts), &view->hosts[i]);
	for (int i = 0; i < view->gpu_count; i++)
		add_gpu(cli_json_append(gpus), view, &view->gpus[i]);
	for (int i = 0; i < view->item_count; i++)
		add_item(cli_json_append(tree), view, &view->items[i]);
	cli_json_print(document);
}
