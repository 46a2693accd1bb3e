/* Exporting GPU memory as a dma-buf. */
#include <stdio.h>

#include "base/log.h"
#include "base/text.h"
#include "gdr/gdr.h"
#include "gdr/loaded.h"

#define CUDA_DMABUF_SUPPORTED 124  /* an attribute for cuDeviceGetAttribute */
#define HSA_DMABUF_SUPPORTED 0x204 /* an attribute for hsa_system_get_info */
#define DMABUF_HANDLE 1            /* the type of handle to export, in CUDA and HIP alike */

struct export_request {
	void *base;
	size_t len;
	struct weft_dmabuf *out;
	char failures[192]; /* what each exporter returned */
};

bool weft_gdr_cuda_can_export(void)
{
	int (*attribute)(int *, int, int) = weft_loaded_call(WEFT_LIBCUDA, "cuDeviceGetAttribute");
	int supported = 0;

	return attribute && !attribute(&supported, CUDA_DMABUF_SUPPORTED, 0) && supported;
}

bool weft_gdr_amd_may_export(void)
{
	int (*info)(int, void *) = weft_loaded_call(WEFT_LIBHSA, "hsa_system_get_info");
	bool supported = false;

	return info && !info(HSA_DMABUF_SUPPORTED, &supported) && supported;
}

static int try_exporters(void *arg)
{
	static const struct {
		const char *library, *name;
		bool gives_offset; /* It exports the whole allocation, not only the range. */
	} exporters[] = {
		{ WEFT_LIBCUDA, "cuMemGetHandleForAddressRange", false },
		{ WEFT_LIBHSA, "hsa_amd_portable_export_dmabuf", true },
		{ WEFT_LIBHIP, "hipMemGetHandleForAddressRange", false },
	};
	struct export_request *request = arg;
	struct weft_dmabuf *out = request->out;

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(exporters); i++) {
		void *call = weft_loaded_call(exporters[i].library, exporters[i].name);
		int (*export_allocation)(const void *, size_t, int *, uint64_t *) = call;
		int (*export_range)(void *, void *, size_t, int, unsigned long long) = call;
		int status;

		if (!call)
			continue;
		*out = (struct weft_dmabuf){ .fd = -1 };
		if (exporters[i].gives_offset)
			status = export_allocation(request->base, request->len, &out->fd,
						   &out->offset);
		else
			status = export_range(&out->fd, request->base, request->len, DMABUF_HANDLE,
					      0);
		if (!status)
			return 0;
		weft_text_append(request->failures, sizeof(request->failures), "%s gave %d; ",
				 exporters[i].name, status);
	}
	return -1;
}

int weft_gdr_export_from(struct weft_stager *stager, void *base, size_t len,
			 struct weft_dmabuf *out, char *why, size_t size)
{
	struct export_request request = { base, len, out, "" };

	if (!weft_gdr_call_on_gpu(stager, base, try_exporters, &request))
		return 0;
	snprintf(why, size,
		 "cannot export the %zu bytes at %p as a dma-buf: %scheck that they are GPU "
		 "memory, or load a peer-memory module such as nvidia-peermem",
		 len, base, *request.failures ? request.failures : "no loaded GPU runtime can; ");
	return -EOPNOTSUPP;
}

int weft_gdr_export(void *base, size_t len, struct weft_dmabuf *out)
{
	char why[WEFT_LINE_BYTES];
	int err = weft_gdr_export_from(NULL, base, len, out, why, sizeof(why));

	return err ? weft_refuse(-err, "%s", why) : 0;
}
