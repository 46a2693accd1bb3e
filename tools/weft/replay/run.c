/* One process of the replay: its set-up with the other processes, and its threads. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "collectives/oob/peer.h"
#include "tools/weft/replay/replay.h"
#include "tools/weft/topo/view.h"

static struct replay_context context;
/* The lock guards `running`, ended_at and every batch's `done`. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int running; /* threads that have rounds left */
static uint64_t ended_at;

static void wait_for_other_threads(const struct replay_batch *round)
{
	pthread_mutex_lock(&lock);
	for (const struct replay_batch *batch = round; batch; batch = replay_next_in_round(batch))
		for (const struct replay_step *step = batch->first; step; step = step->next)
			while (step->after && !step->after->done)
				pthread_cond_wait(&changed, &lock);
	pthread_mutex_unlock(&lock);
}

/* Mark a round's batches as done. Returns the thread's next round, or NULL. */
static struct replay_batch *finish_round(struct replay_batch *batch)
{
	pthread_mutex_lock(&lock);
	batch->done = true;
	while (replay_next_in_round(batch)) {
		batch = replay_next_in_round(batch);
		batch->done = true;
	}
	batch = replay_first_kept(batch->next);
	if (!batch)
		running--;
	ended_at = weft_now();
	pthread_cond_broadcast(&changed);
	pthread_mutex_unlock(&lock);
	return batch;
}

/* After a failure other threads may be anywhere in the library, so nothing is cleaned up. */
static void *run_thread(void *first)
{
	for (struct replay_batch *round = first; round; round = finish_round(round)) {
		wait_for_other_threads(round);
		if (replay_run_round(&context, round))
			_exit(CLI_FAILED);
	}
	return NULL;
}

/*
 * Poll with all-reduces until no process has a thread running. This also notices a failed process,
 * which a thread that is creating a communicator would wait for indefinitely.
 */
static void wait_for_all_processes(const struct bench_rank *self)
{
	for (int pause = 500, left = 1; left; pause = WEFT_MIN(pause * 5 / 4, 100000)) {
		usleep((unsigned)pause);
		pthread_mutex_lock(&lock);
		left = running;
		pthread_mutex_unlock(&lock);
		if (replay_status(
			    ncclAllReduce(&left, &left, 1, ncclInt, ncclMax, self->comm, NULL)))
			_exit(CLI_FAILED);
	}
}

/* Returns the seconds that it took. */
static double run_threads(const struct replay_process *process, const struct bench_rank *self)
{
	pthread_t *threads = replay_allocate(process->thread_count, sizeof(*threads));
	uint64_t start = weft_now();
	size_t count = 0;

	ended_at = start;
	pthread_mutex_lock(&lock);
	for (size_t i = 0; i < process->thread_count; i++) {
		struct replay_batch *first = replay_first_kept(process->threads[i].first);

		if (!first)
			continue;
		if (pthread_create(&threads[count], NULL, run_thread, first))
			_exit(cli_error(CLI_FAILED, "cannot start a thread; see 'ulimit -u'"));
		count++;
	}
	running = (int)count;
	pthread_mutex_unlock(&lock);
	wait_for_all_processes(self);
	while (count)
		pthread_join(threads[--count], NULL);
	free(threads);
	return (double)(ended_at - start) / 1e9;
}

/*
 * Check that each machine has memory for its processes' buffers. They are all written, so a
 * shortage would have the kernel kill some process. All ranks get the same result.
 */
