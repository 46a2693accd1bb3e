/* IPv4 and IPv6 socket addresses. */
#ifndef WEFT_BASE_ADDR_H
#define WEFT_BASE_ADDR_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

union weft_addr {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

/* An interface's address and the mask of its subnet. */
struct weft_subnet {
	union weft_addr addr;
	union weft_addr mask;
};

struct weft_addr_text {
	char text[INET6_ADDRSTRLEN + 8];
};

/* The wildcard address of a family. */
union weft_addr weft_addr_any(int family, uint16_t port);
socklen_t weft_addr_len(const union weft_addr *addr);
uint16_t weft_addr_port(const union weft_addr *addr);
void weft_addr_set_port(union weft_addr *addr, uint16_t port);
bool weft_addr_is_link_local(const union weft_addr *addr);
bool weft_addr_is_loopback(const union weft_addr *addr);
/* Whether two addresses are equal apart from their ports and scopes. */
bool weft_addr_same_ip(const union weft_addr *a, const union weft_addr *b);
bool weft_subnet_holds(const struct weft_subnet *subnet, const union weft_addr *addr);

struct ifaddrs;
/* Fill subnet from an entry of getifaddrs(). Returns false if the entry is not an IP address. */
bool weft_subnet_from(struct weft_subnet *subnet, const struct ifaddrs *entry);
/* Returns the subnet of addr whose prefix has the given number of bits. */
struct weft_subnet weft_subnet_of(const union weft_addr *addr, unsigned bits);
unsigned weft_subnet_bits(const struct weft_subnet *subnet);
/* Parse "address/bits". The text is modified. */
bool weft_subnet_parse(struct weft_subnet *subnet, char *text);

/* Convert an address to and from 16 bytes, with IPv4 in its mapped form. The port is left out. */
void weft_addr_pack(const union weft_addr *addr, uint8_t ip[16]);
void weft_addr_unpack(union weft_addr *addr, const uint8_t ip[16]);

/* Turn an IPv4 address in its mapped form, as a socket on [::] reports it, into plain IPv4. */
void weft_addr_unmap(union weft_addr *addr);

/* Format an address as "10.0.0.1:80" or "[::1]:80". Port 0 is left out. */
struct weft_addr_text weft_addr_format(const union weft_addr *addr);

/*
 * Resolve "host", "host:port", "ipv6" or "[ipv6]:port" to at most max addresses. This may block.
 * Returns the number of addresses, or 0 with the reason in *why.
 */
int weft_addr_resolve(const char *text, uint16_t default_port, union weft_addr *addrs, int max,
		      const char **why);
/*
 * Whether text, which resolves to addr, names this host by a name that only here means loopback.
 * Debian and Ubuntu give a host's own name 127.0.1.1. "localhost" and "127.0.0.1" mean what they
 * say.
 */
bool weft_addr_is_own_name(const char *text, const union weft_addr *addr);

#endif
