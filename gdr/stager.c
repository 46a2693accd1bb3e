/* Finding a GPU's stager, and calling its runtime from a thread on which it is not current. */
#include "gdr/stager.h"

#include <string.h>

#include "base/log.h"
#include "gdr/loaded.h"

/* CU_STREAM_CAPTURE_MODE_RELAXED, in which another thread's capture of a graph forbids no call. */
#define RELAXED_CAPTURE 2
#define OWNING_CONTEXT 1 /* CU_POINTER_ATTRIBUTE_CONTEXT */
#define DEVICE_ORDINAL 9 /* CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL */

static const struct runtime {
	const char *library;
	bool is_hip;
	const char *const *names; /* of the members of struct weft_runtime_calls, in order */
} runtimes[] = {
	{ WEFT_LIBCUDA, false,
	  (const char *const[]){ "cuPointerGetAttribute", "cuThreadExchangeStreamCaptureMode",
				 "cuStreamCreateWithPriority", "cuStreamSynchronize",
				 "cuMemHostAlloc", "cuDeviceGet", "cuDevicePrimaryCtxRetain",
				 "cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2", "cuMemcpy2DAsync_v2",
				 NULL } },
	{ WEFT_LIBHIP, true,
	  (const char *const[]){ "hipPointerGetAttribute", "hipThreadExchangeStreamCaptureMode",
				 "hipStreamCreateWithPriority", "hipStreamSynchronize",
				 "hipHostMalloc", "hipGetDevice", "hipSetDevice",
				 "hipMemcpy2DAsync", NULL } },
};

static bool look_up_calls(const struct runtime *runtime, struct weft_runtime_calls *calls)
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
		struct weft_runtime_calls calls;
		struct weft_stager *stager;
		int ordinal = -1;

		if (!look_up_calls(&runtimes[i], &calls) ||
		    calls.attribute(&ordinal, DEVICE_ORDINAL, pointer) || ordinal < 0 ||
		    ordinal >= WEFT_MAX_GPUS)
			continue;
		stager = &stagers[i][ordinal];
		pthread_mutex_lock(&lock);
		if (!stager->library)
			*stager = (struct weft_stager){
				.library = runtimes[i].library,
				.is_hip = runtimes[i].is_hip,
				.calls = calls,
				.ordinal = ordinal,
				.thread = WEFT_POOL(stager->thread, "weft-stage", 1),
				.lock = PTHREAD_MUTEX_INITIALIZER,
			};
		pthread_mutex_unlock(&lock);
		return stager;
	}
	return NULL;
}

bool weft_gdr_is_amd(const struct weft_stager *stager)
{
	return stager ? stager->is_hip
		      : weft_loaded_call(WEFT_LIBHSA, "hsa_system_get_info") != NULL;
}

bool weft_gdr_has_runtime(void)
{
	return weft_gdr_has_cuda() || weft_gdr_is_amd(NULL);
}

int weft_gdr_run(struct weft_stager *stager, struct weft_pool_job *job)
{
	return weft_pool_run(&stager->thread, job);
}

void *weft_stager_owner_of(const struct weft_stager *stager, const void *gpu)
{
	void *context = NULL;

	return stager->is_hip || stager->calls.attribute(&context, OWNING_CONTEXT, gpu) ? NULL
											: context;
}

static int enter(struct weft_stager *stager, void *context, int *previous)
{
	int device, status;

	if (stager->is_hip) {
		status = stager->calls.hip.current(previous);
		return status ? status : stager->calls.hip.set(stager->ordinal);
	}
	if (!context)
		context = stager->primary;
	if (!context) {
		status = stager->calls.cuda.device(&device, stager->ordinal);
		if (!status)
			status = stager->calls.cuda.retain(&context, device);
		if (status)
			return status;
		stager->primary = context;
	}
	return stager->calls.cuda.push(context);
}

int weft_stager_call(struct weft_stager *stager, void *context, int (*step)(void *arg), void *arg)
{
	int mode = RELAXED_CAPTURE, previous = 0, status = enter(stager, context, &previous);

	if (status)
		return status;
	stager->calls.exchange_mode(&mode);
	status = step(arg);
	stager->calls.exchange_mode(&mode);
	if (stager->is_hip)
		stager->calls.hip.set(previous);
	else
		stager->calls.cuda.pop(&context);
	return status;
}

int weft_gdr_call_on_gpu(struct weft_stager *stager, const void *gpu, int (*step)(void *arg),
			 void *arg)
{
	if (!stager)
		return step(arg);
	return weft_stager_call(stager, weft_stager_owner_of(stager, gpu), step, arg);
}
