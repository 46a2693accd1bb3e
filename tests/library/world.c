#include "tests/library/world.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>

#include "reduce/reduce.h"

#define GUARD 64
#define UNTOUCHED 0x5a

void library_setup(void)
{
	setenv("NCCL_SOCKET_IFNAME", "=lo", 1);
	setenv("WEFT_DEVICE", "cpu", 1);
	setenv("NCCL_DEBUG", getenv("TEST_VERBOSE") ? "INFO" : "NONE", 0);
	setenv("NCCL_DEBUG_SUBSYS", "INIT,NET", 0);
}

const struct stage *stage;
static FILE *log_file;

const char *set_file(const char *setting, const char *text)
{
	int fd = memfd_create(setting, 0);
	char path[40];

	MUST(dprintf(fd, "%s", text) >= 0);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	setenv(setting, path, 1);
	return getenv(setting);
}

void library_setup_with_log(void)
{
	MUST((log_file = fopen(set_file("NCCL_DEBUG_FILE", ""), "r")));
	setenv("NCCL_DEBUG", "INFO", 1);
	library_setup();
}

int log_count(const char *text)
{
	char line[1024];
	int count = 0;

	clearerr(log_file);
	while (fgets(line, sizeof(line), log_file))
		count += !!strstr(line, text);
	return count;
}

size_t log_gathered(void)
{
	char line[1024], *at;
	size_t bytes = 0;

	clearerr(log_file);
	while (fgets(line, sizeof(line), log_file))
		if ((at = strstr(line, "GPU gathered ")))
			bytes += strtoull(at + strlen("GPU gathered "), NULL, 10);
	return bytes;
}

struct moved log_moved(void)
{
	struct moved moved = { 0 };
	char line[1024], *at;

	clearerr(log_file);
	while (fgets(line, sizeof(line), log_file)) {
		if (!(at = strstr(line, " moved ")) || !strstr(at, " in place"))
			continue;
		moved.copied += strtoull(at + strlen(" moved "), &at, 10);
		moved.in_place += strtoull(strstr(at, " and ") + strlen(" and "), NULL, 10);
	}
	return moved;
}

/* A rank reads the settings when it is queued. */
void world_open(struct world *world, int ranks, enum layout layout)
{
	ncclUniqueId id;

	world->ranks = ranks;
	OK_OR_WHY(ncclGetUniqueId(&id));
	OK_OR_WHY(ncclGroupStart());
	for (int rank = 0; rank < ranks; rank++) {
		const int hosts[] = { 0, rank, rank % ((ranks + 1) / 2), rank / 3 };
		char host[16];

		snprintf(host, sizeof(host), "host%d", hosts[layout]);
		setenv("NCCL_HOSTID", host, 1);
		OK_OR_WHY(ncclCommInitRank(&world->comms[rank], ranks, id, rank));
	}
	OK_OR_WHY(ncclGroupEnd());
}

void world_close(struct world *world)
{
	for (int rank = 0; rank < world->ranks; rank++)
		OK_OR_WHY(ncclCommDestroy(world->comms[rank]));
}

struct member {
	struct world *world;
	void (*body)(struct world *world, int rank);
	int rank;
	pthread_t thread;
};

static void *run_member(void *arg)
{
	struct member *member = arg;

	member->body(member->world, member->rank);
	return NULL;
}

void each_rank(struct world *world, void (*body)(struct world *world, int rank))
{
	struct member members[MOST_RANKS];
	int ranks = world->ranks;

	for (int rank = 0; rank < ranks; rank++) {
		members[rank] = (struct member){ world, body, rank, 0 };
		MUST(!pthread_create(&members[rank].thread, NULL, run_member, &members[rank]));
	}
	for (int rank = 0; rank < ranks; rank++)
		pthread_join(members[rank].thread, NULL);
}

static bool is_unsigned(const struct trial *trial)
{
	return trial->type < ncclFloat16 && trial->type % 2;
}

