/* The reduction loops: small floats against their definitions, and each instruction set's bits. */
#include <criterion/criterion.h>
#include <math.h>

#include "base/util.h"
#include "reduce/loops.h"
#include "tests/support/pattern.h"

static const struct format {
	enum weft_type type;
	int exponent, fraction;
	unsigned largest; /* the last finite code */
	bool saturates;
} formats[] = { { WEFT_FLOAT16, 5, 10, 0x7bff, false },
		{ WEFT_BFLOAT16, 8, 7, 0x7f7f, false },
		{ WEFT_FLOAT8_E4M3, 4, 3, 0x7e, true },
		{ WEFT_FLOAT8_E5M2, 5, 2, 0x7b, true } };

static double value_by_definition(const struct format *format, unsigned code)
{
	int exponent = (int)(code >> format->fraction), bias = (1 << (format->exponent - 1)) - 1;
	unsigned fraction = code & ((1u << format->fraction) - 1);

	return ldexp(fraction | (exponent ? 1u << format->fraction : 0),
		     WEFT_MAX(exponent, 1) - bias - format->fraction);
}

static unsigned code_of(const struct format *format, double value)
{
	uint16_t code = 0;

	weft_element_write(format->type, &code, value);
	return code;
}

Test(reduce, small_floats_are_exact_and_round_to_the_nearest_even)
{
	for (const struct format *f = formats; f < formats + WEFT_ARRAY_SIZE(formats); f++) {
		uint16_t code = (uint16_t)code_of(f, NAN);
		int wrong = !isnan(weft_element_read(f->type, &code));

		for (code = 0; code <= f->largest; code++) {
			double value = value_by_definition(f, code),
			       half = (value + value_by_definition(f, code + 1u)) / 2;
			unsigned next = code + (code < f->largest || !f->saturates);

			wrong += weft_element_read(f->type, &code) != value;
			wrong += code_of(f, -value) != (code | 1u << (f->exponent + f->fraction));
			wrong += code_of(f, nextafterf((float)half, 0)) != code;
			wrong += code_of(f, half) != (code % 2 ? next : code);
			wrong += code_of(f, nextafterf((float)half, INFINITY)) != next;
		}
		cr_assert_eq(wrong, 0, "%s", weft_type_names[f->type]);
		cr_assert_eq(code_of(f, INFINITY), f->largest + !f->saturates);
	}
}

static double reduced(enum weft_type type, enum weft_op op, const double *values, int count)
{
	uint64_t elements[4], result;
	const char *sources[4];

	for (int i = 0; i < count; i++) {
		weft_element_write(type, &elements[i], values[i]);
		sources[i] = (const char *)&elements[i];
	}
	weft_reduce(&(struct weft_reduction){ .type = type, .op = op },
		    &(struct weft_fused){ sources, (char *[]){ (char *)&result }, count, 1, -1,
					  true, NULL, 1, false });
	return weft_element_read(type, &result);
}

Test(reduce, a_step_accumulates_in_single_precision_and_a_number_beats_a_nan)
{
	for (const struct format *f = formats; f < formats + WEFT_ARRAY_SIZE(formats); f++) {
		double big = ldexp(1, f->fraction + 1);

		cr_assert_eq(reduced(f->type, WEFT_SUM, (double[]){ big, 1, 1 }, 3), big + 2);
	}
	for (enum weft_type type = WEFT_FLOAT16; type < WEFT_TYPES; type++) {
		cr_assert_eq(reduced(type, WEFT_MAXIMUM, (double[]){ NAN, -2, NAN, -3 }, 4), -2);
		cr_assert_eq(reduced(type, WEFT_MINIMUM, (double[]){ NAN, 2, NAN, 3 }, 4), 2);
		cr_assert(isnan(reduced(type, WEFT_MINIMUM, (double[]){ NAN, NAN }, 2)));
	}
	cr_assert_eq(reduced(WEFT_INT8, WEFT_SUM, (double[]){ 127, 2 }, 2), -127);
}

/*
 * The compiler chooses which of two NaNs' payloads a sum keeps, so only one operand may be a NaN.
 */
Test(reduce, the_best_loops_give_the_portable_ones_bits)
{
	const struct weft_loops *sets[] = { &weft_loops_portable, weft_loops_best() };
	static uint64_t in[2][1003], out[2][1003];
	const size_t count = WEFT_ARRAY_SIZE(in[0]);

	if (sets[0] == sets[1])
		cr_skip_test("this processor runs only the portable loops");
	pattern_fill((char *)in, sizeof(in), 1);
	for (size_t i = 0; i < count; i++)
		in[1][i] &= UINT64_C(0xbfffffffbfffffff);
	for (int i = 0; i < WEFT_TYPES * (WEFT_OPS + 2); i++) {
		int type = i % WEFT_TYPES, op = i / WEFT_TYPES;

		for (int set = 0; set < 2; set++) {
			if (op < WEFT_OPS)
				sets[set]->combine[type][op](out[set], in[0], in[1], count);
			else if (op == WEFT_OPS && sets[set]->widen[type])
				sets[set]->widen[type]((float *)out[set], in[1], count);
			else if (sets[set]->narrow[type])
				sets[set]->narrow[type](out[set], (float *)in[0], count);
		}
		cr_assert(!memcmp(out[0], out[1], sizeof(out[0])), "%s, loop %d",
			  weft_type_names[type], op);
	}
}
