/* A lane's state machine, what happens when a lane fails, and sending control messages on one. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "net/conn/corruption.h"
#include "net/conn/extra.h"
#include "net/conn/flusher.h"
#include "net/conn/link.h"
#include "net/conn/tx.h"

static const unsigned allowed_next[] = {
	[WEFT_LANE_IDLE] = WEFT_BIT(WEFT_LANE_CONNECTING) | WEFT_BIT(WEFT_LANE_UP),
	[WEFT_LANE_CONNECTING] = WEFT_BIT(WEFT_LANE_UP) | WEFT_BIT(WEFT_LANE_FENCED),
	[WEFT_LANE_UP] = WEFT_BIT(WEFT_LANE_FENCED),
	[WEFT_LANE_FENCED] = WEFT_BIT(WEFT_LANE_IDLE),
};

/* The only function that changes a lane's state. */
static void set_state(struct weft_lane *lane, enum weft_lane_state next)
{
	struct weft_conn *conn = lane->conn;

	WEFT_ASSERT_LOCKED(conn);
	WEFT_ASSERT(allowed_next[lane->state] & WEFT_BIT(next));
	lane->state = next;
	lane->suspect = false;
	if (next == WEFT_LANE_UP)
		conn->up |= weft_lane_bit(lane);
	else
		conn->up &= ~weft_lane_bit(lane);
}

void weft_lane_start_connecting(struct weft_lane *lane, unsigned rail_index, unsigned rkey_index,
				uint32_t epoch)
{
	bool backup = weft_lane_number(lane) == WEFT_BACKUP_LANE;

	set_state(lane, WEFT_LANE_CONNECTING);
	lane->epoch = epoch;
	lane->rail_index = (uint8_t)rail_index;
	lane->rkey_index = backup ? 0 : (uint8_t)rkey_index;
	lane->flush_bit = (uint16_t)WEFT_BIT(backup ? WEFT_MAX_RAILS : rkey_index);
	lane->fence_unsent_on = 0;
	lane->setup.has_peer_addr = lane->setup.sent_own_addr = false;
	lane->history.since = weft_now();
	weft_conn_kick(lane->conn);
}

void weft_lane_bring_up(struct weft_lane *lane)
{
	struct weft_lane_history *history = &lane->history;

	set_state(lane, WEFT_LANE_UP);
	history->since = weft_now();
	history->count_when_up = lane->retired;
	history->failed_tries = 0;
	history->left_path = false;
	lane->silence = (struct weft_silence){ .looked_at = history->since };
	lane->delivered_at_check = lane->retired;
	history->address_pair = lane->address_pair;
	if (!weft_lane_is_ctrl(lane))
		history->has_worked = true;
	weft_conn_refresh(lane->conn);
}

void weft_lane_fence(struct weft_lane *lane)
{
	struct weft_conn *conn = lane->conn;

	if (!weft_lane_is_live(lane))
		return;
	set_state(lane, WEFT_LANE_FENCED);
	lane->trace->up = false; /* A reader that sees the loss counted must not see the lane up. */
	if (conn->agreed.has_one_sided && conn->credits.lane == lane)
		weft_conn_set_credit_lane(conn, NULL, conn->credits.switching);
	else
		weft_conn_refresh(conn);
	if (!lane->ep)
		return;
	/* The kernel goes on delivering the copied sends, in case this process exits meanwhile. */
	if (weft_lane_is_ctrl(lane) && conn->sender && lane->posted != lane->retired)
		lane->ep->ops->seal(lane->ep, true);
	lane->ep->ops->fence(lane->ep);
	atomic_store(&lane->filling, 0);
	atomic_store(&lane->arriving, false);
	weft_lane_update_link(lane);
	lane->launched_at_fence = atomic_load(&lane->ep->launched);
	if (conn->sender)
		weft_tx_retire_checked(lane, atomic_load(&lane->ep->delivered));
	else
		lane->retired = atomic_load(&lane->ep->delivered);
	conn->end.owes_counts |= lane->ep->had_ack_now;
	if (lane->ep->memory_fault)
		weft_conn_on_memory_fault(conn, lane->ep->why);
}

void weft_lane_reset(struct weft_lane *lane)
{
	if (lane->state == WEFT_LANE_IDLE)
		return;
	set_state(lane, WEFT_LANE_IDLE);
	if (lane->ep)
		lane->ep->ops->close(lane->ep);
	lane->ep = NULL;
	if (!lane->conn->sender)
		weft_conn_forget_extra(lane->conn, weft_lane_bit(lane));
	if (lane->conn->flusher && weft_lane_is_one_sided(lane))
		weft_flusher_remove_lane(lane);
}

/*
 * A sender's FENCE goes on every lane that can carry it, since any of them may be dead too. A
 * receiver's FENCE_ACK goes on the control lane and the credit lane, because it cannot tell which
 * other one-sided lanes the sender has finished connecting. The control lane itself needs neither:
 * the next CONNECT handshake is its FENCE, and the ACCEPT is its FENCE_ACK.
 */
void weft_lane_abandon(struct weft_lane *lane)
{
	struct weft_conn *conn = lane->conn;

	if (!weft_lane_is_live(lane))
		return;
	weft_lane_fence(lane);
	weft_conn_kick(conn);
	if (weft_lane_is_ctrl(lane))
		return;
	if (conn->sender) {
		lane->fence_unsent_on = WEFT_CTRL_BIT | (conn->up & WEFT_ONE_SIDED_LANES);
	} else {
		lane->fence_unsent_on = WEFT_CTRL_BIT | weft_lane_bit(conn->credits.lane);
		weft_lane_reset(lane);
	}
}

