#include "net/cm/worker_lanes.h"

#include "base/socket.h"
#include "base/text.h"
#include "net/cm/cm.h"
#include "net/cm/handshake.h"
#include "net/conn/tx.h"
#include "net/sock/dial.h"

static bool is_on_subnet(const struct weft_rail *rail, const struct weft_listen_addr *listen_addr)
{
	union weft_addr addr;

	weft_addr_unpack(&addr, listen_addr->ip);
	return weft_rail_subnet_for(rail, &addr);
}

static void list_addrs_of(const struct weft_listen_addrs *all, unsigned tcp_rail,
			  struct weft_listen_addrs *addrs)
{
	addrs->count = 0;
	for (uint32_t i = 0; i < all->count; i++)
		if (all->at[i].tcp_rail == tcp_rail)
			addrs->at[addrs->count++] = all->at[i];
}

/* Successive workers take each end's interfaces in turn, but prefer a pair that shares a subnet. */
static void spread_over_rails(const struct weft_conn *conn, unsigned worker,
			      struct weft_dial_args *args)
{
	const struct weft_handshake *peer = &conn->peer.handshake;
	unsigned rails = (unsigned)WEFT_MAX(conn->device->own_tcp_rails, 1);
	unsigned peer_rails = WEFT_MAX(peer->tcp_rails, 1u);

	args->bind_to_device = true;
	for (unsigned i = 0; i < rails * peer_rails; i++) {
		args->tcp_rail = (worker + i / peer_rails) % rails;
		list_addrs_of(&peer->addrs, (worker + i) % peer_rails, &args->addrs);
		if (args->addrs.count &&
		    is_on_subnet(conn->device->tcp_rails[args->tcp_rail], args->addrs.at))
			return;
	}
	args->tcp_rail = worker % rails;
	list_addrs_of(&peer->addrs, worker % peer_rails, &args->addrs);
}

/*
 * Worker lanes take the control lane's route, unless there is a fused device to spread them over.
 */
static void start_dial(struct weft_lane *lane, uint64_t now)
{
	struct weft_conn *conn = lane->conn;
	const struct weft_cm_ctrl_lane *ctrl = &conn->cm->ctrl_lane;
	struct weft_dial_args args = { .device = conn->device,
				       .tcp_rail = ctrl->tcp_rail,
				       .bind_to_device = ctrl->tcp_rail != 0,
				       .stagger = weft_conn_stall_ns(conn) / 4,
				       .mss = ctrl->mss,
				       .addrs = { 1, { ctrl->addr } } };
	struct weft_handshake join;

	if (conn->agreed.fused_tcp && !ctrl->detour)
		spread_over_rails(conn, weft_lane_number(lane) - WEFT_FIRST_WORKER_LANE, &args);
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
	if (!lane->history.failed_tries)
		weft_log(err == -EMFILE ? WEFT_WARN : WEFT_INFO,
			 err == -EMFILE ? WEFT_LOG_ALL : WEFT_LOG_NET, 0,
			 "no worker lane %u to %s for now, so large messages will be slower: %s",
			 weft_lane_number(lane) - WEFT_FIRST_WORKER_LANE + 1, conn->peer.name,
			 lane->why);
	weft_backoff_on_failed_try(lane, now);
}

void weft_worker_lanes_step(struct weft_conn *conn, uint64_t now)
{
	uint64_t workers = (WEFT_LANE_BIT(conn->agreed.worker_lanes) - 1) << WEFT_FIRST_WORKER_LANE;
	bool wanted = conn->tx->wants_workers && conn->credits.lane == weft_ctrl_lane(conn) &&
		      weft_ctrl_lane_is_up(conn);
	struct weft_lane *lane;

	WEFT_FOR_EACH_LANE(lane, conn, workers) {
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
