/* Keeping the connection's entry in the trace, but for the counts that the data path writes itself.
 */
#include <string.h>

#include "base/text.h"
#include "base/trace.h"
#include "net/rx.h"
#include "net/tx.h"

#define SHOW_NS (125 * WEFT_MSEC)

static_assert(WEFT_MAX_LANES <= WEFT_TRACE_LANES, "the trace has room for every lane");

static enum weft_trace_route route_of(const struct weft_conn *conn)
{
	if (!conn->ready)
		return WEFT_CONNECTING;
	if (!conn->fault.err && !conn->mending.hung_up && !weft_conn_has_way(conn))
		return WEFT_NO_PATH;
	if (conn->fault.err)
		return conn->trace->route;
	return conn->device->rails[0]->transport->one_sided && !conn->placed ? WEFT_DROPPED_TO_TCP
									     : WEFT_ON_ITS_PATH;
}

void weft_conn_show(struct weft_conn *conn)
{
	struct weft_trace_conn *trace = conn->trace;
	const struct weft_handshake *peer = &conn->mending.peer;
	enum weft_trace_route route = route_of(conn);

	if (conn->mending.met && !trace->peer_pid) {
		weft_text_copy(trace->peer_host, sizeof(trace->peer_host), peer->host);
		weft_text_copy(trace->peer_device, sizeof(trace->peer_device), peer->device);
		trace->peer_pid = (int32_t)peer->pid;
	}
	for (unsigned i = 0; i < WEFT_MAX_LANES; i++)
		trace->lanes[i].up = conn->up >> i & 1;
	if (!trace->entry.failed && (route != trace->route || route == WEFT_CONNECTING))
		weft_text_copy(
			trace->entry.why, sizeof(trace->entry.why),
			route == WEFT_ON_ITS_PATH
				? ""
				: conn->paths[route == WEFT_DROPPED_TO_TCP ? WEFT_FIRST_PRIMARY_LANE
									   : WEFT_CTRL_LANE]
					  .why);
	trace->route = (uint8_t)route;
}

/* The oldest open requests. */
struct list {
	struct weft_trace_open items[WEFT_TRACE_OPEN + 1];
	uint32_t count;
};

static void add(struct list *list, struct weft_trace_request request, enum weft_awaited awaits)
{
	uint32_t at = list->count;

	for (; at && (int32_t)(list->items[at - 1].request.number - request.number) > 0; at--)
		list->items[at] = list->items[at - 1];
	list->items[at] = (struct weft_trace_open){ request, awaits, 0 };
	list->count += list->count < WEFT_TRACE_OPEN;
}

/* A send that has no credit is declined, and so is no request yet. */
static void list_sends(const struct weft_conn *conn, struct list *list)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(conn->tx->sends); i++) {
		const struct send *send = &conn->tx->sends[i];

		if (send->state == COPIED || (send->state == DIRECT && send->undelivered))
			add(list,
			    (struct weft_trace_request){ send->req.number, send->req.tag,
							 send->size },
			    WEFT_AWAITS_DELIVERY);
	}
	if (conn->tx->declined.number == conn->trace->begun + 1)
		add(list, conn->tx->declined, WEFT_AWAITS_CREDIT);
}

static void list_receives(const struct weft_conn *conn, struct list *list)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(conn->rx->recvs); i++) {
		const struct recv *recv = &conn->rx->recvs[i];
		const struct slot *slot = recv->slots;

		while (slot < recv->slots + recv->count && !is_open(slot))
			slot++;
		if (slot < recv->slots + recv->count)
			add(list,
			    (struct weft_trace_request){ recv->req.number, slot->tag,
							 slot->capacity },
			    WEFT_AWAITS_DATA);
	}
	if (!list->count && conn->flusher && weft_flusher_uses(conn->flusher, NULL))
		add(list, (struct weft_trace_request){ conn->trace->begun + 1, 0, 0 },
		    WEFT_AWAITS_FLUSH);
}

/* The data path reads no clock, so a request's age is from when it was first seen here. */
void weft_conn_show_wait(struct weft_conn *conn)
{
	struct weft_trace_conn *trace = conn->trace;
	uint64_t now = weft_now_coarse(), passed = now + SHOW_NS - conn->show_at;
	uint32_t patience = WEFT_STALLS_TO_DUMP * (uint32_t)weft_conn_config(conn)->stall_ms;
	uint32_t before = trace->open_count ? trace->open->waited_ms : 0;
	struct list list = { .count = 0 };

	(conn->sender ? list_sends : list_receives)(conn, &list);
	for (struct weft_trace_open *item = list.items; item < list.items + list.count; item++)
		for (uint32_t i = 0; i < trace->open_count; i++)
			if (trace->open[i].request.number == item->request.number)
				item->waited_ms =
					trace->open[i].waited_ms + (uint32_t)(passed / WEFT_MSEC);
	memcpy(trace->open, list.items, list.count * sizeof(*list.items));
	trace->open_count = list.count;
	trace->as_of = trace->begun + trace->finished;
	conn->show_at = now + SHOW_NS;
	weft_conn_show(conn);
	if (list.count && list.items->waited_ms / patience > before / patience)
		weft_trace_dump();
}
