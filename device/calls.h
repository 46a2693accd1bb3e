/* Calling CUDA's runtime or HIP's, most of whose names differ only in their prefix. */
#ifndef WEFT_DEVICE_CALLS_H
#define WEFT_DEVICE_CALLS_H

#include "base/log.h"

#ifdef WEFT_HIP
#include <hip/hip_runtime_api.h>
#define GPU(name) hip##name
#define GPU_PREFIX "hip"
#else
#include <cuda_runtime_api.h>
#define GPU(name) cuda##name
#define GPU_PREFIX "cuda"
#endif

/* Make a call. If it fails, log that and give -ENOEXEC. */
#define TRY(name, ...) checked(GPU(name)(__VA_ARGS__), #name)

/*
 * Returns whether a call failed. It also clears the thread's last error, which the application
 * would otherwise take for its own.
 */
static inline bool failed(GPU(Error_t) error)
{
	if (error)
		(void)GPU(GetLastError)();
	return error;
}

static inline int checked(GPU(Error_t) error, const char *name)
{
	return failed(error)
		       ? weft_refuse(ENOEXEC, GPU_PREFIX "%s: %s", name, GPU(GetErrorString)(error))
		       : 0;
}

#endif
