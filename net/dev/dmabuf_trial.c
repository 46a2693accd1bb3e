/*
 * Finding out whether an AMD GPU's dma-bufs work on this host. ROCm offers to export them whatever
 * the kernel can do, and RCCL believes a plugin that takes GPU pointers without trying one.
 */
#include <sys/random.h>
#include <unistd.h>

#include "base/text.h"
#include "gdr/gdr.h"
#include "net/dev/device.h"
#include "net/mem/loopback.h"
#include "net/mem/region.h"

static int write_through(struct weft_rail *rail, const struct weft_frag *frag,
			 char why[WEFT_WHY_BYTES])
{
	struct weft_loopback *loopback;
	uint32_t seq;
	int err = weft_loopback_get(rail, &loopback, why);

	if (err)
		return err;
	err = weft_loopback_post(loopback, frag, &seq);
	if (!err)
		err = weft_loopback_await(loopback, seq);
	if (err)
		weft_text_copy(why, WEFT_WHY_BYTES, weft_loopback_why(loopback));
	weft_loopback_put(loopback);
	return err;
}

/* The adapter writes a random word into the page, and the GPU's runtime must read it back. */
static bool reaches(struct weft_rail *rail, const struct weft_range *page,
		    struct weft_stager *stager, char why[WEFT_WHY_BYTES])
{
	uint64_t word = 0, found = 0;
	struct weft_frag frag = { &word, sizeof(word), .remote_addr = (uintptr_t)page->data };
	struct weft_rail_mr mr;
	int err;

	if (getrandom(&word, sizeof(word), 0) < 0 ||
	    rail->transport->rail_ops->reg_mr(rail, page, &mr, why))
		return false;
	frag.rkey = mr.rkey;
	err = write_through(rail, &frag, why);
	rail->transport->rail_ops->dereg_mr(&mr);
	if (err)
		return false;
	weft_text_copy(why, WEFT_WHY_BYTES, "what the adapter wrote did not reach the GPU");
	return !weft_gdr_read(stager, &found, page->data, sizeof(found)) && found == word;
}

bool weft_amd_dmabufs_work(struct weft_rail *const *rails, int count)
{
	struct weft_range page = { weft_gdr_amd_scratch(NULL), (size_t)getpagesize(), .gpu = true,
				   .strict = true };
	struct weft_stager *stager = page.data ? weft_gdr_stager(page.data) : NULL;
	char why[WEFT_WHY_BYTES] = "HIP gives no GPU memory to try it with";
	bool work = false;

	if (stager && !weft_range_export(stager, &page, why)) {
		for (int i = 0; i < count && !work; i++)
			work = rails[i]->dmabuf && reaches(rails[i], &page, stager, why);
		close(page.dmabuf_fd);
	}
	if (!work)
		weft_info(WEFT_LOG_INIT | WEFT_LOG_NET,
			  "a trial of dma-buf failed, so it is used only if RCCL asks for it: %s",
			  why);
	return work;
}
