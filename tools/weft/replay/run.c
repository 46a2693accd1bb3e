/* One process of the replay: what it agrees on with the others, and its threads. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "collectives/oob/peer.h"
#include "tools/weft/replay/replay.h"
#include "tools/weft/topo/view.h"

static struct replay_stage stage;
/* It covers the next two, and the batches' `done`. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int running;
static uint64_t ended_at;

static void await_other_threads(const struct replay_batch *round)
{
	pthread_mutex_lock(&lock);
	for (const struct replay_batch *batch = round; batch; batch = replay_joined(batch))
		for (const struct replay_step *step = batch->first; step; step = step->next)
			while (step->after && !step->after->done)
				pthread_cond_wait(&changed, &lock);
	pthread_mutex_unlock(&lock);
}

/* Returns the next round. */
static struct replay_batch *finish(struct replay_batch *batch)
{
	pthread_mutex_lock(&lock);
	for (batch->done = true; replay_joined(batch); batch->done = true)
		batch = replay_joined(batch);
	batch = replay_kept(batch->next);
	running -= !batch;
	ended_at = weft_now();
	pthread_cond_broadcast(&changed);
	pthread_mutex_unlock(&lock);
	return batch;
}

/* After a failure other threads may be anywhere in the library, so nothing is cleaned up. */
static void *run_thread(void *first)
{
	for (struct replay_batch *round = first; round; round = finish(round)) {
		await_other_threads(round);
		if (replay_perform(&stage, round))
			_exit(CLI_FAILED);
	}
	return NULL;
}

/* The processes keep meeting, so that none waits for ever to set up with one that has failed. */
static void await_all(const struct bench_rank *self)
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
	uint64_t start = ended_at = weft_now();
	size_t count = 0;

	pthread_mutex_lock(&lock);
	for (size_t i = 0; i < process->thread_count; i++) {
		struct replay_batch *first = replay_kept(process->threads[i].first);

		if (first && pthread_create(&threads[count++], NULL, run_thread, first))
			_exit(cli_error(CLI_FAILED, "cannot start a thread; see 'ulimit -u'"));
	}
	running = (int)count;
	pthread_mutex_unlock(&lock);
	await_all(self);
	while (count)
		pthread_join(threads[--count], NULL);
	free(threads);
	return (double)(ended_at - start) / 1e9;
}

/* Buffers are written, so a host that lacks the memory would kill something. All get one answer. */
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
		if (machines[rank] == peer.machine && (size_t)rank < stage.script->acting)
			needs += (double)stage.script->processes[rank].room;
		first = machines[rank] == peer.machine ? rank : first;
	}
	free(machines);
	if (!status && needs > has && first == self->rank)
		cli_error(CLI_FAILED,
			  "the recorded calls need %.0f GiB of buffers, and %s has %.0f GiB. "
			  "Spread the replay over more hosts with a launcher",
			  needs / (1 << 30), peer.name, has / (1 << 30));
	status = status ? status : needs > has;
	return replay_status(ncclAllReduce(&status, &status, 1, ncclInt, ncclMax, self->comm, NULL))
		       ? CLI_FAILED
		       : status;
}

/* Members keep their GPUs. If all had GPU 0, each process saw its own, and they are dealt out. */
static int open_gpu(void)
{
	const struct replay_script *script = stage.script;
	struct weft_record made;
	bool numbered = false;
	char why[320];

	if (!(stage.runtime = topo_find_runtime(why, sizeof(why))))
		return cli_error(CLI_FAILED, "--gpu finds no GPU: %s", why);
	for (size_t i = 0; i < script->member_count; i++) {
		weft_record_decode(script->members[i].made, &made);
		stage.seats[i].device = (int)(made.device % INT_MAX);
		numbered |= made.device > 0;
	}
	for (size_t i = 0, count = (size_t)WEFT_MAX(stage.runtime->count(), 1);
	     i < script->member_count; i++)
		stage.seats[i].device =
			(int)((size_t)(numbered ? stage.seats[i].device
						: script->members[i].process - script->processes) %
			      count);
	setenv("WEFT_DEVICE", "auto", 1);
	return CLI_OK;
}

/* Rank 0 of each communicator makes its id, and the others add zeros to that. */
static int share_ids(const struct replay_process *process, const struct bench_rank *self)
{
	const struct replay_script *script = stage.script;
	ncclResult_t result = ncclSuccess;

	unsetenv("NCCL_COMM_ID");
	for (const struct replay_step *step = script->steps;
	     !result && step < script->steps + script->step_count; step++)
		if (step->kind == WEFT_RECORD_INIT_RANK && !step->batch->dropped &&
		    step->child->process == process && !step->child->rank)
			result = ncclGetUniqueId(&stage.ids[step->child->comm]);
	return replay_status(result ? result
				    : ncclAllReduce(stage.ids, stage.ids,
						    (script->comm_count + 1) * sizeof(*stage.ids),
						    ncclUint8, ncclSum, self->comm, NULL));
}

int replay_run(struct replay_script *script, const struct bench_rank *self, bool on_gpu, bool json)
{
	static const struct replay_process idle;
	const struct replay_process *process =
		(size_t)self->rank < script->acting ? &script->processes[self->rank] : &idle;
	int status;

	if ((size_t)self->ranks < script->acting)
		return cli_error(
			CLI_USAGE,
			"the recording needs %zu processes, and the launcher has started %d",
			script->acting, self->ranks);
	stage = (struct replay_stage){ script, NULL,
				       replay_allocate(script->member_count, sizeof(*stage.seats)),
				       replay_allocate(script->comm_count, sizeof(*stage.ids)) };
	status = on_gpu ? open_gpu() : check_memory(self);
	if (!status)
		status = share_ids(process, self);
	if (!status)
		status = replay_report(&stage, self, run_threads(process, self), json);
	for (size_t i = 0; i < process->member_count; i++)
		replay_vacate(replay_seat(&stage, &process->members[i]), true);
	free(stage.seats);
	free(stage.ids);
	return status;
}
