/*
 * Adding to a signal's word. The CPU adds to host memory atomically. GPU memory is read, unless its
 * value is known, and written by copies in the background, with one addition at a time for a word.
 */
#ifndef WEFT_NET_RMA_SIGNAL_H
#define WEFT_NET_RMA_SIGNAL_H

#include "net/rma/group.h"

struct weft_signal {
	struct weft_rma_region *region; /* It is NULL unless an addition is open. */
	uint64_t offset, value;
	struct weft_gpu_copy *copy; /* While it is not NULL, the word is claimed. */
};

/*
 * Go on with the addition, until it is done and `region` is NULL. A failure fails the connection,
 * whose lock must be held, and leaves the addition open.
 */
void weft_signal_step(struct weft_signal *signal, struct weft_conn *conn);
/* Drop the addition. A copy that is under way is only abandoned. */
void weft_signal_cancel(struct weft_signal *signal);

#endif
