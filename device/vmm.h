/*
 * Memory from CUDA's virtual memory management (VMM), which is what NCCL uses. Each process that
 * maps such memory holds a reference to it, and unmapping it does not wait for kernels.
 */
#ifndef WEFT_DEVICE_VMM_H
#define WEFT_DEVICE_VMM_H

#include "device/memory.h"

/* An int is 0 or -ENOEXEC. A new allocation comes with its device and its size, which may be
 * raised. */
bool weft_vmm_is_supported(int device);
int weft_vmm_allocate(struct weft_allocation *allocation, enum weft_memory_kind kind);
/* The caller closes the descriptor, which also holds a reference. */
int weft_vmm_export(const struct weft_allocation *allocation, int *fd);
/* This logs nothing, since the caller may only be trying whether the GPUs reach each other. */
int weft_vmm_import(struct weft_allocation *allocation, int fd);
void weft_vmm_release(const struct weft_allocation *allocation);

#endif
