/*
 * Passing a descriptor to another process of the host, which is how CUDA's VMM memory is shared.
 *
 * The owner offers the descriptor and sends the ticket out of band. Whoever has the ticket can then
 * fetch the descriptor once, from a thread (weft-fds) that answers on an abstract UNIX socket. Both
 * must be in one network namespace. All functions are thread-safe, and none waits.
 */
#ifndef WEFT_COLLECTIVES_OOB_FD_PASSING_H
#define WEFT_COLLECTIVES_OOB_FD_PASSING_H

#include <stdbool.h>
#include <stdint.h>

/* This goes on the wire. A zeroed ticket is for no descriptor. */
struct weft_fd_ticket {
	uint64_t server;    /* names the socket */
	uint64_t secret[2]; /* which no other process can guess */
};

/* This takes over fd, even if it fails. It can be fetched `times` times, or until it is withdrawn.
 */
int weft_fd_offer(int fd, unsigned times, struct weft_fd_ticket *ticket);
/* Close an offered descriptor, unless it has been fetched or the ticket is for none. */
void weft_fd_withdraw(const struct weft_fd_ticket *ticket);

/* A fetch that is under way. Zero it to begin. */
struct weft_fd_fetch {
	bool has_socket, has_asked;
	int socket;
};

/*
 * Returns the descriptor, -EAGAIN if it has yet to come, -ENOTCONN if the owner has exited or has
 * withdrawn it or cannot be reached, or another negative errno. It logs nothing.
 */
int weft_fd_fetch(struct weft_fd_fetch *fetch, const struct weft_fd_ticket *ticket);
/* Give up a fetch whose last result was -EAGAIN. For any other it does nothing. */
void weft_fd_fetch_cancel(struct weft_fd_fetch *fetch);

#endif
