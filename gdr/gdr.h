/*
 * GPU memory for NICs. An adapter reaches it either through a kernel peer-memory client, which
 * lets a GPU pointer be registered like any other, or through a dma-buf that stands for it. A
 * socket reaches it through copies.
 */
#ifndef WEFT_GDR_GDR_H
#define WEFT_GDR_GDR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Whose peer-memory client the kernel has, or NULL. /sys and /proc are looked for under root. */
const char *weft_gdr_peer_memory(const char *root);

/* How many folders two resolved sysfs paths share. Either may be NULL. */
int weft_pci_common_depth(const char *a, const char *b);

struct weft_dmabuf {
	int fd;          /* the caller's to close */
	uint64_t offset; /* of the exported range */
};

/* What copies one GPU's memory. It is thread-safe, and lasts as long as the process. */
struct weft_stager;

/* Whether this process has loaded CUDA, and that can export dma-bufs. */
bool weft_gdr_can_export(void);
/* Whether it has loaded ROCm, and that says it can. The kernel may still refuse to use them. */
bool weft_gdr_amd_may_export(void);

/* Export whole host pages of GPU memory through CUDA, HSA or HIP. Logs its failure. */
int weft_gdr_export(void *base, size_t len, struct weft_dmabuf *out);
/* The same on any thread, given the memory's stager or NULL. It says why it failed in why. */
int weft_gdr_export_from(struct weft_stager *stager, void *base, size_t len,
			 struct weft_dmabuf *out, char *why, size_t size);

/* NULL unless a loaded CUDA or HIP runtime knows the pointer. It costs the GPU nothing until used.
 */
struct weft_stager *weft_gdr_stager(const void *pointer);
/* Whether GPU memory that has this stager, which may be NULL, is an AMD GPU's. */
bool weft_gdr_is_amd(const struct weft_stager *stager);
/* Call step with the stager's GPU current, or with NULL as it is. Returns a runtime's status. */
int weft_gdr_on_gpu(struct weft_stager *stager, int (*step)(void *arg), void *arg);
/*
 * A page of uncached memory on the stager's AMD GPU, or with NULL on the current one. Each GPU has
 * one, which lasts as long as the process. Returns NULL if there is none to be had.
 */
void *weft_gdr_amd_scratch(struct weft_stager *stager);

/* These wait for their copy but for no kernel, and return 0 or -EFAULT, which they log. */
int weft_gdr_read(struct weft_stager *stager, void *host, const void *gpu, size_t len);
/* No flag of LL or LL128 is there before its data, if `gpu` is the start of a line. */
int weft_gdr_write(struct weft_stager *stager, void *gpu, const void *host, size_t len);
/* For memory that nothing reads until this has returned. */
int weft_gdr_write_unordered(struct weft_stager *stager, void *gpu, const void *host, size_t len);

bool weft_gdr_has_cuda(void);
/* Pin whole pages of host memory for every GPU, for good. One must be current. Logs its failure. */
int weft_gdr_host_register(void *host, size_t bytes, uint64_t *address);

/* The table of the module gdr-drm, for buffers that belong to a DRM device. */
struct weft_prime {
	/* Export a GEM handle of the open device. Logs its failure. */
	int (*export_handle)(int device_fd, uint32_t handle, struct weft_dmabuf *out);
};

#endif
