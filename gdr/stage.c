/*
 * Staging: copies between GPU memory and host memory, for sockets. The GPU's copy engines make
 * them, on a stream of Weft's own, because the GPU's kernels are waiting for the bytes being
 * copied.
 */
#include <pthread.h>
#include <string.h>

#include "base/log.h"
#include "gdr/gdr.h"
#include "gdr/loaded.h"

#define NON_BLOCKING 1 /* CU_STREAM_NON_BLOCKING */
/* CU_STREAM_CAPTURE_MODE_RELAXED, in which another thread's capture of a graph forbids no call. */
#define RELAXED_CAPTURE 2
#define DEVICE_ORDINAL 9   /* CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL */
#define CUDA_UNIFIED 4     /* CU_MEMORYTYPE_UNIFIED: the pointer tells the kind of memory */
#define HIP_DEFAULT_KIND 4 /* hipMemcpyDefault */

/* An LL128 line ends with its flag. A line has 128 bytes under NCCL, and 64 under RCCL. */
#define LINE ((size_t)128)
#define HALF_LINE (LINE / 2)
#define FLAG sizeof(uint64_t)

/* A two-dimensional copy: `width` bytes from each of `count` rows that are `pitch` bytes apart. */
struct copy_2d {
	char *to;
	const char *from;
	size_t pitch, width, count;
};

/* This has the layout of CUDA_MEMCPY2D. */
struct cuda_memcpy_2d {
	struct {
		size_t x, y;
		int kind;
		const void *host, *unified, *array;
		size_t pitch;
	} from, to;
	size_t width, count;
};

/*
 * What differs between CUDA and HIP. enter() makes the stager's GPU current, and leave() undoes
 * that. enter() and copy() return the runtime's status.
 */
struct runtime_ops {
	const char *library;
	const char *const *names; /* of the members of struct runtime_calls, in order */
	int (*enter)(struct weft_stager *stager, int *previous);
	void (*leave)(const struct weft_stager *stager, int previous);
	int (*copy)(const struct weft_stager *stager, const struct copy_2d *rows);
};

struct runtime_calls {
	int (*attribute)(void *value, int attribute, const void *pointer);
	int (*exchange_mode)(int *mode);
	int (*create_stream)(void **stream, unsigned flags);
	int (*synchronize)(void *stream);
	union {
		struct {
			int (*device)(int *device, int ordinal);
			int (*retain)(void **context, int device);
			int (*push)(void *context);
			int (*pop)(void **context);
			int (*copy)(const struct cuda_memcpy_2d *rows, void *stream);
		} cuda;
		struct {
			int (*current)(int *ordinal);
			int (*set)(int ordinal);
			int (*copy)(void *to, size_t to_pitch, const void *from, size_t from_pitch,
				    size_t width, size_t count, int kind, void *stream);
		} hip;
	};
};

struct weft_stager {
	const struct runtime_ops *runtime;
	struct runtime_calls calls;
	int ordinal;
	pthread_mutex_t lock;
	void *context, *stream; /* created on first use */
};

static int cuda_enter(struct weft_stager *stager, int *previous)
{
	if (!stager->context) {
		int device, status = stager->calls.cuda.device(&device, stager->ordinal);

		if (!status)
			status = stager->calls.cuda.retain(&stager->context, device);
		if (status)
			return status;
	}
	*previous = 0; /* CUDA keeps the previous context on a stack of its own. */
	return stager->calls.cuda.push(stager->context);
}

static void cuda_leave(const struct weft_stager *stager, int previous)
{
	void *popped;

	(void)previous;
	stager->calls.cuda.pop(&popped);
}

static int cuda_copy(const struct weft_stager *stager, const struct copy_2d *rows)
{
	return stager->calls.cuda.copy(
		&(struct cuda_memcpy_2d){
			{ .kind = CUDA_UNIFIED, .unified = rows->from, .pitch = rows->pitch },
			{ .kind = CUDA_UNIFIED, .unified = rows->to, .pitch = rows->pitch },
			rows->width,
			rows->count },
		stager->stream);
}

