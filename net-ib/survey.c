/* Finding the adapters' usable ports. */
#include <endian.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "net-ib/ib.h"

struct adapter {
	struct ibv_device *device;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_device_attr attr;
	const struct weft_config *config;
	const struct weft_survey *survey;
};

static int port_mbps(const struct ibv_port_attr *port)
{
	static const int lanes[] = { 1, 4, 8, 12, 2 };
	/* SDR, DDR, QDR, FDR10, FDR, EDR, HDR, NDR */
	static const int mbps[] = { 2500, 5000, 10000, 10000, 14000, 25000, 50000, 100000 };
	size_t width = (size_t)ffs(port->active_width) - 1,
	       speed = (size_t)ffs(port->active_speed) - 1;

	return width < WEFT_COUNT(lanes) && speed < WEFT_COUNT(mbps) ? lanes[width] * mbps[speed]
								     : 0;
}

/* Returns why the port is no use, or NULL. */
static const char *describe_port(struct weft_ib_rail *ib, const struct adapter *adapter)
{
	struct weft_rail *rail = &ib->rail;
	struct ibv_port_attr port;
	char path[PATH_MAX];
	const char *why;
	union ibv_gid gid;
	int index;

	if (!weft_filter_admits(&rail->config->ib_hca, adapter->device->name, ib->port))
		return "NCCL_IB_HCA leaves it out";
	if (ibv_query_port(ib->context, ib->port, &port))
		return "the port cannot be queried";
	if (port.state == IBV_PORT_INIT || port.state == IBV_PORT_ARMED)
		return "the link is up but no subnet manager has activated it; is opensm running?";
	if (port.state != IBV_PORT_ACTIVE)
		return "the port is down; check the cable, the switch and `ip link`";
	if (port.link_layer != IBV_LINK_LAYER_INFINIBAND &&
	    port.link_layer != IBV_LINK_LAYER_ETHERNET)
		return "it is neither InfiniBand nor RoCE";
	ib->link_layer = port.link_layer;
	index = weft_ib_choose_gid(ib, &gid, &why);
	if (index < 0)
		return why;
	snprintf(rail->detail, sizeof(rail->detail), "%s, MTU %d, GID %d %s",
		 port.link_layer == IBV_LINK_LAYER_ETHERNET ? "RoCE" : "InfiniBand",
		 128 << port.active_mtu, index, weft_ib_format_gid(&gid).text);
	snprintf(path, sizeof(path), "%s/device", adapter->device->ibdev_path);
	rail->pci_path = realpath(path, NULL);
	rail->guid = be64toh(adapter->attr.sys_image_guid);
	rail->port = ib->port;
	rail->mbps = port_mbps(&port);
	return NULL;
}

static bool survey_port(const struct adapter *adapter, uint8_t port)
{
	struct weft_ib_rail found = { .context = adapter->context,
				      .pd = adapter->pd,
				      .port = port };
	struct weft_ib_rail *kept = NULL;
	const char *why;

	found.rail.transport = &weft_ib_transport;
	found.rail.config = adapter->config;
	/* NCCL takes devices of one name for one device. */
	weft_text_copy(found.rail.name, sizeof(found.rail.name) - 4, adapter->device->name);
	if (adapter->attr.phys_port_cnt > 1)
		weft_text_append(found.rail.name, sizeof(found.rail.name), ":%u", port);
	why = describe_port(&found, adapter);
	if (why || !(kept = malloc(sizeof(*kept)))) {
		free(found.rail.pci_path);
		adapter->survey->passed_over("ib", found.rail.name, why ? why : "out of memory");
		return false;
	}
	*kept = found;
	adapter->survey->found(&kept->rail);
	return true;
}

static void survey_adapter(struct adapter *adapter)
{
	char why[WEFT_WHY_BYTES];
	bool used = false;

	if (adapter->device->transport_type != IBV_TRANSPORT_IB) {
		adapter->survey->passed_over("ib", adapter->device->name,
					     "it is neither InfiniBand nor RoCE");
		return;
	}
	adapter->context = ibv_open_device(adapter->device);
	adapter->pd = adapter->context ? ibv_alloc_pd(adapter->context) : NULL;
	if (!adapter->pd || ibv_query_device(adapter->context, &adapter->attr)) {
		snprintf(why, sizeof(why),
			 "it cannot be opened (%s); a container needs access to /dev/infiniband",
			 strerror(errno));
		adapter->survey->passed_over("ib", adapter->device->name, why);
		adapter->attr.phys_port_cnt = 0;
	}
	for (int port = 1; port <= adapter->attr.phys_port_cnt; port++)
		used |= survey_port(adapter, (uint8_t)port);
	if (!used && adapter->pd)
		ibv_dealloc_pd(adapter->pd);
	if (!used && adapter->context)
		ibv_close_device(adapter->context);
}

static int compare_names(const void *left, const void *right)
{
	struct ibv_device *const *a = left, *const *b = right;

	return strverscmp((*a)->name, (*b)->name);
}

void weft_ib_survey(const struct weft_config *config, const struct weft_survey *survey)
{
	int count = 0;
	struct ibv_device **devices = ibv_get_device_list(&count);

	if (!count)
		survey->passed_over(
			"ib", "*",
			devices ? "libibverbs finds no adapter; if there is one, install "
				  "ibverbs-providers and expose /dev/infiniband"
				: "the kernel has no RDMA support loaded (ib_uverbs)");
	if (!devices)
		return;
	/* libibverbs lists them in the order in which they were probed. */
	qsort(devices, (size_t)count, sizeof(struct ibv_device *), compare_names);
	for (int i = 0; i < count; i++)
		survey_adapter(&(struct adapter){
			.device = devices[i], .config = config, .survey = survey });
	ibv_free_device_list(devices);
}
