#include <stdarg.h>
#include <stdio.h>

#include "net/conn/conn.h"
#include "net/conn/flusher.h"

/*
 * Lanes are not ordered among themselves, so a sender's CLOSE can overtake the completion of its
 * last fragment. Receives therefore get this long to finish after a CLOSE.
 */
#define GRACE_NS (100 * WEFT_MSEC)

/* Only the first error counts. Returns whether this is the first. */
static bool record_error(struct weft_conn *conn, int err, enum weft_close_reason reason,
			 uint64_t grace)
{
	if (weft_conn_is_ending(conn))
		return false;
	conn->end.err = err;
	conn->end.shutdown_at = weft_now() + grace;
	conn->end.close_info.msg.reason = (uint8_t)reason;
	weft_conn_set_state(conn, WEFT_CONN_FAILING);
	weft_conn_refresh(conn);
	weft_conn_kick(conn);
	return true;
}

int weft_conn_fail(struct weft_conn *conn, int err, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	if (record_error(conn, err, err == -ECANCELED ? WEFT_CLOSE_ABORTED : WEFT_CLOSE_FAILED, 0))
		vsnprintf(conn->end.text, sizeof(conn->end.text), fmt, args);
	va_end(args);
	return conn->end.err;
}

/*
 * This error replaces an earlier one. An eager sender may have closed before the receiver finds
 * that its message is too large, and the user needs to hear of the size and not of the close.
 */
int weft_conn_fail_oversize(struct weft_conn *conn, uint64_t sent, uint64_t capacity, int tag)
{
	struct weft_conn_end *end = &conn->end;

	record_error(conn, -EMSGSIZE, WEFT_CLOSE_OVERSIZE, 0);
	if (conn->state == WEFT_CONN_ENDED)
		return end->err;
	end->err = -EMSGSIZE;
	end->shutdown_at = 0;
	end->close_info.msg = (struct weft_ctrl_msg){ .reason = WEFT_CLOSE_OVERSIZE, .tag = tag };
	end->close_info.msg.capacity = capacity;
	end->close_info.msg.sent = sent;
	snprintf(
		end->text, sizeof(end->text),
		"a send of %llu bytes (tag %d) is larger than its receive of %llu bytes. The ranks "
		"probably disagree on a count or a type, or on NCCL_BUFFSIZE, NCCL_PROTO or "
		"NCCL_ALGO",
		(unsigned long long)sent, tag, (unsigned long long)capacity);
	return end->err;
}

/*
 * A peer that aborts can cause one such fault, and its CLOSE then explains more. A region that is
 * deregistered under puts can cause one on every lane, before its credit resets the count.
 */
void weft_conn_on_memory_fault(struct weft_conn *conn, const char *why)
{
	if (conn->memory_faults++ > (conn->rma ? WEFT_MAX_STRIPE : 0))
		weft_conn_fail(conn, -EIO,
			       "two lanes could not reach their memory, so no other path is tried: "
			       "%s. Turn ACS off, put the IOMMU in passthrough mode (`weft doctor` "
			       "checks both as root), or set NCCL_NET_GDR_LEVEL=LOC",
			       why);
}

void weft_conn_fail_peer_closed(struct weft_conn *conn, const struct weft_ctrl_msg *msg)
{
	static const char *const reasons[] = {
		[WEFT_CLOSE_NORMAL] = "the peer closed the connection",
		[WEFT_CLOSE_ABORTED] = "the peer aborted with requests open",
		[WEFT_CLOSE_FAILED] = "the peer gave the connection up",
	};

	conn->end.peer_closed = true;
	if (msg->reason == WEFT_CLOSE_OVERSIZE)
		weft_conn_fail_oversize(conn, msg->sent, msg->capacity, msg->tag);
	else if (record_error(conn, -ENOTCONN, WEFT_CLOSE_NORMAL, conn->sender ? 0 : GRACE_NS))
		snprintf(conn->end.text, sizeof(conn->end.text),
			 "%s; look at that rank's log first", reasons[msg->reason]);
}

/* If the CLOSE is lost, the peer dials again and gets close_info in a REJECT_CLOSED. */
void weft_conn_shut_down(struct weft_conn *conn)
{
	struct weft_close_info *info = &conn->end.close_info;
	struct weft_lane *ctrl = weft_ctrl_lane(conn), *lane;

	if (conn->state == WEFT_CONN_ENDED)
		return;
	WEFT_FOR_EACH_LANE(lane, conn, WEFT_ALL_LANES & ~WEFT_CTRL_BIT) {
		weft_lane_fence(lane);
		info->counts[weft_lane_number(lane)] = lane->retired;
	}
	info->msg.kind = WEFT_CTRL_CLOSE;
	info->msg.rtu = conn->holder != WEFT_HELD_BY_SCOPE;
	weft_lane_send_with_payload(ctrl, &info->msg, info->counts, sizeof(info->counts));
	weft_lane_fence(ctrl);
	info->counts[WEFT_CTRL_LANE] = ctrl->retired;
	weft_conn_set_state(conn, WEFT_CONN_ENDED);
}

void weft_conn_shut_down_if_due(struct weft_conn *conn)
{
	if (conn->state == WEFT_CONN_FAILING && weft_now() >= conn->end.shutdown_at)
		weft_conn_shut_down(conn);
}

void weft_conn_abort(struct weft_conn *conn)
{
	/* An abort after a long wait is how a watchdog ends a hung job, so keep the evidence. */
	if (conn->trace->open_count && conn->trace->open->waited_ms)
		weft_trace_dump();
	weft_conn_fail(conn, -ECANCELED,
		       "the connection ended when memory was deregistered under an open request");
	weft_conn_shut_down(conn);
	if (conn->flusher)
		weft_flusher_fence(conn->flusher);
}

int weft_conn_result(struct weft_conn *conn)
{
	struct weft_conn_end *end = &conn->end;

	if (conn->state != WEFT_CONN_ENDED)
		return -EAGAIN;
	if (!end->logged) {
		weft_conn_warn(conn, conn->rma ? WEFT_NOTICE_RMA : WEFT_LOG_ONLY, "%s", end->text);
		weft_trace_fail(&conn->trace->entry, end->text);
	}
	end->logged = true;
	return end->err;
}
