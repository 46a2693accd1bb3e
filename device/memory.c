/*
 * The module's own list of the GPU memory that it has allocated or imported. CUDA's is VMM memory
 * wherever the driver has that. HIP's is plain memory with IPC handles, as RCCL's is.
 */
#include "device/memory.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "device/calls.h"
#include "device/context.h"

#ifdef WEFT_HIP

/* Ordinary memory is coherent only between kernels, so polled memory is uncached. */
#define UNCACHED 3 /* hipDeviceMallocUncached */
#define weft_vmm_is_supported(device) ((void)(device), false)
#define weft_vmm_allocate(allocation, kind) (-ENOEXEC)
#define weft_vmm_export(allocation, fd) (-ENOEXEC)
#define weft_vmm_import(allocation, fd) (-ENOEXEC)
#define weft_vmm_release(allocation) ((void)0)

static int allocate_plain(struct weft_allocation *allocation, enum weft_memory_kind kind)
{
	if (kind == WEFT_MEMORY_POLLED)
		return TRY(ExtMallocWithFlags, &allocation->memory, allocation->bytes, UNCACHED);
	return TRY(Malloc, &allocation->memory, allocation->bytes);
}

#else

#include "device/vmm.h"

static int allocate_plain(struct weft_allocation *allocation, enum weft_memory_kind kind)
{
	(void)kind;
	return TRY(Malloc, &allocation->memory, allocation->bytes);
}

#endif

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_allocation *allocations;

bool weft_memory_uses_vmm(int device)
{
	return weft_vmm_is_supported(device);
}

static int begin_allocation(size_t bytes, struct weft_allocation **out)
{
	int device, err = TRY(GetDevice, &device);

	if (err)
		return err;
	*out = malloc(sizeof(**out));
	if (!*out)
		return weft_fail(ENOMEM, "cannot record GPU memory");
	**out = (struct weft_allocation){ .bytes = bytes, .device = device };
	return 0;
}

/* Put the allocation on the list, or after an error free its record. */
static int end_allocation(struct weft_allocation *allocation, int err, void **out)
{
	if (err) {
		free(allocation);
		return err;
	}
	*out = allocation->memory;
	pthread_mutex_lock(&lock);
	allocation->next = allocations;
	allocations = allocation;
	pthread_mutex_unlock(&lock);
	return 0;
}

int weft_memory_allocate(size_t bytes, enum weft_memory_kind kind, void **out)
{
	struct weft_allocation *allocation;
	int err = begin_allocation(bytes, &allocation);

	if (err)
		return err;
	allocation->is_vmm = weft_vmm_is_supported(allocation->device);
	err = allocation->is_vmm ? weft_vmm_allocate(allocation, kind)
				 : allocate_plain(allocation, kind);
	return end_allocation(allocation, err, out);
}

int weft_memory_release(void *memory)
{
	struct weft_allocation **link = &allocations, *allocation;
	struct weft_gpu_guard guard;

	pthread_mutex_lock(&lock);
	while (*link && (*link)->memory != memory)
		link = &(*link)->next;
	allocation = *link;
	if (allocation)
		*link = allocation->next;
	pthread_mutex_unlock(&lock);
	if (!allocation)
		return -EINVAL;
	if (!weft_context_enter(allocation->device, &guard)) {
		if (allocation->is_vmm)
			weft_vmm_release(allocation);
		else if (allocation->is_imported)
			failed(GPU(IpcCloseMemHandle)(memory));
		else
			failed(GPU(Free)(memory));
		weft_context_leave(&guard);
	}
	free(allocation);
	return 0;
}

static bool find_own(const void *memory, size_t bytes, struct weft_allocation *out)
{
	const struct weft_allocation *allocation;

	pthread_mutex_lock(&lock);
	allocation = allocations;
	while (allocation && (allocation->is_imported ||
			      !weft_covers(allocation->memory, allocation->bytes, memory, bytes)))
		allocation = allocation->next;
	if (allocation)
		*out = *allocation;
	pthread_mutex_unlock(&lock);
	return allocation != NULL;
}

int weft_memory_export(const void *memory, size_t bytes, struct weft_gpu_handle *handle, int *fd)
{
	struct weft_allocation allocation;
	GPU(IpcMemHandle_t) ipc = { 0 };
	int err;

	_Static_assert(sizeof(ipc) == sizeof(handle->ipc), "ranks exchange the whole handle");
	if (!find_own(memory, bytes, &allocation))
		return -ENOENT;
	*handle = (struct weft_gpu_handle){ .base = allocation.memory,
					    .bytes = allocation.bytes,
					    .offset = (uintptr_t)memory -
						      (uintptr_t)allocation.memory };
	*fd = -1;
	if (allocation.is_vmm)
		return weft_vmm_export(&allocation, fd);
	err = TRY(IpcGetMemHandle, &ipc, allocation.memory);
	memcpy(handle->ipc, &ipc, sizeof(ipc));
	return err;
}

int weft_memory_import(const struct weft_gpu_handle *handle, int fd, void **out)
{
	struct weft_allocation *allocation;
	GPU(IpcMemHandle_t) ipc;
	int err = begin_allocation(handle->bytes, &allocation);

	if (err)
		return err;
	allocation->is_imported = true;
	allocation->is_vmm = fd >= 0;
	memcpy(&ipc, handle->ipc, sizeof(ipc));
	if (allocation->is_vmm)
		err = weft_vmm_import(allocation, fd);
	else if (failed(GPU(IpcOpenMemHandle)(&allocation->memory, ipc,
					      GPU(IpcMemLazyEnablePeerAccess))))
		err = -ENOEXEC;
	return end_allocation(allocation, err, out);
}
