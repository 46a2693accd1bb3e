/* device/elements.h, with as much of a dialect as its floats of 8 bits need. */
extern "C" {
#include "tests/hip/float8_kernel.h"
}

#define WEFT_DEVICE inline
#define WEFT_UNROLL
#define likely(condition) (condition)
#define WEFT_FLOAT8_FNUZ

struct weft_vector {
	uint32_t words[4];
};

float from_half(uint16_t code);
uint32_t to_halves(float a, float b);
uint32_t to_bfloats(float a, float b);

#include "device/elements.h"

template <class T> static uint8_t reduce(const weft_reduction &reduction, uint8_t a, uint8_t b)
{
	pack<T> sum = pack<T>::of({ { a } });

	if (reduction.scales)
		sum.scale(reduction.scalar);
	sum.combine(pack<T>::of({ { b } }), reduction.op);
	return (uint8_t)sum.rounded().words[0];
}

uint8_t kernel_reduce(const weft_reduction *reduction, uint8_t a, uint8_t b)
{
	return reduction->type == WEFT_FLOAT8_E4M3 ? reduce<float8_e4m3>(*reduction, a, b)
						   : reduce<float8_e5m2>(*reduction, a, b);
}
