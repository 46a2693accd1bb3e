#include "base/pool.h"

#include "base/clock.h"
#include "base/loop.h"

#define LINGER_NS (100 * WEFT_MSEC)

static struct weft_pool_job *await_job(struct weft_pool *pool)
{
	uint64_t until = weft_clock_read(CLOCK_REALTIME) + LINGER_NS;
	const struct timespec deadline = { (time_t)(until / WEFT_SEC), (long)(until % WEFT_SEC) };
	struct weft_pool_job *job;

	pthread_mutex_lock(&pool->lock);
	pool->idle++;
	while (!pool->queued && !pthread_cond_timedwait(&pool->has_work, &pool->lock, &deadline))
		;
	pool->idle--;
	job = STAILQ_FIRST(&pool->jobs);
	if (job) {
		STAILQ_REMOVE_HEAD(&pool->jobs, link);
		pool->queued--;
	} else {
		pool->threads--;
	}
	pthread_mutex_unlock(&pool->lock);
	return job;
}

static void *run_jobs(void *pool)
{
	for (struct weft_pool_job *job; (job = await_job(pool));)
		job->run(job);
	return NULL;
}

int weft_pool_run(struct weft_pool *pool, struct weft_pool_job *job)
{
	int err = 0;

	pthread_mutex_lock(&pool->lock);
	if (pool->queued >= pool->idle && pool->threads < pool->limit) {
		err = weft_thread_start(pool->name, run_jobs, pool);
		pool->threads += !err;
	}
	if (pool->threads) {
		STAILQ_INSERT_TAIL(&pool->jobs, job, link);
		pool->queued++;
		pthread_cond_signal(&pool->has_work);
		err = 0;
	}
	pthread_mutex_unlock(&pool->lock);
	return err;
}
