/* Making a round's calls of the library. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "tools/weft/replay/replay.h"

struct replay_batch *replay_joined(const struct replay_batch *batch)
{
	struct replay_batch *next = replay_kept(batch->next);

	return next && next->round == batch->round ? next : NULL;
}

static struct replay_step *following(const struct replay_step *step)
{
	const struct replay_batch *next = step->next ? NULL : replay_joined(step->batch);

	return next ? next->first : step->next;
}

static ncclResult_t move(const struct replay_step *step, const struct weft_record *call,
			 const struct replay_seat *seat, ncclRedOp_t op)
{
	char *send = seat->memory + step->send_at, *recv = seat->memory + step->recv_at;
	const void *const *lists = call->lists;
	ncclDataType_t type = (ncclDataType_t)call->type;
	size_t count = (size_t)call->count;
	cudaStream_t stream = seat->stream;
	ncclComm_t comm = seat->comm;
	int root = (int)call->root;

	switch (call->kind) {
	case WEFT_RECORD_ALL_REDUCE:
		return ncclAllReduce(send, recv, count, type, op, comm, stream);
	case WEFT_RECORD_WITH_BIAS:
		return ncclAllReduceWithBias(send, recv, count, type, op, comm, stream,
					     seat->memory + step->bias_at);
	case WEFT_RECORD_BROADCAST:
		return ncclBroadcast(send, recv, count, type, root, comm, stream);
	case WEFT_RECORD_REDUCE:
		return ncclReduce(send, recv, count, type, op, root, comm, stream);
	case WEFT_RECORD_ALL_GATHER:
		return ncclAllGather(send, recv, count, type, comm, stream);
	case WEFT_RECORD_REDUCE_SCATTER:
		return ncclReduceScatter(send, recv, count, type, op, comm, stream);
	case WEFT_RECORD_ALL_TO_ALL:
		return ncclAlltoAll(send, recv, count, type, comm, stream);
	case WEFT_RECORD_GATHER:
		return ncclGather(send, recv, count, type, root, comm, stream);
	case WEFT_RECORD_SCATTER:
		return ncclScatter(send, recv, count, type, root, comm, stream);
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

/* A scalar is data, and so is not recorded. */
static ncclResult_t move_scaled(const struct replay_step *step, const struct weft_record *call,
				const struct replay_seat *seat)
{
	ncclResult_t result;
	uint64_t scalar;
	ncclRedOp_t op;

	weft_element_write(step->type, &scalar, 1);
	result = ncclRedOpCreatePreMulSum(&op, &scalar, (ncclDataType_t)step->type,
					  ncclScalarHostImmediate, seat->comm);
	if (!result)
		result = move(step, call, seat, op);
	return result ? result : ncclRedOpDestroy(op, seat->comm);
}

static ncclResult_t enter(const struct replay_stage *stage, const struct replay_seat *seat)
{
	struct weft_gpu_guard guard;

	return stage->runtime && stage->runtime->enter(seat->device, &guard)
		       ? ncclUnhandledCudaError
		       : ncclSuccess;
}

static ncclResult_t make(const struct replay_stage *stage, const struct replay_step *step,
			 const struct weft_record *call)
{
	struct replay_seat *seat = step->child ? replay_seat(stage, step->child) : NULL;
	ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
	struct weft_record made;
	static _Thread_local ncclComm_t none; /* a group may write it later */

	if (!seat)
		return ncclCommSplit(replay_seat(stage, step->member)->comm, NCCL_SPLIT_NOCOLOR, 0,
				     &none, NULL);
	weft_record_decode(step->child->made, &made);
	if (made.max_ctas)
		config.maxCTAs = (int)made.max_ctas;
	if (step->kind == WEFT_RECORD_SPLIT)
		return ncclCommSplit(replay_seat(stage, step->member)->comm, (int)call->color,
				     (int)call->key, &seat->comm, &config);
	if (step->kind == WEFT_RECORD_SHRINK)
		return ncclCommShrink(replay_seat(stage, step->member)->comm, (int *)call->lists[0],
				      (int)call->items, &seat->comm, &config, NCCL_SHRINK_DEFAULT);
	return enter(stage, seat) ? ncclUnhandledCudaError
				  : ncclCommInitRankConfig(&seat->comm, step->child->ranks,
							   stage->ids[step->child->comm],
							   step->child->rank, &config);
}

void replay_vacate(struct replay_seat *seat, bool frees)
{
	if (seat->comm)
		ncclCommDestroy(seat->comm);
	seat->comm = NULL;
	if (!frees)
		return;
	if (seat->from_library)
		ncclMemFree(seat->memory);
	else
		free(seat->memory);
	*seat = (struct replay_seat){ 0 };
}

