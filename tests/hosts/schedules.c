/*
 * Seeded schedules of faults in init, split, shrink and destroy, on the real library and the real
 * kernel's TCP. A seed chooses the stage, the faults and the packet at which each begins. How the
 * ranks interleave is left to the kernel.
 *
 * TEST_SCHEDULES is how many run, and TEST_FIRST_SEED is the first seed.
 */
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "tests/hosts/ranks.h"
#include "tests/hosts/switch.h"

#define DEFAULT_SCHEDULES 2000
#define MAX_WORKERS 64 /* A schedule mostly sleeps, so many run side by side. */
#define FAULTS 2
/* A rail that resets for longer, beside one that is silent, is how an exit looks. */
#define SHORT_RESET_MS 250
#define MAX_OUTAGE_MS 1200

enum stage {
	STAGE_INIT,
	STAGE_SPLIT,
	STAGE_SHRINK,
	STAGE_DESTROY,
	STAGES
};

enum shape {
	ONE_RAIL,   /* Only one rail is harmed. */
	BOTH_RAILS, /* Both are, and one of them heals. */
	NO_PATH,    /* Both are, for good. */
	SHAPES
};

/* The steps of a rank. */
enum {
	IN_STAGE = 1,
	PAST_STAGE
};

static const char *const stage_names[] = { "init", "split", "shrink", "destroy" };
static const char *const shape_names[] = { "one rail", "both rails", "no path" };
static const char *const harm_names[] = { "drop", "carrier", "delay", "icmp", "reset" };

static struct schedule {
	uint64_t seed;
	enum stage stage;
	enum shape shape;
	int chosen_rank; /* the one that a shrink leaves out, or the root of the last broadcast */
	int fault_count;
	struct fault faults[FAULTS];
	int begins_at[FAULTS]; /* the number of a packet, counted from the stage's start */
} schedule;

/* What the workers share. */
static struct tally {
	_Atomic uint64_t next_seed;
	uint64_t end_seed;
	int stage_packets[STAGES]; /* in a healthy run */
	_Atomic int hit[STAGES][SHAPES][HARMS];
	_Atomic int ended_in_error[STAGES];
} *tally;

/* A waiting rank naps where it would yield, since there are two hundred for each pair of cores. */
WEFT_EXPORT int sched_yield(void)
{
	return usleep(schedule.seed ? 1000 : 1);
}

static void run_child(void)
{
	ncclComm_t child = NULL;

	if (schedule.stage == STAGE_SPLIT)
		CALL(ncclCommSplit(comm, 0, -rank, &child, NULL));
	else if (rank != schedule.chosen_rank)
		CALL(ncclCommShrink(comm, &schedule.chosen_rank, 1, &child, NULL, 0));
	if (child)
		all_reduce(child, 500);
	CALL(ncclCommDestroy(child));
}

/* A rank exits with no destructors, so only what destroy has delivered counts. */
static void run_rank(void)
{
	if (schedule.stage == STAGE_INIT)
		reach(IN_STAGE);
	join();
	if (schedule.stage == STAGE_DESTROY)
		all_reduce(comm, 500);
	reach(IN_STAGE);
	if (schedule.stage == STAGE_SPLIT || schedule.stage == STAGE_SHRINK)
		run_child();
	if (schedule.stage == STAGE_DESTROY)
		broadcast(comm, schedule.chosen_rank, 2000, schedule.seed);
	else
		all_reduce(comm, 500);
	reach(PAST_STAGE);
	CALL(ncclCommDestroy(comm));
	_exit(EXIT_SUCCESS);
}

static uint64_t draw_ms(uint64_t *random, size_t most)
{
	return (1 + random_below(random, most)) * WEFT_MSEC;
}

static void draw_fault(uint64_t *random, int index)
{
	const struct fault *first = &schedule.faults[0];
	struct fault *fault = &schedule.faults[index];
	bool heals = random_below(random, 2);

	fault->harm = (enum harm)random_below(random, HARMS);
	fault->rail = (int)random_below(random, RAILS);
	fault->host = (int)random_below(random, HOSTS + 1);
	fault->delay_ns = draw_ms(random, random_below(random, 2) ? 30 : 600);
	if (index)
		fault->rail = schedule.shape == ONE_RAIL ? first->rail : 1 - first->rail;
	if (schedule.shape == BOTH_RAILS)
		heals |= fault->harm == HARM_RESET || (index && !first->lasts_ns);
	if (schedule.shape == NO_PATH) {
		heals = false;
		fault->host = index ? first->host : fault->host;
		fault->harm = fault->harm == HARM_DELAY ? HARM_DROP : fault->harm;
	}
	if (heals)
		fault->lasts_ns =
			draw_ms(random, fault->harm == HARM_RESET && schedule.shape == BOTH_RAILS
						? SHORT_RESET_MS
						: MAX_OUTAGE_MS);
	schedule.begins_at[index] =
		(int)random_below(random, (size_t)tally->stage_packets[schedule.stage]);
	if (index && random_below(random, 2))
		schedule.begins_at[index] = schedule.begins_at[0];
}

