/* A GPU module's allocations. device/runtime.h describes these functions. */
#ifndef WEFT_DEVICE_MEMORY_H
#define WEFT_DEVICE_MEMORY_H

#include "device/runtime.h"

struct weft_allocation {
	struct weft_allocation *next;
	void *memory;
	size_t bytes;
	int device;
	bool is_imported, is_vmm;
	uint64_t vmm_handle;
};

bool weft_memory_uses_vmm(int device);
int weft_memory_allocate(size_t bytes, enum weft_memory_kind kind, void **out);
int weft_memory_release(void *memory);
int weft_memory_export(const void *memory, size_t bytes, struct weft_gpu_handle *handle, int *fd);
int weft_memory_import(const struct weft_gpu_handle *handle, int fd, void **out);

#endif
