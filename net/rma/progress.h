/*
 * Driving a whole group, on the caller's thread or on Weft's. One thread, weft-rma, serves all the
 * groups of a process, and leaves a group alone while its caller polls it.
 */
#ifndef WEFT_NET_RMA_PROGRESS_H
#define WEFT_NET_RMA_PROGRESS_H

#include "net/rma/group.h"

/* Give a new group to the thread. This needs no lock. */
int weft_rma_thread_add(struct weft_rma_group *group);
/* Have the thread free a group that has let go of everything. This takes the lock. */
void weft_rma_thread_free(struct weft_rma_group *group);

/* Make sure that the thread soon looks at work which the caller may leave behind. */
static inline void weft_rma_thread_wake(struct weft_rma_group *group)
{
	group->thread.has_new_work = true;
	if (weft_unlikely(!group->thread.ticking)) {
		group->thread.ticking = true;
		weft_task_kick(&group->thread.task);
	}
}

/*
 * Give the operations that use the region, or with NULL all of them, a moment to finish, and then
 * abort the connections of those that have not. The lock is dropped meanwhile.
 */
void weft_rma_finish_users(struct weft_rma_group *group, const struct weft_rma_region *region);

#endif
