/* How a process tells others where to find it: its listeners' addresses, and a secret. */
#ifndef WEFT_NET_WIRE_HANDLE_H
#define WEFT_NET_WIRE_HANDLE_H

#include "net/net.h"

#define WEFT_MAGIC 0x54464557u /* "WEFT" */
#define WEFT_WIRE_VERSION 3

/* The start of a handle and of a handshake, in every version of the protocol. */
struct weft_preamble {
	uint32_t magic;
	uint32_t version;
};

#define WEFT_PREAMBLE ((struct weft_preamble){ WEFT_MAGIC, WEFT_WIRE_VERSION })

/* A random number that names one end of a connection. Only those who know it can reach that end. */
struct weft_secret {
	uint8_t bytes[16];
};

#define WEFT_MAX_LISTEN_ADDRS 24

struct weft_listen_addr {
	uint8_t ip[16];
	uint16_t port;
	uint8_t tcp_rail; /* The index of its interface in the device's tcp_rails. */
	uint8_t own;      /* Whether that interface is the device's own, and not a fallback. */
};

/* Where a process listens, in the order in which to try. */
struct weft_listen_addrs {
	uint32_t count;
	struct weft_listen_addr at[WEFT_MAX_LISTEN_ADDRS];
};

/*
 * What NCCL carries from listen to connect. Its 128 bytes hold the preamble, the secret, and as
 * many addresses as fit. Each is a byte of flags, the port, and 4 or 16 bytes of IP address.
 */
struct weft_handle {
	struct weft_secret secret;
	struct weft_listen_addrs addrs;
};

void weft_handle_pack(const struct weft_handle *handle, void *bytes);
/* Read a handle, which may be unaligned or anything at all. Logs why it is refused. */
int weft_handle_parse(struct weft_handle *handle, const void *bytes);

#endif
