/*
 * An RDMA sender's choice of path: the main lanes that work; else a spare lane between any two
 * ports; else TCP. Whatever is better than the path in use is tried again, for ever. A spare lane
 * exists only while it is needed, so standing by costs nothing.
 */
#include <string.h>

#include "net/conn.h"

/* How long the search for a spare lane may hold data up, before TCP takes it meanwhile. */
#define HEAD_START_NS (120 * WEFT_MSEC)

/* A guess is a port of the peer's and a pair of addresses, for a lane that has never worked. */
#define GUESSES_DURING_SET_UP 4

static unsigned count_guesses(const struct weft_path *path)
{
	return weft_pairing_likely_ports(path) * weft_pairing_address_pairs(path);
}

/*
 * A lane that has worked never takes worse addresses. It is the link that has failed, and they
 * might be what is being tried when that returns. It tries better ones in between, as the list may
 * have changed.
 */
static uint8_t next_address_pair(const struct weft_path *path)
{
	const struct weft_record *record = &path->record;

	if (path->mtu)
		return path->address_pair;
	if (!record->proven)
		return (uint8_t)(record->misses / weft_pairing_likely_ports(path) %
				 weft_pairing_address_pairs(path));
	if (record->misses % 2 && record->address_pair)
		return (uint8_t)(record->misses / 2 % record->address_pair);
	return record->address_pair;
}

static void try_mains(struct weft_conn *conn, bool urgent, uint64_t now)
{
	struct weft_path *path;

	WEFT_EACH_PATH(path, conn, conn->mending.mains & weft_conn_lanes_in(conn, WEFT_IDLE)) {
		struct weft_record *record = &path->record;
		bool guessing = record->misses && !record->proven && !record->blocked && !path->mtu;

		if (record->blocked && !conn->device->rails[path->rail]->down)
			record->misses = 0;
		record->guesses = (uint16_t)(guessing ? count_guesses(path) : 0);
		if (!path->mtu && !weft_path_due(path, urgent, now))
			continue;
		path->address_pair = next_address_pair(path);
		weft_offer_start(path, path->rail,
				 guessing ? weft_pairing_other(path) : path->peer_rail, now);
	}
}

/* A host's ports tend to be set up alike, so every other sweep takes what served a main lane. */
static uint8_t spare_address_pair(const struct weft_conn *conn)
{
	const struct weft_mending *mending = &conn->mending;

	if (mending->search.sweeps % 2 || !mending->mains)
		return (uint8_t)(mending->search.sweeps / 2);
	return conn->paths[__builtin_ctzll(mending->mains)].record.address_pair;
}

/* One pair of ports after another, with a pause only when all have been tried. */
static void search(struct weft_conn *conn, bool urgent, uint64_t now)
{
	struct weft_search *search = &conn->mending.search;
	struct weft_path *spare = &conn->paths[WEFT_BACKUP_LANE];
	unsigned rail = spare->rail, peer_rail = spare->peer_rail;

	if (spare->state != WEFT_IDLE)
		return;
	if (!spare->mtu && !weft_pairing_spare(conn, &rail, &peer_rail)) {
		search->exhausted = true;
		if (!weft_path_due(spare, urgent, now))
			return;
		memset(search->tried, 0, sizeof(search->tried));
		search->sweeps++;
		if (!weft_pairing_spare(conn, &rail, &peer_rail))
			return;
	}
	search->tried[rail] |= 1u << peer_rail;
	search->tries++;
	spare->address_pair = spare_address_pair(conn);
	weft_offer_start(spare, rail, peer_rail, now);
}

/*
 * A new connection is in no hurry, and gives each main lane a few tries before it settles. It waits
 * for other addresses only while no main lane works.
 */
static bool mains_have_had_their_chance(const struct weft_conn *conn)
{
	const struct weft_path *path;

	if (conn->ready)
		return true;
	WEFT_EACH_PATH(path, conn, conn->mending.mains & ~conn->up) {
		const struct weft_record *record = &path->record;
		unsigned guesses;

		if (record->proven || record->blocked)
			continue;
		guesses = conn->up & WEFT_PRIMARY_LANES
				  ? WEFT_MIN(weft_pairing_likely_ports(path), 2)
				  : WEFT_MIN(count_guesses(path), GUESSES_DURING_SET_UP);
		if (record->misses < guesses)
			return false;
	}
	return true;
}

static void use_mains(struct weft_conn *conn, uint64_t mains)
{
	struct weft_path *spare = &conn->paths[WEFT_BACKUP_LANE];

	conn->mending.search = (struct weft_search){ 0 };
	spare->record.proven = true;
	spare->record.misses = 0;
	spare->mtu = 0;
	weft_path_leave(spare);
	if (!(weft_path_bit(conn->lead) & mains))
		weft_lead_by(&conn->paths[__builtin_ctzll(mains)]);
}

/* Returns whether data is held up, with nothing to hope for but a lane that has failed before. */
static bool do_without_mains(struct weft_conn *conn, uint64_t now)
{
	struct weft_mending *mending = &conn->mending;
	struct weft_path *home = conn->paths, *spare = &conn->paths[WEFT_BACKUP_LANE];
	uint64_t until;

	if (weft_path_up(spare)) {
		mending->search.since = 0;
		mending->search.exhausted = false;
		weft_lead_by(spare);
		return false;
	}
	if (!weft_path_up(home))
		return true;
	if (!mending->search.since)
		mending->search.since = now;
	search(conn, mending->search.exhausted && !weft_conn_has_way(conn), now);
	until = mending->search.since +
		(conn->ready ? HEAD_START_NS : 2 * weft_conn_stall_ns(conn));
	if (!mending->search.exhausted && now < until) {
		weft_mend_at(conn, until);
		return false;
	}
	if (mending->tcp_allowed)
		weft_lead_by(home);
	return !weft_conn_has_way(conn);
}

void weft_choose(struct weft_conn *conn, uint64_t now)
{
	uint64_t mains = conn->up & WEFT_PRIMARY_LANES;
	bool urgent = false;

	if (mains_have_had_their_chance(conn)) {
		if (mains)
			use_mains(conn, mains);
		else
			urgent = do_without_mains(conn, now);
	}
	if (weft_path_up(conn->paths))
		try_mains(conn, urgent, now);
}
