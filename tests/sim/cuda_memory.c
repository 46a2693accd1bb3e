/*
 * A stand-in for the CUDA runtime's GPUs and memory. There are three GPUs of 16 multiprocessors,
 * which appear to be joined by NVLink. As on a real GPU, freeing memory waits for every stream.
 */
#include <cuda_runtime_api.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// NOLINTBEGIN(misc-unused-parameters): the signatures are CUDA's

#define GPUS 3
#define MAX_ALLOCATIONS 4096

/* An IPC handle holds a copy of this struct. */
struct allocation {
	void *memory;
	size_t bytes;
	int pid, fd;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct allocation allocations[MAX_ALLOCATIONS];
static _Thread_local int current;

cudaError_t cudaGetLastError(void)
{
	return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t error)
{
	return error ? "the simulated GPU refused" : "no error";
}

cudaError_t cudaGetDeviceCount(int *count)
{
	*count = GPUS;
	return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device)
{
	*device = current;
	return cudaSuccess;
}

cudaError_t cudaSetDevice(int device)
{
	if (device < 0 || device >= GPUS)
		return cudaErrorInvalidDevice;
	current = device;
	return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char *pciBusId, int len, int device)
{
	snprintf(pciBusId, (size_t)len, "0000:0%d:00.0", device);
	return cudaSuccess;
}

cudaError_t cudaDeviceGetByPCIBusId(int *device, const char *pciBusId)
{
	*device = pciBusId[6] - '0';
	return pciBusId[5] == '0' && *device < GPUS ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attr, int device)
{
	*value = attr == cudaDevAttrMultiProcessorCount ? 16 : 0;
	if (attr == cudaDevAttrComputeCapabilityMajor)
		*value = getenv("SIM_HOPPER") ? 9 : 8;
	return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int *canAccessPeer, int device, int peerDevice)
{
	*canAccessPeer = device != peerDevice;
	return cudaSuccess;
}

cudaError_t cudaDeviceEnablePeerAccess(int peerDevice, unsigned flags)
{
	return peerDevice == current ? cudaErrorInvalidDevice : cudaErrorPeerAccessAlreadyEnabled;
}

cudaError_t cudaDeviceGetP2PAttribute(int *value, enum cudaDeviceP2PAttr attr, int srcDevice,
				      int dstDevice)
{
	*value = 1;
	return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attr, const void *func)
{
	*attr = (struct cudaFuncAttributes){ .ptxVersion = 80 };
	return func ? cudaSuccess : cudaErrorInvalidDeviceFunction;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode)
{
	return cudaSuccess;
}

/* The caller holds the lock. NULL finds a free entry. */
static struct allocation *find(const void *memory)
{
	for (struct allocation *allocation = allocations;
	     allocation < allocations + MAX_ALLOCATIONS; allocation++)
		if (allocation->memory == memory)
			return allocation;
	return NULL;
}

static cudaError_t map(int fd, size_t bytes, void **out)
{
	struct allocation *allocation;

	*out = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (*out == MAP_FAILED)
		return cudaErrorMemoryAllocation;
	pthread_mutex_lock(&lock);
	allocation = find(NULL);
	if (allocation)
		*allocation = (struct allocation){ *out, bytes, getpid(), fd };
	pthread_mutex_unlock(&lock);
	return allocation ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
	int fd = memfd_create("sim-gpu", MFD_CLOEXEC);

	return ftruncate(fd, (off_t)size) ? cudaErrorMemoryAllocation : map(fd, size, devPtr);
}

cudaError_t cudaFree(void *devPtr)
{
	struct allocation *allocation;

	cudaDeviceSynchronize();
	pthread_mutex_lock(&lock);
	allocation = find(devPtr);
	if (allocation) {
		munmap(allocation->memory, allocation->bytes);
		close(allocation->fd);
		allocation->memory = NULL;
	}
	pthread_mutex_unlock(&lock);
	return allocation ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total)
{
	*free = *total = (size_t)1 << 36;
	pthread_mutex_lock(&lock);
	for (const struct allocation *allocation = allocations;
	     allocation < allocations + MAX_ALLOCATIONS; allocation++)
		*free -= allocation->memory ? allocation->bytes : 0;
	pthread_mutex_unlock(&lock);
	return cudaSuccess;
}

cudaError_t cudaHostRegister(void *ptr, size_t size, unsigned flags)
{
	return cudaSuccess;
}

cudaError_t cudaHostUnregister(void *ptr)
{
	return cudaSuccess;
}

cudaError_t cudaHostGetDevicePointer(void **pDevice, void *pHost, unsigned flags)
{
	*pDevice = pHost;
	return cudaSuccess;
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *devPtr)
{
	const struct allocation *allocation;

	pthread_mutex_lock(&lock);
	allocation = find(devPtr);
	if (allocation)
		memcpy(handle, allocation, sizeof(*allocation));
	pthread_mutex_unlock(&lock);
	return allocation ? cudaSuccess : cudaErrorInvalidValue;
}

static int address_range(void **base, size_t *bytes, const void *pointer)
{
	*base = NULL;
	pthread_mutex_lock(&lock);
	for (const struct allocation *allocation = allocations;
	     allocation < allocations + MAX_ALLOCATIONS; allocation++)
		if (allocation->memory &&
		    (uintptr_t)pointer - (uintptr_t)allocation->memory < allocation->bytes) {
			*base = allocation->memory;
			*bytes = allocation->bytes;
		}
	pthread_mutex_unlock(&lock);
	return !*base;
}

/* Hopper has fabric memory (128) and multicast (132). */
static int driver_attribute(int *value, int attribute, int device)
{
	*value = getenv("SIM_HOPPER") && (attribute == 128 || attribute == 132);
	return 0;
}

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr,
					     unsigned cudaVersion, unsigned long long flags,
					     enum cudaDriverEntryPointQueryResult *driverStatus)
#else
cudaError_t cudaGetDriverEntryPoint(const char *symbol, void **funcPtr, unsigned long long flags,
				    enum cudaDriverEntryPointQueryResult *driverStatus)
#endif
{
	*funcPtr = NULL;
	if (!strcmp(symbol, "cuMemGetAddressRange"))
		*funcPtr = (void *)address_range;
	if (!strcmp(symbol, "cuDeviceGetAttribute"))
		*funcPtr = (void *)driver_attribute;
	return *funcPtr ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaIpcOpenMemHandle(void **devPtr, cudaIpcMemHandle_t handle, unsigned flags)
{
	struct allocation allocation;
	char path[64];

	memcpy(&allocation, &handle, sizeof(allocation));
	snprintf(path, sizeof(path), "/proc/%d/fd/%d", allocation.pid, allocation.fd);
	return allocation.pid == getpid()
		       ? cudaErrorDeviceUninitialized
		       : map(open(path, O_RDWR | O_CLOEXEC), allocation.bytes, devPtr);
}

cudaError_t cudaIpcCloseMemHandle(void *devPtr)
{
	return cudaFree(devPtr);
}

// NOLINTEND(misc-unused-parameters)
