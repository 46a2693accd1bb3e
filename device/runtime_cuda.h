/*
 * The parts of runtime.c where CUDA's runtime differs from HIP's in more than the prefix of a name.
 */
#include <cuda_runtime_api.h>
#include <nvtx3/nvToolsExt.h>

#include "device/nvml.h"

#define GPU(name) cuda##name
#define GPU_PREFIX "cuda"
#define GPU_EXITING cudaErrorCudartUnloading
#define GPU_HOST_REGISTER_FLAGS (cudaHostRegisterPortable | cudaHostRegisterMapped)

/* The driver's attributes, which older toolkits do not name. */
#define FABRIC_HANDLES_SUPPORTED 128
#define MULTICAST_SUPPORTED 132

typedef enum cudaStreamCaptureMode gpu_capture_mode;

static void start_nvtx(void)
{
	nvtxInitialize(NULL);
}

static cudaError_t gpu_describe(int device, struct weft_gpu_info *info)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int major = 0, minor = 0;

	/* Otherwise the first ranges of two threads would race to initialize NVTX. */
	pthread_once(&once, start_nvtx);

	cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
	cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device);
	snprintf(info->name, sizeof(info->name), "sm_%d%d", major, minor);
	info->needs_flush = major < 9;
	info->can_overlap = major >= 9;
	return cudaDeviceGetAttribute(&info->units, cudaDevAttrMultiProcessorCount, device);
}

/* Only NVLink has native atomics between GPUs. */
static enum weft_peer_access gpu_peer_access(int own, int other)
{
	int atomics = 0;

	if (cudaDeviceGetP2PAttribute(&atomics, cudaDevP2PAttrNativeAtomicSupported, own, other))
		return WEFT_PEER_ACCESS_BASIC;
	return atomics ? WEFT_PEER_ACCESS_WHOLE_LINES : WEFT_PEER_ACCESS_BASIC;
}

static cudaError_t gpu_allocate(void **out, size_t bytes, bool polled)
{
	(void)polled;
	return cudaMalloc(out, bytes);
}

/* Look up a call of the driver's API, for facts that the runtime's API lacks. */
static void *driver_call(const char *name)
{
	void *call = NULL;

#if CUDART_VERSION >= 12050
	cudaGetDriverEntryPointByVersion(name, &call, 12000, 0, NULL);
#else
	cudaGetDriverEntryPoint(name, &call, 0, NULL);
#endif
	return call;
}

static bool gpu_allocation_of(const void *pointer, void **base, size_t *bytes)
{
	int (*range)(void **, size_t *, const void *) = driver_call("cuMemGetAddressRange");

	return range && !range(base, bytes, pointer);
}

/* A driver that does not know the attribute does not have the feature. */
static bool supports(int device, int attribute)
{
	int (*get)(int *, int, int) = driver_call("cuDeviceGetAttribute"), value = 0;

	return get && !get(&value, attribute, device) && value;
}

static cudaError_t gpu_discover(const char *bus, struct weft_gpu_topo *out)
{
	struct weft_gpu_info info = { 0 };
	cudaError_t error = cudaSuccess;

	weft_nvml_discover(bus, out);
	if (out->device >= 0)
		error = gpu_describe(out->device, &info);
	if (out->device >= 0 && !error) {
		out->capability = (int)strtol(info.name + strlen("sm_"), NULL, 10);
		out->units = info.units;
		out->multicast = supports(out->device, MULTICAST_SUPPORTED);
		out->fabric = supports(out->device, FABRIC_HANDLES_SUPPORTED);
	}
	snprintf(out->name, sizeof(out->name), "sm_%d", out->capability);
	return error;
}

/*
 * A stream that is being captured cannot be asked for its id. It cannot be destroyed either, so its
 * address serves instead.
 */
static cudaError_t gpu_stream_state(cudaStream_t stream, struct weft_stream_state *state)
{
	enum cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
	unsigned long long capture = 0, id = (uintptr_t)stream;
#if CUDART_VERSION >= 13000
	cudaError_t error =
		cudaStreamGetCaptureInfo(stream, &status, &capture, NULL, NULL, NULL, NULL);
#else
	cudaError_t error = cudaStreamGetCaptureInfo(stream, &status, &capture, NULL, NULL, NULL);
#endif

	if (!error && !status)
		error = cudaStreamGetId(stream, &id);
	*state = (struct weft_stream_state){ id, status ? capture + 1 : 0 };
	return error;
}

static cudaError_t gpu_launch(const void *kernel, dim3 grid, dim3 block, void *arguments,
			      cudaStream_t stream, bool overlaps)
{
	cudaLaunchAttribute overlap = { .id = cudaLaunchAttributeProgrammaticStreamSerialization,
					.val.programmaticStreamSerializationAllowed = 1 };

	return cudaLaunchKernelExC(
		&(cudaLaunchConfig_t){ grid, block, 0, stream, &overlap, overlaps ? 1 : 0 }, kernel,
		&arguments);
}

static cudaError_t gpu_record(cudaEvent_t event, cudaStream_t stream, bool external)
{
	return cudaEventRecordWithFlags(event, stream, external ? cudaEventRecordExternal : 0);
}

static cudaError_t gpu_wait(cudaStream_t stream, cudaEvent_t event, bool external)
{
	return cudaStreamWaitEvent(stream, event, external ? cudaEventWaitExternal : 0);
}

static void gpu_push(const char *name)
{
	nvtxRangePushA(name);
}

static void gpu_pop(void)
{
	nvtxRangePop();
}
