#include "net/sock/remote.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/fork.h"
#include "net/dev/device.h"
#include "net/sock/thread.h"

#define MIN_SWEEP 256
#define PROBE_NS (2 * WEFT_SEC)
#define VOUCH_NS (2 * WEFT_SEC)

static struct remote_table {
	void *tree; /* A tsearch() tree, by the id with which a record starts. */
	TAILQ_HEAD(, weft_remote) all;
	size_t count, sweep_at;
	struct weft_task end_probes;
} table = { .all = TAILQ_HEAD_INITIALIZER(table.all) };

WEFT_IN_FORKED_CHILD(forget_remotes)
{
	table = (struct remote_table){ .all = TAILQ_HEAD_INITIALIZER(table.all) };
}

struct weft_remote *weft_remote_find(uint64_t process)
{
	struct weft_remote **found = tfind(&process, &table.tree, weft_compare_u64);

	return found ? *found : NULL;
}

/* The records of past jobs' processes are dropped whenever the table has doubled. */
static void sweep(uint64_t now)
{
	uint64_t keep = 2 * (uint64_t)weft_net_config()->retry_timeout * WEFT_SEC;

	for (struct weft_remote *remote = TAILQ_FIRST(&table.all), *next; remote; remote = next) {
		next = TAILQ_NEXT(remote, link);
		if (now - remote->used_at < keep ||
		    weft_remote_life_sign(remote->addrs.process, now, NULL) != WEFT_NO_SOCKET)
			continue;
		tdelete(remote, &table.tree, weft_compare_u64);
		TAILQ_REMOVE(&table.all, remote, link);
		table.count--;
		free(remote);
	}
	table.sweep_at = 2 * table.count;
}

struct weft_remote *weft_remote_get(uint64_t process)
{
	struct weft_remote *remote = weft_remote_find(process);

	if (!remote && process) {
		if (table.count >= WEFT_MAX(table.sweep_at, MIN_SWEEP))
			sweep(weft_now());
		remote = calloc(1, sizeof(*remote));
		if (remote)
			remote->addrs.process = process;
		if (!remote || !tsearch(remote, &table.tree, weft_compare_u64)) {
			free(remote);
			return NULL;
		}
		TAILQ_INSERT_TAIL(&table.all, remote, link);
		table.count++;
	}
	if (remote)
		remote->used_at = weft_now();
	return remote;
}

void weft_remotes_visit(bool (*visit)(struct weft_remote *remote, void *arg), void *arg)
{
	struct weft_remote *remote;

	TAILQ_FOREACH(remote, &table.all, link)
		if (!visit(remote, arg))
			return;
}

void weft_remote_learn(const struct weft_sock *sock, bool dialled)
{
	const struct weft_listen_addrs *told = &sock->handshake.addrs;
	struct weft_remote *remote = weft_remote_get(told->process);

	if (!remote)
		return;
	if (!remote->addrs.count || weft_listen_addrs_are_newer(told, &remote->addrs))
		remote->addrs = *told;
	/* Not every link is tried for such an address, so the right one must not be forgotten. */
	if (dialled && weft_addr_is_link_local(&sock->peer_addr))
		remote->located = sock->peer_addr;
	remote->on_this_host |= weft_addr_same_ip(&sock->own_addr, &sock->peer_addr);
	if (dialled)
		remote->reached = true;
	else
		remote->called_from = sock->peer_addr;
}

/* An address is the device's own if it was before, or if its interface was. */
static uint8_t tcp_rail_in(const struct weft_listen_addrs *old, const struct weft_listen_addr *addr)
{
	for (const struct weft_listen_addr *at = old->at; at < old->at + old->count; at++)
		if (at->tcp_rail != WEFT_NOT_OWN && (!memcmp(at->ip, addr->ip, sizeof(at->ip)) ||
						     (at->iface && at->iface == addr->iface)))
			return at->tcp_rail;
	return WEFT_NOT_OWN;
}

/*
 * A partial list may lack addresses that the other list has. So what the process has told replaces
 * the caller's list only if it is whole and no older, and is otherwise appended.
 */
