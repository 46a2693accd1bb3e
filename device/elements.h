/*
 * Arithmetic on vectors of 16 bytes. It gives the same bits as the CPU's arithmetic in reduce/,
 * except where the dialect asks for the FNUZ formats, which the CPU does not have.
 */
#include "base/minifloat.h"

/*
 * Each element type has a struct with its arithmetic. Integers must wrap, which only unsigned
 * arithmetic promises.
 */
template <class E, class Unsigned> struct integer {
	using element = E;
	using wide = E;
	static constexpr float clip_limit = 0;

	static WEFT_DEVICE E widen(E value)
	{
		return value;
	}
	static WEFT_DEVICE E narrow(E value)
	{
		return value;
	}
	static WEFT_DEVICE E add(E a, E b)
	{
		return (E)((Unsigned)a + (Unsigned)b);
	}
	static WEFT_DEVICE E multiply(E a, E b)
	{
		return (E)((Unsigned)a * (Unsigned)b);
	}
	static WEFT_DEVICE E divide(E a, int b)
	{
		return (E)(a /
			   (decltype(+a))b); /* +a has the promoted type, which holds any rank */
	}
};

template <class E, class Wide> struct real {
	using element = E;
	using wide = Wide;
	static constexpr float clip_limit = 0; /* 0 if the type is never clipped */

	static WEFT_DEVICE Wide widen(E value)
	{
		return value;
	}
	static WEFT_DEVICE E narrow(Wide value)
	{
		return value;
	}
	static WEFT_DEVICE Wide add(Wide a, Wide b)
	{
		return a + b;
	}
	static WEFT_DEVICE Wide multiply(Wide a, Wide b)
	{
		return a * b;
	}
	static WEFT_DEVICE Wide divide(Wide a, int)
	{
		return a;
	}
};

struct float16 : real<uint16_t, float> {
	static constexpr float clip_limit = WEFT_HALF_MAX;

	static WEFT_DEVICE float widen(uint16_t code)
	{
		return from_half(code);
	}
	static WEFT_DEVICE uint16_t narrow(float value)
	{
		return (uint16_t)to_halves(value, 0);
	}
	static WEFT_DEVICE uint32_t narrow(float a, float b)
	{
		return to_halves(a, b);
	}
};

struct bfloat16 : real<uint16_t, float> {
	static constexpr float clip_limit = WEFT_BFLOAT_MAX;

	static WEFT_DEVICE float widen(uint16_t code)
	{
		return weft_float_of((uint32_t)code << 16);
	}
	static WEFT_DEVICE uint16_t narrow(float value)
	{
		return (uint16_t)to_bfloats(value, 0);
	}
	static WEFT_DEVICE uint32_t narrow(float a, float b)
	{
		return to_bfloats(a, b);
	}
};

#ifdef WEFT_FLOAT8_FNUZ
template <int EXPONENT, int FRACTION> struct float8_fnuz : real<uint8_t, float> {
	static WEFT_DEVICE float widen(uint8_t code)
	{
		return weft_fnuz_decode(code, EXPONENT, FRACTION);
	}
	static WEFT_DEVICE uint8_t narrow(float value)
	{
		return (uint8_t)weft_fnuz_encode(value, EXPONENT, FRACTION);
	}
};

using float8_e4m3 = float8_fnuz<4, 3>;
using float8_e5m2 = float8_fnuz<5, 2>;
#else
struct float8_e4m3 : real<uint8_t, float> {
	static WEFT_DEVICE float widen(uint8_t code)
	{
		return weft_e4m3_decode(code);
	}
	static WEFT_DEVICE uint8_t narrow(float value)
	{
		return (uint8_t)weft_e4m3_encode(value);
	}
};

struct float8_e5m2 : real<uint8_t, float> {
	static WEFT_DEVICE float widen(uint8_t code)
	{
		return weft_e5m2_decode(code);
	}
	static WEFT_DEVICE uint8_t narrow(float value)
	{
		return (uint8_t)weft_e5m2_encode(value);
	}
};
#endif

