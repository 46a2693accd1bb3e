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
 * A receiver exits once the sender's kernel has its counts, so it cannot repeat any that were
 * damaged. What the sockets have taken then counts as delivered, as under NCCL's own transport.
 */
void weft_close_on_peer_exit(struct weft_conn *conn)
{
	struct weft_lane *lane;

	conn->end.peer_exited = true;
	if (!conn->sender || !conn->end.saw_corruption)
		return;
	WEFT_FOR_EACH_LANE(lane, conn, WEFT_SOCKET_LANES) {
		weft_lane_fence(lane);
		weft_tx_retire_checked(lane, lane->launched_at_fence);
	}
}