static int hip_enter(struct weft_stager *stager, int *previous)
{
	int status = stager->calls.hip.current(previous);

	return status ? status : stager->calls.hip.set(stager->ordinal);
}

static void hip_leave(const struct weft_stager *stager, int previous)
{
	stager->calls.hip.set(previous);
}

static int hip_copy(const struct weft_stager *stager, const struct copy_2d *rows)
{
	return stager->calls.hip.copy(rows->to, rows->pitch, rows->from, rows->pitch, rows->width,
				      rows->count, HIP_DEFAULT_KIND, stager->stream);
}

static const struct runtime_ops runtimes[] = {
	{ WEFT_LIBCUDA,
	  (const char *const[]){ "cuPointerGetAttribute", "cuThreadExchangeStreamCaptureMode",
				 "cuStreamCreate", "cuStreamSynchronize", "cuDeviceGet",
				 "cuDevicePrimaryCtxRetain", "cuCtxPushCurrent_v2",
				 "cuCtxPopCurrent_v2", "cuMemcpy2DAsync_v2", NULL },
	  cuda_enter, cuda_leave, cuda_copy },
	{ WEFT_LIBHIP,
	  (const char *const[]){ "hipPointerGetAttribute", "hipThreadExchangeStreamCaptureMode",
				 "hipStreamCreateWithFlags", "hipStreamSynchronize", "hipGetDevice",
				 "hipSetDevice", "hipMemcpy2DAsync", NULL },
	  hip_enter, hip_leave, hip_copy },
};

static bool look_up_calls(const struct runtime_ops *runtime, struct runtime_calls *calls)
{
	void *found[sizeof(*calls) / sizeof(void *)] = { NULL };

	for (size_t i = 0; runtime->names[i]; i++) {
		found[i] = weft_loaded_call(runtime->library, runtime->names[i]);
		if (!found[i])
			return false;
	}
	memcpy(calls, found, sizeof(*calls));
	return true;
}

struct weft_stager *weft_gdr_stager(const void *pointer)
{
	static struct weft_stager stagers[WEFT_ARRAY_SIZE(runtimes)][WEFT_MAX_GPUS];
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(runtimes); i++) {
		struct weft_stager *stager;
		struct runtime_calls calls;
		int ordinal = -1;

		if (!look_up_calls(&runtimes[i], &calls) ||
		    calls.attribute(&ordinal, DEVICE_ORDINAL, pointer) || ordinal < 0 ||
		    ordinal >= WEFT_MAX_GPUS)
			continue;
		stager = &stagers[i][ordinal];
		pthread_mutex_lock(&lock);
		if (!stager->runtime)
			*stager = (struct weft_stager){ &runtimes[i], calls, ordinal,
							.lock = PTHREAD_MUTEX_INITIALIZER };
		pthread_mutex_unlock(&lock);
		return stager;
	}
	return NULL;
}

bool weft_gdr_is_amd(const struct weft_stager *stager)
{
	if (stager)
		return stager->runtime->enter == hip_enter;
	return weft_loaded_call(WEFT_LIBHSA, "hsa_system_get_info") != NULL;
}

static int run_on_gpu(struct weft_stager *stager, int (*step)(void *arg), void *arg)
{
	int mode = RELAXED_CAPTURE, previous, status;

	pthread_mutex_lock(&stager->lock);
	status = stager->runtime->enter(stager, &previous);
	if (!status) {
		stager->calls.exchange_mode(&mode);
		status = step(arg);
		stager->calls.exchange_mode(&mode);
		stager->runtime->leave(stager, previous);
	}
	pthread_mutex_unlock(&stager->lock);
	return status;
}

