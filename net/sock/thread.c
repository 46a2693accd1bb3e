#include "net/sock/thread.h"

#include <pthread.h>

struct weft_loop *weft_service_loop(void)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static struct weft_loop *loop;
	struct weft_loop *result;

	pthread_mutex_lock(&lock);
	if (!loop)
		weft_loop_start("weft-service", 0, &loop);
	result = loop;
	pthread_mutex_unlock(&lock);
	return result;
}
