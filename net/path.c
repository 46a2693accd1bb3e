/* The lanes that come and go on a path. */
#include <stdio.h>

#include "base/socket.h"
#include "base/text.h"
#include "net/conn.h"

struct weft_ep_args weft_path_args(struct weft_path *path)
{
	return (struct weft_ep_args){ .upcalls = &weft_conn_upcalls,
				      .user = path,
				      .sender = path->conn->sender,
				      .first_count = path->retired,
				      .mtu = path->mtu,
				      .address_pair = path->address_pair,
				      .traffic_class = path->conn->traffic_class,
				      .fd = -1,
				      .thread = -1 };
}

/* Keep the bytes of each rail apart, for the log. There is an entry for every rail. */
static void move_to(struct weft_path *path, const struct weft_rail *rail)
{
	struct weft_ledger *entry = path->conn->ledger;

	if (path->on && path->on != rail && atomic_load(&path->trace->bytes)) {
		uint64_t bytes = atomic_exchange(&path->trace->bytes, 0);

		while (entry->rail && entry->rail != path->on)
			entry++;
		entry->rail = path->on;
		entry->bytes += bytes;
		path->conn->trace->former_bytes += bytes;
	}
	path->on = rail;
	weft_text_copy(path->trace->transport, sizeof(path->trace->transport),
		       rail->transport->name);
	weft_text_copy(path->trace->rail, sizeof(path->trace->rail), rail->name);
}

int weft_path_adopt(struct weft_path *path, struct weft_ep *lane)
{
	if (path->conn->sender && !path->flights &&
	    !(path->flights = weft_flights_create(lane->depth))) {
		lane->ops->fence(lane);
		lane->ops->close(lane);
		weft_text_copy(path->why, sizeof(path->why), "out of memory");
		return -ENOMEM;
	}
	path->lane = lane;
	path->mask = lane->depth - 1;
	path->pace = (struct weft_pace){ 0 };
	move_to(path, lane->rail);
	return 0;
}

/*
 * A lightly loaded connection uses only its first bulk lanes, so successive connections start on
 * copy threads far apart: of six, on 0, 3, 1, 4, 2 and 5.
 */
static int copy_thread(struct weft_conn *conn, unsigned index)
{
	/* A fused device has bulk lanes even where there are no cores to spare. */
	unsigned threads = (unsigned)WEFT_MAX(conn->device->tcp_rails[0]->threads, 1);
	static unsigned connections;

	if (conn->first_thread < 0) {
		unsigned turn = connections++ % threads;

		conn->first_thread = (int)(turn / 2 + turn % 2 * WEFT_DIV_UP(threads, 2));
	}
	return (int)(((unsigned)conn->first_thread + index) % threads);
}

int weft_path_open_socket(struct weft_path *path, const struct weft_caller *caller, uint32_t epoch)
{
	struct weft_ep_args args = weft_path_args(path);
	unsigned number = weft_path_number(path);
	union weft_addr peer = caller->from;
	struct weft_ep *lane;
	int err;

	args.fd = caller->fd;
	path->threaded = number != WEFT_CTRL_LANE;
	if (path->threaded)
		args.thread = copy_thread(path->conn, number - WEFT_FIRST_WORKER_LANE);
	move_to(path, caller->rail);
	err = caller->rail->transport->rail_ops->create_ep(caller->rail, &args, &lane, path->why);
	if (err) {
		weft_socket_close(caller->fd);
		return err;
	}
	err = weft_path_adopt(path, lane);
	if (err)
		return err;
	path->epoch = epoch;
	path->outages = caller->rail->outages;
	weft_addr_set_port(&peer, 0);
	snprintf(path->name, sizeof(path->name), "TCP from %s to %s", caller->rail->name,
		 weft_addr_format(&peer).text);
	weft_path_bring_up(path);
	return 0;
}

void weft_path_bring_up(struct weft_path *path)
{
	path->state = WEFT_UP;
	path->record.since = weft_now();
	path->record.first = path->retired;
	path->record.misses = 0;
	path->record.address_pair = path->address_pair;
	path->record.proven |= weft_path_number(path) != WEFT_CTRL_LANE;
	path->conn->up |= weft_path_bit(path);
	weft_conn_review(path->conn);
}

void weft_path_fence(struct weft_path *path)
{
	struct weft_conn *conn = path->conn;

	if (path->state != WEFT_MAKING && path->state != WEFT_UP)
		return;
	path->state = WEFT_FENCED;
	conn->up &= ~weft_path_bit(path);
	if (conn->rdma && conn->lead == path)
		conn->lead = NULL;
	weft_conn_review(conn);
	if (!path->lane)
		return;
	path->lane->ops->fence(path->lane);
	if (conn->sender)
		weft_replay_tally(path, atomic_load(&path->lane->delivered));
	else
		path->retired = atomic_load(&path->lane->delivered);
}

void weft_path_close(struct weft_path *path)
{
	if (path->lane)
		path->lane->ops->close(path->lane);
	path->lane = NULL;
}

int weft_path_tell(struct weft_path *path, const struct weft_ctrl_msg *notes, unsigned count)
{
	return weft_path_up(path) ? path->lane->ops->send_ctrl(path->lane, notes, count)
				  : -ENOTCONN;
}
