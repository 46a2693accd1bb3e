/* The root's side of the rendezvous. A root works on the service thread, under the oob lock. */
#include "collectives/oob/root.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"

/* A waiting rank probes its root twice a second. One that has stopped is probed by the root. */
#define SILENT_NS (1200 * WEFT_MSEC)
#define REVIEW_NS (250 * WEFT_MSEC)

struct joiner {
	struct weft_rank_addr addr;
	uint64_t heard_at; /* 0 unless the rank has joined */
	bool probing;
};

/* A root is never freed. It is small once it has replied, and it tells latecomers that it has. */
struct oob_root {
	struct weft_mailbox mailbox;
	bool fixed;
	int timeout_s;
	uint64_t generation;
	/* The communicator that is being made, as its first request has described it. */
	struct weft_join_request shape;
	uint64_t comm_secret[2];
	struct joiner *joiners; /* by rank, or NULL between communicators */
	int missing;
	uint64_t reviewed_at;
	struct weft_join_status status; /* as of then */
	struct weft_error_msg *refusal; /* or NULL */
	bool used;
};

int weft_rank_list_format(char text[WEFT_RANK_LIST_BYTES], int ranks,
			  bool (*has)(const void *arg, int rank), const void *arg)
{
	char list[WEFT_RANK_LIST_BYTES - sizeof("ranks  and 65536 more")] = "";
	int first = -1, listed = 0, unlisted = 0;

	for (int rank = 0, end; rank < ranks; rank = end + 1) {
		for (end = rank; end < ranks && has(arg, end);)
			end++;
		if (end == rank)
			continue;
		if (strlen(list) + sizeof(", 65535-65535") > sizeof(list)) {
			unlisted += end - rank;
			continue;
		}
		weft_text_append(list, sizeof(list), "%s%d", listed ? ", " : "", rank);
		if (end > rank + 1)
			weft_text_append(list, sizeof(list), "-%d", end - 1);
		first = listed ? first : rank;
		listed += end - rank;
	}
	snprintf(text, WEFT_RANK_LIST_BYTES, "rank%s %s", listed > 1 ? "s" : "", list);
	if (unlisted)
		weft_text_append(text, WEFT_RANK_LIST_BYTES, " and %d more", unlisted);
	return first;
}

static int offset_in_block(const struct weft_join_request *shape, int rank)
{
	return (rank - shape->first + shape->ranks) % shape->ranks;
}

/* Whether the rank is of the block, or next to it. */
static bool is_expected(const struct weft_join_request *shape, int rank)
{
	int offset = offset_in_block(shape, rank);

	return offset <= shape->count || offset == shape->ranks - 1;
}

static bool is_missing(const void *arg, int rank)
{
	const struct oob_root *root = arg;

	return is_expected(&root->shape, rank) && !root->joiners[rank].heard_at;
}

static struct joiner *joiner_of(const struct oob_root *root, int rank)
{
	bool joined = root->joiners && rank >= 0 && rank < root->shape.ranks &&
		      root->joiners[rank].heard_at;

	return joined ? &root->joiners[rank] : NULL;
}

static void send_to(struct oob_root *root, int rank, enum weft_oob_type type, const void *bytes,
		    size_t len)
{
	const struct weft_rank_addr *addr = &root->joiners[rank].addr;
	const struct weft_mailbox_addr to = {
		addr->process, { { root->comm_secret[0], root->comm_secret[1] }, addr->member }
	};

	weft_mailbox_send(&root->mailbox, &to,
			  (struct weft_oob_sent){ rank, weft_oob_tag(type, 0) }, bytes, len);
}

static void answer(struct oob_root *root, const struct weft_oob_msg *msg, enum weft_oob_type type,
		   const void *bytes, size_t len)
{
	weft_mailbox_send(&root->mailbox, &msg->sender,
			  (struct weft_oob_sent){ msg->from, weft_oob_tag(type, 0) }, bytes, len);
}

static void start_afresh(struct oob_root *root)
{
	free(root->joiners);
	free(root->refusal);
	root->joiners = NULL;
	root->refusal = NULL;
	root->generation++;
}

static void spread_refusal(struct oob_root *root, const struct weft_error_msg *error)
{
	if (root->refusal || root->used)
		return;
	root->refusal = malloc(sizeof(*error));
	if (root->refusal)
		*root->refusal = *error;
	for (int rank = 0; root->joiners && rank < root->shape.ranks; rank++)
		if (joiner_of(root, rank))
			send_to(root, rank, WEFT_OOB_ERROR, error, sizeof(*error));
}

