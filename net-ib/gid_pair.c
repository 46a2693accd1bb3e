/*
 * Pairing one port's GIDs with another's. Addresses alone do not prove that a pair works, so the
 * pairs are ranked, and the sender says which of them a lane is to try. Both ends compute the same
 * ranking from the same two lists.
 */
#include <stdlib.h>
#include <string.h>

#include "net-ib/ib.h"

struct gid_pair {
	const struct weft_ib_gid *sender, *receiver;
	bool same_subnet;
};

struct gid_ranking {
	struct gid_pair pairs[WEFT_IB_GIDS * WEFT_IB_GIDS];
	unsigned count;
};

static enum weft_ib_gid_kind worse_kind(const struct gid_pair *pair)
{
	return WEFT_MAX(weft_ib_gid_kind_of(pair->sender), weft_ib_gid_kind_of(pair->receiver));
}

static bool can_pair(const struct weft_ib_gid *a, const struct weft_ib_gid *b, bool roce)
{
	if (!a->version || a->version != b->version)
		return false;
	if (!roce || (weft_ib_is_ipv4(a) && weft_ib_is_ipv4(b)))
		return true;
	return weft_ib_gid_kind_of(a) == weft_ib_gid_kind_of(b);
}

/* On InfiniBand the last two bytes of the prefix name the subnet; an FLID may come before them. */
static bool share_subnet(const struct weft_ib_gid *a, const struct weft_ib_gid *b, bool roce)
{
	unsigned bits = WEFT_MIN(a->prefix, b->prefix), max_bits = weft_ib_is_ipv4(a) ? 32 : 128;
	union weft_addr here, there;
	struct weft_subnet subnet;

	if (!roce)
		return !memcmp(a->raw + 6, b->raw + 6, 2);
	/* Every Ethernet link has the same link-local prefixes, so they say nothing. */
	if (weft_ib_gid_kind_of(a) >= WEFT_IB_IPV4_LINK_LOCAL)
		return false;
	weft_addr_unpack(&here, a->raw);
	weft_addr_unpack(&there, b->raw);
	subnet = weft_subnet_of(&here, WEFT_MIN(bits, max_bits));
	return weft_subnet_holds(&subnet, &there);
}

static int compare_pairs(const void *left, const void *right)
{
	const struct gid_pair *a = left, *b = right;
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
	if (a->sender != b->sender)
		return (int)(a->sender - b->sender);
	return (int)(a->receiver - b->receiver);
}

static void rank_pairs(struct gid_ranking *ranking, const struct weft_ib_gid *senders,
		       const struct weft_ib_gid *receivers, uint8_t link_layer)
{
	bool roce = link_layer == IBV_LINK_LAYER_ETHERNET;

	ranking->count = 0;
	for (const struct weft_ib_gid *a = senders; a < senders + WEFT_IB_GIDS; a++)
		for (const struct weft_ib_gid *b = receivers; b < receivers + WEFT_IB_GIDS; b++)
			if (can_pair(a, b, roce))
				ranking->pairs[ranking->count++] =
					(struct gid_pair){ a, b, share_subnet(a, b, roce) };
	qsort(ranking->pairs, ranking->count, sizeof(struct gid_pair), compare_pairs);
}

void weft_ib_rail_get_address(struct weft_rail *rail, struct weft_rail_addr *own)
{
	struct weft_ib_rail *ep = weft_ib_rail_of(rail);
	struct weft_ib_rail_addr addr = { .link_layer = ep->link_layer };

	pthread_mutex_lock(&ep->lock);
	memcpy(addr.gids, ep->gids, sizeof(addr.gids));
	pthread_mutex_unlock(&ep->lock);
	memcpy(own, &addr, sizeof(addr));
}

static enum weft_affinity compare_rail_addrs(const struct weft_rail_addr *own,
					     const struct weft_rail_addr *peer, unsigned *pairs)
{
	struct weft_ib_rail_addr ours, theirs;
	struct gid_ranking ranking;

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

	return compare_rail_addrs(own, peer, &pairs);
}

