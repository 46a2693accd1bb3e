/*
 * A receiver's flushes, and the loopback lanes through which they are made. data/flush.c explains
 * flushing and posts the reads. conn/flusher.c keeps a loopback for each port that has a live lane.
 */
#ifndef WEFT_NET_CONN_FLUSHER_H
#define WEFT_NET_CONN_FLUSHER_H

#include "net/conn/conn.h"

/* A flusher numbers ports by the position of a lane's flush_bit. */
#define WEFT_FLUSH_PORTS (WEFT_MAX_RAILS + 1)

struct weft_flush {
	struct weft_req req;
	SLIST_ENTRY(weft_flush) link;
	const struct weft_mr *mr; /* It is NULL while the flush is free. */
	const void *data;
	unsigned waiting; /* The ports whose loopback was too full for the read, as bits. */
	unsigned posted;  /* The ports on which the read is open, as bits. */
	uint32_t seqs[WEFT_FLUSH_PORTS];
};

struct weft_flusher {
	struct weft_loopback *loopbacks[WEFT_FLUSH_PORTS]; /* NULL for a port with no lane. */
	uint8_t rail_indices[WEFT_FLUSH_PORTS];
	bool fenced;
	const void *last_data; /* The first buffer of the last receive that was done. */
	unsigned last_ports;   /* The ports that wrote to that receive, as bits. */
	SLIST_HEAD(, weft_flush) free;
	/* How many of `flushes` have been used. The others are never touched, to save memory. */
	size_t used;
	struct weft_flush flushes[WEFT_MAX_SENDS];
};

/* Get ready to flush what the lane's new endpoint will write. On failure, sets lane->why. */
int weft_flusher_add_lane(struct weft_lane *lane);
/* The lane's endpoint has been freed. Drop its port, unless another lane has an endpoint there. */
void weft_flusher_remove_lane(const struct weft_lane *lane);
/* Stop using a port. Open flushes no longer wait for it. */
void weft_flusher_drop_port(struct weft_flusher *flusher, int port);
/* Whether a flush is open on mr, or with NULL whether any is open. */
bool weft_flusher_uses(const struct weft_flusher *flusher, const struct weft_mr *mr);
/* Finish the reads that are open, and make their requests fail. */
void weft_flusher_fence(struct weft_flusher *flusher);
void weft_flusher_destroy(struct weft_flusher *flusher);

#endif
