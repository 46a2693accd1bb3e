#include "net/cm/cm.h"
#include "net/conn/extra.h"
#include "net/conn/tx.h"
#include "net/data/stall.h"
#include "net/data/straggler.h"
#include "net/sock/dial.h"

#define PERIODS_PER_STALL_TIME 10
#define ROUND_TRIPS_PER_PERIOD 4
/* A backlog is this many of the smallest fragments, and lasts for this many round trips. */
#define BACKLOG_FRAGS 4
#define BACKLOG_ROUND_TRIPS 4
#define FULL_SPEED 0.8 /* The share of a device's speed beyond which no path would help. */
#define BYTES_PER_NS_AT_1_MBPS (1.0 / 8000)

/* Eight lanes miss a given one of four paths once in ten trials, so a few trials run in a row. */
#define TRIAL_LANES 8
#define TRIALS_IN_A_ROW 2
#define MAX_PAUSE_DOUBLINGS 8
#define MAX_EXTENSIONS 3
/* This is well above the noise, and below what one path in eight adds. */
#define WORTHWHILE_GAIN 1.12
#define FREE_REPLACEMENTS 8
#define CONGESTED_FAILURES 5 /* The pause after congestion is as after so many trials in vain. */

/* Get the lanes whose further ones would take other paths, or 0 if there are none. */
static uint64_t hashed_class(const struct weft_conn *conn)
{
	uint64_t lanes = weft_lane_class(conn->credits.lane);

	if (lanes == WEFT_WORKER_LANES)
		return conn->cm->ctrl_lane.same_host ? 0 : lanes;
	if (lanes != WEFT_PRIMARY_LANES || weft_conn_config(conn)->ib_split_data != WEFT_AUTO)
		return 0;
	return conn->credits.lane->rail->hashed_paths ? lanes : 0;
}

/* One-sided lanes do not measure theirs. */
static uint64_t round_trip_ns(struct weft_conn *conn)
{
	struct weft_ep *ep = weft_ctrl_lane(conn)->ep;

	return conn->cache.now_one_sided ? 0 : ep->ops->get_acks(ep).min_rtt_ns;
}

/* What is merely on its way is no backlog: on a long path, the caller's window sets the rate. */
static bool has_backlog(const struct weft_conn *conn, const struct weft_reading *reading,
			uint64_t rtt)
{
	return reading->open_bytes >= BACKLOG_FRAGS * (double)conn->cache.min_frag &&
	       reading->open_bytes >= BACKLOG_ROUND_TRIPS * reading->rate * (double)rtt;
}

static bool is_at_full_speed(const struct weft_conn *conn, const struct weft_reading *reading)
{
	const struct weft_device *device = conn->device;
	const struct weft_rail *rail =
		conn->cache.now_one_sided ? device->rails[0] : device->tcp_rails[0];
	int mbps = rail == device->rails[0] ? device->mbps : rail->mbps;

	return !rail->mbps_is_guess &&
	       reading->device_rate >= FULL_SPEED * mbps * BYTES_PER_NS_AT_1_MBPS;
}

static void set_pacing(struct weft_conn *conn, bool on, uint64_t now)
{
	struct weft_lane *lane;

	WEFT_FOR_EACH_LANE(lane, conn, on && !conn->cache.paced ? conn->up : 0)
		lane->pace = (struct weft_pace){ .since = now };
	conn->tx->meter.wants_pacing = on;
	weft_conn_refresh(conn);
}

static void dismiss(struct weft_conn *conn, uint64_t lanes)
{
	struct weft_lane *lane;

	WEFT_FOR_EACH_LANE(lane, conn, lanes)
		weft_dial_end(&lane->setup.dial);
	weft_conn_dismiss(conn, lanes);
}

static uint64_t add_lanes(struct weft_conn *conn, uint64_t lane_class)
{
	uint64_t taken =
		weft_worker_lanes_wanted(conn) | weft_select_wanted(conn) | conn->dismissed;
	uint64_t added = 0;
	struct weft_lane *lane;

	WEFT_FOR_EACH_LANE(lane, conn,
			   lane_class & ~taken & weft_conn_lanes_in(conn, WEFT_LANE_IDLE)) {
		if (__builtin_popcountll(added) == TRIAL_LANES || !weft_lane_make_extra(lane))
			break;
		if (lane_class == WEFT_PRIMARY_LANES)
			weft_select_give_ports(lane);
		else
			lane->history = (struct weft_lane_history){ .has_worked = true };
		added |= weft_lane_bit(lane);
	}
	return added;
}

/*
 * A slow lane first delivers what it holds. Then it is made again, or if it is an extra one, a
 * trial may take its place. If that keeps happening, the paths are not the cause, and the pauses
 * double.
 */
static void replace_slow_lanes(struct weft_conn *conn, uint64_t now)
{
	struct weft_cm_multipath *state = &conn->cm->multipath;
	unsigned doublings = state->replacements - WEFT_MIN(state->replacements, FREE_REPLACEMENTS);
	uint64_t stall = weft_conn_stall_ns(conn), since = now - state->replaced_at, slow = 0;
	uint64_t pause = doublings ? stall << WEFT_MIN(doublings - 1, MAX_PAUSE_DOUBLINGS) : 0;
	struct weft_lane *lane;

	WEFT_FOR_EACH_LANE(lane, conn, since >= pause ? conn->cache.active : 0)
		if (weft_lane_is_slow(lane))
			slow |= weft_lane_bit(lane);
	if (!slow)
		return;
	WEFT_FOR_EACH_LANE(lane, conn, slow) {
		weft_info(WEFT_LOG_NET,
			  "to %s: %s: lane %u is slow, at %.0f Mbit/s, and is replaced",
			  conn->peer.name, lane->name, weft_lane_number(lane),
			  lane->pace.bytes / lane->pace.ns / BYTES_PER_NS_AT_1_MBPS);
	}
	dismiss(conn, slow);
	state->replacements =
		since > pause + WEFT_STEADY_STALL_TIMES * stall ? 1 : state->replacements + 1;
	state->replaced_at = now;
}

