/*
 * Finding out whether an adapter reaches a GPU's memory. Where it does not, as across some CPUs or
 * behind an IOMMU, its writes may vanish with no error. The functions are thread-safe, and may wait
 * for the GPU's runtime.
 */
#ifndef WEFT_NET_MEM_TRIAL_H
#define WEFT_NET_MEM_TRIAL_H

#include "net/mem/region.h"

/*
 * Have the rail write a random word into a page of GPU memory, and read it back through the
 * runtime. Returns 0, -EACCES if the word did not arrive, or another negative errno if that is not
 * known.
 */
int weft_trial_write(struct weft_rail *rail, const struct weft_range *page,
		     struct weft_stager *stager, char why[WEFT_WHY_BYTES]);

/*
 * Returns 0 if a spare rail may take the GPU region: it is within NCCL_NET_GDR_LEVEL, or has passed
 * a trial. Otherwise it fails as weft_trial_write() does.
 */
int weft_trial_admit(const struct weft_region *region, unsigned rail, char why[WEFT_WHY_BYTES]);

#endif
