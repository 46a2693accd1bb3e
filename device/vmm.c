#include "device/vmm.h"

#include "device/calls.h"
#include "device/driver.h"

#define FABRIC_HANDLE 8 /* CU_MEM_HANDLE_TYPE_FABRIC, which older toolkits do not name */

bool weft_vmm_is_supported(int device)
{
	return weft_driver_supports(device,
				    CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) &&
	       weft_driver_supports(
		       device, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
}

static CUresult grant_access(const struct weft_allocation *allocation, int device)
{
	const CUmemAccessDesc access = { { CU_MEM_LOCATION_TYPE_DEVICE, device },
					 CU_MEM_ACCESS_FLAGS_PROT_READWRITE };

	return weft_driver.MemSetAccess((uintptr_t)allocation->memory, allocation->bytes, &access,
					1);
}

/* Map the allocation's handle for its GPU. On failure the handle is released. */
static CUresult map(struct weft_allocation *allocation, size_t alignment)
{
	CUdeviceptr address;
	CUresult result =
		weft_driver.MemAddressReserve(&address, allocation->bytes, alignment, 0, 0);

	if (result)
		goto release_handle;
	allocation->memory = (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
	result = weft_driver.MemMap(address, allocation->bytes, 0, allocation->vmm_handle, 0);
	if (result)
		goto free_address;
	result = grant_access(allocation, allocation->device);
	if (!result)
		return CUDA_SUCCESS;
	weft_driver.MemUnmap(address, allocation->bytes);
free_address:
	weft_driver.MemAddressFree(address, allocation->bytes);
release_handle:
	weft_driver.MemRelease(allocation->vmm_handle);
	return result;
}

/* A fabric handle needs NVIDIA's IMEX service, so the memory does without where that is missing. */
static int create(struct weft_allocation *allocation, const CUmemAllocationProp *properties,
		  bool wants_fabric)
{
	CUmemAllocationProp with_fabric = *properties;
	CUmemGenericAllocationHandle handle = 0;
	int err = 0;

	with_fabric.requestedHandleTypes |= FABRIC_HANDLE;
	if (!wants_fabric || weft_driver.MemCreate(&handle, allocation->bytes, &with_fabric, 0))
		err = TRY_DRIVER(MemCreate, &handle, allocation->bytes, properties, 0);
	allocation->vmm_handle = handle;
	return err;
}

static void grant_peers_access(const struct weft_allocation *allocation)
{
	int count = 0, reaches;

	failed(cudaGetDeviceCount(&count));
	for (int peer = 0; peer < count; peer++)
		if (peer != allocation->device &&
		    !failed(cudaDeviceCanAccessPeer(&reaches, peer, allocation->device)) && reaches)
			grant_access(allocation, peer);
}

int weft_vmm_allocate(struct weft_allocation *allocation, enum weft_memory_kind kind)
{
	int device = allocation->device;
	const CUmemAllocationProp properties = {
		.type = CU_MEM_ALLOCATION_TYPE_PINNED,
		.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
		.location = { CU_MEM_LOCATION_TYPE_DEVICE, device },
		.allocFlags.gpuDirectRDMACapable = weft_driver_supports(
			device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED),
	};
	bool is_applications = kind == WEFT_MEMORY_APPLICATION;
	size_t granularity;
	int err = TRY_DRIVER(MemGetAllocationGranularity, &granularity, &properties,
			     CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);

	if (err)
		return err;
	allocation->bytes = WEFT_ROUND_UP(allocation->bytes, granularity);
	err = create(allocation, &properties,
		     is_applications &&
			     weft_driver_supports(device, WEFT_FABRIC_HANDLES_SUPPORTED));
	if (!err)
		err = weft_driver_check(map(allocation, granularity), "MemMap");
	if (!err && is_applications)
		grant_peers_access(allocation);
	return err;
}

int weft_vmm_export(const struct weft_allocation *allocation, int *fd)
{
	return TRY_DRIVER(MemExportToShareableHandle, fd, allocation->vmm_handle,
			  CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
}

int weft_vmm_import(struct weft_allocation *allocation, int fd)
{
	CUmemGenericAllocationHandle handle;

	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes the number in a pointer */
	if (weft_driver.MemImportFromShareableHandle(&handle, (void *)(uintptr_t)fd,
						     CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR))
		return -ENOEXEC;
	allocation->vmm_handle = handle;
	return map(allocation, 0) ? -ENOEXEC : 0;
}

void weft_vmm_release(const struct weft_allocation *allocation)
{
	weft_driver.MemUnmap((uintptr_t)allocation->memory, allocation->bytes);
	weft_driver.MemRelease(allocation->vmm_handle);
	weft_driver.MemAddressFree((uintptr_t)allocation->memory, allocation->bytes);
}
