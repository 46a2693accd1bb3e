/*
 * Exporting GPU memory as a dma-buf. Whoever holds a GPU pointer has its runtime loaded already,
 * so the calls are looked up in that copy: Weft builds with no GPU toolkit, never loads a second
 * runtime, and works with releases that lack them.
 */
#include <dlfcn.h>
#include <link.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "gdr/gdr.h"

#define CUDA "libcuda.so"
#define HSA "libhsa-runtime64.so"
#define HIP "libamdhip64.so"

#define CUDA_DMABUF_SUPPORTED 124  /* a device attribute */
#define HSA_DMABUF_SUPPORTED 0x204 /* a system attribute */
#define DMABUF_HANDLE 1            /* the kind of handle, in CUDA and in HIP */

struct search {
	const char *prefix;
	const char *path;
};

static int match_library(struct dl_phdr_info *info, size_t size, void *arg)
{
	struct search *search = arg;

	(void)size;
	if (strncmp(basename(info->dlpi_name), search->prefix, strlen(search->prefix)) != 0)
		return 0;
	search->path = info->dlpi_name;
	return 1;
}

/* A function of the loaded library whose file name starts so, whatever its version; or NULL. */
static void *runtime_call(const char *prefix, const char *name)
{
	struct search search = { prefix, NULL };
	void *library, *call;

	dl_iterate_phdr(match_library, &search);
	library = search.path ? dlopen(search.path, RTLD_NOW | RTLD_NOLOAD) : NULL;
	if (!library)
		return NULL;
	call = dlsym(library, name);
	dlclose(library);
	return call;
}

bool weft_gdr_can_export(void)
{
	int (*cuda_attribute)(int *, int, int) = runtime_call(CUDA, "cuDeviceGetAttribute");
	int (*hsa_info)(int, void *) = runtime_call(HSA, "hsa_system_get_info");
	bool hsa = false;
	int cuda = 0;

	return (cuda_attribute && !cuda_attribute(&cuda, CUDA_DMABUF_SUPPORTED, 0) && cuda) ||
	       (hsa_info && !hsa_info(HSA_DMABUF_SUPPORTED, &hsa) && hsa);
}

int weft_gdr_export(void *base, size_t len, struct weft_dmabuf *out)
{
	static const struct {
		const char *library, *name;
		bool gives_offset; /* it exports the whole allocation */
	} exporters[] = {
		{ CUDA, "cuMemGetHandleForAddressRange", false },
		{ HSA, "hsa_amd_portable_export_dmabuf", true },
		{ HIP, "hipMemGetHandleForAddressRange", false },
	};
	char tried[256] = "";

	for (size_t i = 0; i < WEFT_COUNT(exporters); i++) {
		void *call = runtime_call(exporters[i].library, exporters[i].name);
		int (*whole)(const void *, size_t, int *, uint64_t *) = call;
		int (*range)(void *, void *, size_t, int, unsigned long long) = call;
		int status;

		if (!call)
			continue;
		*out = (struct weft_dmabuf){ .fd = -1 };
		status = exporters[i].gives_offset ? whole(base, len, &out->fd, &out->offset)
						   : range(&out->fd, base, len, DMABUF_HANDLE, 0);
		if (!status)
			return 0;
		weft_text_append(tried, sizeof(tried), "%s gave %d; ", exporters[i].name, status);
	}
	return weft_refuse(
		EOPNOTSUPP,
		"cannot export the %zu bytes at %p as a dma-buf: %scheck that they are GPU "
		"memory, or load a peer-memory module such as nvidia-peermem",
		len, base, *tried ? tried : "no loaded GPU runtime can; ");
}
