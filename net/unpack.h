/*
 * Receives whose payloads stay where they arrived, for a GPU to gather: DPDK's in their packets,
 * and TCP's in pages. The buffer is host memory, so whatever finds no room is placed there
 * directly.
 */
#ifndef WEFT_NET_UNPACK_H
#define WEFT_NET_UNPACK_H

#include "base/unpack.h"
#include "net/rx.h"

#define WEFT_UNPACK_CUT (4 * WEFT_KIB) /* a warp copies one entry, so none is longer */

/* A process has one, since NCCL's kernel keeps one address for all of its connections. */
struct weft_bounce {
	struct weft_packet_pool memory;
	uint64_t address;
	/* NULL for packets. Returns pages, which are their own token for release(), or NULL. */
	char *(*take)(uint32_t len);
	/* Keep a connection's for the next: giving it back to the runtime would wait for the GPU.
	 */
	void (*recycle)(struct weft_unpack *unpack);
};

/* Any thread that lands pieces may add to it, while its receive is open. */
struct weft_row {
	struct weft_unpack *unpack;
	_Atomic uint32_t promised, listed; /* entries */
	_Atomic uint32_t held;
	void *tokens[WEFT_UNPACK_ENTRIES];
};

struct weft_unpack {
	const struct weft_bounce *bounce;
	struct weft_unpack_shown {
		struct weft_unpack_table table;
		struct weft_unpack_state state;
	} *shown;
	uint64_t address; /* of the state */
	/* Receives are consumed in order. Those that a GPU polls have no row. */
	uint32_t posted, consumed;
	uint32_t rows_posted, rows_consumed;
	bool has_row[WEFT_UNPACK_ROWS];
	_Atomic uint64_t gathered_bytes;
	struct weft_row rows[WEFT_UNPACK_ROWS];
	struct weft_unpack *next; /* while no connection has it */
};

/* unpack.c */
/* 0 if the receive can be posted now; else -EAGAIN, or why never. */
int weft_unpack_admit(const struct weft_unpack *unpack, const struct weft_recv_args *args);
struct weft_row *weft_unpack_post(struct weft_unpack *unpack, bool polled);
/* Pages for a piece that a socket is about to read, or NULL; and its word that they are full. */
char *weft_row_place(struct weft_row *row, uint32_t len);
void weft_row_list(struct weft_row *row, const char *bytes, uint64_t offset, uint32_t len);
/* Whether the row has taken the packet that those bytes are in. */
bool weft_row_keep(struct weft_row *row, void *packet, const char *bytes, uint64_t offset,
		   uint32_t len);
/* Its receive is done. */
void weft_row_publish(struct weft_row *row);
/* Once its lanes are fenced. */
void weft_unpack_close(struct weft_unpack *unpack);

#endif
