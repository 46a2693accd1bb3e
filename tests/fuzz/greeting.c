/*
 * The handshake: handles, and greetings as anyone who reaches a door can send them. Those that
 * parse go on to a real connection, as if they had the right secret. The first byte chooses its
 * end, its device and the form of the input.
 */
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "net/conn.h"
#include "tests/fuzz/fuzz.h"

static void locate(struct weft_rail *rail, struct weft_rail_addr *own)
{
	own->bytes[0] = (uint8_t)rail->port;
}

static enum weft_affinity affinity(const struct weft_rail_addr *own,
				   const struct weft_rail_addr *peer)
{
	return (own->bytes[0] + peer->bytes[0]) % (WEFT_SAME_SUBNET + 1);
}

static const struct weft_config config = { .transports = WEFT_IB | WEFT_TCP, .stall_ms = 1000 };
static const struct weft_rail_ops rail_ops = { .get_address = locate, .affinity = affinity };
static const struct weft_transport placing = { .bit = WEFT_IB,
					       .one_sided = true,
					       .rail_ops = &rail_ops };
static struct weft_rail net = { .transport = &weft_tcp_transport, .config = &config };
static struct weft_rail ports[] = { { .transport = &placing, .port = 1, .lanes = 3 },
				    { .transport = &placing, .port = 2, .lanes = 1 } };

#define NETS .tcp_rails = { &net }, .own_tcp_rails = 1, .tcp_rail_count = 1
static const struct weft_device devices[] = {
	{ .rails = { &net }, .rail_count = 1, .usable_rails = 1, NETS },
	{ .rails = { ports, ports + 1 }, .rail_count = 1, .usable_rails = 2, NETS },
	{ .rails = { ports, ports + 1 }, .rail_count = 2, .usable_rails = 2, NETS },
};

/* In steps of any size. Returns how many bytes it took, or 0 if they are no greeting. */
static size_t parse(struct weft_handshake *greeting, const uint8_t *data, size_t size)
{
	size_t len = 0;
	int missing;

	while ((missing = weft_handshake_check(greeting, len)) > 0 && len < size) {
		size_t step =
			WEFT_MIN(WEFT_MIN((size_t)missing, size - len), 1 + (size_t)data[len]);

		require(len + (size_t)missing <= sizeof(*greeting) + WEFT_MAX_PADDING);
		if (len < sizeof(*greeting))
			memcpy((char *)greeting + len, data + len,
			       WEFT_MIN(step, sizeof(*greeting) - len));
		len += step;
	}
	if (missing)
		return 0;
	require(strlen(greeting->host) < sizeof(greeting->host) && !strchr(greeting->host, '\n') &&
		strlen(greeting->device) < sizeof(greeting->device));
	return len;
}

/* Random bytes seldom make a greeting, so each 3 can stand for a change to a good one. */
static size_t edit(struct weft_handshake *greeting, const uint8_t *data, size_t size)
{
	size_t len = 1;

	if (!size)
		return 0;
	weft_handshake_init(greeting, 1 + data[0] % 8, &(struct weft_secret){ 0 },
			    &devices[data[0] / 8 % WEFT_ARRAY_SIZE(devices)]);
	for (; len + 3 <= size && data[len] < 224; len += 3)
		((uint8_t *)greeting)[(data[len] << 8 | data[len + 1]) % sizeof(*greeting)] =
			data[len + 2];
	return weft_handshake_check(greeting, sizeof(*greeting) + WEFT_MAX_PADDING) ? 0 : len;
}

static void present(struct weft_conn *conn, struct weft_caller *caller)
{
	unsigned rail, peer_rail;
	int fds[2];

	require(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds));
	caller->fd = fds[0];
	if (conn->sender && !conn->mending.met) {
		if (!weft_conn_meet(conn, caller) && conn->rdma &&
		    weft_pairing_spare(conn, &rail, &peer_rail))
			require((int)rail < conn->device->usable_rails &&
				peer_rail < caller->greeting.port_count);
		close(fds[0]);
	} else if (!weft_conn_greet(&conn->mending.expected, caller)) {
		close(fds[0]);
	}
	if (caller->greeting.kind == WEFT_HS_REJECT_CLOSED)
		weft_conn_heard_ending(conn, &caller->greeting.ending);
	close(fds[1]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct weft_caller caller = { .rail = &net };
	struct weft_handle handle, again;
	char bytes[WEFT_HANDLE_BYTES];
	struct weft_conn *conn;

	if (size >= WEFT_HANDLE_BYTES && !weft_handle_parse(&handle, data)) {
		weft_handle_pack(&handle, bytes);
		require(!weft_handle_parse(&again, bytes) &&
			again.doors.count == handle.doors.count);
	}
	if (!size)
		return 0;
	require(!weft_conn_create(&devices[data[0] / 2 % WEFT_ARRAY_SIZE(devices)], data[0] & 1,
				  &conn));
	for (size_t at = 1, len;
	     (len = (data[0] < 128 ? edit : parse)(&caller.greeting, data + at, size - at));
	     at += len)
		present(conn, &caller);
	weft_conn_destroy(conn);
	return 0;
}
