#include "net/service.h"

#include <pthread.h>

#include "net/conn.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

struct weft_loop *weft_service(void)
{
	static struct weft_loop *loop;
	struct weft_loop *result;

	pthread_mutex_lock(&lock);
	if (!loop)
		weft_loop_start("weft-service", 0, &loop);
	result = loop;
	pthread_mutex_unlock(&lock);
	return result;
}

static void hear_alerts(struct weft_task *task)
{
	struct weft_async_events *alerts = WEFT_CONTAINER_OF(task, struct weft_async_events, task);

	if (alerts->handle(alerts))
		weft_conns_stir();
	weft_task_watch(task, alerts->fd, alerts->fd < 0 ? 0 : EPOLLIN);
}

static void follow(struct weft_loop *service, struct weft_async_events *alerts)
{
	if (!alerts || alerts->task.loop)
		return;
	weft_task_init(&alerts->task, service, hear_alerts);
	weft_task_kick(&alerts->task);
}

void weft_service_follow(struct weft_loop *service, const struct weft_device *device)
{
	pthread_mutex_lock(&lock);
	follow(service, device->tcp_rails[0]->async_events);
	for (int i = 0; i < device->usable_rails; i++)
		follow(service, device->rails[i]->async_events);
	pthread_mutex_unlock(&lock);
}
