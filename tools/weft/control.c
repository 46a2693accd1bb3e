#include "tools/weft/control.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tools/weft/cli.h"

#define WRITE_SECONDS 10
/*
 * Segments are small, so that the control socket works over a route whose MTU is too small, and the
 * plugin can then name that fault.
 */
#define SEGMENT_BYTES 536

static void set_send_timeout(int fd, int ms)
{
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){ ms / 1000, ms % 1000 * 1000L },
		   sizeof(struct timeval));
}

/* Accepted sockets inherit these options from their listener. */
static int open_socket(const union weft_addr *addr)
{
	int fd = socket(addr->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1, off = 0;

	if (fd < 0)
		return -errno;
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	setsockopt(fd, IPPROTO_TCP, TCP_MAXSEG, &(int){ SEGMENT_BYTES }, sizeof(int));
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
	setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
	set_send_timeout(fd, WRITE_SECONDS * 1000);
	return fd;
}

static int close_after_failure(int fd)
{
	int err = errno == EINPROGRESS ? -ETIMEDOUT : -errno;

	close(fd);
	return err;
}

static int listen_at(union weft_addr *addr)
{
	socklen_t len = weft_addr_len(addr);
	int fd = open_socket(addr);

	if (fd < 0 || (!bind(fd, &addr->any, len) && !listen(fd, SOMAXCONN) &&
		       !getsockname(fd, &addr->any, &len)))
		return fd;
	return close_after_failure(fd);
}

int control_serve(const char *address, uint16_t port, const char *cure, union weft_addr *bound)
{
	bool anywhere = !*address || (*address == ':' && !strchr(address + 1, ':'));
	union weft_addr addrs[CONTROL_MAX_ADDRS];
	const char *why;
	char text[300];
	int count, fd = -1;

	/* The IPv6 wildcard takes both families; the IPv4 one is for kernels without IPv6. */
	snprintf(text, sizeof(text), "%s%s", anywhere ? "[::]" : "", address);
	count = weft_addr_resolve(text, port, addrs, CONTROL_MAX_ADDRS - 1, &why);
	if (!count) {
		cli_error(CLI_FAILED, "cannot resolve '%s': %s", text, why);
		return -1;
	}
	if (anywhere)
		addrs[count++] = weft_addr_any(AF_INET, weft_addr_port(addrs));
	for (int i = 0; i < count && fd < 0; i++) {
		*bound = addrs[i];
		fd = listen_at(bound);
	}
	if (fd >= 0)
		return fd;
	cli_error(CLI_FAILED, "cannot listen on %s: %s; name another with %s",
		  weft_addr_format(bound).text, strerror(-fd), cure);
	return -1;
}

int control_listen(const char *address, union weft_addr *bound)
{
	return control_serve(address, CONTROL_PORT, "--listen=ADDRESS:PORT", bound);
}

int control_dial(const union weft_addr *addrs, int count, int timeout_ms, union weft_addr *tried)
{
	int fd = -EADDRNOTAVAIL;

	for (int i = 0; i < count && fd < 0; i++) {
		*tried = addrs[i];
		fd = open_socket(tried);
		if (fd < 0)
			continue;
		set_send_timeout(fd, timeout_ms);
		if (connect(fd, &tried->any, weft_addr_len(tried)))
			fd = close_after_failure(fd);
		else
			set_send_timeout(fd, WRITE_SECONDS * 1000);
	}
	return fd;
}

void control_set_timeout(int fd, int seconds)
{
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ .tv_sec = seconds },
		   sizeof(struct timeval));
}

int control_write(int fd, const void *data, size_t len)
{
	ssize_t sent = send(fd, data, len, MSG_NOSIGNAL);

	if (sent < 0)
		return -errno;
	return sent == (ssize_t)len ? 0 : -EPIPE;
}

int control_read(int fd, void *data, size_t len)
{
	for (size_t got = 0; got < len;) {
		ssize_t more = recv(fd, (char *)data + got, len - got, 0);

		if (more > 0)
			got += (size_t)more;
		else if (!more)
			return -EPIPE;
		else if (errno != EINTR)
			return -errno;
	}
	return 0;
}
