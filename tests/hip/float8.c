/* The kernels' FNUZ arithmetic on every code, against a search in a table of the formats' values.
 */
#include <criterion/criterion.h>
#include <math.h>

#include "base/minifloat.h"
#include "base/util.h"
#include "reduce/reduce.h"
#include "tests/hip/float8_kernel.h"

#define NAN_CODE 0x80
#define SIGN 0x80

static struct format {
	enum weft_type type;
	int fraction, bias;
	double smallest, largest; /* as AMD publishes them */
	double values[256];
} formats[] = { { WEFT_FLOAT8_E4M3, 3, 8, 0x1p-10, 240, { 0 } },
		{ WEFT_FLOAT8_E5M2, 2, 16, 0x1p-17, 57344, { 0 } } };

#define FOR_EACH_FORMAT(f)                                                                         \
	for (struct format *f = formats; f < formats + WEFT_ARRAY_SIZE(formats); f++)

static void tabulate(void)
{
	FOR_EACH_FORMAT(f)
	{
		for (int code = 0; code < SIGN; code++) {
			int exponent = code >> f->fraction;
			double fraction = ldexp(code % (1 << f->fraction), -f->fraction);

			f->values[code] = exponent ? ldexp(1 + fraction, exponent - f->bias)
						   : ldexp(fraction, 1 - f->bias);
			f->values[code | SIGN] = code ? -f->values[code] : NAN;
		}
		cr_assert(f->values[1] == f->smallest && f->values[SIGN - 1] == f->largest);
	}
}

TestSuite(float8, .init = tabulate);

/* The code of the nearest value, or the even one of two. */
static int nearest(const struct format *f, double value)
{
	int code = 0;

	if (isnan(value))
		return NAN_CODE;
	for (; code < SIGN - 1; code++) {
		double half = (f->values[code] + f->values[code + 1]) / 2;

		if (fabs(value) < half || (fabs(value) == half && code % 2 == 0))
			break;
	}
	return code && value < 0 ? code | SIGN : code;
}

Test(float8, every_code_has_its_value_and_rounding_is_to_the_nearest_even)
{
	FOR_EACH_FORMAT(f)
	{
		int exponent = 7 - f->fraction, wrong = 0;

		for (int code = 0; code < 256; code++) {
			double value = weft_fnuz_decode((uint32_t)code, exponent, f->fraction);
			float half = (float)(f->values[code] + f->values[(code + 1) % 256]) / 2;
			float near[] = {
				half,          nextafterf(half, 0), nextafterf(half, 2 * half),
				-half,         half * 1e30f,        half * INFINITY,
				half * -1e-30f
			};

			wrong += code == NAN_CODE ? !isnan(value) : value != f->values[code];
			for (size_t i = 0; i < WEFT_ARRAY_SIZE(near); i++)
				wrong += (int)weft_fnuz_encode(near[i], exponent, f->fraction) !=
					 nearest(f, near[i]);
		}
		cr_assert_eq(wrong, 0, "%s", weft_type_names[f->type]);
	}
}

Test(float8, every_pair_is_reduced_and_scaled_right)
{
	FOR_EACH_FORMAT(f)
	{
		int wrong = 0;

		for (int pair = 0; pair < 256 * 256; pair++) {
			uint8_t a = (uint8_t)pair, b = (uint8_t)(pair >> 8);
			double x = f->values[a], y = f->values[b];
			double exact[WEFT_OPS] = { x + y, x * y, fmax(x, y), fmin(x, y) };
			struct weft_reduction plain = { .type = f->type },
					      scaled = { f->type, .scalar = b, .scales = true };

			for (; plain.op < WEFT_OPS; plain.op++)
				wrong += kernel_reduce(&plain, a, b) != nearest(f, exact[plain.op]);
			wrong += kernel_reduce(&scaled, a, 0) != nearest(f, x * y);
		}
		cr_assert_eq(wrong, 0, "%s", weft_type_names[f->type]);
	}
}

Test(float8, an_average_has_its_factor_in_the_gpus_format)
{
	FOR_EACH_FORMAT(f)
	{
		int wrong = 0;

		for (int ranks = 1; ranks <= 2048; ranks += 1 + ranks / 16) {
			struct weft_reduction average = weft_reduction_average(f->type, ranks);
			double factor = f->values[nearest(f, 1.0 / ranks)];

			for (int code = 0; code < 256; code++)
				wrong += kernel_reduce(&average, (uint8_t)code, 0) !=
					 nearest(f, f->values[code] * factor);
		}
		cr_assert_eq(wrong, 0, "%s", weft_type_names[f->type]);
	}
}
