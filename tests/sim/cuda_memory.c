/*
 * A stand-in for CUDA's memory. Each piece of physical memory is a file, whose last page has what
 * all processes know of it. As on a real GPU, cudaFree() and cudaHostUnregister() wait for every
 * stream, and the VMM calls wait for none.
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/sim/gpu.h"

// NOLINTBEGIN(misc-unused-parameters, performance-no-int-to-ptr): the signatures are CUDA's

#define MAX_ENTRIES 4096
#define GRANULARITY ((size_t)2 << 20)
#define PAGE 4096

struct trailer {
	int gpu;
	_Atomic int ipc_imports;
};

/* A reference to physical memory. A VMM handle is the address of one. */
struct entry {
	enum {
		FREE,
		MALLOC,
		IPC_IMPORT,
		VMM_HANDLE,
		VMM_MAPPING,
		PINNED
	} kind;
	char *memory;
	size_t bytes;
	int fd;
	ino_t file;
	struct trailer *trailer;
};

/* What a cudaIpcMemHandle_t holds. */
struct ipc_handle {
	int pid, fd;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct entry entries[MAX_ENTRIES], *entries_end = entries;

static struct entry *add_entry(struct entry model)
{
	struct entry *entry = entries;

	pthread_mutex_lock(&lock);
	while (entry < entries_end && entry->kind != FREE)
		entry++;
	if (entry == entries + MAX_ENTRIES)
		abort();
	entries_end += entry == entries_end;
	*entry = model;
	pthread_mutex_unlock(&lock);
	return entry;
}

/* This takes over the descriptor. */
static struct entry *add_file(int kind, int fd, char *memory)
{
	struct entry entry = { .kind = kind, .memory = memory, .fd = fd };
	struct stat status;

	if (fstat(fd, &status) || status.st_size < PAGE)
		return NULL;
	entry.bytes = (size_t)status.st_size - PAGE;
	entry.file = status.st_ino;
	entry.trailer =
		mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)entry.bytes);
	if (kind == MALLOC || kind == IPC_IMPORT)
		entry.memory = mmap(NULL, entry.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (entry.trailer == MAP_FAILED || entry.memory == MAP_FAILED)
		abort();
	return add_entry(entry);
}

static struct entry *create_file(int kind, size_t bytes, int gpu)
{
	int fd = memfd_create("sim-gpu", MFD_CLOEXEC);
	struct entry *entry;

	if (ftruncate(fd, (off_t)((bytes + PAGE - 1) / PAGE * PAGE + PAGE)))
		return NULL;
	entry = add_file(kind, fd, NULL);
	entry->trailer->gpu = gpu;
	return entry;
}

static int copy_fd(int fd)
{
	return fcntl(fd, F_DUPFD_CLOEXEC, 0);
}

static void remove_entry(struct entry *entry)
{
	struct entry removed;

	pthread_mutex_lock(&lock);
	removed = *entry;
	entry->kind = FREE;
	pthread_mutex_unlock(&lock);
	if (removed.kind == MALLOC || removed.kind == IPC_IMPORT)
		munmap(removed.memory, removed.bytes);
	if (removed.kind != PINNED) {
		munmap(removed.trailer, PAGE);
		close(removed.fd);
	}
}

static struct entry *find(int kind, uintptr_t address)
{
	struct entry *entry = entries;

	pthread_mutex_lock(&lock);
	while (entry < entries_end &&
	       ((int)entry->kind != kind || address - (uintptr_t)entry->memory >= entry->bytes))
		entry++;
	if (entry == entries_end)
		entry = NULL;
	pthread_mutex_unlock(&lock);
	return entry;
}

