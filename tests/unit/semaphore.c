/* The semaphore that has a timeout on the monotonic clock. */
#include <criterion/criterion.h>
#include <pthread.h>

#include "base/clock.h"
#include "base/semaphore.h"

#define THREADS 3
#define ROUNDS 100

Test(semaphore, counts_posts_and_times_out_no_sooner_than_asked)
{
	struct weft_sem sem = { 0 };
	uint64_t start = weft_now();

	cr_assert_not(weft_sem_wait_for(&sem, 5 * WEFT_MSEC));
	cr_assert_geq(weft_now() - start, 5 * WEFT_MSEC);
	weft_sem_post(&sem);
	weft_sem_post(&sem);
	cr_assert(weft_sem_wait_for(&sem, 0));
	cr_assert(weft_sem_wait_for(&sem, WEFT_SEC));
	cr_assert_not(weft_sem_wait_for(&sem, 0));
}

static struct weft_sem turn;
static int turns_taken;

static void *take_turns(void *unused)
{
	for (int i = 0; i < ROUNDS; i++) {
		int before;

		weft_sem_wait(&turn);
		before = turns_taken;
		sched_yield(); /* lets the others go to sleep */
		turns_taken = before + 1;
		weft_sem_post(&turn);
	}
	return unused;
}

Test(semaphore, several_sleepers_lose_no_post_and_share_none)
{
	pthread_t threads[THREADS];

	for (int i = 0; i < THREADS; i++)
		cr_assert_eq(pthread_create(&threads[i], NULL, take_turns, NULL), 0);
	weft_sem_post(&turn);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	cr_assert_eq(turns_taken, THREADS * ROUNDS);
}
