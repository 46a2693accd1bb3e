/*
 * A thread that runs tasks when they are poked, when their descriptor is ready or when their
 * time has come, and otherwise sleeps. Loops last as long as the process.
 *
 * A task is freed only on its loop's thread, after weft_task_end(). Another thread retires one by
 * setting a flag and poking it, both under a lock that the task's run function takes.
 */
#ifndef WEFT_BASE_LOOP_H
#define WEFT_BASE_LOOP_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/epoll.h>
#include <sys/queue.h>

struct weft_loop;

struct weft_task {
	/* Runs may be spurious, so it must look for itself at what has happened. */
	void (*run)(struct weft_task *task);
	struct weft_loop *loop;
	TAILQ_ENTRY(weft_task) ready_link, timer_link;
	uint64_t due;
	uint32_t events;
	int fd;
	bool ready;
};

/* Start a detached thread that takes none of the application's signals. Returns a positive errno.
 */
int weft_thread_start(const char *name, void *(*run)(void *arg), void *arg);

/* Start a loop that keeps polling for spin_ns after its last task before it sleeps. */
int weft_loop_start(const char *name, uint64_t spin_ns, struct weft_loop **out);

/* Whether it is running tasks just now. A hint, for any thread. */
bool weft_loop_is_busy(const struct weft_loop *loop);

void weft_task_init(struct weft_task *task, struct weft_loop *loop,
		    void (*run)(struct weft_task *task));

/* Have the task run soon. Any thread may call this, holding any lock. */
void weft_task_kick(struct weft_task *task);

/* The rest are for the loop's own thread. */

/* Run the task while fd has any of the EPOLL events. With 0, stop: do so before closing fd. */
void weft_task_watch(struct weft_task *task, int fd, uint32_t events);

/* Run the task once weft_now() reaches due; 0 cancels. */
void weft_task_wake_at(struct weft_task *task, uint64_t due);

void weft_task_end(struct weft_task *task);

#endif
