/*
 * The checksum that guards what goes over TCP and DPDK from end to end. Their own has 16 bits, and
 * a box on the way may make it anew over bytes that it has damaged.
 */
#ifndef WEFT_BASE_CHECKSUM_CHECKSUM_H
#define WEFT_BASE_CHECKSUM_CHECKSUM_H

#include <stddef.h>
#include <stdint.h>

/* The low half of the bytes' XXH3. `bytes` may be NULL if there are none. */
uint32_t weft_checksum(const void *bytes, size_t len);

/* The same function, as xxh3.c is built for each instruction set. The last two are for x86-64. */
uint32_t weft_xxh3_base(const void *bytes, size_t len);
uint32_t weft_xxh3_avx2(const void *bytes, size_t len);
uint32_t weft_xxh3_avx512f(const void *bytes, size_t len);

#endif
