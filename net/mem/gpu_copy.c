#include "net/mem/gpu_copy.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "gdr/gdr.h"
#include "net/mem/adapter_copy.h"

#define OFFER_AGAIN_NS (20 * WEFT_MSEC)
#define AWAIT_STEP_US 100

/*
 * malloc gives large blocks back to the kernel, and faulting them in again halves the bandwidth of
 * staging. So freed copies of up to 2 MiB are kept, on a list for each number of steps.
 */
#define SPARE_STEP (128 * WEFT_KIB)
#define SPARE_LISTS 16
#define MAX_SPARE_STEPS 512 /* 64 MiB in all */

/*
 * The lock guards the spares, and every copy's changes of result, refs, claimed, with_adapter and
 * with_runtime.
 */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_gpu_copy *spares[SPARE_LISTS];
static size_t spare_steps;
static _Atomic unsigned abandoned;
static _Atomic uint64_t abandoned_at;

static struct weft_pool adapter_thread = WEFT_POOL(adapter_thread, "weft-loopback", 1);

/* Returns 0 if a copy of this length is never kept. */
static size_t steps_of(size_t len)
{
	return len > SPARE_STEP / 2 && len <= SPARE_LISTS * SPARE_STEP
		       ? WEFT_DIV_UP(len, SPARE_STEP)
		       : 0;
}

static bool keep_spare(struct weft_gpu_copy *copy)
{
	size_t steps = steps_of(copy->len);

	if (!steps || spare_steps + steps > MAX_SPARE_STEPS)
		return false;
	copy->next = spares[steps - 1];
	spares[steps - 1] = copy;
	spare_steps += steps;
	return true;
}

static struct weft_gpu_copy *allocate(size_t len)
{
	size_t steps = steps_of(len);
	struct weft_gpu_copy *copy;

	if (!steps)
		return malloc(sizeof(*copy) + len);
	pthread_mutex_lock(&lock);
	copy = spares[steps - 1];
	if (copy) {
		spares[steps - 1] = copy->next;
		spare_steps -= steps;
	}
	pthread_mutex_unlock(&lock);
	return copy ? copy : malloc(sizeof(*copy) + steps * SPARE_STEP);
}

static void put_and_unlock(struct weft_gpu_copy *copy)
{
	bool last = !--copy->refs && !keep_spare(copy);

	pthread_mutex_unlock(&lock);
	if (last)
		free(copy);
}

static bool is_waiting(const struct weft_gpu_copy *copy)
{
	return copy->result == -EAGAIN && !copy->claimed;
}

/* With -EAGAIN the copy is left for another thread. */
static void end_claim(struct weft_gpu_copy *copy, int result)
{
	copy->claimed = false;
	if (copy->result == -ECANCELED)
		abandoned--;
	else
		copy->result = result;
}

/*
 * A copy that the runtime has been given cannot be taken back, so it is claimed as late as can be.
 */
static void copy_by_runtime(struct weft_pool_job *job)
{
	struct weft_gpu_copy *copy = WEFT_CONTAINER_OF(job, struct weft_gpu_copy, runtime_job);

	if (copy->result == -EAGAIN)
		weft_gdr_isolate(copy->stager, copy->gpu);
	pthread_mutex_lock(&lock);
	if (is_waiting(copy)) {
		int err;

		copy->claimed = true;
		pthread_mutex_unlock(&lock);
		if (copy->to_gpu)
			err = weft_gdr_write(copy->stager, copy->gpu, copy->bytes, copy->len);
		else
			err = weft_gdr_read(copy->stager, copy->bytes, copy->gpu, copy->len);
		pthread_mutex_lock(&lock);
		end_claim(copy, err);
	}
	copy->with_runtime = false;
	put_and_unlock(copy);
}

static void offer_to_runtime(struct weft_gpu_copy *copy)
{
	int err;

	if (copy->with_runtime || !is_waiting(copy))
		return;
	err = weft_gdr_run(copy->stager, &copy->runtime_job);
	if (err) {
		weft_fail(err, "cannot start a thread to copy GPU memory");
		copy->result = -EFAULT;
		return;
	}
	copy->with_runtime = true;
	copy->refs++;
}

static void copy_by_adapter(struct weft_pool_job *job)
{
	struct weft_gpu_copy *copy = WEFT_CONTAINER_OF(job, struct weft_gpu_copy, adapter_job);

	pthread_mutex_lock(&lock);
	if (is_waiting(copy)) {
		bool done;

		copy->claimed = true;
		weft_region_hold(copy->region);
		pthread_mutex_unlock(&lock);
		done = weft_adapter_copy(copy->region, copy->gpu, copy->bytes, copy->len,
					 copy->to_gpu);
		weft_region_put(copy->region, false);
		pthread_mutex_lock(&lock);
		end_claim(copy, done ? 0 : -EAGAIN);
	}
	copy->with_adapter = false;
	offer_to_runtime(copy);
	put_and_unlock(copy);
}

static void offer(struct weft_gpu_copy *copy, uint64_t now)
{
	copy->offered_at = now;
	pthread_mutex_lock(&lock);
	if (!copy->with_adapter && is_waiting(copy)) {
		copy->with_adapter = weft_adapter_is_live(copy->region->device) &&
				     !weft_pool_run(&adapter_thread, &copy->adapter_job);
		if (copy->with_adapter)
			copy->refs++;
		else
			offer_to_runtime(copy);
	}
	pthread_mutex_unlock(&lock);
}

struct weft_gpu_copy *weft_gpu_copy_create(size_t len)
{
	struct weft_gpu_copy *copy = allocate(len);

	if (copy)
		*copy = (struct weft_gpu_copy){ .len = len,
						.result = -EAGAIN,
						.refs = 1,
						.adapter_job.run = copy_by_adapter,
						.runtime_job.run = copy_by_runtime };
	return copy;
}

void weft_gpu_copy_start(struct weft_gpu_copy *copy, struct weft_region *region, char *gpu,
			 bool to_gpu)
{
	copy->region = region;
	copy->stager = region->stager;
	copy->gpu = gpu;
	copy->to_gpu = to_gpu;
	copy->started_at = weft_now();
	offer(copy, copy->started_at);
}

int weft_gpu_copy_test(struct weft_gpu_copy *copy)
{
	uint64_t now = copy->result == -EAGAIN ? weft_now() : 0;

	if (now >= copy->offered_at + OFFER_AGAIN_NS)
		offer(copy, now);
	return copy->result;
}

void weft_gpu_copy_cancel(struct weft_gpu_copy *copy)
{
	pthread_mutex_lock(&lock);
	if (copy->result == -EAGAIN) {
		copy->result = -ECANCELED;
		if (copy->claimed) {
			abandoned_at = weft_now();
			abandoned++;
		}
	}
	pthread_mutex_unlock(&lock);
}

WEFT_NOINLINE void weft_gpu_copy_free(struct weft_gpu_copy *copy)
{
	if (!copy)
		return;
	weft_gpu_copy_cancel(copy);
	pthread_mutex_lock(&lock);
	put_and_unlock(copy);
}

void weft_gpu_copies_await_abandoned(void)
{
	while (abandoned && weft_now() < abandoned_at + WEFT_SEC)
		usleep(AWAIT_STEP_US);
}
