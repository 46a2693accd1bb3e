/*
 * Copying into memory that a GPU is polling. NCCL's LL protocol pairs 4 bytes of data with a
 * 4-byte flag, and LL128 ends each 128-byte line with an 8-byte flag. memcpy and read promise no
 * store order or width, so either could show a flag before its data.
 */
#ifndef WEFT_BASE_ORDERED_H
#define WEFT_BASE_ORDERED_H

#include <stddef.h>

/* A message copied in several calls must be cut at multiples of this. */
#define WEFT_ORDERED_UNIT 8

/*
 * Copy in whole aligned words. The last word of each 128-byte line is stored after all earlier
 * words.
 */
void weft_ordered_copy(void *dst, const void *src, size_t len);

#endif