/* A connection that has become slower since the last trial need not wait for the next. */
static bool trial_is_due(const struct weft_conn *conn, double rate, uint64_t now)
{
	const struct weft_cm_multipath *state = &conn->cm->multipath;
	unsigned doublings = WEFT_MIN(state->failures, MAX_PAUSE_DOUBLINGS);

	if (state->failures < TRIALS_IN_A_ROW)
		return true;
	if (rate * WORTHWHILE_GAIN * WORTHWHILE_GAIN < state->baseline)
		doublings = 0;
	return now - state->trial_at >= weft_conn_stall_ns(conn) << doublings;
}

static void start_trial(struct weft_conn *conn, double rate)
{
	struct weft_cm_multipath *state = &conn->cm->multipath;

	state->trial = add_lanes(conn, state->lane_class);
	state->baseline = rate;
	state->skip = state->trial != 0;
	state->extensions = 0;
}

/*
 * A reading in which a lane came or went says little, so a trial that seems to fail then goes on.
 */
static void judge_trial(struct weft_conn *conn, double rate, uint64_t now)
{
	struct weft_cm_multipath *state = &conn->cm->multipath;
	bool disturbed = state->trial & ~(conn->up & state->up_before);
	bool worthwhile = rate >= WORTHWHILE_GAIN * state->baseline;

	state->trial &= conn->extra;
	if (!worthwhile && disturbed && state->trial && state->extensions++ < MAX_EXTENSIONS)
		return;
	weft_info(
		WEFT_LOG_NET, "to %s: %d more lanes gave %.0f Mbit/s in place of %.0f, and are %s",
		conn->peer.name, __builtin_popcountll(state->trial), rate / BYTES_PER_NS_AT_1_MBPS,
		state->baseline / BYTES_PER_NS_AT_1_MBPS, worthwhile ? "kept" : "dismissed");
	if (!worthwhile)
		dismiss(conn, state->trial);
	state->failures = worthwhile ? 0 : state->failures + 1;
	state->skip = !worthwhile;
	state->trial = 0;
	state->trial_at = now;
}

/* If good lanes fall silent again and again, more flows only make more loss. */
static void back_off(struct weft_conn *conn, uint64_t now)
{
	struct weft_cm_multipath *state = &conn->cm->multipath;

	if (conn->extra)
		weft_info(WEFT_LOG_NET,
			  "to %s: the network is congested, so %d lanes are dismissed",
			  conn->peer.name, __builtin_popcountll(conn->extra));
	dismiss(conn, conn->extra);
	state->trial = 0;
	state->baseline = 0;
	state->failures = WEFT_MAX(state->failures, CONGESTED_FAILURES);
	state->trial_at = now;
}

static void act_on_reading(struct weft_conn *conn, const struct weft_reading *reading, uint64_t now)
{
	struct weft_cm_multipath *state = &conn->cm->multipath;
	bool wants_more;

	state->backlog_at = now;
	wants_more = !is_at_full_speed(conn, reading);
	set_pacing(conn, wants_more || conn->extra, now);
	if (state->skip) {
		state->skip--;
		return;
	}
	if (state->trial) {
		judge_trial(conn, reading->rate, now);
	} else if (wants_more) {
		replace_slow_lanes(conn, now);
		if (trial_is_due(conn, reading->rate, now))
			start_trial(conn, reading->rate);
	}
}

static void start_afresh(struct weft_conn *conn, uint64_t lane_class, uint64_t now)
{
	dismiss(conn, conn->extra);
	set_pacing(conn, false, now);
	conn->cm->multipath = (struct weft_cm_multipath){ .lane_class = lane_class };
}

/* Dismissing them would leave no lane, and it may not be possible to make another. */
static bool only_extra_primaries_are_left(const struct weft_conn *conn)
{
	uint64_t left = conn->up & WEFT_PRIMARY_LANES & ~conn->dismissed;

	return left && !(left & ~conn->extra);
}

void weft_multipath_step(struct weft_conn *conn, uint64_t now)
{
	struct weft_cm_multipath *state = &conn->cm->multipath;
	struct weft_meter *meter = &conn->tx->meter;
	uint64_t stall = weft_conn_stall_ns(conn), quiet = WEFT_STEADY_STALL_TIMES * stall;
	uint64_t lane_class;

	if (!conn->agreed.multipath || !weft_conn_has_path(conn) ||
	    only_extra_primaries_are_left(conn))
		return;
	lane_class = hashed_class(conn);
	if (lane_class != state->lane_class || (conn->extra && now - state->backlog_at >= quiet))
		start_afresh(conn, lane_class, now);
	if (weft_conn_is_lossy(conn, now))
		back_off(conn, now);
	if (!meter->period || !lane_class)
		meter->period = lane_class ? stall / PERIODS_PER_STALL_TIME : 0;
	if (meter->has_reading && lane_class) {
		uint64_t rtt = round_trip_ns(conn);

		state->lacks_backlog = !has_backlog(conn, &meter->reading, rtt);
		if (!state->lacks_backlog)
			act_on_reading(conn, &meter->reading, now);
		state->up_before = conn->up;
		meter->period =
			WEFT_MAX(stall / PERIODS_PER_STALL_TIME, ROUND_TRIPS_PER_PERIOD * rtt);
	}
	meter->has_reading = false;
	if (conn->extra)
		weft_conn_wake_by(conn, state->backlog_at + quiet);
}
