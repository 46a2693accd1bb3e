#include "net/conn/corruption.h"

/* So many faults, with no steady spell between any two, mean that the rail keeps corrupting. */
#define TOO_MANY 3
#define SHUN_STALL_TIMES 256

void weft_lane_shun(struct weft_lane *lane, uint64_t now)
{
	lane->history.shunned_until = now + SHUN_STALL_TIMES * weft_conn_stall_ns(lane->conn);
	lane->history.keeps_corrupting = true;
}

/* Worker lanes take the control lane's route, unless they are spread over a fused device. */
static struct weft_lane *route_owner(struct weft_lane *lane)
{
	if (weft_lane_bit(lane) & WEFT_WORKER_LANES && !lane->conn->agreed.fused_tcp)
		return weft_ctrl_lane(lane->conn);
	return lane;
}

/* Returns how many there have been lately. */
static uint32_t count_faults(struct weft_lane *lane, uint32_t count, uint64_t now)
{
	struct weft_lane_history *history = &route_owner(lane)->history;

	weft_trace_count_corruptions(lane->rail->name, count);
	weft_trace_sum_add(&lane->link.trace->corruptions, count);
	if (now - history->corrupted_at > WEFT_STEADY_STALL_TIMES * weft_conn_stall_ns(lane->conn))
		history->corruptions = 0;
	history->corrupted_at = now;
	history->corruptions += count;
	return history->corruptions;
}

void weft_lane_on_corrupt_socket(struct weft_lane *lane)
{
	uint64_t now = weft_now();

	lane->conn->end.saw_corruption = true;
	if (count_faults(lane, 1, now) >= TOO_MANY && lane->conn->sender)
		weft_lane_shun(route_owner(lane), now);
	weft_lane_fail(lane,
		       "a checksum was wrong, so %s, and are sent again. " WEFT_CORRUPTION_ADVICE,
		       lane->ep->why);
}

void weft_lane_review_corrupt_packets(struct weft_lane *lane)
{
	uint32_t fresh = atomic_exchange(&lane->ep->corrupt_packets, 0), lately;
	uint64_t now = weft_now();

	if (!fresh)
		return;
	lately = count_faults(lane, fresh, now);
	if (lately == fresh)
		weft_conn_warn(
			lane->conn, WEFT_NOTICE_CORRUPTION,
			"%s: a checksum was wrong, so a packet was changed on the way, and is "
			"sent again. " WEFT_CORRUPTION_ADVICE,
			lane->name);
	if (lately < TOO_MANY)
		return;
	weft_lane_shun(lane, now);
	weft_lane_fail(lane, "checksums keep being wrong on %s. " WEFT_CORRUPTION_ADVICE,
		       lane->rail->name);
}
