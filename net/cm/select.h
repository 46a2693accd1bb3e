/*
 * How the sender of a one-sided connection chooses its path. It takes the primary lanes that work;
 * failing those, a backup lane between any two ports; and failing that, TCP. Whatever is better
 * than the path in use is tried again for as long as the connection lasts. The backup lane exists
 * only while it is needed, so a healthy connection pays nothing for it.
 */
#ifndef WEFT_NET_CM_SELECT_H
#define WEFT_NET_CM_SELECT_H

#include "net/conn/conn.h"

struct weft_cm_select {
	uint64_t primaries; /* The primary lanes that are wanted. */
	struct weft_backup_search {
		uint64_t since; /* When the search began, or 0 if there is none. */
		/* For each of our ports, a bit for each of the peer's that this sweep has tried. */
		uint32_t tried[WEFT_MAX_USABLE_RAILS];
		unsigned tries;
		unsigned sweeps; /* How often it has started again from the best pair. */
		bool exhausted;  /* Every pair has been tried at least once. */
	} search;
};

/*
 * One step of a round: move the credits to the best lane that is up, and try to make better ones.
 */
void weft_select_lanes(struct weft_conn *conn, uint64_t now);

#endif
