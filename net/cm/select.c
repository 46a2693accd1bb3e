#include <string.h>

#include "net/cm/cm.h"
#include "net/cm/one_sided_lane.h"
#include "net/cm/pairing.h"
#include "net/conn/extra.h"
#include "net/proto/credit_lane.h"

/* How long the search for a backup lane may hold data up, before TCP takes the data meanwhile. */
#define HEAD_START_NS (120 * WEFT_MSEC)
/* GPU memory is far slower on TCP, and one thread makes the lanes of all connections. */
#define GPU_HEAD_START_STALL_TIMES 4

/*
 * A candidate is a port of the peer's with a pair of addresses, for a lane that has never worked.
 * A new connection tries this many for each primary lane before it takes a worse path.
 */
#define CANDIDATES_DURING_SET_UP 4

static unsigned count_candidates(const struct weft_lane *lane)
{
	return weft_pairing_count_peer_rails(lane) * weft_pairing_count_address_pairs(lane);
}

/*
 * A lane that has worked never takes worse addresses. It is the link that has failed, and worse
 * ones might happen to be under trial when the link returns. Every other try takes a better pair,
 * since the port's addresses may have changed.
 */
static uint8_t next_address_pair(const struct weft_lane *lane)
{
	const struct weft_lane_history *history = &lane->history;

	if (lane->setup.mtu)
		return lane->address_pair;
	if (!history->has_worked)
		return (uint8_t)(history->failed_tries / weft_pairing_count_peer_rails(lane) %
				 weft_pairing_count_address_pairs(lane));
	if (history->failed_tries % 2 && history->address_pair)
		return (uint8_t)(history->failed_tries / 2 % history->address_pair);
	return history->address_pair;
}

uint64_t weft_select_wanted(const struct weft_conn *conn)
{
	return conn->cm->select.primaries | conn->cm->select.relief |
	       (conn->extra & WEFT_PRIMARY_LANES);
}

void weft_select_give_ports(struct weft_lane *lane)
{
	struct weft_conn *conn = lane->conn;
	uint64_t models = conn->up & conn->cm->select.primaries;
	const struct weft_lane *model;

	if (!models)
		models = conn->up & WEFT_PRIMARY_LANES;
	for (unsigned turn = weft_lane_number(lane) % (unsigned)__builtin_popcountll(models); turn;
	     turn--)
		models &= models - 1;
	model = &conn->lanes[__builtin_ctzll(models)];
	lane->rail_index = model->rail_index;
	lane->peer_rail_index = model->peer_rail_index;
	lane->history = (struct weft_lane_history){ .has_worked = true,
						    .address_pair = model->address_pair,
						    .working_mtu = model->history.working_mtu };
	lane->setup.mtu = model->history.working_mtu;
}

/* A relief lane that works is a sibling, beside which data/stall.c gives the suspect lanes up. */
static void follow_relief(struct weft_conn *conn)
{
	struct weft_cm_select *select = &conn->cm->select;
	uint64_t others = conn->up & WEFT_PRIMARY_LANES & ~select->relief;
	bool others_work = others & weft_conn_working_lanes(conn);
	uint64_t free_lanes;

	if (select->relief && (others_work || !(conn->up & WEFT_PRIMARY_LANES))) {
		weft_conn_dismiss(conn, select->relief);
		select->relief = 0;
	}
	if (select->relief || !others || others_work)
		return;
	free_lanes = WEFT_PRIMARY_LANES & weft_conn_lanes_in(conn, WEFT_LANE_IDLE) &
		     ~weft_select_wanted(conn) & ~conn->dismissed;
	if (!free_lanes)
		return;
	select->relief = WEFT_LANE_BIT(__builtin_ctzll(free_lanes));
	weft_select_give_ports(&conn->lanes[__builtin_ctzll(free_lanes)]);
}

static void try_primaries(struct weft_conn *conn, bool urgent, uint64_t now)
{
	struct weft_lane *lane;

	WEFT_FOR_EACH_LANE(lane, conn,
			   weft_select_wanted(conn) & weft_conn_lanes_in(conn, WEFT_LANE_IDLE)) {
		struct weft_lane_history *history = &lane->history;
		bool next_candidate = history->failed_tries && !history->has_worked &&
				      !history->port_was_down && !lane->setup.mtu;

		if (history->port_was_down && !conn->device->rails[lane->rail_index]->down)
			history->failed_tries = 0;
		history->candidates = (uint16_t)(next_candidate ? count_candidates(lane) : 0);
		if (!lane->setup.mtu &&
		    !weft_backoff_is_due(
			    lane, urgent || weft_lane_bit(lane) == conn->cm->select.relief, now))
			continue;
		lane->address_pair = next_address_pair(lane);
		weft_one_sided_lane_start(lane, lane->rail_index,
					  next_candidate ? weft_pairing_next_peer_rail(lane)
							 : lane->peer_rail_index,
					  now);
	}
}

/* A host's ports tend to be set up alike, so every other sweep takes a primary lane's pair. */
static uint8_t backup_address_pair(const struct weft_conn *conn)
{
	const struct weft_cm_select *select = &conn->cm->select;

	if (select->search.sweeps % 2 || !select->primaries)
		return (uint8_t)(select->search.sweeps / 2);
	return conn->lanes[__builtin_ctzll(select->primaries)].history.address_pair;
}

