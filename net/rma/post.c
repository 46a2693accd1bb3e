/* Turning an origin's queued requests into puts and records; see net/wire/record.h. */
#include "net/data/put.h"
#include "net/data/send.h"
#include "net/mem/mr.h"
#include "net/rma/origin.h"

/*
 * GPU memory crosses a socket in pieces, so that its copies overlap the wire. The target
 * acknowledges a piece before it has copied it, so a REPORT follows every few pieces, and only a
 * few of those may be unanswered. That bounds the host memory of both ends.
 */
#define STAGED_PIECE_BYTES (2 * WEFT_MIB)
#define REPORT_BYTES (8 * WEFT_MIB)

/*
 * A one-sided lane whose receiver has stopped polling falls silent, and would be taken for dead. So
 * a REPORT ends each period of fragments, and a third period waits for the first one's answer.
 */
#define PIECE_FRAGS 32
#define PERIOD_FRAGS (WEFT_UNPOLLED_FRAGS / 2 - PIECE_FRAGS)

static uint32_t consumed(const struct weft_rma_origin *origin)
{
	return (uint32_t)weft_put_credit(origin->conn, WEFT_RING_SLOT)->tag;
}

/* Whether the target has consumed the first `records`. */
static bool has_consumed(const struct weft_rma_origin *origin, uint32_t records)
{
	return origin->records - records >= origin->records - consumed(origin);
}

/* Whether the next record's place in the ring is free, and a send is. */
static bool has_room(const struct weft_rma_origin *origin)
{
	return origin->records - consumed(origin) < WEFT_RECORDS &&
	       origin->send_head - origin->send_tail < WEFT_MAX_SENDS && !origin->conn->end.err;
}

static struct weft_origin_send *start_put(struct weft_rma_origin *origin, struct weft_rma_req *req,
					  const struct weft_put *put)
{
	struct weft_origin_send *sent = &origin->sends[origin->send_head++ % WEFT_MAX_SENDS];

	*sent = (struct weft_origin_send){
		.send = weft_send_start_put(origin->conn, put, &origin->frags), .req = req
	};
	if (req)
		req->open_sends++;
	return sent;
}

static void post_record(struct weft_rma_origin *origin, struct weft_rma_req *req,
			struct weft_record record)
{
	uint32_t at = origin->records % WEFT_RECORDS;
	const struct weft_put put = { .data = &origin->ring->records[at],
				      .len = sizeof(record),
				      .mr = origin->ring_mr,
				      .slot = WEFT_RING_SLOT,
				      .offset = at * sizeof(record),
				      .record = origin->records++ };

	record.frags = origin->frags - origin->frags_at_record;
	origin->ring->records[at] = record;
	start_put(origin, req, &put);
	origin->frags_at_record = origin->frags;
}

static void post_report(struct weft_rma_origin *origin)
{
	post_record(origin, NULL, (struct weft_record){ .kind = WEFT_RECORD_REPORT });
	origin->unplaced.has_report = true;
}

WEFT_NOINLINE static bool start_period(struct weft_rma_origin *origin)
{
	if (!has_consumed(origin, origin->records_at_period))
		return false;
	post_report(origin);
	origin->records_at_period = origin->records;
	origin->frags = origin->frags_at_record = 0;
	return has_room(origin);
}

/* Whether a put or a record may be posted now. This may post a REPORT. */
static inline bool may_post(struct weft_rma_origin *origin)
{
	uint32_t period = origin->conn->agreed.has_one_sided ? PERIOD_FRAGS : WEFT_MAX_RECORD_FRAGS;

	return has_room(origin) && (origin->frags < period || start_period(origin));
}

/* Get the credit of a region's slot, or NULL unless the target has answered its BIND. */
static const struct weft_ctrl_msg *credit_of(const struct weft_rma_origin *origin, uint32_t region)
{
	unsigned slot = weft_bindings_find(&origin->bindings, region);
	const struct weft_ctrl_msg *credit = weft_put_credit(origin->conn, slot);

	if (slot == WEFT_RING_SLOT || !credit->kind ||
	    (uint32_t)credit->tag != origin->bindings.records[slot])
		return NULL;
	return credit;
}

