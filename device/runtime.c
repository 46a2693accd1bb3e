/* The operations of a GPU module, compiled once for CUDA's runtime and once for HIP's. */
#include "device/runtime.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/module.h"

#ifdef WEFT_HIP
#include "device/runtime_hip.h"
#else
#include "device/runtime_cuda.h"
#endif

#define MAX_DEVICES 128
#define TRY(name, ...) checked(GPU(name)(__VA_ARGS__), #name)

/* These are the kernels of kernel.cu. Only their addresses are used here. */
void weft_kernel_tiny(void);
void weft_kernel_one(void);
void weft_kernel_many(void);

/*
 * Returns whether a call failed. It also clears the thread's last error, which the application
 * would otherwise take for its own.
 */
static bool failed(GPU(Error_t) error)
{
	if (error)
		(void)GPU(GetLastError)();
	return error;
}

static int checked(GPU(Error_t) error, const char *name)
{
	return failed(error)
		       ? weft_refuse(ENOEXEC, GPU_PREFIX "%s: %s", name, GPU(GetErrorString)(error))
		       : 0;
}

static int current(char *why, size_t size)
{
	int count = 0, device = -1;
	GPU(Error_t) error = GPU(GetDeviceCount)(&count);

	if (!error && count)
		error = GPU(GetDevice)(&device);
	snprintf(why, size, "%s", failed(error) ? GPU(GetErrorString)(error) : "there is no GPU");
	return error ? -1 : device;
}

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

static int enter(int device, struct weft_gpu_guard *guard)
{
	gpu_capture_mode mode = GPU(StreamCaptureModeRelaxed);
	GPU(Error_t) error = GPU(GetDevice)(&guard->device);
	/*
	 * A communicator that is destroyed at exit may outlive the runtime. That is not logged,
	 * since the runtime has freed its memory.
	 */
	int err = error == GPU_EXITING ? -ENOEXEC : checked(error, "GetDevice");

	/*
	 * SetDevice is always needed: a thread that has made no call has device 0, but no context.
	 */
	guard->moved = !err && guard->device != device;
	if (!err)
		err = TRY(SetDevice, device);
	if (!err)
		err = TRY(ThreadExchangeStreamCaptureMode, &mode);
	guard->capture_mode = (int)mode;
	return err;
}

static void leave(struct weft_gpu_guard *guard)
{
	failed(GPU(ThreadExchangeStreamCaptureMode)(
		&(gpu_capture_mode){ (gpu_capture_mode)guard->capture_mode }));
	if (guard->moved)
		failed(GPU(SetDevice)(guard->device));
}

static void (*const kernels[])(void) = { weft_kernel_tiny, weft_kernel_one, weft_kernel_many };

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

/*
 * If two threads make a kernel's first launch at once, CUDA's driver may hold one back until the
 * other has ended, and ranks wait for each other. So each kernel runs once with nothing to do.
 */
static int warm_up_kernels(int device)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static struct weft_launch nothing;
	static bool done[MAX_DEVICES];
	dim3 grid = { 1, 1, 1 }, block = { WEFT_BLOCK_THREADS, 1, 1 };
	GPU(Stream_t) stream;
	int err = get_own_stream(&stream);

	if (err)
		return err;
	pthread_mutex_lock(&lock);
	for (size_t i = 0; !err && !done[device] && i < WEFT_ARRAY_SIZE(kernels); i++)
		err = checked(
			gpu_launch((const void *)kernels[i], grid, block, &nothing, stream, false),
			"LaunchKernel");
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
	return warm_up_kernels(device);
}

static enum weft_peer_access peer_access(const char *bus, bool enable)
{
	int own, other, can = 0;

	if (failed(GPU(GetDevice)(&own)) || failed(GPU(DeviceGetByPCIBusId)(&other, bus)))
		return WEFT_PEER_ACCESS_NONE;
	if (own == other)
		return WEFT_PEER_ACCESS_BASIC;
	if (failed(GPU(DeviceCanAccessPeer)(&can, own, other)) || !can)
		return WEFT_PEER_ACCESS_NONE;
	if (enable) {
		GPU(Error_t) error = GPU(DeviceEnablePeerAccess)(other, 0);

		if (failed(error) && error != GPU(ErrorPeerAccessAlreadyEnabled))
			return WEFT_PEER_ACCESS_NONE;
	}
	return gpu_peer_access(own, other);
}