/* Try one pair of ports after another, and pause only when all have been tried. */
static void try_backup(struct weft_conn *conn, bool urgent, uint64_t now)
{
	struct weft_backup_search *search = &conn->cm->select.search;
	struct weft_lane *backup = &conn->lanes[WEFT_BACKUP_LANE];
	unsigned rail = backup->rail_index, peer_rail = backup->peer_rail_index;
	uint64_t primaries = conn->cm->select.primaries;

	if (backup->state != WEFT_LANE_IDLE)
		return;
	if (!backup->setup.mtu &&
	    !weft_pairing_best_backup(conn, primaries, search->tried, &rail, &peer_rail)) {
		search->exhausted = true;
		if (!weft_backoff_is_due(backup, urgent, now))
			return;
		memset(search->tried, 0, sizeof(search->tried));
		search->sweeps++;
		if (!weft_pairing_best_backup(conn, primaries, search->tried, &rail, &peer_rail))
			return;
	}
	search->tried[rail] |= WEFT_BIT(peer_rail);
	search->tries++;
	backup->address_pair = backup_address_pair(conn);
	weft_one_sided_lane_start(backup, rail, peer_rail, now);
}

/* A port that the peer has reported down is left out for the remainder of this sweep. */
static void skip_dead_peer_ports(struct weft_conn *conn)
{
	struct weft_lane *lane;

	WEFT_FOR_EACH_LANE(lane, conn, WEFT_ONE_SIDED_LANES) {
		if (!lane->history.peer_port_down)
			continue;
		lane->history.peer_port_down = false;
		for (int rail = 0; rail < WEFT_MAX_USABLE_RAILS; rail++)
			conn->cm->select.search.tried[rail] |= WEFT_BIT(lane->peer_rail_index);
	}
}

/*
 * A new connection is in no hurry, and gives each primary lane a few tries before it chooses a
 * path. It waits for tries of other addresses only while no primary lane works.
 */
static bool is_ready_to_choose(const struct weft_conn *conn)
{
	const struct weft_lane *lane;

	if (weft_conn_was_established(conn))
		return true;
	WEFT_FOR_EACH_LANE(lane, conn, conn->cm->select.primaries & ~conn->up) {
		const struct weft_lane_history *history = &lane->history;
		unsigned tries;

		if (history->has_worked || history->port_was_down)
			continue;
		if (conn->up & WEFT_PRIMARY_LANES)
			tries = WEFT_MIN(weft_pairing_count_peer_rails(lane), 2);
		else
			tries = WEFT_MIN(count_candidates(lane), CANDIDATES_DURING_SET_UP);
		if (history->failed_tries < tries)
			return false;
	}
	return true;
}

static void use_primaries(struct weft_conn *conn, uint64_t primaries)
{
	struct weft_lane *backup = &conn->lanes[WEFT_BACKUP_LANE];

	conn->cm->select.search = (struct weft_backup_search){ 0 };
	/* The fabric works, so a later search for a backup lane gets the short pauses. */
	backup->history.has_worked = true;
	backup->history.failed_tries = 0;
	backup->setup.mtu = 0;
	weft_lane_abandon(backup);
	if (!(weft_lane_bit(conn->credits.lane) & primaries))
		weft_credit_lane_switch_to(&conn->lanes[__builtin_ctzll(primaries)]);
}

/* Whether a primary lane has met an error, for the first time, and its own try is yet to fail. */
static bool same_ports_may_work(const struct weft_conn *conn, uint64_t now)
{
	const struct weft_lane *lane;

	WEFT_FOR_EACH_LANE(lane, conn, conn->credits.lane ? 0 : conn->cm->select.primaries) {
		const struct weft_lane_history *history = &lane->history;

		if (history->losses == 1 && !history->failed_tries && !history->stalled &&
		    now >= history->shunned_until && !conn->device->rails[lane->rail_index]->down)
			return true;
	}
	return false;
}

static uint64_t head_start_of(const struct weft_conn *conn)
{
	if (!weft_conn_was_established(conn))
		return 2 * weft_conn_stall_ns(conn);
	return conn->has_gpu_memory ? GPU_HEAD_START_STALL_TIMES * weft_conn_stall_ns(conn)
				    : HEAD_START_NS;
}

/* Returns whether data is held up with no other path left, so that the primary lanes are urgent. */
static bool use_backup_or_tcp(struct weft_conn *conn, uint64_t now)
{
	struct weft_backup_search *search = &conn->cm->select.search;
	struct weft_lane *backup = &conn->lanes[WEFT_BACKUP_LANE];
	uint64_t head_start = head_start_of(conn);

	if (weft_lane_is_up(backup)) {
		search->since = 0;
		search->exhausted = false;
		weft_credit_lane_switch_to(backup);
		return false;
	}
	if (!weft_ctrl_lane_is_up(conn) || same_ports_may_work(conn, now))
		return true;
	if (!search->since)
		search->since = now;
	try_backup(conn, search->exhausted && !weft_conn_has_path(conn), now);
	if (!search->exhausted && now < search->since + head_start) {
		weft_conn_wake_by(conn, search->since + head_start);
		return false;
	}
	if (conn->agreed.tcp_allowed)
		weft_credit_lane_switch_to(weft_ctrl_lane(conn));
	return !weft_conn_has_path(conn);
}

void weft_select_lanes(struct weft_conn *conn, uint64_t now)
{
	uint64_t primaries_up = conn->up & WEFT_PRIMARY_LANES;
	bool urgent = false;

	skip_dead_peer_ports(conn);
	follow_relief(conn);
	if (is_ready_to_choose(conn)) {
		if (primaries_up)
			use_primaries(conn, primaries_up);
		else
			urgent = use_backup_or_tcp(conn, now);
	}
	/* Making a lane needs the control lane, for its EP_ADDR messages. */
	if (weft_ctrl_lane_is_up(conn))
		try_primaries(conn, urgent, now);
}
