/*
 * What this process knows of each process that it talks to, whether over connections or out of
 * band. Only the service thread calls these functions.
 */
#ifndef WEFT_NET_SOCK_REMOTE_H
#define WEFT_NET_SOCK_REMOTE_H

#include "net/sock/socket.h"

/* A record may be dropped whenever another is made, unless it has a socket or was used lately. */
struct weft_remote {
	struct weft_listen_addrs addrs; /* The latest that it has told, under its id. */
	union weft_addr located; /* Where a broadcast or a link-local dial found it, if any has. */
	union weft_addr called_from; /* Where it has last dialled from, or AF_UNSPEC. */
	bool on_this_host;           /* A socket to it has had both of its ends here. */
	bool reached;                /* It has answered a dial. */
	uint16_t told_generation;    /* The generation of our addresses that it has. */
	uint16_t announced_in; /* The latest of sock/announce.c's passes that has called it. */
	uint64_t used_at;
	unsigned questions;     /* The broadcasts for it that it has not answered. */
	uint64_t asked_at;      /* When the last of those was sent. */
	uint64_t vouched_until; /* Until when one of its adapters speaks for its life. */
	uint64_t probed_until;  /* Until when its sockets send keepalives soon, or 0. */
	TAILQ_ENTRY(weft_remote) link;
};

/* Find a process's record, or make it. Returns NULL for the id 0, or without memory. */
struct weft_remote *weft_remote_get(uint64_t process);
/* Find a process's record without using it, or get NULL. */
struct weft_remote *weft_remote_find(uint64_t process);
/* Visit the records until the visitor returns false. It must not make any. */
void weft_remotes_visit(bool (*visit)(struct weft_remote *remote, void *arg), void *arg);

/* Learn from the handshake of a socket whose peer has proved that it knows a secret. */
void weft_remote_learn(const struct weft_sock *sock, bool dialled);
/* Bring a list of a process's addresses up to date. Its device's own interfaces stay marked. */
void weft_remote_update_addrs(struct weft_listen_addrs *addrs);

/* What the open sockets to a process say of it, from the least hopeful to the most. */
enum weft_life_sign {
	WEFT_NO_SOCKET,
	WEFT_SILENT_SOCKET, /* A socket is open, on a path that may be dead. */
	/*
	 * A socket is open to the very address that refuses. Either a firewall refuses, or the
	 * socket is about to be reset, or the peer's kernel has yet to deliver what the peer left
	 * there.
	 */
	WEFT_UNDECIDED_SOCKET,
	WEFT_ACKED_SOCKET, /* A socket has had an acknowledgement since the given time. */
};

/* Have the idle sockets to the process draw an acknowledgement within a second. */
void weft_remote_probe(uint64_t process);
/* `refusing` is an address of the process that refuses dials, or NULL. */
enum weft_life_sign weft_remote_life_sign(uint64_t process, uint64_t since,
					  const union weft_addr *refusing);
/* Record that the process's adapter still answers, so that it is not taken for gone just yet. */
void weft_remote_vouch(uint64_t process);

#endif