/* As credit_of(), but have the region bound if it is not. */
static const struct weft_ctrl_msg *bind_region(struct weft_rma_origin *origin, uint32_t region)
{
	const struct weft_ctrl_msg *credit = credit_of(origin, region);
	struct weft_record bind = { .kind = WEFT_RECORD_BIND, .region = region };

	if (credit || weft_bindings_find(&origin->bindings, region) || !may_post(origin))
		return credit;
	bind.slot = (uint8_t)weft_bindings_add(&origin->bindings, region, origin->records);
	post_record(origin, NULL, bind);
	return NULL;
}

WEFT_COLD static int refuse_place(const struct weft_rma_origin *origin, const char *what,
				  struct weft_rma_place place, uint64_t len,
				  const struct weft_ctrl_msg *credit)
{
	if (!(credit->memory & WEFT_REVOKED))
		return weft_rma_refuse_range(origin->group, what, origin->rank, place, len,
					     credit->capacity);
	weft_notice(
		WEFT_NOTICE_RMA,
		"rank %d: a %s of %llu bytes at offset %llu is for region %u, which rank %d has "
		"deregistered. Finish all operations on a region before any rank deregisters it",
		origin->group->rank, what, (unsigned long long)len,
		(unsigned long long)place.offset, place.region, origin->rank);
	return -ERANGE;
}

static inline bool admits(const struct weft_ctrl_msg *credit, uint64_t offset, uint64_t len)
{
	return !credit ||
	       (!(credit->memory & WEFT_REVOKED) && weft_rma_fits(offset, len, credit->capacity));
}

WEFT_INLINE int check(const struct weft_rma_origin *origin, const struct weft_rma_req *req,
		      const struct weft_ctrl_msg *data, const struct weft_ctrl_msg *signal)
{
	if (!admits(data, req->remote.offset, req->len))
		return refuse_place(origin, req->kind == WEFT_RMA_GET ? "get" : "put", req->remote,
				    req->len, data);
	if (!admits(signal, req->signal.offset, sizeof(uint64_t)))
		return refuse_place(origin, "signal", req->signal, sizeof(uint64_t), signal);
	if (signal && (signal->credit.addr | req->signal.offset) % sizeof(uint64_t))
		return weft_rma_refuse_alignment(origin->group, origin->rank, req->signal.offset);
	return 0;
}

int weft_origin_check(const struct weft_rma_origin *origin, const struct weft_rma_req *req)
{
	return check(origin, req, req->len ? credit_of(origin, req->remote.region) : NULL,
		     req->signal.region ? credit_of(origin, req->signal.region) : NULL);
}

static bool may_stage(struct weft_rma_origin *origin)
{
	uint32_t *oldest = &origin->reports[origin->report_count % WEFT_OPEN_REPORTS];

	if (origin->staged < REPORT_BYTES)
		return true;
	if (origin->report_count >= WEFT_OPEN_REPORTS && !has_consumed(origin, *oldest))
		return false;
	post_report(origin);
	*oldest = origin->records;
	origin->report_count++;
	origin->staged = 0;
	return may_post(origin);
}

static struct weft_span span_of(const struct weft_ctrl_msg *credit, uint64_t offset, size_t len)
{
	return (struct weft_span){ credit->credit.addr + offset,
				   credit->credit.addr + offset + len };
}

void weft_origin_on_send_done(struct weft_rma_origin *origin, const struct weft_origin_send *sent,
			      bool copied)
{
	if (sent->span.end && (copied || !weft_has_one_way_to_gpu(origin->conn)))
		weft_unplaced_add(&origin->unplaced, sent->span, origin->records, consumed(origin));
}

/* After a failover, any earlier put may have taken another way to the GPU than the next will. */
static void follow_failovers(struct weft_rma_origin *origin)
{
	struct weft_unplaced *unplaced = &origin->unplaced;
	uint32_t switch_number = origin->conn->credits.switch_number;

	if (unplaced->switch_number && unplaced->switch_number != switch_number)
		weft_unplaced_add(unplaced, (struct weft_span){ 0, UINT64_MAX }, origin->records,
				  consumed(origin));
	unplaced->switch_number = switch_number;
}

