/* A connection's life in memory, and the polling of its lanes. */
#include "net/conn.h"

#include <stdlib.h>
#include <sys/random.h>

#include "base/text.h"
#include "net/unpack.h"

static int heard(struct weft_ep *lane, const void *note)
{
	struct weft_path *path = lane->user;

	if (weft_unlikely(path->threaded))
		return -EPROTO;
	if (((const struct weft_ctrl_msg *)note)->kind == WEFT_CTRL_CREDIT &&
	    path == path->conn->crediting)
		return weft_send_heard_credit(path->conn, note);
	return weft_note_heard(path, note);
}

const struct weft_ep_upcalls weft_conn_upcalls = { weft_recv_place, weft_recv_landed, heard,
						   weft_recv_keep };

int weft_conn_create(const struct weft_device *device, bool sender, struct weft_conn **out)
{
	struct weft_expected expected = { .greet = weft_conn_greet };
	static _Atomic uint64_t serials;
	union weft_trace_page *page;
	struct weft_conn *conn;

	if (getrandom(&expected.secret, sizeof(expected.secret), 0) != sizeof(expected.secret))
		return weft_fail(errno, "cannot draw a secret for a connection");
	page = weft_trace_add(WEFT_TRACE_CONN);
	conn = page ? calloc(1, sizeof(*conn)) : NULL;
	if (conn && sender)
		conn->tx = weft_tx_create(conn);
	else if (conn)
		conn->rx = weft_rx_create(conn);
	if (!conn || !conn->tx) {
		free(conn);
		weft_trace_close(page ? &page->entry : NULL);
		return weft_fail(ENOMEM, "%s: cannot allocate a connection", device->name);
	}
	conn->sender = sender;
	conn->device = device;
	conn->first_thread = -1;
	conn->traffic_class = -1;
	conn->serial = atomic_fetch_add(&serials, 1);
	conn->mending.expected = expected;
	conn->mending.progress_seen = UINT32_MAX; /* so that the first look finds progress */
	weft_text_copy(conn->peer, sizeof(conn->peer), "a new peer");
	conn->trace = &page->conn;
	conn->trace->serial = conn->serial;
	conn->trace->sender = sender;
	weft_text_copy(conn->trace->device, sizeof(conn->trace->device), device->name);
	for (unsigned i = 0; i < WEFT_MAX_LANES; i++) {
		conn->paths[i].conn = conn;
		conn->paths[i].trace = &conn->trace->lanes[i];
	}
	*out = conn;
	return 0;
}

static bool may_go_alone(const struct weft_conn *conn)
{
	if (conn->fault.err || conn->switching ||
	    !(weft_path_bit(conn->lead) & WEFT_PRIMARY_LANES) ||
	    (conn->up & ~WEFT_LANE_BIT(WEFT_CTRL_LANE)) != weft_path_bit(conn->lead))
		return false;
	/* A credit needs the keys of lanes that may yet return. */
	return conn->sender ? !weft_replay_pending(conn) : conn->device->rail_count == 1;
}

void weft_conn_review(struct weft_conn *conn)
{
	struct weft_path *lead = conn->lead, *path;

	conn->placed = weft_path_bit(lead) & WEFT_ONE_SIDED_LANES;
	conn->crediting = conn->sender && !conn->switching ? lead : NULL;
	conn->active = conn->switching ? 0 : conn->up & weft_lead_tier(lead);
	conn->width = conn->placed ? (unsigned)__builtin_popcountll(conn->active) : conn->joinable;
	conn->width = WEFT_MAX(conn->width, 1);
	conn->paced = conn->placed ? conn->width > 1 : conn->mending.fused_tcp;
	conn->rotates = false;
	conn->lone = lead && may_go_alone(conn) ? lead->lane : NULL;
	if (!lead || !weft_path_up(lead))
		return;
	conn->min_frag = lead->lane->min_frag;
	conn->max_frag = lead->lane->max_frag;
	WEFT_EACH_PATH(path, conn, conn->active)
		conn->max_frag = WEFT_MIN(conn->max_frag, path->lane->max_frag);
	if (conn->sender && lead->on->transport->bit == WEFT_IB)
		weft_stripe_follow_setting(conn);
}

bool weft_conn_uses(const struct weft_conn *conn, const struct weft_mr *mr)
{
	if (conn->sender)
		return weft_send_uses(conn, mr);
	return weft_recv_uses(conn, mr) || (conn->flusher && weft_flusher_uses(conn->flusher, mr));
}

void weft_conn_destroy(struct weft_conn *conn)
{
	struct weft_path *path;

	WEFT_EACH_PATH(path, conn, WEFT_ALL_LANES) {
		weft_dial_end(&path->dial);
		weft_path_fence(path);
		weft_path_close(path);
		free(path->flights);
		free(path->stage);
	}
	if (conn->flusher)
		weft_flusher_close(conn->flusher);
	if (conn->unpack)
		weft_unpack_close(conn->unpack);
	if (conn->sender)
		weft_tx_destroy(conn->tx);
	else
		free(conn->rx);
	weft_trace_close(&conn->trace->entry);
	free(conn);
}

/* A note on one lane may fence another. */
void weft_conn_progress(struct weft_conn *conn, uint64_t lanes)
{
	struct weft_path *path;

	WEFT_EACH_PATH(path, conn, lanes) {
		int err = weft_path_up(path) ? path->lane->ops->poll(path->lane) : 0;

		if (weft_unlikely(err))
			weft_path_lost(path, err);
	}
	if (weft_unlikely(conn->fault.err))
		weft_conn_check_fault(conn);
	if (conn->sender)
		weft_send_advance(conn);
	else
		weft_grant_advance(conn);
}

WEFT_NOINLINE int weft_conn_not_yet(struct weft_conn *conn)
{
	int err = weft_conn_wait(conn);

	weft_conn_unlock(conn);
	return err;
}

int weft_req_test(struct weft_req *req, int *sizes)
{
	return req->test(req, sizes);
}
