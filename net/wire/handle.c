#include "net/wire/handle.h"

#include <assert.h>
#include <string.h>

#define ADDRS_OFFSET (sizeof(struct weft_preamble) + sizeof(struct weft_secret))
/* The packed form starts with the fields before `partial`, and one byte for that. */
#define FIXED_BYTES offsetof(struct weft_listen_addrs, partial)
#define ENTRY_BYTES (sizeof(struct weft_oob_addr) - FIXED_BYTES - 1)

enum {
	ADDR_PRESENT = 1,
	ADDR_OWN = 2,
	ADDR_IPV6 = 4,
	ADDR_ESSENTIAL = 8,
	ADDR_FLAGS = ADDR_PRESENT | ADDR_OWN | ADDR_IPV6 | ADDR_ESSENTIAL,
};

static_assert(ADDRS_OFFSET + sizeof(struct weft_oob_addr) == WEFT_HANDLE_BYTES, "they fill it");
static_assert(ENTRY_BYTES / (1 + 4) < WEFT_MAX_LISTEN_ADDRS,
	      "the addresses of any handle fit in a struct weft_listen_addrs");

static const uint8_t mapped_ipv4[12] = { [10] = 0xff, 0xff };

const struct weft_listen_addr *weft_listen_addrs_find(const struct weft_listen_addrs *addrs,
						      const union weft_addr *addr)
{
	uint8_t ip[16];

	weft_addr_pack(addr, ip);
	for (unsigned i = 0; i < addrs->count; i++)
		if (!memcmp(addrs->at[i].ip, ip, sizeof(ip)))
			return &addrs->at[i];
	return NULL;
}

static size_t ip_bytes(const struct weft_listen_addr *addr)
{
	return memcmp(addr->ip, mapped_ipv4, sizeof(mapped_ipv4)) ? 16 : 4;
}

/* Get the set of addresses to pack, as a mask. Those that are essential are chosen first. */
static uint64_t choose_addrs(const struct weft_listen_addrs *addrs, bool *partial)
{
	size_t space = ENTRY_BYTES;
	uint64_t chosen = 0;

	for (int essential = 1; essential >= 0; essential--) {
		for (unsigned i = 0; i < addrs->count; i++) {
			size_t bytes = 1 + ip_bytes(&addrs->at[i]);
			union weft_addr addr;

			if ((addrs->at[i].essential != 0) != essential)
				continue;
			weft_addr_unpack(&addr, addrs->at[i].ip);
			if (bytes <= space) {
				chosen |= UINT64_C(1) << i;
				space -= bytes;
			} else if (!weft_addr_is_loopback(&addr)) {
				*partial = true;
			}
		}
	}
	return chosen;
}

void weft_listen_addrs_pack(const struct weft_listen_addrs *addrs, struct weft_oob_addr *packed)
{
	bool partial = addrs->partial;
	uint64_t chosen = choose_addrs(addrs, &partial);
	uint8_t *at = packed->bytes + FIXED_BYTES;

	memset(packed, 0, sizeof(*packed));
	memcpy(packed->bytes, addrs, FIXED_BYTES);
	*at++ = partial;
	for (unsigned i = 0; i < addrs->count; i++) {
		const struct weft_listen_addr *addr = &addrs->at[i];
		size_t len = ip_bytes(addr);

		if (!(chosen >> i & 1))
			continue;
		*at++ = ADDR_PRESENT | (addr->tcp_rail != WEFT_NOT_OWN ? ADDR_OWN : 0) |
			(len == 16 ? ADDR_IPV6 : 0) | (addr->essential ? ADDR_ESSENTIAL : 0);
		memcpy(at, addr->ip + sizeof(addr->ip) - len, len);
		at += len;
	}
}

bool weft_listen_addrs_unpack(struct weft_listen_addrs *addrs, const struct weft_oob_addr *packed)
{
	const uint8_t *at = packed->bytes + FIXED_BYTES, *end = at + 1 + ENTRY_BYTES;

	memset(addrs, 0, sizeof(*addrs));
	memcpy(addrs, packed->bytes, FIXED_BYTES);
	addrs->partial = *at++;
	for (; at < end && *at; addrs->count++) {
		struct weft_listen_addr *addr = &addrs->at[addrs->count];
		size_t len = *at & ADDR_IPV6 ? 16 : 4;

		if (*at & ~ADDR_FLAGS || 1 + len > (size_t)(end - at))
			return false;
		addr->tcp_rail = *at & ADDR_OWN ? 0 : WEFT_NOT_OWN;
		addr->essential = (*at & ADDR_ESSENTIAL) != 0;
		memcpy(addr->ip, mapped_ipv4, sizeof(mapped_ipv4));
		memcpy(addr->ip + sizeof(addr->ip) - len, at + 1, len);
		at += 1 + len;
	}
	return addrs->partial <= 1;
}

void weft_handle_pack(const struct weft_handle *handle, void *bytes)
{
	uint8_t *out = bytes;

	memcpy(out, &WEFT_PREAMBLE, sizeof(struct weft_preamble));
	memcpy(out + sizeof(struct weft_preamble), &handle->secret, sizeof(handle->secret));
	weft_listen_addrs_pack(&handle->addrs, (struct weft_oob_addr *)(out + ADDRS_OFFSET));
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
		return weft_refuse(ENOTCONN, "the peer " WEFT_OTHER_VERSION, preamble.version,
				   WEFT_WIRE_VERSION);
	memcpy(&handle->secret, in + sizeof(preamble), sizeof(handle->secret));
	if (!weft_listen_addrs_unpack(&handle->addrs,
				      (const struct weft_oob_addr *)(in + ADDRS_OFFSET)) ||
	    !handle->addrs.count)
		return weft_refuse(ENOTCONN, "the peer's handle is corrupt");
	return 0;
}
