/*
 * Registered GPU buffers cross the network in place, as detached messages.
 *
 * A ring's receives are posted ahead, into its slots, before anyone knows where their data belongs.
 * So the sender's proxy sends only a short prefix on the ring's connection, and the data on a
 * second connection. The receiving kernel checks the prefix and names a target: its own buffer if
 * that is registered, or else the slot. Each end thus decides for itself.
 *
 * The second connections of a link are its data link, a FIFO that its writer makes on first need.
 */
#ifndef WEFT_COLLECTIVES_EXEC_GPU_DETACHED_H
#define WEFT_COLLECTIVES_EXEC_GPU_DETACHED_H

#include <pthread.h>

#include "collectives/fifo/fifo.h"
#include "collectives/fifo/user_reg.h"
#include "device/work.h"

/* What is sent of a detached message's prefix. Every other message is longer. */
#define WEFT_DETACHED_PREFIX (WEFT_SLOT_PREFIX / 2)

struct weft_link;
struct weft_link_conn;

/* The memory registrations (MRs) of the application's buffers on data links. Any thread uses them.
 */
struct weft_detached_mrs {
	pthread_mutex_t lock;
	struct weft_detached_mr *list;
	bool are_withdrawn; /* The communicator has stopped, and no MR may be made. */
};

/* The detached messages of one ring, oldest first. The proxy thread owns this. */
struct weft_detached_queue {
	struct weft_detached_message {
		uint32_t number;
		char *data; /* NULL until the message has its MR */
		void *request;
		struct weft_detached_mr *mr; /* NULL if the data goes to the slot */
	} messages[WEFT_RING_SLOTS];
	uint32_t added, posted, finished;
	bool flushing;
};

extern const struct weft_fifo_ops weft_data_link_ops;

/* Start to connect the data link of a link, if it is new. These two need the run lock. */
void weft_detached_connect(struct weft_link *link);
/* Whether the NICs of the link's data link, which is connected, can use the registered buffer. */
bool weft_detached_can_send(struct weft_link *link, const struct weft_user_buffer *buffer);
/* Drop the MRs of buffers that are no longer registered, unless a message is using them. */
void weft_detached_drop_stale_mrs(struct weft_comm *comm);

/* The rest is for the proxy thread. */

static inline void weft_detached_add(struct weft_detached_queue *queue, uint32_t number)
{
	queue->messages[queue->added++ % WEFT_RING_SLOTS] =
		(struct weft_detached_message){ .number = number };
}

static inline bool weft_detached_is_pending(const struct weft_detached_queue *queue,
					    uint32_t number)
{
	return queue->finished != queue->added &&
	       queue->messages[queue->finished % WEFT_RING_SLOTS].number == number;
}

/* Advance a ring's queue, which is not empty. Returns 1 for progress, 0, or a negative errno. */
int weft_detached_progress(struct weft_link *link, struct weft_link_conn *conn);
/* The communicator has stopped. Make sure that no NIC touches a buffer again, and tell the kernels.
 */
void weft_detached_withdraw(struct weft_comm *comm);

#endif
