/* Making the library calls of one round. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "tools/weft/replay/replay.h"

struct replay_batch *replay_next_in_round(const struct replay_batch *batch)
{
	struct replay_batch *next = replay_first_kept(batch->next);

	return next && next->round == batch->round ? next : NULL;
}

static struct replay_step *next_step(const struct replay_step *step)
{
	const struct replay_batch *next = step->next ? NULL : replay_next_in_round(step->batch);

	return next ? next->first : step->next;
}

/* The replay may run on other hosts than the job did, so the selection is not forced. */
static const ncclCollConfig_t *read_config(const struct replay_step *step, ncclCollConfig_t *config,
					   char selection[WEFT_RECORD_SELECTION_BYTES])
{
	struct weft_record record;

	if (!step->config)
		return NULL;
	weft_record_decode(step->config, &record);
	weft_record_text(&record, selection, WEFT_RECORD_SELECTION_BYTES);
	*config = (ncclCollConfig_t)NCCL_COLLCONFIG_INITIALIZER;
	config->algSelection = selection;
	config->forceAlgSelection = 0;
	if (record.max_ctas > 0)
		config->maxCTAs = (int)WEFT_MIN(record.max_ctas, INT_MAX);
	return config;
}

static ncclResult_t call_collective(const struct replay_step *step, const struct weft_record *call,
				    const struct replay_live *live, ncclRedOp_t op)
{
	char *send = live->memory + step->send_at, *recv = live->memory + step->recv_at;
	const void *const *lists = call->lists;
	ncclDataType_t type = (ncclDataType_t)call->type;
	size_t count = (size_t)call->count;
	cudaStream_t stream = live->stream;
	ncclComm_t comm = live->comm;
	int root = (int)call->root;
	char selection[WEFT_RECORD_SELECTION_BYTES];
	ncclCollConfig_t storage;
	const ncclCollConfig_t *config = read_config(step, &storage, selection);

	switch (call->kind) {
	case WEFT_RECORD_ALL_REDUCE:
		return ncclAllReduceConfig(send, recv, count, type, op, comm, stream, config);
	case WEFT_RECORD_WITH_BIAS:
		return ncclAllReduceWithBias(send, recv, count, type, op, comm, stream,
					     live->memory + step->bias_at);
	case WEFT_RECORD_BROADCAST:
		return ncclBroadcastConfig(send, recv, count, type, root, comm, stream, config);
	case WEFT_RECORD_REDUCE:
		return ncclReduceConfig(send, recv, count, type, op, root, comm, stream, config);
	case WEFT_RECORD_ALL_GATHER:
		return ncclAllGatherConfig(send, recv, count, type, comm, stream, config);
	case WEFT_RECORD_REDUCE_SCATTER:
		return ncclReduceScatterConfig(send, recv, count, type, op, comm, stream, config);
	case WEFT_RECORD_ALL_TO_ALL:
		return ncclAlltoAllConfig(send, recv, count, type, comm, stream, config);
	case WEFT_RECORD_GATHER:
		return ncclGatherConfig(send, recv, count, type, root, comm, stream, config);
	case WEFT_RECORD_SCATTER:
		return ncclScatterConfig(send, recv, count, type, root, comm, stream, config);
	case WEFT_RECORD_SEND:
		return ncclSend(send, count, type, (int)call->peer, comm, stream);
	case WEFT_RECORD_RECV:
		return ncclRecv(recv, count, type, (int)call->peer, comm, stream);
	case WEFT_RECORD_ALL_TO_ALL_V:
		return ncclAllToAllv(send, lists[2], lists[3], recv, lists[0], lists[1], type, comm,
				     stream);
	default:
		return weftAllGatherv(send, recv, lists[0], lists[1], type, comm, stream);
	}
}

