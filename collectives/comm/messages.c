/* A communicator's mailbox. The service thread enters the communicator through this file alone. */
#include <stdio.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/text.h"
#include "collectives/comm/comm.h"
#include "collectives/comm/error.h"

#define WARN_AGAIN_NS (60 * WEFT_SEC)

static struct weft_comm *comm_of(struct weft_mailbox *mailbox)
{
	return WEFT_CONTAINER_OF(mailbox, struct weft_comm, oob.mailbox);
}

/* The root may have been named by one address and its port. Its answer has all its addresses. */
static void on_join_status(struct weft_comm *comm, const struct weft_oob_msg *msg)
{
	struct weft_comm_oob *oob = &comm->oob;

	if (msg->len != sizeof(oob->status))
		return;
	weft_lock_acquire(&oob->status_lock);
	memcpy(&oob->status, msg->bytes, msg->len);
	weft_text_sanitize(oob->status.missing, sizeof(oob->status.missing));
	oob->has_status = true;
	oob->root_process = msg->sender.process;
	weft_lock_release(&oob->status_lock);
}

/* Set-up messages are queued for the thread that waits for them. All others are handled here. */
static bool on_msg(struct weft_mailbox *mailbox, const struct weft_oob_msg *msg)
{
	struct weft_comm *comm = comm_of(mailbox);
	unsigned type = weft_oob_tag_type(msg->tag);

	if (type == WEFT_OOB_JOIN_REPLY)
		atomic_store(&comm->oob.has_reply, true);
	if (weft_oob_tag_is_setup(msg->tag))
		return true;
	if (type == WEFT_OOB_ERROR)
		weft_comm_on_error_msg(comm, msg);
	else if (type == WEFT_OOB_JOIN_STATUS)
		on_join_status(comm, msg);
	else if (!weft_comm_has_rank(comm, msg->from))
		return false;
	else if (type >= WEFT_OOB_WINDOW_HANDLES)
		return comm->on_window_msg(comm, msg);
	else if (type >= WEFT_OOB_IPC_REQUEST)
		return comm->executor_ops->on_msg && comm->executor_ops->on_msg(comm, msg);
	else if (type == WEFT_OOB_PROBE)
		weft_comm_on_probe(comm, msg);
	else
		weft_comm_on_roll_call_msg(comm, msg);
	return false;
}

/* A root's process may exit as soon as the root has replied, which may be just after a probe. */
static bool awaits_root(struct weft_comm *comm)
{
	return atomic_load(&comm->oob.root_count) && !atomic_load(&comm->oob.has_reply);
}

static void on_root_fate(struct weft_comm *comm, enum weft_oob_fate fate, const char *why)
{
	if (fate == WEFT_OOB_UNDELIVERABLE)
		weft_comm_fail(comm, -ENOTCONN, "the process that made the unique id at %s", why);
	else if ((fate == WEFT_OOB_EXITED || fate == WEFT_OOB_CLOSED) && awaits_root(comm))
		weft_comm_fail(comm, -ENOTCONN,
			       "the process that made the unique id is not there. It must outlive "
			       "every rank's init%s%s",
			       *why ? "; " : "", why);
}

/* A rank that a message misses by having gone is found out by whoever waits for it. */
static void on_fate(struct weft_mailbox *mailbox, struct weft_oob_sent sent,
		    enum weft_oob_fate fate, const char *why)
{
	struct weft_comm *comm = comm_of(mailbox);
	unsigned type = weft_oob_tag_type(sent.tag);

	if (type > WEFT_OOB_PROBE)
		return;
	if (sent.to == WEFT_OOB_ROOT)
		on_root_fate(comm, fate, why);
	else if (fate == WEFT_OOB_UNDELIVERABLE)
		weft_comm_fail(comm, -ENOTCONN, "cannot send to rank %d: %s", sent.to, why);
	if (type == WEFT_OOB_PROBE)
		weft_comm_on_probe_fate(comm, sent, fate, why);
}

static bool is_needed(struct weft_comm *comm, struct weft_oob_sent sent)
{
	if (weft_comm_error(comm) && weft_comm_error(comm) != -ECANCELED)
		return false;
	if (sent.to == WEFT_OOB_ROOT)
		return weft_oob_tag_is_setup(sent.tag) || atomic_load(&comm->oob.root_count);
	return weft_oob_tag_is_setup(sent.tag) || weft_comm_awaits(comm, sent.to);
}

/* A probe only asks whether the rank is there, so any connection that works answers it. */
static bool keeps_trying(struct weft_comm *comm, struct weft_oob_sent sent,
			 const struct weft_oob_outage *outage)
{
	const struct weft_config *config = &comm->options.config;
	const char *setting;
	int seconds = weft_oob_timeout(config, outage, &setting);
	bool is_over = outage->lasted_ns >= (uint64_t)seconds * WEFT_SEC;
	unsigned type = weft_oob_tag_type(sent.tag);
	struct weft_rank_name name;
	uint64_t now = weft_now();

	if (type > WEFT_OOB_PROBE)
		return !is_over;
	if (!is_needed(comm, sent) || (type == WEFT_OOB_PROBE && outage->peer_is_alive))
		return false;
	name = weft_comm_rank_name(comm, sent.to);
	if (is_over) {
		weft_comm_trace_blame(comm, sent.to);
		weft_comm_fail(comm, -ENOTCONN, "no path to %s for %d s (%s). %s", name.text,
			       seconds, setting, outage->why);
	} else if (outage->lasted_ns >= 2 * (uint64_t)config->stall_ms * WEFT_MSEC &&
		   (!comm->oob.warned_at || now - comm->oob.warned_at > WARN_AGAIN_NS)) {
		comm->oob.warned_at = now;
		weft_warn("rank %d: no path to %s; trying for up to %d s (%s). %s", comm->rank,
			  name.text, seconds, setting, outage->why);
	}
	return !is_over;
}

