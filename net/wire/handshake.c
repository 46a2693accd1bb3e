#include "net/wire/handshake.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/checksum/checksum.h"
#include "base/text.h"

#define FIXED_BYTES offsetof(struct weft_handshake, ports)

void weft_handshake_init(struct weft_handshake *handshake, enum weft_handshake_kind kind,
			 const struct weft_secret *secret, const struct weft_device *device)
{
	const struct weft_transport *transport = device ? device->rails[0]->transport : NULL;

	memset(handshake, 0, sizeof(*handshake));
	handshake->preamble = WEFT_PREAMBLE;
	handshake->secret = *secret;
	handshake->kind = (uint8_t)kind;
	if (!device)
		return;
	handshake->worker_lanes = (uint8_t)device->tcp_rails[0]->threads;
	handshake->device_transport = (uint8_t)transport->bit;
	handshake->rails = (uint8_t)device->rail_count;
	handshake->tcp_rails = (uint8_t)device->tcp_rail_count;
	handshake->transports = (uint8_t)device->tcp_rails[0]->config->transports;
	handshake->multipath = device->tcp_rails[0]->config->multipath_lanes > 0;
	handshake->pid = (uint32_t)getpid();
	gethostname(handshake->host, sizeof(handshake->host) - 1);
	weft_text_copy(handshake->device, sizeof(handshake->device), device->name);
	for (int i = 0; transport->one_sided && i < device->usable_rails; i++) {
		struct weft_handshake_port *port = &handshake->ports[handshake->port_count++];

		weft_text_copy(port->name, sizeof(port->name), device->rails[i]->name);
		transport->rail_ops->get_address(device->rails[i], &port->addr);
	}
}

size_t weft_handshake_size(const struct weft_handshake *handshake)
{
	return FIXED_BYTES + handshake->port_count * sizeof(handshake->ports[0]);
}

static uint32_t checksum_of(const struct weft_handshake *handshake)
{
	return weft_checksum(&handshake->dialler_secret,
			     weft_handshake_size(handshake) -
				     offsetof(struct weft_handshake, dialler_secret));
}

void weft_handshake_seal(struct weft_handshake *handshake)
{
	handshake->version_again = WEFT_WIRE_VERSION;
	handshake->checksum = checksum_of(handshake);
}

static bool fields_in_range(const struct weft_handshake *handshake)
{
	return handshake->kind >= WEFT_HS_CONNECT && handshake->kind <= WEFT_HS_REJECT_TRANSPORT &&
	       handshake->lane < WEFT_MAX_LANES && handshake->worker_lanes <= WEFT_MAX_STRIPE &&
	       handshake->rails <= WEFT_MAX_RAILS && handshake->tcp_rails <= WEFT_MAX_RAILS &&
	       handshake->padding <= WEFT_MAX_PADDING &&
	       (!handshake->port_count || handshake->rails <= handshake->port_count) &&
	       handshake->addrs.count <= WEFT_MAX_LISTEN_ADDRS;
}

int weft_handshake_check(struct weft_handshake *handshake, size_t len)
{
	const uint32_t magic = WEFT_MAGIC;

	if (memcmp(handshake, &magic, WEFT_MIN(len, sizeof(magic))) != 0)
		return -EPROTO;
	if (len >= offsetof(struct weft_handshake, checksum) &&
	    handshake->preamble.version != WEFT_WIRE_VERSION)
		return handshake->version_again == WEFT_WIRE_VERSION ? -EBADMSG : -EPROTONOSUPPORT;
	if (len < FIXED_BYTES)
		return (int)(FIXED_BYTES - len);
	if (handshake->port_count > WEFT_MAX_USABLE_RAILS)
		return -EBADMSG;
	if (len < weft_handshake_size(handshake))
		return (int)(weft_handshake_size(handshake) - len);
	if (handshake->checksum != checksum_of(handshake))
		return -EBADMSG;
	if (!fields_in_range(handshake))
		return -EPROTO;
	if (len < weft_handshake_size(handshake) + handshake->padding)
		return (int)(weft_handshake_size(handshake) + handshake->padding - len);
	weft_text_sanitize(handshake->host, sizeof(handshake->host));
	weft_text_sanitize(handshake->device, sizeof(handshake->device));
	if (handshake->kind == WEFT_HS_PROBE)
		weft_text_sanitize(handshake->why, sizeof(handshake->why));
	for (unsigned i = 0; i < handshake->port_count; i++)
		weft_text_sanitize(handshake->ports[i].name, sizeof(handshake->ports[i].name));
	return 0;
}

/* The padding is read into the unused ports, and what does not fit there is discarded. */
int weft_handshake_read(int fd, struct weft_handshake *handshake, size_t *len)
{
	char discarded[WEFT_MAX_PADDING];
	int missing;

	while ((missing = weft_handshake_check(handshake, *len)) > 0) {
		ssize_t got;

		if (*len < sizeof(*handshake))
			got = recv(fd, (char *)handshake + *len,
				   WEFT_MIN((size_t)missing, sizeof(*handshake) - *len), 0);
		else
			got = recv(fd, discarded, (size_t)missing, 0);
		if (got <= 0)
			return got ? -errno : -ECONNRESET;
		*len += (size_t)got;
	}
	return missing;
}

int weft_handshake_send(int fd, struct weft_handshake *handshake)
{
	ssize_t sent;

	weft_handshake_seal(handshake);
	sent = send(fd, handshake, weft_handshake_size(handshake), MSG_NOSIGNAL);
	if (sent < 0)
		return -errno;
	return (size_t)sent == weft_handshake_size(handshake) ? 0 : -ENOBUFS;
}
