#include "tests/soak/soak.h"

#include <limits.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "tests/support/job.h"
#include "tests/support/resets.h"

#define RANKS 4
#define PERIODS 10
#define ROUNDS_TO_A_VISITOR 50
#define WARM_SECONDS 600 /* in half of this, every FIFO that can be needed has been made */

static struct {
	pthread_mutex_t lock; /* held during a fault */
	soak_fault *fault;
	uint64_t random;
	_Atomic long count;
	_Atomic bool over;
} harm = { .lock = PTHREAD_MUTEX_INITIALIZER };

struct held {
	int descriptors, threads;
	long heap_kib, mapped_kib, resident_kib;
};

static struct trial trials[4];

static uint64_t number_in(const char *name, uint64_t default_value)
{
	const char *text = getenv(name);

	return text ? strtoull(text, NULL, 10) : default_value;
}

void soak_reset(uint64_t *random)
{
	(void)random;
	reset_connections();
}

static void *do_harm(void *unused)
{
	while (!harm.over) {
		usleep(20000 + (useconds_t)random_below(&harm.random, 400000));
		pthread_mutex_lock(&harm.lock);
		harm.fault(&harm.random);
		harm.count++;
		pthread_mutex_unlock(&harm.lock);
	}
	return unused;
}

static void run_trials(struct world *world, int rank)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(trials); i++) {
		struct part part;

		part_fill(&part, &trials[i], RANKS, rank);
		OK_OR_WHY(part_call(&part, &trials[i], world->comms[rank]));
		part_check(&part, &trials[i], RANKS, rank);
	}
}

/* As one group on one thread, or with a thread for each rank. */
static void run_round(struct world *world, uint64_t *random)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(trials); i++) {
		trials[i] = random_trial(random, RANKS, 1 << 17);
		trials[i].registered = !random_below(random, 4);
	}
	if (random_below(random, 2))
		world_try(world, trials, WEFT_ARRAY_SIZE(trials));
	else
		each_rank(world, run_trials);
}

/* Ranks meet between faults: only connections promise to survive one. */
static void guard(uint64_t *random)
{
	struct world world;

	pthread_mutex_lock(&harm.lock);
	world_open(&world, RANKS, random_below(random, 2) ? NETWORK : UNEVEN);
	pthread_mutex_unlock(&harm.lock);
	run_round(&world, random);
	world_close(&world);
}

/*
 * What is allocated, and not what is resident: random sizes take an hour to touch every page of the
 * FIFOs. Mending comes and goes, and a leak raises the least that is held.
 */
static void keep_least(struct held *least)
{
	struct holdings now = holdings_of(getpid());
	struct mallinfo2 heap = mallinfo2();

	least->descriptors = WEFT_MIN(least->descriptors, now.descriptors);
	least->threads = WEFT_MIN(least->threads, now.threads);
	least->heap_kib = WEFT_MIN(least->heap_kib, (long)((heap.uordblks + heap.hblkhd) / KIB));
	least->mapped_kib = WEFT_MIN(least->mapped_kib, now.mapped_kib);
	least->resident_kib = WEFT_MIN(least->resident_kib, now.resident_kib);
}

static void check_flat(const struct held *warm, const struct held *last)
{
	MUST(last->threads <= warm->threads + 1 && last->descriptors <= 2 * warm->descriptors);
	MUST(last->heap_kib <= warm->heap_kib * 21 / 20);
	MUST(last->mapped_kib <= warm->mapped_kib * 21 / 20);
}

void soak(soak_fault *fault)
{
	uint64_t seconds = number_in("TEST_SECONDS", 2), random = number_in("TEST_FIRST_SEED", 1);
	struct held least[PERIODS];
	long rounds = 0, failovers = 0;
	struct world world;
	pthread_t thread;

	library_setup_with_log();
	setenv("NCCL_DEBUG", "WARN", 1);
	world_open(&world, RANKS, PAIRS);
	harm.fault = fault;
	harm.random = random_next(&random);
	MUST(!pthread_create(&thread, NULL, do_harm, NULL));
	for (int i = 0; i < PERIODS; i++) {
		least[i] = (struct held){ INT_MAX, INT_MAX, LONG_MAX, LONG_MAX, LONG_MAX };
		for (uint64_t end = weft_now() + seconds * 1000 * WEFT_MSEC / PERIODS;
		     weft_now() < end;) {
			run_round(&world, &random);
			if (++rounds % ROUNDS_TO_A_VISITOR == ROUNDS_TO_A_VISITOR / 10)
				guard(&random);
			keep_least(&least[i]);
		}
		failovers += log_count("Cause: ");
		if (seconds >= 60)
			fprintf(stderr,
				"%s: %ld collectives, %ld faults, %ld failovers; "
				"%d descriptors, %d threads, %ld KiB of heap, %ld mapped, %ld "
				"resident\n",
				criterion_current_test->name,
				rounds * (long)WEFT_ARRAY_SIZE(trials), harm.count, failovers,
				least[i].descriptors, least[i].threads, least[i].heap_kib,
				least[i].mapped_kib, least[i].resident_kib);
	}
	UNTIL(failovers += log_count("Cause: "))
		run_round(&world, &random);
	harm.over = true;
	pthread_join(thread, NULL);
	world_close(&world);
	if (seconds >= WARM_SECONDS)
		check_flat(&least[PERIODS / 2 - 1], &least[PERIODS - 1]);
}
