/*
 * Bulk lanes: further sockets, each driven by a copy thread. Most connections of a large job never
 * carry a large message, so these are dialled on first use, while the home lane does the work.
 */
#include "base/socket.h"
#include "base/text.h"
#include "net/conn.h"

static bool on_subnet(const struct weft_rail *rail, const struct weft_listen_addr *door)
{
	union weft_addr addr;

	weft_addr_unpack(&addr, door->ip);
	return weft_subnet_with(rail, &addr);
}

static void list_doors(const struct weft_listen_addrs *all, unsigned net,
		       struct weft_listen_addrs *doors)
{
	doors->count = 0;
	for (uint32_t i = 0; i < all->count; i++)
		if (all->at[i].net == net)
			doors->at[doors->count++] = all->at[i];
}

/* The turn-th lane takes each end's interfaces in turn, but prefers a pair that shares a subnet. */
static void spread(const struct weft_conn *conn, unsigned turn, struct weft_route *route)
{
	const struct weft_handshake *peer = &conn->mending.peer;
	unsigned nets = (unsigned)WEFT_MAX(conn->device->own_tcp_rails, 1),
		 peers = WEFT_MAX(peer->tcp_rails, 1u);

	route->pinned = true;
	for (unsigned i = 0; i < nets * peers; i++) {
		route->net = (turn + i / peers) % nets;
		list_doors(&peer->doors, (turn + i) % peers, &route->doors);
		if (route->doors.count &&
		    on_subnet(conn->device->tcp_rails[route->net], route->doors.at))
			return;
	}
	route->net = turn % nets;
	list_doors(&peer->doors, turn % peers, &route->doors);
}

/* Bulk lanes go the home lane's way, unless there is a fused device to spread them over. */
static void start_dial(struct weft_path *path, uint64_t now)
{
	struct weft_conn *conn = path->conn;
	const struct weft_mending *mending = &conn->mending;
	struct weft_route route = { .device = conn->device,
				    .net = mending->net,
				    .pinned = mending->net != 0,
				    .stagger = weft_conn_stall_ns(conn) / 4,
				    .mss = mending->mss,
				    .doors = { 1, { mending->door } } };
	struct weft_handshake join;

	if (mending->fused_tcp && !mending->detour)
		spread(conn, weft_path_number(path) - WEFT_FIRST_WORKER_LANE, &route);
	weft_conn_greeting(conn, WEFT_HS_JOIN, &join);
	join.lane = (uint8_t)weft_path_number(path);
	path->dial = weft_dial_start(&route, &join, &conn->mending.bell);
	if (!path->dial)
		weft_path_miss(path, now);
}

/* Until it is welcomed a lane has no piece, and so needs no fence: the next JOIN replaces it. */
static void finish_dial(struct weft_path *path, uint64_t now)
{
	struct weft_conn *conn = path->conn;
	struct weft_caller answer;
	int err = weft_dial_result(path->dial, &answer, path->why);

	if (err == -EAGAIN)
		return;
	weft_dial_end(&path->dial);
	if (!err &&
	    (answer.greeting.kind != WEFT_HS_ACCEPT || answer.greeting.count != path->retired)) {
		weft_socket_close(answer.fd);
		weft_text_copy(path->why, sizeof(path->why), "the peer declined it");
	} else if (!err && !weft_path_open_socket(path, &answer, answer.greeting.epoch)) {
		weft_conn_stir(conn);
		return;
	}
	if (!path->record.misses)
		weft_log(err == -EMFILE ? WEFT_WARN : WEFT_INFO,
			 err == -EMFILE ? WEFT_LOG_ALL : WEFT_LOG_NET, 0,
			 "no bulk lane %u to %s for now, so large messages will be slower: %s",
			 weft_path_number(path) - WEFT_FIRST_WORKER_LANE + 1, conn->peer,
			 path->why);
	weft_path_miss(path, now);
}

/* A fused device's lanes are damped like ports; the others have no port of their own to flap. */
void weft_bulk_mend(struct weft_conn *conn, uint64_t now)
{
	bool wanted =
		conn->mending.bulk_wanted && conn->lead == conn->paths && weft_path_up(conn->paths);
	struct weft_path *path;

	WEFT_EACH_PATH(path, conn, (WEFT_LANE_BIT(conn->joinable) - 1) << WEFT_FIRST_WORKER_LANE) {
		if (!wanted)
			weft_dial_end(&path->dial);
		if (path->dial)
			finish_dial(path, now);
		if (wanted && !path->dial && path->state == WEFT_IDLE &&
		    weft_path_due(path, !conn->mending.fused_tcp && !path->record.misses, now))
			start_dial(path, now);
	}
}
