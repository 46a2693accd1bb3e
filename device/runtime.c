/* The operations of a GPU module, compiled once for CUDA's runtime and once for HIP's. */
#include "device/runtime.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/module.h"
#include "device/calls.h"
#include "device/context.h"
#include "device/memory.h"

#ifdef WEFT_HIP
#include "device/runtime_hip.h"
#else
#include "device/runtime_cuda.h"
#endif

#define MAX_DEVICES 128

/* These are the kernels of kernel.cu. Only their addresses are used here. */
void weft_kernel_short_ll(void);
void weft_kernel_short_simple(void);
void weft_kernel_one(void);
void weft_kernel_many(void);
void weft_kernel_p2p_short(void);
void weft_kernel_p2p_few(void);
void weft_kernel_p2p_many(void);
void weft_kernel_store(void);
void weft_kernel_window(void);

static void (*const kernels[WEFT_KERNELS])(void) = {
	[WEFT_KERNEL_SHORT_LL] = weft_kernel_short_ll,
	[WEFT_KERNEL_SHORT_SIMPLE] = weft_kernel_short_simple,
	[WEFT_KERNEL_P2P_SHORT] = weft_kernel_p2p_short,
	[WEFT_KERNEL_ONE] = weft_kernel_one,
	[WEFT_KERNEL_MANY] = weft_kernel_many,
	[WEFT_KERNEL_P2P_FEW] = weft_kernel_p2p_few,
	[WEFT_KERNEL_P2P_MANY] = weft_kernel_p2p_many,
	[WEFT_KERNEL_STORE] = weft_kernel_store,
	[WEFT_KERNEL_WINDOW] = weft_kernel_window,
};

static int count_gpus(void)
{
	int count = 0;

	return failed(GPU(GetDeviceCount)(&count)) ? 0 : count;
}

static bool get_bus_id(int device, char bus[16])
{
	return !failed(GPU(DeviceGetPCIBusId)(bus, 16, device));
}

static bool discover(const char *bus, struct weft_gpu_topo *out)
{
	*out = (struct weft_gpu_topo){ 0 };
	if (failed(GPU(DeviceGetByPCIBusId)(&out->device, bus)))
		out->device = -1;
	failed(gpu_discover(bus, out));
	return out->capability;
}

/*
 * Get the module's own stream on the current GPU. The null stream would wait for every other
 * stream.
 */
static int get_own_stream(GPU(Stream_t) * stream)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static GPU(Stream_t) streams[MAX_DEVICES];
	int device, err = TRY(GetDevice, &device);

	if (err)
		return err;
	if (device >= MAX_DEVICES)
		return weft_refuse(ENOEXEC, "a process may have %d GPUs", MAX_DEVICES);
	pthread_mutex_lock(&lock);
	if (!streams[device])
		err = TRY(StreamCreateWithFlags, &streams[device], GPU(StreamNonBlocking));
	*stream = streams[device];
	pthread_mutex_unlock(&lock);
	return err;
}

static int check(void)
{
	GPU(Stream_t) stream;
	int err = get_own_stream(&stream);

	return err ? err : TRY(StreamSynchronize, stream);
}

static int synchronize(void)
{
	return checked(GPU(DeviceSynchronize)(), "DeviceSynchronize");
}

static int launch(const struct weft_kernel_call *call)
{
	dim3 grid = { call->blocks, 1, 1 }, block = { WEFT_BLOCK_THREADS, 1, 1 };

#ifndef WEFT_HIP
	if (call->threads && call->threads < block.x)
		block.x = WEFT_ROUND_UP(call->threads, WEFT_CUDA_WARP);
#endif
	return checked(gpu_launch((const void *)kernels[call->kernel], grid, block, call),
		       "LaunchKernel");
}

/*
 * If two threads make a kernel's first launch at once, CUDA's driver may hold one back until the
 * other has ended, and ranks wait for each other. So each kernel runs once with nothing to do.
 */