int sim_gpu_of_memory(const void *address)
{
	static const int kinds[] = { MALLOC, IPC_IMPORT, VMM_MAPPING };

	for (size_t i = 0; i < sizeof(kinds) / sizeof(*kinds); i++) {
		const struct entry *entry = find(kinds[i], (uintptr_t)address);

		if (entry)
			return entry->trailer->gpu;
	}
	return -1;
}

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
	const struct entry *entry = size ? create_file(MALLOC, size, sim_current_gpu()) : NULL;

	*devPtr = entry ? entry->memory : NULL;
	return entry || !size ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFree(void *devPtr)
{
	struct entry *entry = find(MALLOC, (uintptr_t)devPtr);

	cudaDeviceSynchronize();
	if (!entry || entry->memory != devPtr)
		return devPtr ? cudaErrorInvalidValue : cudaSuccess;
	if (entry->trailer->ipc_imports && sim_has_vmm()) {
		fprintf(stderr, "simulated CUDA: cudaFree of memory that another process maps is "
				"undefined\n");
		abort();
	}
	remove_entry(entry);
	return cudaSuccess;
}

static bool is_first_of_its_file(const struct entry *entry)
{
	for (const struct entry *earlier = entries; earlier < entry; earlier++)
		if (earlier->kind != FREE && earlier->file == entry->file)
			return false;
	return true;
}

/* Only the memory to which this process has a reference counts as taken. */
cudaError_t cudaMemGetInfo(size_t *free, size_t *total)
{
	*free = *total = (size_t)1 << 36;
	pthread_mutex_lock(&lock);
	for (const struct entry *entry = entries; entry < entries_end; entry++)
		if (entry->kind != FREE && entry->kind != PINNED && is_first_of_its_file(entry))
			*free -= entry->bytes;
	pthread_mutex_unlock(&lock);
	return cudaSuccess;
}

size_t sim_gpu_pinned_bytes(void)
{
	size_t bytes = 0;

	pthread_mutex_lock(&lock);
	for (const struct entry *entry = entries; entry < entries_end; entry++)
		bytes += entry->kind == PINNED ? entry->bytes : 0;
	pthread_mutex_unlock(&lock);
	return bytes;
}

cudaError_t cudaHostRegister(void *ptr, size_t size, unsigned flags)
{
	sim_current_gpu();
	if (find(PINNED, (uintptr_t)ptr))
		return cudaErrorHostMemoryAlreadyRegistered;
	add_entry((struct entry){ .kind = PINNED, .memory = ptr, .bytes = size });
	return cudaSuccess;
}

cudaError_t cudaHostUnregister(void *ptr)
{
	struct entry *entry = find(PINNED, (uintptr_t)ptr);

	cudaDeviceSynchronize();
	if (entry)
		remove_entry(entry);
	return entry ? cudaSuccess : cudaErrorHostMemoryNotRegistered;
}

