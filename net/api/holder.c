#include "net/api/holder.h"

#include "base/text.h"
#include "net/cm/endpoint.h"
#include "net/cm/linger.h"
#include "net/data/progress.h"
#include "net/data/send.h"
#include "net/mem/gpu_copy.h"
#include "net/mem/mr.h"
#include "net/mem/unpack.h"
#include "net/proto/proto.h"
#include "net/proto/rtu.h"

static void set_holder(struct weft_conn *conn, enum weft_conn_holder next)
{
	WEFT_ASSERT_LOCKED(conn);
	WEFT_ASSERT(next > conn->holder);
	conn->holder = next;
}

/* The sender expects no answer to its RTU, so it is the receiver that must find a silent path. */
static void poll_for_rtu(struct weft_conn *conn)
{
	if (weft_now_coarse() < conn->stall.coarse_due)
		return;
	weft_conn_progress(conn, conn->up);
	if (!conn->end.err)
		weft_conn_check_stalls(conn, true);
}

/* A receiver is returned even if it has ended since its RTU, because it may still hold messages. */
static bool is_ready(struct weft_conn *conn)
{
	if (conn->sender)
		return conn->state == WEFT_CONN_ESTABLISHED;
	if (conn->state == WEFT_CONN_ESTABLISHED && !conn->proto->rtu_received)
		poll_for_rtu(conn);
	return weft_conn_was_established(conn) && conn->proto->rtu_received;
}

static void give_to_owner(struct weft_conn *conn)
{
	const struct weft_rail *rail = conn->device->tcp_rails[0];

	set_holder(conn, WEFT_HELD_BY_OWNER);
	if (conn->sender) {
		weft_rtu_queue(conn, WEFT_CTRL_BIT | weft_lane_bit(conn->credits.lane));
		weft_rtu_send_pending(conn);
		weft_conn_kick(conn);
	}
	if (conn->agreed.has_one_sided && conn->credits.lane != weft_ctrl_lane(conn))
		rail = conn->device->rails[0];
	weft_info(WEFT_LOG_NET, "%s %s over %s %s", conn->sender ? "sending to" : "receiving from",
		  conn->peer.name, rail->transport->name, conn->device->name);
}

int weft_conn_hand_over(struct weft_conn *conn)
{
	int err = 0;

	if (!weft_lock_try_acquire(&conn->lock))
		return -EAGAIN;
	if (is_ready(conn))
		give_to_owner(conn);
	else
		err = weft_conn_result(conn);
	weft_conn_unlock(conn);
	if (!err)
		weft_mrs_on_conn_open();
	return err;
}

static void log_traffic(const struct weft_conn *conn)
{
	struct weft_rail_bytes traffic[WEFT_MAX_TRAFFIC];
	int count = weft_conn_list_traffic(conn, traffic);
	char lanes[700] = "";

	for (int i = 0; i < count; i++)
		weft_text_append(lanes, sizeof(lanes), " %s/%s=%llu",
				 traffic[i].rail->transport->name, traffic[i].rail->name,
				 (unsigned long long)traffic[i].bytes);
	if (conn->unpack)
		weft_info(WEFT_LOG_NET, "the GPU gathered %llu bytes from %s",
			  (unsigned long long)conn->unpack->gathered_bytes, conn->peer.name);
	weft_info(WEFT_LOG_NET, "closed after %s %s; bytes by lane:%s",
		  conn->sender ? "sending to" : "receiving from", conn->peer.name, lanes);
}

/* A sender with unacknowledged copies is left running, and the service thread shuts it down. */
void weft_conn_close(struct weft_conn *conn)
{
	bool was_owned = conn->holder == WEFT_HELD_BY_OWNER;
	uint64_t serial = conn->serial;

	weft_conn_lock(conn);
	if (was_owned)
		weft_linger_look_for_close(conn);
	if (weft_conn_uses(conn, NULL))
		weft_conn_abort_requests(conn);
	else if (!weft_linger_has_unacked(conn))
		weft_conn_shut_down(conn);
	if (was_owned)
		log_traffic(conn);
	set_holder(conn, WEFT_HELD_BY_SERVICE);
	weft_linger_begin(conn);
	conn->trace->closed_by_owner = true;
	atomic_store(&conn->wakeup.owner_active, false);
	weft_conn_kick(conn);
	weft_conn_unlock(conn);
	/* From here on the service thread may free the connection. */
	if (!was_owned)
		return;
	weft_gpu_copies_await_abandoned();
	weft_mrs_on_conn_close(serial);
}
