#include "collectives/comm/last_error.h"

#include <pthread.h>
#include <string.h>

#include "base/clock.h"
#include "base/fork.h"
#include "base/text.h"

#define LOG_PREFIX "NET/Weft: "

static _Thread_local char thread_warning[WEFT_LINE_BYTES];
static _Thread_local uint64_t thread_warned_at;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Guards these two. */
static char last_error[WEFT_LINE_BYTES];
static uint64_t failed_at; /* when that was logged if it tells of a failure, or else 0 */

WEFT_IN_FORKED_CHILD(reset_lock)
{
	pthread_mutex_init(&lock, NULL);
}

void weft_thread_warning_keep(const char *text)
{
	weft_text_copy(thread_warning, sizeof(thread_warning), text);
	thread_warned_at = weft_now();
	pthread_mutex_lock(&lock);
	if (!failed_at)
		weft_text_copy(last_error, sizeof(last_error), text);
	pthread_mutex_unlock(&lock);
}

const char *weft_thread_cause(int err)
{
	if (!thread_warned_at || weft_now() - thread_warned_at > WEFT_SEC)
		return strerror(-err);
	return thread_warning +
	       (strncmp(thread_warning, LOG_PREFIX, strlen(LOG_PREFIX)) ? 0 : strlen(LOG_PREFIX));
}

const char *weft_thread_warning(void)
{
	return thread_warning;
}

void weft_last_error_set(void)
{
	pthread_mutex_lock(&lock);
	if (thread_warned_at > failed_at && weft_now() - thread_warned_at < WEFT_SEC) {
		weft_text_copy(last_error, sizeof(last_error), thread_warning);
		failed_at = thread_warned_at;
	}
	pthread_mutex_unlock(&lock);
}

void weft_last_error_get(char text[WEFT_LINE_BYTES])
{
	pthread_mutex_lock(&lock);
	weft_text_copy(text, WEFT_LINE_BYTES, last_error);
	pthread_mutex_unlock(&lock);
}
