/*
 * Copying GPU memory to and from the host, for sockets. The copy engines do it, on a stream of our
 * own, since the GPU's kernels are waiting for these very bytes.
 */
#include <pthread.h>
#include <string.h>

#include "base/log.h"
#include "gdr/gdr.h"
#include "gdr/loaded.h"

#define NON_BLOCKING 1    /* a stream's flag */
#define RELAXED_CAPTURE 2 /* another thread's capture of a graph then forbids us nothing */
#define DEVICE_ORDINAL 9  /* a pointer's attribute */
#define CUDA_UNIFIED 4    /* the pointer says what kind of memory it is */
#define HIP_DEFAULT_KIND 4

/* The same `width` bytes of each of so many rows. */
struct rows {
	char *to;
	const char *from;
	size_t pitch, width, count;
};

/* CUDA_MEMCPY2D */
struct cuda_rows {
	struct {
		size_t x, y;
		int kind;
		const void *host, *unified, *array;
		size_t pitch;
	} from, to;
	size_t width, count;
};

/* Calls return the runtime's status. */
struct runtime {
	const char *library;
	const char *const *names; /* of `calls`, in order */
	int (*enter)(struct weft_stager *stager, int *previous);
	void (*leave)(const struct weft_stager *stager, int previous);
	int (*copy)(const struct weft_stager *stager, const struct rows *rows);
};

struct calls {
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
			int (*copy)(const struct cuda_rows *rows, void *stream);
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
	const struct runtime *runtime;
	struct calls calls;
	int ordinal;
	pthread_mutex_t lock;
	void *context, *stream; /* made by the first copy */
};

static int cuda_enter(struct weft_stager *stager, int *previous)
{
	int status = 0;

	if (!stager->context && !(status = stager->calls.cuda.device(previous, stager->ordinal)))
		status = stager->calls.cuda.retain(&stager->context, *previous);
	return status ? status : stager->calls.cuda.push(stager->context);
}

static void cuda_leave(const struct weft_stager *stager, int previous)
{
	(void)previous;
	stager->calls.cuda.pop(&(void *){ NULL });
}

static int cuda_copy(const struct weft_stager *stager, const struct rows *rows)
{
	return stager->calls.cuda.copy(
		&(struct cuda_rows){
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

static int hip_copy(const struct weft_stager *stager, const struct rows *rows)
{
	return stager->calls.hip.copy(rows->to, rows->pitch, rows->from, rows->pitch, rows->width,
				      rows->count, HIP_DEFAULT_KIND, stager->stream);
}

static const struct runtime runtimes[] = {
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

static bool look_up(const struct runtime *runtime, struct calls *calls)
{
	void *found[sizeof(*calls) / sizeof(void *)] = { NULL };

	for (size_t i = 0; runtime->names[i]; i++)
		if (!(found[i] = weft_loaded_call(runtime->library, runtime->names[i])))
			return false;
	memcpy(calls, found, sizeof(*calls));
	return true;
}

struct weft_stager *weft_gdr_stager(const void *pointer)
{
	static struct weft_stager stagers[WEFT_ARRAY_SIZE(runtimes)][WEFT_MAX_GPUS];
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(runtimes); i++) {
		struct weft_stager *stager;
		struct calls calls;
		int ordinal = -1;

		if (!look_up(&runtimes[i], &calls) ||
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
	return stager ? stager->runtime->enter == hip_enter
		      : weft_loaded_call(WEFT_LIBHSA, "hsa_system_get_info") != NULL;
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

int weft_gdr_on_gpu(struct weft_stager *stager, int (*step)(void *arg), void *arg)
{
	return stager ? run_on_gpu(stager, step, arg) : step(arg);
}

struct passes {
	struct weft_stager *stager;
	const struct rows *first, *end;
};

/* Each pass is whole in memory before the next begins. */
static int run_passes(void *arg)
{
	const struct passes *passes = arg;
	struct weft_stager *stager = passes->stager;
	int status =
		stager->stream ? 0 : stager->calls.create_stream(&stager->stream, NON_BLOCKING);

	for (const struct rows *rows = passes->first; !status && rows < passes->end; rows++)
		if (rows->width && rows->count && !(status = stager->runtime->copy(stager, rows)))
			status = stager->calls.synchronize(stager->stream);
	return status;
}

static int copy(struct weft_stager *stager, const struct rows *passes, size_t count)
{
	int status =
		run_on_gpu(stager, run_passes, &(struct passes){ stager, passes, passes + count });

	return status ? weft_refuse(EFAULT, "cannot copy from %p to %p for TCP: %s gave error %d",
				    (const void *)passes->from, (void *)passes->to,
				    stager->runtime->library, status)
		      : 0;
}

/* A pitch has a limit, which is just under 2 GiB. */
static int copy_whole(struct weft_stager *stager, char *to, const char *from, size_t len)
{
	const size_t row = 16 * WEFT_MIB, rest = len % row;
	const struct rows passes[] = {
		{ to, from, row, row, len / row },
		{ to + (len - rest), from + (len - rest), rest, rest, 1 },
	};

	return copy(stager, passes, WEFT_ARRAY_SIZE(passes));
}

int weft_gdr_read(struct weft_stager *stager, void *host, const void *gpu, size_t len)
{
	return copy_whole(stager, host, gpu, len);
}

int weft_gdr_write_unordered(struct weft_stager *stager, void *gpu, const void *host, size_t len)
{
	return copy_whole(stager, gpu, host, len);
}

/*
 * LL128's flag is the last word of a line, which is 64 bytes under RCCL and 128 under NCCL. All the
 * lines of a message have the same, a count from 1.
 */
static bool may_be_ll128(const char *bytes, size_t len)
{
	return len < 256 || (!memcmp(bytes + 120, bytes + 248, 8) &&
			     memcmp(bytes + 120, &(uint64_t){ 0 }, 8) != 0);
}

/*
 * A copy engine keeps 8-byte words whole, which is all that LL needs, and promises no order. The
 * narrow rows that put LL128's flags last are many times slower than one wide one.
 */
int weft_gdr_write(struct weft_stager *stager, void *gpu, const void *host, size_t len)
{
	const size_t halves = len / 64, rest = len % 64;
	const char *from = host;
	char *to = gpu;
	const struct rows passes[] = {
		{ to, from, 64, 56, halves },
		{ to + (len - rest), from + (len - rest), rest, rest, 1 },
		{ to + 56, from + 56, 128, 8, (halves + 1) / 2 },
		{ to + 120, from + 120, 128, 8, halves / 2 },
	};

	return may_be_ll128(from, len) ? copy(stager, passes, WEFT_ARRAY_SIZE(passes))
				       : copy_whole(stager, to, from, len);
}
