/*
 * A pipe is one stream of messages through a rank of a ring. Messages come in from the previous
 * rank and go out to the next rank, by way of registered slots. A ring's pipes share its two
 * connections, but each has its own tag and slots, so no pipe holds another up. Results are as in
 * net/net.h.
 */
#ifndef WEFT_PLUGIN_API_COLLNET_PIPE_H
#define WEFT_PLUGIN_API_COLLNET_PIPE_H

#include "plugin-api/collnet/ops.h"

#define WEFT_PIPE_SLOTS 8

struct weft_pipe_end {
	struct weft_conn *conn;
	struct weft_mr *mr;
	char *slots;
	struct weft_req *reqs[WEFT_PIPE_SLOTS];
	uint64_t posted, completed; /* requests so far */
};

struct weft_pipe {
	const struct weft_collnet_host_ops *host;
	struct weft_pipe_end in, out;
	int tag;
	size_t slot_bytes, send_lens[WEFT_PIPE_SLOTS];
	int recv_len;      /* the size of the oldest message that has arrived and is not consumed */
	uint64_t consumed; /* incoming messages so far */
	uint64_t committed; /* outgoing messages so far, of which out.completed are sent */
};

int weft_pipe_open(struct weft_pipe *pipe, const struct weft_collnet_host_ops *host,
		   struct weft_conn *from_prev, struct weft_conn *to_next, int tag,
		   size_t slot_bytes);
/* Call this after the connections are closed. The pipe may be zeroed, or have failed to open. */
void weft_pipe_close(struct weft_pipe *pipe);

/*
 * Get the oldest incoming message, which must have len bytes. It stays valid until it is consumed.
 * Returns -EAGAIN if no message has arrived.
 */
int weft_pipe_peek(struct weft_pipe *pipe, size_t len, const char **message);
void weft_pipe_consume(struct weft_pipe *pipe);

/* Returns the slot for the next outgoing message, or NULL while all slots are in flight. */
char *weft_pipe_send_slot(const struct weft_pipe *pipe);
/* Queue the first len bytes of that slot for sending. */
void weft_pipe_commit(struct weft_pipe *pipe, size_t len);

/* Send what was committed, and post receives on the consumed slots. Never returns -EAGAIN. */
int weft_pipe_progress(struct weft_pipe *pipe);

#endif
