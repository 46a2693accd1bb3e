/*
 * Pairing one port's GIDs with another's. Addresses do not prove that a pair works, so the pairs
 * are ranked, and the sender says which one a lane is to try. Both ends compute the same ranking
 * from the same two lists.
 */
#include <stdlib.h>
#include <string.h>

#include "net-ib/ib.h"

struct pair {
	const struct weft_ib_gid *sender, *receiver;
	bool same_subnet;
};

struct ranking {
	struct pair pairs[WEFT_IB_GIDS * WEFT_IB_GIDS];
	unsigned count;
};

static enum weft_ib_gid_kind worse_kind(const struct pair *pair)
{
	return WEFT_MAX(weft_ib_kind_of(pair->sender), weft_ib_kind_of(pair->receiver));
}

static bool can_pair(const struct weft_ib_gid *a, const struct weft_ib_gid *b, bool roce)
{
	if (!a->version || a->version != b->version)
		return false;
	return !roce || (weft_ib_is_ipv4(a) && weft_ib_is_ipv4(b)) ||
	       weft_ib_kind_of(a) == weft_ib_kind_of(b);
}

/* On InfiniBand the last two bytes of the prefix name the subnet; an FLID may come before them. */
static bool share_subnet(const struct weft_ib_gid *a, const struct weft_ib_gid *b, bool roce)
{
	unsigned bits = WEFT_MIN(a->prefix, b->prefix), most = weft_ib_is_ipv4(a) ? 32 : 128;
	union weft_addr here, there;
	struct weft_subnet subnet;

	if (!roce)
		return !memcmp(a->raw + 6, b->raw + 6, 2);
	/* Every Ethernet link has the same link-local prefixes, so they say nothing. */
	if (weft_ib_kind_of(a) >= WEFT_IB_IPV4_LINK_LOCAL)
		return false;
	weft_addr_unpack(&here, a->raw);
	weft_addr_unpack(&there, b->raw);
	subnet = weft_subnet_of(&here, WEFT_MIN(bits, most));
	return weft_subnet_holds(&subnet, &there);
}

static int compare_pairs(const void *left, const void *right)
{
	const struct pair *a = left, *b = right;
	int local =
		(b->sender->local + b->receiver->local) - (a->sender->local + a->receiver->local);

	if (a->sender->version != b->sender->version)
		return b->sender->version - a->sender->version;
	if (local)
		return local;
	if (worse_kind(a) != worse_kind(b))
		return (int)worse_kind(a) - (int)worse_kind(b);
	if (a->same_subnet != b->same_subnet)
		return b->same_subnet - a->same_subnet;
	return (int)(a->sender != b->sender ? a->sender - b->sender : a->receiver - b->receiver);
}

static void rank_pairs(struct ranking *ranking, const struct weft_ib_gid *senders,
		       const struct weft_ib_gid *receivers, uint8_t link_layer)
{
	bool roce = link_layer == IBV_LINK_LAYER_ETHERNET;

	ranking->count = 0;
	for (const struct weft_ib_gid *a = senders; a < senders + WEFT_IB_GIDS; a++)
		for (const struct weft_ib_gid *b = receivers; b < receivers + WEFT_IB_GIDS; b++)
			if (can_pair(a, b, roce))
				ranking->pairs[ranking->count++] =
					(struct pair){ a, b, share_subnet(a, b, roce) };
	qsort(ranking->pairs, ranking->count, sizeof(struct pair), compare_pairs);
}

void weft_ib_locate(struct weft_rail *rail, struct weft_rail_addr *own)
{
	struct weft_ib_rail *ib = weft_ib_rail_of(rail);
	struct weft_ib_locator locator = { .link_layer = ib->link_layer };

	pthread_mutex_lock(&ib->lock);
	memcpy(locator.gids, ib->gids, sizeof(locator.gids));
	pthread_mutex_unlock(&ib->lock);
	memcpy(own, &locator, sizeof(locator));
}

static enum weft_affinity compare_locators(const struct weft_rail_addr *own,
					   const struct weft_rail_addr *peer, unsigned *pairs)
{
	struct weft_ib_locator ours, theirs;
	struct ranking ranking;

	memcpy(&ours, own, sizeof(ours));
	memcpy(&theirs, peer, sizeof(theirs));
	*pairs = 0;
	if (theirs.link_layer != ours.link_layer)
		return WEFT_UNREACHABLE;
	rank_pairs(&ranking, ours.gids, theirs.gids, ours.link_layer);
	*pairs = ranking.count;
	if (!ranking.count)
		return WEFT_UNLIKELY;
	return ranking.pairs->same_subnet ? WEFT_SAME_SUBNET : WEFT_ROUTED;
}

