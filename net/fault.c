/*
 * How connections end. A fault is first only noted, because a peer that closes after its last
 * message is normal: it is logged when, and if, it stops one of the owner's calls.
 */
#include <stdarg.h>
#include <stdio.h>

#include "net/conn.h"

/*
 * Lanes are not ordered among themselves, so word of a sender's end can overtake the completion of
 * its last piece. Receives get this long to finish regardless.
 */
#define GRACE_NS (100 * WEFT_MSEC)

/* The first fault stands. Returns whether this is it. */
static bool note_fault(struct weft_conn *conn, int err, enum weft_close_reason reason,
		       uint64_t grace)
{
	struct weft_fault *fault = &conn->fault;

	if (fault->err || fault->settled)
		return false;
	fault->err = err;
	fault->due = weft_now() + grace;
	fault->ending.bye.reason = (uint8_t)reason;
	weft_conn_review(conn);
	weft_conn_stir(conn);
	return true;
}

int weft_conn_fail(struct weft_conn *conn, int err, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	if (note_fault(conn, err, err == -ECANCELED ? WEFT_CLOSE_ABORTED : WEFT_CLOSE_FAILED, 0))
		vsnprintf(conn->fault.text, sizeof(conn->fault.text), fmt, args);
	va_end(args);
	return conn->fault.err;
}

/* This outranks word of the peer's end, which an eager sender may give before it is found. */
int weft_conn_oversize(struct weft_conn *conn, uint64_t sent, uint64_t room, int tag)
{
	struct weft_fault *fault = &conn->fault;

	note_fault(conn, -EMSGSIZE, WEFT_CLOSE_OVERSIZE, 0);
	if (fault->settled)
		return fault->err;
	fault->err = -EMSGSIZE;
	fault->due = 0;
	fault->ending.bye = (struct weft_ctrl_msg){ .reason = WEFT_CLOSE_OVERSIZE, .tag = tag };
	fault->ending.bye.capacity = room;
	fault->ending.bye.sent = sent;
	snprintf(
		fault->text, sizeof(fault->text),
		"a send of %llu bytes (tag %d) is larger than its receive of %llu bytes. The ranks "
		"probably disagree on a count or a type, or on NCCL_BUFFSIZE, NCCL_PROTO or "
		"NCCL_ALGO",
		(unsigned long long)sent, tag, (unsigned long long)room);
	return fault->err;
}

/* The receiver's counts are the truth: it may have closed before its last acknowledgements left. */
static void take_counts(struct weft_conn *conn, const uint32_t *counts)
{
	struct weft_path *path;

	WEFT_EACH_PATH(path, conn, WEFT_ALL_LANES) {
		/* A live home lane brought this, and its own count with it. */
		if (path == conn->paths && weft_path_up(path))
			continue;
		weft_path_fence(path);
		weft_replay_tally(path, counts[weft_path_number(path)]);
	}
}

int weft_conn_heard_ending(struct weft_conn *conn, const struct weft_close_info *ending)
{
	static const char *const reasons[] = {
		[WEFT_CLOSE_NORMAL] = "the peer closed the connection",
		[WEFT_CLOSE_ABORTED] = "the peer aborted with requests open",
		[WEFT_CLOSE_FAILED] = "the peer gave the connection up",
	};
	const struct weft_ctrl_msg *bye = &ending->bye;

	if (bye->reason > WEFT_CLOSE_OVERSIZE)
		return -EPROTO;
	conn->fault.peer_spoke = true;
	conn->claimed |= !conn->sender && bye->claimed;
	if (conn->sender)
		take_counts(conn, ending->counts);
	if (bye->reason == WEFT_CLOSE_OVERSIZE)
		weft_conn_oversize(conn, bye->sent, bye->capacity, bye->tag);
	else if (note_fault(conn, -ENOTCONN, WEFT_CLOSE_NORMAL, conn->sender ? 0 : GRACE_NS))
		snprintf(conn->fault.text, sizeof(conn->fault.text),
			 "%s; look at that rank's log first", reasons[bye->reason]);
	return 0;
}

void weft_conn_abort(struct weft_conn *conn)
{
	if (conn->trace->open_count && conn->trace->open->waited_ms)
		weft_trace_dump();
	weft_conn_fail(conn, -ECANCELED,
		       "the connection ended when memory was deregistered under an open request");
	weft_conn_settle(conn);
	if (conn->flusher)
		weft_flusher_fence(conn->flusher);
}

/* If the BYE is lost, the peer dials again and is told the same ending. */
void weft_conn_settle(struct weft_conn *conn)
{
	struct weft_close_info *ending = &conn->fault.ending;
	struct weft_path *home = conn->paths, *path;

	if (conn->fault.settled)
		return;
	WEFT_EACH_PATH(path, conn, WEFT_ALL_LANES & ~WEFT_LANE_BIT(WEFT_CTRL_LANE)) {
		weft_path_fence(path);
		ending->counts[weft_path_number(path)] = path->retired;
	}
	ending->bye.kind = WEFT_CTRL_CLOSE;
	ending->bye.claimed = conn->owned;
	weft_note_enclose(conn, &ending->bye, ending->counts, sizeof(ending->counts));
	weft_path_fence(home);
	ending->counts[WEFT_CTRL_LANE] = home->retired;
	conn->fault.settled = true;
}

void weft_conn_check_fault(struct weft_conn *conn)
{
	if (conn->fault.err && !conn->fault.settled && weft_now() >= conn->fault.due)
		weft_conn_settle(conn);
}

int weft_conn_verdict(struct weft_conn *conn)
{
	struct weft_fault *fault = &conn->fault;

	if (!fault->settled)
		return -EAGAIN;
	if (!fault->logged) {
		weft_conn_warn(conn, WEFT_LOG_ONLY, "%s", fault->text);
		weft_trace_fail(&conn->trace->entry, fault->text);
	}
	fault->logged = true;
	return fault->err;
}