/* Call `use` with a value of the struct that stands for the type. */
template <class Use> WEFT_DEVICE auto with_type(weft_type type, Use use)
{
	if (likely(type == WEFT_FLOAT32))
		return use(real<float, float>{});
	switch (type) {
#ifndef WEFT_ALL_REDUCE_ONLY
	case WEFT_INT8:
		return use(integer<int8_t, uint32_t>{});
	case WEFT_UINT8:
		return use(integer<uint8_t, uint32_t>{});
	case WEFT_INT32:
		return use(integer<int32_t, uint32_t>{});
	case WEFT_INT64:
		return use(integer<int64_t, uint64_t>{});
	case WEFT_UINT64:
		return use(integer<uint64_t, uint64_t>{});
	case WEFT_FLOAT16:
		return use(float16{});
	case WEFT_FLOAT64:
		return use(real<double, double>{});
	case WEFT_BFLOAT16:
		return use(bfloat16{});
	case WEFT_FLOAT8_E4M3:
		return use(float8_e4m3{});
	case WEFT_FLOAT8_E5M2:
		return use(float8_e5m2{});
#endif
	default:
		return use(integer<uint32_t, uint32_t>{});
	}
}

/*
 * Call `use` with the operator. Each gets its own copy of the code, which then need not jump over
 * the others for every vector.
 */
template <class Use> WEFT_DEVICE void with_operator(weft_op op, Use use)
{
	if (likely(op == WEFT_SUM))
		use(WEFT_SUM);
	else if (op == WEFT_PROD)
		use(WEFT_PROD);
	else
		use(op == WEFT_MAXIMUM ? WEFT_MAXIMUM : WEFT_MINIMUM);
}

/* A vector's elements, in the type that they are combined in. */
template <class T> struct pack {
	using element = typename T::element;
	using wide = typename T::wide;
	static constexpr unsigned COUNT = sizeof(weft_vector) / sizeof(element);

	union both {
		weft_vector vector;
		element elements[COUNT];
	};

	wide values[COUNT];

	static WEFT_DEVICE pack of(weft_vector vector)
	{
		both in = { vector };
		pack out;

		WEFT_UNROLL
		for (unsigned i = 0; i < COUNT; i++)
			out.values[i] = T::widen(in.elements[i]);
		return out;
	}

	WEFT_DEVICE weft_vector rounded() const
	{
		both out = {};

		if constexpr (COUNT == 8) {
			/* Floats of 16 bits are converted in pairs. */
			WEFT_UNROLL
			for (unsigned i = 0; i < 4; i++)
				out.vector.words[i] = T::narrow(values[2 * i], values[2 * i + 1]);
		} else {
			WEFT_UNROLL
			for (unsigned i = 0; i < COUNT; i++)
				out.elements[i] = T::narrow(values[i]);
		}
		return out.vector;
	}

	WEFT_DEVICE void scale(uint64_t scalar)
	{
		both bits = { { { (uint32_t)scalar, (uint32_t)(scalar >> 32), 0, 0 } } };
		wide factor = T::widen(bits.elements[0]);

#ifdef WEFT_FLOAT8_FNUZ
		/* An average's element has OCP's format, so its float is used: see reduce.h. */
		if constexpr (sizeof(element) == 1 && sizeof(wide) == sizeof(float)) {
			if (uint32_t average = bits.vector.words[1])
				factor = T::widen(T::narrow(weft_float_of(average)));
		}
#endif
		WEFT_UNROLL
		for (unsigned i = 0; i < COUNT; i++)
			values[i] = T::widen(T::narrow(T::multiply(values[i], factor)));
	}

	/* As with fmax() and fmin(), a number wins against a NaN. */
	WEFT_DEVICE void combine(const pack &next, weft_op op)
	{
		if (op == WEFT_SUM) {
			WEFT_UNROLL
			for (unsigned i = 0; i < COUNT; i++)
				values[i] = T::add(values[i], next.values[i]);
		} else if (op == WEFT_PROD) {
			WEFT_UNROLL
			for (unsigned i = 0; i < COUNT; i++)
				values[i] = T::multiply(values[i], next.values[i]);
		} else {
			WEFT_UNROLL
			for (unsigned i = 0; i < COUNT; i++) {
				wide a = values[i], b = next.values[i];
				bool b_wins = op == WEFT_MAXIMUM ? a < b : b < a;

				values[i] = b_wins || a != a ? b : a;
			}
		}
	}

	WEFT_DEVICE void divide(int divisor)
	{
		WEFT_UNROLL
		for (unsigned i = 0; i < COUNT; i++)
			values[i] = T::divide(values[i], divisor);
	}

	WEFT_DEVICE void clip()
	{
		if constexpr (T::clip_limit != 0) {
			WEFT_UNROLL
			for (unsigned i = 0; i < COUNT; i++) {
				if (values[i] > T::clip_limit)
					values[i] = T::clip_limit;
				else if (values[i] < -T::clip_limit)
					values[i] = -T::clip_limit;
			}
		}
	}
};
