#include "base/lock.h"

#include <sched.h>
#include <unistd.h>

#define YIELDS 200

void weft_lock_wait(struct weft_lock *lock)
{
	for (unsigned tries = 0; !weft_lock_try_acquire(lock); tries++) {
		if (tries < YIELDS)
			sched_yield();
		else
			usleep(20);
	}
}
