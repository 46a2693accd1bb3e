/*
 * What the one-sided programs share: a communicator with a symmetric window, and faults under it.
 */
#ifndef WEFT_TESTS_ONE_SIDED_WINDOW_H
#define WEFT_TESTS_ONE_SIDED_WINDOW_H

#include <pthread.h>
#include <stdatomic.h>

#include "tests/programs/program.h"

struct window {
	ncclComm_t comm;
	ncclWindow_t handle;
	char *base; /* on the GPU */
	char *host; /* pinned, and as large as the window */
	size_t bytes;

	pthread_t resetter;
	const char *reset_ports; /* A range, or NULL. */
	_Atomic bool closing;
};

/*
 * Make the communicator and its window, which starts as zeros. If WEFT_PORT_RANGE is set, the
 * connections on those ports, which are Weft's, are reset at random until the window is closed.
 */
void window_open(struct rank *self, struct window *window, size_t bytes);
/*
 * Print a digest of the window, and the bytes that this rank has sent to others. Then print
 * "paused" and wait for a line of input, so that Weft's trace can be read while its connections are
 * open.
 */
void window_close(struct rank *self, struct window *window, size_t sent);

/* Every rank calls this, and it returns on rank 0 alone. The others' processes end abruptly. */
void outlive_peers(const struct rank *self);
/* End the last rank, whose stream waits for ever, as a success. */
_Noreturn void end_survivor(const char *program);

#endif
