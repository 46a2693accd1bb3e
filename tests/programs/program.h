/*
 * Odd programs that NCCL runs, written from NCCL's guide, header and source. Each is a function
 * that every rank calls. It knows nothing of the library under it, which is opened by its path.
 */
#ifndef WEFT_TESTS_PROGRAMS_PROGRAM_H
#define WEFT_TESTS_PROGRAMS_PROGRAM_H

#include <cuda_runtime_api.h>
#include <stdbool.h>

#include "collectives/nccl.h"

#define MIB ((size_t)1 << 20)
#define ARENA_BYTES (512 * MIB) /* all the buffers of one rank in one program */
#define MAX_RANKS 8
#define MAX_COMMS 8
#define MAX_STREAMS 4

enum layout {
	THREADS = 1,   /* of one process, on the first GPU */
	PROCESSES = 2, /* of one host, which are dealt over its GPUs */
	HOSTS = 4,     /* processes with host ids, over TCP; from four ranks on, two share a host */
	EVERY_LAYOUT = THREADS | PROCESSES | HOSTS
};

struct rank {
	int number, ranks, device;
	enum layout layout;
	cudaStream_t stream;
	/*
	 * Counts of floats and of calls. `large` overflows the libraries' own buffers. Processes
	 * take turns on a GPU, so that each wait for a peer takes milliseconds, and both are less
	 * there.
	 */
	size_t large;
	int many;

	/* The harness's own. */
	cudaStream_t copies, streams[MAX_STREAMS];
	char *arena;
	size_t arena_used;
	ncclComm_t comms[MAX_COMMS];
	int comm_count;
};

struct program {
	const char *name;
	void (*run)(struct rank *self);
	int ranks;
	unsigned layouts;
	const char *setting; /* NAME=value, for the environment */
	bool alone;          /* It measures free memory, so nothing else may use the GPU. */
	struct program *next;
};

#define PROGRAM(function, ...)                                                                     \
	static void function(struct rank *self);                                                   \
	__attribute__((constructor)) static void add_##function(void)                              \
	{                                                                                          \
		static struct program entry = { .name = #function, .run = function, __VA_ARGS__ }; \
		add_program(&entry);                                                               \
	}                                                                                          \
	static void function(struct rank *self)

void add_program(struct program *program);

/* job.c: ranks and their failures. The first failure ends every rank. */

#define TEXT_OF(x) #x
#define PLACE_AT(line, what) __FILE_NAME__ ":" TEXT_OF(line) ": " what
#define PLACE(what) PLACE_AT(__LINE__, what)

/* CALL() gives the result of a function of the library. NCCL() and CUDA() require success. */
#define CALL(function, ...)                                                                        \
	((__typeof__(&function))find_function(#function, PLACE(#function)))(__VA_ARGS__)
#define RETURNS(expected, function, ...) require_result(CALL(function, __VA_ARGS__), expected)
#define NCCL(function, ...) RETURNS(ncclSuccess, function, __VA_ARGS__)
#define CUDA(call) (reach(PLACE(#call)), require_cuda(call))
#define REQUIRE(condition) ((condition) ? (void)0 : (reach(PLACE(#condition)), fail("false")))

/* Record the calling rank's place, which is printed if the program fails or hangs. */
void reach(const char *place);
void *find_function(const char *name, const char *place);
void require_result(ncclResult_t result, ncclResult_t expected);
void require_cuda(cudaError_t error);
__attribute__((format(printf, 1, 2))) _Noreturn void fail(const char *format, ...);
/* Log an answer of the library in which libraries may differ. Only rank 0's is logged. */
__attribute__((format(printf, 2, 3))) void note(const struct rank *self, const char *format, ...);

void barrier(void);
/* Every rank gets the id that `root` passes. */
ncclUniqueId share_id(const struct rank *self, int root, ncclUniqueId id);
/* Delay the given rank for long enough that the others' kernels wait for it. */
void be_late(const struct rank *self, int rank);
/* Call the function on a new thread, which has made no CUDA call, and wait for it. */
void on_new_thread(void (*function)(void *arg), void *arg);

/* rank.c: a rank's streams and communicators. */

void rank_open(struct rank *self);
/* Destroy the communicators that were kept, and take back the buffers. */
void rank_reset(struct rank *self);

/* A non-blocking stream. Number 0 is self->stream. */
cudaStream_t stream_of(struct rank *self, int number);
cudaEvent_t new_event(void);
/* Make what follows on `waiter` wait for what is now on `stream`. */
void order_streams(cudaStream_t stream, cudaStream_t waiter, cudaEvent_t event);

/* The defaults, but with so few blocks that the kernels of all ranks fit on one GPU. */
ncclConfig_t shared_gpu_config(void);
ncclUniqueId new_id(const struct rank *self);
/* A communicator of all ranks, for the caller to end. NULL stands for shared_gpu_config(). */
ncclComm_t create(struct rank *self, ncclConfig_t *config);
/* Have the communicator destroyed when the program has returned on every rank. */
ncclComm_t keep(struct rank *self, ncclComm_t comm);
/* keep(create()) */
ncclComm_t join(struct rank *self, ncclConfig_t *config);
/* Wait for the success of a call on a non-blocking communicator. `result` is what it returned. */
void settle(ncclComm_t comm, ncclResult_t result);

/*
 * data.c: buffers and their checks. A seed and a rank name a sequence of floats, which are whole
 * numbers above zero, so that sums are exact. No function here waits for a program's stream unless
 * it says so, and none frees memory, which would wait for the other ranks' kernels.
 */

float *zeros(struct rank *self, size_t count);
float *sequence(struct rank *self, int seed, int rank, size_t count);
void fill(struct rank *self, float *buffer, int seed, int rank, size_t count);
void clear(struct rank *self, float *buffer, size_t count);
void copy(struct rank *self, void *to, const void *from, size_t bytes);
/* The buffer must hold the sequence from its element `first` on. */
void expect(struct rank *self, const float *buffer, int seed, int rank, size_t first, size_t count);
/* The same, for the sum of the sequences of ranks 0 to ranks - 1. */
void expect_sum(struct rank *self, const float *buffer, int seed, int ranks, size_t first,
		size_t count);
void expect_zeros(struct rank *self, const float *buffer, size_t count);

/* An all-reduce in steps. */
struct sum {
	ncclComm_t comm;
	float *in, *out;
	size_t count;
	int seed, rank, ranks;
};

struct sum sum_prepare(struct rank *self, ncclComm_t comm, int seed, size_t count);
void sum_start(const struct sum *sum, cudaStream_t stream);
/* Wait for the stream, check the result, and put other input in place for a further use. */
void sum_check(struct rank *self, struct sum *sum, cudaStream_t stream);
/* All three steps, on self->stream. */
void all_reduce(struct rank *self, ncclComm_t comm, int seed, size_t count);
/* Each rank sends to every rank, itself included, in one group. This waits and checks too. */
void exchange(struct rank *self, ncclComm_t comm, int seed, size_t count);

/* graphs.c */

struct graph {
	cudaGraph_t graph;
	cudaGraphExec_t exec;
};

void capture_begin(const struct rank *self);
struct graph capture_end(const struct rank *self);
struct graph capture_sum(const struct rank *self, const struct sum *sum);
/* NCCL's communicators cannot be destroyed before their graphs. */
void graph_destroy(struct graph graph);

#endif
