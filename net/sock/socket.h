/* What the listener and the dialler both produce, and what they know of addresses. */
#ifndef WEFT_NET_SOCK_SOCKET_H
#define WEFT_NET_SOCK_SOCKET_H

#include "net/wire/handshake.h"

/* A connected socket, with the handshake that the peer has sent on it. */
struct weft_sock {
	int fd;
	union weft_addr peer_addr;
	struct weft_rail *rail; /* The TCP rail that accepted it, or from which it was dialled. */
	struct weft_listen_addr dialled; /* If it was dialled: the address that answered. */
	int mss; /* If it was dialled: the reduced segment size that got through, or 0. */
	struct weft_handshake handshake;
};

/* Find the rail's subnet that holds the address. Returns NULL if none does. */
static inline const struct weft_subnet *weft_rail_subnet_for(const struct weft_rail *rail,
							     const union weft_addr *addr)
{
	for (int i = 0; i < rail->subnet_count; i++)
		if (weft_subnet_holds(&rail->subnets[i], addr))
			return &rail->subnets[i];
	return NULL;
}

#endif
