/* Dialling: reaching one of a peer's doors and exchanging greetings. All on the service thread. */
#ifndef WEFT_NET_DIAL_H
#define WEFT_NET_DIAL_H

#include "base/loop.h"
#include "net/door.h"

struct weft_dial;

struct weft_route {
	const struct weft_device *device;
	unsigned net; /* of several interfaces on a door's subnet, leave by the first from here */
	bool pinned;  /* and hold to it, though routing would choose another */
	uint64_t stagger; /* how long a door has to itself, before the next is tried beside it */
	int mss;          /* the segment size to start with, or 0 for the interface's */
	struct weft_listen_addrs doors;
};

/* The rail's subnet that holds the address, or NULL. */
static inline const struct weft_subnet *weft_subnet_with(const struct weft_rail *rail,
							 const union weft_addr *peer)
{
	for (int i = 0; i < rail->subnet_count; i++)
		if (weft_subnet_holds(&rail->subnets[i], peer))
			return &rail->subnets[i];
	return NULL;
}

/* A number above any that this process has given a lane before, until it wraps. Never 0. */
uint32_t weft_epoch_next(void);

/*
 * Try each door once. A peer whose kernel has taken the greeting may take any time to answer.
 * Each HELLO or JOIN gets a new epoch. notify is poked when there is a result. NULL without memory.
 */
struct weft_dial *weft_dial_start(const struct weft_route *route,
				  const struct weft_handshake *greeting, struct weft_task *notify);

/*
 * Returns -EAGAIN; or 0, with the socket, now the caller's, and a WELCOME, CLOSED or UNFIT in
 * *answer, and in why how the first door fared if another answered; or, with what was tried in why:
 *
 *   -ECONNREFUSED  at every door something answered, and it was not the peer
 *   -ECONNRESET    that is so at the first door
 *   -EMFILE        this process is out of descriptors
 *   -ENOTCONN      anything else
 */
int weft_dial_result(struct weft_dial *dial, struct weft_caller *answer, char why[WEFT_WHY_BYTES]);

/* Free the dial, if there is one, finished or not. */
void weft_dial_end(struct weft_dial **dial);

#endif
