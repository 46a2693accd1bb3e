/*
 * When a lane is tried again. T is the stall time, which is a second unless WEFT_STALL_MS is set.
 */
#include "net/conn/link.h"

/* Limits on how often T/4 is doubled. */
#define UP_TO_4_T 4
#define UP_TO_8_T 5
#define UP_TO_32_T 7
#define UP_TO_256_T 10

/* An urgent lane's pause is this many times shorter, so it is at most 8 T / 32, which is T/4. */
#define URGENT_DIVISOR 32

static uint64_t quarter_doubled(const struct weft_lane *lane, unsigned times, unsigned limit)
{
	return (weft_conn_stall_ns(lane->conn) / 4) << WEFT_MIN(times, limit);
}

bool weft_backoff_is_steady(const struct weft_lane *lane, uint64_t now)
{
	return now > lane->history.since + WEFT_STEADY_STALL_TIMES * weft_conn_stall_ns(lane->conn);
}

/* A flapping port is kept out of use for twice as long after each loss. */
void weft_backoff_on_loss(struct weft_lane *lane, uint64_t now)
{
	struct weft_lane_history *history = &lane->history;

	if (weft_backoff_is_steady(lane, now))
		history->losses = history->stall_doublings = 0;
	history->held_until = now + quarter_doubled(lane, history->losses, UP_TO_32_T);
	if (history->losses < UINT8_MAX)
		history->losses++;
	if (!lane->conn->end.err)
		lane->trace->failovers++;
	history->delivered_nothing = lane->conn->sender && weft_lane_is_one_sided(lane) &&
				     lane->retired == history->count_when_up &&
				     lane->posted != lane->retired;
	history->failed_at = now;
}

void weft_backoff_on_failed_try(struct weft_lane *lane, uint64_t now)
{
	if (lane->history.failed_tries < UINT32_MAX)
		lane->history.failed_tries++;
	/* A lane that is up and still dials is looking for the link that it has lost. */
	if (weft_lane_is_up(lane) && lane->conn->trace->lost_link &&
	    !lane->conn->agreed.has_one_sided)
		weft_link_count_failures(lane->conn, lane->conn->trace->lost_link, 1, 0);
	else
		lane->trace->retries++;
	lane->history.failed_at = now;
}

/* The pause doubles with each sweep over a lane's candidates. There is none within a sweep. */
static uint64_t pause_after_failure(const struct weft_lane *lane, bool urgent)
{
	const struct weft_lane_history *history = &lane->history;
	unsigned candidates = WEFT_MAX(history->candidates, 1);
	unsigned sweeps = history->failed_tries / candidates;

	if (!sweeps || history->failed_tries % candidates)
		return 0;
	if (urgent)
		return quarter_doubled(lane, sweeps, UP_TO_8_T) / URGENT_DIVISOR;
	return quarter_doubled(lane, sweeps - 1, history->has_worked ? UP_TO_4_T : UP_TO_256_T);
}

/* Urgency lifts the hold on a flapping lane, unless it keeps taking data and dropping it. */
bool weft_backoff_is_due(struct weft_lane *lane, bool urgent, uint64_t now)
{
	const struct weft_lane_history *history = &lane->history;
	uint64_t due = history->failed_at + pause_after_failure(lane, urgent);

	if (!urgent || (history->delivered_nothing && history->losses > 1))
		due = WEFT_MAX(due, history->held_until);
	if (!urgent)
		due = WEFT_MAX(due, history->shunned_until);
	if (now < due)
		weft_conn_wake_by(lane->conn, due);
	return now >= due;
}
