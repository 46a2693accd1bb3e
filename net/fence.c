/*
 * Giving a lane up. A piece that is not acknowledged may have arrived all the same, and its buffer
 * be in other use by now. So nothing is sent again until both ends have killed the lane and the
 * receiver has said how many pieces landed. tests/model/failover.pml is a model of this.
 */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "net/conn.h"

static bool is_home(const struct weft_path *path)
{
	return weft_path_number(path) == WEFT_CTRL_LANE;
}

/* A receiver's count is all that it needs of a fenced lane. */
static void put_away(struct weft_path *path)
{
	weft_path_close(path);
	path->state = WEFT_IDLE;
	if (path->conn->flusher && path->rail_bit)
		weft_flusher_remove(path);
}

/*
 * A sender's word goes by every lane that can carry it, since any of them may be dead too. A
 * receiver cannot tell which placing lanes the sender has finished making, other than the lead.
 */
void weft_path_leave(struct weft_path *path)
{
	struct weft_conn *conn = path->conn;

	if (path->state != WEFT_MAKING && path->state != WEFT_UP)
		return;
	weft_path_fence(path);
	weft_conn_stir(conn);
	if (is_home(path)) /* the next HELLO is its fence, and the WELCOME its tally */
		return;
	path->tell_on = WEFT_LANE_BIT(WEFT_CTRL_LANE);
	if (conn->sender) {
		path->tell_on |= conn->up & WEFT_ONE_SIDED_LANES;
	} else {
		path->tell_on |= weft_path_bit(conn->lead);
		put_away(path);
	}
}

void weft_path_failed(struct weft_path *path)
{
	bool was_up = weft_path_up(path);

	path->mtu = 0;
	weft_report_failure(path, path->why);
	weft_path_leave(path);
	if (was_up)
		weft_path_strike(path, weft_now());
	else
		weft_path_miss(path, weft_now());
	path->record.stalled &= !was_up;
}

void weft_path_fail(struct weft_path *path, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	vsnprintf(path->why, sizeof(path->why), fmt, args);
	va_end(args);
	weft_path_failed(path);
}

void weft_path_lost(struct weft_path *path, int err)
{
	struct weft_conn *conn = path->conn;
	const char *why = path->lane->why;

	if (err == -EPROTO)
		weft_conn_fail(conn, -ENOTCONN,
			       "the peer broke the protocol (%s); check the network for corruption",
			       why);
	else if (err == -EFAULT)
		weft_conn_fail(conn, -EINVAL, "a buffer is not mapped (%s); was it freed?", why);
	/* Keep the home lane up for the parting note if it was we who ended it. */
	if (is_home(path) && err == -EMSGSIZE)
		return;
	conn->mending.hung_up |= is_home(path) && err == -ESHUTDOWN;
	if (conn->fault.err)
		weft_path_fence(path);
	else if (weft_path_bit(path) & WEFT_ONE_SIDED_LANES)
		weft_path_fail(path, "%s", why);
	else
		weft_path_fail(path, "%s. Look for a firewall or NAT that drops connections", why);
}

/* The path that a note is about, or NULL if it cannot be. */
static struct weft_path *subject(struct weft_path *on, const struct weft_ctrl_msg *note)
{
	if (note->lane == WEFT_CTRL_LANE || note->lane >= WEFT_MAX_LANES ||
	    note->lane == weft_path_number(on))
		return NULL;
	return &on->conn->paths[note->lane];
}

/* A later epoch than ours is one whose offer was lost. */
int weft_fence_heard(struct weft_path *on, const struct weft_ctrl_msg *note)
{
	struct weft_path *path = subject(on, note);

	if (!path)
		return -EPROTO;
	if (path->epoch && (int32_t)(note->epoch - path->epoch) < 0)
		return 0;
	if (path->state != WEFT_IDLE) {
		weft_path_fence(path);
		put_away(path);
	}
	path->epoch = note->epoch;
	path->tell_on |= weft_path_bit(on);
	weft_conn_stir(on->conn);
	return 0;
}

int weft_fence_heard_tally(struct weft_path *on, const struct weft_ctrl_msg *note)
{
	struct weft_mending *mending = &on->conn->mending;
	struct weft_path *path = subject(on, note);
	char *why = (char *)mending->enclosed;

	if (!path)
		return -EPROTO;
	if (path->state == WEFT_IDLE || path->dial || note->epoch != path->epoch)
		return 0;
	if (is_home(on) && mending->enclosed_len)
		weft_text_sanitize(why, mending->enclosed_len);
	else
		why = "it was lost; that rank's log says more with NCCL_DEBUG=INFO";
	if (path->state != WEFT_FENCED)
		weft_path_fail(path, "at the peer, %s", why);
	for (int i = 0; note->port_down && i < WEFT_MAX_USABLE_RAILS; i++)
		mending->search.tried[i] |= 1u << path->peer_rail;
	if (!weft_replay_tally(path, note->count))
		return -EPROTO;
	weft_path_close(path);
	path->state = WEFT_IDLE;
	path->tell_on = 0;
	weft_replay_elsewhere(path);
	weft_conn_stir(on->conn);
	return 0;
}

static int tell(struct weft_path *path, struct weft_path *on)
{
	struct weft_conn *conn = path->conn;
	struct weft_ctrl_msg note = { .kind = conn->sender ? WEFT_CTRL_FENCE
							   : WEFT_CTRL_FENCE_ACK };

	note.lane = weft_path_number(path);
	note.epoch = path->epoch;
	if (conn->sender)
		return weft_path_tell(on, &note, 1);
	note.count = path->retired;
	note.port_down = path->rail_bit && conn->device->rails[path->rail]->down;
	if (is_home(on) && *path->why)
		return weft_note_enclose(conn, &note, path->why, strlen(path->why) + 1);
	return weft_path_tell(on, &note, 1);
}

void weft_fence_tell(struct weft_conn *conn)
{
	struct weft_path *path, *on;

	for (path = conn->paths; path < conn->paths + WEFT_MAX_LANES; path++)
		WEFT_EACH_PATH(on, conn, path->tell_on)
			if (tell(path, on) != -EAGAIN)
				path->tell_on &= ~weft_path_bit(on);
}

void weft_fence_retell(struct weft_conn *conn)
{
	struct weft_path *path;

	WEFT_EACH_PATH(path, conn, WEFT_ALL_LANES & ~WEFT_LANE_BIT(WEFT_CTRL_LANE)) {
		if (conn->sender && path->state == WEFT_MAKING && !path->dial &&
		    !path->has_peer_end)
			weft_path_leave(path);
		if (conn->sender ? path->state == WEFT_FENCED
				 : path->state == WEFT_IDLE && path->epoch)
			path->tell_on |= WEFT_LANE_BIT(WEFT_CTRL_LANE);
	}
	if (conn->sender && conn->switching && conn->lead)
		conn->mending.lead_on |= WEFT_LANE_BIT(WEFT_CTRL_LANE);
	weft_claim_on(conn, WEFT_LANE_BIT(WEFT_CTRL_LANE));
}
