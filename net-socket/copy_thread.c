/*
 * The process's pool of copy threads. One core moves only a few GB/s through TCP, and NCCL gives
 * all the connections of a GPU a single thread. A connection has one worker lane on each copy
 * thread, so a message can use the whole pool, and no two copy threads contend for a lane.
 */
#include <stdio.h>

#include "base/clock.h"
#include "base/fork.h"
#include "net-socket/tcp.h"

#define MAX_AUTOMATIC 8
/*
 * How long an idle thread spins. It is longer than the gaps within a collective, since waking a
 * thread costs tens of microseconds.
 */
#define SPIN_NS (200 * WEFT_USEC)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_loop *threads[WEFT_TCP_MAX_THREADS];

WEFT_IN_FORKED_CHILD(forget_threads)
{
	pthread_mutex_init(&lock, NULL);
	for (int i = 0; i < WEFT_TCP_MAX_THREADS; i++)
		threads[i] = NULL;
}

int weft_tcp_pool_size(const struct weft_config *config, int cores)
{
	/* Half the cores are left to the application. NCCL's proxy and the caller spin on two. */
	int free_cores = cores / 2 - 2;

	if (config->tcp_threads != WEFT_AUTO)
		return config->tcp_threads;
	return free_cores < 1 ? 0 : WEFT_MIN(free_cores, MAX_AUTOMATIC);
}

int weft_tcp_pool_thread(int index, struct weft_loop **out)
{
	char name[24];
	int err = 0;

	snprintf(name, sizeof(name), "weft-copy%d", index);
	pthread_mutex_lock(&lock);
	if (!threads[index])
		err = weft_loop_start(name, SPIN_NS, &threads[index]);
	*out = threads[index];
	pthread_mutex_unlock(&lock);
	return err;
}
