/* The module gdr-drm, which exports dma-bufs through libdrm's PRIME interface. */
#include <fcntl.h>
#include <xf86drm.h>

#include "base/module.h"
#include "gdr/gdr.h"

static int export_handle(int device_fd, uint32_t handle, struct weft_dmabuf *out)
{
	*out = (struct weft_dmabuf){ .fd = -1 };
	if (drmPrimeHandleToFD(device_fd, handle, DRM_CLOEXEC | DRM_RDWR, &out->fd))
		return weft_fail(errno, "cannot export DRM buffer %u as a dma-buf", handle);
	return 0;
}

static const struct weft_prime_ops prime = { export_handle };

WEFT_MODULE(&prime);
