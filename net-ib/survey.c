/* Finding the adapters' usable ports. */
#include <endian.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "net-ib/ib.h"

#define MAX_PORTS 256
#define MAX_READS 16

struct search {
	const struct weft_config *config;
	const struct weft_discovery *survey;
	uint64_t guids[MAX_PORTS]; /* of the rails found so far */
	int count;
};

/* Only an adapter that lacks the call refuses it before looking at the descriptor. */
static bool takes_dmabufs(struct ibv_pd *pd)
{
	return weft_ib_optional.reg_dmabuf_mr &&
	       !weft_ib_optional.reg_dmabuf_mr(pd, 0, 0, 0, -1, 0) && errno != EOPNOTSUPP &&
	       errno != EPROTONOSUPPORT && errno != ENOSYS;
}

static const char *blame_gid_setting(const struct weft_ib_rail *ib, int entries,
				     char why[WEFT_WHY_BYTES])
{
	snprintf(why, WEFT_WHY_BYTES, "none of its GIDs fits %s (it has ",
		 weft_ib_gid_setting(ib->rail.config));
	weft_ib_list_table(ib, entries, why, WEFT_WHY_BYTES);
	weft_text_append(why, WEFT_WHY_BYTES, "); unset that, and Weft chooses one for each peer");
	weft_warn("%s is passed over, because %s", ib->rail.name, why);
	return why;
}

/* Returns why the port is no use, which may be put in text, or NULL. */
static const char *judge_port(struct weft_ib_rail *ib, struct ibv_port_attr *port,
			      char text[WEFT_WHY_BYTES])
{
	const struct weft_config *config = ib->rail.config;
	struct ibv_context *context = ib->adapter->context;

	if (!weft_filter_admits(&config->ib_hca, context->device->name, ib->port))
		return WEFT_LEFT_OUT;
	if (ibv_query_port(context, ib->port, port))
		return "the port cannot be queried";
	if (port->state == IBV_PORT_INIT || port->state == IBV_PORT_ARMED)
		return "the link is up but no subnet manager has activated it; is opensm running?";
	if (port->state != IBV_PORT_ACTIVE)
		return "the port is down; check the cable, the switch and `ip link`";
	if (port->link_layer != IBV_LINK_LAYER_INFINIBAND &&
	    port->link_layer != IBV_LINK_LAYER_ETHERNET)
		return "it is neither InfiniBand nor RoCE";
	ib->link_layer = port->link_layer;
	if (weft_ib_scan_gids(ib))
		return NULL;
	if (!weft_ib_gid_setting(config))
		return "it has no GID; give its interface an IP address";
	return blame_gid_setting(ib, port->gid_tbl_len, text);
}

static void note_facts(struct weft_ib_rail *ib, const struct ibv_port_attr *port)
{
	struct weft_ib_facts *facts = &ib->facts;

	facts->mtu = 128 << port->active_mtu;
	facts->max_mtu = 128 << port->max_mtu;
	facts->roce_version = ib->link_layer == IBV_LINK_LAYER_ETHERNET ? ib->gids->version : 0;
	facts->gid_setting = weft_ib_gid_setting(ib->rail.config);
	weft_addr_unpack(&facts->gid, ib->gids->raw);
}

static void describe_port(struct weft_ib_rail *ib, const struct ibv_port_attr *port)
{
	struct weft_rail *rail = &ib->rail;
	bool roce = ib->link_layer == IBV_LINK_LAYER_ETHERNET;
	const struct weft_filter_entry *named = weft_filter_find(
		&rail->config->ib_hca, ib->adapter->context->device->name, ib->port);

	rail->medium = roce ? "RoCE" : "InfiniBand";
	rail->rail_id = named ? named->rail : WEFT_NO_ID;
	rail->plane_id = named ? named->plane : WEFT_NO_ID;
	rail->async_events = &ib->adapter->alerts;
	rail->dmabuf = rail->config->dmabuf_enable && takes_dmabufs(ib->adapter->pd);
	snprintf(rail->detail, sizeof(rail->detail), "%s, MTU %d, ", rail->medium,
		 128 << port->active_mtu);
	if (roce)
		weft_ib_list_gids(ib->gids, rail->detail, sizeof(rail->detail));
	else
		weft_text_append(rail->detail, sizeof(rail->detail), "LID %u", port->lid);
	weft_ib_read_sysfs(ib, port);
}

