/* A trial's buffers, and its calls to the library. */
#include "reduce/reduce.h"
#include "tests/library/reference.h"

#define GUARD_BYTES ((size_t)64) /* on each side of a buffer */
#define UNTOUCHED 0x5a           /* fills every byte that is not input */

const struct gpu_hooks *gpu_hooks;

static size_t element_size(const struct trial *trial)
{
	return weft_type_size((enum weft_type)trial->type);
}

static int memories_of(const struct trial *trial)
{
	return trial->biased ? BIAS_MEMORY + 1 : OUTPUT_MEMORY + 1;
}

static enum part_memory output_memory(const struct trial *trial)
{
	return trial->in_place ? INPUT_MEMORY : OUTPUT_MEMORY;
}

/* Returns the first byte after a memory's front guard. */
static char *start_of(const struct part *part, const struct trial *trial, enum part_memory which)
{
	return part->memory[which] + GUARD_BYTES + trial->skew * element_size(trial);
}

/* One bit of the seed decides for each buffer of each rank, so that zero-copy meets copying. */
static bool wants_nccl_memory(const struct trial *trial, int rank, int which)
{
	int bit = 8 + (rank * PART_MEMORIES + which) % 50;

	return !gpu_hooks && (trial->allocated || (trial->seed >> bit & 1));
}

void part_fill(struct part *part, const struct trial *trial, int ranks, int rank)
{
	size_t input_bytes = reference_length(trial, ranks, INPUT_BUFFER) * element_size(trial);
	size_t output_bytes = reference_length(trial, ranks, OUTPUT_BUFFER) * element_size(trial);

	*part = (struct part){ .bytes = WEFT_MAX(input_bytes, output_bytes) +
					trial->skew * element_size(trial) + 2 * GUARD_BYTES };
	for (int i = 0; i < memories_of(trial); i++) {
		part->allocated[i] = wants_nccl_memory(trial, rank, i);
		if (part->allocated[i])
			OK_OR_WHY(ncclMemAlloc((void **)&part->memory[i], part->bytes));
		else
			part->memory[i] = malloc(part->bytes);
		MUST(part->memory[i]);
		memset(part->memory[i], UNTOUCHED, part->bytes);
	}
	part->input = start_of(part, trial, INPUT_MEMORY);
	part->output = start_of(part, trial, output_memory(trial));
	/* In place, the smaller buffer is this rank's share of the larger. */
	if (trial->in_place && input_bytes < output_bytes)
		part->input += (size_t)rank * input_bytes;
	if (trial->in_place && output_bytes < input_bytes)
		part->output += (size_t)rank * output_bytes;
	reference_fill(trial, ranks, rank, INPUT_BUFFER, part->input);
	if (trial->biased) {
		part->bias = start_of(part, trial, BIAS_MEMORY);
		reference_fill(trial, ranks, rank, BIAS_BUFFER, part->bias);
	}
}

char *part_address(const struct part *part, enum part_memory which, char *on_host)
{
	return gpu_hooks ? part->gpu_copies[which] + (on_host - part->memory[which]) : on_host;
}

static ncclResult_t call_collective(const struct part *part, const struct trial *trial,
				    ncclRedOp_t op)
{
	char *input = part_address(part, INPUT_MEMORY, part->input);
	char *output = part_address(part, output_memory(trial), part->output);
	ncclComm_t comm = part->comm;
	cudaStream_t stream = gpu_hooks ? gpu_hooks->stream_of(comm) : NULL;
	ncclDataType_t type = trial->type;
	size_t count = trial->count;

	switch (trial->collective) {
	case WEFT_ALL_REDUCE:
		if (!trial->biased)
			return ncclAllReduce(input, output, count, type, op, comm, stream);
		return ncclAllReduceWithBias(input, output, count, type, op, comm, stream,
					     part_address(part, BIAS_MEMORY, part->bias));
	case WEFT_BROADCAST:
		if (trial->in_place)
			return ncclBcast(output, count, type, trial->root, comm, stream);
		return ncclBroadcast(input, output, count, type, trial->root, comm, stream);
	case WEFT_REDUCE:
		return ncclReduce(input, output, count, type, op, trial->root, comm, stream);
	case WEFT_ALL_GATHER:
		return ncclAllGather(input, output, count, type, comm, stream);
	case WEFT_REDUCE_SCATTER:
		return ncclReduceScatter(input, output, count, type, op, comm, stream);
	case WEFT_ALL_TO_ALL: /* NCCL and RCCL spell it differently */
		if (trial->seed % 2)
			return ncclAlltoAll(input, output, count, type, comm, stream);
		return ncclAllToAll(input, output, count, type, comm, stream);
	case WEFT_GATHER:
		return ncclGather(input, output, count, type, trial->root, comm, stream);
	default:
		return ncclScatter(input, output, count, type, trial->root, comm, stream);
	}
}

/* The operator and a scalar on the host are gone before the group ends, which NCCL allows. */
static ncclResult_t call_with_premulsum(const struct part *part, const struct trial *trial)
{
	ncclScalarResidence_t residence =
		trial->seed % 2 ? ncclScalarHostImmediate : ncclScalarDevice;
	uint64_t scalar = 0;
	void *scalar_address = &scalar;
	ncclResult_t result;
	ncclRedOp_t op;
	int rank;

	OK_OR_WHY(ncclCommUserRank(part->comm, &rank));
	weft_element_write((enum weft_type)trial->type, &scalar, premulsum_scalar(rank));
	if (gpu_hooks && residence == ncclScalarDevice)
		scalar_address = gpu_hooks->upload(&scalar, sizeof(scalar));
	OK_OR_WHY(
		ncclRedOpCreatePreMulSum(&op, scalar_address, trial->type, residence, part->comm));
	result = call_collective(part, trial, op);
	OK_OR_WHY(ncclRedOpDestroy(op, part->comm));
	return result;
}

