#include "net/sock/thread.h"

#include "base/fork.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_loop *loop;

WEFT_IN_FORKED_CHILD(forget_thread)
{
	pthread_mutex_init(&lock, NULL);
	loop = NULL;
}

struct weft_loop *weft_service_loop(void)
{
	struct weft_loop *result;

	pthread_mutex_lock(&lock);
	if (!loop)
		weft_loop_start("weft-service", 0, &loop);
	result = loop;
	pthread_mutex_unlock(&lock);
	return result;
}
