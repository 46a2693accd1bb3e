/*
 * An origin: this rank's connection to one target, and the requests that use it. rma/origin.c has
 * its life and its completions, and rma/post.c turns requests into puts and records.
 */
#ifndef WEFT_NET_RMA_ORIGIN_H
#define WEFT_NET_RMA_ORIGIN_H

#include "net/rma/binding.h"
#include "net/rma/order.h"
#include "net/rma/request.h"

#define WEFT_OPEN_REPORTS 8

struct weft_rma_origin {
	struct weft_rma_group *group;
	int rank;
	struct weft_conn *conn;
	bool connected;
	int err; /* Once the connection has failed a request, it fails every later one. */
	bool has_dropped_replies;
	bool has_told_of_end;
	bool busy;   /* It is in the group's list `busy`. */
	bool tested; /* The caller has tested a request since the thread's last tick. */
	LIST_ENTRY(weft_rma_origin) link;

	/*
	 * What has yet to be posted, in order. Replies have a queue of their own, since the target
	 * may need one before it registers the region that this rank's next operation waits for.
	 */
	struct weft_rma_queue queued, replies;
	struct weft_rma_queue gets; /* They have been posted, and await their GET_DONE. */
	unsigned open_gets, queued_replies, open_replies;

	/* The open sends, in a ring with wrapping indices. A BIND or a REPORT has no request. */
	uint32_t send_tail, send_head;
	struct weft_origin_send {
		struct weft_send *send;
		struct weft_rma_req *req;
		struct weft_span span; /* It is empty for a record. */
		bool to_gpu;
	} sends[WEFT_MAX_SENDS];
	struct weft_unplaced unplaced;

	uint32_t moved_frags;

	struct weft_bindings bindings;
	uint32_t awaited_region; /* The first queued request waits for its credit; or 0. */
	uint64_t awaited_since;  /* It is UINT64_MAX once that has been warned of. */

	uint32_t records; /* A wrapping count of those that have been posted. */
	/* The fragments of this period, records included, and how many end with its last record. */
	uint32_t frags, frags_at_record;
	uint32_t records_at_period; /* The value of `records` when the period began. */
	/* The bytes staged since the last REPORT, and the value of `records` after recent ones. */
	size_t staged;
	uint32_t reports[WEFT_OPEN_REPORTS], report_count;
	struct weft_template {
		uint64_t offset, value;
		uint8_t slot; /* It is WEFT_RING_SLOT until the template is first sent. */
	} templates[WEFT_TEMPLATES];
	struct weft_record_ring *ring; /* Each record is put from its own place here. */
	struct weft_mr *ring_mr;
};

/* origin.c */

/*
 * Queue a request, and connect to its rank if this is the first. Unless `more` follow at once, post
 * what is queued. A failure ends the request.
 */
void weft_origin_submit(struct weft_rma_req *req, bool more);
/* Post and poll. If `awaited` is not NULL, stop as soon as that request has ended. */
void weft_origin_step(struct weft_rma_origin *origin, const struct weft_rma_req *awaited);
/* Find out whether an idle origin's connection has ended, and taken done puts with it. */
void weft_origin_review(struct weft_rma_origin *origin);
/* The target has answered the oldest get. Returns false if there was none, and should have been. */
bool weft_origin_on_get_done(struct weft_rma_origin *origin, bool failed);
/* Whether an open request reads or fills the region, or with NULL whether any is open. */
bool weft_origin_uses(const struct weft_rma_origin *origin, const struct weft_rma_region *region);
/* End the connection, and fail its requests. */
void weft_origin_abort(struct weft_rma_origin *origin);
/* Close the connection and free the origin. This needs no lock. */
void weft_origin_destroy(struct weft_rma_origin *origin);

/* post.c. These need the connection's lock too. */

/* Post as much of the queued requests as can go now. */
void weft_origin_post(struct weft_rma_origin *origin);
/* Note what a send that is done may have left unplaced. */
void weft_origin_on_send_done(struct weft_rma_origin *origin, const struct weft_origin_send *sent,
			      bool copied);
/* Check a request against those of its target's regions that are known. Returns 0 or -ERANGE. */
int weft_origin_check(const struct weft_rma_origin *origin, const struct weft_rma_req *req);

#endif
