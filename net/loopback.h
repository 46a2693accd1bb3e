/*
 * A lane from a port to itself, through which GPU memory is flushed. A process has one for each
 * port, which all its connections share. The functions are thread-safe, unless they say otherwise.
 */
#ifndef WEFT_NET_LOOPBACK_H
#define WEFT_NET_LOOPBACK_H

#include "net/transport.h"

struct weft_loopback;

/* Hold the rail's, making one if it has none that works. Only one thread may call this at a time.
 */
int weft_loopback_get(struct weft_rail *rail, struct weft_loopback **out, char why[WEFT_WHY_BYTES]);
void weft_loopback_put(struct weft_loopback *loopback);

/*
 * These two return 0, -EAGAIN, or another negative errno once the lane is lost. A lost lane touches
 * no memory.
 */
/* Start a piece, as weft_ep_args describes it for a flusher, and give its ticket. */
int weft_loopback_post(struct weft_loopback *loopback, const struct weft_frag *piece,
		       uint32_t *ticket);
int weft_loopback_test(struct weft_loopback *loopback, uint32_t ticket);
/* Why it was lost. */
const char *weft_loopback_why(const struct weft_loopback *loopback);

/* Wait until the piece is done, or give the lane up if that takes too long. Returns as a test does.
 */
int weft_loopback_await(struct weft_loopback *loopback, uint32_t ticket);

#endif
