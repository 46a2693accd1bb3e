/*
 * What the operator is told. A sender warns once a failure has been got over, so that one warning
 * has the cause, the cure and the new path, and a peer that has merely exited causes none. Lanes
 * that fail together share it.
 */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "net/conn.h"

void weft_conn_introduce(const struct weft_conn *conn, char *text, size_t size)
{
	char host[65] = "";

	gethostname(host, sizeof(host) - 1);
	weft_text_append(text, size, "%s, %s %s over %s: ", host,
			 conn->sender ? "sending to" : "receiving from", conn->peer,
			 conn->device->name);
}

void weft_conn_warn(const struct weft_conn *conn, enum weft_notice notice, const char *fmt, ...)
{
	char introduction[WEFT_LINE_BYTES] = "", text[2 * WEFT_WHY_BYTES];
	va_list args;

	va_start(args, fmt);
	vsnprintf(text, sizeof(text), fmt, args);
	va_end(args);
	weft_conn_introduce(conn, introduction, sizeof(introduction));
	weft_notice(notice, "%s%s", introduction, text);
}

/* A failed try is news only the first time, for a main lane that has never worked. */
void weft_report_failure(const struct weft_path *path, const char *why)
{
	struct weft_conn *conn = path->conn;
	struct weft_news *news = &conn->mending.news;
	uint64_t lane = weft_path_bit(path);

	weft_info(WEFT_LOG_NET, "%s %s: %s: %s", conn->sender ? "to" : "from", conn->peer,
		  path->name, why);
	if (!conn->sender ||
	    (!weft_path_up(path) && !path->mtu && (!(lane & WEFT_PRIMARY_LANES) || conn->ready)))
		return;
	if (lane & WEFT_PRIMARY_LANES || (lane & WEFT_WORKER_LANES && conn->mending.fused_tcp))
		news->missed |= lane;
	if (!*news->text)
		weft_text_append(news->text, sizeof(news->text), "%s: %s", path->name, why);
}

static void list_lanes(const struct weft_conn *conn, char *text, size_t size)
{
	const struct weft_path *path;

	WEFT_EACH_PATH(path, conn, conn->active | weft_path_bit(conn->lead))
		if (!strstr(text, path->name))
			weft_text_append(text, size, "%s%s", *text ? " and " : "", path->name);
}

static void warn(struct weft_conn *conn)
{
	const struct weft_news *news = &conn->mending.news;
	const struct weft_transport *best = conn->device->rails[0]->transport;
	char lanes[WEFT_WHY_BYTES] = "";

	list_lanes(conn, lanes, sizeof(lanes));
	if (conn->rdma && !conn->placed)
		weft_conn_warn(conn, WEFT_NOTICE_TCP,
			       "dropped to TCP; now on %s (WEFT_TRANSPORTS=%s would wait instead). "
			       "Cause: %s",
			       lanes, best->name,
			       *news->text ? news->text : "no port reaches the peer");
	else if (*news->text)
		weft_conn_warn(conn, WEFT_NOTICE_FAILOVER, "%s; now on %s. Cause: %s",
			       conn->ready ? "failed over" : "took another path", lanes,
			       news->text);
	else
		weft_conn_warn(conn, WEFT_LOG_ONLY, "recovered; now on %s", lanes);
}

void weft_report(struct weft_conn *conn)
{
	struct weft_mending *mending = &conn->mending;
	struct weft_news *news = &mending->news;
	uint64_t tier = weft_lead_tier(conn->lead);
	uint64_t good = conn->up & ~(mending->detour ? WEFT_LANE_BIT(WEFT_CTRL_LANE) : 0);
	uint64_t back = news->missed & good;

	if (!conn->lead || !weft_path_up(conn->lead) || conn->switching ||
	    weft_conn_lanes_in(conn, WEFT_FENCED))
		return;
	/* Data on RDMA is untouched by the loss of the home lane, which may yet prove an exit. */
	if (!weft_path_up(conn->paths) && tier == news->tier && !(news->missed & ~news->told))
		return;
	if (!conn->ready)
		news->tier = conn->rdma ? WEFT_PRIMARY_LANES : tier;
	if (*news->text || tier != news->tier || (news->outage && !mending->stuck) ||
	    (back && !(news->missed & weft_conn_lanes_in(conn, WEFT_MAKING)))) {
		warn(conn);
		news->missed &= ~good;
		news->outage &= mending->stuck;
	}
	news->missed |= mending->detour ? WEFT_LANE_BIT(WEFT_CTRL_LANE) : 0;
	news->told = news->missed;
	news->tier = tier;
	*news->text = '\0';
	conn->ready = true;
}

/* A cause, without its details or its cure. */
static int gist(const char *why)
{
	const char *stop = strstr(why, ". "), *details = strstr(why, " (");

	stop = details && (!stop || details < stop) ? details : stop;
	return stop ? (int)(stop - why) : (int)strlen(why);
}

/* Only the first failure has room to be given in full. */
static void list_tries(const struct weft_conn *conn, char *text, size_t size)
{
	const struct weft_path *path;

	WEFT_EACH_PATH(path, conn, WEFT_ONE_SIDED_LANES & ~conn->up)
		if (*path->why && !strstr(text, path->name))
			weft_text_append(text, size, "%s: %.*s. ", path->name,
					 *text ? gist(path->why) : WEFT_WHY_BYTES, path->why);
	if (conn->mending.search.tries > 1)
		weft_text_append(text, size, "Other ports were tried %u times. ",
				 conn->mending.search.tries);
	if (!weft_path_up(conn->paths))
		weft_text_append(text, size, "TCP from %s: %s", conn->device->tcp_rails[0]->name,
				 conn->paths[WEFT_CTRL_LANE].why);
	else if (conn->mending.stuck)
		weft_text_append(text, size,
				 "TCP works, but no loaded runtime can copy this GPU memory for "
				 "it; NCCL_NET_GDR_LEVEL=LOC does without");
	else
		weft_text_append(text, size, "TCP works, but WEFT_TRANSPORTS forbids it");
}

void weft_report_outage(struct weft_conn *conn, int seconds, bool final)
{
	const char *setting = conn->ready ? "WEFT_RETRY_TIMEOUT" : "WEFT_CONNECT_TIMEOUT";
	char tries[2 * WEFT_WHY_BYTES - 80] = "";

	if (!final && (conn->mending.news.outage || !conn->sender || !conn->ready))
		return;
	list_tries(conn, tries, sizeof(tries));
	if (final)
		weft_conn_fail(conn, -ENOTCONN, "no path to the peer for %d s (%s). %s", seconds,
			       setting, tries);
	else
		weft_conn_warn(conn, WEFT_NOTICE_NO_PATH,
			       "no path to the peer; trying for up to %d s (%s). %s", seconds,
			       setting, tries);
	conn->mending.news.outage = true;
}
