/*
 * The tables that a GPU reads to gather a message from where it arrived. The layouts are NCCL's, of
 * device version 7, and Weft's own kernels read them too. A connection's k-th unpacked receive,
 * counted from 1, uses row k % 16. Bytes that the row does not list are in the receive's buffer
 * already.
 */
#ifndef WEFT_BASE_UNPACK_H
#define WEFT_BASE_UNPACK_H

#include <stdint.h>

#define WEFT_UNPACK_ROWS 16
#define WEFT_UNPACK_ENTRIES 2048

struct weft_unpack_entry {
	uint32_t from, len; /* offset and length in the bounce buffer */
	uint64_t to;        /* offset in the receive's buffer */
};

struct weft_unpack_table {
	struct weft_unpack_entry rows[WEFT_UNPACK_ROWS][WEFT_UNPACK_ENTRIES];
	uint64_t counts[WEFT_UNPACK_ROWS];
};

struct weft_unpack_state {
	uint64_t table, bounce; /* addresses on the GPU */
	uint64_t head;          /* NCCL's kernel keeps its count of receives here */
};

#endif
