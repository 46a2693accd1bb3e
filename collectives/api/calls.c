/* The operations: their arguments are checked, and become calls. On the CPU a stream means nothing.
 */
#include "collectives/api/api.h"
#include "collectives/gpu/executor.h"

#define MAX_COUNT ((size_t)1 << 44)

struct arguments {
	enum weft_collective collective;
	const void *input;
	void *output;
	size_t count;
	ncclDataType_t type;
	ncclRedOp_t op;
	int root;
	const void *bias;
};

static int check(struct weft_call *call, const struct weft_gpu_runtime *runtime,
		 const struct arguments *args)
{
	const char *name = weft_collective_names[args->collective];
	bool root = args->root == call->comm->rank;
	bool reads =
		args->collective != WEFT_RECEIVE &&
		(root || (args->collective != WEFT_BROADCAST && args->collective != WEFT_SCATTER));
	bool writes =
		args->collective != WEFT_SEND &&
		(root || (args->collective != WEFT_REDUCE && args->collective != WEFT_GATHER));

	if (weft_unlikely((unsigned)args->type >= ncclNumTypes))
		return weft_refuse(EINVAL, "nccl%s: %d is not a type", name, (int)args->type);
	if (weft_unlikely(args->root < 0 || args->root >= call->comm->graph.ranks))
		return weft_refuse(EINVAL, "nccl%s: there is no rank %d among %d", name, args->root,
				   call->comm->graph.ranks);
	if (weft_unlikely(args->count > MAX_COUNT))
		return weft_refuse(EINVAL, "nccl%s: a count of %zu is over the limit of %zu", name,
				   args->count, MAX_COUNT);
	if (weft_unlikely(args->count && ((reads && !args->input) || (writes && !args->output))))
		return weft_refuse(EINVAL, "nccl%s: a buffer is NULL", name);
	call->signature = (struct weft_signature){ .count = args->count,
						   .root = args->root,
						   .collective = (uint8_t)args->collective,
						   .type = (uint8_t)args->type };
	call->input = args->input;
	call->output = args->output;
	call->bias = args->bias;
	call->alone = false;
	call->stamp = call->number = 0;
	if (weft_unlikely(runtime && runtime->all_reduce_only) &&
	    (args->collective != WEFT_ALL_REDUCE || args->type != ncclFloat))
		return weft_refuse(
			EPERM, "nccl%s of %s: Weft was built with BUILD_ALLREDUCE_ONLY, for floats",
			name, weft_type_names[args->type]);
	return weft_operator_resolve(call, args->op);
}

static ncclResult_t enqueue(ncclComm_t comm, cudaStream_t stream, const struct arguments *args)
{
	const struct weft_gpu_runtime *runtime;
	struct weft_call call;
	int err = weft_comm_hold_ready(comm, &call.comm);
	ncclResult_t result;

	if (err)
		return weft_group_refuse(err);
	runtime = weft_gpu_runtime(call.comm);
	call.stream = stream;
	err = check(&call, runtime, args);
	if (err) {
		weft_comm_let_go(call.comm);
		return weft_group_refuse(err);
	}
	if (!runtime || call.comm->config.nvtx_disable)
		return weft_group_add_call(&call);
	runtime->range_push(weft_collective_names[args->collective]);
	result = weft_group_add_call(&call);
	runtime->range_pop();
	return result;
}

static ncclResult_t submit(ncclComm_t comm, cudaStream_t stream, const struct arguments *args)
{
	return WEFT_RECORDED(
		enqueue(comm, stream, args),
		args->bias ? WEFT_RECORD_WITH_BIAS : WEFT_RECORD_ALL_REDUCE + args->collective,
		.comm = comm, .stream = stream, .send = args->input, .recv = args->output,
		.bias = args->bias, .count = (int64_t)args->count, .type = args->type,
		.op = args->op, .root = args->root, .peer = args->root);
}

#define SUBMIT(...) submit(comm, stream, &(struct arguments){ .collective = __VA_ARGS__ })

ncclResult_t pncclAllReduce(const void *send, void *recv, size_t count, ncclDataType_t type,
			    ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
	return SUBMIT(WEFT_ALL_REDUCE, send, recv, count, type, op);
}
WEFT_ALIAS(ncclAllReduce);

ncclResult_t pncclAllReduceWithBias(const void *send, void *recv, size_t count, ncclDataType_t type,
				    ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream,
				    const void *bias)
{
	if (bias)
		return SUBMIT(WEFT_ALL_REDUCE, send, recv, count, type, op, 0, bias);
	weft_api_open();
	return WEFT_RECORDED(
		weft_group_refuse(weft_refuse(EINVAL, "ncclAllReduceWithBias: the bias is NULL")),
		WEFT_RECORD_WITH_BIAS, .comm = comm, .stream = stream, .send = send, .recv = recv,
		.count = (int64_t)count, .type = type, .op = op);
}
WEFT_ALIAS(ncclAllReduceWithBias);

ncclResult_t pncclReduce(const void *send, void *recv, size_t count, ncclDataType_t type,
			 ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream)
{
	return SUBMIT(WEFT_REDUCE, send, recv, count, type, op, root);
}
WEFT_ALIAS(ncclReduce);

ncclResult_t pncclReduceScatter(const void *send, void *recv, size_t count, ncclDataType_t type,
				ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
	return SUBMIT(WEFT_REDUCE_SCATTER, send, recv, count, type, op);
}
WEFT_ALIAS(ncclReduceScatter);