/*
 * Every partial result fits even an 8-bit float exactly, so the order of reducing cannot matter:
 * at each element only a few ranks, drawn anew, have a value that is not the neutral one.
 */
static int value_of(const struct trial *trial, int ranks, int rank, size_t index)
{
	uint64_t state = trial->seed + index * 977, draw = random_next(&state);
	int active = trial->op == ncclAvg && trial->type >= ncclFloat16 ? 1 : 2;
	int small = (int)((draw >> (rank % 16 * 3 + 12)) % 5) - (is_unsigned(trial) ? 0 : 2);

	if (!weft_collective_reduces(trial->collective) || trial->op == ncclMax ||
	    trial->op == ncclMin)
		return small;
	if ((int)((draw + (uint64_t)rank) % (uint64_t)ranks) >= active)
		return trial->op == ncclProd;
	return trial->op == ncclProd                ? small % 3
	       : trial->op == ncclAvg && active > 1 ? 20 * small
						    : small;
}

static double combine(const struct trial *trial, double a, double b)
{
	return trial->op == ncclProd  ? a * b
	       : trial->op == ncclMax ? WEFT_MAX(a, b)
	       : trial->op == ncclMin ? WEFT_MIN(a, b)
				      : a + b;
}

static double rounded(const struct trial *trial, double value)
{
	uint64_t element;

	weft_element_write((enum weft_type)trial->type, &element, value);
	return weft_element_read((enum weft_type)trial->type, &element);
}

static double reduced(const struct trial *trial, int ranks, size_t index)
{
	double result = 0;

	for (int rank = 0; rank < ranks; rank++) {
		double value = value_of(trial, ranks, rank, index) *
			       (trial->op == PREMULSUM ? 1 + rank % 2 : 1);

		result = rank ? combine(trial, result, value) : value;
	}
	if (trial->op != ncclAvg)
		return result;
	return rounded(trial, trial->type >= ncclFloat16 ? result * rounded(trial, 1.0 / ranks)
							 : result / ranks);
}

static size_t length_of(const struct trial *trial, int ranks, bool input)
{
	bool gathers = trial->collective == WEFT_ALL_GATHER || trial->collective == WEFT_GATHER;

	return trial->count *
	       (trial->collective == WEFT_ALL_TO_ALL ||
				(weft_count_is_per_rank(trial->collective) && gathers != input)
			? (size_t)ranks
			: 1);
}

static int bias_of(int rank, size_t index)
{
	return (int)(((size_t)rank + index) % 3);
}

void part_fill(struct part *part, const struct trial *trial, int ranks, int rank)
{
	enum weft_type type = (enum weft_type)trial->type;
	size_t size = weft_type_size(type), in = length_of(trial, ranks, true),
	       out = length_of(trial, ranks, false);
	size_t bytes = (WEFT_MAX(in, out) + trial->skew) * size + 2 * (size_t)GUARD;
	char *starts[3];

	*part = (struct part){ .bytes = bytes };

	for (int i = 0; i < 3; i++) {
		/* Each buffer by itself may be one that can be lent, or not. */
		part->allocated[i] = !stage && (trial->allocated ||
						(trial->seed >> (8 + (rank * 3 + i) % 50) & 1));
		if (part->allocated[i])
			OK_OR_WHY(ncclMemAlloc((void **)&part->memory[i], bytes));
		else
			MUST((part->memory[i] = malloc(bytes)));
		starts[i] = (char *)memset(part->memory[i], UNTOUCHED, bytes) + GUARD +
			    trial->skew * size;
	}
	part->input = starts[0] + (trial->in_place && in < out ? (size_t)rank * in * size : 0);
	part->output = starts[!trial->in_place] +
		       (trial->in_place && out < in ? (size_t)rank * out * size : 0);
	part->bias = starts[2];
	for (size_t i = 0; i < in; i++) {
		weft_element_write(type, part->input + i * size, value_of(trial, ranks, rank, i));
		if (trial->biased)
			weft_element_write(type, part->bias + i * size, bias_of(rank, i));
	}
}

