/*
 * A lock for the data path, where one thread takes it for every call and other threads take it
 * seldom and briefly. It costs a few instructions where a pthread mutex costs over fifty. A zeroed
 * lock is unlocked. It is not recursive.
 */
#ifndef WEFT_BASE_LOCK_H
#define WEFT_BASE_LOCK_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "base/assert.h"

struct weft_lock {
	_Atomic bool held;
	_Atomic unsigned waiters;
	_Atomic pthread_t owner; /* It is kept only in builds with assertions. */
};

/* Whether the calling thread holds the lock. Use it only inside WEFT_ASSERT(). */
static inline bool weft_lock_is_mine(const struct weft_lock *lock)
{
	return pthread_equal(atomic_load_explicit(&lock->owner, memory_order_relaxed),
			     pthread_self());
}

static inline bool weft_lock_try_acquire(struct weft_lock *lock)
{
	if (atomic_exchange_explicit(&lock->held, true, memory_order_acquire))
		return false;
	if (WEFT_ASSERTS)
		atomic_store_explicit(&lock->owner, pthread_self(), memory_order_relaxed);
	return true;
}

/* Take the lock. It yields, and in the end sleeps, so that a holder of lower priority can run. */
WEFT_COLD void weft_lock_wait(struct weft_lock *lock);

/*
 * Wait briefly until a thread that is waiting for the lock has it. A thread that polls calls this
 * after a release, since it would otherwise take the lock again before any other could.
 */
WEFT_COLD void weft_lock_hand_over(struct weft_lock *lock);

/* Hand the lock over if any thread is waiting for it. */
static inline void weft_lock_offer(struct weft_lock *lock)
{
	if (weft_unlikely(atomic_load_explicit(&lock->waiters, memory_order_relaxed)))
		weft_lock_hand_over(lock);
}

static inline void weft_lock_acquire(struct weft_lock *lock)
{
	WEFT_ASSERT(!weft_lock_is_mine(lock));
	if (weft_unlikely(!weft_lock_try_acquire(lock)))
		weft_lock_wait(lock);
}

static inline void weft_lock_release(struct weft_lock *lock)
{
	WEFT_ASSERT(weft_lock_is_mine(lock));
	if (WEFT_ASSERTS)
		atomic_store_explicit(&lock->owner, 0, memory_order_relaxed);
	atomic_store_explicit(&lock->held, false, memory_order_release);
}

#endif
