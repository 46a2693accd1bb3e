/*
 * Multipath. Switches choose among equal paths by a hash of a flow's ports, so a new socket or a
 * new RoCE queue pair may take another path. A sender that has a backlog, and whose device is not
 * at its full speed, therefore tries extra lanes. It keeps them if its rate rises, and makes any
 * lane anew that is much slower than its siblings. It dismisses the extra lanes once it is quiet.
 */
#ifndef WEFT_NET_CM_MULTIPATH_H
#define WEFT_NET_CM_MULTIPATH_H

#include "net/conn/conn.h"

struct weft_cm_multipath {
	uint64_t lane_class; /* The lanes that carry the data. The other fields speak of those. */
	uint64_t trial;      /* The extra lanes that have yet to show their worth. */
	uint64_t up_before;  /* The lanes that were up at the reading before. */
	double baseline;     /* The rate before the latest trial, in bytes per nanosecond. */
	unsigned skip;       /* How many readings are yet to be passed over after a change. */
	unsigned extensions; /* How often this trial has been given another period. */
	unsigned failures;   /* How many trials in a row have added nothing. */
	uint64_t trial_at;   /* When the latest trial ended. */
	bool lacks_backlog;  /* The latest reading showed none. */
	uint64_t backlog_at; /* When a reading last showed a backlog. */
	/* How often slow lanes were replaced with no steady spell between, and when last. */
	unsigned replacements;
	uint64_t replaced_at;
};

/* One step of a sender's round: act on the meter's latest reading. */
void weft_multipath_step(struct weft_conn *conn, uint64_t now);

#endif
