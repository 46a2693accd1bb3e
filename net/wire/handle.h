/* How a process tells others where to find it: its id, its port and addresses, and a secret. */
#ifndef WEFT_NET_WIRE_HANDLE_H
#define WEFT_NET_WIRE_HANDLE_H

#include "net/net.h"

#define WEFT_MAGIC 0x54464557u /* "WEFT" */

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

#define WEFT_MAX_LISTEN_ADDRS 32
#define WEFT_NOT_OWN UINT8_MAX

struct weft_listen_addr {
	uint8_t ip[16];
	uint16_t iface; /* It is equal for the addresses of one interface, or 0 if not known. */
	/* Its interface's index in the device's tcp_rails, or WEFT_NOT_OWN for a fallback. */
	uint8_t tcp_rail;
	/*
	 * It is kept if not all fit, since it is the device's best or has a route to other subnets.
	 */
	uint8_t essential;
};

/* Where a process listens, in the order in which to try. */
struct weft_listen_addrs {
	uint64_t process; /* Its random id. 0 stands for whichever process has that port. */
	uint16_t port;
	uint16_t generation; /* It rises, and wraps, when the process's addresses change. */
	uint16_t partial;    /* The process has more addresses than these. */
	uint16_t count;
	struct weft_listen_addr at[WEFT_MAX_LISTEN_ADDRS];
};

/* Whether a is a later list of its process than b. */
static inline bool weft_listen_addrs_are_newer(const struct weft_listen_addrs *a,
					       const struct weft_listen_addrs *b)
{
	return (int16_t)(a->generation - b->generation) > 0;
}

/* The entry with the IP address, or NULL. */
const struct weft_listen_addr *weft_listen_addrs_find(const struct weft_listen_addrs *addrs,
						      const union weft_addr *addr);

/*
 * Pack the id, the port, the generation and as many addresses as fit, each as a byte of flags and
 * 4 or 16 bytes. The packed form keeps of tcp_rail only whether it is WEFT_NOT_OWN, and no iface.
 */
void weft_listen_addrs_pack(const struct weft_listen_addrs *addrs, struct weft_oob_addr *packed);
/* Returns false if the bytes are corrupt. */
bool weft_listen_addrs_unpack(struct weft_listen_addrs *addrs, const struct weft_oob_addr *packed);

/* What NCCL carries from listen to connect: the preamble, the secret, and the packed addresses. */
struct weft_handle {
	struct weft_secret secret;
	struct weft_listen_addrs addrs;
};

void weft_handle_pack(const struct weft_handle *handle, void *bytes);
/* Read a handle, which may be unaligned or anything at all. Logs why it is refused. */
int weft_handle_parse(struct weft_handle *handle, const void *bytes);

#endif
