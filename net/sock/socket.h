/* What the listener and the dialler both produce. */
#ifndef WEFT_NET_SOCK_SOCKET_H
#define WEFT_NET_SOCK_SOCKET_H

#include "net/wire/handshake.h"

/* One way to reach a peer: one of its addresses, and where to start from. */
struct weft_path {
	union weft_addr peer;   /* With its port. AF_UNSPEC means that there is no path. */
	union weft_addr source; /* AF_UNSPEC leaves the source and the interface to routing. */
	unsigned ifindex;       /* The interface of the source, or 0. */
	bool by_gateway; /* It counts only if that interface has a route through a gateway. */
	int mss;         /* The reduced segment size that it needs, or 0. */
};

/* A connected socket, with the handshake that the peer has sent on it. */
struct weft_sock {
	int fd;
	union weft_addr own_addr, peer_addr;
	/* The interface by which it leaves if it was dialled, and otherwise the one of own_addr. */
	struct weft_rail *rail;
	struct weft_path path; /* If it was dialled: the path that answered. */
	unsigned ifindex;      /* If it was dialled: the interface by which it leaves, or 0. */
	bool detour; /* If it was dialled: it is not between the devices' own interfaces. */
	struct weft_handshake handshake;
};

#endif
