/*
 * A channel: the out-of-band messages between this process and one other, and the links that carry
 * them. Only the service thread calls these functions.
 *
 * A link is only a cache. Whichever end has a message and no link dials one, and both ends then use
 * it, so even a peer that cannot be called gets its answers. A message stays queued until the peer
 * has acknowledged it, and is sent again on each newer link. The peer drops repeats by their
 * serials. So a link that has stalled need not be given up: another is dialled beside it.
 */
#ifndef WEFT_NET_OOB_CHANNEL_H
#define WEFT_NET_OOB_CHANNEL_H

#include "net/sock/socket.h"

struct weft_oob_out {
	STAILQ_ENTRY(weft_oob_out) link;
	struct weft_oob_addr to;
	uint64_t serial;
	void *bytes;
	size_t len;
};

STAILQ_HEAD(weft_oob_queue, weft_oob_out);

/* They are set before any other call. */
extern const struct weft_oob_ops *weft_oob_upcalls;

/* The secret of a process's oob links, or with the id 0 of whichever process has the port. */
struct weft_secret weft_oob_secret(uint64_t process, uint16_t port);

/* Take over a message from malloc(), and start to send it. */
void weft_oob_channel_send(struct weft_oob_out *out);
/* Take over a socket whose handshakes have been exchanged. */
void weft_oob_channel_add_link(const struct weft_sock *sock);

#endif
