/* Routing the notes that are not ordinary credits, and what some of them enclose. */
#include <string.h>

#include "net/conn.h"

int weft_note_enclose(struct weft_conn *conn, const struct weft_ctrl_msg *note, const void *data,
		      size_t len)
{
	struct weft_ctrl_msg notes[WEFT_MAX_PAYLOAD_BYTES / WEFT_PAYLOAD_CHUNK_BYTES + 1] = { 0 };
	unsigned count = 0;

	for (size_t at = 0; at < len; at += WEFT_PAYLOAD_CHUNK_BYTES) {
		notes[count].kind = WEFT_CTRL_PAYLOAD;
		memcpy(notes[count++].part, (const char *)data + at,
		       WEFT_MIN(len - at, WEFT_PAYLOAD_CHUNK_BYTES));
	}
	notes[count++] = *note;
	return weft_path_tell(conn->paths, notes, count);
}

static int heard_part(struct weft_mending *mending, const struct weft_ctrl_msg *note)
{
	if (mending->enclosed_len == sizeof(mending->enclosed))
		return -EPROTO;
	memcpy(mending->enclosed + mending->enclosed_len, note->part, WEFT_PAYLOAD_CHUNK_BYTES);
	mending->enclosed_len += WEFT_PAYLOAD_CHUNK_BYTES;
	return 0;
}

static int heard_bye(struct weft_conn *conn, const struct weft_ctrl_msg *bye)
{
	struct weft_close_info ending = { .bye = *bye };

	if (conn->mending.enclosed_len < sizeof(ending.counts))
		return -EPROTO;
	memcpy(ending.counts, conn->mending.enclosed, sizeof(ending.counts));
	return weft_conn_heard_ending(conn, &ending);
}

static int heard_anywhere(struct weft_path *on, const struct weft_ctrl_msg *note)
{
	bool sender = on->conn->sender;

	switch (note->kind) {
	case WEFT_CTRL_CREDIT:
	case WEFT_CTRL_REGRANT:
		return sender ? weft_lead_heard_grant(on, note) : -EPROTO;
	case WEFT_CTRL_FENCE_ACK:
		return sender ? weft_fence_heard_tally(on, note) : -EPROTO;
	case WEFT_CTRL_FENCE:
		return sender ? -EPROTO : weft_fence_heard(on, note);
	case WEFT_CTRL_RTU:
		if (sender)
			return -EPROTO;
		on->conn->claimed = true;
		return 0;
	case WEFT_CTRL_CREDIT_LANE:
		return sender ? -EPROTO : weft_lead_heard(on->conn, note);
	default:
		return -EPROTO;
	}
}

int weft_note_heard(struct weft_path *on, const struct weft_ctrl_msg *note)
{
	struct weft_conn *conn = on->conn;
	int err = 0;

	if (on != conn->paths)
		return heard_anywhere(on, note);
	if (note->kind == WEFT_CTRL_PAYLOAD)
		return heard_part(&conn->mending, note);
	if (note->kind == WEFT_CTRL_CLOSE)
		err = heard_bye(conn, note);
	else if (note->kind == WEFT_CTRL_EP_ADDR)
		err = weft_offer_heard(conn, note);
	else if (note->kind == WEFT_CTRL_CREDIT_REQ && !conn->sender)
		weft_grant_heard_want(conn);
	else
		err = heard_anywhere(on, note);
	conn->mending.answered |=
		note->kind == WEFT_CTRL_EP_ADDR || note->kind == WEFT_CTRL_FENCE_ACK;
	conn->mending.enclosed_len = 0;
	return err;
}
