/*
 * Adding to a signal's word. The CPU adds to host memory atomically. A word of GPU memory is read,
 * unless its value is known, and then written, with one addition at a time for each word. An RDMA
 * port does that through its loopback lane, and otherwise it takes copies in the background.
 */
#ifndef WEFT_NET_RMA_SIGNAL_H
#define WEFT_NET_RMA_SIGNAL_H

#include "net/rma/group.h"

enum weft_signal_state {
	WEFT_SIGNAL_UNCLAIMED, /* Another addition may have the word. */
	WEFT_SIGNAL_READING,
	WEFT_SIGNAL_WRITING, /* The sum is known, so a write that fails can be made again. */
};

/* The addition that a connection's origin has asked for, if `region` is not NULL. */
struct weft_signal {
	struct weft_rma_region *region;
	uint64_t offset, value;

	/* The others are rma/signal.c's, and start as zeros. */
	enum weft_signal_state state;
	struct weft_gpu_copy *copy;     /* Either this reads or writes the word, */
	struct weft_loopback *loopback; /* or this does, as its fragment `seq`. */
	uint32_t seq;
	uint64_t posted_at;
};

/*
 * Go on with the addition, until it is done and `region` is NULL. A failure fails the connection,
 * whose lock must be held, and leaves the addition open.
 */
void weft_signal_step(struct weft_signal *signal, struct weft_conn *conn);
/* Drop the addition. A copy that is under way is only abandoned. */
void weft_signal_cancel(struct weft_signal *signal);

#endif
