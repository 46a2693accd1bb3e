/* Resetting a process's own connections, with no privilege. */
#ifndef WEFT_TESTS_RESETS_H
#define WEFT_TESTS_RESETS_H

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/*
 * Reset every TCP connection of this process, and return how many there were. Linux drops a
 * socket's data and sends a reset when the socket is connected to AF_UNSPEC. The system calls are
 * raw, so that ThreadSanitizer does not report this deliberate race.
 */
static inline int reset_connections(void)
{
	const struct sockaddr unspecified = { AF_UNSPEC, { 0 } };
	int count = 0;

	/* New sockets take the lowest free numbers, and going downwards mostly avoids them. */
	for (int fd = 511; fd >= 0; fd--) {
		struct sockaddr_in6 peer = { 0 };
		socklen_t len = sizeof(peer);

		if (syscall(SYS_getpeername, fd, &peer, &len) ||
		    (peer.sin6_family != AF_INET && peer.sin6_family != AF_INET6))
			continue;
		if (!syscall(SYS_connect, fd, &unspecified, sizeof(unspecified)))
			count++;
	}
	return count;
}

#endif