static int check_memory(const struct bench_rank *self)
{
	uint64_t *machines = replay_allocate((size_t)self->ranks, sizeof(*machines));
	double needs = 0, has = (double)sysconf(_SC_PHYS_PAGES) * getpagesize();
	struct weft_peer peer = { 0 };
	int status, first = -1;

	weft_peer_locate(&(struct weft_config){ 0 }, &peer);
	status = replay_status(
		ncclAllGather(&peer.machine, machines, 1, ncclUint64, self->comm, NULL));
	for (int rank = self->ranks; rank--;) {
		if (machines[rank] == peer.machine && (size_t)rank < context.script->active_count)
			needs += (double)context.script->processes[rank].buffer_bytes;
		if (machines[rank] == peer.machine)
			first = rank;
	}
	free(machines);
	if (!status && needs > has && first == self->rank)
		cli_error(CLI_FAILED,
			  "the recorded calls need %.0f GiB of buffers, and %s has %.0f GiB. "
			  "Spread the replay over more hosts with a launcher",
			  needs / (1 << 30), peer.name, has / (1 << 30));
	if (!status && needs > has)
		status = CLI_FAILED;
	return replay_status(ncclAllReduce(&status, &status, 1, ncclInt, ncclMax, self->comm, NULL))
		       ? CLI_FAILED
		       : status;
}

/*
 * Members keep their recorded GPUs. If all had GPU 0, each process probably saw only its own GPU,
 * so the processes take the GPUs in turn.
 */
static int open_gpu(void)
{
	const struct replay_script *script = context.script;
	struct weft_record made;
	bool numbered = false;
	char why[320];
	int gpus;

	context.runtime = topo_find_runtime(why, sizeof(why));
	if (!context.runtime)
		return cli_error(CLI_FAILED, "--gpu finds no GPU: %s", why);
	for (size_t i = 0; i < script->member_count; i++) {
		weft_record_decode(script->members[i].made, &made);
		context.live[i].device = (int)(made.device % INT_MAX);
		numbered |= made.device > 0;
	}
	gpus = WEFT_MAX(context.runtime->count(), 1);
	for (size_t i = 0; i < script->member_count; i++) {
		if (!numbered)
			context.live[i].device =
				(int)(script->members[i].process - script->processes);
		context.live[i].device %= gpus;
	}
	setenv("WEFT_DEVICE", "auto", 1);
	return CLI_OK;
}

/*
 * Rank 0 of each communicator makes its unique id. All other processes leave it as zeros, so a sum
 * spreads it.
 */
static int share_ids(const struct replay_process *process, const struct bench_rank *self)
{
	const struct replay_script *script = context.script;
	ncclResult_t result = ncclSuccess;

	unsetenv("NCCL_COMM_ID");
	for (const struct replay_step *step = script->steps;
	     !result && step < script->steps + script->step_count; step++)
		if (step->kind == WEFT_RECORD_INIT_RANK && !step->batch->dropped &&
		    step->child->process == process && !step->child->rank)
			result = ncclGetUniqueId(&context.ids[step->child->comm]);
	return replay_status(result ? result
				    : ncclAllReduce(context.ids, context.ids,
						    (script->comm_count + 1) * sizeof(*context.ids),
						    ncclUint8, ncclSum, self->comm, NULL));
}

int replay_run(struct replay_script *script, const struct bench_rank *self, bool on_gpu, bool json)
{
	static const struct replay_process idle;
	const struct replay_process *process =
		(size_t)self->rank < script->active_count ? &script->processes[self->rank] : &idle;
	int status;

	if ((size_t)self->ranks < script->active_count)
		return cli_error(
			CLI_USAGE,
			"the recording needs %zu processes, and the launcher has started %d",
			script->active_count, self->ranks);
	context = (struct replay_context){
		script, NULL, replay_allocate(script->member_count, sizeof(*context.live)),
		replay_allocate(script->comm_count, sizeof(*context.ids))
	};
	status = on_gpu ? open_gpu() : check_memory(self);
	if (!status)
		status = share_ids(process, self);
	if (!status)
		status = replay_report(&context, self, run_threads(process, self), json);
	for (size_t i = 0; i < process->member_count; i++)
		replay_destroy_member(replay_live(&context, &process->members[i]), true);
	free(context.live);
	free(context.ids);
	return status;
}
