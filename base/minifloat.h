/* Floats of 8 and 16 bits, without branches, so that the CPU and the GPU round them alike. */
#ifndef WEFT_BASE_MINIFLOAT_H
#define WEFT_BASE_MINIFLOAT_H

#include <stdint.h>

#ifndef WEFT_NUMERIC /* A GPU's compiler defines this with its own qualifiers. */
#define WEFT_NUMERIC static inline
#endif

#define WEFT_INFINITE 0x7f800000u

WEFT_NUMERIC uint32_t weft_float_bits(float value)
{
	uint32_t bits;

	__builtin_memcpy(&bits, &value, sizeof(bits));
	return bits;
}

WEFT_NUMERIC float weft_float_of(uint32_t bits)
{
	float value;

	__builtin_memcpy(&value, &bits, sizeof(value));
	return value;
}

/*
 * Decode a small float that has the given numbers of exponent and fraction bits. Magnitudes from
 * `special` upward are infinities and NaNs. Subnormals are converted through integers, so
 * flush-to-zero modes do not matter.
 */
WEFT_NUMERIC float weft_minifloat_decode(uint32_t code, int exponent, int fraction,
					 uint32_t special)
{
	uint32_t bias = (1u << (exponent - 1)) - 1,
		 size = code & ((1u << (exponent + fraction)) - 1);
	uint32_t bits = (size << (23 - fraction)) + ((127 - bias) << 23);
	float unit = weft_float_of((128 - bias - (uint32_t)fraction) << 23);

	bits = size >> fraction ? bits : weft_float_bits((float)(int)size * unit);
	bits = size >= special ? WEFT_INFINITE | size << (23 - fraction) | (size > special) << 22
			       : bits;
	return weft_float_of(bits | code >> (exponent + fraction) << 31);
}

/* Encode a small float, rounding to nearest even. Only a NaN gets a magnitude above `most`. */
WEFT_NUMERIC uint32_t weft_minifloat_encode(float value, int exponent, int fraction, uint32_t most,
					    uint32_t nan)
{
	uint32_t bias = (1u << (exponent - 1)) - 1, size = weft_float_bits(value) & INT32_MAX;
	uint32_t shift = 23 - (uint32_t)fraction,
		 half = (1u << (shift - 1)) - 1 + (size >> shift & 1);
	uint32_t code = (size - ((127 - bias) << 23) + half) >> shift;
	/* Adding anchor leaves a subnormal's code in the lowest bits, rounded by the processor. */
	uint32_t anchor = (128 - bias + shift) << 23;

	code = size < (128 - bias) << 23
		       ? weft_float_bits(weft_float_of(size) + weft_float_of(anchor)) - anchor
		       : code;
	code = code > most ? most : code;
	code = size > WEFT_INFINITE ? nan | (size >> shift & ((1u << fraction) - 1)) : code;
	return code | weft_float_bits(value) >> 31 << (exponent + fraction);
}

WEFT_NUMERIC uint32_t weft_bfloat_encode(float value)
{
	uint32_t bits = weft_float_bits(value);

	return (bits & INT32_MAX) > WEFT_INFINITE ? bits >> 16 | 0x40
						  : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

#define WEFT_MINIFLOAT(name, exponent, fraction, special, most, nan)                               \
	WEFT_NUMERIC float weft_##name##_decode(uint32_t code)                                     \
	{                                                                                          \
		return weft_minifloat_decode(code, exponent, fraction, special);                   \
	}                                                                                          \
	WEFT_NUMERIC uint32_t weft_##name##_encode(float value)                                    \
	{                                                                                          \
		return weft_minifloat_encode(value, exponent, fraction, most, nan);                \
	}

WEFT_MINIFLOAT(half, 5, 10, 0x7c00, 0x7c00, 0x7e00)
/* The 8-bit formats saturate, as NCCL's do. */
WEFT_MINIFLOAT(e4m3, 4, 3, 0x7f, 0x7e, 0x7f)
WEFT_MINIFLOAT(e5m2, 5, 2, 0x7c, 0x7b, 0x7f)

/*
 * AMD's FNUZ formats have a bias that is greater by one, so a code stands for half as much. They
 * have no infinity, and their only NaN has the code of a negative zero. They also saturate.
 */
#define WEFT_FNUZ_NAN 0x80u

WEFT_NUMERIC float weft_fnuz_decode(uint32_t code, int exponent, int fraction)
{
	float value = weft_minifloat_decode(code, exponent, fraction, WEFT_FNUZ_NAN) * 0.5f;

	return code == WEFT_FNUZ_NAN ? weft_float_of(WEFT_INFINITE | 1u << 22) : value;
}

WEFT_NUMERIC uint32_t weft_fnuz_encode(float value, int exponent, int fraction)
{
	uint32_t code = weft_minifloat_encode(value * 2, exponent, fraction, 0x7f, 0);

	code = code == WEFT_FNUZ_NAN ? 0 : code;
	return (weft_float_bits(value) & INT32_MAX) > WEFT_INFINITE ? WEFT_FNUZ_NAN : code;
}

/* The largest finite values. */
#define WEFT_HALF_MAX 65504.0f
#define WEFT_BFLOAT_MAX 3.38953139e38f

#endif
