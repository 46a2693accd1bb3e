/* A real connection over one end of a socket pair, with no service thread. */
#ifndef WEFT_TESTS_FUZZ_CONN_H
#define WEFT_TESTS_FUZZ_CONN_H

#include <sys/socket.h>

#include "net/cm/cm.h"
#include "tests/fuzz/fuzz.h"

static const struct weft_config config = { .transports = WEFT_TCP, .stall_ms = 1000 };
static struct weft_rail rail = { .transport = &weft_tcp_transport, .config = &config };
static const struct weft_device device = {
	.rails = { &rail }, .rail_count = 1, .usable_rails = 1, .tcp_rails = { &rail }
};

/* With one_sided, the socket stands in for RDMA. Returns the peer's end. */
static inline int establish(struct weft_conn *conn, bool one_sided)
{
	int fds[2];

	require(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds));
	weft_conn_lock(conn);
	weft_conn_set_state(conn, WEFT_CONN_CONNECTING);
	conn->agreed = (struct weft_agreed){ .has_one_sided = one_sided, .tcp_allowed = true };
	require(!weft_lane_open_socket(
		weft_ctrl_lane(conn),
		&(struct weft_sock){ .fd = fds[0], .rail = &rail, .handshake.epoch = 1 }));
	weft_conn_set_credit_lane(conn, weft_ctrl_lane(conn), false);
	weft_conn_set_state(conn, WEFT_CONN_ESTABLISHED);
	weft_conn_unlock(conn);
	return fds[1];
}

static inline void discard_replies(int fd)
{
	char sink[4096];

	while (recv(fd, sink, sizeof(sink), 0) > 0)
		;
}

#endif
