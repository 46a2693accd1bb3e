/*
 * The weft-connect threads, for calls of verbs that may block. One job never waits for another: it
 * takes an idle thread or gets a new one. A thread lingers after its job, because connections are
 * made in bursts.
 */
#include <time.h>

#include "base/clock.h"
#include "net-ib/ib.h"

#define LINGER_NS (100 * WEFT_MSEC)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER;
static STAILQ_HEAD(, weft_ib_job) jobs = STAILQ_HEAD_INITIALIZER(jobs);
static unsigned idle_threads; /* The waiting threads, less the jobs in the queue. */

static struct weft_ib_job *await_job(void)
{
	uint64_t until = weft_clock_read(CLOCK_REALTIME) + LINGER_NS;
	const struct timespec deadline = { (time_t)(until / WEFT_SEC), (long)(until % WEFT_SEC) };
	struct weft_ib_job *job;

	pthread_mutex_lock(&lock);
	idle_threads++;
	while (STAILQ_EMPTY(&jobs) && !pthread_cond_timedwait(&has_work, &lock, &deadline))
		;
	job = STAILQ_FIRST(&jobs);
	if (job)
		STAILQ_REMOVE_HEAD(&jobs, link);
	else
		idle_threads--;
	pthread_mutex_unlock(&lock);
	return job;
}

static void *run_jobs(void *first)
{
	for (struct weft_ib_job *job = first; job; job = await_job())
		job->run(job);
	return NULL;
}

int weft_ib_job_start(struct weft_ib_job *job)
{
	bool queued;

	pthread_mutex_lock(&lock);
	queued = idle_threads > 0;
	if (queued) {
		idle_threads--;
		STAILQ_INSERT_TAIL(&jobs, job, link);
	}
	pthread_mutex_unlock(&lock);
	if (queued)
		return pthread_cond_signal(&has_work);
	return weft_thread_start("weft-connect", run_jobs, job);
}
