/* Plain loops that the compiler vectorises. The build names the table with -DLOOPS. */
#include "reduce/loops.h"

#include <string.h>
#ifdef __F16C__
#include <immintrin.h>
#endif

#include "base/minifloat.h"
#include "base/util.h"

#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed" /* it cannot vectorise what a sanitizer checks */
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

#define LINE_BYTES 64
/* Lines are fetched this far ahead, since the processor's own prefetching stops at each page. */
#define AHEAD_BYTES 1024
#define RUN_BYTES 256 /* between two rounds of prefetches */

static inline void prefetch_run(void *out, const void *left, const void *right)
{
	for (size_t at = AHEAD_BYTES; at < AHEAD_BYTES + RUN_BYTES; at += LINE_BYTES) {
		__builtin_prefetch((const char *)left + at);
		__builtin_prefetch((const char *)right + at);
		__builtin_prefetch((char *)out + at, 1);
	}
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types */
#define COMBINE(name, type, result)                                                                \
	static inline void name##_run(type *out, const type *left, const type *right,              \
				      size_t count)                                                \
	{                                                                                          \
		INDEPENDENT for (size_t i = 0; i < count; i++)                                     \
		{                                                                                  \
			type a = left[i], b = right[i];                                            \
                                                                                                   \
			out[i] = (type)(result);                                                   \
		}                                                                                  \
	}                                                                                          \
	static void name(void *out, const void *left, const void *right, size_t count)             \
	{                                                                                          \
		const size_t run = RUN_BYTES / sizeof(type);                                       \
		const type *a = left, *b = right;                                                  \
		type *to = out;                                                                    \
                                                                                                   \
		for (; count >= run; count -= run, to += run, a += run, b += run) {                \
			prefetch_run(to, a, b);                                                    \
			name##_run(to, a, b, run);                                                 \
		}                                                                                  \
		name##_run(to, a, b, count);                                                       \
	}

#define ARITHMETIC(name, type) COMBINE(sum_##name, type, a + b) COMBINE(prod_##name, type, a *b)