static int warm_up_kernels(int device)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static union {
		struct weft_launch works;
		struct weft_p2p_launch messages;
	} nothing;
	static bool done[MAX_DEVICES];
	GPU(Stream_t) stream;
	int err = get_own_stream(&stream);

	if (err)
		return err;
	pthread_mutex_lock(&lock);
	for (enum weft_kernel kernel = 0; !err && !done[device] && kernel < WEFT_KERNELS; kernel++)
		err = launch(&(struct weft_kernel_call){
			.kernel = kernel, .arguments = &nothing, .blocks = 1, .stream = stream });
	if (!err && !done[device]) {
		err = check();
		done[device] = !err;
	}
	pthread_mutex_unlock(&lock);
	return err;
}

static int describe(struct weft_gpu_info *info)
{
	struct GPU(FuncAttributes) attributes;
	int device, err = TRY(GetDevice, &device);

	*info = (struct weft_gpu_info){ 0 };
	if (!err)
		err = TRY(DeviceGetPCIBusId, info->bus, sizeof(info->bus), device);
	if (!err)
		err = checked(gpu_describe(device, info), "GetDeviceProperties");
	if (err)
		return err;
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(kernels); i++)
		if (TRY(FuncGetAttributes, &attributes, (const void *)kernels[i]))
			return weft_refuse(
				ENOEXEC,
				"Weft's kernels do not load on %s; build with it in GPU_TARGETS",
				info->name);
	/* Code that was compiled for an older GPU would not wait for the previous kernel. */
	info->can_overlap &= attributes.ptxVersion >= 90;
	info->release_waits = !weft_memory_uses_vmm(device);
	return warm_up_kernels(device);
}

/* VMM memory is mapped for each GPU by itself. Any other needs peer access to be enabled. */
static enum weft_peer_access peer_access(const char *bus, bool in_process)
{
	int own, other, can = 0;

	if (failed(GPU(GetDevice)(&own)))
		return WEFT_PEER_ACCESS_NONE;
	if (failed(GPU(DeviceGetByPCIBusId)(&other, bus)))
		return WEFT_PEER_ACCESS_UNKNOWN;
	if (own == other)
		return WEFT_PEER_ACCESS_BASIC;
	if (failed(GPU(DeviceCanAccessPeer)(&can, own, other)) || !can)
		return WEFT_PEER_ACCESS_NONE;
	if (in_process && !weft_memory_uses_vmm(own)) {
		GPU(Error_t) error = GPU(DeviceEnablePeerAccess)(other, 0);

		if (failed(error) && error != GPU(ErrorPeerAccessAlreadyEnabled))
			return WEFT_PEER_ACCESS_NONE;
	}
	return gpu_peer_access(own, other);
}

static int clear(void *to, size_t bytes)
{
	GPU(Stream_t) stream;
	int err = get_own_stream(&stream);

	return err ? err : TRY(MemsetAsync, to, 0, bytes, stream);
}

static bool is_pending(GPU(Error_t) answer)
{
	return failed(answer) && answer == GPU(ErrorNotReady);
}

static bool is_clearing(void)
{
	GPU(Stream_t) stream;

	return !get_own_stream(&stream) && is_pending(GPU(StreamQuery)(stream));
}

static int upload(void *to, const void *from, size_t bytes)
{
	GPU(Stream_t) stream;
	int err = get_own_stream(&stream);

	if (!err)
		err = from ? TRY(MemcpyAsync, to, from, bytes, GPU(MemcpyHostToDevice), stream)
			   : clear(to, bytes);
	return err ? err : TRY(StreamSynchronize, stream);
}

static int upload_on(void *stream, void *to, const void *from, size_t bytes)
{
	return TRY(MemcpyAsync, to, from, bytes, GPU(MemcpyHostToDevice), stream);
}

static int host_register(void *host, size_t bytes, void **address)
{
	int err = TRY(HostRegister, host, bytes, GPU_HOST_REGISTER_FLAGS);

	return err ? err : TRY(HostGetDevicePointer, address, host, 0);
}

static void host_unregister(void *host)
{
	failed(GPU(HostUnregister)(host));
}

static int stream_create(void **stream)
{
	return TRY(StreamCreateWithFlags, (GPU(Stream_t) *)stream, GPU(StreamNonBlocking));
}

