/*
 * A lane from a port to itself, through which GPU memory is flushed. A process has one for each
 * port, which all its connections share. The functions are thread-safe, unless they say otherwise.
 */
#ifndef WEFT_NET_MEM_LOOPBACK_H
#define WEFT_NET_MEM_LOOPBACK_H

#include "net/transport.h"

struct weft_loopback;

/* Hold the rail's loopback, and make one if it has none that works. Not for two threads at once. */
int weft_loopback_get(struct weft_rail *rail, struct weft_loopback **out, char why[WEFT_WHY_BYTES]);
/* Make a loopback that is not shared. */
int weft_loopback_open(struct weft_rail *rail, struct weft_loopback **out,
		       char why[WEFT_WHY_BYTES]);
/* Hold it once more, and return it. */
struct weft_loopback *weft_loopback_hold(struct weft_loopback *loopback);
void weft_loopback_put(struct weft_loopback *loopback);

/*
 * Post a fragment, which works as its loopback_op says, and get its sequence
 * number. Returns 0, -EAGAIN if the lane is full, or another negative errno once the lane is lost.
 * A lost lane touches no memory.
 */
int weft_loopback_post(struct weft_loopback *loopback, const struct weft_frag *frag, uint32_t *seq);
/* Returns 0 if the fragment is done, -EAGAIN if not yet, or an error once the lane is lost. */
int weft_loopback_test(struct weft_loopback *loopback, uint32_t seq);
/* Wait until the fragment is done. If that takes too long, fence the lane and return an error. */
int weft_loopback_await(struct weft_loopback *loopback, uint32_t seq);
/* Post a fragment on a loopback that is not shared, and wait for it. */
int weft_loopback_run(struct weft_loopback *loopback, const struct weft_frag *frag,
		      char why[WEFT_WHY_BYTES]);
/* Whether the lane was lost because the adapter could not reach the memory. */
bool weft_loopback_had_memory_fault(const struct weft_loopback *loopback);
/* Why the lane was lost. */
const char *weft_loopback_why(const struct weft_loopback *loopback);

#endif
