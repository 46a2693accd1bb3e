/*
 * The dialler, which reaches one of a peer's listeners and exchanges handshakes with it. Call these
 * functions only on the service thread.
 */
#ifndef WEFT_NET_SOCK_DIAL_H
#define WEFT_NET_SOCK_DIAL_H

#include "base/loop.h"
#include "net/sock/socket.h"

struct weft_dial;

struct weft_dial_args {
	const struct weft_device *device; /* Its tcp_rails are the interfaces to leave by. */
	/* If several interfaces are on the peer's subnet, take the first one from this index on. */
	unsigned tcp_rail;
	bool bind_to_device; /* Hold to that interface, even if routing would choose another. */
	uint64_t stagger;    /* How long an address is tried alone, before the next is tried too. */
	int mss;             /* The segment size to start with, or 0 for the interface's. */
	struct weft_listen_addrs addrs;
};

/* Get a number above any epoch that this process has used, until it wraps. It is never 0. */
uint32_t weft_epoch_next(void);

/*
 * Try each address once. A peer whose kernel has acknowledged the handshake may take any time to
 * answer. Each CONNECT or JOIN that is sent gets a new epoch. `done` is kicked when there is a
 * result. Returns NULL if there is no memory.
 */
struct weft_dial *weft_dial_start(const struct weft_dial_args *args,
				  const struct weft_handshake *handshake, struct weft_task *done);

/*
 * Returns -EAGAIN while the dial goes on. Returns 0 if the peer answered with ACCEPT, REJECT_CLOSED
 * or REJECT_TRANSPORT. The socket in *answer is then the caller's, and if the first address was not
 * the one that answered, why says how it fared. After an error, why says what was tried:
 *
 *   -ECONNREFUSED  Every address refused, or something other than the peer answered there.
 *   -ECONNRESET    That happened at the first address, but not at all of them.
 *   -EMFILE        This process is out of descriptors.
 *   -ENOTCONN      Anything else went wrong.
 */
int weft_dial_result(struct weft_dial *dial, struct weft_sock *answer, char why[WEFT_WHY_BYTES]);

/* Free *dial, finished or not, and set it to NULL. Does nothing if it is NULL. */
void weft_dial_end(struct weft_dial **dial);

#endif
