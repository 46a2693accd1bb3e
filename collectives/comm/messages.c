/* A communicator's mailbox. The oob thread enters the communicator through this file alone. */
#include <unistd.h>

#include "base/clock.h"
#include "collectives/comm/comm.h"
#include "collectives/comm/error.h"

/* Set-up messages are queued for the thread that waits for them. All others are handled here. */
static bool on_msg(struct weft_mailbox *mailbox, const struct weft_oob_msg *msg)
{
	struct weft_comm *comm = WEFT_CONTAINER_OF(mailbox, struct weft_comm, oob.mailbox);
	bool from_peer = weft_comm_oob_knows_rank(&comm->oob, msg->from);

	if (weft_oob_tag_is_setup(msg->tag))
		return true;
	if (weft_oob_tag_type(msg->tag) >= WEFT_OOB_IPC_REQUEST)
		return from_peer && comm->executor_ops->on_ipc_msg &&
		       comm->executor_ops->on_ipc_msg(comm, msg);
	if (msg->tag == weft_oob_tag(WEFT_OOB_ERROR, 0))
		weft_comm_on_error_msg(comm, msg);
	else if (msg->tag == weft_oob_tag(WEFT_OOB_PROBE, 0) && from_peer)
		weft_comm_on_probe(comm, msg);
	return false;
}

static void on_setup_msg_failed(struct weft_comm *comm, int rank, int err)
{
	if (rank == WEFT_OOB_ROOT) {
		weft_comm_fail(comm, -ENOTCONN,
			       "the process that made the unique id %s. It must outlive every "
			       "rank's init; check NCCL_SOCKET_IFNAME and NCCL_COMM_ID",
			       err == -ETIMEDOUT ? "cannot be reached" : "is not there");
		return;
	}
	weft_comm_trace_blame(comm, rank);
	weft_comm_fail(comm, -ENOTCONN, "rank %d %s", rank,
		       err == -ETIMEDOUT
			       ? "cannot be reached; check NCCL_SOCKET_IFNAME and firewalls"
			       : "has left, or never came");
}

/* A lost error message or IPC message is no failure, and is ignored. */
static void on_send_failed(struct weft_mailbox *mailbox, int rank, uint64_t tag, int err)
{
	struct weft_comm *comm = WEFT_CONTAINER_OF(mailbox, struct weft_comm, oob.mailbox);

	if (weft_oob_tag_is_setup(tag))
		on_setup_msg_failed(comm, rank, err);
	else if (weft_oob_tag_type(tag) == WEFT_OOB_PROBE)
		weft_comm_on_probe_failed(comm, rank, err);
}

static void open_mailbox(struct weft_comm *comm, const uint64_t secret[2], int member)
{
	static const struct weft_mailbox_ops ops = { .on_msg = on_msg,
						     .on_send_failed = on_send_failed };
	const struct weft_mailbox_name name = { { secret[0], secret[1] }, member };

	weft_comm_oob_close(comm);
	comm->oob.mailbox_open = true;
	weft_mailbox_open(&comm->oob.mailbox, name, &ops);
}

void weft_comm_oob_open_private(struct weft_comm *comm, const uint64_t secret[2])
{
	open_mailbox(comm, secret, 0);
}

void weft_comm_oob_open(struct weft_comm *comm, const uint64_t secret[2])
{
	open_mailbox(comm, secret, comm->peers[comm->rank].member);
	weft_comm_trace_identity(comm);
	atomic_store(&comm->oob.known_ranks, comm->graph.ranks);
}

void weft_comm_oob_close(struct weft_comm *comm)
{
	if (comm->oob.mailbox_open)
		weft_mailbox_close(&comm->oob.mailbox);
	comm->oob.mailbox_open = false;
}

/* The receiver of a set-up message may not have opened its mailbox yet, so those are retried. */
int weft_comm_oob_send(struct weft_comm *comm, int rank, uint64_t tag, const void *bytes,
		       size_t len)
{
	struct weft_oob_send_params params = {
		.addr = comm->peers[rank].oob_addr,
		.name = comm->oob.mailbox.name,
		.to = rank,
		.from = comm->rank,
		.tag = tag,
		.timeout_s = comm->options.config.retry_timeout,
		.retry_absent = weft_oob_tag_is_setup(tag),
	};

	params.name.member = comm->peers[rank].member;
	return weft_mailbox_send(&comm->oob.mailbox, &params, bytes, len);
}

void weft_comm_oob_flush(struct weft_comm *comm, uint64_t timeout_ns)
{
	uint64_t start = weft_now();

	while (atomic_load(&comm->oob.mailbox.sending) > 0 && weft_now() - start < timeout_ns)
		usleep(200);
}
