/*
 * A stand-in for the calls of CUDA's driver and of HIP that gdr/ copies with, on the allocation in
 * SIM_GPU. Nothing is copied until its stream is waited for, and then back to front.
 */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define REFUSED 1
#pragma GCC diagnostic ignored "-Wmissing-prototypes"

/* If a test sets it, it is called after each word that is written to the GPU. */
void (*sim_watch)(void);

static char *pointer, *view;
static size_t bytes;
static int device, mode; /* one copy runs at a time */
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

int cuPointerGetAttribute(int *ordinal, int attribute, const void *at)
{
	find_allocation();
	*ordinal = 3;
	return attribute == 9 && view_of(at) ? 0 : REFUSED;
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

int cuStreamCreate(void **stream, unsigned flags)
{
	*stream = &pending;
	return flags == 1 ? 0 : REFUSED;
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

int hipMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width,
		     size_t count, int kind, void *stream)
{
	if (device != 3 || kind != 4 || stream != &pending || pending.count ||
	    to_pitch != from_pitch || width > to_pitch)
		return REFUSED;
	pending = (__typeof__(pending)){ to, from, to_pitch, width, count };
	return 0;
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

int cuDevicePrimaryCtxRetain(void **context, int handle)
{
	*context = &view;
	return handle == 103 ? 0 : REFUSED;
}

int cuCtxPushCurrent_v2(void *context)
{
	return context == &view && !device ? hipSetDevice(3) : REFUSED;
}

int cuCtxPopCurrent_v2(void **context)
{
	*context = &view;
	return hipSetDevice(0);
}

#define SAME(hip, cuda) extern __typeof__(cuda) hip __attribute__((alias(#cuda)))
SAME(hipPointerGetAttribute, cuPointerGetAttribute);
SAME(hipThreadExchangeStreamCaptureMode, cuThreadExchangeStreamCaptureMode);
SAME(hipStreamCreateWithFlags, cuStreamCreate);
SAME(hipStreamSynchronize, cuStreamSynchronize);
