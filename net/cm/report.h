/*
 * What the operator is told about paths. A sender warns only once it has got over a failure, so
 * that one warning has the cause, the cure and the new path. Lanes that fail together share that
 * warning, and a peer that has merely exited causes none.
 */
#ifndef WEFT_NET_CM_REPORT_H
#define WEFT_NET_CM_REPORT_H

#include "net/conn/conn.h"

/* The state of affairs at the last report. */
struct weft_cm_report {
	uint64_t missing;    /* The value that conn->failures.missing had. */
	uint64_t lane_class; /* The lanes that could carry data. */
	bool no_path;        /* The last warning said that there is no path. */
};

/* For a sender whose path has settled: warn of what has changed since the last report. */
void weft_report_changes(struct weft_conn *conn);

/* Warn, once for each outage, that there is no path and that Weft tries for so many seconds. */
void weft_report_no_path(struct weft_conn *conn, int seconds);

/* Fail the connection, with what was tried, because it has had no path for so many seconds. */
void weft_report_deadline_passed(struct weft_conn *conn, int seconds);

#endif
