/* A reduction goes a block at a time, so that its intermediate values stay in the L1 cache. */
#include <string.h>

#include "base/minifloat.h"
#include "base/util.h"
#include "reduce/loops.h"

#define BLOCK_BYTES 2048
#define MIN_PREFETCHED_BYTES (8 * WEFT_KIB) /* of a copy */

const char *const weft_type_names[WEFT_TYPES] = { "int8",   "uint8",    "int32",  "uint32",
						  "int64",  "uint64",   "half",   "float",
						  "double", "bfloat16", "f8e4m3", "f8e5m2" };

struct block_scratch {
	const struct weft_loops *loops;
	enum weft_type type;
	size_t count; /* in this block */
	_Alignas(64) float sum[BLOCK_BYTES / 4], operand[BLOCK_BYTES / 4], scalars[BLOCK_BYTES / 4];
	char rounded[BLOCK_BYTES];
};

const struct weft_loops *weft_loops_best(void)
{
#ifdef __x86_64__
	if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
	    __builtin_cpu_supports("avx512dq"))
		return &weft_loops_avx512;
	if (__builtin_cpu_supports("avx2"))
		return &weft_loops_avx2;
#endif
	return &weft_loops_portable;
}

/*
 * Returns the elements in the type that they are combined in. If that needs a conversion, they are
 * in `buffer`.
 */
static const void *widened(const struct block_scratch *scratch, const void *elements, float *buffer)
{
	if (!scratch->loops->widen[scratch->type])
		return elements;
	scratch->loops->widen[scratch->type](buffer, elements, scratch->count);
	return buffer;
}

/* Multiply by the scalar, and round the product to the element's own type, as a GPU does. */
static const void *scaled(struct block_scratch *scratch, const void *elements, float *buffer)
{
	scratch->loops->combine[scratch->type][WEFT_PROD](
		buffer, widened(scratch, elements, buffer), scratch->scalars, scratch->count);
	if (!scratch->loops->narrow[scratch->type])
		return buffer;
	scratch->loops->narrow[scratch->type](scratch->rounded, buffer, scratch->count);
	return widened(scratch, scratch->rounded, buffer);
}

static const float *clipped(struct block_scratch *scratch, const float *sum)
{
	float limit = scratch->type == WEFT_FLOAT16 ? WEFT_HALF_MAX : WEFT_BFLOAT_MAX;

	for (size_t i = 0; i < scratch->count; i++) {
		float capped = sum[i] > limit ? limit : sum[i]; /* a NaN passes both tests */

		scratch->sum[i] = capped < -limit ? -limit : capped;
	}
	return scratch->sum;
}

/* Reduce one block of the sources into `out`, which has the element's own type. */
static void reduce_block(struct block_scratch *scratch, const struct weft_reduction *reduction,
			 const struct weft_fused *step, size_t offset, void *out)
{
	const struct weft_loops *loops = scratch->loops;
	bool narrows = loops->narrow[scratch->type];
	const void *sum = NULL;

	for (int i = 0; i < step->source_count; i++) {
		float *buffer = i ? scratch->operand : scratch->sum;
		const void *next = i == step->input && reduction->scales
					   ? scaled(scratch, step->sources[i] + offset, buffer)
					   : widened(scratch, step->sources[i] + offset, buffer);
		void *to = i + 1 < step->source_count || narrows ? scratch->sum : out;

		if (i == 0) {
			sum = next;
			continue;
		}
		loops->combine[scratch->type][reduction->op](to, sum, next, scratch->count);
		sum = to;
	}
	if (sum && narrows && reduction->clips)
		sum = clipped(scratch, sum);
	if (narrows)
		loops->narrow[scratch->type](out, sum, scratch->count);
	else if (step->last && reduction->divisor)
		loops->divide[scratch->type](out, sum, reduction->divisor, scratch->count);
	else if (sum && sum != out)
		memcpy(out, sum, scratch->count * weft_type_size(scratch->type));
}

