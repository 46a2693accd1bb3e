#include "net/mem/spare.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/pool.h"
#include "base/text.h"
#include "net/mem/trial.h"

#define LIMIT_STALL_TIMES                                                                          \
	4 /* After so long another path is tried, while the registration goes on. */

struct weft_spare_reg {
	struct weft_pool_job job;
	struct weft_region *region; /* It is held until the result is known. */
	unsigned rail;
	uint64_t since;
	_Atomic int result;
	char why[WEFT_WHY_BYTES];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Guards every region's spare_reg. */
static struct weft_pool threads = WEFT_POOL(threads, "weft-register", 4);

static void register_region(struct weft_pool_job *job)
{
	struct weft_spare_reg *reg = WEFT_CONTAINER_OF(job, struct weft_spare_reg, job);
	struct weft_region *region = reg->region;
	int err = region->gpu ? weft_trial_admit(region, reg->rail, reg->why) : 0;

	if (!err)
		err = weft_region_reg_rail(region, reg->rail, reg->why);
	if (!err && region->scratch)
		err = weft_region_reg_rail(region->scratch, reg->rail, reg->why);
	if (!err)
		region->ready_spares |= WEFT_BIT(reg->rail);
	reg->result = err == -EAGAIN ? -EIO : err;
	weft_region_put(region, false);
}

static int start(struct weft_region *region, unsigned rail, char why[WEFT_WHY_BYTES])
{
	struct weft_spare_reg *reg = malloc(sizeof(*reg));

	if (reg) {
		*reg = (struct weft_spare_reg){ .job.run = register_region,
						.region = region,
						.rail = rail,
						.since = weft_now(),
						.result = -EAGAIN };
		weft_region_hold(region);
		if (!weft_pool_run(&threads, &reg->job)) {
			region->spare_reg = reg;
			return -EAGAIN;
		}
		weft_region_put(region, false);
		free(reg);
	}
	weft_text_copy(why, WEFT_WHY_BYTES, "there is no memory or no thread for a registration");
	return -ENOMEM;
}

/* A region has one registration under way at a time. A failure is reported once. */
static int step(struct weft_region *region, unsigned rail, char why[WEFT_WHY_BYTES])
{
	const struct weft_rail *target = region->device->rails[rail];
	uint64_t limit_ms = (uint64_t)target->config->stall_ms * LIMIT_STALL_TIMES;
	struct weft_spare_reg *reg = region->spare_reg;
	int result = reg ? reg->result : 0;

	if (result == -EAGAIN && weft_now() - reg->since < limit_ms * WEFT_MSEC)
		return -EAGAIN;
	if (result == -EAGAIN) {
		snprintf(why, WEFT_WHY_BYTES, "registering memory on %s has taken over %llu ms",
			 target->name, (unsigned long long)limit_ms);
		return -ETIMEDOUT;
	}
	if (reg && reg->rail != rail)
		result = 0;
	if (result)
		weft_text_copy(why, WEFT_WHY_BYTES, reg->why);
	free(reg);
	region->spare_reg = NULL;
	return result || region->ready_spares & WEFT_BIT(rail) ? result : start(region, rail, why);
}

int weft_region_use_rail(struct weft_region *region, unsigned rail, char why[WEFT_WHY_BYTES])
{
	int err;

	if (rail < (unsigned)region->device->rail_count || region->ready_spares & WEFT_BIT(rail))
		return 0;
	pthread_mutex_lock(&lock);
	err = step(region, rail, why);
	pthread_mutex_unlock(&lock);
	return err;
}