static void draw_schedule(uint64_t seed)
{
	uint64_t random = seed;

	schedule = (struct schedule){ .seed = seed, .stage = seed % STAGES };
	schedule.shape = (enum shape)(random_below(&random, 5) / 2);
	schedule.chosen_rank = (int)random_below(&random, HOSTS);
	schedule.fault_count = schedule.shape == ONE_RAIL && random_below(&random, 2) ? 1 : FAULTS;
	for (int i = 0; i < schedule.fault_count; i++)
		draw_fault(&random, i);
}

static _Noreturn void fail_schedule(int number, const char *what)
{
	fprintf(stderr,
		"TEST_FIRST_SEED=%llu: rank %d %s. The stage is %s, with rank %d chosen; %s:\n",
		(unsigned long long)schedule.seed, number, what, stage_names[schedule.stage],
		schedule.chosen_rank, shape_names[schedule.shape]);
	for (int i = 0; i < schedule.fault_count; i++) {
		const struct fault *fault = &schedule.faults[i];

		fprintf(stderr, "  %s (%d ms) on rail %d of host %d, from packet %d, for %d ms\n",
			harm_names[fault->harm], (int)(fault->delay_ns / WEFT_MSEC), fault->rail,
			fault->host, schedule.begins_at[i], (int)(fault->lasts_ns / WEFT_MSEC));
	}
	ranks_show();
	_exit(EXIT_FAILURE);
}

static int count_waits_for_failed_joiner(const struct weft_trace_comm *traced, uint64_t unused)
{
	(void)unused;
	return traced->setup_msgs == 1 && traced->awaited >= 0 && traced->waited_ms > 1500 &&
	       rank_poll(traced->awaited) == RANK_GOT_ERROR;
}

/*
 * A rank whose call has never reached the root cannot be told from one that has yet to start. It
 * gets the error, and the others go on waiting for it, with a warning.
 */
static bool waits_for_unheard_rank(int number)
{
	return schedule.shape == NO_PATH && schedule.stage == STAGE_INIT &&
	       sum_over_comms(board->of[number].pid, count_waits_for_failed_joiner, 0);
}

/* Returns a rank that has yet to end, or -1. */
static int find_running_rank(void)
{
	for (int number = 0; number < HOSTS; number++)
		if (rank_poll(number) == RANK_RUNS && !waits_for_unheard_rank(number))
			return number;
	return -1;
}

static bool stage_has_begun(void)
{
	for (int number = 0; number < HOSTS; number++)
		if (board->of[number].step >= IN_STAGE)
			return true;
	return false;
}

/* Returns how many packets there were from the stage's start. */
static int run_schedule(void)
{
	uint64_t checked_at = weft_now(), deadline = checked_at + patience();
	int packets = 0, running = 0;

	set_timeouts(schedule.shape == NO_PATH ? "1" : "600");
	switch_clear();
	ranks_prepare(HOSTS);
	for (int number = 0; number < HOSTS; number++) {
		switch_enter(number);
		ranks_fork(number, run_rank);
	}
	while (running >= 0) {
		bool begun = stage_has_begun();
		uint64_t now = weft_now();

		for (int i = 0; i < schedule.fault_count; i++)
			if (begun && packets >= schedule.begins_at[i] &&
			    !schedule.faults[i].began_at)
				schedule.faults[i].began_at = now;
		if (switch_step(schedule.faults, schedule.fault_count))
			packets += stage_has_begun();
		if (now - checked_at < 20 * WEFT_MSEC)
			continue;
		checked_at = now;
		running = find_running_rank();
		if (running >= 0 && now > deadline)
			fail_schedule(running, "hangs");
	}
	return packets;
}

