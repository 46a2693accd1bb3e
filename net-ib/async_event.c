/* An adapter's asynchronous events (ibv_get_async_event). This runs on the service thread. */
#include "net-ib/ib.h"

static void handle_port_event(struct weft_ib_rail *rail, enum ibv_event_type type)
{
	struct weft_rail *base = &rail->base;
	struct ibv_port_attr port;

	if (type == IBV_EVENT_PORT_ERR)
		weft_warn("%s: the port went down; check its cable and switch port", base->name);
	if (type == IBV_EVENT_PORT_ACTIVE)
		weft_info(WEFT_LOG_INIT | WEFT_LOG_NET, "%s: the port is up", base->name);
	if (type == IBV_EVENT_DEVICE_FATAL)
		weft_warn("%s: the adapter has failed; look for its messages in dmesg", base->name);
	weft_ib_scan_gids(rail);
	/* A queue pair stops working when the GID table entry that it was connected with goes. */
	if (weft_ib_lost_used_gid(rail) || type == IBV_EVENT_PORT_ERR ||
	    type == IBV_EVENT_DEVICE_FATAL)
		base->outages++;
	base->down = ibv_query_port(rail->adapter->context, rail->port, &port) ||
		     port.state != IBV_PORT_ACTIVE;
}

/* An event about a queue pair is only logged, because its completions report the failure too. */
bool weft_ib_handle_async_events(struct weft_async_events *events)
{
	struct weft_ib_adapter *adapter =
		WEFT_CONTAINER_OF(events, struct weft_ib_adapter, async_events);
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
				handle_port_event(rail, event.event_type);
	}
	if (errno != EAGAIN && errno != EINTR)
		events->fd = -1;
	return changed;
}