unsigned weft_ib_count_gid_pairs(const struct weft_rail_addr *own,
				 const struct weft_rail_addr *peer)
{
	unsigned pairs;

	compare_rail_addrs(own, peer, &pairs);
	return pairs;
}

static int explain_no_pair(struct weft_ib_ep *ep)
{
	char own[160] = "", peer[160] = "";

	weft_ib_list_gids(ep->own.gids, own, sizeof(own));
	weft_ib_list_gids(ep->peer.gids, peer, sizeof(peer));
	return weft_ib_failed(
		ep, ENETUNREACH,
		"the ends share no address family and RoCE version: here %s, there "
		"%s. Give both an IPv4 address, and unset NCCL_IB_GID_INDEX and the like",
		own, peer);
}

static void log_choice(const struct weft_ib_ep *ep, const struct gid_pair *pair, bool is_best)
{
	static const char *const reasons[] = {
		[WEFT_IB_IPV4] = "both ends have IPv4",
		[WEFT_IB_IPV6] = "both ends have routable IPv6, and one has no IPv4 of its own",
		[WEFT_IB_IPV4_LINK_LOCAL] = "one end has only a link-local IPv4 address",
		[WEFT_IB_IPV6_LINK_LOCAL] =
			"the ends share only link-local addresses, which cross no router",
	};
	const char *setting = weft_ib_gid_setting(ep->rail->base.config);

	weft_info(WEFT_LOG_NET, "%s: GID %u %s to %s, RoCE v%u, MTU %u: %s%s%s",
		  ep->rail->base.name, ep->own_gid.index, weft_ib_format_gid(&ep->own_gid).text,
		  weft_ib_format_gid(&ep->peer_gid).text, ep->own_gid.version,
		  weft_ib_path_mtu_bytes(ep),
		  is_best ? reasons[worse_kind(pair)] : "likelier addresses did not work",
		  setting ? ", given " : "", setting ? setting : "");
}

int weft_ib_choose_gids(struct weft_ib_ep *ep)
{
	const struct weft_ib_ep_addr *sender = ep->sender ? &ep->own : &ep->peer;
	const struct weft_ib_ep_addr *receiver = ep->sender ? &ep->peer : &ep->own;
	struct gid_ranking ranking;
	const struct gid_pair *pair;

	rank_pairs(&ranking, sender->gids, receiver->gids, ep->own.link_layer);
	if (!ranking.count)
		return explain_no_pair(ep);
	pair = &ranking.pairs[sender->address_pair % ranking.count];
	ep->own_gid = *(ep->sender ? pair->sender : pair->receiver);
	ep->peer_gid = *(ep->sender ? pair->receiver : pair->sender);
	weft_ib_use_gid(ep, true);
	if (ep->own.link_layer == IBV_LINK_LAYER_ETHERNET && !weft_ib_is_flusher(ep))
		log_choice(ep, pair, pair == ranking.pairs);
	return 0;
}

/*
 * Within an InfiniBand subnet the LID is enough, unless a port requires a GRH, as some virtual
 * functions do. Another subnet is reached by the peer's FLID, if it has one.
 */
struct ibv_ah_attr weft_ib_ah_attr(const struct weft_ib_ep *ep)
{
	bool roce = ep->own.link_layer == IBV_LINK_LAYER_ETHERNET;
	bool routed = !roce && !share_subnet(&ep->own_gid, &ep->peer_gid, false);
	uint16_t flid = routed ? weft_ib_flid_of(&ep->peer_gid) : 0;
	struct ibv_ah_attr ah_attr = {
		.grh = { .sgid_index = ep->own_gid.index,
			 .flow_label = roce ? ep->own.flow_label : 0,
			 .hop_limit = 255,
			 .traffic_class = ep->own.traffic_class },
		.dlid = flid ? flid : ep->peer.lid,
		.sl = ep->own.service_level,
		.is_global = roce || routed || ep->own.needs_grh || ep->peer.needs_grh,
		.port_num = ep->rail->port,
	};

	memcpy(ah_attr.grh.dgid.raw, ep->peer_gid.raw, sizeof(ah_attr.grh.dgid.raw));
	return ah_attr;
}
