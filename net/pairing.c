/* Which ports to try with which. Addresses only order the tries: they prove nothing. */
#include "net/conn.h"

static enum weft_affinity affinity(const struct weft_conn *conn, unsigned rail, unsigned peer_rail)
{
	struct weft_rail *own = conn->device->rails[rail];
	struct weft_rail_addr locator = { 0 };

	own->transport->rail_ops->get_address(own, &locator);
	return own->transport->rail_ops->affinity(&locator,
						  &conn->mending.peer.ports[peer_rail].locator);
}

bool weft_pairing_possible(const struct weft_conn *conn)
{
	const struct weft_transport *transport = conn->device->rails[0]->transport;
	const struct weft_handshake *peer = &conn->mending.peer;

	if (!transport->one_sided || peer->carrier != transport->bit)
		return false;
	for (unsigned i = 0; i < (unsigned)conn->device->usable_rails * peer->port_count; i++)
		if (affinity(conn, i / peer->port_count, i % peer->port_count) != WEFT_UNREACHABLE)
			return true;
	return false;
}

/* A lane for each rail of the wider end, times what the rails ask for. */
static unsigned lanes_wanted(const struct weft_conn *conn)
{
	const struct weft_device *device = conn->device;
	unsigned rails = WEFT_MAX((unsigned)device->rail_count, conn->mending.peer.rails), each = 1;

	for (int i = 0; i < device->rail_count; i++)
		each = WEFT_MAX(each, (unsigned)device->rails[i]->lanes);
	return rails * WEFT_MIN(each, WEFT_MAX_STRIPE / rails);
}

/* The peer's rail that ours most likely reaches and, among equals, has the fewest lanes. */
static enum weft_affinity best_peer_rail(const struct weft_conn *conn, unsigned rail,
					 const unsigned *lanes, unsigned *best)
{
	enum weft_affinity most = WEFT_UNREACHABLE;

	*best = 0;
	for (unsigned i = 0; i < conn->mending.peer.rails; i++) {
		enum weft_affinity level = affinity(conn, rail, i);

		if (level > most || (level == most && lanes[i] < lanes[*best])) {
			most = level;
			*best = i;
		}
	}
	return most;
}

/*
 * Our rails take the lanes in turn, surest first. A less sure lane is wanted only to put an idle
 * rail of the peer to work: where each rail is a network of its own, it would lead nowhere.
 */
void weft_pairing_plan(struct weft_conn *conn)
{
	unsigned lanes[WEFT_MAX_RAILS] = { 0 }, wanted = lanes_wanted(conn);
	uint64_t *mains = &conn->mending.mains;

	for (int level = WEFT_SAME_SUBNET; level > WEFT_UNREACHABLE; level--) {
		bool only_idle = *mains;

		for (unsigned i = 0; i < wanted; i++) {
			struct weft_path *path = &conn->paths[WEFT_FIRST_PRIMARY_LANE + i];
			unsigned rail = i % (unsigned)conn->device->rail_count, peer_rail;

			if (*mains & weft_path_bit(path) ||
			    (int)best_peer_rail(conn, rail, lanes, &peer_rail) != level ||
			    (only_idle && lanes[peer_rail]))
				continue;
			path->rail = (uint8_t)rail;
			path->peer_rail = (uint8_t)peer_rail;
			*mains |= weft_path_bit(path);
			lanes[peer_rail]++;
		}
	}
}

unsigned weft_pairing_other(const struct weft_path *path)
{
	const struct weft_conn *conn = path->conn;
	enum weft_affinity level = affinity(conn, path->rail, path->peer_rail);

	for (unsigned i = 1; i < conn->mending.peer.rails; i++) {
		unsigned other = (path->peer_rail + i) % conn->mending.peer.rails;

		if (affinity(conn, path->rail, other) >= level)
			return other;
	}
	return path->peer_rail;
}

unsigned weft_pairing_likely_ports(const struct weft_path *path)
{
	enum weft_affinity level = affinity(path->conn, path->rail, path->peer_rail);
	unsigned count = 0;

	for (unsigned i = 0; i < path->conn->mending.peer.rails; i++)
		count += affinity(path->conn, path->rail, i) >= level;
	return WEFT_MAX(count, 1);
}

unsigned weft_pairing_address_pairs(const struct weft_path *path)
{
	const struct weft_port *peer = &path->conn->mending.peer.ports[path->peer_rail];
	struct weft_rail *own = path->conn->device->rails[path->rail];
	struct weft_rail_addr locator = { 0 };
	unsigned count;

	if (!own->transport->rail_ops->count_address_pairs)
		return 1;
	own->transport->rail_ops->get_address(own, &locator);
	count = own->transport->rail_ops->count_address_pairs(&locator, &peer->locator);
	return WEFT_MAX(count, 1);
}

/*
 * After the addresses: keep one of the devices' own ports, which are near the GPUs, unless they
 * fell silent, which leaves it open whose fault that is. Then the nearest. 0 for no use at all.
 */
static unsigned merit(const struct weft_conn *conn, unsigned rail, unsigned peer_rail)
{
	unsigned own =
		((int)rail < conn->device->rail_count) + (peer_rail < conn->mending.peer.rails);
	enum weft_affinity level = affinity(conn, rail, peer_rail);
	const struct weft_path *path;
	bool silent = false;

	WEFT_EACH_PATH(path, conn, conn->mending.mains) {
		if (path->rail == rail && path->peer_rail == peer_rail)
			return 0;
		silent |= path->record.stalled;
	}
	if (level == WEFT_UNREACHABLE || conn->device->rails[rail]->down)
		return 0;
	return (level * 3 + (silent ? 2 - own : own) + 1) * 2 * WEFT_MAX_USABLE_RAILS - rail -
	       peer_rail;
}

bool weft_pairing_spare(const struct weft_conn *conn, unsigned *rail, unsigned *peer_rail)
{
	unsigned most = 0;

	for (unsigned i = 0; i < (unsigned)conn->device->usable_rails; i++) {
		for (unsigned j = 0; j < conn->mending.peer.port_count; j++) {
			unsigned worth =
				conn->mending.search.tried[i] >> j & 1 ? 0 : merit(conn, i, j);

			if (worth > most) {
				most = worth;
				*rail = i;
				*peer_rail = j;
			}
		}
	}
	return most;
}
