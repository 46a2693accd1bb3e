#include "base/loop.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/cpu.h"
#include "base/log.h"
#include "base/socket.h"

#define RETRY_NS (10 * WEFT_MSEC)

TAILQ_HEAD(task_list, weft_task);

struct weft_loop {
	pthread_mutex_t lock; /* It guards the ready list. No other lock is taken inside it. */
	struct task_list ready;
	_Atomic int ready_count;
	_Atomic bool asleep, busy;
	struct task_list timers; /* soonest first */
	uint64_t spin_ns;
	int epoll_fd;
	int wakeup_fd;
};

static void make_ready(struct weft_task *task)
{
	struct weft_loop *loop = task->loop;

	pthread_mutex_lock(&loop->lock);
	if (!task->ready) {
		task->ready = true;
		TAILQ_INSERT_TAIL(&loop->ready, task, ready_link);
		atomic_fetch_add(&loop->ready_count, 1);
	}
	pthread_mutex_unlock(&loop->lock);
}

bool weft_loop_is_locked(struct weft_loop *loop)
{
	if (pthread_mutex_trylock(&loop->lock))
		return true;
	pthread_mutex_unlock(&loop->lock);
	return false;
}

/* Take task off the ready list. If task is NULL, take the first task on the list. */
static struct weft_task *take_ready(struct weft_loop *loop, struct weft_task *task)
{
	pthread_mutex_lock(&loop->lock);
	if (!task)
		task = TAILQ_FIRST(&loop->ready);
	if (task && task->ready) {
		task->ready = false;
		TAILQ_REMOVE(&loop->ready, task, ready_link);
		atomic_fetch_sub(&loop->ready_count, 1);
	}
	pthread_mutex_unlock(&loop->lock);
	return task;
}

/* Mark the loop as asleep. Returns how many milliseconds it may sleep, or -1 for no limit. */
static int prepare_sleep(struct weft_loop *loop)
{
	const struct weft_task *next = TAILQ_FIRST(&loop->timers);
	uint64_t now = weft_now();

	/*
	 * A kick stores ready_count and then loads asleep. The loop does the reverse, so at least
	 * one of the two threads sees the other's store.
	 */
	atomic_store(&loop->asleep, true);
	if (atomic_load(&loop->ready_count) || (next && next->due <= now))
		return 0;
	return next ? (int)WEFT_DIV_UP(next->due - now, WEFT_MSEC) : -1;
}

/* Events only mark tasks ready, so a task that ends another leaves no stale pointer here. */
static void poll_events(struct weft_loop *loop, int timeout_ms)
{
	struct epoll_event events[64];
	int count = epoll_wait(loop->epoll_fd, events, WEFT_ARRAY_SIZE(events), timeout_ms);
	struct weft_task *task;
	eventfd_t wakeups;

	if (atomic_load_explicit(&loop->asleep, memory_order_relaxed))
		atomic_store(&loop->asleep, false);
	for (int i = 0; i < count; i++) {
		if (events[i].data.ptr)
			make_ready(events[i].data.ptr);
		else
			eventfd_read(loop->wakeup_fd, &wakeups);
	}
	while ((task = TAILQ_FIRST(&loop->timers)) && task->due <= weft_now()) {
		weft_task_wake_at(task, 0);
		make_ready(task);
	}
}

static void *loop_main(void *arg)
{
	struct weft_loop *loop = arg;
	uint64_t spin_until = 0;

	sched_setaffinity(0, sizeof(cpu_set_t), weft_cpu_mask());
	for (;;) {
		struct weft_task *task;
		int count;

		poll_events(loop, weft_now() < spin_until ? 0 : prepare_sleep(loop));
		count = atomic_load(&loop->ready_count);
		if (!count) {
			sched_yield(); /* A spinning loop must not keep a core from real work. */
			continue;
		}
		atomic_store_explicit(&loop->busy, true, memory_order_relaxed);
		while (count-- && (task = take_ready(loop, NULL)))
			task->run(task);
		atomic_store_explicit(&loop->busy, false, memory_order_relaxed);
		spin_until = weft_now() + loop->spin_ns;
	}
	return NULL;
}

int weft_thread_create(pthread_t *thread, const char *name, void *(*run)(void *arg), void *arg)
{
	sigset_t all, before;
	int err;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	err = pthread_create(thread, NULL, run, arg);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (!err)
		pthread_setname_np(*thread, name);
	return err;
}

