#include "net/cm/handshake.h"

#include <stdio.h>
#include <string.h>

#include "base/socket.h"
#include "net/cm/cm.h"
#include "net/cm/pairing.h"
#include "net/cm/timewait.h"
#include "net/conn/extra.h"
#include "net/data/credit.h"
#include "net/data/trace.h"
#include "net/sock/local.h"

void weft_cm_make_request(const struct weft_conn *conn, enum weft_handshake_kind kind,
			  struct weft_handshake *request)
{
	bool first = kind == WEFT_HS_CONNECT && !weft_conn_knows_peer(conn);

	weft_handshake_init(request, kind, &conn->peer.secret, first ? conn->device : NULL);
	request->dialler_secret = conn->cm->acceptor.secret;
	weft_local_list(conn->device, &request->addrs);
}

/* If either end is fused, each of its interfaces gets an equal number of worker lanes. */
static unsigned count_worker_lanes(const struct weft_conn *conn, const struct weft_handshake *peer)
{
	unsigned rails = WEFT_MAX((unsigned)conn->device->tcp_rail_count, peer->tcp_rails);
	unsigned lanes =
		WEFT_MIN((unsigned)conn->device->tcp_rails[0]->threads, peer->worker_lanes);

	if (rails < 2)
		return lanes;
	return rails * WEFT_MIN(WEFT_DIV_UP(WEFT_MAX(lanes, 1), rails), WEFT_MAX_STRIPE / rails);
}

static const char *why_not_one_sided(const struct weft_conn *conn)
{
	int own = (int)conn->device->rails[0]->transport->bit;
	int peer = conn->peer.handshake.device_transport;

	if ((own | peer) & WEFT_DPDK)
		return "only one end has DPDK";
	return own == peer ? "one end is InfiniBand and the other RoCE" : "only one end has RDMA";
}

static int use_tcp_only(struct weft_conn *conn)
{
	const struct weft_transport *own = conn->device->rails[0]->transport;

	if (!conn->agreed.tcp_allowed)
		return weft_conn_fail(conn, -ENOTCONN,
				      "the ends share no transport: %s, and WEFT_TRANSPORTS %s "
				      "forbids tcp. Compare `weft info` on both",
				      why_not_one_sided(conn),
				      conn->peer.handshake.transports & WEFT_TCP ? "here"
										 : "there");
	if (own->one_sided)
		weft_conn_warn(
			conn, WEFT_NOTICE_TCP,
			"%s, so this connection uses TCP. Run `weft info` on both to see why; "
			"WEFT_TRANSPORTS=%s makes this an error",
			why_not_one_sided(conn), own->name);
	weft_conn_set_credit_lane(conn, weft_ctrl_lane(conn), false);
	/* The socket that brought the handshake is all that a receiver needs. */
	if (!conn->sender)
		weft_conn_set_state(conn, WEFT_CONN_ESTABLISHED);
	return 0;
}

/* Both ends work from the same two handshakes, so they agree with no further message. */
int weft_cm_negotiate(struct weft_conn *conn, const struct weft_sock *sock)
{
	const struct weft_handshake *peer = &sock->handshake;
	struct weft_agreed *agreed = &conn->agreed;
	union weft_addr addr = sock->peer_addr;

	weft_conn_set_state(conn, WEFT_CONN_CONNECTING);
	conn->peer.handshake = *peer;
	if (!conn->sender)
		conn->peer.secret = peer->dialler_secret;
	weft_addr_set_port(&addr, 0);
	snprintf(conn->peer.name, sizeof(conn->peer.name), "%s (pid %u, %s, device %s)", peer->host,
		 peer->pid, weft_addr_format(&addr).text, peer->device);
	agreed->tcp_allowed = weft_conn_config(conn)->transports & peer->transports & WEFT_TCP;
	agreed->fused_tcp = conn->device->tcp_rail_count > 1 || peer->tcp_rails > 1;
	agreed->worker_lanes = agreed->tcp_allowed ? count_worker_lanes(conn, peer) : 0;
	agreed->stripes_early = agreed->worker_lanes && !conn->device->tcp_rails[0]->caller_blocks;
	agreed->multipath = weft_conn_config(conn)->multipath_lanes && peer->multipath;
	agreed->has_one_sided = weft_pairing_is_possible(conn);
	weft_conn_refresh(conn);
	if (!agreed->has_one_sided)
		return use_tcp_only(conn);
	if (conn->sender)
		conn->cm->select.primaries = weft_pairing_assign_primaries(conn);
	return 0;
}

/* Every answer to a CONNECT describes this end, since the sender may have missed earlier ones. */
static void answer(const struct weft_conn *conn, const struct weft_sock *sock,
		   enum weft_handshake_kind kind, uint32_t count)
{
	struct weft_handshake reply;

	weft_handshake_init(&reply, kind, &conn->cm->acceptor.secret,
			    sock->handshake.kind == WEFT_HS_CONNECT ? conn->device : NULL);
	weft_local_list(conn->device, &reply.addrs);
	reply.epoch = sock->handshake.epoch;
	reply.count = count;
	/* An error is ignored. If the peer has gone, the lane or the next dial will show it. */
	weft_handshake_send(sock->fd, &reply);
}

