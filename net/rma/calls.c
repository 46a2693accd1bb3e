/* Put, get, flush and test: checking their arguments, and handing them to an origin. */
#include "net/rma/origin.h"
#include "net/rma/progress.h"
#include "net/rma/server.h"

static bool is_of_group(const struct weft_rma_region *region, const struct weft_rma_group *group)
{
	return region && region->group == group;
}

static int check_op(const struct weft_rma_group *group, enum weft_rma_kind kind,
		    const struct weft_rma_op *op)
{
	if (op->rank < 0 || op->rank >= group->ranks)
		return weft_refuse(EINVAL, "there is no rank %d in a one-sided group of %d",
				   op->rank, group->ranks);
	if ((op->len && !(is_of_group(op->local, group) && is_of_group(op->remote, group))) ||
	    (op->signal && (kind != WEFT_RMA_PUT || !is_of_group(op->signal, group))))
		return weft_refuse(EINVAL, "a one-sided operation needs regions of its own group");
	if (!op->len || weft_rma_fits(op->local_offset, op->len, op->local->len))
		return 0;
	return weft_rma_refuse_range(group, kind == WEFT_RMA_PUT ? "put" : "get", group->rank,
				     (struct weft_rma_place){ op->local->id, op->local_offset },
				     op->len, op->local->len);
}

static void fill(struct weft_rma_req *req, const struct weft_rma_op *op)
{
	req->len = op->len;
	if (op->len) {
		req->source = req->kind == WEFT_RMA_PUT ? op->local : NULL;
		req->local = (struct weft_rma_place){ op->local->id, op->local_offset };
		req->remote = (struct weft_rma_place){ op->remote->id, op->remote_offset };
	}
	if (op->signal) {
		req->signal = (struct weft_rma_place){ op->signal->id, op->signal_offset };
		req->signal_value = op->signal_value;
	}
}

static int start(struct weft_rma_group *group, enum weft_rma_kind kind,
		 const struct weft_rma_op *op, struct weft_rma_req **out)
{
	struct weft_rma_req *req;
	int err = check_op(group, kind, op);

	if (err)
		return weft_rma_set_error(group, err);
	weft_lock_acquire(&group->lock);
	req = weft_rma_req_create(group, kind, op->rank);
	if (req) {
		fill(req, op);
		weft_origin_submit(req, op->more);
		weft_rma_thread_wake(group);
		err = req->result == -EAGAIN ? 0 : req->result;
	}
	if (err)
		weft_rma_req_free(req);
	else if (req)
		*out = req;
	weft_lock_release(&group->lock);
	return req ? err : weft_rma_set_error(group, -ENOMEM);
}

int weft_rma_put(struct weft_rma_group *group, const struct weft_rma_op *op,
		 struct weft_rma_req **out)
{
	return start(group, WEFT_RMA_PUT, op, out);
}

int weft_rma_get(struct weft_rma_group *group, const struct weft_rma_op *op,
		 struct weft_rma_req **out)
{
	return start(group, WEFT_RMA_GET, op, out);
}

int weft_rma_flush(struct weft_rma_group *group, int rank, struct weft_rma_req **out)
{
	return start(group, WEFT_RMA_GET, &(struct weft_rma_op){ .rank = rank }, out);
}

/* A get's answer, and all of an operation on this rank itself, need the other direction too. */
static void drive(struct weft_rma_req *req)
{
	struct weft_rma_group *group = req->group;
	struct weft_rma_peer *peer = &group->peers[req->rank];

	peer->origin->tested = true;
	weft_origin_step(peer->origin, req);
	if (req->result == -EAGAIN && (req->kind == WEFT_RMA_GET || req->rank == group->rank) &&
	    peer->server && weft_server_is_active(peer->server))
		weft_server_step(peer->server);
	if (req->result == -EAGAIN && weft_rma_is_aborted(group))
		weft_origin_abort(peer->origin);
}

int weft_rma_test(struct weft_rma_req *req)
{
	struct weft_rma_group *group = req->group;
	int result;

	weft_lock_acquire(&group->lock);
	if (req->result == -EAGAIN)
		drive(req);
	result = req->result;
	if (!result)
		weft_rma_req_free(req);
	weft_rma_unlock(group);
	return result;
}
