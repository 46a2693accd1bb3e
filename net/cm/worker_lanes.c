#include "net/cm/worker_lanes.h"

#include "base/socket.h"
#include "base/text.h"
#include "net/cm/cm.h"
#include "net/cm/handshake.h"
#include "net/conn/tx.h"
#include "net/sock/dial.h"
#include "net/sock/local.h"

static bool share_subnet(const struct weft_rail *rail, const struct weft_listen_addrs *addrs,
			 int peer_rail)
{
	union weft_addr addr;

	for (const struct weft_listen_addr *at = addrs->at; at < addrs->at + addrs->count; at++) {
		weft_addr_unpack(&addr, at->ip);
		if (at->tcp_rail == peer_rail)
			return weft_local_is_on_link(rail, &addr);
	}
	return false;
}

/* Successive workers take each end's interfaces in turn, but prefer a pair that shares a subnet. */
void weft_worker_lanes_spread(const struct weft_lane *lane, struct weft_path_query *paths)
{
	const struct weft_conn *conn = lane->conn;
	int worker = (int)weft_lane_number(lane) - WEFT_FIRST_WORKER_LANE;
	int rails = conn->device->tcp_rail_count;
	int peer_rails = WEFT_MAX(conn->peer.handshake.tcp_rails, 1);

	paths->scope = WEFT_OWN_PATHS;
	for (int i = 0; i < rails * peer_rails; i++) {
		paths->tcp_rail = (worker + i / peer_rails) % rails;
		paths->peer_tcp_rail = (worker + i) % peer_rails;
		if (share_subnet(conn->device->tcp_rails[paths->tcp_rail], &paths->addrs,
				 paths->peer_tcp_rail))
			return;
	}
	paths->tcp_rail = worker % rails;
	paths->peer_tcp_rail = worker % peer_rails;
}

/* Worker lanes take the control lane's path, unless there is a fused device to spread them over. */
static void start_dial(struct weft_lane *lane, uint64_t now)
{
	struct weft_conn *conn = lane->conn;
	const struct weft_cm_ctrl_lane *ctrl = &conn->cm->ctrl_lane;
	struct weft_dial_args args = { .paths = { .scope = WEFT_ONE_PATH,
						  .device = conn->device,
						  .addrs = conn->peer.handshake.addrs },
				       .stagger = weft_conn_stall_ns(conn) / 4,
				       .hedges = WEFT_FEW_HEDGES };
	struct weft_handshake join;

	if (conn->agreed.fused_tcp && !ctrl->detour)
		weft_worker_lanes_spread(lane, &args.paths);
	else
		args.paths.first = ctrl->path;
	weft_cm_make_request(conn, WEFT_HS_JOIN, &join);
	join.lane = (uint8_t)weft_lane_number(lane);
	lane->setup.dial = weft_dial_start(&args, &join, &conn->cm->service.dial_done);
	if (!lane->setup.dial)
		weft_backoff_on_failed_try(lane, now);
}

/* A lane has no fragment until it is accepted, so a failed try needs no fence. */
static void finish_dial(struct weft_lane *lane, uint64_t now)
{
	struct weft_conn *conn = lane->conn;
	struct weft_sock sock;
	int err = weft_dial_result(lane->setup.dial, &sock, lane->why);

	if (err == -EAGAIN)
		return;
	weft_dial_end(&lane->setup.dial);
	if (!err &&
	    (sock.handshake.kind != WEFT_HS_ACCEPT || sock.handshake.count != lane->retired)) {
		weft_socket_close(sock.fd);
		weft_text_copy(lane->why, sizeof(lane->why), "the peer declined it");
	} else if (!err && !weft_lane_open_socket(lane, &sock)) {
		weft_conn_kick(conn);
		return;
	}
	if (!lane->history.failed_tries && !(conn->extra & weft_lane_bit(lane)))
		weft_log(err == -EMFILE ? WEFT_WARN : WEFT_INFO,
			 err == -EMFILE ? WEFT_LOG_ALL : WEFT_LOG_NET, 0,
			 "no worker lane %u to %s for now, so large messages will be slower: %s",
			 weft_lane_number(lane) - WEFT_FIRST_WORKER_LANE + 1, conn->peer.name,
			 lane->why);
	weft_backoff_on_failed_try(lane, now);
}

uint64_t weft_worker_lanes_wanted(const struct weft_conn *conn)
{
	return (WEFT_LANE_BIT(conn->agreed.worker_lanes) - 1) << WEFT_FIRST_WORKER_LANE |
	       (conn->extra & WEFT_WORKER_LANES);
}

void weft_worker_lanes_step(struct weft_conn *conn, uint64_t now)
{
	bool wanted = (conn->tx->wants_workers || conn->extra) &&
		      conn->credits.lane == weft_ctrl_lane(conn) && weft_ctrl_lane_is_up(conn);
	struct weft_lane *lane;

	WEFT_FOR_EACH_LANE(lane, conn, weft_worker_lanes_wanted(conn)) {
		bool urgent;

		if (!wanted)
			weft_dial_end(&lane->setup.dial);
		if (lane->setup.dial)
			finish_dial(lane, now);
		/* Only a fused device's lanes have ports of their own, which may flap. */
		urgent = !conn->agreed.fused_tcp && !lane->history.failed_tries;
		if (wanted && !lane->setup.dial && lane->state == WEFT_LANE_IDLE &&
		    weft_backoff_is_due(lane, urgent, now))
			start_dial(lane, now);
	}
}
