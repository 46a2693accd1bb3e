/* An adapter's asynchronous events. Runs on the service thread. */
#include "net-ib/ib.h"

static void hear_port_event(struct weft_ib_rail *ib, enum ibv_event_type type)
{
	struct weft_rail *rail = &ib->rail;
	struct ibv_port_attr port;

	if (type == IBV_EVENT_PORT_ERR)
		weft_warn("%s: the port went down; check its cable and switch port", rail->name);
	if (type == IBV_EVENT_PORT_ACTIVE)
		weft_info(WEFT_LOG_INIT | WEFT_LOG_NET, "%s: the port is up", rail->name);
	if (type == IBV_EVENT_DEVICE_FATAL)
		weft_warn("%s: the adapter has failed; look for its messages in dmesg", rail->name);
	weft_ib_scan_gids(ib);
	/* A queue pair does not outlive the table entry that it was made with. */
	if (weft_ib_lost_used_gid(ib) || type == IBV_EVENT_PORT_ERR ||
	    type == IBV_EVENT_DEVICE_FATAL)
		rail->outages++;
	rail->down = ibv_query_port(ib->adapter->context, ib->port, &port) ||
		     port.state != IBV_PORT_ACTIVE;
}

/* What happens to a queue pair also shows in its completions, and is reported from there. */
bool weft_ib_hear_alerts(struct weft_async_events *alerts)
{
	struct weft_ib_adapter *adapter = WEFT_CONTAINER_OF(alerts, struct weft_ib_adapter, alerts);
	struct ibv_async_event event;
	struct weft_ib_rail *rail;
	bool changed = false;

	while (!ibv_get_async_event(adapter->context, &event)) {
		bool fatal = event.event_type == IBV_EVENT_DEVICE_FATAL;

		ibv_ack_async_event(&event);
		if (!fatal && event.event_type != IBV_EVENT_GID_CHANGE &&
		    event.event_type != IBV_EVENT_PORT_ACTIVE &&
		    event.event_type != IBV_EVENT_PORT_ERR) {
			weft_info(WEFT_LOG_NET, "%s: %s", adapter->context->device->name,
				  ibv_event_type_str(event.event_type));
			continue;
		}
		changed = true;
		SLIST_FOREACH(rail, &adapter->rails, link)
			if (fatal || rail->port == event.element.port_num)
				hear_port_event(rail, event.event_type);
	}
	if (errno != EAGAIN && errno != EINTR)
		alerts->fd = -1;
	return changed;
}
