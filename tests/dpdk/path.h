/*
 * A simulated network path for flows, on a virtual clock. All the senders share one switch port,
 * and everything that the flows carry is checked.
 */
#ifndef WEFT_TESTS_DPDK_PATH_H
#define WEFT_TESTS_DPDK_PATH_H

#include "net-dpdk/flow.h"

#define PATH_PAIRS 4
#define PATH_SLOTS 32
#define PATH_SLOT_BYTES ((size_t)96 << 10)
#define PATH_CALENDAR 8192 /* The longest that a frame can be on the path, in microseconds. */

struct side {
	struct weft_ep ep;
	struct weft_flow flow;
	struct weft_flow_group group;
	uint64_t counts[WEFT_FRAME_COUNTS];
};

/* A sender, and a receiver that answers each fragment with a control message. */
struct flow_pair {
	struct side tx, rx;
	uint32_t wanted, posted, arrived;  /* Counts of fragments. */
	uint32_t ctrl_sent, ctrl_received; /* Counts of control messages. */
	uint64_t placed_bytes, arrived_bytes;
	bool not_polling; /* The receiver's caller does not poll. */
	char slots[PATH_SLOTS][PATH_SLOT_BYTES];
};

struct path {
	/* A test sets these first. Chances are in thousandths, and apply in both directions. */
	uint64_t seed;
	unsigned loss, duplication, corruption;
	unsigned delay_us, jitter_us;
	unsigned bytes_per_us, buffer_us; /* The rate and the buffer of the shared port. */
	/* The length of each fragment, or with `mixed` the greatest length. */
	uint32_t frag_len;
	bool mixed;
	/* The frames of a microsecond are one burst. placed_bytes then counts only their first. */
	bool bursts;

	uint64_t now_us;
	double free_at;        /* When the port's queue will be empty. */
	uint64_t dropped;      /* The senders' packets that were lost or corrupted by chance. */
	uint64_t overflowed;   /* The frames that did not fit the port's buffer. */
	uint32_t source_ports; /* A bit for each UDP source port that has been seen. */
	int count;
	struct flow_pair *pairs[PATH_PAIRS];
	struct path_frame *calendar[PATH_CALENDAR];
};

/*
 * Add a pair that will move `frags` fragments. Its counters start at `first`, which must be a
 * multiple of 64.
 */
struct flow_pair *path_add(struct path *path, uint32_t frags, uint32_t first);
void path_run(struct path *path, uint64_t us);
/* Run until every fragment has been answered, which must take under a virtual minute. */
void path_finish(struct path *path);
void path_close(struct path *path);

#endif