static char *staged(const struct part *part, int memory, char *at)
{
	return stage ? part->copies[memory] + (at - part->memory[memory]) : at;
}

static ncclResult_t call_with(const struct part *part, const struct trial *t, ncclRedOp_t op,
			      ncclComm_t comm)
{
	char *input = staged(part, 0, part->input), *bias = staged(part, 2, part->bias);
	char *output = staged(part, !t->in_place, part->output);
	cudaStream_t stream = stage ? stage->stream_of(comm) : NULL;

	switch (t->collective) {
	case WEFT_ALL_REDUCE:
		return t->biased
			       ? ncclAllReduceWithBias(input, output, t->count, t->type, op, comm,
						       stream, bias)
			       : ncclAllReduce(input, output, t->count, t->type, op, comm, stream);
	case WEFT_BROADCAST:
		return t->in_place ? ncclBcast(output, t->count, t->type, t->root, comm, stream)
				   : ncclBroadcast(input, output, t->count, t->type, t->root, comm,
						   stream);
	case WEFT_REDUCE:
		return ncclReduce(input, output, t->count, t->type, op, t->root, comm, stream);
	case WEFT_ALL_GATHER:
		return ncclAllGather(input, output, t->count, t->type, comm, stream);
	case WEFT_REDUCE_SCATTER:
		return ncclReduceScatter(input, output, t->count, t->type, op, comm, stream);
	case WEFT_ALL_TO_ALL:
		return (t->seed % 2 ? ncclAlltoAll : ncclAllToAll)(input, output, t->count, t->type,
								   comm, stream);
	default:
		return (t->collective == WEFT_GATHER ? ncclGather : ncclScatter)(
			input, output, t->count, t->type, t->root, comm, stream);
	}
}

/* An operator and its scalar are gone before the group ends. */
ncclResult_t part_call(struct part *part, const struct trial *trial, ncclComm_t comm)
{
	ncclRedOp_t op = (ncclRedOp_t)trial->op;
	ncclResult_t result;
	uint64_t scalar;
	int rank;

	part->comm = comm;
	for (int i = 0; stage && i < 2 + trial->biased; i++)
		part->copies[i] = stage->put(part->memory[i], part->bytes);
	for (int i = 0; i < 2 && trial->registered; i++)
		OK_OR_WHY(ncclCommRegister(comm, stage ? part->copies[i] : part->memory[i],
					   part->bytes, &part->handles[i]));
	if (trial->op != PREMULSUM)
		return call_with(part, trial, op, comm);
	OK_OR_WHY(ncclCommUserRank(comm, &rank));
	weft_element_write((enum weft_type)trial->type, &scalar, 1 + rank % 2);
	OK_OR_WHY(ncclRedOpCreatePreMulSum(
		&op,
		stage && trial->seed % 2 == ncclScalarDevice ? stage->put(&scalar, sizeof(scalar))
							     : &scalar,
		trial->type, (ncclScalarResidence_t)(trial->seed % 2), comm));
	result = call_with(part, trial, op, comm);
	OK_OR_WHY(ncclRedOpDestroy(op, comm));
	return result;
}

ncclResult_t part_call_again(const struct part *part, const struct trial *trial)
{
	return call_with(part, trial, (ncclRedOp_t)trial->op, part->comm);
}

