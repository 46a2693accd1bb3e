#include "net/wire.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/text.h"

#define FIXED_BYTES offsetof(struct weft_handshake, ports)
#define HANDLE_DOORS (sizeof(struct weft_preamble) + sizeof(struct weft_secret))

enum {
	DOOR_PRESENT = 1,
	DOOR_OWN = 2,
	DOOR_IPV6 = 4,
};

static const uint8_t mapped_ipv4[12] = { [10] = 0xff, 0xff };

void weft_handle_pack(const struct weft_handle *handle, void *bytes)
{
	uint8_t *out = bytes, *at = out + HANDLE_DOORS;

	memset(out, 0, WEFT_HANDLE_BYTES);
	memcpy(out, &WEFT_PREAMBLE, sizeof(struct weft_preamble));
	memcpy(out + sizeof(struct weft_preamble), &handle->secret, sizeof(handle->secret));
	for (uint32_t i = 0; i < handle->doors.count; i++) {
		const struct weft_listen_addr *door = &handle->doors.at[i];
		bool ipv6 = memcmp(door->ip, mapped_ipv4, sizeof(mapped_ipv4)) != 0;
		size_t len = ipv6 ? 16 : 4;

		if (3 + len > (size_t)(out + WEFT_HANDLE_BYTES - at))
			continue;
		at[0] = DOOR_PRESENT | (door->own ? DOOR_OWN : 0) | (ipv6 ? DOOR_IPV6 : 0);
		memcpy(at + 1, &door->port, 2);
		memcpy(at + 3, door->ip + 16 - len, len);
		at += 3 + len;
	}
}

static bool unpack_doors(struct weft_listen_addrs *doors, const uint8_t *at, const uint8_t *end)
{
	for (doors->count = 0; at < end && *at; doors->count++) {
		struct weft_listen_addr *door = &doors->at[doors->count];
		size_t len = *at & DOOR_IPV6 ? 16 : 4;

		if (*at >= 2 * DOOR_IPV6 || 3 + len > (size_t)(end - at))
			return false;
		*door = (struct weft_listen_addr){ .own = !!(*at & DOOR_OWN) };
		memcpy(&door->port, at + 1, 2);
		memcpy(door->ip, mapped_ipv4, sizeof(mapped_ipv4));
		memcpy(door->ip + 16 - len, at + 3, len);
		at += 3 + len;
	}
	return doors->count;
}

static_assert((WEFT_HANDLE_BYTES - HANDLE_DOORS) / 7 < WEFT_MAX_LISTEN_ADDRS,
	      "any handle's doors fit");

int weft_handle_parse(struct weft_handle *handle, const void *bytes)
{
	const uint8_t *in = bytes;
	struct weft_preamble stamp;

	memcpy(&stamp, in, sizeof(stamp));
	if (stamp.magic != WEFT_MAGIC)
		return weft_refuse(
			ENOTCONN,
			"the peer's handle is not Weft's: every rank must load the plugin "
			"(set NCCL_NET=Weft, so that a rank which cannot load it fails)");
	if (stamp.version != WEFT_WIRE_VERSION)
		return weft_refuse(ENOTCONN,
				   "the peer speaks wire version %u and this host %u: install one "
				   "release of Weft on every host",
				   stamp.version, WEFT_WIRE_VERSION);
	memcpy(&handle->secret, in + sizeof(stamp), sizeof(handle->secret));
	if (!unpack_doors(&handle->doors, in + HANDLE_DOORS, in + WEFT_HANDLE_BYTES))
		return weft_refuse(ENOTCONN, "the peer's handle is corrupt");
	return 0;
}

