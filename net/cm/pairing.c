#include "net/cm/pairing.h"

static enum weft_affinity affinity(const struct weft_conn *conn, unsigned rail, unsigned peer_rail)
{
	struct weft_rail *own = conn->device->rails[rail];
	const struct weft_rail_ops *ops = own->transport->rail_ops;
	struct weft_rail_addr addr = { 0 };

	ops->get_address(own, &addr);
	return ops->affinity(&addr, &conn->peer.handshake.ports[peer_rail].addr);
}

bool weft_pairing_is_possible(const struct weft_conn *conn)
{
	const struct weft_transport *transport = conn->device->rails[0]->transport;
	const struct weft_handshake *peer = &conn->peer.handshake;

	if (!transport->one_sided || peer->device_transport != transport->bit)
		return false;
	for (unsigned rail = 0; rail < (unsigned)conn->device->usable_rails; rail++)
		for (unsigned peer_rail = 0; peer_rail < peer->port_count; peer_rail++)
			if (affinity(conn, rail, peer_rail) != WEFT_UNREACHABLE)
				return true;
	return false;
}

/* Each rail of the end that has more rails gets as many lanes as our rails ask for. */
static unsigned lanes_wanted(const struct weft_conn *conn)
{
	const struct weft_device *device = conn->device;
	unsigned rails = WEFT_MAX((unsigned)device->rail_count, conn->peer.handshake.rails),
		 each = 1;

	for (int i = 0; i < device->rail_count; i++)
		each = WEFT_MAX(each, (unsigned)device->rails[i]->lanes);
	return rails * WEFT_MIN(each, WEFT_MAX_STRIPE / rails);
}

/*
 * Find the peer's rail that ours most likely reaches. Among equals, take the one of fewest lanes.
 */
static enum weft_affinity best_peer_rail(const struct weft_conn *conn, unsigned rail,
					 const unsigned *lane_counts, unsigned *best)
{
	enum weft_affinity highest = WEFT_UNREACHABLE;

	*best = 0;
	for (unsigned i = 0; i < conn->peer.handshake.rails; i++) {
		enum weft_affinity level = affinity(conn, rail, i);

		if (level > highest || (level == highest && lane_counts[i] < lane_counts[*best])) {
			highest = level;
			*best = i;
		}
	}
	return highest;
}

/*
 * Our rails take the lanes in turn, and the likeliest pairs are assigned first. A less likely pair
 * is then wanted only to put an idle rail of the peer to work. Where each rail is a network of its
 * own, any other such pair would lead nowhere.
 */
uint64_t weft_pairing_assign_primaries(struct weft_conn *conn)
{
	unsigned lane_counts[WEFT_MAX_RAILS] = { 0 }, wanted = lanes_wanted(conn);
	uint64_t primaries = 0;

	for (int level = WEFT_SAME_SUBNET; level > WEFT_UNREACHABLE; level--) {
		bool only_idle_rails = primaries != 0;

		for (unsigned i = 0; i < wanted; i++) {
			struct weft_lane *lane = &conn->lanes[WEFT_FIRST_PRIMARY_LANE + i];
			unsigned rail = i % (unsigned)conn->device->rail_count, peer_rail;

			if (primaries & weft_lane_bit(lane) ||
			    (int)best_peer_rail(conn, rail, lane_counts, &peer_rail) != level ||
			    (only_idle_rails && lane_counts[peer_rail]))
				continue;
			lane->rail_index = (uint8_t)rail;
			lane->peer_rail_index = (uint8_t)peer_rail;
			primaries |= weft_lane_bit(lane);
			lane_counts[peer_rail]++;
		}
	}
	return primaries;
}

unsigned weft_pairing_next_peer_rail(const struct weft_lane *lane)
{
	const struct weft_conn *conn = lane->conn;
	enum weft_affinity level = affinity(conn, lane->rail_index, lane->peer_rail_index);

	for (unsigned i = 1; i < conn->peer.handshake.rails; i++) {
		unsigned other = (lane->peer_rail_index + i) % conn->peer.handshake.rails;

		if (affinity(conn, lane->rail_index, other) >= level)
			return other;
	}
	return lane->peer_rail_index;
}

unsigned weft_pairing_count_peer_rails(const struct weft_lane *lane)
{
	enum weft_affinity level = affinity(lane->conn, lane->rail_index, lane->peer_rail_index);
	unsigned count = 0;

	for (unsigned i = 0; i < lane->conn->peer.handshake.rails; i++)
		if (affinity(lane->conn, lane->rail_index, i) >= level)
			count++;
	return WEFT_MAX(count, 1);
}

unsigned weft_pairing_count_address_pairs(const struct weft_lane *lane)
{
	const struct weft_handshake_port *peer =
		&lane->conn->peer.handshake.ports[lane->peer_rail_index];
	struct weft_rail *own = lane->conn->device->rails[lane->rail_index];
	const struct weft_rail_ops *ops = own->transport->rail_ops;
	struct weft_rail_addr addr = { 0 };
	unsigned count;

	if (!ops->count_address_pairs)
		return 1;
	ops->get_address(own, &addr);
	count = ops->count_address_pairs(&addr, &peer->addr);
	return WEFT_MAX(count, 1);
}

/*
 * Score a pair of ports for the backup lane, with 0 for no use at all. Affinity counts most. Next,
 * a pair is better for each of the devices' own ports that it keeps, since those are near the GPUs.
 * But if a primary lane fell silent, either of its ports may be at fault, and keeping one is worse.
 * Last, low indices are better, because fallback ports are listed nearest first.
 */
static unsigned backup_score(const struct weft_conn *conn, uint64_t primaries, unsigned rail,
			     unsigned peer_rail)
{
	enum weft_affinity level = affinity(conn, rail, peer_rail);
	unsigned own_ports = 0, rank;
	const struct weft_lane *lane;
	bool silent = false;

	WEFT_FOR_EACH_LANE(lane, conn, primaries) {
		if (lane->rail_index == rail && lane->peer_rail_index == peer_rail)
			return 0;
		if (lane->history.stalled)
			silent = true;
	}
	if (level == WEFT_UNREACHABLE || conn->device->rails[rail]->down)
		return 0;
	if ((int)rail < conn->device->rail_count)
		own_ports++;
	if (peer_rail < conn->peer.handshake.rails)
		own_ports++;
	rank = level * 3 + (silent ? 2 - own_ports : own_ports);
	return (rank + 1) * 2 * WEFT_MAX_USABLE_RAILS - rail - peer_rail;
}

bool weft_pairing_best_backup(const struct weft_conn *conn, uint64_t primaries,
			      const uint32_t *tried, unsigned *rail, unsigned *peer_rail)
{
	unsigned best = 0;

	for (unsigned i = 0; i < (unsigned)conn->device->usable_rails; i++) {
		for (unsigned j = 0; j < conn->peer.handshake.port_count; j++) {
			unsigned score =
				tried[i] & WEFT_BIT(j) ? 0 : backup_score(conn, primaries, i, j);

			if (score > best) {
				best = score;
				*rail = i;
				*peer_rail = j;
			}
		}
	}
	return best > 0;
}
