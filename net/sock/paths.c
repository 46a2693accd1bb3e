#include "net/sock/paths.h"

#include <string.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/host/routes.h"
#include "net/sock/local.h"
#include "net/sock/remote.h"

/* A link-local address may be on any link, and each try takes an entry of the neighbour table. */
#define MAX_LINK_LOCAL_PATHS 16
#define REMEMBERED_PATHS 16384
/*
 * A rejection that has been seen only once may have been brief, and must not hide an exit for long.
 */
#define UNCONFIRMED_REJECTION_NS (2500 * WEFT_MSEC)

/* What a path costs is the sum of what holds for it. */
enum {
	COST_OWN_GATEWAY = 1,
	COST_OTHER_INTERFACE = 2,
	COST_BY_ROUTING = 3,
	COST_LINK_LOCAL = 10,
	/*
	 * A socket that is bound to an interface hears only what arrives there. Unless arp_ignore
	 * is set, its neighbour on the subnet may attract the answers. A link-local address has no
	 * such rival.
	 */
	COST_NEEDS_BINDING = 20,
	COST_BESIDE_OWN =
		30, /* The device's own interface is on that subnet, and this is another. */
	COST_PEER_FALLBACK = 100,
	COST_NOT_KNOWN_TO_WORK = 100, /* It counts only beside COST_PEER_FALLBACK. */
	COST_OTHER_GATEWAY = 300,
	COST_UNLIKELY_LINK = 400,
	COST_MUTE = 1000,
	COST_LEADS_HERE = 2000,
};

/* A cache in which a path has one place. Forgetting a path only costs the next dial some time. */
static struct remembered_path {
	uint32_t check;
	uint16_t mss, health;
	uint64_t rtt;
	/* When it was found to reject, until it is found so again; or 0. */
	uint64_t unconfirmed_since;
} memory[REMEMBERED_PATHS];

static uint64_t key_of(const struct weft_path *path)
{
	uint8_t ips[2][16] = { 0 };

	weft_addr_pack(&path->peer, ips[0]);
	if (path->source.any.sa_family)
		weft_addr_pack(&path->source, ips[1]);
	return weft_hash(path->ifindex + 1, ips, sizeof(ips));
}

static struct remembered_path *find_remembered(const struct weft_path *path)
{
	uint64_t key = key_of(path);
	struct remembered_path *entry = &memory[key % REMEMBERED_PATHS];

	return entry->check == (uint32_t)(key >> 32) ? entry : NULL;
}

static struct remembered_path *replace_entry(const struct weft_path *path,
					     enum weft_path_health health)
{
	uint64_t key = key_of(path);
	struct remembered_path *entry = &memory[key % REMEMBERED_PATHS];

	*entry = (struct remembered_path){ .check = (uint32_t)(key >> 32),
					   .rtt = find_remembered(path) ? entry->rtt : 0,
					   .health = (uint16_t)health };
	return entry;
}

void weft_path_remember(const struct weft_path *path, enum weft_path_health health)
{
	replace_entry(path, health)->mss = (uint16_t)(health == WEFT_PATH_WORKS ? path->mss : 0);
}

void weft_path_remember_rtt(const struct weft_path *path, uint64_t rtt)
{
	struct remembered_path *entry = find_remembered(path);

	(entry ? entry : replace_entry(path, WEFT_PATH_UNKNOWN))->rtt = rtt;
}

bool weft_path_would_confirm_rejection(const struct weft_path *path, uint64_t refused_at)
{
	const struct remembered_path *entry = find_remembered(path);

	return entry && entry->unconfirmed_since &&
	       refused_at >= entry->unconfirmed_since + WEFT_REFUSED_NS;
}

void weft_path_remember_rejection(const struct weft_path *path, uint64_t refused_at)
{
	struct remembered_path *entry = find_remembered(path);

	if (!entry || entry->health != WEFT_PATH_REJECTS)
		replace_entry(path, WEFT_PATH_REJECTS)->unconfirmed_since = refused_at;
	else if (weft_path_would_confirm_rejection(path, refused_at))
		entry->unconfirmed_since = 0;
}