WEFT_NOINLINE static void reduce_blocks(const struct weft_reduction *reduction,
					const struct weft_fused *step)
{
	size_t size = weft_type_size(reduction->type), block;
	_Alignas(64) char unbiased[BLOCK_BYTES];
	struct block_scratch scratch;

	scratch.loops = weft_loops_best();
	scratch.type = reduction->type;
	block = BLOCK_BYTES / (scratch.loops->widen[scratch.type] ? sizeof(float) : size);
	if (reduction->scales && step->input >= 0) {
		scratch.count = WEFT_MIN(block, step->count);
		for (size_t i = 0; i < scratch.count; i++)
			memcpy(scratch.rounded + i * size, &reduction->scalar, size);
		if (widened(&scratch, scratch.rounded, scratch.scalars) != scratch.scalars)
			memcpy(scratch.scalars, scratch.rounded, scratch.count * size);
	}
	for (size_t done = 0; done < step->count; done += block) {
		size_t offset = done * size;
		char *first = step->destinations[0] + offset,
		     *result = step->bias || step->streams ? unbiased : first;

		scratch.count = WEFT_MIN(block, step->count - done);
		reduce_block(&scratch, reduction, step, offset, result);
		for (int i = 1; i < step->destination_count; i++)
			memcpy(step->destinations[i] + offset, result, scratch.count * size);
		if (step->bias)
			reduce_block(&scratch, reduction,
				     &(struct weft_fused){
					     .sources = (const char *[]){ unbiased,
									  step->bias + offset },
					     .source_count = 2,
					     .input = -1 },
				     0, first);
		else if (step->streams)
			scratch.loops->stream(first, result, scratch.count * size);
	}
}

static void copy(const struct weft_fused *step, size_t bytes)
{
	for (int i = 0; i < step->destination_count; i++) {
		if (step->destinations[i] == step->sources[0])
			continue;
		if (!i && step->streams)
			weft_loops_best()->stream(step->destinations[i], step->sources[0], bytes);
		else if (bytes >= MIN_PREFETCHED_BYTES)
			weft_loops_best()->copy(step->destinations[i], step->sources[0], bytes);
		else
			memcpy(step->destinations[i], step->sources[0], bytes);
	}
}

void weft_reduce(const struct weft_reduction *reduction, const struct weft_fused *step)
{
	if (!step->count)
		return;
	if (step->source_count > 1 || step->bias || (reduction->scales && step->input >= 0))
		reduce_blocks(reduction, step);
	else
		copy(step, step->count * weft_type_size(reduction->type));
#ifdef __x86_64__
	if (step->streams)
		__builtin_ia32_sfence();
#endif
}

static bool is_float(enum weft_type type)
{
	return type >= WEFT_FLOAT16;
}

struct weft_reduction weft_reduction_average(enum weft_type type, int ranks)
{
	struct weft_reduction reduction = { .type = type, .scales = is_float(type) };

	if (reduction.scales)
		weft_element_write(type, &reduction.scalar, 1.0 / ranks);
	else
		reduction.divisor = ranks;
	if (type == WEFT_FLOAT8_E4M3 || type == WEFT_FLOAT8_E5M2)
		reduction.scalar |= (uint64_t)weft_float_bits((float)(1.0 / ranks)) << 32;
	return reduction;
}

double weft_element_read(enum weft_type type, const void *element)
{
	union {
		uint64_t bits;
		uint16_t code;
		int8_t i8;
		int32_t i32;
		int64_t i64;
		float f32;
		double f64;
	} value = { 0 };
	float single;

	memcpy(&value, element, weft_type_size(type));
	if (weft_loops_portable.widen[type]) {
		weft_loops_portable.widen[type](&single, &value.code, 1);
		return single;
	}
	switch (type) {
	case WEFT_INT8:
		return value.i8;
	case WEFT_INT32:
		return value.i32;
	case WEFT_INT64:
		return (double)value.i64;
	case WEFT_FLOAT32:
		return value.f32;
	case WEFT_FLOAT64:
		return value.f64;
	default:
		return (double)value.bits;
	}
}

void weft_element_write(enum weft_type type, void *element, double value)
{
	float single = (float)value;
	uint16_t code;

	if (weft_loops_portable.narrow[type]) {
		weft_loops_portable.narrow[type](&code, &single, 1);
		memcpy(element, &code, weft_type_size(type));
	} else if (is_float(type)) {
		memcpy(element, type == WEFT_FLOAT64 ? (void *)&value : &single,
		       weft_type_size(type));
	} else {
		memcpy(element, &(int64_t){ (int64_t)value }, weft_type_size(type));
	}
}
