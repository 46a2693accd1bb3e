/*
 * Agreeing on which connection is used. Up to 2.26, NCCL races several handles for one shared
 * connection. The sender keeps the first that connect returns and never asks about the others, and
 * the receiver does the same with accept. The service threads complete them all, so accept returns
 * a connection only once the sender has claimed it, which it does when connect returns it.
 */
#include "net/conn.h"

/* A credit shows that accept has returned. */
void weft_claim_on(struct weft_conn *conn, uint64_t lanes)
{
	if (conn->sender && conn->owned && !weft_send_credits_heard(conn))
		conn->mending.claim_on |= lanes;
}

void weft_claim_tell(struct weft_conn *conn)
{
	struct weft_path *on;

	WEFT_EACH_PATH(on, conn, conn->mending.claim_on)
		if (weft_path_tell(on, &(struct weft_ctrl_msg){ .kind = WEFT_CTRL_RTU }, 1) !=
		    -EAGAIN)
			conn->mending.claim_on &= ~weft_path_bit(on);
}

/* The sender awaits no answer to its claim, so it is the receiver that finds a silent path. */
static void await_claim(struct weft_conn *conn)
{
	if (weft_now_coarse() < conn->look_at)
		return;
	weft_conn_progress(conn, conn->up);
	if (!conn->fault.err)
		weft_conn_look(conn, true);
}

/* A receiver that was claimed and has ended since may still hold messages. */
int weft_claim_ready(struct weft_conn *conn)
{
	if (!conn->sender && conn->ready && !conn->claimed && !conn->fault.err)
		await_claim(conn);
	if (conn->ready && (conn->sender ? !conn->fault.err : conn->claimed))
		return 0;
	return weft_conn_verdict(conn);
}