/* Whether every earlier put to the request's bytes is in place, or is ahead of it on one lane. */
static bool may_overwrite(struct weft_rma_origin *origin, const struct weft_rma_req *req,
			  const struct weft_ctrl_msg *credit)
{
	const struct weft_conn *conn = origin->conn;
	struct weft_span span = span_of(credit, req->remote.offset, req->len);
	bool to_gpu = credit->memory & WEFT_IN_GPU;
	bool follows_copies = !conn->agreed.has_one_sided &&
			      (!to_gpu || weft_has_one_way_to_gpu(conn)) &&
			      weft_send_would_copy(conn, req->len, req->source->mr);

	if (to_gpu)
		follow_failovers(origin);
	for (uint32_t i = origin->send_tail; i != origin->send_head; i++) {
		const struct weft_origin_send *sent = &origin->sends[i % WEFT_MAX_SENDS];

		if (weft_unlikely(weft_spans_overlap(span, sent->span)) &&
		    !(follows_copies && sent->send->kind == WEFT_SEND_COPIED))
			return false;
	}
	if (follows_copies || !origin->unplaced.count ||
	    !weft_unplaced_overlaps(&origin->unplaced, span, origin->records, consumed(origin)))
		return true;
	if (!origin->unplaced.has_report)
		post_report(origin);
	return false;
}

/* Get the number of the only template that may hold the request's signal. */
static uint8_t template_for(const struct weft_rma_req *req, const struct weft_ctrl_msg *signal)
{
	uint64_t hash =
		req->signal.offset / sizeof(uint64_t) + 97u * signal->slot + 31 * req->signal_value;

	return (uint8_t)(1 + hash % (WEFT_TEMPLATES - 1));
}

/* Returns 0 unless the request's put can stand for the record of its signal, which may be NULL. */
static uint8_t usable_template(const struct weft_rma_origin *origin, const struct weft_rma_req *req,
			       const struct weft_ctrl_msg *signal)
{
	const struct weft_template *known;
	uint8_t template_id;

	if (!signal || origin->frags != origin->frags_at_record || req->posted ||
	    req->len >= origin->conn->cache.fast_below)
		return 0;
	template_id = template_for(req, signal);
	known = &origin->templates[template_id];
	return known->slot == signal->slot && known->offset == req->signal.offset &&
			       known->value == req->signal_value
		       ? template_id
		       : 0;
}

static void post_signal(struct weft_rma_origin *origin, struct weft_rma_req *req,
			const struct weft_ctrl_msg *signal)
{
	const struct weft_record record = { .kind = WEFT_RECORD_SIGNAL,
					    .slot = (uint8_t)signal->slot,
					    .template_id = template_for(req, signal),
					    .offset = req->signal.offset,
					    .value = req->signal_value };

	origin->templates[record.template_id] =
		(struct weft_template){ record.offset, record.value, record.slot };
	post_record(origin, req, record);
}

/* Returns whether all of the request's bytes have been posted. They may take its signal along. */
static bool post_data(struct weft_rma_origin *origin, struct weft_rma_req *req,
		      const struct weft_ctrl_msg *credit, const struct weft_ctrl_msg *signal)
{
	bool from_gpu = weft_mr_in_gpu(req->source->mr);
	bool staged =
		!origin->conn->cache.now_one_sided && (from_gpu || credit->memory & WEFT_IN_GPU);

	if (from_gpu)
		origin->conn->has_gpu_memory = true;
	while (req->posted < req->len && may_post(origin) && (!staged || may_stage(origin)) &&
	       (req->posted || may_overwrite(origin, req, credit))) {
		struct weft_put put = { .data = req->source->data + req->local.offset + req->posted,
					.len = req->len - req->posted,
					.mr = req->source->mr,
					.slot = credit->slot,
					.offset = req->remote.offset + req->posted,
					.record = origin->records,
					.template_id = usable_template(origin, req, signal) };
		struct weft_origin_send *sent;

		if (origin->conn->agreed.has_one_sided)
			put.len = WEFT_MIN(put.len,
					   (size_t)PIECE_FRAGS * origin->conn->cache.max_frag);
		if (staged) {
			put.len = WEFT_MIN(put.len, STAGED_PIECE_BYTES);
			origin->staged += put.len;
		}
		sent = start_put(origin, req, &put);
		sent->span = span_of(credit, put.offset, put.len);
		sent->to_gpu = credit->memory & WEFT_IN_GPU;
		req->posted += put.len;
		if (put.template_id) {
			origin->records++;
			origin->frags_at_record = origin->frags;
			req->signal.region = 0;
		}
	}
	return req->posted == req->len;
}