WEFT_PRINTF(3, 4) static void refuse(struct oob_root *root, int err, const char *fmt, ...)
{
	struct weft_error_msg error = { .err = err, .rank = WEFT_OOB_ROOT };
	va_list args;

	va_start(args, fmt);
	vsnprintf(error.text, sizeof(error.text), fmt, args);
	va_end(args);
	spread_refusal(root, &error);
}

static void reply_to_all(struct oob_root *root)
{
	struct weft_join_reply reply = { .generation = root->generation };
	int ranks = root->shape.ranks, rounds = 0;

	while (1 << rounds < ranks && (!rounds || root->shape.count == ranks))
		rounds++;
	for (int rank = root->shape.first; rank < root->shape.first + root->shape.count; rank++) {
		for (int round = 0; round < rounds; round++) {
			int distance = 1 << round;

			reply.rounds[round].below =
				root->joiners[(rank + ranks - distance) % ranks].addr;
			reply.rounds[round].above = root->joiners[(rank + distance) % ranks].addr;
		}
		send_to(root, rank, WEFT_OOB_JOIN_REPLY, &reply,
			offsetof(struct weft_join_reply, rounds) +
				(size_t)rounds * sizeof(reply.rounds[0]));
	}
	start_afresh(root);
	root->used = !root->fixed;
}

static void begin_communicator(struct oob_root *root, const struct weft_join_request *request,
			       const struct weft_mailbox_name *name)
{
	root->shape = *request;
	memcpy(root->comm_secret, name->secret, sizeof(root->comm_secret));
	root->missing = WEFT_MIN(request->count + 2, request->ranks);
	root->reviewed_at = 0;
	root->joiners = calloc((size_t)request->ranks, sizeof(*root->joiners));
	if (!root->joiners)
		refuse(root, -ENOMEM, "the root is out of memory");
}

static void check_request(struct oob_root *root, const struct weft_join_request *request,
			  const struct weft_mailbox_name *name)
{
	if (request->ranks != root->shape.ranks)
		refuse(root, -EPERM, "rank %d counts %d ranks, and another rank %d", request->rank,
		       request->ranks, root->shape.ranks);
	else if (request->first != root->shape.first || request->count != root->shape.count ||
		 memcmp(name->secret, root->comm_secret, sizeof(name->secret)) != 0)
		refuse(root, -EPERM, "ranks %d and %d have different lists of unique ids",
		       root->shape.rank, request->rank);
	else if (joiner_of(root, request->rank))
		refuse(root, -EPERM, "two callers say that they are rank %d", request->rank);
}

static bool is_in_range(const struct weft_join_request *request)
{
	return request->ranks <= WEFT_MAX_RANKS && request->rank >= 0 &&
	       request->rank < request->ranks && request->first >= 0 && request->count > 0 &&
	       request->count <= request->ranks - request->first &&
	       is_expected(request, request->rank);
}

/*
 * A refusal stands for the ranks that have yet to come. At a fixed root, a second call is a retry.
 */
static void on_join_request(struct oob_root *root, const struct weft_oob_msg *msg)
{
	static const struct weft_error_msg used = {
		.err = -EPERM,
		.rank = WEFT_OOB_ROOT,
		.text = "the unique id has been used; each communicator needs its own"
	};
	struct weft_join_request request;

	memcpy(&request, msg->bytes, sizeof(request));
	if (!is_in_range(&request))
		return;
	if (root->used) {
		answer(root, msg, WEFT_OOB_ERROR, &used, sizeof(used));
		return;
	}
	if (root->refusal && root->fixed && joiner_of(root, request.rank))
		start_afresh(root);
	if (!root->joiners)
		begin_communicator(root, &request, &msg->sender.name);
	if (root->joiners)
		check_request(root, &request, &msg->sender.name);
	if (root->joiners && request.rank < root->shape.ranks && !joiner_of(root, request.rank)) {
		root->joiners[request.rank] =
			(struct joiner){ .addr = { msg->sender.process, msg->sender.name.member },
					 .heard_at = weft_now() };
		root->missing -= !request.failing;
	}
	if (root->refusal)
		answer(root, msg, WEFT_OOB_ERROR, root->refusal, sizeof(*root->refusal));
	else if (root->joiners && !root->missing)
		reply_to_all(root);
	else if (root->fixed) /* The rank can tell of an exit only once it knows the process. */
		answer(root, msg, WEFT_OOB_JOIN_STATUS,
		       &(struct weft_join_status){ .first_missing = -1 },
		       sizeof(struct weft_join_status));
}

