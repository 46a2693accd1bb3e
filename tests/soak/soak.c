#include "tests/soak/soak.h"

#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "tests/library/resources.h"
#include "tests/library/windows.h"
#include "tests/support/counters.h"
#include "tests/support/env.h"
#include "tests/support/job.h"

#define RANKS 4
#define PERIODS 10
#define TRIALS_PER_ROUND 4
/* A short-lived world runs in this round, and then once in every so many. */
#define FIRST_SHORT_WORLD 5
#define ROUNDS_PER_SHORT_WORLD 50
/* In half of this time the random trials have made every FIFO that they can need. */
#define MEMORY_CHECK_SECONDS 600
#define PROGRESS_REPORT_SECONDS 60

/* The thread that injects faults. */
static struct {
	pthread_mutex_t lock; /* held during each fault, so holding it keeps faults away */
	const struct soak_fault *kinds;
	size_t kind_count;
	uint64_t random;
	_Atomic long faults, injected[SOAK_FAULT_KINDS], hits[SOAK_FAULT_KINDS];
	_Atomic bool stop;
	pthread_t thread;
} injector = { .lock = PTHREAD_MUTEX_INITIALIZER };

struct memory_use {
	long heap_kib, mapped_kib, resident_kib;
};

struct soak_run {
	const struct soak_hooks *hooks;
	struct world world; /* it lasts for the whole run */
	uint64_t random;
	long rounds;
	uint64_t longest_round_ns; /* in this period */
	struct resources baseline;
	long faults_checked; /* the faults that had been injected at the last check for leaks */
	struct memory_use memory[PERIODS];
};

static struct trial trials[TRIALS_PER_ROUND];
static size_t put_share;

void soak_sleep_up_to(uint64_t *random, size_t ms)
{
	usleep((useconds_t)random_below(random, ms * 1000));
}

/* Returns the first kind from `start` on, going round, that has yet to hit, or else `start`. */
static size_t next_kind_to_hit(size_t start)
{
	for (size_t i = 0; i < injector.kind_count; i++)
		if (!injector.hits[(start + i) % injector.kind_count])
			return (start + i) % injector.kind_count;
	return start;
}

static void inject_fault(void)
{
	size_t kind = next_kind_to_hit(random_below(&injector.random, injector.kind_count));

	injector.hits[kind] += injector.kinds[kind].inject(&injector.random);
	injector.injected[kind]++;
	injector.faults++;
}

static void *inject_faults(void *unused)
{
	while (!injector.stop) {
		usleep(20000);
		soak_sleep_up_to(&injector.random, 400);
		pthread_mutex_lock(&injector.lock);
		if (!injector.stop)
			inject_fault();
		pthread_mutex_unlock(&injector.lock);
	}
	return unused;
}

static void run_trials(struct world *world, int rank)
{
	for (int i = 0; i < TRIALS_PER_ROUND; i++)
		rank_try(world->comms[rank], &trials[i], RANKS, rank);
}

/* Each rank puts a share to every rank, and checks each share as soon as it has its signal. */
static void exchange_puts(struct world *world, int rank)
{
	ncclComm_t comm = world->comms[rank];
	struct window from = window_open(comm, put_share, rank + 1, NCCL_WIN_COLL_SYMMETRIC);
	struct window to = window_open(comm, RANKS * put_share, 0, NCCL_WIN_COLL_SYMMETRIC);

	/* No rank may put until its peers have cleared their windows. */
	for (int peer = 0; peer < RANKS; peer++)
		OK_OR_WHY(signal_rank(comm, rank, peer));
	for (int peer = 0; peer < RANKS; peer++) {
		OK_OR_WHY(wait_for(comm, rank, peer, 1));
		OK_OR_WHY(put_bytes(comm, rank, from.memory, put_share, peer, to,
				    (size_t)rank * put_share));
	}
	for (int peer = 0; peer < RANKS; peer++) {
		OK_OR_WHY(wait_for(comm, rank, peer, 1));
		MUST(has_pattern(to.memory + (size_t)peer * put_share, put_share, peer + 1, 0));
	}
	window_close(comm, from);
	window_close(comm, to);
}

