#include "base/semaphore.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

#define ASLEEP 1U
#define ONE 2U

void weft_sem_post(struct weft_sem *sem)
{
	uint32_t old = atomic_load(&sem->word);

	/* A count that nobody takes stops short of wrapping to 0. */
	while (!atomic_compare_exchange_weak(&sem->word, &old,
					     old > INT_MAX ? old : (old & ~ASLEEP) + ONE))
		;
	if (old & ASLEEP)
		syscall(SYS_futex, &sem->word, FUTEX_WAKE_PRIVATE, INT_MAX);
}

static bool take(struct weft_sem *sem)
{
	uint32_t old = atomic_load(&sem->word);

	while (old >= ONE)
		if (atomic_compare_exchange_weak(&sem->word, &old, old - ONE))
			return true;
	return false;
}

/* The deadline is on the monotonic clock, or NULL for none. */
static bool take_by(struct weft_sem *sem, const struct timespec *deadline)
{
	while (!take(sem)) {
		uint32_t empty = 0;

		/* The kernel returns at once if a post has changed the word since. */
		atomic_compare_exchange_strong(&sem->word, &empty, ASLEEP);
		if (syscall(SYS_futex, &sem->word, FUTEX_WAIT_BITSET_PRIVATE, ASLEEP, deadline,
			    NULL, FUTEX_BITSET_MATCH_ANY) &&
		    errno == ETIMEDOUT)
			return false;
	}
	return true;
}

void weft_sem_wait(struct weft_sem *sem)
{
	take_by(sem, NULL);
}

bool weft_sem_wait_for(struct weft_sem *sem, uint64_t timeout_ns)
{
	struct timespec deadline;

	if (!timeout_ns)
		return take(sem);
	deadline = weft_deadline(timeout_ns);
	return take_by(sem, &deadline);
}
