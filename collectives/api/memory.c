/* NCCL's functions that allocate and register memory, so that FIFOs can use it without a copy. */
#include <unistd.h>

#include "collectives/api/handles.h"
#include "collectives/api/recorded.h"
#include "collectives/exec/exec.h"
#include "collectives/exec/gpu/executor.h"
#include "collectives/fifo/heap.h"

/* ncclMemAlloc allocates where a communicator that was made now would work. */
static int find_runtime(const struct weft_gpu_runtime **runtime, int *device)
{
	struct weft_config config;

	weft_api_open();
	weft_config_read(&config, environ);
	return weft_gpu_find(&config, runtime, device);
}

static int allocate_on_gpu(const struct weft_gpu_runtime *runtime, int device, size_t bytes,
			   void **memory)
{
	struct weft_gpu_guard guard;
	int err = runtime->enter(device, &guard);

	if (err)
		return err;
	err = runtime->allocate(bytes, WEFT_MEMORY_APPLICATION, memory);
	runtime->leave(&guard);
	return err;
}

static int allocate_memory(void **memory, size_t bytes)
{
	const struct weft_gpu_runtime *runtime;
	int device, err = find_runtime(&runtime, &device);

	if (err)
		return err;
	if (!memory)
		return weft_refuse(EINVAL, "ncclMemAlloc: the place for the pointer is NULL");
	if (!runtime)
		return weft_heap_allocate(bytes, false, memory);
	*memory = NULL;
	return bytes ? allocate_on_gpu(runtime, device, bytes, memory) : 0;
}

ncclResult_t pncclMemAlloc(void **memory, size_t bytes)
{
	return WEFT_RECORDED_MAKING(weft_api_result(allocate_memory(memory, bytes)), memory,
				    WEFT_RECORD_ALLOC, .bytes = (int64_t)bytes);
}
WEFT_ALIAS(ncclMemAlloc);

static int free_memory(void *memory)
{
	const struct weft_gpu_runtime *runtime;

	if (!memory || weft_heap_free(memory))
		return 0;
	if (find_runtime(&runtime, &(int){ 0 }) == 0 && runtime && runtime->release(memory) == 0)
		return 0;
	return weft_refuse(EINVAL, "%p is not from ncclMemAlloc, or has been freed", memory);
}

ncclResult_t pncclMemFree(void *memory)
{
	return WEFT_RECORDED(weft_api_result(free_memory(memory)), WEFT_RECORD_FREE,
			     .memory = memory);
}
WEFT_ALIAS(ncclMemFree);

static ncclResult_t register_memory(ncclComm_t handle, void *memory, size_t bytes, void **reg)
{
	struct weft_comm *comm;
	int err = weft_comm_get(handle, &comm);

	if (err)
		return weft_api_result(err);
	if (!reg || !memory)
		err = weft_refuse(EINVAL, "registering needs memory, and a place for the handle");
	else
		err = weft_exec_register(comm, memory, bytes, reg);
	weft_comm_put(comm);
	return weft_api_result(err);
}

static ncclResult_t deregister_memory(ncclComm_t handle, void *reg)
{
	struct weft_comm *comm;
	int err = weft_comm_get(handle, &comm);

	if (err)
		return weft_api_result(err);
	if (reg)
		err = weft_exec_deregister(comm, reg);
	weft_comm_put(comm);
	return weft_api_result(err);
}

ncclResult_t pncclCommRegister(ncclComm_t comm, void *memory, size_t bytes, void **handle)
{
	return WEFT_RECORDED_MAKING(register_memory(comm, memory, bytes, handle), handle,
				    WEFT_RECORD_REGISTER, .comm = comm, .memory = memory,
				    .bytes = (int64_t)bytes);
}
WEFT_ALIAS(ncclCommRegister);

ncclResult_t pncclCommDeregister(ncclComm_t comm, void *handle)
{
	return WEFT_RECORDED(deregister_memory(comm, handle), WEFT_RECORD_DEREGISTER, .comm = comm,
			     .handle = handle);
}
WEFT_ALIAS(ncclCommDeregister);
