#include "base/addr.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

static const uint8_t mapped_prefix[12] = { [10] = 0xff, [11] = 0xff };

static bool is_v4(const union weft_addr *addr)
{
	return addr->any.sa_family == AF_INET;
}

union weft_addr weft_addr_any(int family, uint16_t port)
{
	union weft_addr addr = { .v6.sin6_family = (sa_family_t)family };

	weft_addr_set_port(&addr, port);
	return addr;
}

socklen_t weft_addr_len(const union weft_addr *addr)
{
	return is_v4(addr) ? sizeof(addr->v4) : sizeof(addr->v6);
}

uint16_t weft_addr_port(const union weft_addr *addr)
{
	return ntohs(is_v4(addr) ? addr->v4.sin_port : addr->v6.sin6_port);
}

void weft_addr_set_port(union weft_addr *addr, uint16_t port)
{
	if (is_v4(addr))
		addr->v4.sin_port = htons(port);
	else
		addr->v6.sin6_port = htons(port);
}

bool weft_addr_is_link_local(const union weft_addr *addr)
{
	return !is_v4(addr) && IN6_IS_ADDR_LINKLOCAL(&addr->v6.sin6_addr);
}

bool weft_addr_is_loopback(const union weft_addr *addr)
{
	uint8_t ip[16];

	weft_addr_pack(addr, ip);
	if (!memcmp(ip, mapped_prefix, sizeof(mapped_prefix)))
		return ip[12] == IN_LOOPBACKNET;
	return IN6_IS_ADDR_LOOPBACK(&addr->v6.sin6_addr);
}

void weft_addr_pack(const union weft_addr *addr, uint8_t ip[16])
{
	if (is_v4(addr)) {
		memcpy(ip, mapped_prefix, sizeof(mapped_prefix));
		memcpy(ip + sizeof(mapped_prefix), &addr->v4.sin_addr, 4);
	} else {
		memcpy(ip, &addr->v6.sin6_addr, 16);
	}
}

void weft_addr_unpack(union weft_addr *addr, const uint8_t ip[16])
{
	memset(addr, 0, sizeof(*addr));
	if (!memcmp(ip, mapped_prefix, sizeof(mapped_prefix))) {
		addr->v4.sin_family = AF_INET;
		memcpy(&addr->v4.sin_addr, ip + sizeof(mapped_prefix), 4);
	} else {
		addr->v6.sin6_family = AF_INET6;
		memcpy(&addr->v6.sin6_addr, ip, 16);
	}
}

void weft_addr_unmap(union weft_addr *addr)
{
	struct sockaddr_in6 mapped = addr->v6;

	if (addr->any.sa_family != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&mapped.sin6_addr))
		return;
	weft_addr_unpack(addr, mapped.sin6_addr.s6_addr);
	addr->v4.sin_port = mapped.sin6_port;
}

bool weft_addr_same_ip(const union weft_addr *a, const union weft_addr *b)
{
	if (a->any.sa_family != b->any.sa_family)
		return false;
	if (is_v4(a))
		return a->v4.sin_addr.s_addr == b->v4.sin_addr.s_addr;
	return IN6_ARE_ADDR_EQUAL(&a->v6.sin6_addr, &b->v6.sin6_addr);
}

bool weft_subnet_holds(const struct weft_subnet *subnet, const union weft_addr *addr)
{
	uint8_t own[16], mask[16], other[16];

	if (subnet->addr.any.sa_family != addr->any.sa_family)
		return false;
	weft_addr_pack(&subnet->addr, own);
	weft_addr_pack(&subnet->mask, mask);
	weft_addr_pack(addr, other);
	for (int i = 0; i < 16; i++)
		if ((own[i] ^ other[i]) & mask[i])
			return false;
	return true;
}

bool weft_subnet_from(struct weft_subnet *subnet, const struct ifaddrs *entry)
{
	int family = entry->ifa_addr && entry->ifa_netmask ? entry->ifa_addr->sa_family : AF_UNSPEC;
	size_t len = family == AF_INET ? sizeof(subnet->addr.v4) : sizeof(subnet->addr.v6);

	if (family != AF_INET && family != AF_INET6)
		return false;
	memset(subnet, 0, sizeof(*subnet));
	memcpy(&subnet->addr, entry->ifa_addr, len);
	memcpy(&subnet->mask, entry->ifa_netmask, len);
	subnet->mask.any.sa_family = (sa_family_t)family;
	return true;
}

struct weft_subnet weft_subnet_of(const union weft_addr *addr, unsigned bits)
{
	struct weft_subnet subnet = { .addr = *addr };
	uint8_t *mask = is_v4(addr) ? (uint8_t *)&subnet.mask.v4.sin_addr
				    : subnet.mask.v6.sin6_addr.s6_addr;

