/* Unique ids, and the root's side of the rendezvous. A root works on the oob thread. */
#include "collectives/oob/root.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/log.h"
#include "collectives/oob/internal.h"

#define ID_MAGIC 0x49464557u /* "WEFI" */

/* A root is never freed. It is small once it has replied, and it tells latecomers that it has. */
struct oob_root {
	struct weft_mailbox mailbox;
	bool fixed;
	int ranks, joined;
	struct weft_join_request *requests; /* by rank; `ranks` is 0 in that of an absent rank */
	char refusal[WEFT_REFUSAL_BYTES];
};

static void send_reply(struct oob_root *root, const struct weft_join_request *request,
		       const struct weft_join_reply *reply)
{
	const struct weft_oob_send_params params = {
		.addr = request->addr,
		.name = request->name,
		.to = request->rank,
		.from = WEFT_OOB_ROOT,
		.tag = weft_oob_tag(WEFT_OOB_JOIN_REPLY, 0),
		.timeout_s = weft_oob.config->connect_timeout,
	};

	weft_mailbox_send(&root->mailbox, &params, reply, sizeof(*reply));
}

static void reply_to_all(struct oob_root *root)
{
	struct weft_join_reply reply = { 0 };
	int ranks = root->ranks;

	memcpy(reply.refusal, root->refusal, sizeof(reply.refusal));
	if (getrandom(reply.secret, sizeof(reply.secret), 0) < 0)
		snprintf(reply.refusal, sizeof(reply.refusal), "the root cannot draw a secret");
	for (int rank = 0; root->requests && rank < ranks; rank++) {
		for (int round = 0; 1 << round < ranks; round++) {
			int distance = 1 << round;

			reply.below[round] = root->requests[(rank + ranks - distance) % ranks].addr;
			reply.above[round] = root->requests[(rank + distance) % ranks].addr;
		}
		if (root->requests[rank].ranks)
			send_reply(root, &root->requests[rank], &reply);
	}
	free(root->requests);
	root->requests = NULL;
	root->joined = 0;
	if (!root->fixed && !*root->refusal)
		snprintf(root->refusal, sizeof(root->refusal),
			 "the unique id has been used; each communicator needs its own");
}

/* Keep the request, or else set the root's refusal. */
static void record_request(struct oob_root *root, const struct weft_join_request *request)
{
	if (!root->requests) {
		root->ranks = request->ranks;
		root->requests = calloc((size_t)root->ranks, sizeof(*root->requests));
	}
	if (!root->requests) {
		snprintf(root->refusal, sizeof(root->refusal), "the root is out of memory");
	} else if (request->ranks != root->ranks) {
		snprintf(root->refusal, sizeof(root->refusal),
			 "rank %d counts %d ranks, and another rank %d", request->rank,
			 request->ranks, root->ranks);
	} else if (root->requests[request->rank].ranks) {
		snprintf(root->refusal, sizeof(root->refusal),
			 "two callers say that they are rank %d", request->rank);
	} else {
		root->requests[request->rank] = *request;
		root->joined++;
	}
}

/* An empty request only tests that the root is alive, and is ignored. */
static bool on_join_request(struct weft_mailbox *mailbox, const struct weft_oob_msg *msg)
{
	struct oob_root *root = WEFT_CONTAINER_OF(mailbox, struct oob_root, mailbox);
	struct weft_join_request request;

	WEFT_ASSERT(weft_oob_is_locked());
	if (msg->tag != weft_oob_tag(WEFT_OOB_JOIN_REQUEST, 0) || msg->len != sizeof(request))
		return false;
	memcpy(&request, msg->bytes, sizeof(request));
	if (request.ranks > WEFT_MAX_RANKS || request.rank < 0 || request.rank >= request.ranks)
		return false;
	if (!*root->refusal)
		record_request(root, &request);
	if (*root->refusal) {
		struct weft_join_reply reply = { 0 };

		memcpy(reply.refusal, root->refusal, sizeof(reply.refusal));
		send_reply(root, &request, &reply);
	}
	if (*root->refusal || root->joined == root->ranks)
		reply_to_all(root);
	return false;
}

