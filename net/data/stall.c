#include "net/data/stall.h"

#include "net/conn/corruption.h"
#include "net/conn/tx.h"
#include "net/data/straggler.h"

#define CHECKS_PER_STALL_TIME 8
/* A sender whose lanes have siblings checks this often, for a while after anything has moved. */
#define QUICK_CHECKS_PER_STALL_TIME 300
/* A lane gets this long beside a sibling that works. Linux may delay an ACK by 40 ms. */
#define BESIDE_SIBLING_NS (50 * WEFT_MSEC)
#define BESIDE_SIBLING_PER_STALL_TIME 20
/* When a pause ends, the lanes do not all resume at the same instant. */
#define RESUME_NS (10 * WEFT_MSEC)
/* A one-sided lane may be this many times slower than its port, or than its own pace. */
#define SLOWEST 500
#define SLOWEST_BY_PACE 4
/* For how many more stall times a suspect lane is kept, if nothing replaces it. */
#define KEEP_ONE_SIDED 3
#define KEEP_SOCKET 8
#define MAX_STALL_DOUBLINGS 4
/* A network is lossy if so many paths are left, each within so many stall times of the last. */
#define LOSSY_PATHS_LEFT 3
#define LOSSY_STALL_TIMES 4
/* A close waits less than the usual stall time, so a dead path must be found sooner, once. */
#define CLOSING_STALL_NS (300 * WEFT_MSEC)
#define NS_PER_BYTE_AT_1_MBPS 8000
#define IB_TIMEOUT_UNIT_NS UINT64_C(4096)

uint32_t weft_conn_deliveries(const struct weft_conn *conn)
{
	const struct weft_lane *lane;
	uint32_t total = 0;

	WEFT_FOR_EACH_LANE(lane, conn, WEFT_ALL_LANES)
		total += weft_lane_is_up(lane) ? atomic_load(&lane->ep->delivered) : lane->retired;
	return total;
}

static void on_acknowledged(struct weft_lane *lane, uint64_t after)
{
	struct weft_silence *silence = &lane->silence;

	if (silence->owed && silence->looked_at - silence->since > silence->longest / 2) {
		silence->longest = WEFT_MAX(silence->longest, silence->looked_at - silence->since);
		silence->longest_at = after;
	}
	silence->owed = false;
	silence->acked_after = after;
	if (!lane->suspect)
		return;
	lane->suspect = false;
	lane->outages = lane->rail->outages;
	weft_conn_kick(lane->conn);
}

/*
 * A keepalive behind unacknowledged data makes the far end report the gap, so a lost tail is sent
 * again long before an adapter's own timer runs out. Those keepalives grow rarer as silence lasts.
 */
uint64_t weft_lane_measure_silence(struct weft_lane *lane, uint64_t now)
{
	struct weft_ep_progress progress = lane->ep->ops->get_progress(lane->ep);
	struct weft_silence *silence = &lane->silence;

	now = WEFT_MAX(now, silence->looked_at);
	if (progress.acks != silence->acks)
		on_acknowledged(lane, silence->looked_at);
	if (!progress.owed || !silence->owed) {
		silence->since = now;
		silence->outlived_at = 0;
		silence->keepalive_due = progress.owed ? now + 1 : now;
	}
	if (now >= silence->keepalive_due) {
		lane->ep->ops->keepalive(lane->ep);
		silence->keepalive_due = now + BESIDE_SIBLING_NS / 4 + (now - silence->since) / 4;
	}
	silence->acks = progress.acks;
	silence->rtt = progress.rtt_ns;
	silence->owed = true;
	silence->looked_at = now;
	return now - silence->since;
}

/*
 * A socket sees an acknowledgement of every packet. A one-sided lane sees one only for a whole
 * fragment, so it also gets the time that its oldest fragment could take on a congested link, or
 * behind all that its siblings hold.
 */
static uint64_t fragment_time(const struct weft_lane *lane)
{
	const struct weft_meter *meter;
	double bytes, ns;

	if (!weft_lane_is_one_sided(lane) || !lane->conn->sender || lane->posted == lane->retired)
		return 0;
	bytes = lane->inflight[lane->retired & lane->inflight_mask].len;
	if (lane->pace.bytes)
		ns = bytes * SLOWEST_BY_PACE * weft_pace_ns_per_byte(&lane->pace);
	else
		ns = bytes * NS_PER_BYTE_AT_1_MBPS * SLOWEST / WEFT_MAX(lane->rail->mbps, 1);
	meter = &lane->conn->tx->meter;
	if (meter->reading.rate > 0)
		ns = WEFT_MAX(ns, (double)meter->open_bytes / meter->reading.rate);
	return (uint64_t)ns;
}

/* Each loss by silence doubles a lane's time, in case that it was only slow. */
static uint64_t doubled(const struct weft_lane *lane, uint64_t ns, uint64_t now)
{
	return weft_backoff_is_steady(lane, now) ? ns : ns << lane->history.stall_doublings;
}