static void run_puts(struct world *world, size_t share)
{
	put_share = share;
	each_rank(world, exchange_puts);
}

/* The trials run either as one group on one thread, or with a thread for each rank. */
static void run_random_trials(struct world *world, uint64_t *random)
{
	for (int i = 0; i < TRIALS_PER_ROUND; i++) {
		trials[i] = random_trial(random, RANKS, 1 << 17);
		trials[i].registered = random_below(random, 4) == 0;
	}
	if (random_below(random, 2))
		world_try(world, trials, TRIALS_PER_ROUND);
	else
		each_rank(world, run_trials);
}

/* Take the injector's lock. The ranks keep working, so that a fault in progress meets traffic. */
static void pause_faults(struct soak_run *run)
{
	while (pthread_mutex_trylock(&injector.lock))
		run_random_trials(&run->world, &run->random);
}

/* The rendezvous runs between faults, because only connections promise to survive a fault. */
static void run_short_world(struct soak_run *run)
{
	struct world world;

	pthread_mutex_lock(&injector.lock);
	world_open(&world, RANKS, random_below(&run->random, 2) ? NETWORK : UNEVEN);
	pthread_mutex_unlock(&injector.lock);
	run_random_trials(&world, &run->random);
	world_close(&world);
}

static void run_round(struct soak_run *run)
{
	run_random_trials(&run->world, &run->random);
	run_puts(&run->world,
		 1 + random_below(&run->random, (size_t)1 << random_below(&run->random, 20)));
	run->rounds++;
	if (run->rounds % ROUNDS_PER_SHORT_WORLD == FIRST_SHORT_WORLD)
		run_short_world(run);
}

/*
 * A large all-to-all on memory from ncclMemAlloc makes every descriptor that is made only on first
 * use, such as each rank's shared memory, and large puts make their connections, so that the
 * baseline has them all.
 */
static void warm_up(struct world *world)
{
	struct trial trial = { WEFT_ALL_TO_ALL, ncclFloat, .count = 1 << 17, .allocated = true };

	world_try(world, &trial, 1);
	run_puts(world, 1 << 19);
}

static void check_resources(struct soak_run *run, struct resources *baseline)
{
	resources_check(baseline);
	if (run->hooks->check_resources)
		run->hooks->check_resources();
}

static void check_between_faults(struct soak_run *run)
{
	if (injector.faults == run->faults_checked)
		return;
	pause_faults(run);
	check_resources(run, &run->baseline);
	run->faults_checked = injector.faults;
	pthread_mutex_unlock(&injector.lock);
}

/*
 * Lanes hold much of the memory, and so do connections that were just closed. So it is measured
 * between faults, once traffic has brought every lane back and those connections are freed.
 */
static struct memory_use measure_memory(struct soak_run *run)
{
	struct resource_usage usage;
	struct counters counters;
	struct mallinfo2 heap;

	pause_faults(run);
	warm_up(&run->world);
	check_resources(run, &run->baseline);
	COUNTERS_AWAIT(
		(counters = counters_of(SELF, ALL_CONNS), counters.unfreed == counters.open));
	usage = resource_usage_of(getpid());
	heap = mallinfo2();
	pthread_mutex_unlock(&injector.lock);
	return (struct memory_use){ (long)((heap.uordblks + heap.hblkhd) / KIB), usage.mapped_kib,
				    usage.resident_kib };
}

/* Run at least one round, and go on until the clock reads `end`. */
static void run_period(struct soak_run *run, uint64_t end)
{
	run->longest_round_ns = 0;
	do {
		uint64_t start = weft_now();

		run_round(run);
		run->longest_round_ns = WEFT_MAX(run->longest_round_ns, weft_now() - start);
	} while (weft_now() < end);
	check_between_faults(run);
}

