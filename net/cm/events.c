#include "net/cm/events.h"

#include <pthread.h>

#include "net/cm/conn_list.h"

static void read_events(struct weft_task *task)
{
	struct weft_async_events *events = WEFT_CONTAINER_OF(task, struct weft_async_events, task);

	if (events->handle(events))
		weft_conn_list_kick_all();
	weft_task_watch(task, events->fd, events->fd < 0 ? 0 : EPOLLIN);
}

static void follow(struct weft_loop *loop, struct weft_async_events *events)
{
	if (!events || events->task.loop)
		return;
	weft_task_init(&events->task, loop, read_events);
	weft_task_kick(&events->task);
}

void weft_events_follow(struct weft_loop *loop, const struct weft_device *device)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

	pthread_mutex_lock(&lock);
	follow(loop, device->tcp_rails[0]->async_events);
	for (int i = 0; i < device->usable_rails; i++)
		follow(loop, device->rails[i]->async_events);
	pthread_mutex_unlock(&lock);
}
