/* Where `weft bench` gets its ranks, by forking or from a launcher, and where those run. */
#include "tools/weft/bench/launch.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "collectives/oob/peer.h"
#include "tools/weft/bench/bench.h"
#include "tools/weft/topo/runtime.h"

typedef int bench_body(const struct bench_options *options, const struct bench_rank *self);

/* The environment variables of torchrun, Open MPI, MPICH and Slurm. */
static const struct launcher_variables {
	const char *rank, *ranks, *local_ranks, *job;
} launchers[] = {
	{ "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_PORT" },
	{ "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",
	  "PMIX_NAMESPACE" },
	{ "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", "PMI_KVSNAME" },
	{ "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE", "SLURM_JOB_ID" },
};

static int run_as_rank(const struct bench_options *options, bench_body *body,
		       const ncclUniqueId *id, int rank, int ranks)
{
	struct bench_rank self = { .rank = rank, .ranks = ranks };
	int status;

	if (ncclCommInitRank(&self.comm, ranks, *id, rank))
		return cli_error(CLI_FAILED, "rank %d cannot start: %s", rank,
				 ncclGetLastError(NULL));
	self.control = self.comm;
	status = body(options, &self);
	ncclCommDestroy(self.comm);
	return status;
}

/* The id is made after forking, so that no child is forked from a process that has threads. */
static int fork_ranks(const struct bench_options *options, bench_body *body, int ranks)
{
	int ids[2], status = CLI_OK, ended;
	ncclUniqueId id;

	if (pipe(ids))
		return cli_error(CLI_FAILED, "cannot make a pipe");
	for (int rank = 1; rank < ranks && !status; rank++) {
		pid_t child = fork();

		if (child < 0)
			status =
				cli_error(CLI_FAILED, "cannot fork rank %d; see 'ulimit -u'", rank);
		if (child)
			continue;
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		close(ids[1]);
		if (read(ids[0], &id, sizeof(id)) != sizeof(id))
			exit(CLI_FAILED);
		exit(run_as_rank(options, body, &id, rank, ranks));
	}
	if (!status && ncclGetUniqueId(&id))
		status = cli_error(CLI_FAILED, "%s", ncclGetLastError(NULL));
	for (int rank = 1; rank < ranks && !status; rank++)
		if (write(ids[1], &id, sizeof(id)) != sizeof(id))
			status = cli_error(CLI_FAILED, "cannot start rank %d", rank);
	close(ids[1]);
	if (!status)
		status = run_as_rank(options, body, &id, 0, ranks);
	while (!status && wait(&ended) > 0)
		status = ended ? CLI_FAILED : CLI_OK;
	return status;
}

static int number_from_env(const char *variable)
{
	const char *text = getenv(variable);
	long long number;

	if (!text || !weft_text_int(text, &number) || number < 0 || number >= INT_MAX)
		return -1;
	return (int)number;
}

/* The first host of a Slurm node list. For node[03-08,11],other it is node03. */
static void first_host(const char *list, char *host, size_t size)
{
	int stem = (int)strcspn(list, "[,");
	const char *digits = list[stem] == '[' ? list + stem + 1 : "";

	snprintf(host, size, "%.*s%.*s", stem, list, (int)strspn(digits, "0123456789"), digits);
}

/* A launcher passes on no unique id, so every rank derives the same port from the job's name. */
static int find_rendezvous(const struct launcher_variables *launcher, struct bench_job *found)
{
	const char *job = getenv(launcher->job), *master = getenv("MASTER_ADDR"),
		   *nodes = getenv("SLURM_STEP_NODELIST"), *given = getenv("NCCL_COMM_ID");
	char host[256] = "127.0.0.1";
	unsigned port = 0;

	if (given) {
		weft_text_copy(found->rendezvous, sizeof(found->rendezvous), given);
		return CLI_OK;
	}
	if (master)
		weft_text_copy(host, sizeof(host), master);
	else if (nodes)
		first_host(nodes, host, sizeof(host));
	else if (number_from_env(launcher->local_ranks) != found->ranks)
		return cli_error(CLI_USAGE, "on several hosts, give every rank "
					    "NCCL_COMM_ID=HOST:PORT, a free port of rank 0's host");
	for (; job && *job; job++)
		port = port * 31 + (unsigned char)*job;
	snprintf(found->rendezvous, sizeof(found->rendezvous),
		 strchr(host, ':') ? "[%s]:%u" : "%s:%u", host, 20000 + port % 9000);
	return CLI_OK;
}