/* Returns false if the request has a record, and that must wait. */
static bool post_last_record(struct weft_rma_origin *origin, struct weft_rma_req *req,
			     const struct weft_ctrl_msg *data, const struct weft_ctrl_msg *signal)
{
	if (req->kind == WEFT_RMA_PUT && !req->signal.region)
		return true;
	if (!may_post(origin) || (req->kind == WEFT_RMA_GET && origin->open_gets == WEFT_MAX_GETS))
		return false;
	if (signal)
		post_signal(origin, req, signal);
	else if (req->kind == WEFT_RMA_REPLY)
		post_record(origin, req,
			    (struct weft_record){ .kind = WEFT_RECORD_GET_DONE,
						  .failed = req->failed });
	else
		post_record(origin, NULL,
			    (struct weft_record){ .kind = WEFT_RECORD_GET,
						  .slot = data ? (uint8_t)data->slot : 0,
						  .offset = req->remote.offset,
						  .len = req->len,
						  .region = req->local.region,
						  .region_offset = req->local.offset });
	return true;
}

static int await_region(struct weft_rma_origin *origin, const struct weft_rma_req *req,
			uint32_t region)
{
	if (req->kind != WEFT_RMA_REPLY && origin->awaited_region != region) {
		origin->awaited_region = region;
		origin->awaited_since = weft_now();
	}
	return -EAGAIN;
}

/*
 * Returns 0 once all of the request is posted, -EAGAIN, or -ERANGE before any of it is. A reply to
 * memory that is gone is dropped, but still ends the get.
 */
static int post_request(struct weft_rma_origin *origin, struct weft_rma_req *req)
{
	bool has_data = req->posted < req->len, has_signal = req->signal.region != 0;
	const struct weft_ctrl_msg *data =
		has_data ? bind_region(origin, req->remote.region) : NULL;
	const struct weft_ctrl_msg *signal =
		has_signal ? bind_region(origin, req->signal.region) : NULL;

	if (has_data && !data)
		return await_region(origin, req, req->remote.region);
	if (has_signal && !signal)
		return await_region(origin, req, req->signal.region);
	if (req->kind != WEFT_RMA_REPLY)
		origin->awaited_region = 0;
	if (!req->posted && check(origin, req, data, signal)) {
		if (req->kind != WEFT_RMA_REPLY)
			return -ERANGE;
		req->posted = req->len;
	}
	if (data && req->source && req->posted < req->len && !post_data(origin, req, data, signal))
		return -EAGAIN;
	return post_last_record(origin, req, data, signal) ? 0 : -EAGAIN;
}

static void post_queue(struct weft_rma_origin *origin, struct weft_rma_queue *queue)
{
	struct weft_rma_req *req;
	int err;

	while ((req = STAILQ_FIRST(queue)) && (err = post_request(origin, req)) != -EAGAIN) {
		STAILQ_REMOVE_HEAD(queue, link);
		req->is_queued = false;
		if (req->kind == WEFT_RMA_REPLY)
			origin->queued_replies--;
		if (!err && req->kind == WEFT_RMA_GET) {
			STAILQ_INSERT_TAIL(&origin->gets, req, link);
			origin->open_gets++;
		} else if (!req->open_sends) {
			weft_rma_req_end(req, err);
		}
	}
}

void weft_origin_post(struct weft_rma_origin *origin)
{
	struct weft_conn *conn = origin->conn;
	uint64_t corked;

	WEFT_ASSERT_LOCKED(conn);
	if ((STAILQ_EMPTY(&origin->queued) && STAILQ_EMPTY(&origin->replies)) ||
	    !weft_put_credit(conn, WEFT_RING_SLOT)->kind)
		return;
	if (weft_unlikely(origin->records - consumed(origin) > WEFT_RECORDS))
		weft_conn_fail(conn, -ENOTCONN,
			       "the peer broke the protocol (it consumed records that were never "
			       "sent); check the network for corruption");
	corked = weft_conn_cork(conn);
	post_queue(origin, &origin->replies);
	post_queue(origin, &origin->queued);
	weft_conn_uncork(conn, corked);
}