	memset(&subnet.mask, 0, sizeof(subnet.mask));
	subnet.mask.any.sa_family = addr->any.sa_family;
	for (unsigned bit = 0; bit < WEFT_MIN(bits, is_v4(addr) ? 32u : 128u); bit++)
		mask[bit / 8] |= 0x80 >> bit % 8;
	return subnet;
}

unsigned weft_subnet_bits(const struct weft_subnet *subnet)
{
	unsigned bits = 0;
	uint8_t mask[16];

	weft_addr_pack(&subnet->mask, mask);
	for (size_t i = is_v4(&subnet->mask) ? sizeof(mapped_prefix) : 0; i < sizeof(mask); i++)
		bits += (unsigned)__builtin_popcount(mask[i]);
	return bits;
}

bool weft_subnet_parse(struct weft_subnet *subnet, char *text)
{
	const char *ip = weft_text_trim(strsep(&text, "/"));
	bool v6 = strchr(ip, ':');
	union weft_addr addr;
	long long bits;

	memset(&addr, 0, sizeof(addr));
	addr.any.sa_family = v6 ? AF_INET6 : AF_INET;
	if (!text || !weft_text_int(weft_text_trim(text), &bits) || bits < 0 ||
	    bits > (v6 ? 128 : 32) ||
	    inet_pton(addr.any.sa_family, ip,
		      v6 ? (void *)&addr.v6.sin6_addr : &addr.v4.sin_addr) != 1)
		return false;
	*subnet = weft_subnet_of(&addr, (unsigned)bits);
	return true;
}

struct weft_addr_text weft_addr_format(const union weft_addr *addr)
{
	const void *bytes = is_v4(addr) ? (const void *)&addr->v4.sin_addr : &addr->v6.sin6_addr;
	char ip[INET6_ADDRSTRLEN] = "?";
	uint16_t port = weft_addr_port(addr);
	struct weft_addr_text out;

	inet_ntop(addr->any.sa_family, bytes, ip, sizeof(ip));
	if (!port)
		weft_text_copy(out.text, sizeof(out.text), ip);
	else
		snprintf(out.text, sizeof(out.text), is_v4(addr) ? "%s:%u" : "[%s]:%u", ip, port);
	return out;
}

/* Cut the port off *host. Returns the port, or -1 if the text is malformed. */
static long split_port(char **host, uint16_t default_port)
{
	char *colon = strchr(*host, ':'), *end;
	long port;

	if (**host == '[') {
		++*host;
		end = strchr(*host, ']');
		if (!end || (end[1] && end[1] != ':'))
			return -1;
		*end = '\0';
		colon = end[1] ? end + 1 : NULL;
	} else if (colon != strrchr(*host, ':')) {
		colon = NULL; /* a bare IPv6 address */
	}
	if (!colon)
		return default_port;
	*colon = '\0';
	port = strtol(colon + 1, &end, 10);
	if (end == colon + 1 || *end || port > UINT16_MAX)
		return -1;
	return port;
}

int weft_addr_resolve(const char *text, uint16_t default_port, union weft_addr *addrs, int max,
		      const char **why)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM };
	char copy[NI_MAXHOST], *host;
	struct addrinfo *found;
	int count = 0, err;
	long port;

	weft_text_copy(copy, sizeof(copy), text);
	host = weft_text_trim(copy);
	port = split_port(&host, default_port);
	if (port < 0) {
		*why = "write host, host:port or [ipv6]:port, with a port up to 65535";
		return 0;
	}
	err = getaddrinfo(host, NULL, &hints, &found);
	if (err) {
		*why = gai_strerror(err);
		return 0;
	}
	for (const struct addrinfo *at = found; at && count < max; at = at->ai_next) {
		memset(&addrs[count], 0, sizeof(*addrs));
		memcpy(&addrs[count], at->ai_addr, WEFT_MIN(at->ai_addrlen, sizeof(*addrs)));
		weft_addr_set_port(&addrs[count++], (uint16_t)port);
	}
	freeaddrinfo(found);
	return count;
}

bool weft_addr_is_own_name(const char *text, const union weft_addr *addr)
{
	char copy[NI_MAXHOST], *host;
	struct in_addr literal;

	weft_text_copy(copy, sizeof(copy), text);
	host = weft_text_trim(copy);
	split_port(&host, 0);
	return weft_addr_is_loopback(addr) && !strchr(host, ':') && !inet_aton(host, &literal) &&
	       !strcasestr(host, "localhost");
}
