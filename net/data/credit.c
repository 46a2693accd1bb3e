#include "net/data/credit.h"

#include <stdlib.h>

#include "net/data/buffer.h"

void weft_credit_add_keys(struct weft_conn *conn, const struct weft_rx_slot *slot,
			  struct weft_ctrl_msg *msg)
{
	struct weft_region *region = slot->mr && slot->capacity ? slot->mr->region : NULL;

	msg->credit.addr = (uintptr_t)slot->data;
	msg->memory = 0;
	if (region && region->gpu)
		msg->memory = region->stager ? WEFT_IN_GPU : WEFT_IN_GPU | WEFT_RDMA_ONLY;
	for (int rail = 0; region && rail < conn->device->rail_count; rail++)
		msg->credit.rkeys[rail] = region->rail_mrs[rail].rkey;
}

void weft_credit_describe(struct weft_conn *conn, const struct weft_rx_slot *slot,
			  struct weft_ctrl_msg *msg)
{
	*msg = (struct weft_ctrl_msg){ .kind = WEFT_CTRL_CREDIT,
				       .slot = slot->number,
				       .tag = slot->tag };
	msg->capacity = slot->capacity;
	weft_credit_add_keys(conn, slot, msg);
	if (atomic_load_explicit(&slot->open, memory_order_relaxed) == WEFT_SLOT_REVOKED)
		msg->memory = WEFT_REVOKED;
}

/* Give credits the backup port's key. Returns how many of them, from the first, can be sent. */
static uint32_t add_backup_keys(struct weft_conn *conn, struct weft_ctrl_msg *msgs, uint32_t count)
{
	struct weft_lane *backup = &conn->lanes[WEFT_BACKUP_LANE];
	uint32_t ready = count;

	for (uint32_t i = 0; i < count && weft_lane_is_up(backup); i++) {
		const struct weft_rx_slot *slot = weft_slot_at(conn->rx, msgs[i].slot % WEFT_SLOTS);

		/* A slot that is regranted may be filled and used again before this credit goes. */
		if (msgs[i].kind != WEFT_CTRL_CREDIT || !weft_slot_is_open(slot) || !slot->capacity)
			continue;
		if (weft_buffer_is_on_backup(conn, slot->mr))
			msgs[i].credit.rkeys[0] =
				slot->mr->region->rail_mrs[backup->rail_index].rkey;
		else
			ready = WEFT_MIN(ready, i);
	}
	if (ready < count && !conn->credits.awaits_keys)
		weft_conn_kick(conn);
	conn->credits.awaits_keys = ready < count;
	return ready;
}

void weft_credit_on_request(struct weft_conn *conn)
{
	conn->rx->credits_due = true;
	conn->rx->prompt_posts = WEFT_MAX(conn->rx->prompt_posts, 1);
}

bool weft_credit_rewind(struct weft_conn *conn, uint32_t received)
{
	struct weft_rx *rx = conn->rx;

	if (rx->credits_head - received > WEFT_CREDIT_RING)
		return false;
	rx->credits_sent = received;
	rx->credits_due = rx->credits_sent != rx->credits_head;
	return true;
}

static int oldest_first(const void *left, const void *right)
{
	const struct weft_rx_slot *const *a = left, *const *b = right;

	return (int32_t)((*a)->credit_number - (*b)->credit_number) < 0 ? -1 : 1;
}

/*
 * Queue a REGRANT and a credit for every open slot. The unsent credits are dropped first. Their
 * slots are all open, and so are granted again, because no fragment arrives without its credit.
 */
WEFT_NOINLINE static void regrant(struct weft_conn *conn)
{
	const struct weft_rx_slot *open[WEFT_SLOTS];
	struct weft_rx *rx = conn->rx;
	struct weft_ctrl_msg *msg;
	uint32_t count = 0;

	for (unsigned i = 0; i < WEFT_SLOTS; i++)
		if (weft_slot_is_open(weft_slot_at(rx, i)))
			open[count++] = weft_slot_at(rx, i);
	qsort(open, count, sizeof(const struct weft_rx_slot *), oldest_first);
	rx->credits_sent = rx->credits_head;
	rx->credits_due = true;
	msg = weft_credit_push(rx);
	*msg = (struct weft_ctrl_msg){ .kind = WEFT_CTRL_REGRANT };
	msg->count = count;
	msg->switch_number = conn->credits.switch_number;
	for (uint32_t i = 0; i < count; i++)
		weft_credit_describe(conn, open[i], weft_credit_push(rx));
	weft_conn_set_credit_lane(conn, conn->credits.lane, false);
}

/* The lane is called even if there is no credit to send, since that call also acknowledges. */
WEFT_NOINLINE static void send_credits(struct weft_conn *conn)
{
	struct weft_rx *rx = conn->rx;

	do {
		uint32_t at = rx->credits_sent % WEFT_CREDIT_RING;
		uint32_t count =
			WEFT_MIN(rx->credits_head - rx->credits_sent, WEFT_CREDIT_RING - at);

		count = WEFT_MIN(count, WEFT_CTRL_MSG_BATCH);
		if (conn->credits.lane == &conn->lanes[WEFT_BACKUP_LANE])
			count = add_backup_keys(conn, &rx->credits[at], count);
		else
			conn->credits.awaits_keys = false;
		if (!conn->credits.lane || (!count && conn->credits.awaits_keys) ||
		    weft_lane_send_ctrl(conn->credits.lane, &rx->credits[at], count))
			return;
		rx->credits_sent += count;
	} while (rx->credits_sent != rx->credits_head);
	rx->unacked_copy_bytes = 0;
	rx->credits_due = false;
}

void weft_credit_advance(struct weft_conn *conn)
{
	if (weft_unlikely(conn->credits.switching))
		regrant(conn);
	if (conn->rx->credits_due || conn->rx->unacked_copy_bytes >= WEFT_EAGER_RING_BYTES / 4)
		send_credits(conn);
}
