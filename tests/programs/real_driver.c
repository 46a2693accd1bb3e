/* Programs that need the driver's API, or kinds of memory that only a real GPU has. */
#include <cuda.h>
#include <dlfcn.h>
#include <unistd.h>

#include "tests/programs/program.h"

/* cuda.h turns a name into that of the function's current version, which is what is looked up. */
#define DRIVER_AS(function, ...)                                                                   \
	((__typeof__(&function))driver_function(#function, PLACE(#function)))(__VA_ARGS__)
#define DRIVER(function, ...) require_driver(DRIVER_AS(function, __VA_ARGS__))

static void *driver_function(const char *name, const char *place)
{
	void *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);

	reach(place);
	if (!function)
		fail("the driver has no such function");
	return function;
}

static void require_driver(CUresult result)
{
	if (result)
		fail("the driver's error %d", result);
}

/* Sum the first half of the buffer in place, and send the result to the peer's second half. */
static void use_buffer(struct rank *self, ncclComm_t comm, float *buffer, int seed, size_t bytes)
{
	size_t count = bytes / sizeof(float) / 2;

	fill(self, buffer, seed, self->number, 2 * count);
	NCCL(ncclAllReduce, buffer, buffer, count, ncclFloat, ncclSum, comm, self->stream);
	NCCL(ncclGroupStart);
	NCCL(ncclSend, buffer, count, ncclFloat, !self->number, comm, self->stream);
	NCCL(ncclRecv, buffer + count, count, ncclFloat, !self->number, comm, self->stream);
	NCCL(ncclGroupEnd);
	CUDA(cudaStreamSynchronize(self->stream));
	expect_sum(self, buffer, seed, 2, 0, count);
	expect_sum(self, buffer + count, seed, 2, 0, count);
}

/* Callers take the handle of such memory, to share it themselves. */
PROGRAM(mem_alloc_has_a_handle, .ranks = 2, .layouts = PROCESSES)
{
	const size_t bytes = 3 * MIB + 8;
	CUmemGenericAllocationHandle handle;
	CUmemAllocationProp kind;
	CUdeviceptr base;
	size_t size;
	void *buffer;
	int fd;

	NCCL(ncclMemAlloc, &buffer, bytes);
	DRIVER(cuMemRetainAllocationHandle, &handle, buffer);
	DRIVER(cuMemGetAllocationPropertiesFromHandle, &kind, handle);
	DRIVER(cuMemGetAddressRange, &base, &size, (CUdeviceptr)buffer);
	note(self, "%zu bytes take %zu; handle types %#x, gpuDirectRDMACapable %d", bytes, size,
	     kind.requestedHandleTypes, kind.allocFlags.gpuDirectRDMACapable);
	REQUIRE(base == (CUdeviceptr)buffer && size >= bytes);
	REQUIRE(kind.location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
		kind.location.id == self->device);
	DRIVER(cuMemExportToShareableHandle, &fd, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
	       0);
	close(fd);
	DRIVER(cuMemRelease, handle);
	use_buffer(self, join(self, NULL), buffer, 1, bytes);
	NCCL(ncclMemFree, buffer);
	NCCL(ncclMemFree, NULL);
}

/* PyTorch's expandable segments are one range of addresses over many allocations. */
PROGRAM(registered_range_of_allocations, .ranks = 2, .layouts = PROCESSES)
{
	const size_t piece = 2 * MIB, bytes = 3 * piece;
	ncclComm_t comm = join(self, NULL);
	CUmemLocation here = { .type = CU_MEM_LOCATION_TYPE_DEVICE, .id = self->device };
	CUmemAllocationProp kind = { .type = CU_MEM_ALLOCATION_TYPE_PINNED,
				     .requestedHandleTypes =
					     CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
				     .location = here };
	CUmemAccessDesc access = { here, CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
	union {
		CUdeviceptr address;
		float *buffer;
	} range;
	void *registration;

	DRIVER(cuMemAddressReserve, &range.address, bytes, 0, 0, 0);
	for (size_t at = 0; at < bytes; at += piece) {
		CUmemGenericAllocationHandle handle;

		DRIVER(cuMemCreate, &handle, piece, &kind, 0);
		DRIVER(cuMemMap, range.address + at, piece, 0, handle, 0);
		DRIVER(cuMemRelease, handle);
	}
	DRIVER(cuMemSetAccess, range.address, bytes, &access, 1);
	NCCL(ncclCommRegister, comm, range.buffer, bytes, &registration);
	use_buffer(self, comm, range.buffer, 1, bytes);
	NCCL(ncclCommDeregister, comm, registration);
	DRIVER(cuMemUnmap, range.address, bytes);
	DRIVER(cuMemAddressFree, range.address, bytes);
}

/* The guide allows any pointer that the GPU can use. */
PROGRAM(pinned_managed_and_pooled_memory, .ranks = 2, .layouts = PROCESSES | HOSTS)
{
	const size_t bytes = MIB;
	ncclComm_t comm = join(self, NULL);
	void *buffers[3];

	CUDA(cudaMallocHost(&buffers[0], bytes));
	CUDA(cudaMallocManaged(&buffers[1], bytes, cudaMemAttachGlobal));
	CUDA(cudaMallocAsync(&buffers[2], bytes, self->stream));
	CUDA(cudaStreamSynchronize(self->stream));
	for (int i = 0; i < 3; i++)
		use_buffer(self, comm, buffers[(i + self->number) % 3], i, bytes);
	CUDA(cudaFreeHost(buffers[0]));
	CUDA(cudaFree(buffers[1]));
	CUDA(cudaFreeAsync(buffers[2], self->stream));
}

static CUcontext current_context(void)
{
	CUcontext context;

	DRIVER(cuCtxGetCurrent, &context);
	return context;
}

struct turn {
	struct rank *self;
	struct sum sum;
};

/* A watchdog's questions must not give its thread a context, which would be one on GPU 0. */
static void ask_without_a_context(void *arg)
{
	struct turn *turn = arg;
	ncclResult_t state;
	int value;

	NCCL(ncclGetVersion, &value);
	NCCL(ncclCommCount, turn->sum.comm, &value);
	NCCL(ncclCommCuDevice, turn->sum.comm, &value);
	NCCL(ncclCommGetAsyncError, turn->sum.comm, &state);
	REQUIRE(!current_context());
	sum_start(&turn->sum, turn->self->stream);
	note(turn->self, "after an all-reduce, a thread that had no context has %s",
	     current_context() ? "one" : "none");
}

/* The context is pushed a second time, so that a push or a pop too many shows. */
PROGRAM(context_is_left_as_it_was, .ranks = 2, .layouts = PROCESSES)
{
	CUcontext own = current_context(), popped;
	struct turn turn = { .self = self };
	void *handle;

	DRIVER(cuCtxPushCurrent, own);
	turn.sum = sum_prepare(self, create(self, NULL), 1, 10000);
	REQUIRE(current_context() == own);
	NCCL(ncclCommRegister, turn.sum.comm, turn.sum.in, 4096, &handle);
	exchange(self, turn.sum.comm, 2, 10000);
	NCCL(ncclCommDeregister, turn.sum.comm, handle);
	REQUIRE(current_context() == own);
	on_new_thread(ask_without_a_context, &turn);
	sum_check(self, &turn.sum, self->stream);
	NCCL(ncclCommDestroy, turn.sum.comm);
	for (int i = 0; i < 2; i++) {
		DRIVER(cuCtxPopCurrent, &popped);
		REQUIRE(popped == own);
	}
	REQUIRE(!current_context());
	DRIVER(cuCtxSetCurrent, own);
}
