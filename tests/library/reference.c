/*
 * Inputs are small integers, and every partial result fits even an 8-bit float exactly, so the
 * order of a reduction cannot matter. The reference therefore computes in integers, and converts
 * each distinct result to the trial's type only once, because that conversion is slow.
 *
 * Buffers are touched only by memcpy(), memcmp() and reduce/, all of which the sanitizers see
 * even though this file is compiled without them.
 */
#include "tests/library/reference.h"

#include <stdio.h>

#include "reduce/reduce.h"

/* Every input, and every reduction before its division and its bias, is in this range. */
#define MIN_VALUE (-128)
#define MAX_VALUE 255
#define VALUES (MAX_VALUE - MIN_VALUE + 1)
#define BIASES 3 /* a bias is 0, 1 or 2 */
#define BLOCK_ELEMENTS 1024
/* An element is stored as a whole uint64_t, whose upper bytes the next element overwrites. */
#define BLOCK_BYTES (BLOCK_ELEMENTS * sizeof(uint64_t))

/* What one buffer of one rank should hold. */
struct reference {
	const struct trial *trial;
	int ranks, rank;
	enum buffer_role role;
	enum weft_type type;
	size_t size;      /* of an element */
	int min_input;    /* inputs are drawn from the five integers that start here */
	int active_ranks; /* the ranks whose input is not neutral at one index */
	bool is_reduced;  /* the buffer is the output of a reduction */
	bool is_known[VALUES][BIASES];
	uint64_t elements[VALUES][BIASES]; /* in the trial's type, where is_known says so */
};

static bool is_float(const struct trial *trial)
{
	return trial->type >= ncclFloat16;
}

static bool is_unsigned(const struct trial *trial)
{
	return trial->type == ncclUint8 || trial->type == ncclUint32 || trial->type == ncclUint64;
}

/* A sum or a product of all ranks would grow too large, so most ranks give the neutral element. */
static int count_active_ranks(const struct trial *trial, int ranks)
{
	if (!weft_collective_reduces(trial->collective) || trial->op == ncclMax ||
	    trial->op == ncclMin)
		return ranks;
	return trial->op == ncclAvg && is_float(trial) ? 1 : 2;
}

static void reference_init(struct reference *ref, const struct trial *trial, int ranks, int rank,
			   enum buffer_role role)
{
	memset(ref, 0, sizeof(*ref));
	ref->trial = trial;
	ref->ranks = ranks;
	ref->rank = rank;
	ref->role = role;
	ref->type = (enum weft_type)trial->type;
	ref->size = weft_type_size(ref->type);
	ref->min_input = is_unsigned(trial) ? 0 : -2;
	ref->active_ranks = count_active_ranks(trial, ranks);
	ref->is_reduced = role == OUTPUT_BUFFER && weft_collective_reduces(trial->collective);
}

/* The random choices for one index of all ranks' inputs. */
struct draw {
	uint64_t bits;
	/* A rank is active if its number plus this, modulo the ranks, is low enough. */
	int rotation;
};

static inline struct draw draw_at(const struct reference *ref, size_t index)
{
	uint64_t state = ref->trial->seed + index * 977, bits = random_next(&state);

	return (struct draw){ bits, (int)(bits % 4096) * ref->ranks / 4096 };
}

static inline int input_of(const struct reference *ref, struct draw draw, int rank)
{
	const struct trial *trial = ref->trial;
	int position = draw.rotation + rank;
	int value = ref->min_input + (int)((draw.bits >> (12 + rank % 16 * 3)) % 5);

	if (position >= ref->ranks)
		position -= ref->ranks;
	if (position >= ref->active_ranks)
		return trial->op == ncclProd ? 1 : 0;
	if (trial->op == ncclProd && weft_collective_reduces(trial->collective))
		return value % 3;
	/* An average of integers is truncated, so small inputs would mostly give 0. */
	if (trial->op == ncclAvg && !is_float(trial) && weft_collective_reduces(trial->collective))
		return 20 * value;
	return value;
}

static inline int input_at(const struct reference *ref, int rank, size_t index)
{
	return input_of(ref, draw_at(ref, index), rank);
}

static inline int combine(const struct trial *trial, int a, int b)
{
	switch (trial->op) {
	case ncclProd:
		return a * b;
	case ncclMax:
		return WEFT_MAX(a, b);
	case ncclMin:
		return WEFT_MIN(a, b);
	default:
		return a + b;
	}
}

static int reduce_at(const struct reference *ref, size_t index)
{
	struct draw draw = draw_at(ref, index);
	int result = 0;

	for (int rank = 0; rank < ref->ranks; rank++) {
		int value = input_of(ref, draw, rank);

		if (ref->trial->op == PREMULSUM)
			value *= premulsum_scalar(rank);
		result = rank == 0 ? value : combine(ref->trial, result, value);
	}
	return result;
}

static int output_at(const struct reference *ref, size_t index)
{
	const struct trial *trial = ref->trial;
	size_t own_share = (size_t)ref->rank * trial->count;

	switch (trial->collective) {
	case WEFT_BROADCAST:
		return input_at(ref, trial->root, index);
	case WEFT_ALL_GATHER:
	case WEFT_GATHER:
		return input_at(ref, (int)(index / trial->count), index % trial->count);
	case WEFT_ALL_TO_ALL:
		return input_at(ref, (int)(index / trial->count), own_share + index % trial->count);
	case WEFT_SCATTER:
		return input_at(ref, trial->root, own_share + index);
	case WEFT_REDUCE_SCATTER:
		return reduce_at(ref, own_share + index);
	default:
		return reduce_at(ref, index);
	}
}