/* A PreMulSum's scalar is data and is not recorded, so the replay uses 1. */
static ncclResult_t call_with_premulsum(const struct replay_step *step,
					const struct weft_record *call,
					const struct replay_live *live)
{
	ncclResult_t result;
	uint64_t scalar;
	ncclRedOp_t op;

	weft_element_write(step->type, &scalar, 1);
	result = ncclRedOpCreatePreMulSum(&op, &scalar, (ncclDataType_t)step->type,
					  ncclScalarHostImmediate, live->comm);
	if (!result)
		result = call_collective(step, call, live, op);
	return result ? result : ncclRedOpDestroy(op, live->comm);
}

static ncclResult_t enter_gpu(const struct replay_context *context, const struct replay_live *live)
{
	struct weft_gpu_guard guard;

	return context->runtime && context->runtime->enter(live->device, &guard)
		       ? ncclUnhandledCudaError
		       : ncclSuccess;
}

static ncclResult_t create_comm(const struct replay_context *context,
				const struct replay_step *step, const struct weft_record *call)
{
	struct replay_live *live = step->child ? replay_live(context, step->child) : NULL;
	ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
	struct weft_record made;
	static _Thread_local ncclComm_t none; /* static, since a group writes it at its end */

	if (!live)
		return ncclCommSplit(replay_live(context, step->member)->comm, NCCL_SPLIT_NOCOLOR,
				     0, &none, NULL);
	weft_record_decode(step->child->made, &made);
	if (made.max_ctas)
		config.maxCTAs = (int)made.max_ctas;
	if (step->kind == WEFT_RECORD_SPLIT)
		return ncclCommSplit(replay_live(context, step->member)->comm, (int)call->color,
				     (int)call->key, &live->comm, &config);
	if (step->kind == WEFT_RECORD_SHRINK)
		return ncclCommShrink(replay_live(context, step->member)->comm,
				      (int *)call->lists[0], (int)call->items, &live->comm, &config,
				      NCCL_SHRINK_DEFAULT);
	if (enter_gpu(context, live))
		return ncclUnhandledCudaError;
	return ncclCommInitRankConfig(&live->comm, step->child->ranks,
				      context->ids[step->child->comm], step->child->rank, &config);
}

void replay_destroy_member(struct replay_live *live, bool frees)
{
	if (live->comm)
		ncclCommDestroy(live->comm);
	live->comm = NULL;
	if (!frees)
		return;
	if (live->from_library)
		ncclMemFree(live->memory);
	else
		free(live->memory);
	*live = (struct replay_live){ 0 };
}

static ncclResult_t issue_step(const struct replay_context *context, const struct replay_step *step)
{
	struct replay_live *live;
	struct weft_record call;

	weft_record_decode(step->hdr, &call);
	if (step->child || step->kind == WEFT_RECORD_SPLIT)
		return create_comm(context, step, &call);
	live = replay_live(context, step->member);
	if (step->kind == WEFT_RECORD_DESTROY) {
		/*
		 * GPU memory is kept, because freeing it would wait for other threads' kernels too.
		 */
		replay_destroy_member(live, !context->runtime);
		return ncclSuccess;
	}
	live->busy = context->runtime;
	return call.op < ncclNumOps ? call_collective(step, &call, live, (ncclRedOp_t)call.op)
				    : call_with_premulsum(step, &call, live);
}

static bool allocate_zeros(const struct replay_context *context, struct replay_live *live,
			   size_t bytes)
{
	const struct weft_gpu_runtime *runtime = context->runtime;

	if (!live->from_library)
		live->memory = aligned_alloc(4 * WEFT_KIB, bytes);
	else if (ncclMemAlloc((void **)&live->memory, bytes))
		return false;
	if (!live->memory)
		return false;
	if (runtime)
		return !runtime->upload(live->memory, NULL, bytes);
	memset(live->memory, 0, bytes);
	return true;
}

