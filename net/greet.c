/* What the two ends say of themselves, and the sockets that come to an end's doors. */
#include <stdio.h>
#include <string.h>

#include "base/socket.h"
#include "net/conn.h"

void weft_conn_greeting(const struct weft_conn *conn, enum weft_handshake_kind kind,
			struct weft_handshake *greeting)
{
	bool first = kind == WEFT_HS_CONNECT && !conn->mending.met;

	weft_handshake_init(greeting, kind, &conn->mending.peer_secret,
			    first ? conn->device : NULL);
	greeting->from = conn->mending.expected.secret;
	greeting->doors = conn->mending.doors;
}

/* A fused end gets as many bulk lanes on each of its interfaces. */
static unsigned bulk_lanes(const struct weft_conn *conn, const struct weft_handshake *peer)
{
	unsigned nets = WEFT_MAX((unsigned)conn->device->own_tcp_rails, peer->tcp_rails);
	unsigned lanes = WEFT_MIN((unsigned)conn->device->tcp_rails[0]->threads, peer->bulk_lanes);

	if (nets < 2)
		return lanes;
	return nets * WEFT_MIN(WEFT_DIV_UP(WEFT_MAX(lanes, 1), nets), WEFT_MAX_STRIPE / nets);
}

static const char *why_no_rdma(const struct weft_conn *conn)
{
	int own = (int)conn->device->rails[0]->transport->bit, peer = conn->mending.peer.carrier;

	if ((own | peer) & WEFT_DPDK)
		return "only one end has DPDK";
	return own == peer ? "one end is InfiniBand and the other RoCE" : "only one end has RDMA";
}

static int settle_for_tcp(struct weft_conn *conn)
{
	const struct weft_handshake *peer = &conn->mending.peer;

	if (!conn->mending.tcp_allowed)
		return weft_conn_fail(conn, -ENOTCONN,
				      "the ends share no transport: %s, and WEFT_TRANSPORTS %s "
				      "forbids tcp. Compare `weft info` on both",
				      why_no_rdma(conn),
				      peer->transports & WEFT_TCP ? "here" : "there");
	if (conn->device->rails[0]->transport->one_sided)
		weft_conn_warn(
			conn, WEFT_NOTICE_TCP,
			"%s, so this connection uses TCP. Run `weft info` on both to see why; "
			"WEFT_TRANSPORTS=%s makes this an error",
			why_no_rdma(conn), conn->device->rails[0]->transport->name);
	conn->lead = conn->paths;
	conn->ready = !conn->sender;
	return 0;
}

/* Both ends reach the same terms from the same two greetings. */
int weft_conn_meet(struct weft_conn *conn, const struct weft_caller *peer)
{
	const struct weft_handshake *greeting = &peer->greeting;
	struct weft_mending *mending = &conn->mending;
	union weft_addr addr = peer->from;

	mending->met = true;
	mending->peer = *greeting;
	if (!conn->sender)
		mending->peer_secret = greeting->from;
	weft_addr_set_port(&addr, 0);
	snprintf(conn->peer, sizeof(conn->peer), "%s (pid %u, %s, device %s)", greeting->host,
		 greeting->pid, weft_addr_format(&addr).text, greeting->device);
	mending->tcp_allowed = weft_conn_config(conn)->transports & greeting->transports & WEFT_TCP;
	mending->fused_tcp = conn->device->own_tcp_rails > 1 || greeting->tcp_rails > 1;
	conn->joinable = mending->tcp_allowed ? bulk_lanes(conn, greeting) : 0;
	conn->spreads_early = conn->joinable && !conn->device->tcp_rails[0]->caller_blocks;
	conn->rdma = weft_pairing_possible(conn);
	if (!conn->rdma)
		return settle_for_tcp(conn);
	if (conn->sender)
		weft_pairing_plan(conn);
	return 0;
}

/* A WELCOME at home describes this end, since the sender may have missed all earlier ones. */
static void answer(const struct weft_conn *conn, const struct weft_caller *caller,
		   enum weft_handshake_kind kind, uint32_t count)
{
	struct weft_handshake answer;

	weft_handshake_init(&answer, kind, &conn->mending.expected.secret,
			    caller->greeting.kind == WEFT_HS_CONNECT ? conn->device : NULL);
	answer.doors = conn->mending.doors;
	answer.epoch = caller->greeting.epoch;
	answer.count = count;
	/* If the peer has gone, the lane or the next dial says so. */
	weft_handshake_send(caller->fd, &answer);
}

