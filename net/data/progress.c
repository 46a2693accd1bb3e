#include "net/data/progress.h"

#include "net/conn/flusher.h"
#include "net/data/credit.h"
#include "net/data/recv.h"
#include "net/data/send.h"
#include "net/data/stage.h"

/* A control message on one lane may fence another, so each lane's state is checked in its turn. */
WEFT_NOINLINE void weft_conn_progress(struct weft_conn *conn, uint64_t lanes)
{
	struct weft_lane *lane;

	WEFT_ASSERT_LOCKED(conn);
	WEFT_FOR_EACH_LANE(lane, conn, lanes) {
		int err = weft_lane_is_up(lane) ? lane->ep->ops->poll(lane->ep) : 0;

		if (weft_unlikely(err))
			weft_lane_on_error(lane, err);
	}
	if (weft_unlikely(conn->end.err))
		weft_conn_shut_down_if_due(conn);
	if (conn->sender)
		weft_send_advance(conn);
	else
		weft_credit_advance(conn);
}

bool weft_conn_uses(const struct weft_conn *conn, const struct weft_mr *mr)
{
	WEFT_ASSERT_LOCKED(conn);
	if (conn->sender)
		return weft_send_uses(conn, mr);
	return weft_recv_uses(conn, mr) || (conn->flusher && weft_flusher_uses(conn->flusher, mr));
}

void weft_conn_abort_requests(struct weft_conn *conn)
{
	weft_conn_abort(conn);
	weft_stage_cancel(conn);
}

WEFT_NOINLINE int weft_conn_on_wait_and_unlock(struct weft_conn *conn)
{
	int err = weft_conn_on_wait(conn);

	weft_conn_unlock(conn);
	weft_lock_offer(&conn->lock);
	return err;
}

int weft_req_test(struct weft_req *req, int *sizes)
{
	return req->test(req, sizes);
}
