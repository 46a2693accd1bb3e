/* The receiver's credits: their keys, sending them, and sending them again. */
#include <stdlib.h>

#include "net/rx.h"

void weft_grant_keys(struct weft_conn *conn, const struct slot *slot, struct weft_ctrl_msg *note)
{
	struct weft_region *region = slot->mr && slot->capacity ? slot->mr->region : NULL;
	struct weft_path *spare = &conn->paths[WEFT_BACKUP_LANE];

	note->credit.addr = (uintptr_t)slot->data;
	note->rdma_only = region && region->gpu && !region->stager;
	if (!region)
		return;
	if (conn->lead != spare)
		for (int rail = 0; rail < conn->device->rail_count; rail++)
			note->credit.rkeys[rail] = region->pins[rail].rkey;
	else if (weft_region_pin(region, spare->rail, spare->why))
		weft_path_failed(spare);
	else
		note->credit.rkeys[0] = region->pins[spare->rail].rkey;
}

void weft_grant_heard_want(struct weft_conn *conn)
{
	conn->rx->due = true;
	conn->rx->prompt = WEFT_MAX(conn->rx->prompt, 1);
}

bool weft_grant_rewind(struct weft_conn *conn, uint32_t heard)
{
	struct weft_rx *rx = conn->rx;

	if (rx->head - heard > CREDIT_RING)
		return false;
	rx->told = heard;
	rx->due = rx->told != rx->head;
	return true;
}

static int oldest_first(const void *left, const void *right)
{
	const struct slot *const *a = left, *const *b = right;

	return (int32_t)((*a)->credit - (*b)->credit) < 0 ? -1 : 1;
}

/* What was waiting to be sent is among the open ones, since no piece comes without its credit. */
WEFT_NOINLINE static void grant_again(struct weft_conn *conn)
{
	const struct slot *open[WEFT_SLOTS];
	struct weft_rx *rx = conn->rx;
	struct weft_ctrl_msg *note;
	uint32_t count = 0;

	for (unsigned i = 0; i < WEFT_SLOTS; i++)
		if (is_open(slot_at(rx, i)))
			open[count++] = slot_at(rx, i);
	qsort(open, count, sizeof(const struct slot *), oldest_first);
	rx->told = rx->head;
	rx->due = true;
	note = next_credit(rx);
	*note = (struct weft_ctrl_msg){ .kind = WEFT_CTRL_REGRANT };
	note->count = count;
	note->round = conn->mending.round;
	for (uint32_t i = 0; i < count; i++) {
		note = next_credit(rx);
		*note = (struct weft_ctrl_msg){ .kind = WEFT_CTRL_CREDIT,
						.slot = open[i]->number,
						.tag = open[i]->tag };
		note->capacity = open[i]->capacity;
		weft_grant_keys(conn, open[i], note);
	}
	conn->switching = false;
	weft_conn_review(conn);
}

/* A frame of no credits still acknowledges. */
WEFT_NOINLINE static void tell(struct weft_conn *conn)
{
	struct weft_rx *rx = conn->rx;

	do {
		uint32_t at = rx->told % CREDIT_RING;
		uint32_t count = WEFT_MIN(WEFT_MIN(rx->head - rx->told, CREDIT_RING - at),
					  WEFT_CTRL_MSG_BATCH);

		if (!conn->lead || weft_path_tell(conn->lead, &rx->credits[at], count))
			return;
		rx->told += count;
	} while (rx->told != rx->head);
	rx->small_bytes = 0;
	rx->due = false;
}

void weft_grant_advance(struct weft_conn *conn)
{
	if (weft_unlikely(conn->switching))
		grant_again(conn);
	if (conn->rx->due || conn->rx->small_bytes >= WEFT_EAGER_RING_BYTES / 4)
		tell(conn);
}
