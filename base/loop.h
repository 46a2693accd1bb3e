/*
 * An event loop is a thread that runs a task when the task is kicked, when its descriptor is ready
 * or when its timer expires, and otherwise sleeps. Loops last as long as the process.
 *
 * A task is freed only on its loop's thread, after weft_task_end(). To retire a task, another
 * thread sets a flag and kicks the task, both under a lock that the task's run function takes.
 */
#ifndef WEFT_BASE_LOOP_H
#define WEFT_BASE_LOOP_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/epoll.h>
#include <sys/queue.h>

struct weft_loop;

struct weft_task {
	/* A call may be spurious, so the function must check for itself what has happened. */
	void (*run)(struct weft_task *task);
	struct weft_loop *loop;
	TAILQ_ENTRY(weft_task) ready_link, timer_link;
	uint64_t due;
	uint32_t events;
	int fd;
	bool ready;
};

/* Start a thread that takes none of the application's signals. Returns 0 or a positive errno. */
int weft_thread_create(pthread_t *thread, const char *name, void *(*run)(void *arg), void *arg);
/* As weft_thread_create(), for a thread that nobody joins. */
int weft_thread_start(const char *name, void *(*run)(void *arg), void *arg);

/* Start a loop that keeps polling for spin_ns after its last task before it sleeps. */
int weft_loop_start(const char *name, uint64_t spin_ns, struct weft_loop **out);

/* Returns whether the loop is running tasks just now. It is only a hint, and any thread may ask. */
bool weft_loop_is_busy(const struct weft_loop *loop);
/* Whether a kick would have to wait. It would for ever if a signal has interrupted one. */
bool weft_loop_is_locked(struct weft_loop *loop);

void weft_task_init(struct weft_task *task, struct weft_loop *loop,
		    void (*run)(struct weft_task *task));

/* Have the task run soon. Any thread may call this, holding any lock. */
void weft_task_kick(struct weft_task *task);

/*
 * Run the task while fd has any of the EPOLL events. With no events, stop watching, which must be
 * done before fd is closed. Only the loop's thread may call this.
 */
void weft_task_watch(struct weft_task *task, int fd, uint32_t events);

/* Run the task once weft_now() reaches due; 0 cancels. Only the loop's thread may call this. */
void weft_task_wake_at(struct weft_task *task, uint64_t due);

/* Cancel the task's watch, timer and kick. Only the loop's thread may call this. */
void weft_task_end(struct weft_task *task);

#endif
