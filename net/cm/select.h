/*
 * How the sender of a one-sided connection chooses its path. It takes the primary lanes that work;
 * failing those, a backup lane between any two ports; and failing that, TCP. Whatever is better
 * than the path in use is tried again for as long as the connection lasts. The backup lane exists
 * only while it is needed, so a healthy connection pays nothing for it.
 *
 * The same ports are tried first. While every primary lane is suspect, a relief lane is tried
 * between them, which takes a fresh path. After an error, the lane itself gets one try.
 */
#ifndef WEFT_NET_CM_SELECT_H
#define WEFT_NET_CM_SELECT_H

#include "net/conn/conn.h"

struct weft_cm_select {
	uint64_t primaries; /* The primary lanes that are always wanted. */
	uint64_t relief;    /* The relief lane, while it is wanted. */
	struct weft_backup_search {
		uint64_t since; /* When the search began, or 0 if there is none. */
		/* For each of our ports, a bit for each of the peer's that this sweep has tried. */
		uint32_t tried[WEFT_MAX_USABLE_RAILS];
		unsigned tries;
		unsigned sweeps; /* How often it has started again from the best pair. */
		bool exhausted;  /* Every pair has been tried at least once. */
	} search;
};

/* Get the primary lanes that are wanted now, with the extra ones and the relief lane. */
uint64_t weft_select_wanted(const struct weft_conn *conn);
/* Give a further primary lane the ports and addresses of one that is up. Those take turns. */
void weft_select_give_ports(struct weft_lane *lane);

/*
 * One step of a round: move the credits to the best lane that is up, and try to make better ones.
 */
void weft_select_lanes(struct weft_conn *conn, uint64_t now);

#endif
