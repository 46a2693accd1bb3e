/*
 * Copying into memory that a GPU is polling. NCCL's LL protocol pairs 4 bytes of data with a
 * 4-byte flag, and LL128 ends each 128-byte line with an 8-byte flag. memcpy and read promise no
 * store order or width, so either could show a flag before its data.
 */
#ifndef WEFT_BASE_ORDERED_H
#define WEFT_BASE_ORDERED_H

#include <stdbool.h>
#include <stddef.h>

/*
 * Copy in whole aligned words. The last word of each 128-byte line is stored after all earlier
 * words.
 */
void weft_ordered_copy(void *dst, const void *src, size_t len);

/*
 * Whether bytes that start at a line may be a message of LL or LL128, and so be polled. NCCL does
 * not mark every receive of one: not before 2.24, and never in a group of several buffers. But all
 * the lines of such a message end with one flag, which counts from 1.
 */
bool weft_may_be_ll(const void *bytes, size_t len);
/* As above, for LL128 alone. LL needs only that its words stay whole. */
bool weft_may_be_ll128(const void *bytes, size_t len);

#endif
