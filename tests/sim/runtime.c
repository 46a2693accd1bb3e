/*
 * A stand-in for the dma-buf calls of CUDA, HSA and HIP, and for pinning. SIM_GPU gives the one
 * allocation as "FD ADDRESS", and SIM_GPU_CALL names the only export call that works.
 */
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int cuDeviceGetAttribute(int *value, int attribute, int device);
int cuMemHostRegister_v2(void *host, size_t len, unsigned flags);
int cuMemHostGetDevicePointer_v2(uint64_t *address, void *host, unsigned flags);
int hsa_system_get_info(int attribute, void *value);
int hsa_amd_portable_export_dmabuf(const void *data, size_t len, int *fd, uint64_t *offset);
int cuMemGetHandleForAddressRange(void *handle, void *data, size_t len, int kind,
				  unsigned long long flags);
int hipMemGetHandleForAddressRange(void *handle, void *data, size_t len, int kind,
				   unsigned long long flags);

int cuDeviceGetAttribute(int *value, int attribute, int device)
{
	*value = attribute == 124 && !device;
	return 0;
}

int hsa_system_get_info(int attribute, void *value)
{
	*(bool *)value = attribute == 0x204;
	return 0;
}

static int export(const char *call, const void *data, size_t len, int *fd, uint64_t *offset)
{
	const char *gpu = getenv("SIM_GPU"), *working = getenv("SIM_GPU_CALL");
	char *address;

	if (!gpu || !working || strcmp(working, call) != 0 || ((uintptr_t)data | len) % 4096)
		return 801;
	*fd = fcntl((int)strtol(gpu, &address, 10), F_DUPFD_CLOEXEC, 0);
	*offset = (uintptr_t)data - strtoull(address, NULL, 16);
	return 0;
}

int hsa_amd_portable_export_dmabuf(const void *data, size_t len, int *fd, uint64_t *offset)
{
	return export(__func__, data, len, fd, offset);
}

/* CUDA's and HIP's calls export the range alone, which here must start the allocation. */
int cuMemGetHandleForAddressRange(void *handle, void *data, size_t len, int kind,
				  unsigned long long flags)
{
	return kind != 1 || flags ? 1 : export(__func__, data, len, handle, &(uint64_t){ 0 });
}

int hipMemGetHandleForAddressRange(void *handle, void *data, size_t len, int kind,
				   unsigned long long flags)
{
	return kind != 1 || flags ? 1 : export(__func__, data, len, handle, &(uint64_t){ 0 });
}

/*
 * SIM_HOST_SKEW is added to the GPU's addresses of host memory; if it is negative, none is pinned.
 */
static long skew(void)
{
	const char *text = getenv("SIM_HOST_SKEW");

	return text ? strtol(text, NULL, 0) : 0;
}

int cuMemHostRegister_v2(void *host, size_t len, unsigned flags)
{
	return skew() < 0 || (uintptr_t)host % 4096 || !len || flags != 3;
}

int cuMemHostGetDevicePointer_v2(uint64_t *address, void *host, unsigned flags)
{
	*address = (uintptr_t)host + (uint64_t)skew();
	return !!flags;
}