#define INTEGER(name, type)                                                                        \
	COMBINE(max_##name, type, a < b ? b : a)                                                   \
	COMBINE(min_##name, type, b < a ? b : a)                                                   \
	static void divide_##name(void *out, const void *in, int divisor, size_t count)            \
	{                                                                                          \
		for (size_t i = 0; i < count; i++)                                                 \
			((type *)out)[i] = (type)(((const type *)in)[i] / divisor);                \
	}

/* As with fmax() and fmin(), a number wins against a NaN. */
#define REAL(name, type)                                                                           \
	ARITHMETIC(name, type)                                                                     \
	COMBINE(max_##name, type, ((a < b) | (a != a)) ? b : a)                                    \
	COMBINE(min_##name, type, ((b < a) | (a != a)) ? b : a)

/* Signed sums and products wrap, so they use the unsigned loops. */
ARITHMETIC(u8, uint8_t)
ARITHMETIC(u32, uint32_t)
ARITHMETIC(u64, uint64_t)
INTEGER(i8, int8_t)
INTEGER(u8, uint8_t)
INTEGER(i32, int32_t)
INTEGER(u32, uint32_t)
INTEGER(i64, int64_t)
INTEGER(u64, uint64_t)
REAL(f32, float)
REAL(f64, double)

#define SMALL(name, type, decoded, encoded)                                                        \
	static void widen_##name(float *out, const void *in, size_t count)                         \
	{                                                                                          \
		INDEPENDENT for (size_t i = 0; i < count; i++)                                     \
		{                                                                                  \
			uint32_t code = ((const type *)in)[i];                                     \
                                                                                                   \
			out[i] = decoded;                                                          \
		}                                                                                  \
	}                                                                                          \
	static void narrow_##name(void *out, const float *in, size_t count)                        \
	{                                                                                          \
		INDEPENDENT for (size_t i = 0; i < count; i++)((type *)out)[i] = (type)encoded;    \
	}
/* NOLINTEND(bugprone-macro-parentheses) */

SMALL(half, uint16_t, weft_half_decode(code), weft_half_encode(in[i]))
SMALL(bfloat, uint16_t, weft_float_of(code << 16), weft_bfloat_encode(in[i]))
SMALL(e4m3, uint8_t, weft_e4m3_decode(code), weft_e4m3_encode(in[i]))
SMALL(e5m2, uint8_t, weft_e5m2_decode(code), weft_e5m2_encode(in[i]))

static void widen_f16(float *out, const void *in, size_t count)
{
	size_t i = 0;

#ifdef __F16C__
	for (; i + 8 <= count; i += 8)
		_mm256_storeu_ps(out + i, _mm256_cvtph_ps(_mm_loadu_si128(
						  (const void *)((const uint16_t *)in + i))));
#endif
	widen_half(out + i, (const uint16_t *)in + i, count - i);
}

static void narrow_f16(void *out, const float *in, size_t count)
{
	size_t i = 0;

#ifdef __F16C__
	for (; i + 8 <= count; i += 8)
		_mm_storeu_si128(
			(void *)((uint16_t *)out + i),
			_mm256_cvtps_ph(_mm256_loadu_ps(in + i), _MM_FROUND_TO_NEAREST_INT));
#endif
	narrow_half((uint16_t *)out + i, in + i, count - i);
}

static void stream(char *out, const char *in, size_t bytes)
{
	size_t at = 0;

#ifdef __AVX2__
	/* Streaming stores need whole cache lines, so the bytes before the first are copied. */
	at = WEFT_MIN(-(uintptr_t)out % 64, bytes);
	memcpy(out, in, at);
	for (; at + 64 <= bytes; at += 64) {
		__builtin_prefetch(in + at + AHEAD_BYTES);
#ifdef __AVX512F__
		_mm512_stream_si512((void *)(out + at), _mm512_loadu_si512(in + at));
#else
		for (size_t i = at; i < at + 64; i += 32)
			_mm256_stream_si256((void *)(out + i),
					    _mm256_loadu_si256((const void *)(in + i)));
#endif
	}
#endif
	memcpy(out + at, in + at, bytes - at);
}

static void copy(char *out, const char *in, size_t bytes)
{
	typedef char line __attribute__((vector_size(LINE_BYTES), aligned(1), may_alias));
	size_t at = 0;

	for (; at + LINE_BYTES <= bytes; at += LINE_BYTES) {
		__builtin_prefetch(in + at + AHEAD_BYTES);
		__builtin_prefetch(out + at + AHEAD_BYTES, 1);
		*(line *)(out + at) = *(const line *)(in + at);
	}
	memcpy(out + at, in + at, bytes - at);
}

#define ROW(arithmetic, order) { sum_##arithmetic, prod_##arithmetic, max_##order, min_##order }

const struct weft_loops LOOPS = {
	.combine = {
		[WEFT_INT8] = ROW(u8, i8),
		[WEFT_UINT8] = ROW(u8, u8),
		[WEFT_INT32] = ROW(u32, i32),
		[WEFT_UINT32] = ROW(u32, u32),
		[WEFT_INT64] = ROW(u64, i64),
		[WEFT_UINT64] = ROW(u64, u64),
		[WEFT_FLOAT16] = ROW(f32, f32),
		[WEFT_FLOAT32] = ROW(f32, f32),
		[WEFT_FLOAT64] = ROW(f64, f64),
		[WEFT_BFLOAT16] = ROW(f32, f32),
		[WEFT_FLOAT8_E4M3] = ROW(f32, f32),
		[WEFT_FLOAT8_E5M2] = ROW(f32, f32),
	},
	.widen = { [WEFT_FLOAT16] = widen_f16, [WEFT_BFLOAT16] = widen_bfloat,
		   [WEFT_FLOAT8_E4M3] = widen_e4m3, [WEFT_FLOAT8_E5M2] = widen_e5m2 },
	.narrow = { [WEFT_FLOAT16] = narrow_f16, [WEFT_BFLOAT16] = narrow_bfloat,
		    [WEFT_FLOAT8_E4M3] = narrow_e4m3, [WEFT_FLOAT8_E5M2] = narrow_e5m2 },
	.divide = { [WEFT_INT8] = divide_i8, [WEFT_UINT8] = divide_u8, [WEFT_INT32] = divide_i32,
		    [WEFT_UINT32] = divide_u32, [WEFT_INT64] = divide_i64, [WEFT_UINT64] = divide_u64 },
	.copy = copy,
	.stream = stream,
};