static bool answer_and_close(const struct weft_conn *conn, const struct weft_caller *caller,
			     enum weft_handshake_kind kind)
{
	answer(conn, caller, kind, 0);
	weft_socket_close(caller->fd);
	return true;
}

/* A receiver knocks first at the door whose address the sender came from. */
static void note_origin(struct weft_mending *mending, const struct weft_caller *caller)
{
	uint8_t ip[16];

	weft_addr_pack(&caller->from, ip);
	mending->door.port = 0;
	for (uint32_t i = 0; i < mending->peer.doors.count; i++)
		if (!memcmp(mending->peer.doors.at[i].ip, ip, sizeof(ip)))
			mending->door = mending->peer.doors.at[i];
}

/* An earlier try that was held up on its way must not replace a later one. */
static bool is_newer(const struct weft_path *path, const struct weft_caller *caller)
{
	return !path->epoch || (int32_t)(caller->greeting.epoch - path->epoch) > 0;
}

/* Nothing else writes to the new socket while the lock is held, so the WELCOME comes first. */
static bool take_home(struct weft_conn *conn, const struct weft_caller *caller)
{
	struct weft_path *home = conn->paths;

	if (!conn->mending.met && weft_conn_meet(conn, caller))
		return answer_and_close(conn, caller, WEFT_HS_REJECT_TRANSPORT);
	if (!is_newer(home, caller) ||
	    (!conn->rdma && !weft_grant_rewind(conn, caller->greeting.count)))
		return false;
	note_origin(&conn->mending, caller);
	if (!weft_home_replace(conn, caller))
		answer(conn, caller, WEFT_HS_ACCEPT, home->retired);
	return true;
}

/* A lane that cannot be made is never welcomed, so the sender carries on without it. */
static bool take_bulk(struct weft_conn *conn, const struct weft_caller *caller)
{
	unsigned number = caller->greeting.lane;
	struct weft_path *path = &conn->paths[number];

	if (number - WEFT_FIRST_WORKER_LANE >= conn->joinable || !is_newer(path, caller))
		return false;
	weft_path_fence(path);
	weft_path_close(path);
	path->state = WEFT_IDLE;
	path->tell_on = 0;
	*path->why = '\0';
	if (!weft_path_open_socket(path, caller, caller->greeting.epoch))
		answer(conn, caller, WEFT_HS_ACCEPT, path->retired);
	return true;
}

static bool hear_knock(struct weft_conn *conn, const struct weft_caller *caller)
{
	struct weft_path *home = conn->paths;

	if (weft_path_up(home) && home->epoch == caller->greeting.epoch)
		weft_path_fail(home, "at the peer, %s", caller->greeting.why);
	return answer_and_close(conn, caller, WEFT_HS_ACCEPT);
}

static bool greet(struct weft_conn *conn, const struct weft_caller *caller)
{
	const struct weft_handshake *greeting = &caller->greeting;
	bool known = !memcmp(&greeting->from, &conn->mending.peer_secret, sizeof(greeting->from));
	bool first = !conn->sender && !conn->mending.met && !conn->closed;

	if (first ? greeting->kind != WEFT_HS_CONNECT
		  : !known || (!conn->sender && !conn->mending.met))
		return false;
	if (conn->fault.err || conn->fault.settled) {
		weft_conn_settle(conn);
		weft_conn_stir(conn);
		weft_remains_tell(&conn->fault.ending, caller);
		return true;
	}
	if (conn->sender)
		return greeting->kind == WEFT_HS_PROBE && hear_knock(conn, caller);
	if (greeting->kind == WEFT_HS_CONNECT)
		return take_home(conn, caller);
	if (greeting->kind == WEFT_HS_JOIN)
		return take_bulk(conn, caller);
	return greeting->kind == WEFT_HS_TEST_ROUTE &&
	       answer_and_close(conn, caller, WEFT_HS_ACCEPT);
}

bool weft_conn_greet(struct weft_expected *expected, const struct weft_caller *caller)
{
	struct weft_conn *conn = WEFT_CONTAINER_OF(expected, struct weft_conn, mending.expected);
	bool taken;

	weft_conn_lock(conn);
	taken = greet(conn, caller);
	weft_conn_unlock(conn);
	return taken;
}