bool weft_conn_is_lossy(const struct weft_conn *conn, uint64_t now)
{
	return conn->stall.paths_left >= LOSSY_PATHS_LEFT &&
	       now < conn->stall.left_path_at + LOSSY_STALL_TIMES * weft_conn_stall_ns(conn);
}

/*
 * In a lossy network TCP's own timer must get its turn. That holds most for the control lane, since
 * all stands still while a new one is dialled.
 */
static uint64_t patience_beside_sibling(const struct weft_lane *lane, uint64_t now)
{
	uint64_t stall = weft_conn_stall_ns(lane->conn);
	uint64_t least = WEFT_MAX(stall / BESIDE_SIBLING_PER_STALL_TIME, BESIDE_SIBLING_NS);

	if (weft_lane_is_one_sided(lane))
		least /= 2; /* An adapter delays no acknowledgement. */
	if (weft_conn_is_lossy(lane->conn, now))
		least = weft_lane_is_ctrl(lane) ? KEEP_SOCKET * stall : WEFT_MAX(least, stall / 4);
	return least + doubled(lane, fragment_time(lane), now) + lane->silence.rtt;
}

/*
 * A lane that is new, or slower than its siblings, may only have met a bad path. So its silence
 * says half as much about the network. The lanes of one dead path are lost at about one time, and
 * count once.
 */
static void count_path_left(const struct weft_lane *lane, uint64_t now)
{
	struct weft_conn *conn = lane->conn;
	struct weft_stall_check *check = &conn->stall;
	bool unproven =
		conn->cache.paced && (!weft_pace_is_settled(lane) || weft_lane_is_slow(lane));
	uint64_t since = now - check->left_path_at;

	if (since < 2 * BESIDE_SIBLING_NS)
		return;
	if (since >= LOSSY_STALL_TIMES * weft_conn_stall_ns(conn))
		check->paths_left = 0;
	check->paths_left += unproven ? 0.5 : 1;
	check->left_path_at = now;
}

/* The longest silence that has lately ended well is a round trip that the path has shown. */
static uint64_t patience_alone(const struct weft_lane *lane, uint64_t now)
{
	const struct weft_silence *silence = &lane->silence;
	uint64_t stall = weft_conn_stall_ns(lane->conn), rtt = silence->rtt;

	if (now - silence->longest_at < WEFT_STEADY_STALL_TIMES * stall)
		rtt = WEFT_MAX(rtt, silence->longest / 2);
	if (lane->conn->end.lingered_at > lane->history.since)
		stall = WEFT_MIN(stall, CLOSING_STALL_NS);
	return stall + 2 * rtt + doubled(lane, fragment_time(lane), now);
}

/* Whoever gives NCCL_IB_TIMEOUT knows of pauses that long. Other paths still get half the time. */
static uint64_t time_as_suspect(const struct weft_lane *lane)
{
	const struct weft_config *config = weft_conn_config(lane->conn);
	uint64_t keep = KEEP_ONE_SIDED * weft_conn_stall_ns(lane->conn);
	uint64_t most = (uint64_t)config->retry_timeout * WEFT_SEC / 2;

	if (!weft_lane_is_one_sided(lane))
		return KEEP_SOCKET * weft_conn_stall_ns(lane->conn);
	if (lane->rail->transport->bit == WEFT_IB && config->ib_timeout != WEFT_AUTO) {
		uint64_t retries = (IB_TIMEOUT_UNIT_NS << config->ib_timeout) *
				   (uint64_t)(config->ib_retry_cnt + 1);

		keep = WEFT_MAX(keep, config->ib_timeout ? WEFT_MIN(retries, most) : most);
	}
	/* The sender chooses the path, so the receiver leaves the verdict to it if it can. */
	return lane->conn->sender ? keep : 2 * keep;
}

static uint64_t siblings_of(const struct weft_lane *lane)
{
	uint64_t kind = weft_lane_is_one_sided(lane) ? WEFT_ONE_SIDED_LANES : WEFT_SOCKET_LANES;

	return lane->conn->sender ? lane->conn->up & kind & ~weft_lane_bit(lane) : 0;
}

/* Get the siblings that have been acknowledged when this lane had been silent for some time. */
static uint64_t survivors_of(struct weft_lane *lane, uint64_t now)
{
	uint64_t since = lane->silence.since + patience_beside_sibling(lane, now) / 2, found = 0;
	struct weft_lane *sibling;

	WEFT_FOR_EACH_LANE(sibling, lane->conn, now >= since ? siblings_of(lane) : 0) {
		if (sibling->silence.looked_at != now && sibling->silence.acked_after < since)
			weft_lane_measure_silence(sibling, now);
		if (sibling->silence.acked_after >= since)
			found |= weft_lane_bit(sibling);
	}
	return found;
}

static bool shares_ports_with_any(const struct weft_lane *lane, uint64_t lanes)
{
	const struct weft_lane *other;

	WEFT_FOR_EACH_LANE(other, lane->conn, lanes)
		if (weft_lanes_share_ports(lane, other))
			return true;
	return false;
}

