#include "net/data/trace.h"

#include <string.h>

#include "base/text.h"
#include "net/conn/flusher.h"
#include "net/conn/link.h"
#include "net/conn/tx.h"
#include "net/data/rx.h"
#include "net/data/send.h"

#define UPDATE_NS (125 * WEFT_MSEC)

static_assert(WEFT_MAX_LANES <= WEFT_TRACE_LANES, "the trace has an entry for every lane");

static enum weft_trace_route route_of(const struct weft_conn *conn)
{
	if (!weft_conn_was_established(conn))
		return WEFT_CONNECTING;
	if (conn->end.err)
		return conn->trace->route;
	if (!conn->lanes[WEFT_CTRL_LANE].hung_up && !weft_conn_has_path(conn))
		return WEFT_NO_PATH;
	if (conn->device->rails[0]->transport->one_sided && !conn->cache.now_one_sided)
		return WEFT_DROPPED_TO_TCP;
	return WEFT_ON_ITS_PATH;
}

static const char *cause_of(const struct weft_conn *conn, enum weft_trace_route route)
{
	if (route == WEFT_ON_ITS_PATH)
		return "";
	if (route == WEFT_DROPPED_TO_TCP)
		return conn->lanes[WEFT_FIRST_PRIMARY_LANE].why;
	return conn->lanes[WEFT_CTRL_LANE].why;
}

void weft_conn_trace_lanes(struct weft_conn *conn)
{
	struct weft_trace_conn *trace = conn->trace;
	const struct weft_handshake *peer = &conn->peer.handshake;
	enum weft_trace_route route = route_of(conn);
	bool unacked = weft_send_has_unacked_copies(conn);
	struct weft_lane *lane;

	if (weft_conn_knows_peer(conn) && !trace->peer_pid) {
		weft_text_copy(trace->peer_host, sizeof(trace->peer_host), peer->host);
		weft_text_copy(trace->peer_device, sizeof(trace->peer_device), peer->device);
		trace->peer_pid = (int32_t)peer->pid;
	}
	for (unsigned i = 0; i < WEFT_MAX_LANES; i++)
		trace->lanes[i].up = conn->up & WEFT_LANE_BIT(i) && !conn->lanes[i].suspect;
	WEFT_FOR_EACH_LANE(lane, conn, conn->up) {
		weft_lane_update_link(lane);
		unacked |= lane->silence.owed && lane->silence.since != lane->silence.looked_at;
	}
	trace->unacked = unacked;
	if (!trace->entry.failed && (route != trace->route || route == WEFT_CONNECTING))
		weft_text_copy(trace->entry.why, sizeof(trace->entry.why), cause_of(conn, route));
	trace->route = (uint8_t)route;
}

/* The oldest open requests, oldest first. The extra item takes what an insertion pushes out. */
struct open_list {
	struct weft_trace_open items[WEFT_TRACE_OPEN + 1];
	uint32_t count;
};

static void insert(struct open_list *list, struct weft_trace_request request,
		   enum weft_awaited awaits)
{
	uint32_t at = list->count;

	for (; at && (int32_t)(list->items[at - 1].request.number - request.number) > 0; at--)
		list->items[at] = list->items[at - 1];
	list->items[at] = (struct weft_trace_open){ request, awaits, 0 };
	if (list->count < WEFT_TRACE_OPEN)
		list->count++;
}

/* A send that was declined for want of a credit is not yet a request, but it is listed too. */
static void list_sends(const struct weft_conn *conn, struct open_list *list)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(conn->tx->sends); i++) {
		const struct weft_send *send = &conn->tx->sends[i];
		struct weft_trace_request request = { send->req.number, send->req.tag, send->size };

		if (send->kind == WEFT_SEND_COPIED ||
		    (send->kind == WEFT_SEND_RENDEZVOUS && send->undelivered))
			insert(list, request, WEFT_AWAITS_DELIVERY);
	}
	if (conn->tx->declined.number == conn->trace->begun + 1)
		insert(list, conn->tx->declined, conn->tx->declined_awaits);
}

static void list_receives(const struct weft_conn *conn, struct open_list *list)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(conn->rx->recvs); i++) {
		const struct weft_recv *recv = &conn->rx->recvs[i];
		const struct weft_rx_slot *slot = recv->slots;

		while (slot < recv->slots + recv->count && !weft_slot_is_open(slot))
			slot++;
		if (slot < recv->slots + recv->count)
			insert(list,
			       (struct weft_trace_request){ recv->req.number, slot->tag,
							    slot->capacity },
			       WEFT_AWAITS_DATA);
	}
	if (!list->count && conn->flusher && weft_flusher_uses(conn->flusher, NULL))
		insert(list, (struct weft_trace_request){ conn->trace->begun + 1, 0, 0 },
		       WEFT_AWAITS_FLUSH);
}

/* The data path reads no clock, so a request's age counts from when it was first listed here. */
void weft_conn_trace_wait(struct weft_conn *conn)
{
	struct weft_trace_conn *trace = conn->trace;
	uint64_t now = weft_now_coarse(), last_update = conn->trace_due - UPDATE_NS;
	uint32_t elapsed_ms = (uint32_t)((now - last_update) / WEFT_MSEC);
	uint32_t dump_every_ms = WEFT_STALLS_TO_DUMP * (uint32_t)weft_conn_config(conn)->stall_ms;
	uint32_t waited_before = trace->open_count ? trace->open->waited_ms : 0;
	struct open_list list = { .count = 0 };

	if (conn->sender)
		list_sends(conn, &list);
	else
		list_receives(conn, &list);
	for (struct weft_trace_open *item = list.items; item < list.items + list.count; item++)
		for (uint32_t i = 0; i < trace->open_count; i++)
			if (trace->open[i].request.number == item->request.number)
				item->waited_ms = trace->open[i].waited_ms + elapsed_ms;
	memcpy(trace->open, list.items, list.count * sizeof(*list.items));
	trace->open_count = list.count;
	trace->as_of = trace->begun + trace->finished;
	conn->trace_due = now + UPDATE_NS;
	weft_conn_trace_lanes(conn);
	if (list.count && list.items->waited_ms / dump_every_ms > waited_before / dump_every_ms)
		weft_trace_dump();
}
