/*
 * Unpacking: a receive's payloads stay where they arrived, and a GPU gathers them from there.
 * DPDK's stay in their packets, and TCP's are read into pages. That memory is the bounce buffer.
 * Each receive has a row in a table, which lists what the GPU is to copy. The receive's own buffer
 * is host memory, so a payload that cannot be listed is placed there directly.
 */
#ifndef WEFT_NET_MEM_UNPACK_H
#define WEFT_NET_MEM_UNPACK_H

#include "base/unpack.h"
#include "net/net.h"

#define WEFT_UNPACK_ENTRY_BYTES (4 * WEFT_KIB) /* One warp copies an entry, so none is longer. */

struct weft_unpack;

/* A process has one bounce buffer, since NCCL's kernel keeps one address for all connections. */
struct weft_bounce {
	struct weft_packet_pool memory;
	uint64_t gpu_address;
	/*
	 * Allocate pages, or return NULL. The pointer is also their token for memory.release().
	 * This function is NULL if the bounce buffer is a pool of packets.
	 */
	char *(*alloc_pages)(uint32_t len);
	/* Keep a closed connection's table for the next, as freeing it would wait for the GPU. */
	void (*recycle)(struct weft_unpack *unpack);
};

/* One receive's list. While the receive is open, any thread that reads fragments may add to it. */
struct weft_unpack_row {
	struct weft_unpack *unpack;
	_Atomic uint32_t reserved, listed; /* Counts of entries. */
	_Atomic uint32_t held;             /* The count of tokens. */
	void *tokens[WEFT_UNPACK_ENTRIES]; /* The packets or pages to release afterwards. */
};

/* One connection's state. */
struct weft_unpack {
	const struct weft_bounce *bounce;
	struct weft_unpack_mapped {
		struct weft_unpack_table table;
		struct weft_unpack_state state;
	} *mapped;            /* The GPU reads this memory. */
	uint64_t gpu_address; /* The address of mapped->state. */
	/* Receives are consumed in order. One whose buffer the GPU polls has no row. */
	uint32_t posted, consumed;
	uint32_t rows_posted, rows_consumed;
	bool has_row[WEFT_UNPACK_ROWS];
	_Atomic uint64_t gathered_bytes;
	struct weft_unpack_row rows[WEFT_UNPACK_ROWS];
	struct weft_unpack *next; /* It links those that no connection has. */
};

/* bounce.c */

/* Get a connection's state, or NULL after one warning. pool is its rail's, or NULL for TCP. */
struct weft_unpack *weft_unpack_open(const struct weft_packet_pool *pool);

/* unpack.c */

/* Returns 0 if the receive can be posted now, -EAGAIN if later, or a logged error if never. */
int weft_unpack_admit(const struct weft_unpack *unpack, const struct weft_recv_args *args);
/* Count a posted receive, and return its row, or NULL if the GPU polls its buffer. */
struct weft_unpack_row *weft_unpack_post(struct weft_unpack *unpack, bool polled);
/* Get pages into which a socket can read a fragment, or NULL if there are none. */
char *weft_unpack_alloc(struct weft_unpack_row *row, uint32_t len);
/* List pages from weft_unpack_alloc() once they are full. */
void weft_unpack_list(struct weft_unpack_row *row, const char *bytes, uint64_t offset,
		      uint32_t len);
/* Hold and list the packet that has these bytes. Returns false if the row cannot take it. */
bool weft_unpack_keep_packet(struct weft_unpack_row *row, void *packet, const char *bytes,
			     uint64_t offset, uint32_t len);
/* Show the row to the GPU, once its receive is done. */
void weft_unpack_publish(struct weft_unpack_row *row);
/* Release what the oldest unconsumed receive holds, if there is one. */
void weft_unpack_consume(struct weft_unpack *unpack);
/* Call it once the connection's lanes are fenced. */
void weft_unpack_close(struct weft_unpack *unpack);

#endif
