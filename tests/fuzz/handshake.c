/*
 * Handles, and handshakes as anyone who reaches a listener can send them. Those that parse go on to
 * a real connection, as if they had the right secret. The first byte chooses the connection's end,
 * its device and the form of the input.
 */
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "net/cm/cm.h"
#include "net/cm/handshake.h"
#include "net/cm/pairing.h"
#include "net/proto/close.h"
#include "tests/fuzz/fuzz.h"

static void get_address(struct weft_rail *rail, struct weft_rail_addr *own)
{
	own->bytes[0] = (uint8_t)rail->port;
}

static enum weft_affinity affinity(const struct weft_rail_addr *own,
				   const struct weft_rail_addr *peer)
{
	return (own->bytes[0] + peer->bytes[0]) % (WEFT_SAME_SUBNET + 1);
}

static const struct weft_config config = { .transports = WEFT_IB | WEFT_TCP, .stall_ms = 1000 };
static const struct weft_rail_ops rail_ops = { .get_address = get_address, .affinity = affinity };
static const struct weft_transport one_sided = { .bit = WEFT_IB,
						 .one_sided = true,
						 .rail_ops = &rail_ops };
static struct weft_rail tcp_rail = { .transport = &weft_tcp_transport, .config = &config };
static struct weft_rail ports[] = { { .transport = &one_sided, .port = 1, .lanes = 3 },
				    { .transport = &one_sided, .port = 2, .lanes = 1 } };

#define TCP_RAILS .tcp_rails = { &tcp_rail }, .tcp_rail_count = 1
static const struct weft_device devices[] = {
	{ .rails = { &tcp_rail }, .rail_count = 1, .usable_rails = 1, TCP_RAILS },
	{ .rails = { ports, ports + 1 }, .rail_count = 1, .usable_rails = 2, TCP_RAILS },
	{ .rails = { ports, ports + 1 }, .rail_count = 2, .usable_rails = 2, TCP_RAILS },
};

/* Parse in steps of any size. Returns how many bytes it took, or 0 if they are no handshake. */
static size_t parse(struct weft_handshake *handshake, const uint8_t *data, size_t size)
{
	size_t len = 0;
	int missing;

	while ((missing = weft_handshake_check(handshake, len)) > 0 && len < size) {
		size_t step =
			WEFT_MIN(WEFT_MIN((size_t)missing, size - len), 1 + (size_t)data[len]);

		require(len + (size_t)missing <= sizeof(*handshake) + WEFT_MAX_PADDING);
		if (len < sizeof(*handshake))
			memcpy((char *)handshake + len, data + len,
			       WEFT_MIN(step, sizeof(*handshake) - len));
		len += step;
	}
	if (missing)
		return 0;
	require(strlen(handshake->host) < sizeof(handshake->host) &&
		!strchr(handshake->host, '\n') &&
		strlen(handshake->device) < sizeof(handshake->device));
	return len;
}

/* Random bytes seldom make a handshake, so each 3 can stand for a change to a good one. */
static size_t edit(struct weft_handshake *handshake, const uint8_t *data, size_t size)
{
	size_t len = 1;

	if (!size)
		return 0;
	weft_handshake_init(handshake, 1 + data[0] % WEFT_HS_REJECT_TRANSPORT,
			    &(struct weft_secret){ 0 },
			    &devices[data[0] / 8 % WEFT_ARRAY_SIZE(devices)]);
	for (; len + 3 <= size && data[len] < 224; len += 3)
		((uint8_t *)handshake)[(data[len] << 8 | data[len + 1]) % sizeof(*handshake)] =
			data[len + 2];
	if (handshake->port_count <= WEFT_MAX_USABLE_RAILS)
		weft_handshake_seal(handshake);
	return weft_handshake_check(handshake, sizeof(*handshake) + WEFT_MAX_PADDING) ? 0 : len;
}

/* A sender gets the peer's first handshake as the answer to its dial. */
static void negotiate_as_sender(struct weft_conn *conn, const struct weft_sock *sock)
{
	const struct weft_cm_select *select = &conn->cm->select;
	unsigned rail, peer_rail;

	weft_conn_lock(conn);
	if (!weft_cm_negotiate(conn, sock) && conn->agreed.has_one_sided &&
	    weft_pairing_best_backup(conn, select->primaries, select->search.tried, &rail,
				     &peer_rail))
		require((int)rail < conn->device->usable_rails &&
			peer_rail < sock->handshake.port_count);
	weft_conn_unlock(conn);
}

static void present(struct weft_conn *conn, struct weft_sock *sock)
{
	int fds[2];

	require(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds));
	sock->fd = fds[0];
	if (conn->sender && conn->state == WEFT_CONN_HANDSHAKING) {
		negotiate_as_sender(conn, sock);
		close(fds[0]);
	} else if (!weft_cm_accept(&conn->cm->acceptor, sock)) {
		close(fds[0]);
	}
	if (sock->handshake.kind == WEFT_HS_REJECT_CLOSED) {
		weft_conn_lock(conn);
		weft_close_on_info(conn, &sock->handshake.close_info);
		weft_conn_unlock(conn);
	}
	close(fds[1]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct weft_sock sock = { .rail = &tcp_rail };
	struct weft_handle handle, again;
	char bytes[WEFT_HANDLE_BYTES];
	struct weft_conn *conn;

	if (size >= WEFT_HANDLE_BYTES && !weft_handle_parse(&handle, data)) {
		weft_handle_pack(&handle, bytes);
		require(!weft_handle_parse(&again, bytes) &&
			again.addrs.count == handle.addrs.count);
	}
	if (!size)
		return 0;
	require(!weft_conn_create(&devices[data[0] / 2 % WEFT_ARRAY_SIZE(devices)], data[0] & 1,
				  &conn));
	for (size_t at = 1, len;
	     (len = (data[0] < 128 ? edit : parse)(&sock.handshake, data + at, size - at));
	     at += len)
		present(conn, &sock);
	weft_conn_destroy(conn);
	return 0;
}
