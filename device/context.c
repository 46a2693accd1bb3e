/*
 * A thread that has chosen no GPU seems to CUDA's runtime to be on GPU 0, and selecting that again
 * would make a context there, which takes half a gigabyte. So under CUDA it is the driver's
 * context, which may be none, that is saved and restored.
 */
#include "device/context.h"

#include <stdio.h>

#include "device/calls.h"

#ifdef WEFT_HIP

#define GPU_EXITING hipErrorDeinitialized

typedef hipStreamCaptureMode capture_mode;

static bool has_chosen_gpu(void)
{
	return true;
}

static void save(struct weft_gpu_guard *guard)
{
	(void)guard;
}

static void restore(const struct weft_gpu_guard *guard)
{
	failed(hipSetDevice(guard->device));
}

#else

#include "device/driver.h"

#define GPU_EXITING cudaErrorCudartUnloading

typedef enum cudaStreamCaptureMode capture_mode;

static CUcontext current_context(void)
{
	CUcontext context = NULL;

	weft_driver.CtxGetCurrent(&context);
	return context;
}

static bool has_chosen_gpu(void)
{
	return current_context() != NULL;
}

static void save(struct weft_gpu_guard *guard)
{
	guard->context = current_context();
}

static void restore(const struct weft_gpu_guard *guard)
{
	if (current_context() != guard->context)
		weft_driver.CtxSetCurrent(guard->context);
}

#endif

/* Without a context the runtime gives the GPU that it entered last, which is not the program's. */
int weft_context_current(char *why, size_t size)
{
	int count = 0, device = -1;
	GPU(Error_t) error = GPU(GetDeviceCount)(&count);

	if (!error && count)
		error = GPU(GetDevice)(&device);
	snprintf(why, size, "%s", failed(error) ? GPU(GetErrorString)(error) : "there is no GPU");
	if (error || device < 0)
		return -1;
#ifndef WEFT_HIP
	if (!weft_driver_open(why, size))
		return -1;
#endif
	return has_chosen_gpu() ? device : 0;
}

int weft_context_enter(int device, struct weft_gpu_guard *guard)
{
	capture_mode mode = GPU(StreamCaptureModeRelaxed);
	GPU(Error_t) error = GPU(GetDevice)(&guard->device);
	/*
	 * A communicator that is destroyed at exit may outlive the runtime. That is not logged,
	 * since the runtime has freed its memory.
	 */
	int err = error == GPU_EXITING ? -ENOEXEC : checked(error, "GetDevice");

	if (err)
		return err;
	save(guard);
	err = TRY(SetDevice, device);
	if (!err)
		err = TRY(ThreadExchangeStreamCaptureMode, &mode);
	guard->capture_mode = (int)mode;
	return err;
}

void weft_context_leave(struct weft_gpu_guard *guard)
{
	failed(GPU(ThreadExchangeStreamCaptureMode)(
		&(capture_mode){ (capture_mode)guard->capture_mode }));
	restore(guard);
}
