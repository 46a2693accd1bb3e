#include <string.h>

#include "base/text.h"
#include "net/cm/cm.h"

#define TRIES_BYTES (2 * WEFT_WHY_BYTES - 80) /* With its introduction it fits an error's text. */

static void list_lanes_in_use(const struct weft_conn *conn, char *text, size_t size)
{
	const struct weft_lane *lane;

	WEFT_FOR_EACH_LANE(lane, conn, conn->cache.active | weft_lane_bit(conn->credits.lane))
		if (!strstr(text, lane->name))
			weft_text_append(text, size, "%s%s", *text ? " and " : "", lane->name);
}

static void warn_of_new_path(struct weft_conn *conn)
{
	const char *cause = conn->failures.first;
	char lanes[WEFT_WHY_BYTES] = "";

	list_lanes_in_use(conn, lanes, sizeof(lanes));
	if (conn->agreed.has_one_sided && !conn->cache.now_one_sided)
		weft_conn_warn(conn, WEFT_NOTICE_TCP,
			       "dropped to TCP; now on %s (WEFT_TRANSPORTS=%s would wait instead). "
			       "Cause: %s",
			       lanes, conn->device->rails[0]->transport->name,
			       *cause ? cause : "no port reaches the peer");
	else if (*cause)
		weft_conn_warn(conn, WEFT_NOTICE_FAILOVER, "%s; now on %s. Cause: %s",
			       weft_conn_was_established(conn) ? "failed over"
							       : "took another path",
			       lanes, cause);
	else
		weft_conn_warn(conn, WEFT_LOG_ONLY, "recovered; now on %s", lanes);
}

/* Lanes that return together share one warning, so it waits while any of them is connecting. */
static bool lanes_have_returned(const struct weft_conn *conn, uint64_t healthy)
{
	uint64_t missing = conn->failures.missing;

	return missing & healthy && !(missing & weft_conn_lanes_in(conn, WEFT_LANE_CONNECTING));
}

void weft_report_changes(struct weft_conn *conn)
{
	struct weft_cm_report *last = &conn->cm->report;
	struct weft_failures *failures = &conn->failures;
	uint64_t lane_class = weft_lane_class(conn->credits.lane);
	/* A control lane on a detour is up, but counts as missing until it is back on its route. */
	uint64_t detoured = conn->cm->ctrl_lane.detour ? WEFT_CTRL_BIT : 0;
	uint64_t healthy = conn->up & ~detoured;
	bool outage_is_over = last->no_path && !conn->credits.cannot_stage;

	/* Losing only the control lane leaves data on RDMA untouched, and may yet prove an exit. */
	if (!weft_ctrl_lane_is_up(conn) && lane_class == last->lane_class &&
	    !(failures->missing & ~last->missing))
		return;
	/* A new connection is compared with the lanes that it should have got. */
	if (!weft_conn_was_established(conn))
		last->lane_class = conn->agreed.has_one_sided ? WEFT_PRIMARY_LANES : lane_class;
	if (*failures->first || lane_class != last->lane_class || outage_is_over ||
	    lanes_have_returned(conn, healthy)) {
		warn_of_new_path(conn);
		failures->missing &= ~healthy;
		if (outage_is_over)
			last->no_path = false;
	}
	failures->missing |= detoured;
	*failures->first = '\0';
	last->missing = failures->missing;
	last->lane_class = lane_class;
}

/* The length of a failure's bare cause, without the details in brackets or the advice. */
static int summary_length(const char *why)
{
	const char *end = strstr(why, ". "), *details = strstr(why, " (");

	if (details && (!end || details < end))
		end = details;
	return end ? (int)(end - why) : (int)strlen(why);
}

/* A line has space for only the first failure in full. */
static void list_tries(const struct weft_conn *conn, char *text, size_t size)
{
	unsigned backup_tries = conn->cm->select.search.tries;
	uint64_t working = weft_conn_working_lanes(conn);
	const struct weft_lane *lane;

	WEFT_FOR_EACH_LANE(lane, conn, WEFT_ONE_SIDED_LANES & ~working)
		if (*lane->why && !strstr(text, lane->name))
			weft_text_append(text, size, "%s: %.*s. ", lane->name,
					 *text ? summary_length(lane->why) : WEFT_WHY_BYTES,
					 lane->why);
	if (backup_tries > 1)
		weft_text_append(text, size, "Other ports were tried %u times. ", backup_tries);
	if (!(working & WEFT_CTRL_BIT))
		weft_text_append(text, size, "TCP from %s: %s", conn->device->tcp_rails[0]->name,
				 conn->lanes[WEFT_CTRL_LANE].why);
	else if (conn->credits.cannot_stage)
		weft_text_append(text, size,
				 "TCP works, but no loaded runtime can copy this GPU memory for "
				 "it; NCCL_NET_GDR_LEVEL=LOC does without");
	else if (conn->agreed.tcp_allowed)
		weft_text_append(text, size, "TCP works, and takes over if this is no mere pause");
	else
		weft_text_append(text, size, "TCP works, but WEFT_TRANSPORTS forbids it");
}

void weft_report_no_path(struct weft_conn *conn, int seconds)
{
	char tries[TRIES_BYTES] = "";

	if (conn->cm->report.no_path || !conn->sender || !weft_conn_was_established(conn))
		return;
	list_tries(conn, tries, sizeof(tries));
	weft_conn_warn(conn, WEFT_NOTICE_NO_PATH,
		       "no path to the peer; trying for up to %d s (WEFT_RETRY_TIMEOUT). %s",
		       seconds, tries);
	conn->cm->report.no_path = true;
}

void weft_report_deadline_passed(struct weft_conn *conn, int seconds)
{
	const char *setting =
		weft_conn_was_established(conn) ? "WEFT_RETRY_TIMEOUT" : "WEFT_CONNECT_TIMEOUT";
	char tries[TRIES_BYTES] = "";

	list_tries(conn, tries, sizeof(tries));
	weft_conn_fail(conn, -ENOTCONN, "no path to the peer for %d s (%s). %s", seconds, setting,
		       tries);
}