cudaError_t cudaHostGetDevicePointer(void **pDevice, void *pHost, unsigned flags)
{
	*pDevice = pHost;
	return find(PINNED, (uintptr_t)pHost) ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *devPtr)
{
	const struct entry *entry = find(MALLOC, (uintptr_t)devPtr);

	if (entry)
		memcpy(handle, &(struct ipc_handle){ getpid(), entry->fd },
		       sizeof(struct ipc_handle));
	return entry ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaIpcOpenMemHandle(void **devPtr, cudaIpcMemHandle_t handle, unsigned flags)
{
	struct ipc_handle theirs;
	struct entry *entry;
	char path[64];

	memcpy(&theirs, &handle, sizeof(theirs));
	if (theirs.pid == getpid())
		return cudaErrorDeviceUninitialized;
	snprintf(path, sizeof(path), "/proc/%d/fd/%d", theirs.pid, theirs.fd);
	entry = add_file(IPC_IMPORT, open(path, O_RDWR | O_CLOEXEC), NULL);
	if (!entry)
		return cudaErrorInvalidValue;
	if (!sim_gpus_reach(sim_current_gpu(), entry->trailer->gpu)) {
		remove_entry(entry);
		return cudaErrorPeerAccessUnsupported;
	}
	entry->trailer->ipc_imports++;
	*devPtr = entry->memory;
	return cudaSuccess;
}

cudaError_t cudaIpcCloseMemHandle(void *devPtr)
{
	struct entry *entry = find(IPC_IMPORT, (uintptr_t)devPtr);

	cudaDeviceSynchronize();
	if (!entry)
		return cudaErrorInvalidValue;
	entry->trailer->ipc_imports--;
	remove_entry(entry);
	return cudaSuccess;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *prop,
				       CUmemAllocationGranularity_flags option)
{
	*granularity = GRANULARITY;
	return CUDA_SUCCESS;
}

/* There is no IMEX service, without which a fabric handle is refused. */
CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
		     const CUmemAllocationProp *prop, unsigned long long flags)
{
	if (prop->requestedHandleTypes != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
		return CUDA_ERROR_NOT_PERMITTED;
	if (!sim_has_vmm() || !size || size % GRANULARITY)
		return CUDA_ERROR_INVALID_VALUE;
	*handle = (uintptr_t)create_file(VMM_HANDLE, size, sim_gpu_of_device(prop->location.id));
	return *handle ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
	remove_entry((struct entry *)handle);
	return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *addr)
{
	const struct entry *mapping = find(VMM_MAPPING, (uintptr_t)addr);

	*handle = mapping ? (uintptr_t)add_file(VMM_HANDLE, copy_fd(mapping->fd), NULL) : 0;
	return *handle ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemExportToShareableHandle(void *shareableHandle, CUmemGenericAllocationHandle handle,
				      CUmemAllocationHandleType handleType,
				      unsigned long long flags)
{
	*(int *)shareableHandle = copy_fd(((const struct entry *)handle)->fd);
	return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *osHandle,
					CUmemAllocationHandleType shHandleType)
{
	*handle = (uintptr_t)add_file(VMM_HANDLE, copy_fd((int)(uintptr_t)osHandle), NULL);
	return *handle ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static bool reserve(void *address, size_t bytes)
{
	return mmap(address, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) !=
	       MAP_FAILED;
}

CUresult cuMemAddressReserve(CUdeviceptr *ptr, size_t size, size_t alignment, CUdeviceptr addr,
			     unsigned long long flags)
{
	void *memory = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	*ptr = (uintptr_t)memory;
	return memory == MAP_FAILED ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr ptr, size_t size)
{
	return find(VMM_MAPPING, ptr) || munmap((void *)ptr, size) ? CUDA_ERROR_INVALID_VALUE
								   : CUDA_SUCCESS;
}

/* A mapping holds its own reference, and cannot be used until some GPU is given access. */
CUresult cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
		  unsigned long long flags)
{
	const struct entry *entry = (const struct entry *)handle;

	if (size != entry->bytes || offset ||
	    mmap((void *)ptr, size, PROT_NONE, MAP_SHARED | MAP_FIXED, entry->fd, 0) == MAP_FAILED)
		return CUDA_ERROR_INVALID_VALUE;
	return add_file(VMM_MAPPING, copy_fd(entry->fd), (char *)ptr) ? CUDA_SUCCESS
								      : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemSetAccess(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *desc, size_t count)
{
	const struct entry *mapping = find(VMM_MAPPING, ptr);

	if (!mapping || count != 1)
		return CUDA_ERROR_INVALID_VALUE;
	if (!sim_gpus_reach(sim_gpu_of_device(desc->location.id), mapping->trailer->gpu))
		return CUDA_ERROR_INVALID_DEVICE;
	return mprotect((void *)ptr, size, PROT_READ | PROT_WRITE) ? CUDA_ERROR_INVALID_VALUE
								   : CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr ptr, size_t size)
{
	struct entry *mapping = find(VMM_MAPPING, ptr);

	if (!mapping || size != mapping->bytes || !reserve((void *)ptr, size))
		return CUDA_ERROR_INVALID_VALUE;
	remove_entry(mapping);
	return CUDA_SUCCESS;
}

// NOLINTEND(misc-unused-parameters, performance-no-int-to-ptr)
