/*
 * Finding out whether an AMD GPU's dma-bufs work on this host. ROCm offers to export them whatever
 * the kernel can do, and RCCL believes a plugin that takes GPU pointers without trying one.
 */
#include <unistd.h>

#include "gdr/gdr.h"
#include "net/dev/device.h"
#include "net/mem/trial.h"

bool weft_amd_dmabufs_work(struct weft_rail *const *rails, int count)
{
	struct weft_range page = { weft_gdr_amd_scratch(NULL), (size_t)getpagesize(), .gpu = true,
				   .strict = true };
	struct weft_stager *stager = page.data ? weft_gdr_stager(page.data) : NULL;
	char why[WEFT_WHY_BYTES] = "HIP gives no GPU memory to try it with";
	bool work = false;

	if (stager && !weft_range_export(stager, &page, why)) {
		for (int i = 0; i < count && !work; i++)
			work = rails[i]->dmabuf && !weft_trial_write(rails[i], &page, stager, why);
		close(page.dmabuf_fd);
	}
	if (!work)
		weft_info(WEFT_LOG_INIT | WEFT_LOG_NET,
			  "a trial of dma-buf failed, so it is used only if RCCL asks for it: %s",
			  why);
	return work;
}
