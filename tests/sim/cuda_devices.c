/* A stand-in for CUDA's GPUs and their contexts, and for finding the driver's calls. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/sim/gpu.h"

// NOLINTBEGIN(misc-unused-parameters): the signatures are CUDA's

struct CUctx_st {
	_Atomic bool exists;
};

static struct CUctx_st contexts[SIM_GPUS];
static _Thread_local CUcontext current_context;
static _Thread_local int last_device; /* which the runtime takes while there is no context */

int sim_gpu_of_device(int device)
{
	const char *visible = getenv("CUDA_VISIBLE_DEVICES");

	if (!visible)
		visible = "0,1,2";
	return device >= 0 && 2 * (size_t)device < strlen(visible)
		       ? visible[2 * (size_t)device] - '0'
		       : -1;
}

static int device_of_gpu(int gpu)
{
	for (int device = 0; device < SIM_GPUS; device++)
		if (sim_gpu_of_device(device) == gpu)
			return device;
	return -1;
}

static char link_between(int a, int b)
{
	const char *links = getenv("SIM_GPU_LINKS");

	if (a < 0 || b < 0 || a == b)
		return '-';
	return (links ? links : "nnn")[a + b - 1];
}

bool sim_gpus_reach(int a, int b)
{
	return a == b || link_between(a, b) != '-';
}

int sim_setting(const char *name, int preset)
{
	const char *text = getenv(name);

	return text ? (int)strtol(text, NULL, 10) : preset;
}

bool sim_has_vmm(void)
{
	return !getenv("SIM_NO_VMM");
}

unsigned sim_gpu_contexts(void)
{
	unsigned bits = 0;

	for (int gpu = 0; gpu < SIM_GPUS; gpu++)
		bits |= (unsigned)contexts[gpu].exists << gpu;
	return bits;
}

int sim_current_gpu(void)
{
	if (!current_context)
		cudaSetDevice(last_device);
	return (int)(current_context - contexts);
}

cudaError_t cudaGetLastError(void)
{
	return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t error)
{
	return error ? "the simulated GPU refused" : "no error";
}

CUresult cuGetErrorString(CUresult error, const char **pStr)
{
	*pStr = cudaGetErrorString((cudaError_t)error);
	return CUDA_SUCCESS;
}

cudaError_t cudaDriverGetVersion(int *driverVersion)
{
	*driverVersion = CUDART_VERSION;
	return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count)
{
	for (*count = 0; sim_gpu_of_device(*count) >= 0;)
		++*count;
	return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device)
{
	*device = current_context ? device_of_gpu((int)(current_context - contexts)) : last_device;
	return cudaSuccess;
}

/* From CUDA 12 on, this makes the context at once. */
cudaError_t cudaSetDevice(int device)
{
	int gpu = sim_gpu_of_device(device);

	if (gpu < 0)
		return cudaErrorInvalidDevice;
	last_device = device;
	current_context = &contexts[gpu];
	current_context->exists = true;
	return cudaSuccess;
}

CUresult cuCtxGetCurrent(CUcontext *pctx)
{
	*pctx = current_context;
	return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext ctx)
{
	current_context = ctx;
	return CUDA_SUCCESS;
}

cudaError_t cudaDeviceGetPCIBusId(char *pciBusId, int len, int device)
{
	snprintf(pciBusId, (size_t)len, "0000:0%d:00.0", sim_gpu_of_device(device));
	return cudaSuccess;
}

cudaError_t cudaDeviceGetByPCIBusId(int *device, const char *pciBusId)
{
	*device = pciBusId[5] == '0' ? device_of_gpu(pciBusId[6] - '0') : -1;
	return *device >= 0 ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attr, int device)
{
	*value = attr == cudaDevAttrMultiProcessorCount ? sim_setting("SIM_GPU_UNITS", 16) : 0;
	if (attr == cudaDevAttrComputeCapabilityMajor)
		*value = getenv("SIM_HOPPER") ? 9 : 8;
	return cudaSuccess;
}

/* Hopper has fabric memory (128) and multicast (132). */
CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
	if (attrib == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED ||
	    attrib == CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS ||
	    attrib == CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED ||
	    attrib == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED)
		*pi = sim_has_vmm();
	else
		*pi = getenv("SIM_HOPPER") && ((int)attrib == 128 || (int)attrib == 132);
	return CUDA_SUCCESS;
}

cudaError_t cudaDeviceCanAccessPeer(int *canAccessPeer, int device, int peerDevice)
{
	*canAccessPeer = device != peerDevice &&
			 sim_gpus_reach(sim_gpu_of_device(device), sim_gpu_of_device(peerDevice));
	return cudaSuccess;
}

/* This needs a context on both GPUs. */
cudaError_t cudaDeviceEnablePeerAccess(int peerDevice, unsigned flags)
{
	int own = sim_current_gpu(), peer = sim_gpu_of_device(peerDevice);

	if (peer < 0 || peer == own || !sim_gpus_reach(own, peer))
		return cudaErrorInvalidDevice;
	contexts[peer].exists = true;
	return cudaErrorPeerAccessAlreadyEnabled;
}

cudaError_t cudaDeviceGetP2PAttribute(int *value, enum cudaDeviceP2PAttr attr, int srcDevice,
				      int dstDevice)
{
	int from = sim_gpu_of_device(srcDevice), to = sim_gpu_of_device(dstDevice);

	if (from < 0 || to < 0 || from == to)
		return cudaErrorInvalidDevice;
	*value = link_between(from, to) == 'n';
	return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attr, const void *func)
{
	sim_current_gpu();
	*attr = (struct cudaFuncAttributes){ .ptxVersion = 80 };
	return func ? cudaSuccess : cudaErrorInvalidDeviceFunction;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode)
{
	sim_current_gpu();
	return cudaSuccess;
}

#define CALL(name) { #name, (void *)(name) }

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr,
					     unsigned cudaVersion, unsigned long long flags,
					     enum cudaDriverEntryPointQueryResult *driverStatus)
#else
cudaError_t cudaGetDriverEntryPoint(const char *symbol, void **funcPtr, unsigned long long flags,
				    enum cudaDriverEntryPointQueryResult *driverStatus)
#endif
{
	static const struct {
		const char *name;
		void *call;
	} calls[] = {
		CALL(cuCtxGetCurrent),
		CALL(cuCtxSetCurrent),
		CALL(cuDeviceGetAttribute),
		CALL(cuGetErrorString),
		CALL(cuMemAddressFree),
		CALL(cuMemAddressReserve),
		CALL(cuMemCreate),
		CALL(cuMemExportToShareableHandle),
		CALL(cuMemGetAllocationGranularity),
		CALL(cuMemImportFromShareableHandle),
		CALL(cuMemMap),
		CALL(cuMemRelease),
		CALL(cuMemRetainAllocationHandle),
		CALL(cuMemSetAccess),
		CALL(cuMemUnmap),
		CALL(cuStreamWaitValue64),
	};

	*funcPtr = NULL;
	for (size_t i = 0; i < sizeof(calls) / sizeof(*calls); i++)
		if (!strcmp(symbol, calls[i].name))
			*funcPtr = calls[i].call;
	return cudaSuccess;
}

// NOLINTEND(misc-unused-parameters)
