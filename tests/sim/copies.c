/*
 * A stand-in for the calls of CUDA's driver and of HIP that gdr/ copies with, on the allocation in
 * SIM_GPU. Nothing is copied until its stream is waited for, and then back to front.
 *
 * What waits for the program was measured on an H100 under driver 580: every copy in the primary
 * context, and in any context a copy engine's work on memory that the primary context allocated.
 */
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define REFUSED 1
#pragma GCC diagnostic ignored "-Wmissing-prototypes"

/* If a test sets it, it is called after each word that is written to the GPU. */
void (*sim_watch)(void);

/* While a test sets it, the program is in cudaFree, and waits for a kernel. */
_Atomic bool sim_program_waits;

/*
 * Counts the work that would wait for a time slice beside a running kernel. As measured on an H200
 * under driver 580, that is a kernel of another context, and its writes of one row below 32 KiB.
 */
_Atomic int sim_time_slices;

static char primary, own; /* The two contexts. */
static _Thread_local void *context;
static char *pointer, *view;
static size_t bytes;
static _Thread_local int device, mode;
static struct {
	char *to;
	const char *from;
	size_t pitch, width, count;
} pending;

/* Where the CPU has that GPU memory, or NULL. */
static char *view_of(const char *at)
{
	return (uintptr_t)at - (uintptr_t)pointer < bytes ? view + (at - pointer) : NULL;
}

static void find_allocation(void)
{
	const char *gpu = getenv("SIM_GPU");
	char *rest;

	if (!view && gpu) {
		int fd = (int)strtol(gpu, &rest, 10);

		memcpy(&pointer, &(uintptr_t){ strtoull(rest, NULL, 16) }, sizeof(pointer));
		bytes = (size_t)lseek(fd, 0, SEEK_END);
		view = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	}
}

/*
 * With SIM_GPU_VMM the memory is from cuMemCreate, and so no context's. The last pages are Weft's.
 */
static void *owner_of(const char *at)
{
	if (at >= pointer + bytes - 8192)
		return &own;
	return getenv("SIM_GPU_VMM") ? NULL : &primary;
}

int cuPointerGetAttribute(void *value, int attribute, const void *at)
{
	find_allocation();
	if (attribute == 1)
		*(void **)value = owner_of(at);
	else
		*(int *)value = 3;
	return (attribute == 1 || attribute == 9) && view_of(at) ? 0 : REFUSED;
}

int cuMemHostAlloc(void **host, size_t len, unsigned flags)
{
	static char pinned[1 << 20];

	*host = pinned;
	return len > sizeof(pinned) || flags ? REFUSED : 0;
}

int cuMemAlloc_v2(void **out, size_t len)
{
	*out = pointer + bytes - len;
	return len > 8192 || getenv("SIM_GPU_FULL") ? REFUSED : 0;
}

/* It has one page to give, the allocation's last, and none with SIM_GPU_FULL. */
int hipExtMallocWithFlags(void **out, size_t len, unsigned flags)
{
	find_allocation();
	if (!view || len != 4096 || flags != 3 || getenv("SIM_GPU_FULL"))
		return REFUSED;
	*out = pointer + bytes - len;
	return 0;
}

int cuThreadExchangeStreamCaptureMode(int *next)
{
	int last = mode;

	mode = *next;
	*next = last;
	return 0;
}

int cuStreamCreateWithPriority(void **stream, unsigned flags, int priority)
{
	*stream = &pending;
	return flags == 1 && priority < 0 ? 0 : REFUSED;
}

int cuStreamSynchronize(void *stream)
{
	if (stream != &pending || mode != 2 || getenv("SIM_GPU_FAILS"))
		return REFUSED;
	while (pending.count--) {
		char *to = pending.to + pending.count * pending.pitch;
		const char *from = pending.from + pending.count * pending.pitch;

		if (view_of(from))
			memcpy(to, view_of(from), pending.width);
		for (size_t end = pending.width, at; view_of(to) && end; end = at) {
			at = (end - 1) / 8 * 8;
			memcpy(view_of(to) + at, from + at, end - at);
			if (sim_watch)
				sim_watch();
		}
	}
	pending.count = 0;
	return 0;
}