void weft_handshake_init(struct weft_handshake *greeting, enum weft_handshake_kind kind,
			 const struct weft_secret *secret, const struct weft_device *device)
{
	const struct weft_transport *carrier = device ? device->rails[0]->transport : NULL;

	memset(greeting, 0, sizeof(*greeting));
	greeting->stamp = WEFT_PREAMBLE;
	greeting->secret = *secret;
	greeting->kind = (uint8_t)kind;
	if (!device)
		return;
	greeting->bulk_lanes = (uint8_t)device->tcp_rails[0]->threads;
	greeting->carrier = (uint8_t)carrier->bit;
	greeting->rails = (uint8_t)device->rail_count;
	greeting->tcp_rails = (uint8_t)device->own_tcp_rails;
	greeting->transports = (uint8_t)device->tcp_rails[0]->config->transports;
	greeting->pid = (uint32_t)getpid();
	gethostname(greeting->host, sizeof(greeting->host) - 1);
	weft_text_copy(greeting->device, sizeof(greeting->device), device->name);
	for (int i = 0; carrier->one_sided && i < device->usable_rails; i++) {
		struct weft_port *port = &greeting->ports[greeting->port_count++];

		weft_text_copy(port->name, sizeof(port->name), device->rails[i]->name);
		carrier->rail_ops->get_address(device->rails[i], &port->locator);
	}
}

size_t weft_handshake_size(const struct weft_handshake *greeting)
{
	return FIXED_BYTES + greeting->port_count * sizeof(greeting->ports[0]);
}

static bool fields_in_range(const struct weft_handshake *greeting)
{
	return greeting->kind >= WEFT_HS_CONNECT && greeting->kind <= WEFT_HS_REJECT_TRANSPORT &&
	       greeting->lane < WEFT_MAX_LANES && greeting->bulk_lanes <= WEFT_MAX_STRIPE &&
	       greeting->rails <= WEFT_MAX_RAILS && greeting->tcp_rails <= WEFT_MAX_RAILS &&
	       greeting->port_count <= WEFT_MAX_USABLE_RAILS &&
	       greeting->padding <= WEFT_MAX_PADDING &&
	       (!greeting->port_count || greeting->rails <= greeting->port_count) &&
	       greeting->doors.count <= WEFT_MAX_LISTEN_ADDRS;
}

int weft_handshake_check(struct weft_handshake *greeting, size_t len)
{
	const uint32_t magic = WEFT_MAGIC;

	if (memcmp(greeting, &magic, WEFT_MIN(len, sizeof(magic))) != 0)
		return -EPROTO;
	if (len >= sizeof(greeting->stamp) && greeting->stamp.version != WEFT_WIRE_VERSION)
		return -EPROTONOSUPPORT;
	if (len < FIXED_BYTES)
		return (int)(FIXED_BYTES - len);
	if (!fields_in_range(greeting))
		return -EPROTO;
	if (len < weft_handshake_size(greeting) + greeting->padding)
		return (int)(weft_handshake_size(greeting) + greeting->padding - len);
	weft_text_sanitize(greeting->host, sizeof(greeting->host));
	weft_text_sanitize(greeting->device, sizeof(greeting->device));
	if (greeting->kind == WEFT_HS_PROBE)
		weft_text_sanitize(greeting->why, sizeof(greeting->why));
	for (unsigned i = 0; i < greeting->port_count; i++)
		weft_text_sanitize(greeting->ports[i].name, sizeof(greeting->ports[i].name));
	return 0;
}

/* Padding lands in the unused ports, and what does not fit there is thrown away. */
int weft_handshake_read(int fd, struct weft_handshake *greeting, size_t *len)
{
	char unwanted[WEFT_MAX_PADDING];
	int missing;

	while ((missing = weft_handshake_check(greeting, *len)) > 0) {
		ssize_t got = *len < sizeof(*greeting)
				      ? recv(fd, (char *)greeting + *len,
					     WEFT_MIN((size_t)missing, sizeof(*greeting) - *len), 0)
				      : recv(fd, unwanted, (size_t)missing, 0);

		if (got <= 0)
			return got ? -errno : -ECONNRESET;
		*len += (size_t)got;
	}
	return missing;
}

int weft_handshake_send(int fd, const struct weft_handshake *greeting)
{
	ssize_t sent = send(fd, greeting, weft_handshake_size(greeting), MSG_NOSIGNAL);

	if (sent < 0)
		return -errno;
	return (size_t)sent == weft_handshake_size(greeting) ? 0 : -ENOBUFS;
}
