/*
 * The dialler, which reaches a peer's listener by any path and exchanges handshakes with it. It is
 * also the one judge of whether a peer has gone. Call these functions only on the service thread.
 */
#ifndef WEFT_NET_SOCK_DIAL_H
#define WEFT_NET_SOCK_DIAL_H

#include "base/loop.h"
#include "net/sock/paths.h"

struct weft_dial;

/* A few hedges suit a path that may be dead, and many one on which other sockets are working. */
#define WEFT_FEW_HEDGES 6
#define WEFT_MANY_HEDGES 20

struct weft_dial_args {
	struct weft_path_query paths;
	/*
	 * How long the first path is tried alone. Each later one gets a quarter of the last one's.
	 */
	uint64_t stagger;
	/* Start with full-size segments, even where they have vanished before. */
	bool full_segments;
	/*
	 * For a first path that has worked. If it is slow to connect, it is tried from so many
	 * other source ports in quick succession, since switches may send those another way.
	 */
	unsigned hedges;
	/* Unless it is AF_UNSPEC: leave out the route to that address by that interface. */
	union weft_addr shunned_peer;
	unsigned shunned_ifindex;
	bool peer_hung_up; /* The peer has closed a socket, so refusals need no second opinion. */
};

/* Get a number above any epoch that this process has used, until it wraps. It is never 0. */
uint32_t weft_epoch_next(void);

/*
 * Try each path. A peer whose kernel has acknowledged the handshake may take any time to answer.
 * Each CONNECT or JOIN that is sent gets a new epoch. `done` is kicked when there is a result.
 * Returns NULL if there is no memory.
 */
struct weft_dial *weft_dial_start(const struct weft_dial_args *args,
				  const struct weft_handshake *handshake, struct weft_task *done);

/*
 * Returns -EAGAIN while the dial goes on. Returns 0 if the peer answered with ACCEPT, REJECT_CLOSED
 * or REJECT_TRANSPORT. The socket in *answer is then the caller's, and if the peer's best address
 * was not the one that answered, why says how it fared. After an error, why says what was tried:
 *
 *   -ECONNREFUSED     The peer has gone. An address of its own has kept refusing, no other path has
 *                     answered, and no open socket to it shows a sign of life.
 *   -ESTALE           The peer's process has answered, and does not know the secret.
 *   -EPROTONOSUPPORT  It speaks another version of the protocol.
 *   -EMFILE           This process is out of descriptors.
 *   -ENOTCONN         Anything else went wrong.
 */
int weft_dial_result(struct weft_dial *dial, struct weft_sock *answer, char why[WEFT_WHY_BYTES]);

/* Whether the peer's kernel has the handshake, so that only its process is waited for. */
bool weft_dial_awaits_answer(const struct weft_dial *dial);

/* Free *dial, finished or not, and set it to NULL. Does nothing if it is NULL. */
void weft_dial_end(struct weft_dial **dial);

#endif