void weft_remote_update_addrs(struct weft_listen_addrs *addrs)
{
	const struct weft_remote *remote = weft_remote_find(addrs->process);
	const struct weft_listen_addrs old = *addrs, *told = remote ? &remote->addrs : NULL;
	bool newer = told && weft_listen_addrs_are_newer(told, &old);

	if (!told || !told->count || weft_listen_addrs_are_newer(&old, told) ||
	    (!newer && !old.partial))
		return;
	addrs->port = told->port;
	addrs->partial = told->partial;
	addrs->count = 0;
	for (unsigned i = 0; told->partial && i < old.count; i++)
		if (old.at[i].tcp_rail != WEFT_NOT_OWN && addrs->count < WEFT_MAX_RAILS)
			addrs->at[addrs->count++] = old.at[i];
	for (unsigned i = 0; i < told->count && addrs->count < WEFT_MAX_LISTEN_ADDRS; i++) {
		union weft_addr addr;

		weft_addr_unpack(&addr, told->at[i].ip);
		if (weft_listen_addrs_find(addrs, &addr))
			continue;
		addrs->at[addrs->count] = told->at[i];
		addrs->at[addrs->count++].tcp_rail = tcp_rail_in(&old, &told->at[i]);
	}
}

static void probe_socket(int fd, void *unused)
{
	(void)unused;
	weft_socket_keep_alive_often(fd);
}

static void stop_probing_socket(int fd, void *unused)
{
	(void)unused;
	weft_socket_keep_alive(fd, false);
}

static void end_probes(struct weft_task *task)
{
	uint64_t now = weft_now(), next = 0;
	struct weft_remote *remote;

	TAILQ_FOREACH(remote, &table.all, link) {
		if (remote->probed_until > now) {
			next = next ? WEFT_MIN(next, remote->probed_until) : remote->probed_until;
		} else if (remote->probed_until) {
			weft_sockets_visit(remote->addrs.process, stop_probing_socket, NULL);
			remote->probed_until = 0;
		}
	}
	weft_task_wake_at(task, next);
}

void weft_remote_probe(uint64_t process)
{
	struct weft_remote *remote = weft_remote_get(process);

	if (!remote)
		return;
	remote->probed_until = weft_now() + PROBE_NS;
	weft_sockets_visit(process, probe_socket, NULL);
	if (!table.end_probes.loop)
		weft_task_init(&table.end_probes, weft_service_loop(), end_probes);
	if (!table.end_probes.due)
		weft_task_wake_at(&table.end_probes, remote->probed_until);
}

struct life_query {
	uint64_t age_ns;
	const union weft_addr *refusing;
	enum weft_life_sign best;
};

static void read_life_sign(int fd, void *arg)
{
	struct weft_acks acks = weft_socket_acks(fd);
	enum weft_life_sign sign = WEFT_SILENT_SOCKET;
	struct life_query *query = arg;
	union weft_addr peer = { 0 };

	if (!acks.established || getpeername(fd, &peer.any, &(socklen_t){ sizeof(peer) }))
		return;
	weft_addr_unmap(&peer);
	/* The kernel's age is in ticks, of up to 10 ms. */
	if ((acks.age_ms + UINT64_C(10)) * WEFT_MSEC < query->age_ns)
		sign = WEFT_ACKED_SOCKET;
	else if (query->refusing && weft_addr_same_ip(&peer, query->refusing))
		sign = WEFT_UNDECIDED_SOCKET;
	query->best = WEFT_MAX(query->best, sign);
}

enum weft_life_sign weft_remote_life_sign(uint64_t process, uint64_t since,
					  const union weft_addr *refusing)
{
	struct life_query query = { weft_now() - since, refusing, WEFT_NO_SOCKET };

	weft_sockets_visit(process, read_life_sign, &query);
	return query.best;
}

void weft_remote_vouch(uint64_t process)
{
	struct weft_remote *remote = weft_remote_get(process);

	if (remote)
		remote->vouched_until = weft_now() + VOUCH_NS;
}