static int queue(void *to, const void *from, size_t pitch, size_t width, size_t count, void *stream)
{
	if (pending.count)
		cuStreamSynchronize(stream);
	if (device != 3 || stream != &pending || width > pitch)
		return REFUSED;
	pending = (__typeof__(pending)){ to, from, pitch, width, count };
	return 0;
}

int hipMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width,
		     size_t count, int kind, void *stream)
{
	while (sim_program_waits &&
	       (context != &own || owner_of(view_of(to) ? to : from) == &primary))
		usleep(1000);
	if (kind != 4 || pending.count || to_pitch != from_pitch)
		return REFUSED;
	sim_time_slices += context == &own && view_of(to) && count == 1 && width < 32768;
	return queue(to, from, to_pitch, width, count, stream);
}

int cuStreamWriteValue64_v2(void *stream, void *to, uint64_t value, unsigned flags)
{
	static uint64_t word;

	if (flags || pending.count || !view_of(to) || (uintptr_t)to % sizeof(word))
		return REFUSED;
	word = value;
	return queue(to, &word, sizeof(word), sizeof(word), 1, stream);
}

/* It does what the kernel of gdr/own_context.c is meant to. tests/gpu runs the real one. */
int cuLaunchKernel(void *kernel, unsigned blocks, unsigned y, unsigned z, unsigned threads,
		   unsigned ty, unsigned tz, unsigned shared, void *stream, void **params,
		   void **extra)
{
	uint32_t pitch = *(uint32_t *)params[2], width = *(uint32_t *)params[3];
	uint32_t total = *(uint32_t *)params[4], unit = *(uint32_t *)params[5];

	if (kernel != context || y * z * ty * tz != 1 || shared || extra ||
	    blocks * threads * unit < total)
		return REFUSED;
	sim_time_slices++;
	return queue(*(void **)params[0], *(void **)params[1], pitch, width, total / width, stream);
}

int cuModuleLoadData(void **module, const char *text)
{
	*module = context;
	return strstr(text, ".entry copy(") ? 0 : REFUSED;
}

int cuModuleGetFunction(void **kernel, void *module, const char *name)
{
	*kernel = module;
	return strcmp(name, "copy") ? REFUSED : 0;
}

/* By the offsets of CUDA_MEMCPY2D, in words. */
int cuMemcpy2DAsync_v2(void *const *rows, void *stream)
{
	const size_t *words = (const size_t *)rows;

	if ((int)words[2] != 4 || (int)words[9] != 4)
		return REFUSED;
	return hipMemcpy2DAsync(rows[11], words[13], rows[4], words[6], words[14], words[15], 4,
				stream);
}

int hipGetDevice(int *current)
{
	*current = device;
	return 0;
}

int hipSetDevice(int current)
{
	device = current;
	return 0;
}

int cuDeviceGet(int *handle, int ordinal)
{
	*handle = ordinal + 100;
	return 0;
}

int cuDevicePrimaryCtxRetain(void **out, int handle)
{
	*out = &primary;
	return handle == 103 ? 0 : REFUSED;
}

int cuCtxPushCurrent_v2(void *next)
{
	if (device || (next != &primary && next != &own))
		return REFUSED;
	context = next;
	return hipSetDevice(3);
}

int cuCtxPopCurrent_v2(void **popped)
{
	*popped = context;
	context = NULL;
	return hipSetDevice(0);
}

int cuCtxCreate_v2(void **out, unsigned flags, int handle)
{
	*out = &own;
	return flags > 4 || handle != 103 || getenv("SIM_GPU_FULL") ? REFUSED
								    : cuCtxPushCurrent_v2(&own);
}

int cuCtxSetLimit(int limit, size_t value)
{
	return context == &own && limit <= 2 && !value ? 0 : REFUSED;
}

#define SAME(hip, cuda) extern __typeof__(cuda) hip __attribute__((alias(#cuda)))
SAME(hipPointerGetAttribute, cuPointerGetAttribute);
SAME(hipThreadExchangeStreamCaptureMode, cuThreadExchangeStreamCaptureMode);
SAME(hipStreamCreateWithPriority, cuStreamCreateWithPriority);
SAME(hipHostMalloc, cuMemHostAlloc);
SAME(hipStreamSynchronize, cuStreamSynchronize);