ncclResult_t part_call(struct part *part, const struct trial *trial, ncclComm_t comm)
{
	part->comm = comm;
	if (gpu_hooks)
		for (int i = 0; i < memories_of(trial); i++)
			part->gpu_copies[i] = gpu_hooks->upload(part->memory[i], part->bytes);
	if (trial->registered)
		for (int i = INPUT_MEMORY; i <= OUTPUT_MEMORY; i++)
			OK_OR_WHY(ncclCommRegister(comm, part_address(part, i, part->memory[i]),
						   part->bytes, &part->registrations[i]));
	if (trial->op == PREMULSUM)
		return call_with_premulsum(part, trial);
	return call_collective(part, trial, (ncclRedOp_t)trial->op);
}

ncclResult_t part_call_again(const struct part *part, const struct trial *trial)
{
	return call_collective(part, trial, (ncclRedOp_t)trial->op);
}

void part_check(struct part *part, const struct trial *trial, int ranks, int rank)
{
	bool only_root_receives =
		trial->collective == WEFT_REDUCE || trial->collective == WEFT_GATHER;
	bool has_output = !only_root_receives || rank == trial->root;
	const char *start = start_of(part, trial, output_memory(trial));
	size_t input_length = reference_length(trial, ranks, INPUT_BUFFER);
	size_t guarded_length = reference_length(trial, ranks, OUTPUT_BUFFER);

	if (gpu_hooks)
		for (int i = INPUT_MEMORY; i <= OUTPUT_MEMORY; i++)
			gpu_hooks->download(part->comm, part->memory[i], part->gpu_copies[i],
					    part->bytes);
	if (has_output)
		reference_check(trial, ranks, rank, OUTPUT_BUFFER, part->output);
	if (!has_output || !trial->in_place)
		reference_check(trial, ranks, rank, INPUT_BUFFER, part->input);
	if (trial->in_place)
		guarded_length = WEFT_MAX(guarded_length, input_length);
	else if (!has_output)
		guarded_length = 0;
	MUST(all_bytes_are(start - GUARD_BYTES, GUARD_BYTES, UNTOUCHED));
	MUST(all_bytes_are(start + guarded_length * element_size(trial), GUARD_BYTES, UNTOUCHED));
	part_free(part);
}

void part_free(struct part *part)
{
	for (int i = INPUT_MEMORY; i <= OUTPUT_MEMORY; i++)
		if (part->registrations[i])
			OK_OR_WHY(ncclCommDeregister(part->comm, part->registrations[i]));
	for (int i = 0; i < PART_MEMORIES; i++) {
		if (part->allocated[i])
			OK_OR_WHY(ncclMemFree(part->memory[i]));
		else
			free(part->memory[i]);
	}
}

void rank_try(ncclComm_t comm, const struct trial *trial, int ranks, int rank)
{
	struct part part;

	part_fill(&part, trial, ranks, rank);
	OK_OR_WHY(part_call(&part, trial, comm));
	part_check(&part, trial, ranks, rank);
}

void world_try(struct world *world, const struct trial *trials, int count)
{
	int ranks = world->ranks;
	struct part *parts = calloc((size_t)ranks * (size_t)count, sizeof(*parts));

	MUST(parts);
	OK_OR_WHY(ncclGroupStart());
	for (int i = 0; i < ranks * count; i++) {
		part_fill(&parts[i], &trials[i / ranks], ranks, i % ranks);
		OK_OR_WHY(part_call(&parts[i], &trials[i / ranks], world->comms[i % ranks]));
	}
	OK_OR_WHY(ncclGroupEnd());
	for (int i = 0; i < ranks * count; i++)
		part_check(&parts[i], &trials[i / ranks], ranks, i % ranks);
	free(parts);
}

void trial_set_collective(struct trial *trial, enum weft_collective collective)
{
	trial->collective = collective;
	if (collective == WEFT_ALL_TO_ALL)
		trial->in_place = false;
	if (collective != WEFT_ALL_REDUCE)
		trial->biased = false;
}

/* The bound is halved a random number of times, so that every magnitude is about as likely. */
static size_t random_count(uint64_t *random, size_t max_count)
{
	size_t bits = 64 - (size_t)__builtin_clzl(max_count);
	size_t bound = max_count >> random_below(random, bits);

	return random_below(random, bound + 1);
}

/* All-reduce has the most algorithms, so it gets a third of the trials on top of its even share. */
struct trial random_trial(uint64_t *random, int ranks, size_t max_count)
{
	struct trial trial = { .seed = random_next(random) };
	enum weft_collective collective = WEFT_ALL_REDUCE;

	if (random_below(random, 3) != 0)
		collective = (enum weft_collective)random_below(random, WEFT_COLLECTIVES);
	trial.type = (ncclDataType_t)random_below(random, ncclNumTypes);
	trial.op = (int)random_below(random, OPERATORS);
	trial.root = (int)random_below(random, (size_t)ranks);
	trial.count = random_count(random, max_count);
	trial.skew = random_below(random, 9);
	trial.in_place = random_below(random, 2) != 0;
	trial.biased = random_below(random, 4) == 0;
	trial_set_collective(&trial, collective);
	return trial;
}
