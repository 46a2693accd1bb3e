/* An adapter's asynchronous events. Runs on the service thread. */
#include "net-ib/ib.h"

static void hear_port_event(struct weft_ib_adapter *adapter, const struct ibv_async_event *event)
{
	struct weft_ib_rail *rail;

	SLIST_FOREACH(rail, &adapter->rails, link) {
		if (rail->port != event->element.port_num)
			continue;
		if (event->event_type == IBV_EVENT_PORT_ERR)
			weft_warn("%s: the port went down; check its cable and switch port",
				  rail->rail.name);
		if (event->event_type == IBV_EVENT_PORT_ACTIVE)
			weft_info(WEFT_LOG_INIT | WEFT_LOG_NET, "%s: the port is up",
				  rail->rail.name);
		weft_ib_scan_gids(rail);
	}
}

/* What happens to a queue pair also shows in its completions, and is reported from there. */
void weft_ib_hear_alerts(struct weft_alerts *alerts)
{
	struct weft_ib_adapter *adapter = WEFT_OWNER(alerts, struct weft_ib_adapter, alerts);
	const char *name = adapter->context->device->name;
	struct ibv_async_event event;

	while (!ibv_get_async_event(adapter->context, &event)) {
		ibv_ack_async_event(&event);
		switch (event.event_type) {
		case IBV_EVENT_GID_CHANGE:
		case IBV_EVENT_PORT_ACTIVE:
		case IBV_EVENT_PORT_ERR:
			hear_port_event(adapter, &event);
			break;
		case IBV_EVENT_DEVICE_FATAL:
			weft_warn("%s: the adapter has failed; look for its messages in dmesg",
				  name);
			break;
		default:
			weft_info(WEFT_LOG_NET, "%s: %s", name,
				  ibv_event_type_str(event.event_type));
		}
	}
	if (errno != EAGAIN && errno != EINTR)
		alerts->fd = -1;
}
