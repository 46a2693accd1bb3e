/* How the ranks of a new communicator find each other, through the root of a unique id. */
#include <stdlib.h>
#include <sys/random.h>

#include "base/text.h"
#include "collectives/comm/error.h"
#include "collectives/init/setup.h"

static int describe_self(const struct weft_comm *comm, struct weft_peer *self)
{
	weft_peer_locate(&comm->options.config, self);
	self->member = comm->rank;
	if (comm->gpu)
		weft_gpu_describe(comm, self);
	return weft_oob_open(&self->oob_addr);
}

/* The root of a fixed id is rank 0's, and so may not be there yet. */
static int ask_root(struct weft_comm *comm, const struct weft_unique_id *id,
		    struct weft_join_reply *reply)
{
	const struct weft_oob_send_params to_root = {
		.addr = id->addr,
		.name = { { id->secret[0], id->secret[1] }, WEFT_OOB_ROOT },
		.to = WEFT_OOB_ROOT,
		.from = comm->rank,
		.tag = weft_oob_tag(WEFT_OOB_JOIN_REQUEST, 0),
		.timeout_s = comm->options.config.connect_timeout,
		.retry_absent = id->fixed,
	};
	struct weft_join_request request = { .ranks = comm->graph.ranks,
					     .rank = comm->rank,
					     .addr = comm->peers[comm->rank].oob_addr };
	int err;

	if (getrandom(request.name.secret, sizeof(request.name.secret), 0) < 0)
		return weft_fail(errno, "cannot draw a secret");
	weft_comm_oob_open_private(comm, request.name.secret);
	err = weft_mailbox_send(&comm->oob.mailbox, &to_root, &request, sizeof(request));
	if (!err)
		err = weft_comm_oob_recv_join_reply(comm, to_root, reply);
	if (err)
		return err;
	weft_text_sanitize(reply->refusal, sizeof(reply->refusal));
	return *reply->refusal ? weft_comm_fail(comm, -EPERM, "%s", reply->refusal) : 0;
}

static void note_neighbours(struct weft_comm *comm, const struct weft_join_reply *reply)
{
	int ranks = comm->graph.ranks, rank = comm->rank;

	for (int i = 0; i < ranks; i++)
		comm->peers[i].member = i;
	for (int round = 0; 1 << round < ranks; round++) {
		int distance = 1 << round;

		comm->peers[(rank + ranks - distance) % ranks].oob_addr = reply->below[round];
		comm->peers[(rank + distance) % ranks].oob_addr = reply->above[round];
	}
}

/* The oob thread may be reading the member and a known address, so those are not written. */
static void copy_peer(struct weft_peer *peer, const struct weft_peer *received)
{
	if (!peer->oob_addr.listeners[0].port)
		peer->oob_addr = received->oob_addr;
	peer->pid = received->pid;
	peer->host = received->host;
	peer->memory = received->memory;
	peer->cores = received->cores;
	peer->machine = received->machine;
	peer->process = received->process;
	memcpy(peer->gpu, received->gpu, sizeof(peer->gpu));
	weft_text_sanitize(peer->gpu, sizeof(peer->gpu));
	memcpy(peer->name, received->name, sizeof(peer->name));
	weft_text_sanitize(peer->name, sizeof(peer->name));
}

static int gather_peers(struct weft_comm *comm)
{
	struct weft_peer *all = calloc((size_t)comm->graph.ranks, sizeof(*all));
	int err;

	if (!all)
		return weft_comm_fail(comm, -ENOMEM, "there is no memory for the list of ranks");
	all[comm->rank] = comm->peers[comm->rank];
	err = weft_comm_allgather(comm, all, sizeof(*all));
	for (int rank = 0; !err && rank < comm->graph.ranks; rank++)
		copy_peer(&comm->peers[rank], &all[rank]);
	free(all);
	return err;
}

int weft_comm_join(struct weft_comm *comm, const struct weft_unique_id *id)
{
	struct weft_join_reply reply = { 0 };
	int err = describe_self(comm, &comm->peers[comm->rank]);

	if (!err)
		err = ask_root(comm, id, &reply);
	if (err)
		return err;
	note_neighbours(comm, &reply);
	weft_comm_oob_open(comm, reply.secret);
	err = gather_peers(comm);
	if (!err)
		err = weft_comm_place_ranks(comm);
	return err ? err : weft_comm_negotiate(comm);
}
