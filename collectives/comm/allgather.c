/* Waiting for oob messages while a communicator is set up or split, and the oob all-gather. */
#include <stdlib.h>
#include <unistd.h>

#include "collectives/comm/comm.h"
#include "collectives/comm/error.h"

/* The tag of an all-gather's message has the round's distance in this many low bits. */
#define DISTANCE_BITS 20

/* The error that ends a wait for set-up messages, or 0. */
static int setup_error(const struct weft_comm *comm)
{
	int err = weft_comm_error(comm);
	bool only_revoked = err == -ECANCELED && weft_comm_get_state(comm) != WEFT_COMM_ABORTED;

	return only_revoked ? 0 : err;
}

/*
 * The sender is probed every half second. The root is not a rank, and so gets an empty join request
 * instead, with the parameters in to_root. It ignores that, but a failure to deliver it fails the
 * communicator.
 */
static int wait_for_msg(struct weft_comm *comm, int from, uint64_t tag,
			const struct weft_oob_send_params *to_root, struct weft_oob_msg **msg)
{
	struct weft_mailbox *mailbox = &comm->oob.mailbox;
	struct weft_wait wait = { 0 };

	for (;;) {
		int err;

		*msg = weft_mailbox_take(mailbox, from, tag);
		if (*msg)
			return 0;
		err = setup_error(comm);
		if (err)
			return err;
		if (!weft_wait_pause(&wait, true))
			continue;
		if (!to_root)
			weft_comm_probe(comm, from, WEFT_WAITS_IN_NO_CALL, &wait);
		else if (!atomic_load(&mailbox->sending))
			weft_mailbox_send(mailbox, to_root, "", 0);
	}
}

/* Wait for a message that must have exactly len bytes, and copy them out. */
static int wait_for_bytes(struct weft_comm *comm, int from, uint64_t tag,
			  const struct weft_oob_send_params *to_root, void *bytes, size_t len)
{
	struct weft_oob_msg *msg;
	int err = wait_for_msg(comm, from, tag, to_root, &msg);

	if (err)
		return err;
	if (msg->len == len)
		memcpy(bytes, msg->bytes, len);
	else
		err = weft_comm_fail(comm, -EPERM,
				     "rank %d is making another communicator than rank %d", from,
				     comm->rank);
	free(msg);
	return err;
}

int weft_comm_oob_recv(struct weft_comm *comm, int from, uint64_t tag, struct weft_oob_msg **msg)
{
	return wait_for_msg(comm, from, tag, NULL, msg);
}

int weft_comm_oob_recv_join_reply(struct weft_comm *comm, struct weft_oob_send_params to_root,
				  struct weft_join_reply *reply)
{
	to_root.retry_absent = false;
	return wait_for_bytes(comm, WEFT_OOB_ROOT, weft_oob_tag(WEFT_OOB_JOIN_REPLY, 0), &to_root,
			      reply, sizeof(*reply));
}

int weft_comm_oob_wait_sent(struct weft_comm *comm)
{
	while (atomic_load(&comm->oob.mailbox.sending)) {
		int err = setup_error(comm);

		if (err)
			return err;
		usleep(100);
	}
	return 0;
}

/*
 * This is Bruck's algorithm. In each round a rank has `distance` items, its own and those of the
 * ranks above it. It sends them to the rank that far below, and gets more from the rank that far
 * above.
 */
int weft_comm_allgather(struct weft_comm *comm, void *all, size_t size)
{
	size_t ranks = (size_t)comm->graph.ranks, rank = (size_t)comm->rank;
	char *rotated = malloc(ranks * size); /* item i is that of rank + i */
	uint64_t number = comm->oob.allgathers++;
	int err = 0;

	if (!rotated)
		return weft_comm_fail(comm, -ENOMEM, "there is no memory to gather %zu ranks",
				      ranks);
	memcpy(rotated, (char *)all + rank * size, size);
	for (size_t distance = 1; !err && distance < ranks; distance *= 2) {
		uint64_t tag = weft_oob_tag(WEFT_OOB_ALLGATHER, number << DISTANCE_BITS | distance);
		size_t len = WEFT_MIN(distance, ranks - distance) * size;
		int below = (int)((rank + ranks - distance) % ranks);
		int above = (int)((rank + distance) % ranks);

		err = weft_comm_oob_send(comm, below, tag, rotated, len);
		if (!err)
			err = wait_for_bytes(comm, above, tag, NULL, rotated + distance * size,
					     len);
	}
	for (size_t i = 1; !err && i < ranks; i++)
		memcpy((char *)all + (rank + i) % ranks * size, rotated + i * size, size);
	free(rotated);
	return err ? err : weft_comm_oob_wait_sent(comm);
}