static bool on_no_path(struct weft_mailbox *mailbox, struct weft_oob_sent sent,
		       const struct weft_oob_outage *outage)
{
	bool keeps = keeps_trying(comm_of(mailbox), sent, outage);

	if (!keeps && weft_oob_tag_type(sent.tag) == WEFT_OOB_PROBE)
		weft_comm_on_probe_fate(comm_of(mailbox), sent, WEFT_OOB_UNDELIVERABLE,
					outage->why);
	return keeps;
}

int weft_comm_oob_open(struct weft_comm *comm, const uint64_t secret[2],
		       const struct weft_comm *parent)
{
	static const struct weft_mailbox_ops ops = { on_msg, on_fate, on_no_path, NULL };
	struct weft_comm_oob *oob = &comm->oob;
	int err;

	oob->mailbox = (struct weft_mailbox){
		.name = { { secret[0], secret[1] }, comm->peers[comm->rank].addr.member },
		.rank = comm->rank,
		.ops = &ops,
	};
	oob->id = weft_hash(parent ? parent->oob.id : 0, secret, sizeof(oob->mailbox.name.secret));
	oob->status.first_missing = -1;
	for (int rank = 0; rank < comm->graph.ranks; rank++)
		atomic_store(&oob->has_addr[rank], parent || rank == comm->rank);
	if (parent)
		memcpy(oob->mailbox.parent_secret, parent->oob.mailbox.name.secret,
		       sizeof(oob->mailbox.parent_secret));
	weft_comm_trace_identity(comm);
	/* An error message that has come early is passed on inside the call. */
	atomic_store(&oob->mailbox_open, true);
	err = weft_mailbox_open(&oob->mailbox);
	if (!err)
		return 0;
	atomic_store(&oob->mailbox_open, false);
	return weft_fail(-err, "cannot open a communicator's mailbox");
}

/* Otherwise a root would still count this rank as joined, and refuse its next try. */
static void withdraw_from_roots(struct weft_comm *comm)
{
	struct weft_error_msg msg = { .err = -ENOTCONN, .rank = WEFT_OOB_ROOT };

	snprintf(msg.text, sizeof(msg.text), "rank %d has aborted its init; look at its log first",
		 comm->rank);
	for (int root = 0; root < atomic_load(&comm->oob.root_count); root++)
		weft_comm_oob_send_to_root(comm, root, WEFT_OOB_ERROR, &msg, sizeof(msg));
}

void weft_comm_oob_close(struct weft_comm *comm)
{
	struct weft_error_msg error;
	bool has_failed = weft_comm_get_failure(comm, &error);

	if (!atomic_load(&comm->oob.mailbox_open))
		return;
	if (!has_failed)
		withdraw_from_roots(comm);
	weft_mailbox_close(&comm->oob.mailbox, has_failed ? &error : NULL);
	atomic_store(&comm->oob.mailbox_open, false);
}

void weft_comm_oob_set_addr(struct weft_comm *comm, int rank, const struct weft_rank_addr *addr)
{
	if (atomic_load(&comm->oob.has_addr[rank]))
		return;
	comm->peers[rank].addr = *addr;
	atomic_store(&comm->oob.has_addr[rank], true);
}

static int send_msg(struct weft_comm *comm, const struct weft_mailbox_addr *to,
		    struct weft_oob_sent sent, const void *bytes, size_t len)
{
	if (weft_oob_tag_is_setup(sent.tag))
		weft_comm_trace_setup_msg(&comm->tracing);
	return weft_mailbox_send(&comm->oob.mailbox, to, sent, bytes, len);
}

int weft_comm_oob_send(struct weft_comm *comm, int rank, uint64_t tag, const void *bytes,
		       size_t len)
{
	struct weft_mailbox_addr to;

	if (!atomic_load(&comm->oob.has_addr[rank]))
		return -EAGAIN;
	to = (struct weft_mailbox_addr){ comm->peers[rank].addr.process, comm->oob.mailbox.name };
	to.name.member = comm->peers[rank].addr.member;
	return send_msg(comm, &to, (struct weft_oob_sent){ rank, tag }, bytes, len);
}

void weft_comm_oob_reply(struct weft_comm *comm, const struct weft_oob_msg *msg, uint64_t tag,
			 const void *bytes, size_t len)
{
	send_msg(comm, &msg->sender, (struct weft_oob_sent){ msg->from, tag }, bytes, len);
}

void weft_comm_oob_spread(struct weft_comm *comm, enum weft_oob_type type, const void *bytes,
			  size_t len, int lost_rank)
{
	int ranks = atomic_load(&comm->oob.mailbox_open) ? comm->graph.ranks : 0;

	for (int distance = 1; distance < ranks; distance *= 2) {
		int rank = weft_comm_rank_at(comm, -distance);
		uint64_t tag = weft_oob_tag(type, rank == lost_rank ? WEFT_ERROR_TO_LOST_RANK : 0);

		weft_comm_oob_send(comm, rank, tag, bytes, len);
	}
}

int weft_comm_oob_send_to_root(struct weft_comm *comm, int root, enum weft_oob_type type,
			       const void *bytes, size_t len)
{
	struct weft_comm_oob *oob = &comm->oob;
	struct weft_mailbox_addr to = oob->roots[root];

	weft_lock_acquire(&oob->status_lock);
	if (root == 0 && oob->has_status)
		to.process = oob->root_process;
	weft_lock_release(&oob->status_lock);
	return send_msg(comm, &to, (struct weft_oob_sent){ WEFT_OOB_ROOT, weft_oob_tag(type, 0) },
			bytes, len);
}