/* The root only logs this, since the other ranks miss that rank in their all-gather. */
static void on_reply_failed(struct weft_mailbox *mailbox, int rank, uint64_t tag, int err)
{
	(void)mailbox;
	(void)tag;
	weft_log(WEFT_INFO, WEFT_LOG_INIT, -err, "rank %d checked in, and cannot be answered",
		 rank);
}

static int open_root(const struct weft_unique_id *id)
{
	static const struct weft_mailbox_ops ops = { .on_msg = on_join_request,
						     .on_send_failed = on_reply_failed };
	const struct weft_mailbox_name name = { { id->secret[0], id->secret[1] }, WEFT_OOB_ROOT };
	struct oob_root *root = calloc(1, sizeof(*root));

	if (!root)
		return weft_fail(ENOMEM, "cannot make a unique id");
	root->fixed = id->fixed;
	weft_mailbox_open(&root->mailbox, name, &ops);
	return 0;
}

/*
 * Make the id for NCCL_COMM_ID, whose port stands in for the secret. Returns how many addresses the
 * setting resolves to, or a negative errno.
 */
static int resolve_fixed_id(const struct weft_config *config, struct weft_unique_id *id,
			    union weft_addr addrs[WEFT_OOB_LISTENERS])
{
	const char *why = "it has no port";
	int count = weft_addr_resolve(config->comm_id, 0, addrs, WEFT_OOB_LISTENERS, &why);

	if (!count || !weft_addr_port(addrs))
		return weft_refuse(EINVAL, "NCCL_COMM_ID=%s is not host:port: %s", config->comm_id,
				   why);
	*id = (struct weft_unique_id){ .magic = ID_MAGIC,
				       .version = WEFT_OOB_VERSION,
				       .secret = { weft_addr_port(addrs) },
				       .fixed = true };
	for (int i = 0; i < count; i++)
		weft_oob_addr_append(&id->addr, &addrs[i]);
	return count;
}

int weft_unique_id_create(const struct weft_config *config, struct weft_unique_id *id)
{
	int err;

	if (*config->comm_id) {
		union weft_addr addrs[WEFT_OOB_LISTENERS];
		int count = resolve_fixed_id(config, id, addrs);

		return count < 0 ? count : 0;
	}
	*id = (struct weft_unique_id){ .magic = ID_MAGIC, .version = WEFT_OOB_VERSION };
	if (getrandom(id->secret, sizeof(id->secret), 0) < 0)
		return weft_fail(errno, "cannot draw a secret for a unique id");
	err = weft_oob_open(&id->addr);
	return err ? err : open_root(id);
}

static int open_fixed_root(const struct weft_config *config, const struct weft_unique_id *id,
			   const union weft_addr *addrs, int count)
{
	static uint64_t opened_port;
	uint64_t port = id->secret[0];
	int err = -EADDRNOTAVAIL;

	weft_oob_lock();
	for (int i = 0; err && i < count; i++)
		err = weft_oob_listen_at(&addrs[i]);
	if (err)
		err = weft_fail(-err,
				"rank 0 cannot listen at NCCL_COMM_ID=%s, which must be a free "
				"port of its host",
				config->comm_id);
	else if (opened_port != port)
		err = open_root(id);
	if (!err)
		opened_port = port;
	weft_oob_unlock();
	return err;
}

static int use_fixed_id(const struct weft_config *config, int rank, struct weft_unique_id *id)
{
	union weft_addr addrs[WEFT_OOB_LISTENERS];
	int count = resolve_fixed_id(config, id, addrs);

	if (count < 0)
		return count;
	return rank == 0 ? open_fixed_root(config, id, addrs, count) : 0;
}

int weft_unique_id_parse(const struct weft_config *config, const void *bytes, int rank,
			 struct weft_unique_id *id)
{
	struct weft_oob_addr own;
	int err = weft_oob_open(&own);

	if (err)
		return err;
	if (*config->comm_id)
		return use_fixed_id(config, rank, id);
	memcpy(id, bytes, offsetof(struct weft_unique_id, fixed));
	id->fixed = false;
	if (id->magic != ID_MAGIC || id->version != WEFT_OOB_VERSION)
		return weft_refuse(EINVAL,
				   "the unique id is not from this release of Weft: pass every "
				   "rank the 128 bytes from one call of ncclGetUniqueId");
	return 0;
}
