#include "base/lock.h"

#include <sched.h>
#include <unistd.h>

#include "base/clock.h"

#define YIELDS 200
#define HAND_OVER_NS WEFT_MSEC

void weft_lock_wait(struct weft_lock *lock)
{
	lock->waiters++;
	for (unsigned tries = 0; !weft_lock_try_acquire(lock); tries++) {
		if (tries < YIELDS)
			sched_yield();
		else
			usleep(20);
	}
	lock->waiters--;
}

void weft_lock_hand_over(struct weft_lock *lock)
{
	uint64_t until = weft_now() + HAND_OVER_NS;

	while (lock->waiters && !lock->held && weft_now() < until)
		sched_yield();
}
