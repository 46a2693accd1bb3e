#include "net/service.h"

#include <pthread.h>

#include "base/util.h"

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
	struct weft_alerts *alerts = WEFT_OWNER(task, struct weft_alerts, task);

	alerts->handle(alerts);
	weft_task_watch(task, alerts->fd, alerts->fd < 0 ? 0 : EPOLLIN);
}

void weft_service_follow(struct weft_rail *rail)
{
	struct weft_loop *service = rail->alerts ? weft_service() : NULL;

	pthread_mutex_lock(&lock);
	if (service && !rail->alerts->task.loop) {
		weft_task_init(&rail->alerts->task, service, hear_alerts);
		weft_task_poke(&rail->alerts->task);
	}
	pthread_mutex_unlock(&lock);
}
