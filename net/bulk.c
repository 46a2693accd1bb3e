/*
 * Bulk lanes: further sockets, each driven by a copy thread. Most connections of a large job never
 * carry a large message, so these are dialled on first use, while the home lane does the work.
 */
#include "base/socket.h"
#include "net/conn.h"

static bool on_subnet(const struct weft_rail *rail, const struct weft_doors *doors)
{
	union weft_addr addr;

	weft_addr_unpack(&addr, doors->at[0].ip);
	for (int i = 0; i < rail->subnet_count; i++)
		if (weft_subnet_holds(&rail->subnets[i], &addr))
			return true;
	return false;
}

/* The turn-th lane takes each end's rails in turn, but prefers a pair that shares a subnet. */
static struct weft_route choose_route(const struct weft_conn *conn, unsigned turn)
{
	const struct weft_device *device = conn->device;
	bool tcp = device->rails[0] == device->home;
	unsigned rails = tcp ? (unsigned)device->rail_count : 1, peers = conn->peer_rails;
	struct weft_rail *const *own = tcp ? device->rails : &device->home;
	struct weft_route route = { own[turn % rails], false, conn->peer_doors[turn % peers] };

	for (unsigned i = 0; i < rails * peers; i++) {
		struct weft_rail *rail = own[(turn + i / peers) % rails];
		const struct weft_doors *doors = &conn->peer_doors[(turn + i) % peers];

		if (on_subnet(rail, doors)) {
			route = (struct weft_route){ rail, false, *doors };
			break;
		}
	}
	for (unsigned i = 0; i < rails; i++)
		route.pinned |= own[i] != route.rail && on_subnet(own[i], &route.doors);
	return route;
}

static void start_dial(struct weft_conn *conn, unsigned index)
{
	struct weft_path *path = &conn->paths[index];
	struct weft_route route = choose_route(conn, index - 1);
	struct weft_greeting join;

	weft_greeting_init(&join, WEFT_JOIN, &conn->joins.secret, conn->device);
	join.lane = (uint8_t)index;
	join.epoch = path->epoch;
	weft_dial_start(&route, &join, &conn->task, &path->dial);
}

static void finish_dial(struct weft_conn *conn, unsigned index)
{
	struct weft_path *path = &conn->paths[index];
	char why[WEFT_WHY_BYTES];
	struct weft_caller answer;
	int err = weft_dial_result(path->dial, &answer, why);

	if (err == -EAGAIN)
		return;
	weft_dial_end(path->dial);
	path->dial = NULL;
	if (err == -EMFILE)
		weft_warn("no bulk lane %u to %s, so large messages will be slower: %s", index,
			  conn->peer, why);
	else if (err)
		weft_info(WEFT_LOG_NET, "no bulk lane %u to %s: %s", index, conn->peer, why);
	else if (answer.greeting.kind != WEFT_WELCOME || conn->fault.settled)
		weft_socket_close(answer.fd);
	else
		weft_conn_open_socket(conn, index, &answer);
}

void weft_bulk_dial(struct weft_conn *conn)
{
	int state = atomic_load(&conn->bulk);
	bool dialling = false;

	if (state != WEFT_BULK_WANTED && state != WEFT_BULK_DIALLING)
		return;
	weft_conn_lock(conn);
	for (unsigned i = 1; i <= conn->joinable; i++) {
		if (state == WEFT_BULK_WANTED)
			start_dial(conn, i);
		if (conn->paths[i].dial)
			finish_dial(conn, i);
		dialling |= conn->paths[i].dial != NULL;
	}
	atomic_store(&conn->bulk, dialling ? WEFT_BULK_DIALLING : WEFT_BULK_MADE);
	weft_conn_unlock(conn);
}

bool weft_bulk_greet(struct weft_expected *expected, const struct weft_caller *caller)
{
	struct weft_conn *conn = WEFT_OWNER(expected, struct weft_conn, joins);
	unsigned index = caller->greeting.lane;
	struct weft_greeting welcome;
	bool taken;

	weft_greeting_init(&welcome, WEFT_WELCOME, &expected->secret, conn->device);
	weft_conn_lock(conn);
	taken = index && index <= conn->joinable && !conn->paths[index].lane &&
		caller->greeting.epoch == conn->paths[index].epoch && !conn->fault.settled;
	/* A lane that cannot be made is never welcomed, so the sender carries on without it. */
	if (taken && !weft_conn_open_socket(conn, index, caller))
		weft_greeting_send(caller->fd, &welcome);
	weft_conn_unlock(conn);
	return taken;
}
