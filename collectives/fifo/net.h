/*
 * FIFOs over a network, each on one connection of the net plugin.
 *
 * A short message travels together with its slot's header. A long one travels bare, with no header,
 * so that either end can use the application's buffer without the other end knowing. One header
 * with no message goes before each unbroken series of bare messages of a call. Nothing lands in an
 * application's buffer until that header has shown that both ends are in the same call.
 */
#ifndef WEFT_COLLECTIVES_FIFO_NET_H
#define WEFT_COLLECTIVES_FIFO_NET_H

#include "collectives/fifo/ring.h"

struct weft_comm;
struct weft_fifo;

/* One isend() or irecv(). */
struct weft_fifo_transfer {
	void *data, *mr, *request;
	size_t len;
	int tag;
	unsigned slot_bit; /* the bit of the slot that it occupies; 0 for a zcopy message */
};

/* What only a WEFT_FIFO_NET has. A header that goes before bare messages counts as a message. */
struct weft_fifo_net {
	struct weft_netdev *netdev;
	void *listener, *conn;
	void *ring_mr;
	struct weft_fifo_user_mr *user_mrs;
	uint32_t prepared; /* how many transfers have been filled in */
	uint32_t posted;   /* how many of those the plugin has taken */
	uint32_t
		expected; /* how many of those a reader has been told of; it may prepare one more */
	uint64_t bare_run; /* the run of the latest message if that was bare; otherwise 0 */
	struct weft_fifo_transfer transfers[WEFT_FIFO_SLOTS];
};

extern const struct weft_fifo_ops weft_fifo_net_ops;

/*
 * A reader must announce each message, in order, before it can read it, so that the receive is
 * posted early. A long message may then land at zcopy_addr, unless that is NULL. Returns false for
 * "not yet".
 */
bool weft_fifo_net_expect(struct weft_fifo *fifo, const struct weft_fifo_msg *msg,
			  char *zcopy_addr);
/* The network's halves of weft_fifo_write(), weft_fifo_read() and weft_fifo_signal(). */
char *weft_fifo_net_write(struct weft_fifo *fifo, const struct weft_fifo_msg *msg,
			  char *zcopy_addr);
char *weft_fifo_net_read(struct weft_fifo *fifo, const struct weft_fifo_msg *msg);
void weft_fifo_net_signal(struct weft_fifo *fifo);
/* Post what can be posted, and count the messages that a writer has finished. */
void weft_fifo_net_progress(struct weft_fifo *fifo);

#endif
