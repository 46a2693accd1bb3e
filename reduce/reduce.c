/* A step is done a block at a time, so that all but its loads and stores stay in the first cache.
 */
#include <string.h>

#include "base/minifloat.h"
#include "base/util.h"
#include "reduce/loops.h"

#define BLOCK_BYTES 2048

const char *const weft_type_names[WEFT_TYPES] = { "int8",   "uint8",    "int32",  "uint32",
						  "int64",  "uint64",   "half",   "float",
						  "double", "bfloat16", "f8e4m3", "f8e5m2" };

struct work {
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

/* The elements in the type that they are combined in: as they lie, or else in space. */
static const void *widened(const struct work *work, const void *elements, float *space)
{
	if (!work->loops->widen[work->type])
		return elements;
	work->loops->widen[work->type](space, elements, work->count);
	return space;
}

static const void *scaled(struct work *work, const void *elements, float *space)
{
	work->loops->combine[work->type][WEFT_PROD](space, widened(work, elements, space),
						    work->scalars, work->count);
	if (!work->loops->narrow[work->type])
		return space;
	work->loops->narrow[work->type](work->rounded, space, work->count);
	return widened(work, work->rounded, space);
}

static const float *clipped(struct work *work, const float *sum)
{
	float most = work->type == WEFT_FLOAT16 ? WEFT_HALF_MAX : WEFT_BFLOAT_MAX;

	for (size_t i = 0; i < work->count; i++)
		work->sum[i] = sum[i] > most ? most : sum[i] < -most ? -most : sum[i];
	return work->sum;
}

/* Leaves the result in out, in its own type. */
static void reduce_block(struct work *work, const struct weft_reduction *reduction,
			 const struct weft_fused *step, size_t offset, void *out)
{
	const struct weft_loops *loops = work->loops;
	bool narrows = loops->narrow[work->type];
	const void *sum = NULL;

	for (int i = 0; i < step->source_count; i++) {
		float *space = i ? work->operand : work->sum;
		const void *next = i == step->input && reduction->scales
					   ? scaled(work, step->sources[i] + offset, space)
					   : widened(work, step->sources[i] + offset, space);
		void *to = i + 1 < step->source_count || narrows ? work->sum : out;

		if (i)
			loops->combine[work->type][reduction->op](to, sum, next, work->count);
		sum = i ? to : next;
	}
	if (sum && narrows && reduction->clips)
		sum = clipped(work, sum);
	if (narrows)
		loops->narrow[work->type](out, sum, work->count);
	else if (step->last && reduction->divisor)
		loops->divide[work->type](out, sum, reduction->divisor, work->count);
	else if (sum && sum != out)
		memcpy(out, sum, work->count * weft_type_size(work->type));
}

WEFT_NOINLINE static void reduce_blocks(const struct weft_reduction *reduction,
					const struct weft_fused *step)
{
	size_t size = weft_type_size(reduction->type), block;
	_Alignas(64) char unbiased[BLOCK_BYTES];
	struct work work;

	work.loops = weft_loops_best();
	work.type = reduction->type;
	block = BLOCK_BYTES / (work.loops->widen[work.type] ? sizeof(float) : size);
	if (reduction->scales && step->input >= 0) {
		work.count = WEFT_MIN(block, step->count);
		for (size_t i = 0; i < work.count; i++)
			memcpy(work.rounded + i * size, &reduction->scalar, size);
		if (widened(&work, work.rounded, work.scalars) != work.scalars)
			memcpy(work.scalars, work.rounded, work.count * size);
	}
	for (size_t done = 0; done < step->count; done += block) {
		size_t offset = done * size;
		char *first = step->destinations[0] + offset,
		     *result = step->bias || step->streams ? unbiased : first;

		work.count = WEFT_MIN(block, step->count - done);
		reduce_block(&work, reduction, step, offset, result);
		for (int i = 1; i < step->destination_count; i++)
			memcpy(step->destinations[i] + offset, result, work.count * size);
		if (step->bias)
			reduce_block(&work, reduction,
				     &(struct weft_fused){
					     .sources = (const char *[]){ unbiased,
									  step->bias + offset },
					     .source_count = 2,
					     .input = -1 },
				     0, first);
		else if (step->streams)
			work.loops->stream(first, result, work.count * size);
	}
}

static void copy(const struct weft_fused *step, size_t bytes)
{
	for (int i = 0; i < step->destination_count; i++) {
		if (step->destinations[i] == step->sources[0])
			continue;
		if (!i && step->streams)
			weft_loops_best()->stream(step->destinations[i], step->sources[0], bytes);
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

struct weft_reduction weft_reduction_average(enum weft_type type, int ranks)
{
	struct weft_reduction reduction = { .type = type, .scales = type >= WEFT_FLOAT16 };

	if (reduction.scales)
		weft_element_write(type, &reduction.scalar, 1.0 / ranks);
	else
		reduction.divisor = ranks;
	return reduction;
}

double weft_element_read(enum weft_type type, const void *element)
{
	size_t size = weft_type_size(type), unused = 64 - 8 * size;
	union {
		uint64_t bits;
		float f32;
		double f64;
	} value = { 0 };

	if (weft_loops_portable.widen[type])
		weft_loops_portable.widen[type](&value.f32, memcpy(&(uint16_t){ 0 }, element, size),
						1);
	else
		memcpy(&value, element, size);
	if (type >= WEFT_FLOAT16)
		return type == WEFT_FLOAT64 ? value.f64 : value.f32;
	return type % 2 ? (double)value.bits : (double)((int64_t)(value.bits << unused) >> unused);
}

void weft_element_write(enum weft_type type, void *element, double value)
{
	float single = (float)value;
	uint16_t code;

	if (weft_loops_portable.narrow[type]) {
		weft_loops_portable.narrow[type](&code, &single, 1);
		memcpy(element, &code, weft_type_size(type));
	} else if (type >= WEFT_FLOAT16) {
		memcpy(element, type == WEFT_FLOAT64 ? (void *)&value : &single,
		       weft_type_size(type));
	} else {
		memcpy(element, &(int64_t){ (int64_t)value }, weft_type_size(type));
	}
}
