#include "net/mem/trial.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "gdr/gdr.h"
#include "net/mem/loopback.h"

#define WORD_OFFSET 128 /* Flushes write to the start of an AMD GPU's page. */

/* A trial that has shown whether a rail reaches a GPU. */
struct verdict {
	const struct weft_rail *rail;
	const struct weft_stager *stager;
	int result;
	char why[WEFT_WHY_BYTES];
	SLIST_ENTRY(verdict) link;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* A spare's trial holds it. */
static SLIST_HEAD(, verdict) verdicts;

int weft_trial_write(struct weft_rail *rail, const struct weft_range *page,
		     struct weft_stager *stager, char why[WEFT_WHY_BYTES])
{
	char *target = (char *)page->data + WORD_OFFSET;
	uint64_t word = 0, found = 0;
	struct weft_frag frag = { &word, sizeof(word), .remote_addr = (uintptr_t)target };
	struct weft_loopback *loopback;
	struct weft_rail_mr mr;
	int err;

	if (getrandom(&word, sizeof(word), 0) < 0)
		return -errno;
	err = rail->transport->rail_ops->reg_mr(rail, page, &mr, why);
	if (err)
		return err;
	frag.rkey = mr.rkey;
	err = weft_loopback_open(rail, &loopback, why);
	if (!err) {
		err = weft_loopback_run(loopback, &frag, why);
		if (weft_loopback_had_memory_fault(loopback))
			err = -EACCES;
		weft_loopback_put(loopback);
	}
	rail->transport->rail_ops->dereg_mr(&mr);
	if (err)
		return err;
	weft_text_copy(why, WEFT_WHY_BYTES, "what the adapter wrote did not reach the GPU");
	err = weft_gdr_read(stager, &found, target, sizeof(found));
	return err || found == word ? err : -EACCES;
}

static int try_rail(struct weft_rail *rail, struct weft_stager *stager, char why[WEFT_WHY_BYTES])
{
	struct weft_range page = { weft_gdr_trial_page(stager), (size_t)getpagesize(), .gpu = true,
				   .dmabuf_fd = -1, .strict = true };
	int err;

	weft_text_copy(why, WEFT_WHY_BYTES, "the GPU has no memory to try it with");
	if (!page.data)
		return -ENOMEM;
	err = rail->peer_memory ? 0 : weft_range_export(stager, &page, why);
	if (!err)
		err = weft_trial_write(rail, &page, stager, why);
	if (page.dmabuf_fd >= 0)
		close(page.dmabuf_fd);
	weft_info(WEFT_LOG_NET, "%s: a trial write to GPU memory %s%s", rail->name,
		  err ? "failed: " : "arrived", err ? why : "");
	return err;
}

static int judge(struct weft_rail *rail, struct weft_stager *stager, char why[WEFT_WHY_BYTES])
{
	struct verdict *verdict;
	int err;

	SLIST_FOREACH(verdict, &verdicts, link) {
		if (verdict->rail == rail && verdict->stager == stager) {
			weft_text_copy(why, WEFT_WHY_BYTES, verdict->why);
			return verdict->result;
		}
	}
	err = try_rail(rail, stager, why);
	verdict = !err || err == -EACCES ? malloc(sizeof(*verdict)) : NULL;
	if (verdict) {
		*verdict = (struct verdict){ .rail = rail, .stager = stager, .result = err };
		weft_text_copy(verdict->why, WEFT_WHY_BYTES, why);
		SLIST_INSERT_HEAD(&verdicts, verdict, link);
	}
	return err;
}

/*
 * The device's own rail is within the level of the GPU, so whatever is as near to that rail is too.
 */
int weft_trial_admit(const struct weft_region *region, unsigned rail, char why[WEFT_WHY_BYTES])
{
	const struct weft_rail *own = region->device->rails[0];
	struct weft_rail *spare = region->device->rails[rail];
	char cause[WEFT_WHY_BYTES] = "no loaded GPU runtime knows the memory";
	int err = -EACCES;

	if (weft_pci_distance(own->pci_path, spare->pci_path) <= own->config->gdr_level)
		return 0;
	if (region->stager) {
		pthread_mutex_lock(&lock);
		err = judge(spare, region->stager, cause);
		pthread_mutex_unlock(&lock);
	}
	*why = '\0';
	if (err)
		weft_text_append(
			why, WEFT_WHY_BYTES,
			"%s is further from the GPU than NCCL_NET_GDR_LEVEL allows, and has "
			"passed no trial: %s",
			spare->name, cause);
	return err;
}
