/* Allocating and freeing a connection. */
#include "net/cm/cm.h"

#include <stdlib.h>
#include <sys/random.h>

#include "base/text.h"
#include "net/cm/handshake.h"
#include "net/conn/extra.h"
#include "net/conn/flusher.h"
#include "net/data/recv.h"
#include "net/data/send.h"
#include "net/data/stage.h"
#include "net/mem/unpack.h"
#include "net/proto/proto.h"
#include "net/sock/dial.h"

/* The lower layers know the state of the upper ones only by pointer, but all share one block. */
struct allocation {
	struct weft_conn conn;
	struct weft_proto proto;
	struct weft_cm cm;
};

static struct weft_conn *allocate(bool sender)
{
	struct allocation *all = calloc(1, sizeof(*all));
	struct weft_conn *conn;

	if (!all)
		return NULL;
	conn = &all->conn;
	conn->sender = sender;
	conn->proto = &all->proto;
	conn->cm = &all->cm;
	conn->cm->conn = conn;
	if (sender)
		conn->tx = weft_tx_create(conn);
	else
		conn->rx = weft_rx_create(conn);
	if (sender ? conn->tx != NULL : conn->rx != NULL)
		return conn;
	free(all);
	return NULL;
}

static void attach_trace(struct weft_conn *conn, struct weft_trace_conn *trace)
{
	conn->trace = trace;
	trace->serial = conn->serial;
	trace->sender = conn->sender;
	weft_text_copy(trace->device, sizeof(trace->device), conn->device->name);
	for (unsigned i = 0; i < WEFT_MAX_LANES; i++)
		conn->lanes[i].trace = &trace->lanes[i];
}

int weft_conn_create(const struct weft_device *device, bool sender, struct weft_conn **out)
{
	static _Atomic uint64_t serials;
	struct weft_acceptor acceptor = { .accept = weft_cm_accept };
	union weft_trace_page *page;
	struct weft_conn *conn;

	if (getrandom(&acceptor.secret, sizeof(acceptor.secret), 0) != sizeof(acceptor.secret))
		return weft_fail(errno, "cannot draw a secret for a connection");
	page = weft_trace_add(WEFT_TRACE_CONN);
	conn = page ? allocate(sender) : NULL;
	if (!conn) {
		weft_trace_close(page ? &page->entry : NULL);
		return weft_fail(ENOMEM, "%s: cannot allocate a connection", device->name);
	}
	conn->device = device;
	conn->serial = atomic_fetch_add(&serials, 1);
	conn->cache.width = 1;
	conn->stall.deliveries = UINT32_MAX; /* The first check for stalls will see progress. */
	weft_text_copy(conn->peer.name, sizeof(conn->peer.name), "a new peer");
	for (unsigned i = 0; i < WEFT_MAX_LANES; i++)
		conn->lanes[i].conn = conn;
	attach_trace(conn, &page->conn);
	conn->cm->acceptor = acceptor;
	conn->cm->traffic_class = -1;
	conn->cm->endpoints.first_thread = -1;
	*out = conn;
	return 0;
}

void weft_conn_destroy(struct weft_conn *conn)
{
	struct weft_lane *lane;

	weft_conn_lock(conn);
	WEFT_FOR_EACH_LANE(lane, conn, WEFT_ALL_LANES) {
		weft_dial_end(&lane->setup.dial);
		weft_lane_fence(lane);
		weft_lane_reset(lane);
		free(lane->inflight);
	}
	weft_conn_forget_extra(conn, WEFT_ALL_LANES);
	weft_stage_free(conn);
	weft_conn_unlock(conn);
	if (conn->flusher)
		weft_flusher_destroy(conn->flusher);
	if (conn->unpack)
		weft_unpack_close(conn->unpack);
	if (conn->sender)
		weft_tx_destroy(conn->tx);
	else
		weft_rx_destroy(conn->rx);
	weft_trace_close(&conn->trace->entry);
	free(WEFT_CONTAINER_OF(conn, struct allocation, conn));
}
