/* A scratch page in each GPU's memory, which is the target of Weft's own writes. */
#include <pthread.h>
#include <unistd.h>

#include "gdr/loaded.h"
#include "gdr/stager.h"

/* Flags of hipExtMallocWithFlags. Older releases of ROCm lack UNCACHED. */
#define UNCACHED 3
#define FINE_GRAINED 1

static int find_or_allocate(void *out)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static void *pages[WEFT_MAX_GPUS];
	int (*get_device)(int *) = weft_loaded_call(WEFT_LIBHIP, "hipGetDevice");
	int (*allocate)(void **, size_t, unsigned) =
		weft_loaded_call(WEFT_LIBHIP, "hipExtMallocWithFlags");
	size_t bytes = (size_t)getpagesize();
	int ordinal = -1;

	if (!get_device || !allocate || get_device(&ordinal) || ordinal < 0 ||
	    ordinal >= WEFT_MAX_GPUS)
		return -1;
	pthread_mutex_lock(&lock);
	if (!pages[ordinal] && allocate(&pages[ordinal], bytes, UNCACHED) &&
	    allocate(&pages[ordinal], bytes, FINE_GRAINED))
		pages[ordinal] = NULL;
	*(void **)out = pages[ordinal];
	pthread_mutex_unlock(&lock);
	return 0;
}

void *weft_gdr_amd_scratch(struct weft_stager *stager)
{
	void *page = NULL;

	weft_gdr_call_on_gpu(stager, NULL, find_or_allocate, &page);
	return page;
}

/* CUDA aligns an allocation only to 256 bytes, so two pages are taken to get a whole one. */
static int allocate_on_cuda(void *out)
{
	int (*allocate)(char **, size_t) = weft_loaded_call(WEFT_LIBCUDA, "cuMemAlloc_v2");
	size_t bytes = (size_t)getpagesize();
	char *memory;
	int status = allocate(&memory, 2 * bytes);

	if (!status)
		*(void **)out = memory + -(uintptr_t)memory % bytes;
	return status;
}

void *weft_gdr_trial_page(struct weft_stager *stager)
{
	void *page;

	weft_gdr_isolate(stager, NULL);
	if (stager->is_hip)
		return weft_gdr_amd_scratch(stager);
	pthread_mutex_lock(&stager->lock);
	if (!stager->trial_page)
		weft_stager_call(stager, stager->own.context, allocate_on_cuda,
				 &stager->trial_page);
	page = stager->trial_page;
	pthread_mutex_unlock(&stager->lock);
	return page;
}