static int allocate(size_t bytes, bool polled, void **out)
{
	return checked(gpu_allocate(out, bytes, polled), "Malloc");
}

static int release(void *memory)
{
	return failed(GPU(Free)(memory)) ? -ENOEXEC : 0;
}

static int upload(void *to, const void *from, size_t bytes)
{
	GPU(Stream_t) stream;
	int err = get_own_stream(&stream);

	if (!err)
		err = from ? TRY(MemcpyAsync, to, from, bytes, GPU(MemcpyHostToDevice), stream)
			   : TRY(MemsetAsync, to, 0, bytes, stream);
	return err ? err : TRY(StreamSynchronize, stream);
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

static int export_memory(void *memory, char handle[WEFT_IPC_BYTES])
{
	GPU(IpcMemHandle_t) own = { 0 };
	int err = TRY(IpcGetMemHandle, &own, memory);

	_Static_assert(sizeof(own) == WEFT_IPC_BYTES, "ranks exchange the whole handle");
	memcpy(handle, &own, sizeof(own));
	return err;
}

static bool export_buffer(const void *memory, size_t bytes, char handle[WEFT_IPC_BYTES],
			  uint64_t *offset)
{
	GPU(IpcMemHandle_t) own = { 0 };
	size_t size;
	void *base;

	if (!gpu_allocation_of(memory, &base, &size) || !weft_covers(base, size, memory, bytes) ||
	    failed(GPU(IpcGetMemHandle)(&own, base)))
		return false;
	memcpy(handle, &own, sizeof(own));
	*offset = (uintptr_t)memory - (uintptr_t)base;
	return true;
}

static int import_memory(const char handle[WEFT_IPC_BYTES], void **out)
{
	GPU(IpcMemHandle_t) theirs;

	memcpy(&theirs, handle, sizeof(theirs));
	return TRY(IpcOpenMemHandle, out, theirs, GPU(IpcMemLazyEnablePeerAccess));
}

static void close_import(void *memory)
{
	failed(GPU(IpcCloseMemHandle)(memory));
}

static int stream_create(void **stream)
{
	return TRY(StreamCreateWithFlags, (GPU(Stream_t) *)stream, GPU(StreamNonBlocking));
}

static int stream_state(void *stream, struct weft_stream_state *state)
{
	return checked(gpu_stream_state(stream, state), "StreamGetCaptureInfo");
}

static int launch(struct weft_launch *arguments, unsigned blocks, void *stream)
{
	void (*kernel)(void) = arguments->hdr.count > 1 ? weft_kernel_many : weft_kernel_one;
	dim3 grid = { blocks, 1, 1 }, block = { WEFT_BLOCK_THREADS, 1, 1 };

	if (arguments->hdr.tiny)
		kernel = weft_kernel_tiny;
	return checked(gpu_launch((const void *)kernel, grid, block, arguments, stream,
				  arguments->hdr.overlaps),
		       "LaunchKernel");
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
	GPU(Error_t) error = GPU(EventQuery)(event);

	return failed(error) && error == GPU(ErrorNotReady);
}

static const struct weft_gpu_runtime runtime = {
#ifdef WEFT_ALL_REDUCE_ONLY
	.all_reduce_only = true,
#endif
	.current = current,
	.count = count_gpus,
	.bus_id = get_bus_id,
	.discover = discover,
	.enter = enter,
	.leave = leave,
	.describe = describe,
	.peer_access = peer_access,
	.check = check,
	.allocate = allocate,
	.release = release,
	.upload = upload,
	.host_register = host_register,
	.host_unregister = host_unregister,
	.export_memory = export_memory,
	.export_buffer = export_buffer,
	.import_memory = import_memory,
	.close_import = close_import,
	.stream_create = stream_create,
	.stream_state = stream_state,
	.launch = launch,
	.event_create = event_create,
	.event_destroy = event_destroy,
	.event_record = event_record,
	.stream_wait = stream_wait,
	.event_is_pending = event_is_pending,
	.range_push = gpu_push,
	.range_pop = gpu_pop,
};

WEFT_MODULE(&runtime);
