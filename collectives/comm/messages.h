/* A communicator's oob messages: its mailbox, sending to a rank, waiting, and the all-gather. */
#ifndef WEFT_COLLECTIVES_COMM_MESSAGES_H
#define WEFT_COLLECTIVES_COMM_MESSAGES_H

#include "collectives/oob/root.h"

struct weft_comm;

/*
 * Only the functions of this header write this part. The mailbox is thread-safe, and the other
 * fields are written by the thread that sets up, splits or shrinks the communicator.
 */
struct weft_comm_oob {
	struct weft_mailbox mailbox;
	bool mailbox_open;
	/*
	 * It is 0 until the all-gather's neighbours have addresses, and then the number of ranks.
	 */
	_Atomic int known_ranks;
	unsigned allgathers; /* how many have begun; it tells their messages apart */
	unsigned shrinks;    /* how many children weft_comm_oob_count_shrink() has counted */
};

/* Whether a rank's number, which may come from the wire, can be used as an index of the peers. */
static inline bool weft_comm_oob_knows_rank(const struct weft_comm_oob *oob, int rank)
{
	return rank >= 0 && rank < atomic_load(&oob->known_ranks);
}

/* A number that is the same on all ranks of the communicator, and on no others. */
static inline uint64_t weft_comm_oob_id(const struct weft_comm_oob *oob)
{
	return weft_hash(0, oob->mailbox.name.secret, sizeof(oob->mailbox.name.secret));
}

/* Count one more child of ncclCommShrink, and return the count. */
static inline unsigned weft_comm_oob_count_shrink(struct weft_comm_oob *oob)
{
	return ++oob->shrinks;
}

/* Open the mailbox under a secret of this rank's own, to get the root's reply. */
void weft_comm_oob_open_private(struct weft_comm *comm, const uint64_t secret[2]);
/*
 * Open the mailbox, or reopen it, under the secret that all ranks share. Every peer must have its
 * member by now, and this rank's neighbours in the all-gather must have their addresses.
 */
void weft_comm_oob_open(struct weft_comm *comm, const uint64_t secret[2]);
/* On return the oob thread no longer uses the communicator. */
void weft_comm_oob_close(struct weft_comm *comm);

/*
 * Start to send a message; any thread may. If a set-up message cannot be delivered, the
 * communicator fails.
 */
int weft_comm_oob_send(struct weft_comm *comm, int rank, uint64_t tag, const void *bytes,
		       size_t len);
/*
 * Wait at most the given time for sent messages to be delivered, since the process may exit next.
 */
void weft_comm_oob_flush(struct weft_comm *comm, uint64_t timeout_ns);

/*
 * The functions of comm/allgather.c wait for other ranks, until the communicator fails or is
 * aborted. Revoking does not end their waits, since a revoked communicator can still be split.
 */

/* Wait for a message, which the caller then frees. */
int weft_comm_oob_recv(struct weft_comm *comm, int from, uint64_t tag, struct weft_oob_msg **msg);
/* Wait for the root's reply to a join request that was sent with the given parameters. */
int weft_comm_oob_recv_join_reply(struct weft_comm *comm, struct weft_oob_send_params to_root,
				  struct weft_join_reply *reply);
/* Wait until every message that has been sent is delivered. */
int weft_comm_oob_wait_sent(struct weft_comm *comm);
/* `all` has an item of `size` bytes for each rank. This rank's item must be filled in. */
int weft_comm_allgather(struct weft_comm *comm, void *all, size_t size);

#endif
