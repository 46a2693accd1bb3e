/* A connection's log lines, and the failures that it keeps for its next warning. */
#ifndef WEFT_NET_CONN_WARN_H
#define WEFT_NET_CONN_WARN_H

#include "base/notice.h"
#include "net/conn/lane.h"

/* A sender collects failures here. cm/report.c warns of them once data moves, and clears them. */
struct weft_failures {
	char first[WEFT_WHY_BYTES + 128]; /* The first failure since the last warning, or "". */
	uint64_t missing;                 /* The lost lanes whose return is worth a warning. */
};

/* Log a lane's failure for NCCL_DEBUG=INFO, and keep it if the operator should be warned of it. */
void weft_lane_log_failure(const struct weft_lane *lane, const char *why);

/* Append the start of a warning: this host, the direction, the peer and the device. */
void weft_conn_describe(const struct weft_conn *conn, char *text, size_t size);

WEFT_PRINTF(3, 4)
void weft_conn_warn(const struct weft_conn *conn, enum weft_notice notice, const char *fmt, ...);

#endif