int bench_find_job(struct bench_job *job)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(launchers); i++) {
		job->rank = number_from_env(launchers[i].rank);
		job->ranks = number_from_env(launchers[i].ranks);
		if (job->rank >= 0 && job->ranks > 0)
			return find_rendezvous(&launchers[i], job);
	}
	job->ranks = 0;
	return CLI_OK;
}

int bench_launch(const struct bench_options *options, bench_body *body)
{
	size_t forked = options->local_ranks ? options->local_ranks : options->default_ranks;
	struct bench_job job = { 0 };
	int status = options->local_ranks ? CLI_OK : bench_find_job(&job);

	if (status)
		return status;
	if (!job.ranks)
		return fork_ranks(options, body, forked ? (int)forked : 2);
	if (setenv("NCCL_COMM_ID", job.rendezvous, 0))
		return CLI_FAILED;
	return run_as_rank(options, body, &(ncclUniqueId){ { 0 } }, job.rank, job.ranks);
}

int bench_report_failure(const struct bench_rank *self)
{
	const char *why = ncclGetLastError(NULL);

	return cli_error(CLI_FAILED, "rank %d: %s", self->rank,
			 *why ? why
			      : "a call of the GPU's runtime failed; NCCL_DEBUG=WARN names it");
}

int bench_locate(const struct bench_rank *self, bool counts_p2p, struct weft_graph *graph,
		 int *local_rank)
{
	struct weft_peer *peers = calloc((size_t)self->ranks, sizeof(*peers));
	struct weft_config config;
	int status = CLI_OK;

	if (!peers)
		return cli_error(CLI_FAILED, "there is no memory for the list of ranks");
	weft_config_read(&config, environ);
	weft_peer_locate(&config, &peers[self->rank]);
	/* GPUs that use each other's memory need none of the host's in common. */
	if (counts_p2p && !config.p2p_disable)
		peers[self->rank].memory = peers[self->rank].host | 1;
	graph->ranks = self->ranks;
	graph->collnet_heads = config.collnet_enable == 1;
	if (ncclAllGather(&peers[self->rank], peers, sizeof(*peers), ncclChar, self->control, NULL))
		status = bench_report_failure(self);
	else if (!weft_peers_group(peers, graph))
		status = cli_error(CLI_FAILED, "there is no memory for the list of ranks");
	*local_rank = 0;
	for (int rank = 0; rank < self->rank; rank++)
		if (peers[rank].machine == peers[self->rank].machine)
			(*local_rank)++;
	free(peers);
	return status;
}

int bench_open_gpu(struct bench_rank *self, int local_rank)
{
	struct weft_gpu_guard guard;
	char why[320];
	int device;

	self->gpu = topo_find_runtime(why, sizeof(why));
	if (!self->gpu)
		return cli_error(CLI_FAILED,
				 "--gpu finds no GPU: %s; leave it out to use host memory", why);
	device = local_rank % WEFT_MAX(self->gpu->count(), 1);
	if (self->gpu->enter(device, &guard) || self->gpu->stream_create(&self->stream))
		return cli_error(CLI_FAILED, "rank %d cannot use GPU %d; NCCL_DEBUG=WARN says why",
				 self->rank, device);
	setenv("WEFT_DEVICE", "auto", 1);
	return CLI_OK;
}

int bench_new_comm(struct bench_rank *self)
{
	ncclUniqueId id;

	if ((!self->rank && ncclGetUniqueId(&id)) ||
	    ncclBcast(&id, sizeof(id), ncclChar, 0, self->control, NULL) ||
	    ncclCommInitRank(&self->comm, self->ranks, id, self->rank))
		return bench_report_failure(self);
	return CLI_OK;
}
