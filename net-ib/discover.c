/* Discovery of the adapters' usable ports. */
#include <endian.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "net-ib/ib.h"

#define MAX_PORTS 256
#define MAX_READS 16

struct port_search {
	const struct weft_config *config;
	const struct weft_discovery *discovery;
	uint64_t guids[MAX_PORTS]; /* The GUIDs of the rails found so far. */
	int count;
};

/* Register a bad descriptor. Only an adapter without dma-buf support refuses the call itself. */
static bool supports_dmabuf(struct ibv_pd *pd)
{
	if (!weft_ib_optional.reg_dmabuf_mr || weft_ib_optional.reg_dmabuf_mr(pd, 0, 0, 0, -1, 0))
		return false;
	return errno != EOPNOTSUPP && errno != EPROTONOSUPPORT && errno != ENOSYS;
}

static const char *explain_gid_setting(const struct weft_ib_rail *rail, int entries,
				       char why[WEFT_WHY_BYTES])
{
	snprintf(why, WEFT_WHY_BYTES, "none of its GIDs fits %s (it has ",
		 weft_ib_gid_setting(rail->base.config));
	weft_ib_list_table(rail, entries, why, WEFT_WHY_BYTES);
	weft_text_append(why, WEFT_WHY_BYTES, "); unset that, and Weft chooses one for each peer");
	weft_warn("%s is skipped, because %s", rail->base.name, why);
	return why;
}

/* Return NULL if the port is usable, or else the reason why not, which may be put in `text`. */
static const char *check_port(struct weft_ib_rail *rail, struct ibv_port_attr *port,
			      char text[WEFT_WHY_BYTES])
{
	const struct weft_config *config = rail->base.config;
	struct ibv_context *context = rail->adapter->context;

	if (!weft_filter_admits(&config->ib_hca, context->device->name, rail->port))
		return WEFT_LEFT_OUT;
	if (ibv_query_port(context, rail->port, port))
		return "the port cannot be queried";
	if (port->state == IBV_PORT_INIT || port->state == IBV_PORT_ARMED)
		return "the link is up but no subnet manager has activated it; is opensm running?";
	if (port->state != IBV_PORT_ACTIVE)
		return "the port is down; check the cable, the switch and `ip link`";
	if (port->link_layer != IBV_LINK_LAYER_INFINIBAND &&
	    port->link_layer != IBV_LINK_LAYER_ETHERNET)
		return "it is neither InfiniBand nor RoCE";
	rail->link_layer = port->link_layer;
	rail->base.hashed_paths = port->link_layer == IBV_LINK_LAYER_ETHERNET;
	if (weft_ib_scan_gids(rail))
		return NULL;
	if (!weft_ib_gid_setting(config))
		return "it has no GID; give its interface an IP address";
	return explain_gid_setting(rail, port->gid_tbl_len, text);
}

static void record_facts(struct weft_ib_rail *rail, const struct ibv_port_attr *port)
{
	struct weft_ib_port_info *info = &rail->info;

	info->mtu = (int)weft_ib_mtu_bytes(port->active_mtu);
	info->max_mtu = (int)weft_ib_mtu_bytes(port->max_mtu);
	info->roce_version = rail->link_layer == IBV_LINK_LAYER_ETHERNET ? rail->gids->version : 0;
	info->gid_setting = weft_ib_gid_setting(rail->base.config);
	weft_addr_unpack(&info->gid, rail->gids->raw);
}

static void describe_port(struct weft_ib_rail *rail, const struct ibv_port_attr *port)
{
	struct weft_rail *base = &rail->base;
	bool roce = rail->link_layer == IBV_LINK_LAYER_ETHERNET;
	const struct weft_filter_entry *named = weft_filter_find(
		&base->config->ib_hca, rail->adapter->context->device->name, rail->port);

	base->medium = roce ? "RoCE" : "InfiniBand";
	base->rail_id = named ? named->rail : WEFT_NO_ID;
	base->plane_id = named ? named->plane : WEFT_NO_ID;
	base->async_events = &rail->adapter->async_events;
	base->dmabuf = base->config->dmabuf_enable && supports_dmabuf(rail->adapter->pd);
	snprintf(base->detail, sizeof(base->detail), "%s, MTU %u, ", base->medium,
		 weft_ib_mtu_bytes(port->active_mtu));
	if (roce)
		weft_ib_list_gids(rail->gids, base->detail, sizeof(base->detail));
	else
		weft_text_append(base->detail, sizeof(base->detail), "LID %u", port->lid);
	weft_ib_read_sysfs(rail, port);
}

