/* Dialling: the service thread reaches one of a peer's doors and exchanges greetings. */
#ifndef WEFT_NET_DIAL_H
#define WEFT_NET_DIAL_H

#include "base/loop.h"
#include "net/door.h"

struct weft_dial;

struct weft_route {
	struct weft_rail *rail;
	bool pinned; /* to the rail's interface, because routing would choose another */
	struct weft_doors doors;
};

/*
 * Try the doors in turn, until one answers, all refuse or WEFT_CONNECT_TIMEOUT passes. notify,
 * unless NULL, is poked when there is a result.
 */
int weft_dial_start(const struct weft_route *route, const struct weft_greeting *greeting,
		    struct weft_task *notify, struct weft_dial **out);

/*
 * Returns -EAGAIN; or 0, with the socket, now the caller's, and a WELCOME or UNFIT in *answer; or
 * a negative errno, with what was tried in why.
 */
int weft_dial_result(struct weft_dial *dial, struct weft_caller *answer, char why[WEFT_WHY_BYTES]);

/* Free the dial, finished or not. */
void weft_dial_end(struct weft_dial *dial);

#endif
