/*
 * How connections end. A fault is first only noted, because a peer that closes after its last
 * message is normal: it is logged when, and if, it stops one of the owner's calls.
 */
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "net/conn.h"

/*
 * Lanes are not ordered among themselves, so word of the peer's end can overtake its last
 * completion, or the note that says why. Requests get this long to finish regardless.
 */
#define GRACE_NS (100 * WEFT_MSEC)
/* A receiver that closes a bulk lane sends its tally on the home lane, which may be retransmitting.
 */
#define TALLY_NS (5 * WEFT_SEC)

WEFT_PRINTF(5, 6)
static int note_fault(struct weft_conn *conn, int err, enum weft_bye_reason reason, uint64_t grace,
		      const char *fmt, ...)
{
	struct weft_fault *fault = &conn->fault;
	uint64_t due = weft_now() + grace;
	va_list args;

	if (fault->settled)
		return fault->err;
	fault->due = WEFT_MIN(fault->err ? fault->due : UINT64_MAX, due);
	fault->err = err;
	conn->lone = NULL;
	fault->bye = (struct weft_note){ .kind = WEFT_BYE, .reason = (uint8_t)reason };
	va_start(args, fmt);
	vsnprintf(fault->text, sizeof(fault->text), fmt, args);
	va_end(args);
	if (conn->task.loop)
		weft_task_poke(&conn->task);
	return err;
}

void weft_path_fence(struct weft_path *path)
{
	if (!weft_path_up(path))
		return;
	path->down = true;
	path->conn->lone = NULL;
	path->lane->transport->fence(path->lane);
}

void weft_path_lost(struct weft_path *path, int err)
{
	struct weft_conn *conn = path->conn;
	const char *why = path->lane->why;
	bool home = path == conn->paths;

	/* Keep the home lane up for the parting note if it was we who ended it. */
	if (!home || err != -EMSGSIZE)
		weft_path_fence(path);
	/* A sender's exit closes idle bulk lanes at once, while the home lane still delivers. */
	if (err == -ESHUTDOWN && !home && !conn->sender)
		return;
	/* A peer that died without a word is also why another lane has just failed. */
	if (conn->fault.err && !(home && conn->fault.err == -ENOTCONN && !conn->fault.peer_spoke))
		return;
	if (err == -EPROTO)
		note_fault(conn, -ENOTCONN, WEFT_BYE_FAILED, 0,
			   "the peer broke the protocol (%s); check the network for corruption",
			   why);
	else if (home)
		note_fault(
			conn, -ENOTCONN, WEFT_BYE_FAILED, GRACE_NS,
			"the peer has exited or been cut off (%s); look at that rank's log first",
			why);
	else
		note_fault(conn, -ENOTCONN, WEFT_BYE_FAILED,
			   err == -ESHUTDOWN ? TALLY_NS : GRACE_NS, "lane %d failed: %s",
			   (int)(path - conn->paths), why);
}

int weft_conn_oversize(struct weft_conn *conn, uint64_t sent, uint64_t room, int tag)
{
	int err = note_fault(conn, -EMSGSIZE, WEFT_BYE_OVERSIZE, 0,
			     "a send of %llu bytes (tag %d) is larger than its receive of %llu "
			     "bytes. The ranks probably disagree on a count or a type, or on "
			     "NCCL_BUFFSIZE, NCCL_PROTO or NCCL_ALGO",
			     (unsigned long long)sent, tag, (unsigned long long)room);

	conn->fault.bye.tag = tag;
	conn->fault.bye.room = room;
	conn->fault.bye.sent = sent;
	return err;
}

/* What the peer says replaces what was guessed from a lane that it closed. */
int weft_conn_heard_bye(struct weft_conn *conn, const struct weft_note *bye)
{
	static const char *const reasons[] = {
		[WEFT_BYE_CLOSED] = "the peer closed the connection",
		[WEFT_BYE_ABORTED] = "the peer aborted with requests open",
		[WEFT_BYE_FAILED] = "the peer lost a lane of the connection",
	};

	conn->fault.peer_spoke = true;
	if (bye->reason == WEFT_BYE_OVERSIZE)
		weft_conn_oversize(conn, bye->sent, bye->room, bye->tag);
	else if (bye->reason >= WEFT_COUNT(reasons))
		return -EPROTO;
	else if (!conn->fault.err ||
		 (conn->fault.err == -ENOTCONN && bye->reason != WEFT_BYE_FAILED))
		note_fault(conn, -ENOTCONN, WEFT_BYE_CLOSED, GRACE_NS,
			   "%s; look at that rank's log first", reasons[bye->reason]);
	return 0;
}

void weft_conn_abort(struct weft_conn *conn)
{
	note_fault(conn, -ECANCELED, WEFT_BYE_ABORTED, 0,
		   "the connection ended when memory was deregistered under an open request");
	weft_conn_settle(conn);
	if (conn->flusher)
		weft_flusher_fence(conn->flusher);
}

void weft_conn_settle(struct weft_conn *conn)
{
	struct weft_note notes[WEFT_MAX_LANES] = { 0 };
	unsigned count = 0;

	if (conn->fault.settled)
		return;
	for (unsigned i = 1; i < conn->path_count; i++) {
		struct weft_path *path = &conn->paths[i];

		weft_path_fence(path);
		if (conn->sender || !path->lane)
			continue;
		notes[count].kind = WEFT_TALLY;
		notes[count].tally.lane = i;
		notes[count].tally.epoch = path->epoch;
		notes[count++].tally.pieces = atomic_load(&path->lane->delivered);
	}
	notes[count] = conn->fault.bye;
	notes[count++].kind = WEFT_BYE;
	weft_conn_tell(conn->paths, notes, count);
	weft_path_fence(conn->paths);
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
	char host[65] = "";

	if (!fault->settled)
		return -EAGAIN;
	if (!fault->logged) {
		gethostname(host, sizeof(host) - 1);
		weft_warn("%s, %s %s over %s: %s", host,
			  conn->sender ? "sending to" : "receiving from", conn->peer,
			  conn->device->name, fault->text);
	}
	fault->logged = true;
	return fault->err;
}
