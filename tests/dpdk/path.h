/* Flows on a virtual clock, whose senders share one simulated port. Everything they carry is
 * checked. */
#ifndef WEFT_TESTS_DPDK_PATH_H
#define WEFT_TESTS_DPDK_PATH_H

#include "net-dpdk/flow.h"

#define PATH_PAIRS 4
#define PATH_SLOTS 32
#define PATH_ROOM ((size_t)96 << 10)
#define PATH_CALENDAR 8192 /* microseconds */

struct side {
	struct weft_ep lane;
	struct weft_flow flow;
	uint64_t counts[WEFT_FRAME_COUNTS];
};

/* A sender, and a receiver that answers each piece with a note. */
struct flows {
	struct side tx, rx;
	uint32_t wanted, put, landed, told, heard; /* pieces */
	uint64_t placed_bytes, landed_bytes;
	bool away; /* the receiver's owner does not poll */
	char slots[PATH_SLOTS][PATH_ROOM];
};

struct path {
	/* Set these first. Chances are in thousandths, and hold both ways. */
	uint64_t seed;
	unsigned loss, duplication, corruption;
	unsigned delay_us, jitter_us;
	unsigned bytes_per_us, buffer_us; /* of the shared port */
	uint32_t piece_len;               /* or with `mixed` the most */
	bool mixed;

	uint64_t now_us;
	double free_at;        /* when the port's queue will be empty */
	uint64_t dropped;      /* packets, by chance */
	uint64_t overflowed;   /* by the port */
	uint16_t source_ports; /* a bit for each that has been seen */
	int count;
	struct flows *pairs[PATH_PAIRS];
	struct flying *calendar[PATH_CALENDAR];
};

/* Add a pair that will move so many pieces, and whose counters start at a multiple of 64. */
struct flows *path_add(struct path *path, uint32_t pieces, uint32_t first);
void path_run(struct path *path, uint64_t us);
/* Until every piece has been answered, which must take under a virtual minute. */
void path_finish(struct path *path);
void path_close(struct path *path);

#endif