int weft_thread_start(const char *name, void *(*run)(void *arg), void *arg)
{
	pthread_t thread;
	int err = weft_thread_create(&thread, name, run, arg);

	return err ? err : pthread_detach(thread);
}

int weft_loop_start(const char *name, uint64_t spin_ns, struct weft_loop **out)
{
	struct weft_loop *loop = calloc(1, sizeof(*loop));
	struct epoll_event wakeup = { .events = EPOLLIN };
	int err;

	if (!loop)
		return weft_fail(ENOMEM, "cannot start the thread %s", name);
	pthread_mutex_init(&loop->lock, NULL);
	TAILQ_INIT(&loop->ready);
	TAILQ_INIT(&loop->timers);
	loop->spin_ns = spin_ns;
	loop->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	loop->wakeup_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (loop->epoll_fd < 0 || loop->wakeup_fd < 0 ||
	    epoll_ctl(loop->epoll_fd, EPOLL_CTL_ADD, loop->wakeup_fd, &wakeup))
		err = errno;
	else
		err = weft_thread_start(name, loop_main, loop);
	if (!err) {
		*out = loop;
		return 0;
	}
	if (loop->epoll_fd >= 0)
		close(loop->epoll_fd);
	if (loop->wakeup_fd >= 0)
		close(loop->wakeup_fd);
	free(loop);
	return weft_fail(err, "cannot start the thread %s%s", name, weft_socket_hint(err));
}

bool weft_loop_is_busy(const struct weft_loop *loop)
{
	return atomic_load_explicit(&loop->busy, memory_order_relaxed);
}

void weft_task_init(struct weft_task *task, struct weft_loop *loop,
		    void (*run)(struct weft_task *task))
{
	*task = (struct weft_task){ .run = run, .loop = loop };
}

void weft_task_kick(struct weft_task *task)
{
	struct weft_loop *loop = task->loop; /* The task may be freed once it is ready. */

	make_ready(task);
	if (atomic_load(&loop->asleep) && atomic_exchange(&loop->asleep, false))
		eventfd_write(loop->wakeup_fd, 1);
}

void weft_task_watch(struct weft_task *task, int fd, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.ptr = task };
	int epoll_fd = task->loop->epoll_fd;

	if (task->events && (!events || fd != task->fd)) {
		epoll_ctl(epoll_fd, EPOLL_CTL_DEL, task->fd, NULL);
		task->events = 0;
	}
	if (events == task->events)
		return;
	/* If the kernel has no epoll watch left, run the task from a timer until it has one. */
	if (epoll_ctl(epoll_fd, task->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, fd, &event)) {
		weft_task_wake_at(task, weft_now() + RETRY_NS);
		return;
	}
	task->fd = fd;
	task->events = events;
}

/*
 * Returns the last timer that is due no later than due, or NULL. Short timers gather at the front
 * of the list and long timeouts at its back, so the search starts from the nearer end.
 */
static struct weft_task *last_due_by(struct task_list *timers, uint64_t due)
{
	struct weft_task *first = TAILQ_FIRST(timers), *last = TAILQ_LAST(timers, task_list), *task;

	if (!last || last->due <= due)
		return last;
	if (due < first->due || due - first->due < last->due - due) {
		for (task = first; task->due <= due;)
			task = TAILQ_NEXT(task, timer_link);
		return TAILQ_PREV(task, task_list, timer_link);
	}
	TAILQ_FOREACH_REVERSE(task, timers, task_list, timer_link)
		if (task->due <= due)
			break;
	return task;
}

void weft_task_wake_at(struct weft_task *task, uint64_t due)
{
	struct task_list *timers = &task->loop->timers;
	struct weft_task *before;

	if (task->due)
		TAILQ_REMOVE(timers, task, timer_link);
	task->due = due;
	if (!due)
		return;
	before = last_due_by(timers, due);
	if (before)
		TAILQ_INSERT_AFTER(timers, before, task, timer_link);
	else
		TAILQ_INSERT_HEAD(timers, task, timer_link);
}

void weft_task_end(struct weft_task *task)
{
	weft_task_watch(task, -1, 0);
	weft_task_wake_at(task, 0);
	take_ready(task->loop, task);
}
