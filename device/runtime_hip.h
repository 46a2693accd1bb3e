/*
 * The parts of runtime.c where HIP's runtime differs from CUDA's in more than the prefix of a name.
 */
#include <hip/hip_runtime_api.h>

#define GPU(name) hip##name
#define GPU_PREFIX "hip"
#define GPU_EXITING hipErrorDeinitialized

/*
 * Ordinary memory is coherent only between kernels, so polled memory is uncached. Older releases
 * lack that, and use fine-grained memory.
 */
#ifdef hipDeviceMallocUncached
#define POLLED_MEMORY hipDeviceMallocUncached
#else
#define POLLED_MEMORY hipDeviceMallocFinegrained
#endif
#ifdef hipExtHostRegisterUncached
#define GPU_HOST_REGISTER_FLAGS                                                                    \
	(hipHostRegisterPortable | hipHostRegisterMapped | hipExtHostRegisterUncached)
#else
#define GPU_HOST_REGISTER_FLAGS (hipHostRegisterPortable | hipHostRegisterMapped)
#endif

#define XGMI 4 /* a link's type, in HSA */
#define EXTERNAL_EVENT 1

typedef hipStreamCaptureMode gpu_capture_mode;

/* These exist if the module was linked with ROCTX, or if a profiler has loaded it. */
int roctxRangePushA(const char *name) __attribute__((weak));
int roctxRangePop(void) __attribute__((weak));

/* The architecture's name has suffixes, as in gfx90a:sramecc+:xnack-, which are cut off. */
static hipError_t gpu_describe(int device, struct weft_gpu_info *info)
{
	hipDeviceProp_t properties;
	hipError_t error = hipGetDeviceProperties(&properties, device);

	if (error)
		return error;
	snprintf(info->name, sizeof(info->name), "%.*s", (int)strcspn(properties.gcnArchName, ":"),
		 properties.gcnArchName);
	info->units = properties.multiProcessorCount;
	info->needs_flush = true;
	info->has_cheap_fence =
		POLLED_MEMORY != hipDeviceMallocFinegrained && !strcmp(info->name, "gfx942");
	return hipSuccess;
}

static enum weft_peer_access gpu_peer_access(int own, int other)
{
	uint32_t type = 0, hops = 0;

	return !hipExtGetLinkTypeAndHopCount(own, other, &type, &hops) && type == XGMI && hops == 1
		       ? WEFT_PEER_ACCESS_FAST_READS
		       : WEFT_PEER_ACCESS_BASIC;
}

/*
 * HIP says nothing of GPUs that it hides. Nor does it say how many links join two GPUs, so each
 * linked pair counts as having one.
 */
static hipError_t gpu_discover(const char *bus, struct weft_gpu_topo *out)
{
	struct weft_gpu_info info = { 0 };
	int count = 0;
	hipError_t error;
	char *end;

	(void)bus;
	if (out->device < 0)
		return hipSuccess;
	error = gpu_describe(out->device, &info);
	if (!error)
		error = hipGetDeviceCount(&count);
	if (error)
		return error;
	memcpy(out->name, info.name, sizeof(out->name));
	out->capability = (int)strtol(info.name + strlen("gfx"), &end, 10);
	if (*end == 'a')
		out->capability = out->capability * 10 + 10;
	out->units = info.units;
	out->is_amd = true;
	for (int other = 0; other < count && out->link_count < WEFT_GPU_LINKS; other++) {
		struct weft_gpu_link *link = &out->links[out->link_count];

		if (other != out->device &&
		    gpu_peer_access(out->device, other) == WEFT_PEER_ACCESS_FAST_READS &&
		    !hipDeviceGetPCIBusId(link->bus, sizeof(link->bus), other)) {
			link->count = 1;
			out->link_count++;
		}
	}
	return hipPeekAtLastError();
}

static hipError_t gpu_allocate(void **out, size_t bytes, bool polled)
{
	return polled ? hipExtMallocWithFlags(out, bytes, POLLED_MEMORY) : hipMalloc(out, bytes);
}

static bool gpu_allocation_of(const void *pointer, void **base, size_t *bytes)
{
	return !hipMemGetAddressRange(base, bytes, (void *)pointer);
}

/*
 * HIP's streams have no ids. The address is safe to use, because destroying a stream waits for its
 * kernels.
 */
static hipError_t gpu_stream_state(hipStream_t stream, struct weft_stream_state *state)
{
	hipStreamCaptureStatus status = hipStreamCaptureStatusNone;
	unsigned long long capture = 0;
	hipError_t error = hipStreamGetCaptureInfo(stream, &status, &capture);

	*state = (struct weft_stream_state){ (uintptr_t)stream, status ? capture + 1 : 0 };
	return error;
}

static hipError_t gpu_launch(const void *kernel, dim3 grid, dim3 block, void *arguments,
			     hipStream_t stream, bool overlaps)
{
	(void)overlaps;
	return hipLaunchKernel(kernel, grid, block, &arguments, 0, stream);
}

/*
 * Before ROCm 6.4 a graph cannot record an outside event, so the application must order a graph's
 * replays with the communicator's calls on other streams.
 */
static hipError_t gpu_record(hipEvent_t event, hipStream_t stream, bool external)
{
#ifdef hipEventRecordExternal
	return hipEventRecordWithFlags(event, stream, external ? EXTERNAL_EVENT : 0);
#else
	return external ? hipSuccess : hipEventRecord(event, stream);
#endif
}

static hipError_t gpu_wait(hipStream_t stream, hipEvent_t event, bool external)
{
#ifdef hipEventWaitExternal
	return hipStreamWaitEvent(stream, event, external ? EXTERNAL_EVENT : 0);
#else
	return external ? hipSuccess : hipStreamWaitEvent(stream, event, 0);
#endif
}

static void gpu_push(const char *name)
{
	if (roctxRangePushA)
		roctxRangePushA(name);
}

static void gpu_pop(void)
{
	if (roctxRangePop)
		roctxRangePop();
}