static void judge(struct weft_lane *lane, uint64_t now)
{
	struct weft_silence *silence = &lane->silence;
	uint64_t survivors = survivors_of(lane, now), silent = now - silence->since;
	uint64_t patience = patience_alone(lane, now);
	bool outlived;

	if (survivors && !silence->outlived_at)
		silence->outlived_at = now;
	outlived = survivors && silent >= patience_beside_sibling(lane, now) &&
		   now - silence->outlived_at >= RESUME_NS;
	/* A worker lane has the control lane for a sibling, and waits for the verdict on that. */
	if (!outlived && (silent < patience || weft_lane_bit(lane) & WEFT_WORKER_LANES))
		return;
	if (!lane->suspect)
		weft_lane_set_why(lane,
				  "nothing was acknowledged for %llu ms. Check the links, switches "
				  "and firewalls on the way",
				  (unsigned long long)(silent / WEFT_MSEC));
	if (!outlived && (silent < patience + time_as_suspect(lane) ||
			  (!lane->conn->sender && weft_lane_is_ctrl(lane)))) {
		weft_lane_suspect(lane);
		return;
	}
	if (outlived && !lane->suspect && shares_ports_with_any(lane, survivors)) {
		count_path_left(lane, now);
		weft_lane_leave_path(lane);
	} else {
		weft_lane_give_up(lane);
	}
	lane->history.stalled = true;
	if (lane->history.stall_doublings < MAX_STALL_DOUBLINGS)
		lane->history.stall_doublings++;
}

/* Get the idle lanes on which a credit or an answer is expected. */
static uint64_t awaited_lanes(const struct weft_conn *conn, bool waiting, bool routine)
{
	uint64_t ctrl = routine || !conn->cache.now_one_sided ? WEFT_CTRL_BIT : 0;

	if (waiting)
		return ctrl | weft_lane_bit(conn->credits.lane);
	if (weft_conn_lanes_in(conn, WEFT_LANE_CONNECTING) ||
	    weft_conn_lanes_in(conn, WEFT_LANE_FENCED))
		return ctrl;
	return 0;
}

static uint64_t time_to_next_check(const struct weft_conn *conn, uint64_t now)
{
	uint64_t stall = weft_conn_stall_ns(conn);
	const struct weft_lane *lane;

	WEFT_FOR_EACH_LANE(lane, conn, conn->up)
		if (siblings_of(lane) &&
		    now - WEFT_MAX(conn->stall.moved_at, lane->history.since) < stall / 4)
			return stall / QUICK_CHECKS_PER_STALL_TIME;
	return stall / CHECKS_PER_STALL_TIME;
}

void weft_conn_check_stalls(struct weft_conn *conn, bool waiting)
{
	struct weft_stall_check *check = &conn->stall;
	uint32_t deliveries = weft_conn_deliveries(conn);
	bool moved = deliveries != check->deliveries;
	uint64_t now = weft_now(), owing = 0;
	bool routine = now >= check->routine_due;
	uint64_t awaited = awaited_lanes(conn, waiting && !moved, routine);
	struct weft_lane *lane;

	WEFT_ASSERT_LOCKED(conn);
	WEFT_FOR_EACH_LANE(lane, conn, conn->up) {
		uint32_t delivered = atomic_load(&lane->ep->delivered);
		bool in_flight = conn->sender && lane->posted != delivered;
		/* An idle lane may share a dead path, and must not be found only when it is next
		 * used. */
		bool was_silent =
			lane->silence.owed && lane->silence.since != lane->silence.looked_at;

		if (delivered != lane->delivered_at_check && !lane->suspect)
			on_acknowledged(lane, check->last_at);
		else if ((in_flight || was_silent || lane->suspect ||
			  awaited & weft_lane_bit(lane)) &&
			 weft_lane_measure_silence(lane, now))
			owing |= weft_lane_bit(lane);
		lane->delivered_at_check = delivered;
		weft_lane_review_corrupt_packets(lane);
	}
	/* A silent worker lane's fence will need the control lane, which may share its path. */
	if (owing & WEFT_WORKER_LANES && weft_ctrl_lane_is_up(conn) &&
	    weft_ctrl_lane(conn)->silence.looked_at != now &&
	    weft_lane_measure_silence(weft_ctrl_lane(conn), now))
		owing |= WEFT_CTRL_BIT;
	WEFT_FOR_EACH_LANE(lane, conn, owing & conn->up)
		judge(lane, now);
	WEFT_FOR_EACH_LANE(lane, conn, conn->up)
		weft_lane_drop_if_straggler(lane, now);
	if (moved)
		check->moved_at = now;
	check->deliveries = deliveries;
	check->last_at = now;
	check->due = now + time_to_next_check(conn, now);
	check->coarse_due = weft_now_coarse() + (check->due - now);
	if (routine)
		check->routine_due = now + weft_conn_stall_ns(conn) / CHECKS_PER_STALL_TIME;
}
