/*
 * A lock for the data path, where one thread takes it for every call and others only seldom and
 * briefly. It costs a few instructions where a pthread mutex costs over fifty. Zero is unlocked.
 */
#ifndef WEFT_BASE_LOCK_H
#define WEFT_BASE_LOCK_H

#include <stdatomic.h>
#include <stdbool.h>

#include "base/util.h"

struct weft_lock {
	_Atomic bool held;
};

static inline bool weft_lock_try(struct weft_lock *lock)
{
	return !atomic_exchange_explicit(&lock->held, true, memory_order_acquire);
}

/* Yields, and in the end sleeps, so that a holder of lower priority gets to run. */
WEFT_COLD void weft_lock_wait(struct weft_lock *lock);

static inline void weft_lock_take(struct weft_lock *lock)
{
	if (weft_unlikely(!weft_lock_try(lock)))
		weft_lock_wait(lock);
}

static inline void weft_lock_give(struct weft_lock *lock)
{
	atomic_store_explicit(&lock->held, false, memory_order_release);
}

#endif
