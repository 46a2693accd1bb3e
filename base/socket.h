/*
 * Non-blocking TCP sockets that are closed in a forked child. A child such as a data loader would
 * otherwise hold them open, and hide this process's exit from its peers.
 */
#ifndef WEFT_BASE_SOCKET_H
#define WEFT_BASE_SOCKET_H

#include "base/addr.h"
#include "base/settings.h"

/* Open, accept and listen return a descriptor or a negative errno, and log nothing. */
int weft_socket_open(int family, const struct weft_config *config);
int weft_socket_accept(int listener, union weft_addr *from);
/* If addr has no port, it gets the kernel's choice. [::] takes IPv4 too, if the settings allow. */
int weft_socket_listen(union weft_addr *addr, const struct weft_config *config);
/* Open a UDP socket on a port of all addresses of one family. It may send broadcasts. */
int weft_socket_open_udp(int family, uint16_t port);

/* Does nothing if fd is negative. */
void weft_socket_close(int fd);

/* Record which process is at the other end of a socket, until the socket is closed. */
void weft_socket_set_peer(int fd, uint64_t peer);
/* Visit each open socket to that process. None of them can be closed during its visit. */
void weft_sockets_visit(uint64_t peer, void (*visit)(int fd, void *arg), void *arg);

/*
 * Drop the payload of whatever arrives, or stop doing so. Linux resets a closed socket to which the
 * peer sends data, and discards what it had yet to deliver. A sealed one goes on delivering.
 */
void weft_socket_seal(int fd, bool sealed);

/* Make an idle socket fail about 23 s after its route has failed, or about 3 s after if quick. */
void weft_socket_keep_alive(int fd, bool quick);

/* Have an idle socket draw an acknowledgement every second, until the call above is made again. */
void weft_socket_keep_alive_often(int fd);

struct weft_acks {
	bool established; /* neither end has closed or reset the socket */
	/* It holds bytes that are not acknowledged, whether they have been sent or not. */
	bool unacked;
	bool dropped; /* it has been reset while it held such bytes */
	bool owed;    /* the peer's kernel owes an acknowledgement */
	/* It rises when bytes are acknowledged, or when a peer whose window is closed answers. */
	uint64_t progress;
	uint64_t rtt_ns, min_rtt_ns; /* smoothed, and the least lately; or 0 if not known */
	uint32_t age_ms;             /* since the last acknowledgement */
	uint64_t bytes;              /* that have been acknowledged */
	uint32_t packets, lost;      /* wrapping counts of those with data */
};

struct weft_acks weft_socket_acks(int fd);

/* Whether a connect that was refused got an ICMP error, as from a firewall, and not a reset. */
bool weft_socket_was_refused_by_icmp(int fd);

/*
 * If the positive errno means that a limit was hit, returns a hint that starts with a space.
 * Otherwise returns "".
 */
const char *weft_socket_hint(int err);

#endif
