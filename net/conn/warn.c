#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "net/conn/conn.h"

void weft_conn_describe(const struct weft_conn *conn, char *text, size_t size)
{
	char host[65] = "";

	gethostname(host, sizeof(host) - 1);
	weft_text_append(text, size, "%s, %s ", host,
			 conn->sender ? "sending to" : "receiving from");
	if (conn->rma)
		weft_text_append(text, size, "rank %d of a one-sided group, ", conn->rma_rank);
	weft_text_append(text, size, "%s over %s: ", conn->peer.name, conn->device->name);
}

void weft_conn_warn(const struct weft_conn *conn, enum weft_notice notice, const char *fmt, ...)
{
	char description[WEFT_LINE_BYTES] = "", text[2 * WEFT_WHY_BYTES];
	va_list args;

	va_start(args, fmt);
	vsnprintf(text, sizeof(text), fmt, args);
	va_end(args);
	weft_conn_describe(conn, description, sizeof(description));
	weft_notice(notice, "%s%s", description, text);
}

/*
 * The loss of a working lane and a lowered MTU are always worth a warning. A failed try is worth
 * one only for a primary lane during set-up, since later tries only repeat what is known. A path
 * that is left for another between the same ports is routine under congestion.
 */
static bool is_worth_a_warning(const struct weft_lane *lane)
{
	if (weft_lane_is_up(lane))
		return !lane->history.left_path;
	if (lane->setup.mtu)
		return true;
	return weft_lane_bit(lane) & WEFT_PRIMARY_LANES && !weft_conn_was_established(lane->conn);
}

void weft_lane_log_failure(const struct weft_lane *lane, const char *why)
{
	struct weft_conn *conn = lane->conn;
	struct weft_failures *failures = &conn->failures;
	uint64_t bit = weft_lane_bit(lane);

	weft_info(WEFT_LOG_NET, "%s %s: %s, lane %u: %s", conn->sender ? "to" : "from",
		  conn->peer.name, lane->name, weft_lane_number(lane), why);
	if (!conn->sender || !is_worth_a_warning(lane))
		return;
	if (bit & WEFT_PRIMARY_LANES || (bit & WEFT_WORKER_LANES && conn->agreed.fused_tcp))
		failures->missing |= bit & ~conn->extra;
	if (!*failures->first)
		weft_text_append(failures->first, sizeof(failures->first), "%s: %s", lane->name,
				 why);
}
