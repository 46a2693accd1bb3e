/*
 * The parts of runtime.c where HIP's runtime differs from CUDA's in more than the prefix of a name.
 *
 * The runtime is the process's own, of ROCm 6.1 or later, and may be older or newer than these
 * headers. So what a release lacks is tested at run time, and a function that 6.1 lacks must be
 * declared weak. ROCm 6 renumbered hipMemoryType, so nothing may use it or hipPointerAttribute_t.
 */
#include "device/kfd.h"

#define REGISTER_UNCACHED 0x80000000u /* hipExtHostRegisterUncached, which ROCm 6 refuses */
#define GPU_HOST_REGISTER_FLAGS                                                                    \
	(hipHostRegisterPortable | hipHostRegisterMapped | (is_rocm_7() ? REGISTER_UNCACHED : 0))

#define XGMI 4 /* a link's type, in HSA */
#define EXTERNAL_EVENT 1

/* This exists from ROCm 6.4 on. */
hipError_t hipEventRecordWithFlags(hipEvent_t event, hipStream_t stream, unsigned flags)
	__attribute__((weak));

/* These exist if the loader has found ROCTX, or if a profiler has loaded it. */
int roctxRangePushA(const char *name) __attribute__((weak));
int roctxRangePop(void) __attribute__((weak));

static bool is_rocm_7(void)
{
	int version = 0;

	return !hipRuntimeGetVersion(&version) && version >= 70000000;
}

/*
 * The header names the function that fills its own layout of hipDeviceProp_t, and later runtimes
 * keep that function. The architecture's name has suffixes, as in gfx90a:sramecc+:xnack-, which are
 * cut off.
 */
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
	info->has_external_events = hipEventRecordWithFlags != NULL;
	info->link_access = WEFT_PEER_ACCESS_FAST_READS;
	info->has_cheap_fence = !strcmp(info->name, "gfx942");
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
 * Add the links of a visible GPU where there is no KFD topology, as in a sandbox. HIP does not say
 * how many links join two GPUs, so each linked pair counts as having one.
 */
static hipError_t add_visible_links(struct weft_gpu_topo *out)
{
	int count = 0;
	hipError_t error = hipGetDeviceCount(&count);

	if (error)
		return error;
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

/* HIP says nothing of the GPUs that it hides, or of links to them, so the driver is asked first. */
static hipError_t gpu_discover(const char *bus, struct weft_gpu_topo *out)
{
	bool in_kfd = weft_kfd_discover(bus, out);
	char *end;

	if (out->device >= 0) {
		struct weft_gpu_info info = { 0 };
		hipError_t error = gpu_describe(out->device, &info);

		if (error)
			return error;
		memcpy(out->name, info.name, sizeof(out->name));
		out->units = info.units;
	}
	if (!*out->name)
		return hipSuccess;
	out->is_amd = true;
	out->capability = (int)strtol(out->name + strlen("gfx"), &end, 10);
	if (*end == 'a')
		out->capability = out->capability * 10 + 10;
	return in_kfd ? hipSuccess : add_visible_links(out);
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

/* HIP cannot tell when a kernel has begun, so the event is recorded ahead of it. */
static hipError_t gpu_launch(const void *kernel, dim3 grid, dim3 block,
			     const struct weft_kernel_call *call)
{
	hipError_t error =
		call->begun_event ? hipEventRecord(call->begun_event, call->stream) : hipSuccess;

	return error ? error
		     : hipLaunchKernel(kernel, grid, block, (void *[]){ call->arguments }, 0,
				       call->stream);
}

static hipError_t gpu_record(hipEvent_t event, hipStream_t stream, bool external)
{
	return external ? hipEventRecordWithFlags(event, stream, EXTERNAL_EVENT)
			: hipEventRecord(event, stream);
}

/* A release that does not know the flag of an external wait refuses it as an invalid value. */
static hipError_t gpu_wait(hipStream_t stream, hipEvent_t event, bool external)
{
	hipError_t error = hipStreamWaitEvent(stream, event, external ? EXTERNAL_EVENT : 0);

	if (!external || error != hipErrorInvalidValue)
		return error;
	(void)hipGetLastError();
	return hipSuccess;
}

static hipError_t gpu_instantiate(hipGraphExec_t *executable, hipGraph_t graph)
{
	return hipGraphInstantiate(executable, graph, NULL, NULL, 0);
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
