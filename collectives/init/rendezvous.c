/* How the ranks of a new communicator find each other, through the roots of its unique ids. */
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/text.h"
#include "collectives/comm/error.h"
#include "collectives/init/setup.h"

/* As in NCCL, the blocks are consecutive, and the first few may have one rank more. */
static int first_of_block(int block, int blocks, int ranks)
{
	return block * (ranks / blocks) + WEFT_MIN(block, ranks % blocks);
}

static int block_of(int rank, int blocks, int ranks)
{
	int block = WEFT_MIN(rank / (ranks / blocks), blocks - 1);

	while (first_of_block(block, blocks, ranks) > rank)
		block--;
	return block;
}

static int open_mailbox(struct weft_comm *comm, const struct weft_unique_id *ids, int id_count)
{
	uint64_t *member = &comm->peers[comm->rank].addr.member, secret[2] = { 0, 1 };

	if (getrandom(member, sizeof(*member), 0) < 0)
		return weft_fail(errno, "cannot draw a secret");
	*member |= 1;
	for (int i = 0; i < 2 * id_count; i++)
		secret[i % 2] =
			weft_hash(secret[i % 2], &ids[i / 2].secret[i % 2], sizeof(*secret));
	return weft_comm_oob_open(comm, secret, NULL);
}

/* Join the root of this rank's block, and those of its two neighbours. */
static int send_requests(struct weft_comm *comm, const struct weft_unique_id *ids, int id_count,
			 bool failing)
{
	static const int offsets[WEFT_MAX_JOINED_ROOTS] = { 0, -1, 1 };
	int ranks = comm->graph.ranks, blocks[WEFT_MAX_JOINED_ROOTS], count = 0, err = 0;

	for (int i = 0; i < WEFT_MAX_JOINED_ROOTS && !err; i++) {
		int block = block_of(weft_comm_rank_at(comm, offsets[i]), id_count, ranks);
		int first = first_of_block(block, id_count, ranks);
		const struct weft_join_request request = {
			ranks, comm->rank, first,
			first_of_block(block + 1, id_count, ranks) - first, failing
		};

		if (count && (block == blocks[0] || block == blocks[count - 1]))
			continue;
		blocks[count] = block;
		comm->oob.roots[count] = weft_unique_id_root(&ids[block]);
		atomic_store(&comm->oob.root_count, ++count);
		err = weft_comm_oob_send_to_root(comm, count - 1, WEFT_OOB_JOIN_REQUEST, &request,
						 sizeof(request));
	}
	return err;
}

/* Returns for how many rounds of the all-gather the root has given addresses, or an error. */
static int await_reply(struct weft_comm *comm)
{
	const size_t fixed_bytes = offsetof(struct weft_join_reply, rounds);
	struct weft_join_reply reply = { 0 };
	struct weft_oob_msg *msg;
	int rounds = 0;
	int err =
		weft_comm_oob_recv(comm, WEFT_OOB_ROOT, weft_oob_tag(WEFT_OOB_JOIN_REPLY, 0), &msg);

	if (err)
		return err;
	atomic_store(&comm->oob.root_count, 0);
	memcpy(&reply, msg->bytes, WEFT_MIN(msg->len, sizeof(reply)));
	for (; 1 << rounds < comm->graph.ranks &&
	       fixed_bytes + (size_t)(rounds + 1) * sizeof(reply.rounds[0]) <= msg->len;
	     rounds++) {
		weft_comm_oob_set_addr(comm, weft_comm_rank_at(comm, -(1 << rounds)),
				       &reply.rounds[rounds].below);
		weft_comm_oob_set_addr(comm, weft_comm_rank_at(comm, 1 << rounds),
				       &reply.rounds[rounds].above);
	}
	free(msg);
	comm->oob.id += reply.generation * UINT64_C(0x100000001);
	weft_comm_trace_identity(comm);
	if (!rounds && comm->graph.ranks > 1)
		return weft_comm_fail(comm, -EPROTO, "the root's reply names no other rank");
	return rounds;
}

/*
 * A rank introduces its two neighbours at one distance to each other, who are twice as far apart.
 */
static int double_distance(struct weft_comm *comm, int distance)
{
	int err = 0;

	for (int side = -1; side <= 1 && !err; side += 2)
		err = weft_comm_oob_send(
			comm, weft_comm_rank_at(comm, side * distance),
			weft_oob_tag(WEFT_OOB_NEIGHBOUR, 2 * (unsigned)distance + (side > 0)),
			&comm->peers[weft_comm_rank_at(comm, -side * distance)].addr,
			sizeof(struct weft_rank_addr));
	for (int side = -1; side <= 1 && !err; side += 2) {
		struct weft_rank_addr addr;

		err = weft_comm_oob_recv_bytes(
			comm, weft_comm_rank_at(comm, side * distance),
			weft_oob_tag(WEFT_OOB_NEIGHBOUR, 2 * (unsigned)distance + (side < 0)),
			&addr, sizeof(addr));
		if (!err)
			weft_comm_oob_set_addr(comm, weft_comm_rank_at(comm, 2 * side * distance),
					       &addr);
	}
	return err;
}

/* The service thread may be reading the address, so that is written only if it is new. */
static void copy_peer(struct weft_comm *comm, int rank, const struct weft_peer *received)
{
	const size_t start = offsetof(struct weft_peer, pid);
	struct weft_peer *peer = &comm->peers[rank];

	weft_comm_oob_set_addr(comm, rank, &received->addr);
	memcpy((char *)peer + start, (const char *)received + start, sizeof(*peer) - start);
	weft_text_sanitize(peer->gpu, sizeof(peer->gpu));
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
		copy_peer(comm, rank, &all[rank]);
	free(all);
	return err;
}

/* A rank that has no port still calls its roots, so that the other ranks learn why it fails. */
static int find_neighbours(struct weft_comm *comm, const struct weft_unique_id *ids, int id_count)
{
	const struct weft_config *config = &comm->options.config;
	int listen_err = weft_mailboxes_listen(&comm->peers[comm->rank].addr.process), err, rounds;

	if (listen_err && listen_err != -EADDRINUSE)
		return listen_err;
	err = *config->comm_id && comm->rank == 0 ? weft_unique_id_serve(config, ids) : 0;
	if (!err)
		err = open_mailbox(comm, ids, id_count);
	if (err)
		return err;
	err = send_requests(comm, ids, id_count, listen_err != 0);
	if (err || listen_err)
		return err ? err : listen_err;
	rounds = await_reply(comm);
	if (rounds < 0)
		return rounds;
	for (; !err && 1 << rounds < comm->graph.ranks; rounds++)
		err = double_distance(comm, 1 << (rounds - 1));
	return err;
}

int weft_comm_join(struct weft_comm *comm, const struct weft_unique_id *ids, int id_count)
{
	struct weft_peer *self = &comm->peers[comm->rank];
	struct weft_sharing sharing;
	int err;

	weft_peer_locate(&comm->options.config, self);
	if (comm->gpu)
		weft_gpu_describe(comm, self);
	err = find_neighbours(comm, ids, WEFT_MIN(id_count, comm->graph.ranks));
	if (err)
		return err;
	weft_sharing_offer(comm, &sharing);
	err = gather_peers(comm);
	if (!err)
		err = weft_sharing_try(comm, &sharing);
	weft_sharing_close(&sharing);
	if (!err)
		err = weft_comm_place_ranks(comm);
	return err ? err : weft_comm_negotiate(comm);
}