static void discover_port(struct port_search *search, struct weft_ib_adapter *adapter,
			  const struct ibv_device_attr *attr, uint8_t number)
{
	struct weft_ib_rail *rail = search->count < MAX_PORTS ? calloc(1, sizeof(*rail)) : NULL;
	const char *name = adapter->context->device->name, *why;
	char text[WEFT_WHY_BYTES];
	struct ibv_port_attr port;

	if (!rail) {
		search->discovery->skipped("ib", name, "there are too many ports");
		return;
	}
	pthread_mutex_init(&rail->lock, NULL);
	rail->adapter = adapter;
	rail->port = number;
	rail->base.transport = &weft_ib_transport;
	rail->base.config = search->config;
	/* NCCL takes devices of one name for one device, so ports need names of their own. */
	weft_text_copy(rail->base.name, sizeof(rail->base.name) - 4, name);
	if (attr->phys_port_cnt > 1)
		weft_text_append(rail->base.name, sizeof(rail->base.name), ":%u", number);
	why = check_port(rail, &port, text);
	if (why) {
		search->discovery->skipped("ib", rail->base.name, why);
		free(rail);
		return;
	}
	describe_port(rail, &port);
	record_facts(rail, &port);
	/*
	 * Each PCI function of a card calls its port 1, and NCCL would make ports of equal GUID and
	 * number share one bandwidth. So the ports of a GUID are numbered in turn.
	 */
	rail->base.guid = be64toh(attr->sys_image_guid);
	search->guids[search->count++] = rail->base.guid;
	for (int i = 0; i < search->count; i++)
		if (search->guids[i] == rail->base.guid)
			rail->base.port++;
	SLIST_INSERT_HEAD(&adapter->rails, rail, link);
	search->discovery->found(&rail->base);
}

const char *weft_ib_skip_reason(const struct weft_config *config, const char *adapter,
				const char *why)
{
	const struct weft_filter *hca = &config->ib_hca;

	if (weft_filter_admits(hca, adapter, 1) || weft_filter_admits(hca, adapter, 2))
		return why;
	return WEFT_LEFT_OUT;
}

static void discover_adapter(struct port_search *search, struct ibv_device *device)
{
	struct weft_ib_adapter *adapter = calloc(1, sizeof(*adapter));
	struct ibv_context *context = adapter ? ibv_open_device(device) : NULL;
	struct ibv_pd *pd = context ? ibv_alloc_pd(context) : NULL;
	struct ibv_device_attr attr;
	char why[WEFT_WHY_BYTES];

	if (pd && !ibv_query_device(context, &attr)) {
		*adapter = (struct weft_ib_adapter){ .context = context, .pd = pd };
		adapter->max_reads = (uint8_t)WEFT_MIN(
			WEFT_MIN(attr.max_qp_rd_atom, attr.max_qp_init_rd_atom), MAX_READS);
		adapter->async_events.fd = context->async_fd;
		adapter->async_events.handle = weft_ib_handle_async_events;
		fcntl(context->async_fd, F_SETFL, O_NONBLOCK);
		for (int port = 1; port <= attr.phys_port_cnt; port++)
			discover_port(search, adapter, &attr, (uint8_t)port);
		if (!SLIST_EMPTY(&adapter->rails)) {
			weft_ib_release_at_fork(adapter);
			return;
		}
	} else {
		snprintf(why, sizeof(why),
			 "it cannot be opened (%s); a container needs access to /dev/infiniband",
			 strerror(errno));
		search->discovery->skipped("ib", device->name,
					   weft_ib_skip_reason(search->config, device->name, why));
	}
	if (pd)
		ibv_dealloc_pd(pd);
	if (context)
		ibv_close_device(context);
	free(adapter);
}

static void skip_other_transport(const struct port_search *search, const struct ibv_device *device)
{
	const char *why = weft_ib_is_efa(device->ibdev_path) ? WEFT_IB_EFA
							     : "it is neither InfiniBand nor RoCE";

	search->discovery->skipped("ib", device->name,
				   weft_ib_skip_reason(search->config, device->name, why));
}

/* As in NCCL from 2.29.7, an adapter with no PCI address comes last. Names break ties. */
static int compare_pci_addresses(const void *left, const void *right)
{
	struct ibv_device *const *a = left, *const *b = right;
	uint64_t first = weft_ib_pci_address((*a)->ibdev_path);
	uint64_t second = weft_ib_pci_address((*b)->ibdev_path);

	if (first != second)
		return first < second ? -1 : 1;
	return strverscmp((*a)->name, (*b)->name);
}

void weft_ib_discover(const struct weft_config *config, const struct weft_discovery *discovery)
{
	struct port_search search = { .config = config, .discovery = discovery };
	struct ibv_device **devices;
	int count = 0;

	weft_ib_find_optional_calls();
	/*
	 * Before Linux 5.9, a fork leaves a pinned page to whichever process writes it last.
	 * ibv_fork_init() prevents that by hiding registered pages from children, so it is called
	 * only where it is needed. It is also called if libibverbs cannot tell, as NCCL does.
	 */
	if (!weft_ib_optional.is_fork_initialized ||
	    weft_ib_optional.is_fork_initialized() == IBV_FORK_DISABLED)
		ibv_fork_init();
	devices = ibv_get_device_list(&count);
	if (!weft_ib_skip_unlisted(devices, config, discovery) && !count)
		discovery->skipped(
			"ib", "*",
			devices ? "libibverbs finds no adapter; if there is one, install "
				  "ibverbs-providers and expose /dev/infiniband"
				: "the kernel has no RDMA support loaded (ib_uverbs)");
	if (!devices)
		return;
	/* libibverbs lists adapters in the order in which the kernel probed them. */
	if (config->ib_pci_order)
		qsort(devices, (size_t)count, sizeof(struct ibv_device *), compare_pci_addresses);
	for (int i = 0; i < count; i++) {
		if (devices[i]->transport_type == IBV_TRANSPORT_IB)
			discover_adapter(&search, devices[i]);
		else
			skip_other_transport(&search, devices[i]);
	}
	ibv_free_device_list(devices);
}
