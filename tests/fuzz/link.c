/*
 * What anyone who reaches a process's port can send, apart from handshakes: the frames of an oob
 * link, and the datagrams that locate a process. Also the packed addresses that messages carry.
 */
#include <sys/socket.h>
#include <unistd.h>

/* The fuzzer has no service thread, so it gives the datagram's reader a host of its own. */
#define weft_local_addrs fuzzed_host_addrs
#define weft_local_id fuzzed_id
/* NOLINTNEXTLINE(bugprone-suspicious-include): the datagram's reader is private to its file */
#include "net/sock/locate.c"

#include "net/oob/link.h"
#include "tests/fuzz/fuzz.h"

const struct weft_host_addrs *fuzzed_host_addrs(void)
{
	static struct weft_host_addrs *addrs;
	static const struct weft_config config;

	if (!addrs)
		addrs = weft_host_addrs_read(&config, &(union weft_addr){ 0 });
	require(addrs);
	return addrs;
}

uint64_t fuzzed_id(void)
{
	return 1;
}

/* The bytes arrive in steps of any size, and each message must be the bytes after its header. */
static void read_frames(const uint8_t *data, size_t size)
{
	struct weft_oob_link link = { 0 };
	size_t parsed = 0;
	int fds[2], err = -EAGAIN;

	require(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds));
	link.fd = fds[0];
	for (size_t at = 0, step; at < size && err == -EAGAIN; at += step) {
		void *bytes;

		step = WEFT_MIN(size - at, 1 + (size_t)data[size - at - 1]);
		require(write(fds[1], data + at, step) == (ssize_t)step);
		while (!(err = weft_oob_link_read(&link, &bytes))) {
			parsed += sizeof(link.in) + link.in.len;
			require(parsed <= at + step && !bytes == !link.in.len);
			require(!bytes || !memcmp(bytes, data + parsed - link.in.len, link.in.len));
			free(bytes);
		}
	}
	free(link.in_bytes);
	close(fds[0]);
	close(fds[1]);
}

/* Random bytes never have the right checksums, so the frames that they start with get them. */
static void read_sealed_frames(const uint8_t *data, size_t size)
{
	uint8_t *sealed = malloc(size + 1);
	struct weft_oob_link link = { 0 };
	struct weft_oob_frame frame;

	require(sealed);
	memcpy(sealed, data, size);
	for (size_t at = 0; at + sizeof(frame) <= size; at += sizeof(frame) + frame.len) {
		memcpy(&frame, data + at, sizeof(frame));
		frame.len %= size - at - sizeof(frame) + 1;
		weft_oob_link_begin(&link, frame, data + at + sizeof(frame));
		memcpy(sealed + at, &link.out, sizeof(frame));
	}
	read_frames(sealed, size);
	free(sealed);
}

static void unpack_addrs(const uint8_t *data, size_t size)
{
	struct weft_listen_addrs addrs, again;
	struct weft_oob_addr packed = { { 0 } };

	memcpy(&packed, data, WEFT_MIN(size, sizeof(packed)));
	if (!weft_listen_addrs_unpack(&addrs, &packed))
		return;
	require(addrs.count <= WEFT_MAX_LISTEN_ADDRS);
	weft_listen_addrs_pack(&addrs, &packed);
	require(weft_listen_addrs_unpack(&again, &packed) && again.count == addrs.count &&
		again.process == addrs.process && again.port == addrs.port);
}

static void read_datagram(const uint8_t *data, size_t size)
{
	const union weft_addr from = { .v4 = { AF_INET, 0, { htonl(INADDR_LOOPBACK) }, { 0 } } };
	struct locate_msg msg;

	if (size < sizeof(msg))
		return;
	memcpy(&msg, data, sizeof(msg));
	handle_msg(-1, &msg, &from);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	read_frames(data, size);
	read_sealed_frames(data, size);
	unpack_addrs(data, size);
	read_datagram(data, size);
	return 0;
}
