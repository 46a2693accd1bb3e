#ifndef WEFT_TESTS_HIP_FLOAT8_KERNEL_H
#define WEFT_TESTS_HIP_FLOAT8_KERNEL_H

#include "base/reduction.h"

/* Reduce two 8-bit floats with the kernels' code for the FNUZ formats. Only `a` is scaled. */
uint8_t kernel_reduce(const struct weft_reduction *reduction, uint8_t a, uint8_t b);

#endif
