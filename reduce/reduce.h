/*
 * The CPU's reduction: combine several sources into several destinations, in one pass over memory.
 * Sources are combined in their order, and every instruction set gives the same bits. All of this
 * is thread-safe.
 */
#ifndef WEFT_REDUCE_REDUCE_H
#define WEFT_REDUCE_REDUCE_H

#include <stddef.h>

#include "base/reduction.h"

extern const char *const weft_type_names[WEFT_TYPES];

static inline size_t weft_type_size(enum weft_type type)
{
	static const uint8_t sizes[WEFT_TYPES] = {
		[WEFT_INT8] = 1,     [WEFT_UINT8] = 1,       [WEFT_INT32] = 4,
		[WEFT_UINT32] = 4,   [WEFT_INT64] = 8,       [WEFT_UINT64] = 8,
		[WEFT_FLOAT16] = 2,  [WEFT_FLOAT32] = 4,     [WEFT_FLOAT64] = 8,
		[WEFT_BFLOAT16] = 2, [WEFT_FLOAT8_E4M3] = 1, [WEFT_FLOAT8_E5M2] = 1,
	};

	return sizes[type];
}

/*
 * The operands of one reduction. Buffers need only their element's alignment. A destination may be
 * the same buffer as a source.
 */
struct weft_fused {
	const char **sources;
	char **destinations;
	int source_count, destination_count;
	int input;        /* the source that is the caller's unscaled input, or -1 */
	bool last;        /* the result is complete, so an integer average is divided */
	const char *bias; /* if not NULL, an extra source for the first destination only */
	size_t count;     /* of elements */
	/* The first destination will not be read soon, so it is written past the caches. */
	bool streams;
};

void weft_reduce(const struct weft_reduction *reduction, const struct weft_fused *step);

/*
 * The reduction for ncclAvg. Integers are divided after the sum. Floats are scaled before it, so
 * that the sum cannot overflow. A GPU may have other 8-bit formats than the CPU, so for those types
 * the scalar's upper 32 bits also have the factor as a float.
 */
struct weft_reduction weft_reduction_average(enum weft_type type, int ranks);

/* Convert an element to a double and back, rounding to nearest. These are slow. */
double weft_element_read(enum weft_type type, const void *element);
void weft_element_write(enum weft_type type, void *element, double value);

#endif
