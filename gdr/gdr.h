/*
 * How NICs reach GPU memory (GPUDirect RDMA). An RDMA adapter reaches it either through a kernel
 * peer-memory client, which lets a GPU pointer be registered like a host pointer, or through a
 * dma-buf that the GPU's runtime exports. A socket reaches it through copies that are staged in
 * host memory.
 */
#ifndef WEFT_GDR_GDR_H
#define WEFT_GDR_GDR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/pool.h"

/*
 * Return the vendor of the kernel's peer-memory client, or NULL if there is no client. The function
 * looks for /sys and /proc under `root`.
 */
const char *weft_gdr_peer_memory(const char *root);

/* Count the leading folders that two resolved sysfs paths share. Either path may be NULL. */
int weft_pci_common_depth(const char *a, const char *b);
/* Get their distance as an enum weft_path_type: PXB, PHB or SYS. */
int weft_pci_distance(const char *a, const char *b);

struct weft_dmabuf {
	int fd;          /* The caller closes it. */
	uint64_t offset; /* where the exported range starts in the dma-buf */
};

/*
 * A stager copies between one GPU's memory and host memory. It is thread-safe, and lasts as long as
 * the process.
 */
struct weft_stager;

/* Whether this process has loaded a CUDA driver that can export dma-bufs. */
bool weft_gdr_cuda_can_export(void);
/*
 * Whether this process has loaded a ROCm that says it can export dma-bufs. The kernel may still
 * refuse to use them.
 */
bool weft_gdr_amd_may_export(void);

/*
 * Export GPU memory as a dma-buf, through CUDA, HSA or HIP. The range must consist of whole pages
 * of the host's page size. A failure is logged.
 */
int weft_gdr_export(void *base, size_t len, struct weft_dmabuf *out);
/*
 * Export as weft_gdr_export() does, from a thread on which the GPU need not be current. `stager` is
 * the memory's stager, or NULL. A failure is not logged, but explained in `why`.
 */
int weft_gdr_export_from(struct weft_stager *stager, void *base, size_t len,
			 struct weft_dmabuf *out, char *why, size_t size);

/*
 * Return the stager of the GPU that owns the pointer, or NULL if no loaded CUDA or HIP runtime
 * knows the pointer. A stager takes no resources of the GPU until it is first used.
 */
struct weft_stager *weft_gdr_stager(const void *pointer);
/* Whether GPU memory belongs to an AMD GPU. `stager` is the memory's stager, or NULL. */
bool weft_gdr_is_amd(const struct weft_stager *stager);
/*
 * Call `step` with the stager's GPU current, in the context that owns the memory at `gpu`. With a
 * NULL stager, the current GPU is left as it is. Returns the step's result, or the runtime's status
 * if the GPU cannot be made current.
 */
int weft_gdr_call_on_gpu(struct weft_stager *stager, const void *gpu, int (*step)(void *arg),
			 void *arg);
/*
 * Return a page of uncached memory on the stager's AMD GPU, or on the current GPU if `stager` is
 * NULL. Each GPU has one such page, which lasts as long as the process. Returns NULL if the page
 * cannot be allocated.
 */
void *weft_gdr_amd_scratch(struct weft_stager *stager);
/* As above, on a GPU of either vendor, for a trial of an adapter. It isolates the stager. */
void *weft_gdr_trial_page(struct weft_stager *stager);

/* Run a job on the GPU's own thread, as weft_pool_run() does. Jobs run in their order. */
int weft_gdr_run(struct weft_stager *stager, struct weft_pool_job *job);
/*
 * Keep the stager's copies from waiting for the program, from now on. On CUDA that takes a context
 * with up to 600 MB of the GPU's memory. Where there is none, copies may still have to wait, so the
 * call returns only once it could read the memory at `gpu`, unless that is NULL.
 */
void weft_gdr_isolate(struct weft_stager *stager, const void *gpu);

/*
 * Copy from a GPU to the host. Returns 0 when it is done, or logs the failure and returns -EFAULT.
 */
int weft_gdr_read(struct weft_stager *stager, void *host, const void *gpu, size_t len);
/*
 * Copy from the host to a GPU buffer that a kernel may be polling. If `gpu` is the start of a line,
 * no flag of LL or LL128 appears before its data. It waits and fails as weft_gdr_read() does.
 */
int weft_gdr_write(struct weft_stager *stager, void *gpu, const void *host, size_t len);
/* Copy as weft_gdr_write() does but in any order, to memory that nothing reads meanwhile. */
int weft_gdr_write_unordered(struct weft_stager *stager, void *gpu, const void *host, size_t len);

bool weft_gdr_has_cuda(void);
/* Whether this process has loaded the runtime of either vendor's GPUs. */
bool weft_gdr_has_runtime(void);
/*
 * Pin whole pages of host memory and map them for every GPU, for the life of the process. A GPU
 * must be current. `address` receives the address that kernels use. A failure is logged.
 */
int weft_gdr_host_register(void *host, size_t bytes, uint64_t *address);

/* The operations of the module gdr-drm, for buffers that belong to a DRM device. */
struct weft_prime_ops {
	/* Export a GEM handle of the open device as a dma-buf. A failure is logged. */
	int (*export_handle)(int device_fd, uint32_t handle, struct weft_dmabuf *out);
};

#endif
