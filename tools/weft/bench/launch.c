/* Where `weft bench` gets its ranks, by forking or from a launcher, and where those run. */
#include <stdlib.h>
#include <unistd.h>

#include "collectives/oob/peer.h"
#include "tools/weft/bench/bench.h"
#include "tools/weft/bench/ranks.h"
#include "tools/weft/launcher.h"
#include "tools/weft/topo/runtime.h"

typedef int bench_body(const struct bench_options *options, const struct bench_rank *self);

static int run_as_rank(const struct bench_options *options, bench_body *body,
		       const ncclUniqueId *id, int rank, int ranks)
{
	struct bench_rank self = { .rank = rank, .ranks = ranks };
	int status;

	bench_timeout_start(options, rank, "the start");
	if (ncclCommInitRank(&self.comm, ranks, *id, rank))
		return cli_error(CLI_FAILED, "rank %d cannot start: %s", rank,
				 ncclGetLastError(NULL));
	self.control = self.comm;
	status = body(options, &self);
	ncclCommDestroy(self.comm);
	bench_timeout_stop();
	return status;
}

struct local_job {
	const struct bench_options *options;
	bench_body *body;
	int ranks;
	int ids[2]; /* a pipe, into which rank 0 writes the unique id once for each other rank */
};

/* The id is made after forking, so that no child is forked from a process that has threads. */
static int run_forked_rank(int rank, void *context)
{
	const struct local_job *job = context;
	ncclUniqueId id;

	bench_timeout_start(job->options, rank, "the start");
	if (rank && read(job->ids[0], &id, sizeof(id)) != sizeof(id))
		return cli_error(CLI_FAILED, "rank %d got no unique id from rank 0", rank);
	if (!rank && ncclGetUniqueId(&id))
		return cli_error(CLI_FAILED, "%s", ncclGetLastError(NULL));
	for (int other = 1; !rank && other < job->ranks; other++)
		if (write(job->ids[1], &id, sizeof(id)) != sizeof(id))
			return cli_error(CLI_FAILED, "cannot start rank %d", other);
	return run_as_rank(job->options, job->body, &id, rank, job->ranks);
}

static int fork_ranks(const struct bench_options *options, bench_body *body, int ranks)
{
	struct local_job job = { .options = options, .body = body, .ranks = ranks };
	int status;

	if (pipe(job.ids))
		return cli_error(CLI_FAILED, "cannot make a pipe");
	status = bench_fork_ranks(ranks, run_forked_rank, &job);
	close(job.ids[0]);
	close(job.ids[1]);
	return status;
}

int bench_launch(const struct bench_options *options, bench_body *body)
{
	size_t forked = options->local_ranks ? options->local_ranks : options->default_ranks;
	struct launcher_job job = { 0 };
	int status = options->local_ranks ? CLI_OK : launcher_find_job(&job);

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