static int stream_state(void *stream, struct weft_stream_state *state)
{
	return checked(gpu_stream_state(stream, state), "StreamGetCaptureInfo");
}

static int event_create(void **event)
{
	return TRY(EventCreateWithFlags, (GPU(Event_t) *)event, GPU(EventDisableTiming));
}

static void event_destroy(void *event)
{
	failed(GPU(EventDestroy)(event));
}

static int event_record(void *event, void *stream, bool external)
{
	return checked(gpu_record(event, stream, external), "EventRecord");
}

static int stream_wait(void *stream, void *event, bool external)
{
	return checked(gpu_wait(stream, event, external), "StreamWaitEvent");
}

static bool event_is_pending(void *event)
{
	return is_pending(GPU(EventQuery)(event));
}

static int download(void *to, const void *from, size_t bytes)
{
	GPU(Stream_t) stream;
	int err = get_own_stream(&stream);

	if (!err)
		err = TRY(MemcpyAsync, to, from, bytes, GPU(MemcpyDeviceToHost), stream);
	return err ? err : TRY(StreamSynchronize, stream);
}

static int stream_synchronize(void *stream)
{
	return TRY(StreamSynchronize, stream);
}

static int capture_begin(void *stream)
{
	return TRY(StreamBeginCapture, stream, GPU(StreamCaptureModeThreadLocal));
}

struct captured_graph {
	GPU(Graph_t) nodes;
	GPU(GraphExec_t) executable;
};

static void graph_destroy(void *graph)
{
	struct captured_graph *captured = graph;

	if (captured->executable)
		failed(GPU(GraphExecDestroy)(captured->executable));
	failed(GPU(GraphDestroy)(captured->nodes));
	free(captured);
}

static int capture_end(void *stream, void **graph)
{
	struct captured_graph *captured;
	GPU(Graph_t) nodes;
	int err = TRY(StreamEndCapture, stream, &nodes);

	if (err)
		return err;
	captured = calloc(1, sizeof(*captured));
	if (!captured) {
		failed(GPU(GraphDestroy)(nodes));
		return weft_refuse(ENOEXEC, "there is no memory for a graph");
	}
	captured->nodes = nodes;
	err = checked(gpu_instantiate(&captured->executable, nodes), "GraphInstantiate");
	if (err)
		graph_destroy(captured);
	else
		*graph = captured;
	return err;
}

static int graph_launch(void *graph, void *stream)
{
	return TRY(GraphLaunch, ((struct captured_graph *)graph)->executable, stream);
}

static const struct weft_gpu_runtime runtime = {
#ifdef WEFT_ALL_REDUCE_ONLY
	.all_reduce_only = true,
#endif
	.current = weft_context_current,
	.count = count_gpus,
	.bus_id = get_bus_id,
	.discover = discover,
	.enter = weft_context_enter,
	.leave = weft_context_leave,
	.describe = describe,
	.peer_access = peer_access,
	.check = check,
	.synchronize = synchronize,
	.allocate = weft_memory_allocate,
	.release = weft_memory_release,
	.upload = upload,
	.clear = clear,
	.is_clearing = is_clearing,
	.upload_on = upload_on,
	.host_register = host_register,
	.host_unregister = host_unregister,
	.export_memory = weft_memory_export,
	.import_memory = weft_memory_import,
	.stream_create = stream_create,
	.stream_state = stream_state,
#ifndef WEFT_HIP
	.stream_wait_value = gpu_wait_value,
#endif
	.launch = launch,
	.event_create = event_create,
	.event_destroy = event_destroy,
	.event_record = event_record,
	.stream_wait = stream_wait,
	.event_is_pending = event_is_pending,
	.range_push = gpu_push,
	.range_pop = gpu_pop,
	.download = download,
	.stream_synchronize = stream_synchronize,
	.capture_begin = capture_begin,
	.capture_end = capture_end,
	.graph_launch = graph_launch,
	.graph_destroy = graph_destroy,
};

WEFT_MODULE(&runtime);
