/* The control socket between a client and a server. */
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tools/weft/perf/perf.h"

#define DIAL_SECONDS 10
/*
 * Segments are small, so that the control socket works over a route whose MTU is too small, and the
 * plugin can then name that fault.
 */
#define SEGMENT_BYTES 536

static int open_socket(const union weft_addr *addr)
{
	int fd = socket(addr->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1, off = 0;

	if (fd < 0)
		return fd;
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	setsockopt(fd, IPPROTO_TCP, TCP_MAXSEG, &(int){ SEGMENT_BYTES }, sizeof(int));
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
	setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){ .tv_sec = DIAL_SECONDS },
		   sizeof(struct timeval));
	return fd;
}

/* Listen on (if serve) or connect to the first address that works. Returns the socket, or -1. */
static int open_first(const union weft_addr *addrs, int count, bool serve, union weft_addr *used)
{
	for (int i = 0; i < count; i++) {
		socklen_t len = weft_addr_len(&addrs[i]);
		int fd = open_socket(&addrs[i]), err;
		bool opened;

		*used = addrs[i];
		if (fd < 0)
			continue;
		if (serve)
			opened = !bind(fd, &used->any, len) && !listen(fd, SOMAXCONN) &&
				 !getsockname(fd, &used->any, &len);
		else
			opened = !connect(fd, &used->any, len);
		if (opened)
			return fd;
		err = errno == EINPROGRESS ? ETIMEDOUT : errno;
		close(fd);
		errno = err;
	}
	return -1;
}

static int resolve(const char *text, union weft_addr *addrs, int max)
{
	const char *why;
	int count = weft_addr_resolve(text, PERF_PORT, addrs, max, &why);

	if (!count)
		cli_error(CLI_FAILED, "cannot resolve '%s': %s", text, why);
	return count;
}

int perf_control_serve(const char *address, const char *cure, union weft_addr *bound)
{
	bool anywhere = !*address || (*address == ':' && !strchr(address + 1, ':'));
	union weft_addr addrs[8];
	char text[300];
	int count, fd;

	/* The IPv6 wildcard takes both families; the IPv4 one is for kernels without IPv6. */
	snprintf(text, sizeof(text), "%s%s", anywhere ? "[::]" : "", address);
	count = resolve(text, addrs, WEFT_ARRAY_SIZE(addrs) - 1);
	if (anywhere && count) {
		addrs[count] = (union weft_addr){ .v4.sin_family = AF_INET };
		weft_addr_set_port(&addrs[count++], weft_addr_port(addrs));
	}
	fd = open_first(addrs, count, true, bound);
	if (fd < 0 && count)
		cli_error(CLI_FAILED, "cannot listen on %s: %s; name another with %s",
			  weft_addr_format(bound).text, strerror(errno), cure);
	return fd;
}

int perf_control_listen(const char *address, union weft_addr *bound)
{
	return perf_control_serve(address, "--listen=ADDRESS:PORT", bound);
}

int perf_control_try_dial(const union weft_addr *addrs, int count)
{
	return open_first(addrs, count, false, &(union weft_addr){ 0 });
}

int perf_control_dial(const char *host)
{
	union weft_addr addrs[8], used;
	int count = resolve(host, addrs, WEFT_ARRAY_SIZE(addrs));
	int fd = open_first(addrs, count, false, &used);

	if (fd < 0 && count)
		cli_error(CLI_FAILED, "cannot reach %s: %s; is `weft perf --listen` running there?",
			  weft_addr_format(&used).text, strerror(errno));
	return fd;
}

void perf_control_set_timeout(int fd, int seconds)
{
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ .tv_sec = seconds },
		   sizeof(struct timeval));
}

int perf_control_write(int fd, const void *data, size_t len)
{
	ssize_t sent = send(fd, data, len, MSG_NOSIGNAL);

	if (sent < 0)
		return -errno;
	return sent == (ssize_t)len ? 0 : -EPIPE;
}

int perf_control_read(int fd, void *data, size_t len)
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

static bool report_if_failed(int err)
{
	if (err)
		cli_error(CLI_FAILED, "the other end of `weft perf` %s",
			  err == -EAGAIN ? "does not answer; is it busy with another client?"
					 : "has gone; its output may say why");
	return !err;
}

bool perf_control_send(int fd, const void *data, size_t len)
{
	return report_if_failed(perf_control_write(fd, data, len));
}

bool perf_control_recv(int fd, void *data, size_t len)
{
	return report_if_failed(perf_control_read(fd, data, len));
}
