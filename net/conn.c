/* A connection's lanes: making, polling and freeing them, and routing what they bring. */
#include "net/conn.h"

#include <stdlib.h>

#include "base/socket.h"
#include "net/service.h"

static int heard_tally(struct weft_conn *conn, const struct weft_note *note)
{
	struct weft_path *path;

	if (!note->tally.lane || note->tally.lane >= WEFT_MAX_LANES)
		return -EPROTO;
	path = &conn->paths[note->tally.lane];
	if (!path->lane || path->epoch != note->tally.epoch)
		return 0;
	/* The receiver's count is the truth: it may have closed before its adapter's last ack. */
	weft_path_fence(path);
	if (note->tally.pieces - path->retired > path->put - path->retired)
		return 0;
	atomic_store(&path->lane->delivered, note->tally.pieces);
	return 0;
}

WEFT_APART static int heard_on_home(struct weft_conn *conn, const struct weft_note *note)
{
	if (note->kind == WEFT_BYE)
		return weft_conn_heard_bye(conn, note);
	if (conn->sender)
		return note->kind == WEFT_TALLY ? heard_tally(conn, note) : -EPROTO;
	if (note->kind == WEFT_READY)
		conn->ready = true;
	else if (note->kind == WEFT_WANT)
		weft_recv_heard_want(conn);
	else
		return -EPROTO;
	return 0;
}

static int heard(struct weft_lane *lane, const void *note)
{
	struct weft_path *path = lane->user;
	struct weft_conn *conn = path->conn;

	if (weft_unlikely(path->threaded))
		return -EPROTO;
	if (((const struct weft_note *)note)->kind == WEFT_CREDIT && conn->sender)
		return weft_send_heard_credit(conn, note);
	return path == conn->paths ? heard_on_home(conn, note) : -EPROTO;
}

static const struct weft_upcalls upcalls = { weft_recv_place, weft_recv_landed, heard };

int weft_conn_create(const struct weft_device *device, bool sender,
		     const struct weft_secret *secret, struct weft_conn **out)
{
	struct weft_conn *conn = calloc(1, sizeof(*conn));
	static _Atomic uint64_t serials;

	if (conn && sender)
		conn->tx = weft_tx_create(conn);
	else if (conn)
		conn->rx = weft_rx_create(conn);
	if (!conn || !conn->tx) {
		free(conn);
		return weft_fail(ENOMEM, "%s: cannot allocate a connection", device->name);
	}
	conn->sender = sender;
	conn->device = device;
	conn->lead = conn->paths;
	conn->first_thread = -1;
	conn->width = 1;
	conn->traffic_class = -1;
	conn->serial = atomic_fetch_add(&serials, 1);
	conn->joins = (struct weft_expected){ *secret, WEFT_JOIN, weft_bulk_greet };
	for (unsigned i = 0; i < WEFT_MAX_LANES; i++)
		conn->paths[i].conn = conn;
	*out = conn;
	return 0;
}

void weft_path_drop(struct weft_path *path)
{
	if (path->dial)
		weft_dial_end(path->dial);
	if (path->lane) {
		weft_path_fence(path);
		path->lane->transport->close(path->lane);
	}
	free(path->flights);
	*path = (struct weft_path){ .conn = path->conn };
}

static int open_lane(struct weft_conn *conn, unsigned index, struct weft_rail *rail,
		     struct weft_lane_args *args)
{
	struct weft_path *path = &conn->paths[index];
	int err;

	args->upcalls = &upcalls;
	args->user = path;
	args->sender = conn->sender;
	args->traffic_class = conn->traffic_class;
	path->threaded = args->thread >= 0;
	err = rail->transport->open(rail, args, &path->lane);
	if (err) {
		weft_socket_close(args->fd);
		return err;
	}
	if (conn->sender && !(path->flights = weft_flights_create(path->lane->depth))) {
		weft_path_drop(path);
		return weft_fail(ENOMEM, "%s: cannot allocate a lane", rail->name);
	}
	conn->path_count = WEFT_MAX(conn->path_count, index + 1);
	return 0;
}

int weft_conn_open_placed(struct weft_conn *conn, unsigned index, unsigned rail)
{
	struct weft_lane_args args = { .fd = -1, .thread = -1 };

	conn->paths[index].rail = (uint8_t)rail;
	conn->paths[index].rail_bit = (uint8_t)(1u << rail);
	weft_service_follow(conn->device->rails[rail]);
	return open_lane(conn, index, conn->device->rails[rail], &args);
}

/*
 * A lightly loaded connection uses only its first bulk lanes, so successive connections start on
 * copy threads far apart: of six, on 0, 3, 1, 4, 2 and 5.
 */
static int copy_thread(struct weft_conn *conn, unsigned index)
{
	/* A fused device has bulk lanes even where there are no cores to spare. */
	unsigned threads = (unsigned)WEFT_MAX(conn->device->home->threads, 1);
	static _Atomic unsigned connections;

	if (conn->first_thread < 0) {
		unsigned turn = atomic_fetch_add(&connections, 1) % threads;

		conn->first_thread = (int)(turn / 2 + turn % 2 * WEFT_DIV_UP(threads, 2));
	}
	return (int)(((unsigned)conn->first_thread + index - 1) % threads);
}

int weft_conn_open_socket(struct weft_conn *conn, unsigned index, const struct weft_caller *caller)
{
	struct weft_lane_args args = { .fd = caller->fd,
				       .thread = index ? copy_thread(conn, index) : -1 };

	return open_lane(conn, index, caller->rail, &args);
}

bool weft_conn_uses(const struct weft_conn *conn, const struct weft_mr *mr)
{
	if (conn->sender)
		return weft_send_uses(conn, mr);
	return weft_recv_uses(conn, mr) || (conn->flusher && weft_flusher_uses(conn->flusher, mr));
}

void weft_conn_destroy(struct weft_conn *conn)
{
	for (unsigned i = 0; i < WEFT_MAX_LANES; i++)
		weft_path_drop(&conn->paths[i]);
	if (conn->flusher)
		weft_flusher_close(conn->flusher);
	free(conn->tx);
	free(conn);
}

int weft_conn_tell(struct weft_path *path, const struct weft_note *notes, unsigned count)
{
	return weft_path_up(path) ? path->lane->transport->tell(path->lane, notes, count)
				  : -ENOTCONN;
}

void weft_conn_progress(struct weft_conn *conn, unsigned first)
{
	for (unsigned i = first; i < conn->path_count; i++) {
		struct weft_path *path = &conn->paths[i];
		int err = weft_path_up(path) ? path->lane->transport->poll(path->lane) : 0;

		if (weft_unlikely(err))
			weft_path_lost(path, err);
	}
	if (weft_unlikely(conn->fault.err))
		weft_conn_check_fault(conn);
	if (conn->sender)
		weft_send_advance(conn);
	else
		weft_recv_advance(conn);
}

int weft_req_test(struct weft_req *req, int *sizes)
{
	return req->test(req, sizes);
}
