/*
 * Keeping puts that overlap in their order, as NCCL's host RMA promises. Lanes have no order among
 * themselves, so a put is not posted until every earlier put to the same bytes is in place.
 *
 * That is usually so once its send is done. But a copied send is done before it has arrived, and a
 * write to GPU memory can be overtaken by one that takes another way there. Such puts count as in
 * place once the target has consumed a later record.
 */
#ifndef WEFT_NET_RMA_ORDER_H
#define WEFT_NET_RMA_ORDER_H

#include "net/conn/conn.h"

/* A range of the target's addresses, in which regions that overlap show it. It may be empty. */
struct weft_span {
	uint64_t start, end;
};

/* The puts that are done and may not be in place. */
struct weft_unplaced {
	unsigned count;
	struct weft_span spans[32]; /* Once they are all used, the last one grows. */
	uint32_t record;            /* The first record that follows them all. */
	bool has_report;            /* A REPORT is among those that follow. */
	uint32_t switch_number;     /* The credit lane's, when a put to GPU memory last began. */
};

static inline bool weft_spans_overlap(struct weft_span a, struct weft_span b)
{
	return a.start < b.end && b.start < a.end;
}

/* Whether all puts now take one way to the target's GPU: one port, or its runtime's one queue. */
static inline bool weft_has_one_way_to_gpu(const struct weft_conn *conn)
{
	if (!conn->agreed.has_one_sided)
		return conn->peer.handshake.device_transport != WEFT_IB;
	return conn->peer.handshake.rails == 1 &&
	       weft_lane_bit(conn->credits.lane) & WEFT_PRIMARY_LANES;
}

/* `posted` and `consumed` are the counts of records so far. */
void weft_unplaced_add(struct weft_unplaced *unplaced, struct weft_span span, uint32_t posted,
		       uint32_t consumed);
bool weft_unplaced_overlaps(struct weft_unplaced *unplaced, struct weft_span span, uint32_t posted,
			    uint32_t consumed);

#endif