enum weft_affinity weft_ib_affinity(const struct weft_rail_addr *own,
				    const struct weft_rail_addr *peer)
{
	unsigned pairs;

	return compare_locators(own, peer, &pairs);
}

unsigned weft_ib_count_pairs(const struct weft_rail_addr *own, const struct weft_rail_addr *peer)
{
	unsigned pairs;

	compare_locators(own, peer, &pairs);
	return pairs;
}

static int explain_no_pair(struct weft_ib_lane *ib)
{
	char own[160] = "", peer[160] = "";

	weft_ib_list_gids(ib->own.gids, own, sizeof(own));
	weft_ib_list_gids(ib->peer.gids, peer, sizeof(peer));
	return weft_ib_failed(
		ib, ENETUNREACH,
		"the ends share no address family and RoCE version: here %s, there "
		"%s. Give both an IPv4 address, and unset NCCL_IB_GID_INDEX and the like",
		own, peer);
}

static void log_choice(const struct weft_ib_lane *ib, const struct pair *pair, bool is_best)
{
	static const char *const reasons[] = {
		[WEFT_IB_IPV4] = "both ends have IPv4",
		[WEFT_IB_IPV6] = "both ends have routable IPv6, and one has no IPv4 of its own",
		[WEFT_IB_IPV4_LINK_LOCAL] = "one end has only a link-local IPv4 address",
		[WEFT_IB_IPV6_LINK_LOCAL] =
			"the ends share only link-local addresses, which cross no router",
	};
	const char *setting = weft_ib_gid_setting(ib->rail->rail.config);

	weft_info(WEFT_LOG_NET, "%s: GID %u %s to %s, RoCE v%u, MTU %d: %s%s%s",
		  ib->rail->rail.name, ib->own_gid.index, weft_ib_format_gid(&ib->own_gid).text,
		  weft_ib_format_gid(&ib->peer_gid).text, ib->own_gid.version,
		  128 << WEFT_MIN(ib->own.mtu, ib->peer.mtu),
		  is_best ? reasons[worse_kind(pair)] : "likelier addresses did not work",
		  setting ? ", given " : "", setting ? setting : "");
}

int weft_ib_choose_gids(struct weft_ib_lane *ib)
{
	const struct weft_ib_endpoint *sender = ib->sender ? &ib->own : &ib->peer;
	const struct weft_ib_endpoint *receiver = ib->sender ? &ib->peer : &ib->own;
	struct ranking ranking;
	const struct pair *pair;

	rank_pairs(&ranking, sender->gids, receiver->gids, ib->own.link_layer);
	if (!ranking.count)
		return explain_no_pair(ib);
	pair = &ranking.pairs[sender->address_pair % ranking.count];
	ib->own_gid = *(ib->sender ? pair->sender : pair->receiver);
	ib->peer_gid = *(ib->sender ? pair->receiver : pair->sender);
	weft_ib_use_gid(ib, true);
	if (ib->own.link_layer == IBV_LINK_LAYER_ETHERNET && ib->lane.ops != &weft_ib_flusher)
		log_choice(ib, pair, pair == ranking.pairs);
	return 0;
}

/*
 * Within an InfiniBand subnet the LID is enough, unless a port requires a GRH, as some virtual
 * functions do. Another subnet is reached by the peer's FLID, if it has one.
 */
struct ibv_ah_attr weft_ib_route_to_peer(const struct weft_ib_lane *ib)
{
	bool roce = ib->own.link_layer == IBV_LINK_LAYER_ETHERNET;
	bool routed = !roce && !share_subnet(&ib->own_gid, &ib->peer_gid, false);
	uint16_t flid = routed ? weft_ib_flid_of(&ib->peer_gid) : 0;
	struct ibv_ah_attr route = {
		.grh = { .sgid_index = ib->own_gid.index,
			 .hop_limit = 255,
			 .traffic_class = ib->own.traffic_class },
		.dlid = flid ? flid : ib->peer.lid,
		.sl = ib->own.service_level,
		.is_global = roce || routed || ib->own.needs_grh || ib->peer.needs_grh,
		.port_num = ib->rail->port,
	};

	memcpy(route.grh.dgid.raw, ib->peer_gid.raw, sizeof(route.grh.dgid.raw));
	return route;
}
