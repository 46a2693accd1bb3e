/* The calls of CUDA's driver that its runtime lacks. The module is not linked to the driver. */
#ifndef WEFT_DEVICE_DRIVER_H
#define WEFT_DEVICE_DRIVER_H

#include <cuda.h>
#include <stdbool.h>

/* Every driver of CUDA 12 has these. */
#define WEFT_DRIVER_CALLS(X)                                                                       \
	X(CtxGetCurrent);                                                                          \
	X(CtxSetCurrent);                                                                          \
	X(DeviceGetAttribute);                                                                     \
	X(GetErrorString);                                                                         \
	X(MemAddressFree);                                                                         \
	X(MemAddressReserve);                                                                      \
	X(MemCreate);                                                                              \
	X(MemExportToShareableHandle);                                                             \
	X(MemGetAllocationGranularity);                                                            \
	X(MemImportFromShareableHandle);                                                           \
	X(MemMap);                                                                                 \
	X(MemRelease);                                                                             \
	X(MemSetAccess);                                                                           \
	X(MemUnmap);                                                                               \
	X(StreamWaitValue64)

#define WEFT_DRIVER_MEMBER(name)                                                                   \
	__typeof__(&cu##name) name /* NOLINT(bugprone-macro-parentheses)                           \
				    */

/* This is constant once weft_driver_open() has succeeded. */
extern struct weft_driver {
	WEFT_DRIVER_CALLS(WEFT_DRIVER_MEMBER);
} weft_driver;

/* Make a call. If it fails, log that and give -ENOEXEC. */
#define TRY_DRIVER(name, ...) weft_driver_check(weft_driver.name(__VA_ARGS__), #name)

/* Look the calls up, unless that has been done. It makes no context. Thread-safe. */
bool weft_driver_open(char *why, size_t size);
int weft_driver_check(CUresult result, const char *name);
/* Whether the GPU has a feature. A driver that does not know the attribute does not. */
bool weft_driver_supports(int device, int attribute);

/* Attributes that older toolkits do not name. */
#define WEFT_FABRIC_HANDLES_SUPPORTED 128
#define WEFT_MULTICAST_SUPPORTED 132

#endif