static void answer_and_close(const struct weft_conn *conn, const struct weft_sock *sock,
			     enum weft_handshake_kind kind)
{
	answer(conn, sock, kind, 0);
	weft_socket_close(sock->fd);
}

/* An earlier try that was held up on its way must not replace a later one. */
static bool is_newer(const struct weft_lane *lane, const struct weft_sock *sock)
{
	return !lane->epoch || (int32_t)(sock->handshake.epoch - lane->epoch) > 0;
}

/* Nothing else writes to the new socket while the lock is held, so the ACCEPT goes out first. */
static bool on_connect(struct weft_conn *conn, const struct weft_sock *sock)
{
	struct weft_lane *ctrl = weft_ctrl_lane(conn);

	if (conn->state == WEFT_CONN_HANDSHAKING && weft_cm_negotiate(conn, sock)) {
		answer_and_close(conn, sock, WEFT_HS_REJECT_TRANSPORT);
		return true;
	}
	if (!is_newer(ctrl, sock))
		return false;
	if (!conn->agreed.has_one_sided && !weft_credit_rewind(conn, sock->handshake.count))
		return false;
	if (!weft_ctrl_lane_take_incoming(conn, sock))
		answer(conn, sock, WEFT_HS_ACCEPT, ctrl->retired);
	return true;
}

/* A worker lane that cannot be made gets no ACCEPT, and the sender carries on without it. */
static bool on_join(struct weft_conn *conn, const struct weft_sock *sock)
{
	unsigned number = sock->handshake.lane;
	struct weft_lane *lane = &conn->lanes[number];

	if (number < WEFT_FIRST_WORKER_LANE || !conn->agreed.tcp_allowed || !is_newer(lane, sock))
		return false;
	weft_lane_fence(lane);
	weft_lane_reset(lane);
	lane->fence_unsent_on = 0;
	*lane->why = '\0';
	if (number >= WEFT_FIRST_WORKER_LANE + conn->agreed.worker_lanes &&
	    !weft_lane_make_extra(lane))
		answer_and_close(conn, sock, WEFT_HS_REJECT_TRANSPORT);
	else if (weft_lane_open_socket(lane, sock))
		weft_conn_forget_extra(conn, weft_lane_bit(lane));
	else
		answer(conn, sock, WEFT_HS_ACCEPT, lane->retired);
	weft_conn_kick(conn); /* The service thread may have to drive it. */
	return true;
}

/* The receiver has lost the control lane. If this end has not noticed yet, it does now. */
static void on_probe(struct weft_conn *conn, const struct weft_sock *sock)
{
	struct weft_lane *ctrl = weft_ctrl_lane(conn);

	if (weft_lane_is_up(ctrl) && ctrl->epoch == sock->handshake.epoch)
		weft_ctrl_lane_on_probe(conn, sock);
	answer_and_close(conn, sock, WEFT_HS_ACCEPT);
}

/* An open listen takes the first CONNECT that has its secret. After that only that peer counts. */
static bool is_from_peer(const struct weft_conn *conn, const struct weft_handshake *request)
{
	if (!conn->sender && !weft_conn_knows_peer(conn))
		return conn->holder != WEFT_HELD_BY_SERVICE && request->kind == WEFT_HS_CONNECT;
	return !memcmp(&request->dialler_secret, &conn->peer.secret, sizeof(conn->peer.secret));
}

/* Returns whether the socket was taken, which includes answering it and closing it. */
static bool on_request(struct weft_conn *conn, const struct weft_sock *sock)
{
	int kind = sock->handshake.kind;

	if (!is_from_peer(conn, &sock->handshake))
		return false;
	if (weft_conn_is_ending(conn)) {
		weft_conn_shut_down(conn);
		weft_conn_kick(conn);
		weft_timewait_reject(&conn->end.close_info, sock);
		conn->cm->linger.close_due = 0;
		return true;
	}
	if (conn->sender) {
		if (kind == WEFT_HS_PROBE)
			on_probe(conn, sock);
		return kind == WEFT_HS_PROBE;
	}
	switch (kind) {
	case WEFT_HS_CONNECT:
		return on_connect(conn, sock);
	case WEFT_HS_JOIN:
		return on_join(conn, sock);
	case WEFT_HS_TEST_ROUTE:
		answer_and_close(conn, sock, WEFT_HS_ACCEPT);
		return true;
	default:
		return false;
	}
}

bool weft_cm_accept(struct weft_acceptor *acceptor, const struct weft_sock *sock)
{
	struct weft_conn *conn = WEFT_CONTAINER_OF(acceptor, struct weft_cm, acceptor)->conn;
	bool taken;

	weft_conn_lock(conn);
	taken = on_request(conn, sock);
	weft_conn_trace_lanes(conn);
	weft_conn_unlock(conn);
	return taken;
}
