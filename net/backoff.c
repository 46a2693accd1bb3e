/* When a path is tried again. Times are in stall times, a second unless WEFT_STALL_MS is set. */
#include "net/conn.h"

/* A quarter, doubled so many times, and no more often than the limit. */
static uint64_t doubled(const struct weft_path *path, unsigned times, unsigned limit)
{
	return weft_conn_stall_ns(path->conn) / 4 << WEFT_MIN(times, limit);
}

bool weft_path_is_steady(const struct weft_path *path, uint64_t now)
{
	return now > path->record.since + 32 * weft_conn_stall_ns(path->conn);
}

/* A flapping port is kept out of use for twice as long each time, up to 32. */
void weft_path_strike(struct weft_path *path, uint64_t now)
{
	struct weft_record *record = &path->record;

	if (weft_path_is_steady(path, now))
		record->strikes = record->patience = 0;
	record->held_until = now + doubled(path, record->strikes, 7);
	record->strikes += record->strikes < UINT8_MAX;
	path->trace->failovers += !path->conn->fault.err;
	record->barren = path->conn->sender && path->retired == record->first &&
			 path->put != path->retired && weft_path_bit(path) & WEFT_ONE_SIDED_LANES;
	record->failed_at = path->conn->mending.failed_at = now;
}

void weft_path_miss(struct weft_path *path, uint64_t now)
{
	path->record.misses += path->record.misses < UINT32_MAX;
	path->trace->retries++;
	path->record.failed_at = path->conn->mending.failed_at = now;
}

/*
 * A path that has worked is tried at least every 4, and one that never has every 256. When data is
 * waiting for it, a path is tried at once and then every quarter, unless it takes data and drops
 * it. A path that has several guesses makes them all, and pauses only then.
 */
bool weft_path_due(struct weft_path *path, bool urgent, uint64_t now)
{
	const struct weft_record *record = &path->record;
	unsigned guesses = WEFT_MAX(record->guesses, 1);
	unsigned rounds = record->misses % guesses ? 0 : record->misses / guesses;
	uint64_t pause = 0, due;

	if (rounds && urgent)
		pause = doubled(path, rounds, 5) / 32;
	else if (rounds)
		pause = doubled(path, rounds - 1, record->proven ? 4 : 10);
	due = record->failed_at + pause;
	if (!urgent || record->barren)
		due = WEFT_MAX(due, record->held_until);
	if (now < due)
		weft_mend_at(path->conn, due);
	return now >= due;
}