static int bias_at(const struct reference *ref, size_t index)
{
	return (int)(((size_t)ref->rank + index) % BIASES);
}

static int value_at(const struct reference *ref, size_t index)
{
	switch (ref->role) {
	case INPUT_BUFFER:
		return input_at(ref, ref->rank, index);
	case BIAS_BUFFER:
		return bias_at(ref, index);
	default:
		return output_at(ref, index);
	}
}

static double round_to_type(const struct reference *ref, double value)
{
	uint64_t element;

	weft_element_write(ref->type, &element, value);
	return weft_element_read(ref->type, &element);
}

/* Divide an average, and then combine the bias with the result by the trial's operator. */
static double finish_reduction(const struct reference *ref, int value, int bias)
{
	const struct trial *trial = ref->trial;
	double average;

	if (trial->op != ncclAvg)
		return trial->biased ? combine(trial, value, bias) : value;
	/* The library multiplies floats by the reciprocal, rounded to their own type. */
	if (is_float(trial))
		average = value * round_to_type(ref, 1.0 / ref->ranks);
	else
		average = (double)value / ref->ranks;
	return round_to_type(ref, average) + bias;
}

static uint64_t element_at(struct reference *ref, size_t index, int value)
{
	int bias = ref->is_reduced && ref->trial->biased ? bias_at(ref, index) : 0;
	uint64_t element = 0;

	MUST(value >= MIN_VALUE && value <= MAX_VALUE);
	if (ref->is_known[value - MIN_VALUE][bias])
		return ref->elements[value - MIN_VALUE][bias];
	weft_element_write(ref->type, &element,
			   ref->is_reduced ? finish_reduction(ref, value, bias) : value);
	ref->elements[value - MIN_VALUE][bias] = element;
	ref->is_known[value - MIN_VALUE][bias] = true;
	return element;
}

/* The first loop stores nothing that could alias the trial, so the compiler lifts its tests out. */
__attribute__((flatten)) static void make_block(struct reference *ref, size_t first, size_t count,
						char block[BLOCK_BYTES])
{
	int values[BLOCK_ELEMENTS];

	for (size_t i = 0; i < count; i++)
		values[i] = value_at(ref, first + i);
	for (size_t i = 0; i < count; i++) {
		uint64_t element = element_at(ref, first + i, values[i]);

		memcpy(block + i * ref->size, &element, sizeof(element));
	}
}

size_t reference_length(const struct trial *trial, int ranks, enum buffer_role role)
{
	size_t all_shares = trial->count * (size_t)ranks;

	switch (trial->collective) {
	case WEFT_ALL_TO_ALL:
		return all_shares;
	case WEFT_ALL_GATHER:
	case WEFT_GATHER:
		return role == OUTPUT_BUFFER ? all_shares : trial->count;
	case WEFT_REDUCE_SCATTER:
	case WEFT_SCATTER:
		return role == OUTPUT_BUFFER ? trial->count : all_shares;
	default:
		return trial->count;
	}
}

void reference_fill(const struct trial *trial, int ranks, int rank, enum buffer_role role,
		    char *buffer)
{
	size_t length = reference_length(trial, ranks, role);
	char block[BLOCK_BYTES];
	struct reference ref;

	reference_init(&ref, trial, ranks, rank, role);
	for (size_t first = 0; first < length; first += BLOCK_ELEMENTS) {
		size_t count = WEFT_MIN(length - first, BLOCK_ELEMENTS);

		make_block(&ref, first, count, block);
		memcpy(buffer + first * ref.size, block, count * ref.size);
	}
}

static const char *setting_or_empty(const char *name)
{
	const char *value = getenv(name);

	return value ? value : "";
}

static _Noreturn void fail_at(const struct reference *ref, size_t index, double got, double wanted)
{
	const struct trial *trial = ref->trial;
	char text[320];

	snprintf(text, sizeof(text),
		 "%s of %zu %s, op %d, %d ranks, NCCL_ALGO=%s, NCCL_PROTO=%s, in place %d, "
		 "biased %d: rank %d has %g at %zu of its %s, not %g",
		 weft_collective_names[trial->collective], trial->count, weft_type_names[ref->type],
		 trial->op, ref->ranks, setting_or_empty("NCCL_ALGO"),
		 setting_or_empty("NCCL_PROTO"), trial->in_place, trial->biased, ref->rank, got,
		 index, ref->role == OUTPUT_BUFFER ? "output" : "input", wanted);
	fail_test(text, __FILE__, __LINE__);
}

/* Elements that differ in their bits can still be equal: a product can be -0 where 0 is wanted. */
static void compare_as_numbers(const struct reference *ref, size_t first, size_t count,
			       const char *got_block, const char *wanted_block)
{
	for (size_t i = 0; i < count; i++) {
		double got = weft_element_read(ref->type, got_block + i * ref->size);
		double wanted = weft_element_read(ref->type, wanted_block + i * ref->size);

		if (got != wanted)
			fail_at(ref, first + i, got, wanted);
	}
}

void reference_check(const struct trial *trial, int ranks, int rank, enum buffer_role role,
		     const char *buffer)
{
	size_t length = reference_length(trial, ranks, role);
	char block[BLOCK_BYTES];
	struct reference ref;

	reference_init(&ref, trial, ranks, rank, role);
	for (size_t first = 0; first < length; first += BLOCK_ELEMENTS) {
		size_t count = WEFT_MIN(length - first, BLOCK_ELEMENTS);
		const char *got = buffer + first * ref.size;

		make_block(&ref, first, count, block);
		if (memcmp(got, block, count * ref.size) != 0)
			compare_as_numbers(&ref, first, count, got, block);
	}
}