/* The trace has the open connections, and the 32 that were closed last. */
static int traced_failovers(void)
{
	return counters_of(SELF, SENDERS).failovers;
}

static void report_period(const struct soak_run *run, const struct memory_use *memory)
{
	fprintf(stderr,
		"%s: %ld collectives, %ld faults, %d failovers, a round of %.1f s; %d descriptors, "
		"%d threads, %ld KiB of heap, %ld mapped, %ld resident\n",
		criterion_current_test->name, run->rounds * TRIALS_PER_ROUND, injector.faults,
		traced_failovers(), (double)run->longest_round_ns / WEFT_SEC,
		run->baseline.tcp_sockets + run->baseline.other_descriptors, run->baseline.threads,
		memory->heap_kib, memory->mapped_kib, memory->resident_kib);
}

/* A kind that has stopped hitting, in a run long enough to tell, would leave it mostly untested. */
static void report_faults(void)
{
	for (size_t i = 0; i < injector.kind_count; i++)
		fprintf(stderr, "%s: %s: %ld of %ld hit\n", criterion_current_test->name,
			injector.kinds[i].name, injector.hits[i], injector.injected[i]);
	for (size_t i = 0; i < injector.kind_count; i++)
		MUST(injector.injected[i] < 100 || injector.hits[i] >= injector.injected[i] / 10);
}

static bool has_covered_enough(const struct soak_run *run)
{
	return traced_failovers() > 0 &&
	       (!run->hooks->has_covered_enough || run->hooks->has_covered_enough());
}

/* Resident memory is not checked, since random sizes take an hour to touch every page of a FIFO. */
static void check_memory_is_flat(const struct memory_use *halfway, const struct memory_use *last)
{
	MUST(last->heap_kib <= halfway->heap_kib * 21 / 20);
	MUST(last->mapped_kib <= halfway->mapped_kib * 21 / 20);
}

void soak(const struct soak_hooks *hooks)
{
	struct soak_run run = { .hooks = hooks, .random = number_from("TEST_FIRST_SEED", 1) };
	uint64_t seconds = number_from("TEST_SECONDS", 2);
	struct resources with_no_world;
	uint64_t end;

	library_setup();
	world_open(&run.world, RANKS, PAIRS);
	warm_up(&run.world);
	world_close(&run.world);
	with_no_world = resources_baseline();

	world_open(&run.world, RANKS, PAIRS);
	warm_up(&run.world);
	injector.kinds = hooks->faults;
	while (injector.kind_count < SOAK_FAULT_KINDS && hooks->faults[injector.kind_count].name)
		injector.kind_count++;
	injector.random = random_next(&run.random);
	pthread_mutex_lock(&injector.lock);
	MUST(!pthread_create(&injector.thread, NULL, inject_faults, NULL));
	run.baseline = resources_baseline();
	pthread_mutex_unlock(&injector.lock);

	end = weft_now();
	for (int i = 0; i < PERIODS; i++) {
		end += seconds * WEFT_SEC / PERIODS;
		run_period(&run, end);
		if (seconds < PROGRESS_REPORT_SECONDS)
			continue;
		run.memory[i] = measure_memory(&run);
		report_period(&run, &run.memory[i]);
	}
	for (size_t i = 0; i < injector.kind_count; i++)
		UNTIL_OR_SAY(injector.hits[i], hooks->faults[i].name)
			run_round(&run);
	UNTIL(has_covered_enough(&run))
		run_round(&run);

	pause_faults(&run);
	check_resources(&run, &run.baseline);
	injector.stop = true;
	pthread_mutex_unlock(&injector.lock);
	pthread_join(injector.thread, NULL);
	report_faults();
	world_close(&run.world);
	check_resources(&run, &with_no_world);
	if (seconds >= MEMORY_CHECK_SECONDS)
		check_memory_is_flat(&run.memory[PERIODS / 2 - 1], &run.memory[PERIODS - 1]);
}