static void recall(struct weft_candidate *candidate)
{
	const struct remembered_path *entry = find_remembered(&candidate->path);

	candidate->rtt = entry ? entry->rtt : 0;
	if (!entry || (entry->unconfirmed_since &&
		       weft_now() - entry->unconfirmed_since > UNCONFIRMED_REJECTION_NS))
		return;
	candidate->health = entry->health;
	candidate->path.mss = entry->mss;
}

static bool is_own(const struct weft_path_query *query, const char *name)
{
	for (int i = 0; query->device && i < query->device->tcp_rail_count; i++)
		if (!strcmp(query->device->tcp_rails[i]->name, name))
			return query->scope != WEFT_OWN_PATHS || query->tcp_rail == WEFT_ANY_RAIL ||
			       query->tcp_rail == i;
	return false;
}

static bool has_gateway_route(const union weft_addr *source, unsigned ifindex,
			      const union weft_addr *peer)
{
	const struct weft_route_query query = { .to = peer, .from = source, .ifindex = ifindex };
	struct weft_route route;

	return weft_route_get(query, &route) && route.has_gateway && route.ifindex == ifindex;
}

static bool may_use_gateway(const struct weft_host_addr *own, const union weft_addr *peer)
{
	return own->routed && own->subnet.addr.any.sa_family == peer->any.sa_family &&
	       !weft_addr_is_link_local(peer) && !weft_local_has(peer);
}

static bool own_interface_reaches(const struct weft_path_query *query, const union weft_addr *peer)
{
	WEFT_FOR_EACH_HOST_ADDR(own, weft_local_addrs())
		if (own->permitted && is_own(query, own->name) &&
		    (weft_subnet_holds(&own->subnet, peer) ||
		     (may_use_gateway(own, peer) &&
		      has_gateway_route(&own->subnet.addr, own->ifindex, peer))))
			return true;
	return false;
}

/* Leaving by another interface is a detour only if our own could reach that address. */
bool weft_path_is_detour(const struct weft_path_query *query, const union weft_addr *peer,
			 const struct weft_rail *rail)
{
	const struct weft_listen_addr *listed = weft_listen_addrs_find(&query->addrs, peer);

	if (!listed || listed->tcp_rail == WEFT_NOT_OWN)
		return true;
	return !is_own(query, rail->name) && !weft_local_has(peer) &&
	       own_interface_reaches(query, peer);
}

/* Insert by cost, behind those that cost the same. The dearest falls off a full list. */
static void insert(struct weft_candidates *list, const struct weft_candidate *candidate)
{
	unsigned at = list->count;

	if (list->count == WEFT_MAX_PATHS)
		list->incomplete = true;
	else
		list->count++;
	for (; at && list->at[at - 1].cost > candidate->cost; at--)
		if (at < WEFT_MAX_PATHS)
			list->at[at] = list->at[at - 1];
	if (at < WEFT_MAX_PATHS)
		list->at[at] = *candidate;
}

/* What the paths to one of the peer's addresses have in common. */
struct destination {
	union weft_addr addr;
	bool own, essential, on_this_host;
};

static void add_path(struct weft_candidates *list, const struct destination *to,
		     const struct weft_host_addr *from, int cost)
{
	struct weft_candidate candidate = { .path.peer = to->addr, .cost = cost };
	bool link_local = weft_addr_is_link_local(&to->addr);

	if (from) {
		candidate.path.source = from->subnet.addr;
		candidate.path.ifindex = from->ifindex;
		candidate.path.by_gateway = !weft_subnet_holds(&from->subnet, &to->addr);
		candidate.link_down = from->down && !to->on_this_host;
	}
	if (link_local && from)
		candidate.path.peer.v6.sin6_scope_id = from->ifindex;
	candidate.leads_here = !to->on_this_host && !link_local && weft_local_has(&to->addr);
	recall(&candidate);
	candidate.leads_to_peer =
		!candidate.leads_here &&
		(to->on_this_host || candidate.health == WEFT_PATH_WORKS ||
		 (!link_local && (to->essential || (from && !candidate.path.by_gateway))));
	if (!to->own)
		candidate.cost +=
			COST_PEER_FALLBACK +
			(candidate.health == WEFT_PATH_WORKS ? 0 : COST_NOT_KNOWN_TO_WORK);
	if (candidate.health == WEFT_PATH_MUTE)
		candidate.cost += COST_MUTE;
	if (candidate.leads_here)
		candidate.cost += COST_LEADS_HERE;
	insert(list, &candidate);
}

