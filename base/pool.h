/*
 * Threads for calls that may block, so that the service thread and a lock's holder need not make
 * them. A job takes an idle thread, or gets a new one up to the pool's limit. Threads linger after
 * their jobs, since jobs come in bursts, and then end. The functions are thread-safe.
 */
#ifndef WEFT_BASE_POOL_H
#define WEFT_BASE_POOL_H

#include <pthread.h>
#include <sys/queue.h>

struct weft_pool_job {
	void (*run)(struct weft_pool_job *job); /* It may free the job. */
	STAILQ_ENTRY(weft_pool_job) link;
};

struct weft_pool {
	const char *name; /* Its threads'. */
	unsigned limit;
	pthread_mutex_t lock;
	pthread_cond_t has_work;
	STAILQ_HEAD(, weft_pool_job) jobs;
	unsigned queued, threads, idle;
};

/* The initialiser of `variable`. A forked child must not use a pool that its parent has used. */
#define WEFT_POOL(variable, name, limit)                                                           \
	{ name,                                                                                    \
	  limit,                                                                                   \
	  PTHREAD_MUTEX_INITIALIZER,                                                               \
	  PTHREAD_COND_INITIALIZER,                                                                \
	  STAILQ_HEAD_INITIALIZER((variable).jobs),                                                \
	  0,                                                                                       \
	  0,                                                                                       \
	  0 }

/* Returns 0, or a positive errno if the pool has no thread and cannot start one. */
int weft_pool_run(struct weft_pool *pool, struct weft_pool_job *job);

#endif