/* If a rank lacks the last broadcast, the one that was to pass it on must have an error too. */
static void check_that_loss_is_reported(void)
{
	int lacking = -1, errors = 0;

	/* A peer whose port keeps resetting is taken to have exited, and is then owed nothing. */
	for (int i = 0; i < schedule.fault_count; i++)
		if (schedule.faults[i].harm == HARM_RESET)
			return;
	for (int number = 0; number < HOSTS; number++) {
		if (board->of[number].step < PAST_STAGE)
			lacking = number;
		errors += rank_poll(number) == RANK_GOT_ERROR;
	}
	if (lacking >= 0 && errors == 1)
		fail_schedule(lacking, "lacks data that all other ranks have reported delivered");
}

static void check_outcome(void)
{
	bool any_error = false;

	for (int number = 0; number < HOSTS; number++) {
		enum rank_end end = rank_poll(number);

		if (end == RANK_BROKE)
			fail_schedule(number, "has a wrong result, or has crashed");
		if (end == RANK_GOT_ERROR && schedule.shape != NO_PATH)
			fail_schedule(number, "has failed though a path was left");
		if (end == RANK_GOT_ERROR && !strstr(board->of[number].error, "10.9."))
			fail_schedule(number, "has an error that names no path");
		any_error |= end == RANK_GOT_ERROR;
	}
	if (schedule.stage == STAGE_DESTROY)
		check_that_loss_is_reported();
	for (int number = 0; number < HOSTS; number++)
		if (rank_poll(number) == RANK_RUNS)
			rank_kill(number);
	tally->ended_in_error[schedule.stage] += any_error;
	for (int i = 0; i < schedule.fault_count; i++)
		if (schedule.faults[i].packets)
			tally->hit[schedule.stage][schedule.shape][schedule.faults[i].harm]++;
}

static void count_stage_packets(void)
{
	for (enum stage stage = 0; stage < STAGES; stage++) {
		schedule = (struct schedule){ .stage = stage };
		tally->stage_packets[stage] = run_schedule();
		check_outcome();
	}
}

static void run_schedules(void)
{
	for (uint64_t seed; (seed = tally->next_seed++) < tally->end_seed;) {
		draw_schedule(seed);
		run_schedule();
		check_outcome();
	}
}

static int remove_file(const char *path, const struct stat *file, int type, struct FTW *walk)
{
	(void)file, (void)type, (void)walk;
	return remove(path);
}

/* Each worker has its own hosts, and its own folder for the traces that its ranks leave. */
static bool run_workers(int count, void (*work)(void))
{
	char folder[] = "/dev/shm/weft-schedules-XXXXXX", path[64];
	bool passed = true;
	int status;

	MUST(mkdtemp(folder));
	for (int i = 0; i < count; i++) {
		if (fork())
			continue;
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		snprintf(path, sizeof(path), "%s/%d", folder, i);
		setenv("WEFT_TRACE_DIR", path, 1);
		switch_open();
		work();
		_exit(EXIT_SUCCESS);
	}
	while (wait(&status) > 0)
		passed &= !status;
	nftw(folder, remove_file, 4, FTW_DEPTH | FTW_PHYS);
	return passed;
}

static void check_coverage(void)
{
	for (enum stage stage = 0; stage < STAGES; stage++) {
		cr_assert_gt(tally->ended_in_error[stage], 20, "%s", stage_names[stage]);
		for (int i = 0; i < SHAPES * HARMS; i++)
			cr_assert(tally->hit[stage][i / HARMS][i % HARMS] >= 5 ||
					  i == NO_PATH * HARMS + HARM_DELAY,
				  "%s, %s: too few faults of the kind %s have hit a packet",
				  stage_names[stage], shape_names[i / HARMS],
				  harm_names[i % HARMS]);
	}
}

Test(start_schedules, end_rightly_with_a_path_left_and_otherwise_name_the_path)
{
	uint64_t count = number_from("TEST_SCHEDULES", DEFAULT_SCHEDULES);

	lan_open();
	if (access("/dev/net/tun", W_OK))
		cr_skip_test("it needs /dev/net/tun");
	setenv("WEFT_STALL_MS", "200", 1);
	tally = mmap(NULL, sizeof(*tally), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	MUST(tally != MAP_FAILED);
	tally->next_seed = number_from("TEST_FIRST_SEED", 1);
	tally->end_seed = tally->next_seed + count;
	cr_assert(run_workers(1, count_stage_packets));
	cr_assert(run_workers((int)WEFT_MIN((count + 3) / 4, MAX_WORKERS), run_schedules));
	if (count >= DEFAULT_SCHEDULES)
		check_coverage();
}
