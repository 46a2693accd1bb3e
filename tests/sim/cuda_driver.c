/*
 * The calls of CUDA's driver that gdr/ copies with, for the simulated GPU of gpu.h. A test loads
 * this if sockets are to reach that GPU's memory.
 *
 * On a real GPU a copy in the program's context may wait for the program's kernels, and one in
 * another context does not. Here the first kind is refused.
 */
#include <stdlib.h>

#include "tests/sim/gpu.h"

// NOLINTBEGIN(misc-unused-parameters, performance-no-int-to-ptr): the signatures are CUDA's

static char primary, own; /* The two contexts. */
static _Thread_local CUcontext current;

/* All memory is taken to be VMM's, which no context owns. */
CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr ptr)
{
	int gpu = sim_gpu_of_memory((const void *)ptr);

	if (gpu < 0)
		return CUDA_ERROR_INVALID_VALUE;
	if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT)
		*(void **)data = NULL;
	else
		*(int *)data = gpu;
	return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
	return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *phStream, unsigned flags, int priority)
{
	*phStream = (CUstream)current;
	return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream hStream)
{
	return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned Flags)
{
	*pp = malloc(bytesize);
	return *pp ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
	*device = ordinal;
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
	*pctx = (CUcontext)&primary;
	return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext ctx)
{
	current = ctx;
	return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *pctx)
{
	*pctx = current;
	current = NULL;
	return CUDA_SUCCESS;
}

/* CUDA 13's header no longer declares this version. */
#pragma GCC diagnostic ignored "-Wmissing-prototypes"
CUresult cuCtxCreate_v2(CUcontext *pctx, unsigned flags, CUdevice dev)
{
	current = *pctx = (CUcontext)&own;
	return CUDA_SUCCESS;
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value)
{
	return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
	*module = (CUmodule)&own;
	return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name)
{
	*hfunc = (CUfunction)hmod;
	return CUDA_SUCCESS;
}

/* Kernels order these copies with the program's, and TSan does not see kernels. */
__attribute__((no_sanitize("thread"))) static void copy_unseen(volatile char *to, const char *from,
							       size_t bytes)
{
	for (size_t i = 0; i < bytes; i++)
		to[i] = from[i];
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *pCopy, CUstream hStream)
{
	if (hStream != (CUstream)&own)
		return CUDA_ERROR_NOT_PERMITTED;
	for (size_t row = 0; row < pCopy->Height; row++)
		copy_unseen((char *)pCopy->dstDevice + row * pCopy->dstPitch,
			    (const char *)pCopy->srcDevice + row * pCopy->srcPitch,
			    pCopy->WidthInBytes);
	return CUDA_SUCCESS;
}

// NOLINTEND(misc-unused-parameters, performance-no-int-to-ptr)