static ncclResult_t issue(const struct replay_stage *stage, const struct replay_step *step)
{
	struct replay_seat *seat;
	struct weft_record call;

	weft_record_decode(step->head, &call);
	if (step->child || step->kind == WEFT_RECORD_SPLIT)
		return make(stage, step, &call);
	seat = replay_seat(stage, step->member);
	if (step->kind == WEFT_RECORD_DESTROY) {
		/* To free GPU memory is to wait for the kernels of other threads too. */
		replay_vacate(seat, !stage->runtime);
		return ncclSuccess;
	}
	seat->busy = stage->runtime;
	return call.op < ncclNumOps ? move(step, &call, seat, (ncclRedOp_t)call.op)
				    : move_scaled(step, &call, seat);
}

static bool fill(const struct replay_stage *stage, struct replay_seat *seat, size_t bytes)
{
	const struct weft_gpu_runtime *runtime = stage->runtime;

	if (seat->from_library ? ncclMemAlloc((void **)&seat->memory, bytes) != ncclSuccess
			       : !(seat->memory = aligned_alloc(4 * WEFT_KIB, bytes)))
		return false;
	if (runtime)
		return !runtime->upload(seat->memory, NULL, bytes);
	memset(seat->memory, 0, bytes);
	return true;
}

/* Give a member that has just been made its buffer, of the kind that the recorded one had. */
static int furnish(const struct replay_stage *stage, const struct replay_member *member)
{
	const struct weft_gpu_runtime *runtime = stage->runtime;
	struct replay_seat *seat = replay_seat(stage, member);
	size_t bytes = WEFT_ROUND_UP(member->room + 1, 4 * WEFT_KIB);
	int rank = -1, ranks = -1;
	void *handle;

	ncclCommUserRank(seat->comm, &rank);
	ncclCommCount(seat->comm, &ranks);
	ncclCommCuDevice(seat->comm, &seat->device);
	if (rank != member->rank || ranks != member->ranks)
		return cli_error(
			CLI_FAILED,
			"%s is corrupt: its calls make rank %d of %d, not %d of %d. Record again",
			member->process->path, rank, ranks, member->rank, member->ranks);
	if (runtime && (enter(stage, seat) || runtime->stream_create(&seat->stream) ||
			runtime->event_create(&seat->event)))
		return cli_error(CLI_FAILED, "cannot use GPU %d", seat->device);
	seat->from_library = runtime || member->process->allocates;
	if (!fill(stage, seat, bytes))
		return cli_error(
			CLI_FAILED,
			"cannot allocate %zu bytes for the calls of %s; use more hosts or GPUs",
			bytes, member->process->path);
	return replay_status(member->registers
				     ? ncclCommRegister(seat->comm, seat->memory, bytes, &handle)
				     : ncclSuccess);
}

/* Once for a member, however many steps it has in the round. */
static ncclResult_t await(const struct replay_stage *stage, const struct replay_step *step)
{
	struct replay_seat *seat = replay_seat(stage, step->member);
	ncclResult_t state;

	if (!seat->busy)
		return ncclSuccess;
	seat->busy = false;
	if (enter(stage, seat) || stage->runtime->event_record(seat->event, seat->stream, false))
		return ncclUnhandledCudaError;
	while (stage->runtime->event_is_pending(seat->event))
		;
	return ncclCommGetAsyncError(seat->comm, &state) ? ncclInternalError : state;
}

/* A member's calls share the round's time by their sizes, but sending and receiving overlap. */
static void share_time(const struct replay_stage *stage, struct replay_batch *round,
		       double microseconds)
{
	for (struct replay_step *step = round->first; step; step = following(step)) {
		double *load = replay_seat(stage, step->member)->load;

		load[0] += step->kind == WEFT_RECORD_RECV ? 0 : (double)step->bytes + 1;
		load[1] += step->kind == WEFT_RECORD_SEND ? 0 : (double)step->bytes + 1;
	}
	for (struct replay_step *step = round->first; step; step = following(step)) {
		const double *load = replay_seat(stage, step->member)->load;

		step->microseconds =
			microseconds * ((double)step->bytes + 1) / WEFT_MAX(load[0], load[1]);
	}
	for (struct replay_step *step = round->first; step; step = following(step))
		memset(replay_seat(stage, step->member)->load, 0, sizeof(double[2]));
}

int replay_perform(const struct replay_stage *stage, struct replay_batch *round)
{
	bool grouped = following(round->first), moves = replay_moves_data(round->first->kind);
	ncclResult_t result = grouped ? ncclGroupStart() : ncclSuccess;
	uint64_t start = weft_now();
	int status;

	for (struct replay_step *step = round->first; step; step = following(step))
		result = result ? result : issue(stage, step);
	if (grouped && !result)
		result = ncclGroupEnd();
	for (struct replay_step *step = round->first; step; step = following(step))
		if (!result && moves)
			result = await(stage, step);
	if (moves)
		share_time(stage, round, (double)(weft_now() - start) / 1e3);
	status = replay_status(result);
	for (struct replay_step *step = round->first; step; step = following(step))
		if (!status && step->child)
			status = furnish(stage, step->child);
	return status;
}
