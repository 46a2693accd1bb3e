#include "net/scope.h"

#include <stdio.h>
#include <stdlib.h>

static pthread_mutex_t scopes_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, weft_scope) scopes;

int weft_scope_open(enum weft_view view, int traffic_class, struct weft_scope **out)
{
	struct weft_scope *scope = calloc(1, sizeof(*scope));

	if (!scope)
		return weft_fail(ENOMEM, "cannot allocate a context");
	pthread_mutex_init(&scope->lock, NULL);
	TAILQ_INIT(&scope->pendings);
	scope->view = view;
	scope->traffic_class = traffic_class;
	pthread_mutex_lock(&scopes_lock);
	LIST_INSERT_HEAD(&scopes, scope, link);
	pthread_mutex_unlock(&scopes_lock);
	*out = scope;
	return 0;
}

bool weft_scope_close(struct weft_scope *scope)
{
	struct weft_scope *known;

	pthread_mutex_lock(&scopes_lock);
	LIST_FOREACH(known, &scopes, link)
		if (known == scope)
			break;
	if (known)
		LIST_REMOVE(known, link);
	pthread_mutex_unlock(&scopes_lock);
	if (!known)
		return false;
	while (!LIST_EMPTY(&scope->listens))
		weft_listen_close(LIST_FIRST(&scope->listens));
	weft_pending_drop_all(scope);
	pthread_mutex_destroy(&scope->lock);
	free(scope);
	return true;
}

void weft_conn_meet(struct weft_conn *conn, const struct weft_caller *peer)
{
	const struct weft_greeting *greeting = &peer->greeting;
	union weft_addr addr = peer->from;

	conn->peer_rails = conn->peer_doors[0].count = 1;
	weft_addr_pack(&addr, conn->peer_doors[0].at[0].ip);
	conn->peer_doors[0].at[0].port = weft_addr_port(&addr);
	weft_addr_set_port(&addr, 0);
	snprintf(conn->peer, sizeof(conn->peer), "%s (pid %u, %s, device %s)", greeting->host,
		 greeting->pid, weft_addr_format(&addr).text, greeting->device);
}

int weft_conn_aim(struct weft_conn *conn, const struct weft_greeting *peer)
{
	int waiting = 0;

	conn->width = 0;
	for (unsigned i = peer->offer_count; i; i--) {
		struct weft_path *path = &conn->paths[i];
		int err;

		if (!weft_path_up(path))
			continue;
		err = path->lane->transport->connect(path->lane, &peer->offers[i - 1].endpoint);
		if (err && err != -EAGAIN)
			return weft_refuse(ENOTCONN, "cannot connect %s to %s: %s",
					   conn->device->name, conn->peer, path->lane->why);
		waiting = waiting ? waiting : err;
		path->peer_rail = (uint8_t)peer->offers[i - 1].rail;
		conn->lead = path;
		conn->width++;
	}
	if (!conn->width)
		return weft_refuse(ENOTCONN, "%s has no lane to %s", conn->device->name,
				   conn->peer);
	conn->placed = true;
	conn->paced = conn->width > 1;
	conn->lone = conn->width == 1 && !conn->fault.err ? conn->lead->lane : NULL;
	return waiting;
}

int weft_conn_use_tcp(struct weft_conn *conn, const struct weft_greeting *peer, unsigned bulk_lanes)
{
	const struct weft_rail *home = conn->device->home;

	if (!(home->config->transports & peer->transports & WEFT_TCP))
		return weft_refuse(ENOTCONN,
				   "%s shares no transport with %s: only one end has RDMA, and "
				   "WEFT_TRANSPORTS %s forbids tcp. Compare `weft info` on both",
				   conn->device->name, conn->peer,
				   peer->transports & WEFT_TCP ? "here" : "there");
	if (conn->device->rails[0] != home)
		weft_warn("%s has no RDMA, so this connection uses TCP on %s instead of %s. Run "
			  "`weft info` there to see why; WEFT_TRANSPORTS=ib makes this an error",
			  conn->peer, home->name, conn->device->name);
	conn->joinable = bulk_lanes;
	conn->width = WEFT_MAX(bulk_lanes, 1);
	return 0;
}