static void review_joiners(struct oob_root *root, uint64_t now)
{
	root->reviewed_at = now;
	root->status.first_missing =
		weft_rank_list_format(root->status.missing, root->shape.ranks, is_missing, root);
	for (int rank = 0; rank < root->shape.ranks; rank++) {
		struct joiner *joiner = joiner_of(root, rank);

		if (joiner && !joiner->probing && now - joiner->heard_at > SILENT_NS) {
			joiner->probing = true;
			send_to(root, rank, WEFT_OOB_PROBE, NULL, 0);
		}
	}
}

/* The ranks' probes are the root's only clock. */
static void on_probe(struct oob_root *root, const struct weft_oob_msg *msg)
{
	struct joiner *joiner = joiner_of(root, msg->from);
	uint64_t now = weft_now();

	if (!joiner || root->refusal || joiner->addr.member != msg->sender.name.member)
		return;
	joiner->heard_at = now;
	if (now - root->reviewed_at >= REVIEW_NS)
		review_joiners(root, now);
	answer(root, msg, WEFT_OOB_JOIN_STATUS, &root->status, sizeof(root->status));
}

/* A rank of an earlier communicator may still report to a fixed root, and is not heeded. */
static void on_error_msg(struct oob_root *root, const struct weft_oob_msg *msg)
{
	const struct joiner *joiner = joiner_of(root, msg->from);
	struct weft_error_msg error;

	memcpy(&error, msg->bytes, sizeof(error));
	if (!root->fixed || (joiner && joiner->addr.member == msg->sender.name.member))
		spread_refusal(root, &error);
}

static bool on_msg(struct weft_mailbox *mailbox, const struct weft_oob_msg *msg)
{
	struct oob_root *root = WEFT_CONTAINER_OF(mailbox, struct oob_root, mailbox);
	unsigned type = weft_oob_tag_type(msg->tag);

	if (type == WEFT_OOB_JOIN_REQUEST && msg->len == sizeof(struct weft_join_request))
		on_join_request(root, msg);
	else if (type == WEFT_OOB_PROBE)
		on_probe(root, msg);
	else if (type == WEFT_OOB_ERROR && msg->len == sizeof(struct weft_error_msg))
		on_error_msg(root, msg);
	return false;
}

/*
 * Once the root has replied, it is the other ranks that miss a rank which the reply does not reach.
 */
static void on_fate(struct weft_mailbox *mailbox, struct weft_oob_sent sent,
		    enum weft_oob_fate fate, const char *why)
{
	struct oob_root *root = WEFT_CONTAINER_OF(mailbox, struct oob_root, mailbox);
	struct joiner *joiner = joiner_of(root, sent.to);

	if (!joiner || weft_oob_tag_type(sent.tag) != WEFT_OOB_PROBE)
		return;
	if (fate == WEFT_OOB_EXITED)
		refuse(root, -ENOTCONN, "rank %d has exited; look at its log first. %s", sent.to,
		       why);
	else if (fate == WEFT_OOB_CLOSED)
		refuse(root, -ENOTCONN, "rank %d has aborted its init; look at its log first",
		       sent.to);
	if (fate != WEFT_OOB_SUSPENDED)
		joiner->probing = false;
}

static bool on_no_path(struct weft_mailbox *mailbox, struct weft_oob_sent sent,
		       const struct weft_oob_outage *outage)
{
	struct oob_root *root = WEFT_CONTAINER_OF(mailbox, struct oob_root, mailbox);

	if (outage->lasted_ns < (uint64_t)root->timeout_s * WEFT_SEC)
		return true;
	if (joiner_of(root, sent.to) && weft_oob_tag_type(sent.tag) == WEFT_OOB_PROBE)
		refuse(root, -ENOTCONN,
		       "rank %d has joined, and has had no path for %d s (WEFT_RETRY_TIMEOUT). %s",
		       sent.to, root->timeout_s, outage->why);
	return false;
}

static void on_other_version(struct weft_mailbox *mailbox, const char *text)
{
	refuse(WEFT_CONTAINER_OF(mailbox, struct oob_root, mailbox), -ENOTCONN, "%s", text);
}

int weft_root_open(const uint64_t secret[2], const struct weft_config *config, bool fixed)
{
	static const struct weft_mailbox_ops ops = { on_msg, on_fate, on_no_path,
						     on_other_version };
	struct oob_root *root = malloc(sizeof(*root));
	int err = -ENOMEM;

	if (root) {
		*root = (struct oob_root){ .mailbox = { .name.secret = { secret[0], secret[1] },
							.rank = WEFT_OOB_ROOT,
							.ops = &ops },
					   .fixed = fixed,
					   .timeout_s = config->retry_timeout };
		err = weft_mailbox_open(&root->mailbox);
	}
	if (err)
		free(root);
	return !err || (err == -EEXIST && fixed) ? 0 : weft_fail(-err, "cannot make a unique id");
}