int weft_gdr_call_on_gpu(struct weft_stager *stager, int (*step)(void *arg), void *arg)
{
	return stager ? run_on_gpu(stager, step, arg) : step(arg);
}

struct copy_passes {
	struct weft_stager *stager;
	const struct copy_2d *first, *end;
};

/* Each pass is complete in memory before the next pass begins. */
static int run_passes(void *arg)
{
	const struct copy_passes *passes = arg;
	struct weft_stager *stager = passes->stager;
	int status = 0;

	if (!stager->stream)
		status = stager->calls.create_stream(&stager->stream, NON_BLOCKING);
	for (const struct copy_2d *rows = passes->first; !status && rows < passes->end; rows++) {
		if (!rows->width || !rows->count)
			continue;
		status = stager->runtime->copy(stager, rows);
		if (!status)
			status = stager->calls.synchronize(stager->stream);
	}
	return status;
}

static int copy_in_passes(struct weft_stager *stager, const struct copy_2d *passes, size_t count)
{
	int status = run_on_gpu(stager, run_passes,
				&(struct copy_passes){ stager, passes, passes + count });

	if (status)
		return weft_refuse(EFAULT, "cannot copy from %p to %p for TCP: %s gave error %d",
				   (const void *)passes->from, (void *)passes->to,
				   stager->runtime->library, status);
	return 0;
}

/* A pitch must be just under 2 GiB at most, so a long copy is made as rows of 16 MiB. */
static int copy_unordered(struct weft_stager *stager, char *to, const char *from, size_t len)
{
	const size_t row = 16 * WEFT_MIB, rest = len % row;
	const struct copy_2d passes[] = {
		{ to, from, row, row, len / row },
		{ to + (len - rest), from + (len - rest), rest, rest, 1 },
	};

	return copy_in_passes(stager, passes, WEFT_ARRAY_SIZE(passes));
}

int weft_gdr_read(struct weft_stager *stager, void *host, const void *gpu, size_t len)
{
	return copy_unordered(stager, host, gpu, len);
}

int weft_gdr_write_unordered(struct weft_stager *stager, void *gpu, const void *host, size_t len)
{
	return copy_unordered(stager, gpu, host, len);
}

/*
 * Whether a message may be LL128's. All the lines of such a message carry the same flag, which
 * counts from 1, so the flags of its first two lines are equal and not zero.
 */
static bool may_be_ll128(const char *bytes, size_t len)
{
	uint64_t first_flag, second_flag;

	if (len < 2 * LINE)
		return true;
	memcpy(&first_flag, bytes + LINE - FLAG, FLAG);
	memcpy(&second_flag, bytes + 2 * LINE - FLAG, FLAG);
	return first_flag && first_flag == second_flag;
}

/*
 * A copy engine promises no order, but keeps 8-byte words whole, which is all that LL needs. LL128
 * needs its flags to be copied last. That takes narrow rows, which are many times slower than one
 * wide row, so it is done only for what may be LL128.
 */
int weft_gdr_write(struct weft_stager *stager, void *gpu, const void *host, size_t len)
{
	const size_t halves = len / HALF_LINE, rest = len % HALF_LINE;
	const char *from = host;
	char *to = gpu;
	const struct copy_2d passes[] = {
		/* The data of each half line, and the bytes after the last half line. */
		{ to, from, HALF_LINE, HALF_LINE - FLAG, halves },
		{ to + (len - rest), from + (len - rest), rest, rest, 1 },
		/* The words that are flags under RCCL, and data under NCCL. */
		{ to + HALF_LINE - FLAG, from + HALF_LINE - FLAG, LINE, FLAG, (halves + 1) / 2 },
		/* The words that are flags under both. */
		{ to + LINE - FLAG, from + LINE - FLAG, LINE, FLAG, halves / 2 },
	};

	if (may_be_ll128(from, len))
		return copy_in_passes(stager, passes, WEFT_ARRAY_SIZE(passes));
	return copy_unordered(stager, to, from, len);
}
