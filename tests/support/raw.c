#include "tests/support/raw.h"

#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

int raw_dial(const void *handle)
{
	struct weft_handle parsed;
	union weft_addr addr;
	int fd, on = 1;

	MUST(!weft_handle_parse(&parsed, handle));
	weft_addr_unpack(&addr, parsed.addrs.at[0].ip);
	weft_addr_set_port(&addr, parsed.addrs.port);
	fd = socket(addr.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
	MUST(fd >= 0 && !connect(fd, &addr.any, weft_addr_len(&addr)));
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	return fd;
}

int raw_redirect(void *handle)
{
	union weft_addr addr = { .v4 = { AF_INET, 0, { htonl(INADDR_LOOPBACK) }, { 0 } } };
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;
	socklen_t len = weft_addr_len(&addr);
	struct weft_handle parsed;

	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	MUST(!bind(fd, &addr.any, len) && !listen(fd, 16) && !getsockname(fd, &addr.any, &len));
	MUST(!weft_handle_parse(&parsed, handle));
	parsed.addrs.count = 1;
	weft_addr_pack(&addr, parsed.addrs.at[0].ip);
	parsed.addrs.port = weft_addr_port(&addr);
	weft_handle_pack(&parsed, handle);
	return fd;
}

void raw_send(int fd, const void *data, size_t len)
{
	MUST(send(fd, data, len, MSG_NOSIGNAL) == (ssize_t)len);
}

void raw_await_close(int fd)
{
	char bytes[256];
	ssize_t got;

	UNTIL((got = recv(fd, bytes, sizeof(bytes), MSG_DONTWAIT)) == 0 ||
	      (got < 0 && errno != EAGAIN))
		usleep(1000);
	close(fd);
}
