/* Resetting a process's own connections, with no privilege. */
#ifndef WEFT_TESTS_RESETS_H
#define WEFT_TESTS_RESETS_H

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/* `call` is SYS_getsockname or SYS_getpeername. Returns -1 unless that end has an IP address. */
static inline int port_of_end(long call, int fd)
{
	struct sockaddr_in6 end = { 0 };
	socklen_t len = sizeof(end);

	if (syscall(call, fd, &end, &len) ||
	    (end.sin6_family != AF_INET && end.sin6_family != AF_INET6))
		return -1;
	return ntohs(end.sin6_port);
}

/*
 * Reset this process's TCP connections that have an end on these ports, and return how many there
 * were. Linux drops a socket's data and sends a reset when the socket is connected to AF_UNSPEC.
 * The system calls are raw, so that ThreadSanitizer does not report this deliberate race.
 */
static inline int reset_connections_on(int first_port, int last_port)
{
	const struct sockaddr unspecified = { AF_UNSPEC, { 0 } };
	int count = 0;

	/* New sockets take the lowest free numbers, and going downwards mostly avoids them. */
	for (int fd = 511; fd >= 0; fd--) {
		int peer = port_of_end(SYS_getpeername, fd), own;

		if (peer < 0)
			continue;
		own = port_of_end(SYS_getsockname, fd);
		if ((peer < first_port || peer > last_port) &&
		    (own < first_port || own > last_port))
			continue;
		if (!syscall(SYS_connect, fd, &unspecified, sizeof(unspecified)))
			count++;
	}
	return count;
}

static inline int reset_connections(void)
{
	return reset_connections_on(0, 65535);
}

#endif
