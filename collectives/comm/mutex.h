/* Asserting that a pthread mutex is held. */
#ifndef WEFT_COLLECTIVES_COMM_MUTEX_H
#define WEFT_COLLECTIVES_COMM_MUTEX_H

#include <errno.h>
#include <pthread.h>

#include "base/assert.h"

/*
 * Whether some thread holds the mutex; pthreads cannot tell which. Use it only inside
 * WEFT_ASSERT(), since it leaves a free mutex locked.
 */
static inline bool weft_mutex_is_held(pthread_mutex_t *mutex)
{
	return pthread_mutex_trylock(mutex) == EBUSY;
}

#endif
