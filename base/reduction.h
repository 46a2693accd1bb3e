/* Element types and operators, as the CPU's loops and the GPU's kernels share them. */
#ifndef WEFT_BASE_REDUCTION_H
#define WEFT_BASE_REDUCTION_H

#include <stdbool.h>
#include <stdint.h>

/* Types and operators are numbered as in NCCL. */
enum weft_type {
	WEFT_INT8,
	WEFT_UINT8,
	WEFT_INT32,
	WEFT_UINT32,
	WEFT_INT64,
	WEFT_UINT64,
	WEFT_FLOAT16,
	WEFT_FLOAT32,
	WEFT_FLOAT64,
	WEFT_BFLOAT16,
	WEFT_FLOAT8_E4M3,
	WEFT_FLOAT8_E5M2,
	WEFT_TYPES
};

enum weft_op {
	WEFT_SUM,
	WEFT_PROD,
	WEFT_MAXIMUM,
	WEFT_MINIMUM,
	WEFT_OPS
};

struct weft_reduction {
	enum weft_type type;
	enum weft_op op;
	uint64_t scalar; /* the scale factor, as one element of the type */
	int divisor;     /* divides an integer result; 0 for none */
	bool scales;     /* each rank's input is first multiplied by scalar, and rounded */
	bool clips;      /* a half or bfloat16 that would overflow saturates instead */
};

#endif