/* Every link has this subnet. An address that is ours too belongs to that link only on one host. */
static void add_link_local_paths(const struct weft_path_query *query, const struct destination *to,
				 struct weft_candidates *list, unsigned *budget)
{
	WEFT_FOR_EACH_HOST_ADDR(from, weft_local_addrs()) {
		bool own = is_own(query, from->name);
		bool likely = own && to->own;

		if (!from->permitted || !weft_subnet_holds(&from->subnet, &to->addr) ||
		    weft_addr_same_ip(&from->subnet.addr, &to->addr) != to->on_this_host ||
		    (query->scope == WEFT_OWN_PATHS && !own))
			continue;
		if (!likely && !*budget) {
			list->incomplete = true;
			return;
		}
		if (!likely)
			--*budget;
		add_path(list, to, from, likely ? COST_LINK_LOCAL : COST_UNLIKELY_LINK);
	}
}

static bool needs_binding(const struct weft_host_addr *from, const union weft_addr *to)
{
	const struct weft_path path = { *to, from->subnet.addr, from->ifindex, false, 0 };
	struct weft_egress egress;

	WEFT_FOR_EACH_HOST_ADDR(other, weft_local_addrs())
		if (other->ifindex != from->ifindex && weft_subnet_holds(&other->subnet, to))
			return !weft_path_resolve(&path, &egress) && egress.needs_binding;
	return false;
}

static int cost_beside_own(const struct weft_path_query *query, const union weft_addr *to)
{
	WEFT_FOR_EACH_HOST_ADDR(from, weft_local_addrs())
		if (from->permitted && is_own(query, from->name) &&
		    weft_subnet_holds(&from->subnet, to))
			return COST_BESIDE_OWN;
	return 0;
}

static void add_paths(const struct weft_path_query *query, const struct destination *to,
		      struct weft_candidates *list)
{
	bool only_own = query->scope == WEFT_OWN_PATHS && !to->on_this_host &&
			own_interface_reaches(query, &to->addr);
	bool is_local = weft_local_has(&to->addr);
	int beside_own = is_local ? 0 : cost_beside_own(query, &to->addr);

	WEFT_FOR_EACH_HOST_ADDR(from, weft_local_addrs()) {
		bool own = is_own(query, from->name);

		if (!from->permitted || (only_own && !own))
			continue;
		/* A socket to this host needs only one try, and leaves by no interface. */
		if (is_local && weft_subnet_holds(&from->subnet, &to->addr) &&
		    (own || weft_addr_same_ip(&from->subnet.addr, &to->addr))) {
			add_path(list, to, from, 0);
			return;
		}
		if (is_local)
			continue;
		if (weft_subnet_holds(&from->subnet, &to->addr))
			add_path(list, to, from,
				 (own ? 0 : COST_OTHER_INTERFACE + beside_own) +
					 (needs_binding(from, &to->addr) ? COST_NEEDS_BINDING : 0));
		else if (may_use_gateway(from, &to->addr) && !from->down)
			add_path(list, to, from, own ? COST_OWN_GATEWAY : COST_OTHER_GATEWAY);
	}
	if (!only_own)
		add_path(list, to, NULL, COST_BY_ROUTING + beside_own);
}

static bool is_this_host(const struct weft_listen_addrs *addrs)
{
	union weft_addr addr;

	for (unsigned i = 0; i < addrs->count; i++) {
		weft_addr_unpack(&addr, addrs->at[i].ip);
		if (!weft_local_has(&addr))
			return false;
	}
	return true;
}

struct weft_candidate weft_path_to_located(const union weft_addr *addr, uint16_t port)
{
	struct weft_candidate candidate = { .path.peer = *addr, .cost = COST_PEER_FALLBACK };

	weft_addr_set_port(&candidate.path.peer, port);
	recall(&candidate);
	candidate.leads_to_peer = true;
	return candidate;
}