static double expected(const struct trial *trial, int ranks, int rank, size_t i)
{
	size_t count = WEFT_MAX(trial->count, 1), own = (size_t)rank * count + i % count;

	switch (trial->collective) {
	case WEFT_BROADCAST:
		return value_of(trial, ranks, trial->root, i);
	case WEFT_ALL_GATHER:
	case WEFT_GATHER:
		return value_of(trial, ranks, (int)(i / count), i % count);
	case WEFT_ALL_TO_ALL:
		return value_of(trial, ranks, (int)(i / count), own);
	case WEFT_SCATTER:
		return value_of(trial, ranks, trial->root, own);
	case WEFT_REDUCE_SCATTER:
		return reduced(trial, ranks, own);
	default:
		return trial->biased ? rounded(trial, combine(trial, reduced(trial, ranks, i),
							      bias_of(rank, i)))
				     : reduced(trial, ranks, i);
	}
}

static void check_element(const struct trial *trial, int ranks, int rank, const char *at, size_t i,
			  double wanted)
{
	enum weft_type type = (enum weft_type)trial->type;
	double got = weft_element_read(type, at + i * weft_type_size(type));
	char text[300];

	if (got == rounded(trial, wanted))
		return;
	snprintf(text, sizeof(text),
		 "%s of %zu %s, op %d, %d ranks, NCCL_ALGO=%s, NCCL_PROTO=%s, in place %d, biased "
		 "%d: rank %d has "
		 "%g at %zu, not %g",
		 weft_collective_names[trial->collective], trial->count, weft_type_names[type],
		 trial->op, ranks, getenv("NCCL_ALGO"), getenv("NCCL_PROTO"), trial->in_place,
		 trial->biased, rank, got, i, wanted);
	fail_test(text, __FILE__, __LINE__);
}

void part_check(struct part *part, const struct trial *trial, int ranks, int rank)
{
	size_t size = weft_type_size((enum weft_type)trial->type),
	       in = length_of(trial, ranks, true), out = length_of(trial, ranks, false);
	const char *start = part->memory[!trial->in_place] + GUARD + trial->skew * size;

	for (int i = 0; stage && i < 2; i++)
		stage->get(part->comm, part->memory[i], part->copies[i], part->bytes);
	if (rank != trial->root &&
	    (trial->collective == WEFT_REDUCE || trial->collective == WEFT_GATHER))
		out = 0;
	for (size_t i = 0; i < out; i++)
		check_element(trial, ranks, rank, part->output, i, expected(trial, ranks, rank, i));
	for (size_t i = 0; i < in && (!trial->in_place || !out); i++)
		check_element(trial, ranks, rank, part->input, i, value_of(trial, ranks, rank, i));
	MUST(all_bytes_are(start - GUARD, GUARD, UNTOUCHED));
	MUST(all_bytes_are(
		start + (trial->in_place ? WEFT_MAX(in, length_of(trial, ranks, false)) : out) *
				size,
		GUARD, UNTOUCHED));
	part_free(part);
}

void part_free(struct part *part)
{
	for (int i = 0; i < 2 && part->handles[i]; i++)
		OK_OR_WHY(ncclCommDeregister(part->comm, part->handles[i]));
	for (int i = 0; i < 3; i++)
		if (part->allocated[i])
			OK_OR_WHY(ncclMemFree(part->memory[i]));
		else
			free(part->memory[i]);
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

/* Counts are spread evenly over their number of bits. */
struct trial random_trial(uint64_t *random, int ranks, size_t most)
{
	struct trial trial = { .seed = random_next(random) };

	trial.collective = (enum weft_collective)(
		random_below(random, 3) ? random_below(random, WEFT_COLLECTIVES) : WEFT_ALL_REDUCE);
	trial.type = (ncclDataType_t)random_below(random, ncclNumTypes);
	trial.op = (int)random_below(random, OPERATORS);
	trial.root = (int)random_below(random, (size_t)ranks);
	trial.count = random_below(
		random, 1 + (most >> random_below(random, 64 - (size_t)__builtin_clzl(most))));
	trial.skew = random_below(random, 9);
	trial.in_place = random_below(random, 2) && trial.collective != WEFT_ALL_TO_ALL;
	trial.biased = !random_below(random, 4) && trial.collective == WEFT_ALL_REDUCE;
	return trial;
}
