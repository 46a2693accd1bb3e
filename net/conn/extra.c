#include "net/conn/extra.h"

static _Atomic int total;

bool weft_lane_make_extra(struct weft_lane *lane)
{
	struct weft_conn *conn = lane->conn;

	WEFT_ASSERT(!(conn->extra & weft_lane_bit(lane)));
	if (atomic_fetch_add(&total, 1) >= weft_conn_config(conn)->multipath_lanes) {
		atomic_fetch_sub(&total, 1);
		return false;
	}
	conn->extra |= weft_lane_bit(lane);
	return true;
}

void weft_conn_forget_extra(struct weft_conn *conn, uint64_t lanes)
{
	if (!(conn->extra & lanes))
		return;
	atomic_fetch_sub(&total, __builtin_popcountll(conn->extra & lanes));
	conn->extra &= ~lanes;
}

void weft_conn_dismiss(struct weft_conn *conn, uint64_t lanes)
{
	weft_conn_forget_extra(conn, lanes);
	conn->dismissed |= lanes;
	weft_conn_refresh(conn);
}

void weft_conn_finish_dismissals(struct weft_conn *conn, uint64_t now)
{
	struct weft_lane *lane;

	WEFT_FOR_EACH_LANE(lane, conn, conn->dismissed) {
		if (weft_lane_is_up(lane) && lane->posted != lane->retired) {
			weft_conn_wake_by(conn, now + weft_conn_stall_ns(conn) / 64);
			continue;
		}
		weft_lane_abandon(lane);
		conn->dismissed &= ~weft_lane_bit(lane);
	}
}
