/*
 * The parts of runtime.c where CUDA's runtime differs from HIP's in more than the prefix of a name.
 */
#include <nvtx3/nvToolsExt.h>

#include "device/driver.h"
#include "device/nvml.h"

#define GPU_HOST_REGISTER_FLAGS (cudaHostRegisterPortable | cudaHostRegisterMapped)

static void start_nvtx(void)
{
	nvtxInitialize(NULL);
}

static cudaError_t gpu_describe(int device, struct weft_gpu_info *info)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int major = 0, minor = 0, memory_khz = 0, memory_bits = 0;

	/* Otherwise the first ranges of two threads would race to initialize NVTX. */
	pthread_once(&once, start_nvtx);

	cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
	cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device);
	snprintf(info->name, sizeof(info->name), "sm_%d%d", major, minor);
	cudaDeviceGetAttribute(&memory_khz, cudaDevAttrMemoryClockRate, device);
	cudaDeviceGetAttribute(&memory_bits, cudaDevAttrGlobalMemoryBusWidth, device);
	info->memory_gb_per_s = memory_khz / 1000 * memory_bits / 4000; /* on both edges */
	info->needs_flush = major < 9;
	info->can_overlap = major >= 9;
	info->can_wait_value =
		weft_driver_supports(device, CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS);
	info->has_external_events = true;
	info->link_access = WEFT_PEER_ACCESS_WHOLE_LINES;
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
		out->multicast = weft_driver_supports(out->device, WEFT_MULTICAST_SUPPORTED);
		out->fabric = weft_driver_supports(out->device, WEFT_FABRIC_HANDLES_SUPPORTED);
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

static int gpu_wait_value(void *stream, uint64_t *gpu_address, uint64_t value)
{
	return TRY_DRIVER(StreamWaitValue64, stream, (uintptr_t)gpu_address, value,
			  CU_STREAM_WAIT_VALUE_GEQ);
}

/* Before CUDA 12.3 the event can only be recorded ahead of the kernel, which is what NCCL does. */
static cudaError_t add_begun_event(cudaLaunchConfig_t *config, cudaEvent_t event)
{
#if CUDART_VERSION >= 12030
	int driver = 0;

	if (!cudaDriverGetVersion(&driver) && driver >= 12030) {
		config->attrs[config->numAttrs++] =
			(cudaLaunchAttribute){ .id = cudaLaunchAttributeLaunchCompletionEvent,
					       .val.launchCompletionEvent.event = event };
		return cudaSuccess;
	}
#endif
	return cudaEventRecordWithFlags(event, config->stream, 0);
}

static cudaError_t gpu_launch(const void *kernel, dim3 grid, dim3 block,
			      const struct weft_kernel_call *call)
{
	cudaLaunchAttribute attributes[2];
	cudaLaunchConfig_t config = { grid, block, 0, call->stream, attributes, 0 };
	cudaError_t error =
		call->begun_event ? add_begun_event(&config, call->begun_event) : cudaSuccess;

	if (call->overlaps)
		attributes[config.numAttrs++] = (cudaLaunchAttribute){
			.id = cudaLaunchAttributeProgrammaticStreamSerialization,
			.val.programmaticStreamSerializationAllowed = 1
		};
	return error ? error : cudaLaunchKernelExC(&config, kernel, (void *[]){ call->arguments });
}

static cudaError_t gpu_record(cudaEvent_t event, cudaStream_t stream, bool external)
{
	return cudaEventRecordWithFlags(event, stream, external ? cudaEventRecordExternal : 0);
}

static cudaError_t gpu_wait(cudaStream_t stream, cudaEvent_t event, bool external)
{
	return cudaStreamWaitEvent(stream, event, external ? cudaEventWaitExternal : 0);
}

static cudaError_t gpu_instantiate(cudaGraphExec_t *executable, cudaGraph_t graph)
{
	return cudaGraphInstantiate(executable, graph, 0);
}

static void gpu_push(const char *name)
{
	nvtxRangePushA(name);
}

static void gpu_pop(void)
{
	nvtxRangePop();
}
