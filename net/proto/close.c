#include "net/proto/close.h"

#include <string.h>

#include "net/conn/tx.h"
#include "net/proto/proto.h"

/*
 * The receiver may have closed before its last acknowledgements left, so its counts are what
 * completes those sends. A control lane that is up has brought the CLOSE, and its own count with
 * it.
 */
static void retire_by_counts(struct weft_conn *conn, const uint32_t *counts)
{
	struct weft_lane *lane;

	WEFT_FOR_EACH_LANE(lane, conn, WEFT_ALL_LANES & ~(conn->up & WEFT_CTRL_BIT)) {
		weft_lane_fence(lane);
		weft_tx_retire_checked(lane, counts[weft_lane_number(lane)]);
	}
}

int weft_close_on_info(struct weft_conn *conn, const struct weft_close_info *info)
{
	if (info->msg.reason > WEFT_CLOSE_OVERSIZE)
		return -EPROTO;
	if (conn->sender)
		retire_by_counts(conn, info->counts);
	else if (info->msg.rtu)
		conn->proto->rtu_received = true;
	weft_conn_fail_peer_closed(conn, &info->msg);
	return 0;
}

int weft_close_on_msg(struct weft_conn *conn, const struct weft_ctrl_msg *msg)
{
	struct weft_close_info info = { .msg = *msg };

	if (conn->proto->payload_len < sizeof(info.counts))
		return -EPROTO;
	memcpy(info.counts, conn->proto->payload, sizeof(info.counts));
	return weft_close_on_info(conn, &info);
}

/*
 * A process exits once the peer's kernel has its final counts or its RTU, so it cannot repeat them
 * if they were damaged. The peer then assumes the best, as under NCCL's own transport: that the
 * connect has returned, and that what the sockets have taken was delivered.
 */
void weft_close_on_peer_exit(struct weft_conn *conn)
{
	struct weft_lane *lane;

	conn->end.peer_exited = true;
	if (!conn->end.saw_corruption)
		return;
	if (!conn->sender) {
		conn->proto->rtu_received = true;
		return;
	}
	WEFT_FOR_EACH_LANE(lane, conn, WEFT_SOCKET_LANES) {
		weft_lane_fence(lane);
		weft_tx_retire_checked(lane, lane->launched_at_fence);
	}
}
