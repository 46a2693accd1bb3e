/*
 * The process's listener, which has one port on every permitted address, however many peers there
 * are. The service thread reads the handshake of each incoming socket, and gives the socket to the
 * acceptor whose secret the handshake names. Any other socket is a stranger, which is counted and
 * dropped. The functions are thread-safe.
 */
#ifndef WEFT_NET_SOCK_LISTENER_H
#define WEFT_NET_SOCK_LISTENER_H

#include "net/sock/socket.h"

/*
 * Whoever wants incoming sockets embeds one of these. It is the listener's only way upward. Its
 * functions run on the service thread, under the lock on the acceptors, so they must not add or
 * remove one.
 */
struct weft_acceptor {
	struct weft_secret secret;
	/* Returns whether it has taken the socket. */
	bool (*accept)(struct weft_acceptor *acceptor, const struct weft_sock *sock);
	/* The secret has come in another version of the protocol, as text says. It may be NULL. */
	void (*on_other_version)(struct weft_acceptor *acceptor, const char *text);
};

/*
 * Start to listen, unless that has been done. weft_local_list() then has the addresses. It has the
 * process's id even after -EADDRINUSE.
 */
int weft_listener_open(void);
/* Also listen at this address and port, unless the process does so already. It logs nothing. */
int weft_listener_open_at(const union weft_addr *addr);

/* Returns an error, and logs it, once a limit has kept callers out for WEFT_CONNECT_TIMEOUT. */
int weft_listener_check(void);

int weft_listener_add(struct weft_acceptor *acceptor);

/*
 * Have `listen` called before a CONNECT is turned away for an unknown secret, so that it can add
 * the acceptor. It runs on the service thread, without the lock on the acceptors.
 */
void weft_listener_on_demand(void (*listen)(const struct weft_secret *secret));

/* Once this returns, accept() is not running and will not run. Hold no lock that accept() takes. */
void weft_listener_remove(struct weft_acceptor *acceptor);

#endif
