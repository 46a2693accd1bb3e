#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "collectives/exec/gpu/gpu.h"

/* A kernel that has been told to stop takes some milliseconds. One that is queued may take any
 * time. */
#define STOP_WAIT_NS (200 * WEFT_MSEC)

/* The lock guards the other variables, which belong to the whole process. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_gpu_remains *in_use; /* whose kernels had not ended */
static struct weft_gpu_alloc *spare;
static LIST_HEAD(, weft_gpu_executor) executors;

void weft_gpu_release(const struct weft_gpu_runtime *runtime, struct weft_gpu_alloc *alloc)
{
	struct weft_gpu_guard guard;

	if (!alloc->is_on_host) {
		runtime->release(alloc->memory);
	} else if (!runtime->enter(alloc->device, &guard)) {
		runtime->host_unregister(alloc->memory);
		munmap(alloc->memory, alloc->bytes);
		runtime->leave(&guard);
	}
	free(alloc);
}

void weft_gpu_add_spare(struct weft_gpu_alloc *alloc)
{
	pthread_mutex_lock(&lock);
	alloc->next = spare;
	spare = alloc;
	pthread_mutex_unlock(&lock);
}

static void release_all(const struct weft_gpu_runtime *runtime, struct weft_gpu_alloc *allocs,
			bool may_wait)
{
	for (struct weft_gpu_alloc *next; allocs; allocs = next) {
		next = allocs->next;
		if (allocs->release_waits && !may_wait)
			weft_gpu_add_spare(allocs);
		else
			weft_gpu_release(runtime, allocs);
	}
}

/* The GPU must be current. */
static bool has_kernels(const struct weft_gpu_runtime *runtime,
			const struct weft_gpu_remains *remains)
{
	return runtime->is_clearing() ||
	       (remains->status &&
		__atomic_load_n(&remains->status->finished, __ATOMIC_ACQUIRE) < remains->serial) ||
	       (remains->replay_event && runtime->event_is_pending(remains->replay_event));
}

/* Release the remains if their kernels end in time. Returns whether they did. */
static bool try_to_release(const struct weft_gpu_runtime *runtime,
			   const struct weft_gpu_remains *remains, uint64_t timeout_ns,
			   bool may_wait)
{
	uint64_t deadline = weft_now() + timeout_ns;
	struct weft_gpu_guard guard;
	bool ended;

	if ((remains->has_unseen_replays && !may_wait) || runtime->enter(remains->device, &guard))
		return false;
	if (remains->has_unseen_replays)
		runtime->synchronize();
	while (!(ended = !has_kernels(runtime, remains)) && weft_now() < deadline)
		usleep(100);
	if (ended && remains->replay_event)
		runtime->event_destroy(remains->replay_event);
	runtime->leave(&guard);
	if (ended)
		release_all(runtime, remains->allocs, may_wait);
	return ended;
}

static void add_in_use(struct weft_gpu_remains *remains)
{
	pthread_mutex_lock(&lock);
	remains->next = in_use;
	in_use = remains;
	pthread_mutex_unlock(&lock);
}

static void release_ended(const struct weft_gpu_runtime *runtime, bool may_wait)
{
	struct weft_gpu_remains *list;

	pthread_mutex_lock(&lock);
	list = in_use;
	in_use = NULL;
	pthread_mutex_unlock(&lock);
	for (struct weft_gpu_remains *next; list; list = next) {
		next = list->next;
		if (try_to_release(runtime, list, 0, may_wait))
			free(list);
		else
			add_in_use(list);
	}
}

/* This function and the next need the lock. */
static bool may_have_kernels(void)
{
	const struct weft_gpu_executor *gpu;

	LIST_FOREACH(gpu, &executors, process_link)
		if (atomic_load(&gpu->order.ever_captured) ||
		    (atomic_load(&gpu->status) && weft_gpu_is_busy(gpu)))
			return true;
	return in_use != NULL;
}

static struct weft_gpu_alloc *take_shared_spares(void)
{
	struct weft_gpu_alloc **link = &spare, *taken = NULL;

	while (*link) {
		struct weft_gpu_alloc *alloc = *link;

		if (alloc->is_shared && !alloc->is_lent) {
			*link = alloc->next;
			alloc->next = taken;
			taken = alloc;
		} else {
			link = &alloc->next;
		}
	}
	return taken;
}

void weft_gpu_reclaim_open(struct weft_gpu_executor *gpu)
{
	struct weft_gpu_alloc *to_release;

	release_ended(gpu->runtime, false);
	pthread_mutex_lock(&lock);
	to_release = spare && !may_have_kernels() ? take_shared_spares() : NULL;
	LIST_INSERT_HEAD(&executors, gpu, process_link);
	pthread_mutex_unlock(&lock);
	release_all(gpu->runtime, to_release, true);
}

/* Without memory for a record, the remains are never released, which is safe. */
void weft_gpu_reclaim(struct weft_gpu_executor *gpu, struct weft_gpu_remains remains, bool may_wait)
{
	const struct weft_gpu_runtime *runtime = gpu->runtime;
	struct weft_gpu_alloc *to_release = NULL;
	struct weft_gpu_remains *copy;
	bool is_last;

	if (!try_to_release(runtime, &remains, STOP_WAIT_NS, may_wait) &&
	    (copy = malloc(sizeof(*copy)))) {
		*copy = remains;
		add_in_use(copy);
	}
	pthread_mutex_lock(&lock);
	LIST_REMOVE(gpu, process_link);
	is_last = LIST_EMPTY(&executors);
	if (is_last) {
		to_release = spare;
		spare = NULL;
	}
	pthread_mutex_unlock(&lock);
	release_ended(runtime, is_last);
	release_all(runtime, to_release, true);
}

static bool can_serve_as(const struct weft_gpu_alloc *alloc, const struct weft_gpu_alloc *wanted)
{
	return !alloc->is_shared && !wanted->is_shared && alloc->bytes == wanted->bytes &&
	       alloc->device == wanted->device && alloc->is_on_host == wanted->is_on_host &&
	       alloc->kind == wanted->kind;
}

struct weft_gpu_alloc *weft_gpu_take_spare(const struct weft_gpu_runtime *runtime,
					   const struct weft_gpu_alloc *wanted)
{
	struct weft_gpu_alloc **link = &spare, *alloc;

	release_ended(runtime, false);
	pthread_mutex_lock(&lock);
	while (*link && !can_serve_as(*link, wanted))
		link = &(*link)->next;
	alloc = *link;
	if (alloc)
		*link = alloc->next;
	pthread_mutex_unlock(&lock);
	return alloc;
}
