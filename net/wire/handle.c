#include "net/wire/handle.h"

#include <assert.h>
#include <string.h>

#define ADDRS_OFFSET (sizeof(struct weft_preamble) + sizeof(struct weft_secret))
#define IP_OFFSET 3 /* In a packed address, the flags and the port come first. */

enum {
	ADDR_PRESENT = 1,
	ADDR_OWN = 2,
	ADDR_IPV6 = 4,
	ADDR_FLAGS = ADDR_PRESENT | ADDR_OWN | ADDR_IPV6,
};

static_assert((WEFT_HANDLE_BYTES - ADDRS_OFFSET) / (IP_OFFSET + 4) < WEFT_MAX_LISTEN_ADDRS,
	      "the addresses of any handle fit in a struct weft_listen_addrs");

static const uint8_t mapped_ipv4[12] = { [10] = 0xff, 0xff };

void weft_handle_pack(const struct weft_handle *handle, void *bytes)
{
	uint8_t *out = bytes, *at = out + ADDRS_OFFSET;

	memset(out, 0, WEFT_HANDLE_BYTES);
	memcpy(out, &WEFT_PREAMBLE, sizeof(struct weft_preamble));
	memcpy(out + sizeof(struct weft_preamble), &handle->secret, sizeof(handle->secret));
	for (uint32_t i = 0; i < handle->addrs.count; i++) {
		const struct weft_listen_addr *addr = &handle->addrs.at[i];
		bool ipv6 = memcmp(addr->ip, mapped_ipv4, sizeof(mapped_ipv4)) != 0;
		size_t len = ipv6 ? 16 : 4;

		if (IP_OFFSET + len > (size_t)(out + WEFT_HANDLE_BYTES - at))
			continue;
		at[0] = ADDR_PRESENT | (addr->own ? ADDR_OWN : 0) | (ipv6 ? ADDR_IPV6 : 0);
		memcpy(at + 1, &addr->port, sizeof(addr->port));
		memcpy(at + IP_OFFSET, addr->ip + sizeof(addr->ip) - len, len);
		at += IP_OFFSET + len;
	}
}

static bool unpack_addrs(struct weft_listen_addrs *addrs, const uint8_t *at, const uint8_t *end)
{
	for (addrs->count = 0; at < end && *at; addrs->count++) {
		struct weft_listen_addr *addr = &addrs->at[addrs->count];
		size_t len = *at & ADDR_IPV6 ? 16 : 4;

		if (*at & ~ADDR_FLAGS || IP_OFFSET + len > (size_t)(end - at))
			return false;
		*addr = (struct weft_listen_addr){ .own = (*at & ADDR_OWN) != 0 };
		memcpy(&addr->port, at + 1, sizeof(addr->port));
		memcpy(addr->ip, mapped_ipv4, sizeof(mapped_ipv4));
		memcpy(addr->ip + sizeof(addr->ip) - len, at + IP_OFFSET, len);
		at += IP_OFFSET + len;
	}
	return addrs->count > 0;
}

int weft_handle_parse(struct weft_handle *handle, const void *bytes)
{
	const uint8_t *in = bytes;
	struct weft_preamble preamble;

	memcpy(&preamble, in, sizeof(preamble));
	if (preamble.magic != WEFT_MAGIC)
		return weft_refuse(
			ENOTCONN,
			"the peer's handle is not Weft's: every rank must load the plugin "
			"(set NCCL_NET=Weft, so that a rank which cannot load it fails)");
	if (preamble.version != WEFT_WIRE_VERSION)
		return weft_refuse(ENOTCONN,
				   "the peer speaks wire version %u and this host %u: install one "
				   "release of Weft on every host",
				   preamble.version, WEFT_WIRE_VERSION);
	memcpy(&handle->secret, in + sizeof(preamble), sizeof(handle->secret));
	if (!unpack_addrs(&handle->addrs, in + ADDRS_OFFSET, in + WEFT_HANDLE_BYTES))
		return weft_refuse(ENOTCONN, "the peer's handle is corrupt");
	return 0;
}
