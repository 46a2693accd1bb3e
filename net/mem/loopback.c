#include "net/mem/loopback.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/text.h"

#define TIMEOUT_NS (100 * WEFT_MSEC) /* A working adapter takes microseconds. */

struct weft_loopback {
	const struct weft_rail *rail;
	uint32_t outages; /* The rail's count when the lane was made. */
	unsigned refs;
	bool shared;
	LIST_ENTRY(weft_loopback) link;

	struct weft_lock lock; /* Guards ep and posted, and changes of err. */
	struct weft_ep *ep;
	uint32_t posted;
	_Atomic int err; /* If it is not 0, the lane has been fenced. */
};

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER; /* Guards the list and each refs. */
static LIST_HEAD(, weft_loopback) loopbacks;

static struct weft_loopback *hold_working(const struct weft_rail *rail)
{
	struct weft_loopback *loopback;

	pthread_mutex_lock(&list_lock);
	LIST_FOREACH(loopback, &loopbacks, link)
		if (loopback->rail == rail && loopback->outages == rail->outages &&
		    loopback->shared && !loopback->err)
			break;
	if (loopback)
		loopback->refs++;
	pthread_mutex_unlock(&list_lock);
	return loopback;
}

static int create(struct weft_rail *rail, bool shared, struct weft_loopback **out,
		  char why[WEFT_WHY_BYTES])
{
	const struct weft_ep_args args = {
		.flusher = true, .traffic_class = -1, .fd = -1, .thread = -1
	};
	struct weft_loopback *loopback;
	int err;

	loopback = calloc(1, sizeof(*loopback));
	if (!loopback) {
		weft_text_copy(why, WEFT_WHY_BYTES, "out of memory");
		return -ENOMEM;
	}
	err = rail->transport->rail_ops->create_ep(rail, &args, &loopback->ep, why);
	if (err) {
		free(loopback);
		return err;
	}
	loopback->rail = rail;
	loopback->outages = rail->outages;
	loopback->refs = 1;
	loopback->shared = shared;
	pthread_mutex_lock(&list_lock);
	LIST_INSERT_HEAD(&loopbacks, loopback, link);
	pthread_mutex_unlock(&list_lock);
	*out = loopback;
	return 0;
}

int weft_loopback_get(struct weft_rail *rail, struct weft_loopback **out, char why[WEFT_WHY_BYTES])
{
	*out = hold_working(rail);
	return *out ? 0 : create(rail, true, out, why);
}

int weft_loopback_open(struct weft_rail *rail, struct weft_loopback **out, char why[WEFT_WHY_BYTES])
{
	return create(rail, false, out, why);
}

static void fence(struct weft_loopback *loopback, int err)
{
	if (loopback->err)
		return;
	loopback->ep->ops->fence(loopback->ep);
	loopback->err = err;
}

struct weft_loopback *weft_loopback_hold(struct weft_loopback *loopback)
{
	pthread_mutex_lock(&list_lock);
	loopback->refs++;
	pthread_mutex_unlock(&list_lock);
	return loopback;
}

void weft_loopback_put(struct weft_loopback *loopback)
{
	bool last;

	pthread_mutex_lock(&list_lock);
	loopback->refs--;
	last = !loopback->refs;
	if (last)
		LIST_REMOVE(loopback, link);
	pthread_mutex_unlock(&list_lock);
	if (!last)
		return;
	fence(loopback, -ESHUTDOWN);
	loopback->ep->ops->close(loopback->ep);
	free(loopback);
}

static bool is_delivered(const struct weft_loopback *loopback, uint32_t seq)
{
	return (int32_t)(atomic_load(&loopback->ep->delivered) - seq) >= 0;
}

/* Another connection's poll may have found the fragment done already. */
static int poll_for(struct weft_loopback *loopback, uint32_t seq)
{
	struct weft_ep *ep = loopback->ep;
	int err = 0;

	WEFT_ASSERT(weft_lock_is_mine(&loopback->lock));
	if (!loopback->err && !is_delivered(loopback, seq))
		err = ep->ops->poll(ep);
	if (err)
		fence(loopback, err);
	if (loopback->err)
		return loopback->err;
	return is_delivered(loopback, seq) ? 0 : -EAGAIN;
}

int weft_loopback_post(struct weft_loopback *loopback, const struct weft_frag *frag, uint32_t *seq)
{
	struct weft_ep *ep = loopback->ep;
	int err;

	weft_lock_acquire(&loopback->lock);
	/* The fragment whose place in the queue this one takes must be done. */
	err = poll_for(loopback, loopback->posted + 1 - ep->depth);
	if (!err) {
		ep->ops->post_frag(ep, frag);
		*seq = ++loopback->posted;
	}
	weft_lock_release(&loopback->lock);
	return err;
}

int weft_loopback_test(struct weft_loopback *loopback, uint32_t seq)
{
	int err;

	weft_lock_acquire(&loopback->lock);
	err = poll_for(loopback, seq);
	weft_lock_release(&loopback->lock);
	return err;
}

bool weft_loopback_had_memory_fault(const struct weft_loopback *loopback)
{
	return loopback->err && loopback->ep->memory_fault;
}

const char *weft_loopback_why(const struct weft_loopback *loopback)
{
	return loopback->ep->why;
}

/*
 * A timeout alone proves nothing, since this thread may have been suspended and one poll reaps only
 * some completions. So poll for as long as that makes progress.
 */
static bool is_stuck(struct weft_loopback *loopback, uint32_t seq)
{
	uint32_t before;

	do {
		before = atomic_load(&loopback->ep->delivered);
		if (poll_for(loopback, seq) != -EAGAIN)
			return false;
	} while (atomic_load(&loopback->ep->delivered) != before);
	return true;
}

int weft_loopback_await(struct weft_loopback *loopback, uint32_t seq)
{
	uint64_t deadline = weft_now() + TIMEOUT_NS;
	int err;

	while (weft_loopback_test(loopback, seq) == -EAGAIN && weft_now() < deadline)
		sched_yield();
	weft_lock_acquire(&loopback->lock);
	if (is_stuck(loopback, seq)) {
		weft_text_copy(
			loopback->ep->why, sizeof(loopback->ep->why),
			"the adapter did not answer its own read; look for its messages in dmesg");
		fence(loopback, -ETIMEDOUT);
	}
	err = loopback->err;
	weft_lock_release(&loopback->lock);
	return err;
}

int weft_loopback_run(struct weft_loopback *loopback, const struct weft_frag *frag,
		      char why[WEFT_WHY_BYTES])
{
	uint32_t seq;
	int err = weft_loopback_post(loopback, frag, &seq);

	if (!err)
		err = weft_loopback_await(loopback, seq);
	if (err)
		weft_text_copy(why, WEFT_WHY_BYTES, weft_loopback_why(loopback));
	return err;
}
