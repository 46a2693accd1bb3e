/* A communicator's oob messages: its mailbox, sending to a rank, waiting, and the all-gather. */
#ifndef WEFT_COLLECTIVES_COMM_MESSAGES_H
#define WEFT_COLLECTIVES_COMM_MESSAGES_H

#include "base/lock.h"
#include "collectives/oob/root.h"

/* A rank joins its own root, and if it is at an end of its block also the root beside that. */
#define WEFT_MAX_JOINED_ROOTS 3

struct weft_comm;

/*
 * Only the functions of this header write this part. The mailbox is thread-safe. Unless it says
 * otherwise, any other field is written by the thread that sets up, splits or shrinks the
 * communicator.
 */
struct weft_comm_oob {
	struct weft_mailbox mailbox;
	_Atomic bool mailbox_open;
	uint64_t id;            /* the same on all ranks of the communicator, and on no others */
	_Atomic bool *has_addr; /* by rank: whether its peer's addr has been written */
	_Atomic unsigned allgathers; /* how many have begun; it tells their messages apart */
	/* While it is split or shrunk from a parent: that one. init/split.c writes these two. */
	const struct weft_comm *parent;
	bool needs_parent; /* A split needs all of its parent's ranks, and a shrink does not. */
	/*
	 * The roots that this rank has joined, its own first. They count only until that replies.
	 */
	struct weft_mailbox_addr roots[WEFT_MAX_JOINED_ROOTS];
	_Atomic int root_count;
	_Atomic bool has_reply;
	/* What that root has last said. The service thread writes it, under the lock. */
	struct weft_lock status_lock;
	struct weft_join_status status;
	bool has_status;
	struct weft_oob_addr root_process;
	uint64_t warned_at; /* when the service thread last warned that a message has no path */
};

/*
 * Open the mailbox under the secret that all ranks share, with this rank's member. `parent` is the
 * communicator that it is split from, whose peers it then has already; or NULL.
 */
int weft_comm_oob_open(struct weft_comm *comm, const uint64_t secret[2],
		       const struct weft_comm *parent);
/* On return the service thread no longer uses the communicator. */
void weft_comm_oob_close(struct weft_comm *comm);
/* Give a rank its address, unless it has one. From then on any thread may send to it. */
void weft_comm_oob_set_addr(struct weft_comm *comm, int rank, const struct weft_rank_addr *addr);

/*
 * Start to send a message, or do nothing if the rank's address is not known yet. Any thread may. If
 * a set-up message finds no path in time, the communicator fails.
 */
int weft_comm_oob_send(struct weft_comm *comm, int rank, uint64_t tag, const void *bytes,
		       size_t len);
/* Answer a message, whose sender's address need not be known otherwise. */
void weft_comm_oob_reply(struct weft_comm *comm, const struct weft_oob_msg *msg, uint64_t tag,
			 const void *bytes, size_t len);
/*
 * Send to the ranks 1, 2, 4 and so on below this one. If each passes it on so, it reaches all. No
 * flush waits for the message to `lost_rank`, which may be -1.
 */
void weft_comm_oob_spread(struct weft_comm *comm, enum weft_oob_type type, const void *bytes,
			  size_t len, int lost_rank);
/* Send to one of the roots that this rank has joined. */
int weft_comm_oob_send_to_root(struct weft_comm *comm, int root, enum weft_oob_type type,
			       const void *bytes, size_t len);

/*
 * The functions of comm/allgather.c wait for other ranks, until the communicator fails or is
 * aborted. Revoking does not end their waits, since a revoked communicator can still be split.
 * After 10 s they warn of the ranks that are missing.
 */

/* Wait for a message from a rank or from WEFT_OOB_ROOT, which the caller then frees. */
int weft_comm_oob_recv(struct weft_comm *comm, int from, uint64_t tag, struct weft_oob_msg **msg);
/* Wait for a message that must have exactly len bytes, and copy them out. */
int weft_comm_oob_recv_bytes(struct weft_comm *comm, int from, uint64_t tag, void *bytes,
			     size_t len);
/* Wait until every set-up message that has been sent is delivered, as the process may exit next. */
int weft_comm_oob_wait_sent(struct weft_comm *comm);
/* `all` has an item of `size` bytes for each rank. This rank's item must be filled in. */
int weft_comm_allgather(struct weft_comm *comm, void *all, size_t size);
/*
 * The same in two steps, for one that runs in the background while others may begin. All ranks must
 * take their numbers in the same order.
 */
unsigned weft_comm_number_allgather(struct weft_comm *comm);
int weft_comm_run_allgather(struct weft_comm *comm, uint64_t number, void *all, size_t size);
/* Wait until all ranks have come here, and until none needs anything more of this one to know that.
 */
int weft_comm_barrier(struct weft_comm *comm);

#endif