void weft_lane_give_up(struct weft_lane *lane)
{
	bool was_up = weft_lane_is_up(lane);

	lane->setup.mtu = 0;
	weft_lane_log_failure(lane, lane->why);
	weft_lane_abandon(lane);
	if (was_up) {
		weft_backoff_on_loss(lane, weft_now());
		lane->history.stalled = false;
	} else {
		weft_backoff_on_failed_try(lane, weft_now());
	}
}

void weft_lane_leave_path(struct weft_lane *lane)
{
	lane->history.left_path = true;
	weft_lane_give_up(lane);
}

void weft_lane_set_why(struct weft_lane *lane, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	vsnprintf(lane->why, sizeof(lane->why), fmt, args);
	va_end(args);
}

void weft_lane_suspect(struct weft_lane *lane)
{
	if (lane->suspect)
		return;
	weft_info(WEFT_LOG_NET, "%s %s: %s is suspect: %s", lane->conn->sender ? "to" : "from",
		  lane->conn->peer.name, lane->name, lane->why);
	lane->suspect = true;
	lane->silence.acks = lane->ep->ops->get_progress(lane->ep).acks;
	lane->history.failed_tries = 0;
	weft_conn_kick(lane->conn);
}

void weft_lane_fail(struct weft_lane *lane, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	vsnprintf(lane->why, sizeof(lane->why), fmt, args);
	va_end(args);
	weft_lane_give_up(lane);
}

void weft_lane_lose_path(struct weft_lane *lane, const char *fmt, ...)
{
	struct weft_conn *conn = lane->conn;
	bool is_kept = !conn->sender && !conn->agreed.has_one_sided && weft_lane_is_ctrl(lane);
	va_list args;

	if (is_kept && lane->suspect)
		return;
	va_start(args, fmt);
	vsnprintf(lane->why, sizeof(lane->why), fmt, args);
	va_end(args);
	if (is_kept)
		weft_lane_suspect(lane);
	else
		weft_lane_give_up(lane);
}

void weft_lane_on_error(struct weft_lane *lane, int err)
{
	struct weft_conn *conn = lane->conn;
	const char *why = lane->ep->why;

	/* No other lane would cure a broken protocol or a bad buffer, so they are fatal. */
	if (err == -EPROTO)
		weft_conn_fail(conn, -ENOTCONN,
			       "the peer broke the protocol (%s); check the network for corruption",
			       why);
	else if (err == -EFAULT)
		weft_conn_fail(conn, -EINVAL, "a buffer is not mapped (%s); was it freed?", why);
	if (weft_lane_is_ctrl(lane)) {
		/* Our upcall refused an oversize message. The lane must still carry our CLOSE. */
		if (err == -EMSGSIZE)
			return;
		lane->hung_up |= err == -ESHUTDOWN;
		lane->ended_by_peer |= err == -ESHUTDOWN || err == -ECONNRESET || err == -EPIPE;
	}
	if (conn->end.err)
		weft_lane_fence(lane);
	else if (err == -EBADMSG)
		weft_lane_on_corrupt_socket(lane);
	else if (weft_lane_is_one_sided(lane))
		weft_lane_fail(lane, "%s", why);
	else if (!conn->sender && !weft_lane_is_ctrl(lane) && err == -ESHUTDOWN)
		weft_lane_abandon(lane); /* The sender has dismissed it. */
	else
		weft_lane_fail(lane, "%s. Look for a firewall or NAT that drops connections", why);
}

int weft_lane_send_ctrl(struct weft_lane *lane, const struct weft_ctrl_msg *msgs, unsigned count)
{
	WEFT_ASSERT_LOCKED(lane->conn);
	if (!weft_lane_is_up(lane))
		return -ENOTCONN;
	return lane->ep->ops->send_ctrl(lane->ep, msgs, count);
}

int weft_lane_send_with_payload(struct weft_lane *lane, const struct weft_ctrl_msg *msg,
				const void *payload, size_t len)
{
	struct weft_ctrl_msg msgs[WEFT_MAX_PAYLOAD_BYTES / WEFT_PAYLOAD_CHUNK_BYTES + 1] = { 0 };
	unsigned count = 0;

	WEFT_ASSERT(weft_lane_is_ctrl(lane));
	for (size_t at = 0; at < len; at += WEFT_PAYLOAD_CHUNK_BYTES, count++) {
		msgs[count].kind = WEFT_CTRL_PAYLOAD;
		memcpy(msgs[count].chunk, (const char *)payload + at,
		       WEFT_MIN(len - at, WEFT_PAYLOAD_CHUNK_BYTES));
	}
	msgs[count] = *msg;
	return weft_lane_send_ctrl(lane, msgs, count + 1);
}

void weft_lanes_send_ctrl(struct weft_conn *conn, uint64_t *unsent_on,
			  const struct weft_ctrl_msg *msg)
{
	struct weft_lane *lane;

	WEFT_FOR_EACH_LANE(lane, conn, *unsent_on)
		if (weft_lane_send_ctrl(lane, msg, 1) != -EAGAIN)
			*unsent_on &= ~weft_lane_bit(lane);
}
