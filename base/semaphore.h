/*
 * A semaphore whose timeout does not move when the host's clock is set. glibc's has such a timeout
 * only from 2.30, and Weft runs on 2.28. Zeroed memory is a semaphore with a count of 0.
 */
#ifndef WEFT_BASE_SEMAPHORE_H
#define WEFT_BASE_SEMAPHORE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct weft_sem {
	_Atomic uint32_t word; /* twice the count, plus 1 if a thread may be asleep */
};

/* The thread that this wakes may free the semaphore at once. */
void weft_sem_post(struct weft_sem *sem);
void weft_sem_wait(struct weft_sem *sem);
/* Returns false if the count stayed 0 for that long. With a timeout of 0 it makes no system call.
 */
bool weft_sem_wait_for(struct weft_sem *sem, uint64_t timeout_ns);

#endif
