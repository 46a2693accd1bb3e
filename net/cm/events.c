#include "net/cm/events.h"

#include "base/fork.h"
#include "net/cm/conn_list.h"
#include "net/sock/local.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_task interfaces; /* It is kicked when an interface or an address changes. */

WEFT_IN_FORKED_CHILD(forget_subscription)
{
	pthread_mutex_init(&lock, NULL);
	interfaces.loop = NULL;
}

static void on_interfaces_changed(struct weft_task *task)
{
	(void)task;
	weft_conn_list_kick_all();
}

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
	pthread_mutex_lock(&lock);
	if (!interfaces.loop) {
		weft_task_init(&interfaces, loop, on_interfaces_changed);
		weft_local_subscribe(&interfaces);
	}
	for (int i = 0; i < device->usable_rails; i++)
		follow(loop, device->rails[i]->async_events);
	pthread_mutex_unlock(&lock);
}
