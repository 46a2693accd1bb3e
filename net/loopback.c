#include "net/loopback.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/text.h"

#define PATIENCE_NS (100 * WEFT_MSEC) /* a working adapter takes microseconds */

struct weft_loopback {
	const struct weft_rail *rail;
	uint32_t outages; /* of the rail, when it was made */
	unsigned refs;
	LIST_ENTRY(weft_loopback) link;

	struct weft_lock lock; /* guards the rest */
	struct weft_ep *lane;
	uint32_t posted;
	_Atomic int err; /* unless 0, the lane has been fenced */
};

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER; /* guards the list and each refs */
static LIST_HEAD(, weft_loopback) loopbacks;

static struct weft_loopback *hold_working(const struct weft_rail *rail)
{
	struct weft_loopback *loopback;

	pthread_mutex_lock(&list_lock);
	LIST_FOREACH(loopback, &loopbacks, link)
		if (loopback->rail == rail && loopback->outages == rail->outages && !loopback->err)
			break;
	if (loopback)
		loopback->refs++;
	pthread_mutex_unlock(&list_lock);
	return loopback;
}

int weft_loopback_get(struct weft_rail *rail, struct weft_loopback **out, char why[WEFT_WHY_BYTES])
{
	const struct weft_ep_args args = {
		.flusher = true, .traffic_class = -1, .fd = -1, .thread = -1
	};
	struct weft_loopback *loopback;
	int err;

	if ((*out = hold_working(rail)))
		return 0;
	loopback = calloc(1, sizeof(*loopback));
	if (!loopback) {
		weft_text_copy(why, WEFT_WHY_BYTES, "out of memory");
		return -ENOMEM;
	}
	err = rail->transport->rail_ops->create_ep(rail, &args, &loopback->lane, why);
	if (err) {
		free(loopback);
		return err;
	}
	loopback->rail = rail;
	loopback->outages = rail->outages;
	loopback->refs = 1;
	pthread_mutex_lock(&list_lock);
	LIST_INSERT_HEAD(&loopbacks, loopback, link);
	pthread_mutex_unlock(&list_lock);
	*out = loopback;
	return 0;
}

static void give_up(struct weft_loopback *loopback, int err)
{
	if (loopback->err)
		return;
	loopback->lane->ops->fence(loopback->lane);
	loopback->err = err;
}

void weft_loopback_put(struct weft_loopback *loopback)
{
	bool last;

	pthread_mutex_lock(&list_lock);
	last = !--loopback->refs;
	if (last)
		LIST_REMOVE(loopback, link);
	pthread_mutex_unlock(&list_lock);
	if (!last)
		return;
	give_up(loopback, -ESHUTDOWN);
	loopback->lane->ops->close(loopback->lane);
	free(loopback);
}

static bool is_delivered(const struct weft_loopback *loopback, uint32_t ticket)
{
	return (int32_t)(atomic_load(&loopback->lane->delivered) - ticket) >= 0;
}

/* Needs the lock. Another connection's poll may have found the piece done already. */
static int poll_for(struct weft_loopback *loopback, uint32_t ticket)
{
	struct weft_ep *lane = loopback->lane;
	int err = loopback->err || is_delivered(loopback, ticket) ? 0 : lane->ops->poll(lane);

	if (err)
		give_up(loopback, err);
	if (loopback->err)
		return loopback->err;
	return is_delivered(loopback, ticket) ? 0 : -EAGAIN;
}

int weft_loopback_post(struct weft_loopback *loopback, const struct weft_frag *piece,
		       uint32_t *ticket)
{
	struct weft_ep *lane = loopback->lane;
	int err;

	weft_lock_acquire(&loopback->lock);
	/* The piece whose room it takes must be done. */
	err = poll_for(loopback, loopback->posted + 1 - lane->depth);
	if (!err) {
		lane->ops->post_frag(lane, piece);
		*ticket = ++loopback->posted;
	}
	weft_lock_release(&loopback->lock);
	return err;
}

int weft_loopback_test(struct weft_loopback *loopback, uint32_t ticket)
{
	int err;

	weft_lock_acquire(&loopback->lock);
	err = poll_for(loopback, ticket);
	weft_lock_release(&loopback->lock);
	return err;
}

const char *weft_loopback_why(const struct weft_loopback *loopback)
{
	return loopback->lane->why;
}

/* The thread may have been stopped meanwhile, and a poll takes only some of what is done. */
static bool is_stuck(struct weft_loopback *loopback, uint32_t ticket)
{
	uint32_t before;

	do {
		before = atomic_load(&loopback->lane->delivered);
		if (poll_for(loopback, ticket) != -EAGAIN)
			return false;
	} while (atomic_load(&loopback->lane->delivered) != before);
	return true;
}

int weft_loopback_await(struct weft_loopback *loopback, uint32_t ticket)
{
	uint64_t deadline = weft_now() + PATIENCE_NS;
	int err;

	while (weft_loopback_test(loopback, ticket) == -EAGAIN && weft_now() < deadline)
		sched_yield();
	weft_lock_acquire(&loopback->lock);
	if (is_stuck(loopback, ticket)) {
		weft_text_copy(
			loopback->lane->why, sizeof(loopback->lane->why),
			"the adapter did not answer its own read; look for its messages in dmesg");
		give_up(loopback, -ETIMEDOUT);
	}
	err = loopback->err;
	weft_lock_release(&loopback->lock);
	return err;
}