ncclResult_t pncclBroadcast(const void *send, void *recv, size_t count, ncclDataType_t type,
			    int root, ncclComm_t comm, cudaStream_t stream)
{
	return SUBMIT(WEFT_BROADCAST, send, recv, count, type, ncclSum, root);
}
WEFT_ALIAS(ncclBroadcast);

ncclResult_t pncclBcast(void *buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
			cudaStream_t stream)
{
	return SUBMIT(WEFT_BROADCAST, buffer, buffer, count, type, ncclSum, root);
}
WEFT_ALIAS(ncclBcast);

ncclResult_t pncclAllGather(const void *send, void *recv, size_t count, ncclDataType_t type,
			    ncclComm_t comm, cudaStream_t stream)
{
	return SUBMIT(WEFT_ALL_GATHER, send, recv, count, type);
}
WEFT_ALIAS(ncclAllGather);

ncclResult_t pncclAlltoAll(const void *send, void *recv, size_t count, ncclDataType_t type,
			   ncclComm_t comm, cudaStream_t stream)
{
	return SUBMIT(WEFT_ALL_TO_ALL, send, recv, count, type);
}
WEFT_ALIAS(ncclAlltoAll);

ncclResult_t pncclAllToAll(const void *send, void *recv, size_t count, ncclDataType_t type,
			   ncclComm_t comm, cudaStream_t stream)
{
	return SUBMIT(WEFT_ALL_TO_ALL, send, recv, count, type);
}
WEFT_ALIAS(ncclAllToAll);

ncclResult_t pncclGather(const void *send, void *recv, size_t count, ncclDataType_t type, int root,
			 ncclComm_t comm, cudaStream_t stream)
{
	return SUBMIT(WEFT_GATHER, send, recv, count, type, ncclSum, root);
}
WEFT_ALIAS(ncclGather);

ncclResult_t pncclScatter(const void *send, void *recv, size_t count, ncclDataType_t type, int root,
			  ncclComm_t comm, cudaStream_t stream)
{
	return SUBMIT(WEFT_SCATTER, send, recv, count, type, ncclSum, root);
}
WEFT_ALIAS(ncclScatter);

ncclResult_t pncclSend(const void *send, size_t count, ncclDataType_t type, int peer,
		       ncclComm_t comm, cudaStream_t stream)
{
	return SUBMIT(WEFT_SEND, send, NULL, count, type, ncclSum, peer);
}
WEFT_ALIAS(ncclSend);

ncclResult_t pncclRecv(void *recv, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
		       cudaStream_t stream)
{
	return SUBMIT(WEFT_RECEIVE, NULL, recv, count, type, ncclSum, peer);
}
WEFT_ALIAS(ncclRecv);

/* A group of a send and a receive for each rank. Without send_counts, all get this rank's own part.
 */
static ncclResult_t exchange(const char *send, const size_t *send_counts, const size_t *send_at,
			     char *recv, const size_t *recv_counts, const size_t *recv_at,
			     ncclDataType_t type, ncclComm_t comm, cudaStream_t stream)
{
	size_t size = weft_type_size((enum weft_type)((unsigned)type % ncclNumTypes));
	int ranks = 0, rank = 0;
	ncclResult_t result = pncclCommCount(comm, &ranks), ended;

	if (result || pncclCommUserRank(comm, &rank))
		return weft_group_refuse(-EINVAL);
	if (!recv_counts || !recv_at || !send_counts != !send_at)
		return weft_group_refuse(
			weft_refuse(EINVAL, "an array of counts or displacements is NULL"));
	pncclGroupStart();
	for (int i = 0; !result && i < ranks; i++) {
		int to = (rank + i) % ranks, from = (rank + ranks - i) % ranks;

		result = pncclSend(send && send_at ? send + send_at[to] * size : send,
				   send_counts ? send_counts[to] : recv_counts[rank], type, to,
				   comm, stream);
		if (!result)
			result = pncclRecv(recv ? recv + recv_at[from] * size : NULL,
					   recv_counts[from], type, from, comm, stream);
	}
	ended = pncclGroupEnd();
	return result ? result : ended;
}

ncclResult_t pncclAllToAllv(const void *send, const size_t send_counts[],
			    const size_t send_displacements[], void *recv,
			    const size_t recv_counts[], const size_t recv_displacements[],
			    ncclDataType_t type, ncclComm_t comm, cudaStream_t stream)
{
	return WEFT_RECORDED(
		exchange(send, send_counts, send_displacements, recv,
			 send_counts ? recv_counts : NULL, recv_displacements, type, comm, stream),
		WEFT_RECORD_ALL_TO_ALL_V, .comm = comm, .stream = stream, .send = send,
		.recv = recv, .type = type,
		.lists = { recv_counts, recv_displacements, send_counts, send_displacements });
}
WEFT_ALIAS(ncclAllToAllv);

ncclResult_t pweftAllGatherv(const void *send, void *recv, const size_t counts[],
			     const size_t displacements[], ncclDataType_t type, ncclComm_t comm,
			     cudaStream_t stream)
{
	return WEFT_RECORDED(
		exchange(send, NULL, NULL, recv, counts, displacements, type, comm, stream),
		WEFT_RECORD_ALL_GATHER_V, .comm = comm, .stream = stream, .send = send,
		.recv = recv, .type = type, .lists = { counts, displacements });
}
WEFT_ALIAS(weftAllGatherv);
