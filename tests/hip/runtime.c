/* The calls whose answers matter, as the release VERSION gives them. stubs.cmake adds the rest. */
#include <hip/hip_runtime_api.h>
#include <stdio.h>
#include <strings.h>

#include "tests/hip/stand_in.h"

#define IS_ROCM_7 (VERSION >= 70000000)

/* NOLINTBEGIN(*-reserved-identifier): the compiler chooses these names */
void *__hipRegisterFatBinary(const void *binary);
void __hipRegisterFunction(void);
/* NOLINTEND(*-reserved-identifier) */
hipError_t hipEventRecordWithFlags(hipEvent_t event, hipStream_t stream, unsigned flags);

struct stand_in stand_in = { .visible = 2 };
static const char *const buses[] = { FIRST_BUS, SECOND_BUS };

void *__hipRegisterFatBinary(const void *binary)
{
	stand_in.binaries += binary != NULL;
	return &stand_in;
}

void __hipRegisterFunction(void)
{
	stand_in.kernels++;
}

hipError_t hipRuntimeGetVersion(int *runtimeVersion)
{
	*runtimeVersion = VERSION;
	return hipSuccess;
}

const char *hipGetErrorString(hipError_t hipError)
{
	return hipError ? "invalid argument" : "no error";
}

hipError_t hipGetDeviceCount(int *count)
{
	*count = stand_in.visible;
	return hipSuccess;
}

hipError_t hipDeviceGetPCIBusId(char *pciBusId, int len, int device)
{
	snprintf(pciBusId, (size_t)len, "%s", buses[device]);
	return hipSuccess;
}

hipError_t hipDeviceGetByPCIBusId(int *device, const char *pciBusId)
{
	*device = !strcasecmp(pciBusId, SECOND_BUS);
	return *device < stand_in.visible && !strcasecmp(pciBusId, buses[*device])
		       ? hipSuccess
		       : hipErrorInvalidValue;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t *prop, int deviceId)
{
	*prop = (hipDeviceProp_t){ .multiProcessorCount = STAND_IN_UNITS,
				   .gcnArchName = "gfx942:sramecc+:xnack-" };
	return deviceId < stand_in.visible ? hipSuccess : hipErrorInvalidDevice;
}

hipError_t hipExtGetLinkTypeAndHopCount(int device1, int device2, uint32_t *linktype,
					uint32_t *hopcount)
{
	*linktype = 4;
	*hopcount = device1 != device2;
	return hipSuccess;
}

hipError_t hipHostRegister(void *hostPtr, size_t sizeBytes, unsigned flags)
{
	stand_in.register_flags = flags;
	return hostPtr && sizeBytes && (IS_ROCM_7 || flags <= 15) ? hipSuccess
								  : hipErrorInvalidValue;
}

hipError_t hipGetDevice(int *deviceId)
{
	*deviceId = 0;
	return hipSuccess;
}

hipError_t hipMalloc(void **ptr, size_t size)
{
	stand_in.cached_bytes += size;
	*ptr = &stand_in.cached_bytes;
	return hipSuccess;
}

hipError_t hipExtMallocWithFlags(void **ptr, size_t sizeBytes, unsigned flags)
{
	stand_in.uncached_bytes += sizeBytes;
	*ptr = &stand_in.uncached_bytes;
	return flags == 3 ? hipSuccess : hipErrorInvalidValue;
}

hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags)
{
	(void)stream;
	(void)event;
	stand_in.external_waits += flags == 1;
	return flags <= IS_ROCM_7 ? hipSuccess : hipErrorInvalidValue;
}

#if IS_ROCM_7
hipError_t hipEventRecordWithFlags(hipEvent_t event, hipStream_t stream, unsigned flags)
{
	(void)stream;
	(void)event;
	stand_in.external_records += flags == 1;
	return hipSuccess;
}
#endif
