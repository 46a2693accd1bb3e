/*
 * GPU memory for NICs. An adapter reaches it either through a kernel peer-memory client, which
 * lets a GPU pointer be registered like any other, or through a dma-buf that stands for it.
 */
#ifndef WEFT_GDR_GDR_H
#define WEFT_GDR_GDR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Whose peer-memory client the kernel has, or NULL. /sys and /proc are looked for under root. */
const char *weft_gdr_peer_memory(const char *root);

struct weft_dmabuf {
	int fd;          /* the caller's to close */
	uint64_t offset; /* of the exported range */
};

/* Whether a GPU runtime that this process has loaded says that it can export dma-bufs. */
bool weft_gdr_can_export(void);

/* Export whole host pages of GPU memory through CUDA, HSA or HIP. Logs its failure. */
int weft_gdr_export(void *base, size_t len, struct weft_dmabuf *out);

/* The table of the module gdr-drm, for buffers that belong to a DRM device. */
struct weft_prime {
	/* Export a GEM handle of the open device. Logs its failure. */
	int (*export_handle)(int device_fd, uint32_t handle, struct weft_dmabuf *out);
};

#endif
