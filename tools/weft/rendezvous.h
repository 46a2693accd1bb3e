/*
 * How the ranks that a launcher has started find rank 0. They use control sockets and need no other
 * path, so that a command can still report on a broken network. Every function reports its failure.
 */
#ifndef WEFT_TOOLS_RENDEZVOUS_H
#define WEFT_TOOLS_RENDEZVOUS_H

#include <stdbool.h>
#include <stddef.h>

#include "tools/weft/launcher.h"

/* A caller may be silent for this long, so that a stranger cannot hold rank 0. */
#define RENDEZVOUS_SILENT_SECONDS 3

/* Dial rank 0 for up to `seconds`. Returns the socket, or -1. */
int rendezvous_join(const struct launcher_job *job, int seconds);
/*
 * On rank 0, pass each caller's socket to accept_rank(), which owns it and returns whether it was a
 * new rank. This ends when all have come, or `seconds` after the latest. Returns an exit status.
 */
int rendezvous_await(const struct launcher_job *job, int seconds,
		     bool (*accept_rank)(void *context, int fd), void *context);

/* What one rank has sent. A zero byte follows the data, which is NULL if the rank was absent. */
struct rendezvous_part {
	char *data;
	size_t len;
};

/* Send one part to rank 0, which must gather for the same purpose, such as "doctor 1". */
bool rendezvous_send(const struct launcher_job *job, const char *purpose, int seconds,
		     const void *data, size_t len);
/* On rank 0, returns a part for each rank, of which its own is empty; or NULL on failure. */
struct rendezvous_part *rendezvous_gather(const struct launcher_job *job, const char *purpose,
					  int seconds);
void rendezvous_free(const struct launcher_job *job, struct rendezvous_part *parts);

#endif