static void survey_port(struct search *search, struct weft_ib_adapter *adapter,
			const struct ibv_device_attr *attr, uint8_t number)
{
	struct weft_ib_rail *ib = search->count < MAX_PORTS ? calloc(1, sizeof(*ib)) : NULL;
	const char *name = adapter->context->device->name, *why;
	char text[WEFT_WHY_BYTES];
	struct ibv_port_attr port;

	if (!ib) {
		search->survey->skipped("ib", name, "there are too many ports");
		return;
	}
	pthread_mutex_init(&ib->lock, NULL);
	ib->adapter = adapter;
	ib->port = number;
	ib->rail.transport = &weft_ib_transport;
	ib->rail.config = search->config;
	/* NCCL takes devices of one name for one device. */
	weft_text_copy(ib->rail.name, sizeof(ib->rail.name) - 4, name);
	if (attr->phys_port_cnt > 1)
		weft_text_append(ib->rail.name, sizeof(ib->rail.name), ":%u", number);
	why = judge_port(ib, &port, text);
	if (why) {
		search->survey->skipped("ib", ib->rail.name, why);
		free(ib);
		return;
	}
	describe_port(ib, &port);
	note_facts(ib, &port);
	/* Each function of a card calls its port 1, and NCCL would have them share one budget. */
	ib->rail.guid = search->guids[search->count++] = be64toh(attr->sys_image_guid);
	for (int i = 0; i < search->count; i++)
		ib->rail.port += search->guids[i] == ib->rail.guid;
	SLIST_INSERT_HEAD(&adapter->rails, ib, link);
	search->survey->found(&ib->rail);
}

const char *weft_ib_unless_left_out(const struct weft_config *config, const char *adapter,
				    const char *why)
{
	const struct weft_filter *hca = &config->ib_hca;

	return weft_filter_admits(hca, adapter, 1) || weft_filter_admits(hca, adapter, 2)
		       ? why
		       : WEFT_LEFT_OUT;
}

static void survey_adapter(struct search *search, struct ibv_device *device)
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
		adapter->alerts.fd = context->async_fd;
		adapter->alerts.handle = weft_ib_hear_alerts;
		fcntl(context->async_fd, F_SETFL, O_NONBLOCK);
		for (int port = 1; port <= attr.phys_port_cnt; port++)
			survey_port(search, adapter, &attr, (uint8_t)port);
		if (!SLIST_EMPTY(&adapter->rails))
			return;
	} else {
		snprintf(why, sizeof(why),
			 "it cannot be opened (%s); a container needs access to /dev/infiniband",
			 strerror(errno));
		search->survey->skipped("ib", device->name,
					weft_ib_unless_left_out(search->config, device->name, why));
	}
	if (pd)
		ibv_dealloc_pd(pd);
	if (context)
		ibv_close_device(context);
	free(adapter);
}

static void pass_over_other_kind(const struct search *search, const struct ibv_device *device)
{
	const char *why = weft_ib_is_efa(device->ibdev_path) ? WEFT_IB_EFA
							     : "it is neither InfiniBand nor RoCE";

	search->survey->skipped("ib", device->name,
				weft_ib_unless_left_out(search->config, device->name, why));
}

/* As in NCCL from 2.29.7, an adapter with no PCI address comes last. Names break ties. */
static int compare_addresses(const void *left, const void *right)
{
	struct ibv_device *const *a = left, *const *b = right;
	uint64_t first = weft_ib_pci_address((*a)->ibdev_path);
	uint64_t second = weft_ib_pci_address((*b)->ibdev_path);

	return first != second ? (first < second ? -1 : 1) : strverscmp((*a)->name, (*b)->name);
}

void weft_ib_survey(const struct weft_config *config, const struct weft_discovery *survey)
{
	struct search search = { .config = config, .survey = survey };
	struct ibv_device **devices;
	int count = 0;

	weft_ib_find_optional_calls();
	/*
	 * Before Linux 5.9 a fork leaves the pinned page to whichever process writes it last. The
	 * cure hides registered pages from children, so it is not applied where it is not needed.
	 * A libibverbs that cannot tell gets it, as it does under NCCL.
	 */
	if (!weft_ib_optional.is_fork_initialized ||
	    weft_ib_optional.is_fork_initialized() == IBV_FORK_DISABLED)
		ibv_fork_init();
	devices = ibv_get_device_list(&count);
	if (!weft_ib_pass_over_unlisted(devices, config, survey) && !count)
		survey->skipped("ib", "*",
				devices ? "libibverbs finds no adapter; if there is one, install "
					  "ibverbs-providers and expose /dev/infiniband"
					: "the kernel has no RDMA support loaded (ib_uverbs)");
	if (!devices)
		return;
	/* libibverbs lists them in the order in which they were probed. */
	if (config->ib_pci_order)
		qsort(devices, (size_t)count, sizeof(struct ibv_device *), compare_addresses);
	for (int i = 0; i < count; i++) {
		if (devices[i]->transport_type == IBV_TRANSPORT_IB)
			survey_adapter(&search, devices[i]);
		else
			pass_over_other_kind(&search, devices[i]);
	}
	ibv_free_device_list(devices);
}
