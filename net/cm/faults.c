#include "net/cm/faults.h"

#include "net/cm/cm.h"
#include "net/conn/link.h"

static bool is_failing(const struct weft_lane *lane)
{
	return lane->history.failed_tries || lane->history.shunned_until > weft_now();
}

/* A lane that was only slow, or has left one of several paths, comes back at its first try. */
static const struct weft_lane *find_lost_lane(const struct weft_conn *conn, uint64_t wanted)
{
	const struct weft_lane *lane;

	WEFT_FOR_EACH_LANE(lane, conn, wanted & ~conn->extra & ~conn->up)
		if (is_failing(lane) || (lane->rail && lane->rail->down))
			return lane;
	return NULL;
}

static struct weft_trace_link *find_lost_ports(const struct weft_conn *conn, bool *own_port_down)
{
	const struct weft_lane *lane = find_lost_lane(conn, conn->cm->select.primaries);

	if (!lane)
		return NULL;
	*own_port_down = conn->device->rails[lane->rail_index]->down;
	/* A lane that has never worked goes through all of the peer's ports in turn. */
	return weft_link_of_ports(conn, lane->rail_index,
				  lane->history.has_worked
					  ? lane->peer_rail_index
					  : lane->rail_index %
						    WEFT_MAX(conn->peer.handshake.rails, 1u));
}

static struct weft_trace_link *find_lost_interfaces(const struct weft_conn *conn, bool is_detour,
						    bool *own_port_down)
{
	struct weft_path_query paths = { .addrs = conn->peer.handshake.addrs };
	const struct weft_lane *lane = find_lost_lane(conn, weft_worker_lanes_wanted(conn));
	const struct weft_rail *rail;

	/* A detour may only have been quicker to dial, until its own route has been tried in vain.
	 */
	if (is_detour
		    ? !is_failing(&conn->lanes[WEFT_CTRL_LANE]) && !conn->device->tcp_rails[0]->down
		    : !lane)
		return NULL;
	if (!is_detour && !conn->agreed.fused_tcp)
		return conn->lanes[WEFT_CTRL_LANE].link.trace;
	if (!is_detour)
		weft_worker_lanes_spread(lane, &paths);
	rail = conn->device->tcp_rails[paths.tcp_rail];
	*own_port_down = rail->down;
	return weft_link_of_interfaces(conn, rail, (unsigned)paths.peer_tcp_rail);
}

static bool has_small_packets(const struct weft_lane *lane)
{
	return weft_lane_is_one_sided(lane) ? lane->history.working_mtu != 0 : lane->small_packets;
}

/* The control lane proves nothing, since it may carry only small messages. */
static bool passes_full_packets(uint64_t lanes, const struct weft_lane *lane)
{
	const struct weft_lane *other;

	WEFT_FOR_EACH_LANE(other, lane->conn, lanes & ~WEFT_CTRL_BIT)
		if (other->link.trace == lane->link.trace && !has_small_packets(other))
			return true;
	return false;
}

/* One lane may have taken small packets for what was only a moment's loss, so all must have. */
static struct weft_trace_link *find_small_packets(const struct weft_conn *conn)
{
	uint64_t lanes = weft_conn_working_lanes(conn) &
			 (conn->cache.now_one_sided ? WEFT_ONE_SIDED_LANES : WEFT_SOCKET_LANES);
	const struct weft_lane *lane;

	WEFT_FOR_EACH_LANE(lane, conn, lanes)
		if (has_small_packets(lane) && !passes_full_packets(lanes, lane))
			return lane->link.trace;
	return NULL;
}

static bool is_in_use(const struct weft_conn *conn, const struct weft_trace_link *link)
{
	const struct weft_lane *lane;

	WEFT_FOR_EACH_LANE(lane, conn, conn->up)
		if (lane->link.trace == link)
			return true;
	return false;
}

void weft_faults_trace(struct weft_conn *conn)
{
	struct weft_trace_conn *trace = conn->trace;
	bool one_sided = conn->agreed.has_one_sided, own_port_down = false;
	bool off_rail = one_sided ? !(conn->up & WEFT_PRIMARY_LANES) : conn->cm->ctrl_lane.detour;
	const struct weft_trace_link *small = find_small_packets(conn);
	const struct weft_trace_link *lost =
		one_sided ? find_lost_ports(conn, &own_port_down)
			  : find_lost_interfaces(conn, off_rail, &own_port_down);

	trace->off_rail = off_rail;
	trace->own_port_down = own_port_down;
	trace->lacks_lanes = lost != NULL;
	trace->lost_link = lost && !is_in_use(conn, lost) ? lost->number : 0;
	trace->small_link = small ? small->number : 0;
}