/* Give a new member its stream, and a buffer that is allocated and registered as the job's was. */
static int set_up_member(const struct replay_context *context, const struct replay_member *member)
{
	const struct weft_gpu_runtime *runtime = context->runtime;
	struct replay_live *live = replay_live(context, member);
	size_t bytes = WEFT_ROUND_UP(member->buffer_bytes + 1, 4 * WEFT_KIB);
	int rank = -1, ranks = -1;
	void *handle;

	ncclCommUserRank(live->comm, &rank);
	ncclCommCount(live->comm, &ranks);
	ncclCommCuDevice(live->comm, &live->device);
	if (rank != member->rank || ranks != member->ranks)
		return cli_error(
			CLI_FAILED,
			"%s is corrupt: its calls make rank %d of %d, not %d of %d. Record again",
			member->process->path, rank, ranks, member->rank, member->ranks);
	if (runtime && (enter_gpu(context, live) || runtime->stream_create(&live->stream) ||
			runtime->event_create(&live->event)))
		return cli_error(CLI_FAILED, "cannot use GPU %d", live->device);
	live->from_library = runtime || member->process->allocates;
	if (!allocate_zeros(context, live, bytes))
		return cli_error(
			CLI_FAILED,
			"cannot allocate %zu bytes for the calls of %s; use more hosts or GPUs",
			bytes, member->process->path);
	return replay_status(member->registers
				     ? ncclCommRegister(live->comm, live->memory, bytes, &handle)
				     : ncclSuccess);
}

/* This waits once for each member, however many steps it has in the round. */
static ncclResult_t wait_for_stream(const struct replay_context *context,
				    const struct replay_step *step)
{
	struct replay_live *live = replay_live(context, step->member);
	ncclResult_t state;

	if (!live->busy)
		return ncclSuccess;
	live->busy = false;
	if (enter_gpu(context, live) ||
	    context->runtime->event_record(live->event, live->stream, false))
		return ncclUnhandledCudaError;
	while (context->runtime->event_is_pending(live->event))
		continue;
	return ncclCommGetAsyncError(live->comm, &state) ? ncclInternalError : state;
}

/*
 * A member's calls share the round's time in proportion to their sizes. Sending and receiving are
 * taken to overlap.
 */
static void share_time(const struct replay_context *context, struct replay_batch *round,
		       double microseconds)
{
	for (struct replay_step *step = round->first; step; step = next_step(step)) {
		struct replay_live *live = replay_live(context, step->member);

		if (step->kind != WEFT_RECORD_RECV)
			live->sent += (double)step->bytes + 1;
		if (step->kind != WEFT_RECORD_SEND)
			live->received += (double)step->bytes + 1;
	}
	for (struct replay_step *step = round->first; step; step = next_step(step)) {
		const struct replay_live *live = replay_live(context, step->member);

		step->microseconds = microseconds * ((double)step->bytes + 1) /
				     WEFT_MAX(live->sent, live->received);
	}
	for (struct replay_step *step = round->first; step; step = next_step(step)) {
		struct replay_live *live = replay_live(context, step->member);

		live->sent = live->received = 0;
	}
}

int replay_run_round(const struct replay_context *context, struct replay_batch *round)
{
	bool grouped = next_step(round->first), moves = replay_moves_data(round->first->kind);
	ncclResult_t result = grouped ? ncclGroupStart() : ncclSuccess;
	uint64_t start = weft_now();
	int status;

	for (struct replay_step *step = round->first; step && !result; step = next_step(step))
		result = issue_step(context, step);
	if (grouped && !result)
		result = ncclGroupEnd();
	for (struct replay_step *step = round->first; step; step = next_step(step))
		if (!result && moves)
			result = wait_for_stream(context, step);
	if (moves)
		share_time(context, round, (double)(weft_now() - start) / 1e3);
	status = replay_status(result);
	for (struct replay_step *step = round->first; step; step = next_step(step))
		if (!status && step->child)
			status = set_up_member(context, step->child);
	return status;
}
