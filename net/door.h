/*
 * Doors are the listening sockets: one per process and address, however many peers there are.
 * The service thread reads each caller's greeting and hands the socket to whoever expects its
 * secret. Everyone else is a stranger, and is counted and dropped. Thread-safe.
 */
#ifndef WEFT_NET_DOOR_H
#define WEFT_NET_DOOR_H

#include "net/wire.h"

struct weft_caller {
	int fd;
	union weft_addr from;
	struct weft_rail *rail; /* whose door it came to, or from which it was dialled */
	/* If it was dialled: which door answered, and the segment size that got through, or 0. */
	struct weft_listen_addr door;
	int mss;
	struct weft_handshake greeting;
};

struct weft_expected {
	struct weft_secret secret;
	/* Runs on the service thread. Returns whether it took the caller's socket. */
	bool (*greet)(struct weft_expected *expected, const struct weft_caller *caller);
};

/* List the doors of every permitted interface, the device's first, opening them on first use. */
int weft_door_list(const struct weft_device *device, struct weft_listen_addrs *list);

int weft_door_expect(struct weft_expected *expected);

/* Once this returns, greet() is not running and will not run. Hold no lock that it takes. */
void weft_door_forget(struct weft_expected *expected);

#endif