static bool is_in_scope(const struct weft_path_query *query, const struct weft_listen_addr *addr)
{
	if (query->scope != WEFT_OWN_PATHS)
		return query->scope == WEFT_ALL_PATHS;
	return addr->tcp_rail != WEFT_NOT_OWN &&
	       (query->peer_tcp_rail == WEFT_ANY_RAIL || addr->tcp_rail == query->peer_tcp_rail);
}

/* The path that has worked is stale once either end has lost its address. */
static void add_first(const struct weft_path_query *query, struct weft_candidates *list)
{
	struct weft_candidate first = { .path = query->first, .leads_to_peer = true, .cost = -1 };
	const union weft_addr *source = &first.path.source;

	if (!first.path.peer.any.sa_family ||
	    (query->scope != WEFT_ONE_PATH &&
	     ((source->any.sa_family && !weft_local_has(source)) ||
	      (!query->addrs.partial && !weft_listen_addrs_find(&query->addrs, &first.path.peer)))))
		return;
	recall(&first);
	first.path.mss = query->first.mss;
	insert(list, &first);
}

void weft_paths_list(const struct weft_path_query *query, struct weft_candidates *list)
{
	const struct weft_listen_addrs *addrs = &query->addrs;
	const struct weft_remote *remote = weft_remote_find(addrs->process);
	struct destination to = { .on_this_host =
					  (remote && remote->on_this_host) || is_this_host(addrs) };
	unsigned link_local_budget = MAX_LINK_LOCAL_PATHS;

	list->count = 0;
	list->incomplete = addrs->partial;
	add_first(query, list);
	if (query->scope == WEFT_ALL_PATHS && remote && remote->located.any.sa_family) {
		struct weft_candidate located = weft_path_to_located(&remote->located, addrs->port);

		insert(list, &located);
	}
	for (const struct weft_listen_addr *at = addrs->at; at < addrs->at + addrs->count; at++) {
		if (!is_in_scope(query, at))
			continue;
		weft_addr_unpack(&to.addr, at->ip);
		weft_addr_set_port(&to.addr, addrs->port);
		to.own = query->device && at->tcp_rail != WEFT_NOT_OWN;
		to.essential = at->essential;
		if (weft_addr_is_link_local(&to.addr))
			add_link_local_paths(query, &to, list, &link_local_budget);
		else
			add_paths(query, &to, list);
	}
}

/*
 * Where interfaces share a subnet, routing takes the first of them whatever the source is. But a
 * narrower route than the subnet's was put there on purpose, as between hosts that have no switch.
 */
static bool routing_is_deliberate(const struct weft_path *path)
{
	const struct weft_host_addr *own = weft_host_addrs_find(weft_local_addrs(), &path->source);
	const struct weft_route_query query = { &path->peer, &path->source, .wants_prefix = true };
	struct weft_route route;

	return !path->by_gateway && own && weft_route_get(query, &route) &&
	       route.prefix_bits > weft_subnet_bits(&own->subnet);
}

static bool link_is_down(unsigned ifindex)
{
	WEFT_FOR_EACH_HOST_ADDR(own, weft_local_addrs())
		if (own->ifindex == ifindex)
			return own->down;
	return false;
}

int weft_path_resolve(const struct weft_path *path, struct weft_egress *egress)
{
	const union weft_addr *source = path->source.any.sa_family ? &path->source : NULL;
	struct weft_route route;

	*egress = (struct weft_egress){ .source = path->source };
	if (weft_addr_is_link_local(&path->peer)) {
		egress->ifindex = path->peer.v6.sin6_scope_id;
	} else if (path->by_gateway && !has_gateway_route(source, path->ifindex, &path->peer)) {
		return -ENOLINK;
	} else if (!weft_local_has(&path->peer) &&
		   weft_route_get((struct weft_route_query){ .to = &path->peer, .from = source },
				  &route)) {
		egress->needs_binding = path->ifindex && route.ifindex != path->ifindex &&
					!routing_is_deliberate(path);
		egress->ifindex = egress->needs_binding ? path->ifindex : route.ifindex;
		if (!source)
			egress->source = route.source;
	}
	return egress->ifindex && link_is_down(egress->ifindex) ? -ENETDOWN : 0;
}
