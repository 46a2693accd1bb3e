/* The sender's part in a failover: what a fenced lane had not delivered goes again. */
#include <stdlib.h>

#include "net/tx.h"

bool weft_replay_tally(struct weft_path *path, uint32_t count)
{
	if (count - path->retired > path->put - path->retired)
		return false;
	weft_tx_retire(path, count);
	return true;
}

/* Their tickets count them, so they go on as they were cut, whatever lane takes them. */
void weft_replay_elsewhere(struct weft_path *path)
{
	struct weft_tx *tx = path->conn->tx;
	size_t count = tx->orphan_count + (path->put - path->retired);
	struct weft_flight *orphans;

	if (path->put == path->retired)
		return;
	orphans = realloc(tx->orphans, count * sizeof(*orphans));
	if (!orphans) {
		weft_conn_fail(path->conn, -ENOMEM, "there is no memory for a failover");
		return;
	}
	tx->orphans = orphans;
	for (uint32_t i = path->retired; i != path->put; i++)
		orphans[tx->orphan_count++] = path->flights[i & path->mask];
	path->put = path->retired;
	path->outstanding = 0;
	weft_conn_review(path->conn);
}

/* Eager messages pair by their order, so these keep their lane, their order and their numbers. */
void weft_replay_home(struct weft_conn *conn)
{
	struct weft_path *home = conn->paths;
	uint32_t end = home->put;

	conn->tx->asked = conn->tx->troubled = false;
	home->put = home->retired;
	home->outstanding = 0;
	while (home->put != end) {
		struct weft_flight flight = home->flights[home->put & home->mask];

		if (flight.send)
			weft_tx_put_piece(home, flight.send, flight.offset, flight.len);
		else
			weft_tx_put_kept(conn, flight.kept);
	}
}

bool weft_replay_pending(const struct weft_conn *conn)
{
	return conn->tx->orphans;
}

bool weft_replay_advance(struct weft_conn *conn)
{
	struct weft_tx *tx = conn->tx;

	for (; tx->orphans_put < tx->orphan_count; tx->orphans_put++) {
		const struct weft_flight *flight = &tx->orphans[tx->orphans_put];
		struct weft_path *path = weft_tx_lane_for(conn, flight->send, flight->len);

		if (!path)
			return false;
		weft_tx_put_piece(path, flight->send, flight->offset, flight->len);
	}
	free(tx->orphans);
	tx->orphans = NULL;
	tx->orphans_put = tx->orphan_count = 0;
	weft_conn_review(conn);
	return true;
}

/* A slot's number changes with each use, and no use ends before its credit has been heard. */
int weft_replay_heard_credit(struct weft_conn *conn, const struct weft_ctrl_msg *note)
{
	struct weft_ctrl_msg *known = &conn->tx->credit_of_slot[note->slot % WEFT_SLOTS].note;

	if (known->kind != WEFT_CTRL_CREDIT || known->slot != note->slot)
		return weft_send_heard_credit(conn, note);
	known->rdma_only = note->rdma_only;
	known->credit = note->credit;
	return 0;
}
