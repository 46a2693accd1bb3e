#include "net/wire.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/text.h"

#define FIXED_BYTES offsetof(struct weft_greeting, offers)

static bool doors_valid(const struct weft_doors *doors)
{
	return doors->count && doors->count <= WEFT_COUNT(doors->at);
}

int weft_handle_parse(struct weft_handle *handle, const void *bytes)
{
	memcpy(handle, bytes, sizeof(*handle));
	if (handle->stamp.magic != WEFT_MAGIC)
		return weft_refuse(
			ENOTCONN,
			"the peer's handle is not Weft's: every rank must load the plugin "
			"(set NCCL_NET=Weft, so that a rank which cannot load it fails)");
	if (handle->stamp.version != WEFT_WIRE_VERSION)
		return weft_refuse(ENOTCONN,
				   "the peer speaks wire version %u and this host %u: install one "
				   "release of Weft on every host",
				   handle->stamp.version, WEFT_WIRE_VERSION);
	if (!doors_valid(&handle->doors) || !handle->rails || handle->rails > WEFT_MAX_RAILS)
		return weft_refuse(ENOTCONN, "the peer's handle is corrupt");
	return 0;
}

void weft_greeting_init(struct weft_greeting *greeting, enum weft_greeting_kind kind,
			const struct weft_secret *secret, const struct weft_device *device)
{
	memset(greeting, 0, sizeof(*greeting));
	greeting->stamp = WEFT_STAMP;
	greeting->secret = *secret;
	greeting->kind = (uint8_t)kind;
	if (!device)
		return;
	greeting->bulk_lanes = (uint8_t)device->home->threads;
	greeting->carrier = (uint8_t)device->rails[0]->transport->bit;
	greeting->rails = (uint8_t)device->rail_count;
	greeting->transports = (uint8_t)device->home->config->transports;
	greeting->pid = (uint32_t)getpid();
	gethostname(greeting->host, sizeof(greeting->host) - 1);
	weft_text_copy(greeting->device, sizeof(greeting->device), device->name);
}

static size_t greeting_size(const struct weft_greeting *greeting)
{
	return FIXED_BYTES + greeting->offer_count * sizeof(greeting->offers[0]);
}

int weft_greeting_check(struct weft_greeting *greeting, size_t len)
{
	const uint32_t magic = WEFT_MAGIC;

	if (memcmp(greeting, &magic, WEFT_MIN(len, sizeof(magic))) != 0)
		return -EPROTO;
	if (len >= sizeof(greeting->stamp) && greeting->stamp.version != WEFT_WIRE_VERSION)
		return -EPROTONOSUPPORT;
	if (len < FIXED_BYTES)
		return (int)(FIXED_BYTES - len);
	if (greeting->kind < WEFT_HELLO || greeting->kind > WEFT_UNFIT ||
	    greeting->lane >= WEFT_MAX_LANES || greeting->bulk_lanes >= WEFT_MAX_LANES ||
	    greeting->rails > WEFT_MAX_RAILS ||
	    greeting->offer_count > WEFT_COUNT(greeting->offers))
		return -EPROTO;
	if (len < greeting_size(greeting))
		return (int)(greeting_size(greeting) - len);
	for (uint32_t i = 0; i < greeting->offer_count; i++)
		if (greeting->offers[i].rail >= WEFT_MAX_RAILS ||
		    (greeting->carrier == WEFT_TCP &&
		     (i >= WEFT_MAX_RAILS || !doors_valid(&greeting->offers[i].doors))))
			return -EPROTO;
	weft_text_tame(greeting->host, sizeof(greeting->host));
	weft_text_tame(greeting->device, sizeof(greeting->device));
	return 0;
}

int weft_greeting_read(int fd, struct weft_greeting *greeting, size_t *len)
{
	int missing;

	while ((missing = weft_greeting_check(greeting, *len)) > 0) {
		ssize_t got = recv(fd, (char *)greeting + *len, (size_t)missing, 0);

		if (got <= 0)
			return got ? -errno : -ECONNRESET;
		*len += (size_t)got;
	}
	return missing;
}

int weft_greeting_send(int fd, const struct weft_greeting *greeting)
{
	ssize_t sent = send(fd, greeting, greeting_size(greeting), MSG_NOSIGNAL);

	if (sent < 0)
		return -errno;
	return (size_t)sent == greeting_size(greeting) ? 0 : -ENOBUFS;
}
