/*
 * NCCL's collectives, sends and receives. Each checks its arguments and becomes a call, which joins
 * the thread's group. On host memory the stream is ignored.
 */
#include "collectives/api/config.h"
#include "collectives/api/group.h"
#include "collectives/api/handles.h"
#include "collectives/api/recorded.h"
#include "collectives/exec/gpu/executor.h"

struct call_args {
	enum weft_collective collective;
	const void *input;
	void *output;
	size_t count;
	ncclDataType_t type;
	ncclRedOp_t op;
	int root_or_peer;
	const void *bias;
	const ncclCollConfig_t *config;
};

/* Whether a buffer that this rank uses is NULL. */
static bool lacks_buffer(const struct call_args *args, int rank)
{
	enum weft_collective collective = args->collective;
	bool is_root = args->root_or_peer == rank;
	bool reads = collective != WEFT_RECEIVE &&
		     (is_root || (collective != WEFT_BROADCAST && collective != WEFT_SCATTER));
	bool writes = collective != WEFT_SEND &&
		      (is_root || (collective != WEFT_REDUCE && collective != WEFT_GATHER));

	return args->count && ((reads && !args->input) || (writes && !args->output));
}

/* Whether the pointer is MPI_IN_PLACE, which is 1 in Open MPI and -1 in MPICH and its relatives. */
static bool is_in_place(const void *buffer)
{
	return (uintptr_t)buffer == 1 || (uintptr_t)buffer == UINTPTR_MAX;
}

/* Returns -1 for a bad handle, which the call refuses later. */
static int rank_in(ncclComm_t handle)
{
	struct weft_comm *comm;
	int rank;

	if (!weft_comm_try_get(handle, &comm))
		return -1;
	rank = comm->rank;
	weft_comm_put(comm);
	return rank;
}

/* The address of an element of a buffer. A buffer that is NULL or MPI_IN_PLACE stays so. */
static void *element_at(const void *buffer, size_t index, ncclDataType_t type)
{
	if (!buffer || is_in_place(buffer) || (unsigned)type >= ncclNumTypes)
		return (void *)buffer;
	return (char *)buffer + index * weft_type_size((enum weft_type)type);
}

/*
 * Replace MPI_IN_PLACE by the address that means in place to NCCL, in the calls for which MPI and
 * NCCL lay the data out alike. Anywhere else it stays, and check_args() refuses it.
 */
WEFT_COLD static void resolve_in_place(ncclComm_t comm, struct call_args *args)
{
	enum weft_collective collective = args->collective;
	int rank = rank_in(comm);
	size_t own_share = (size_t)rank * args->count;

	if (rank < 0 || args->count > WEFT_MAX_COUNT ||
	    (weft_collective_has_root(collective) && args->root_or_peer != rank))
		return;
	if (collective == WEFT_SCATTER && is_in_place(args->output))
		args->output = element_at(args->input, own_share, args->type);
	if (!is_in_place(args->input))
		return;
	if (collective == WEFT_ALL_GATHER || collective == WEFT_GATHER)
		args->input = element_at(args->output, own_share, args->type);
	if (collective == WEFT_ALL_REDUCE || collective == WEFT_REDUCE ||
	    collective == WEFT_ALL_TO_ALL)
		args->input = args->output;
}

WEFT_COLD static const char *in_place_advice(enum weft_collective collective)
{
	switch (collective) {
	case WEFT_ALL_REDUCE:
	case WEFT_ALL_GATHER:
	case WEFT_ALL_TO_ALL:
		return "only the send buffer may be that";
	case WEFT_REDUCE:
	case WEFT_GATHER:
		return "only the root's send buffer may be that";
	case WEFT_SCATTER:
		return "only the root's receive buffer may be that";
	case WEFT_REDUCE_SCATTER:
		return "to work in place, receive at send + rank * count";
	default:
		return "pass the buffer's address";
	}
}

static int check_args(const struct weft_comm *comm, const struct weft_gpu_runtime *runtime,
		      const struct call_args *args)
{
	const char *name = weft_collective_names[args->collective];

	if (weft_unlikely((unsigned)args->type >= ncclNumTypes))
		return weft_refuse(EINVAL, "nccl%s: %d is not a type", name, (int)args->type);
	if (weft_unlikely(args->root_or_peer < 0 || args->root_or_peer >= comm->graph.ranks))
		return weft_refuse(EINVAL, "nccl%s: there is no rank %d among %d", name,
				   args->root_or_peer, comm->graph.ranks);
	if (weft_unlikely(args->count > WEFT_MAX_COUNT))
		return weft_refuse(EINVAL, "nccl%s: a count of %zu is over the limit of %zu", name,
				   args->count, WEFT_MAX_COUNT);
	if (weft_unlikely(lacks_buffer(args, comm->rank)))
		return weft_refuse(EINVAL, "nccl%s: a buffer is NULL", name);
	if (weft_unlikely(is_in_place(args->input) || is_in_place(args->output)))
		return weft_refuse(EINVAL, "nccl%s: a buffer is MPI_IN_PLACE; %s", name,
				   in_place_advice(args->collective));
	if (weft_unlikely(runtime && runtime->all_reduce_only) &&
	    (args->collective != WEFT_ALL_REDUCE || args->type != ncclFloat))
		return weft_refuse(
			EPERM, "nccl%s of %s: Weft was built with BUILD_ALLREDUCE_ONLY, for floats",
			name, weft_type_names[args->type]);
	return 0;
}

static int fill_call(struct weft_call *call, cudaStream_t stream, const struct call_args *args)
{
	bool is_p2p = weft_collective_is_p2p(args->collective);

	call->signature = (struct weft_signature){ .count = args->count,
						   .root = is_p2p ? 0 : args->root_or_peer,
						   .collective = (uint8_t)args->collective,
						   .type = (uint8_t)args->type };
	call->peer = is_p2p ? args->root_or_peer : -1;
	call->input = args->input;
	call->output = args->output;
	call->bias = args->bias;
	call->is_local = false;
	call->hash = 0;
	call->number = 0;
	call->stream = stream;
	call->limits = (struct weft_call_limits){ 0 };
	call->launch_event = NULL;
	return weft_operator_resolve(call, args->op);
}

static ncclResult_t enqueue(ncclComm_t comm, cudaStream_t stream, const struct call_args *args)
{
	const struct weft_gpu_runtime *runtime;
	struct weft_call call;
	int err = weft_comm_get_ready(comm, &call.comm);
	ncclResult_t result;

	if (err)
		return weft_group_fail(err);
	runtime = weft_gpu_runtime(call.comm);
	err = check_args(call.comm, runtime, args);
	if (!err)
		err = fill_call(&call, stream, args);
	if (!err && args->config)
		err = weft_coll_config_apply(args->config, &call);
	if (err) {
		weft_comm_put(call.comm);
		return weft_group_fail(err);
	}
	if (!runtime || call.comm->options.config.nvtx_disable)
		return weft_group_add_call(&call);
	runtime->range_push(weft_collective_names[args->collective]);
	result = weft_group_add_call(&call);
	runtime->range_pop();
	return result;
}

static ncclResult_t submit(ncclComm_t comm, cudaStream_t stream, struct call_args *args)
{
	/* This comes first, so that a recording shows how the buffers overlap. */
	if (weft_unlikely(is_in_place(args->input) || is_in_place(args->output)))
		resolve_in_place(comm, args);
	return WEFT_RECORDED(
		enqueue(comm, stream, args),
		args->bias ? WEFT_RECORD_WITH_BIAS : WEFT_RECORD_ALL_REDUCE + args->collective,
		.comm = comm, .stream = stream, .send = args->input, .recv = args->output,
		.bias = args->bias, .count = (int64_t)args->count, .type = args->type,
		.op = args->op, .root = args->root_or_peer, .peer = args->root_or_peer);
}

/* The arguments are the fields of struct call_args, in their order. */
#define SUBMIT(...) submit(comm, stream, &(struct call_args){ .collective = __VA_ARGS__ })

ncclResult_t pncclAllReduce(const void *send, void *recv, size_t count, ncclDataType_t type,
			    ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
	return SUBMIT(WEFT_ALL_REDUCE, send, recv, count, type, op);
}
WEFT_ALIAS(ncclAllReduce);

ncclResult_t pncclAllReduceConfig(const void *send, void *recv, size_t count, ncclDataType_t type,
				  ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream,
				  const ncclCollConfig_t *config)
{
	return SUBMIT(WEFT_ALL_REDUCE, send, recv, count, type, op, .config = config);
}
WEFT_ALIAS(ncclAllReduceConfig);

ncclResult_t pncclAllReduceWithBias(const void *send, void *recv, size_t count, ncclDataType_t type,
				    ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream,
				    const void *bias)
{
	if (bias && !is_in_place(bias))
		return SUBMIT(WEFT_ALL_REDUCE, send, recv, count, type, op, 0, bias);
	weft_api_open();
	return WEFT_RECORDED(
		weft_group_fail(weft_refuse(EINVAL, "ncclAllReduceWithBias: the bias is %s",
					    bias ? "MPI_IN_PLACE" : "NULL")),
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

ncclResult_t pncclReduceConfig(const void *send, void *recv, size_t count, ncclDataType_t type,
			       ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream,
			       const ncclCollConfig_t *config)
{
	return SUBMIT(WEFT_REDUCE, send, recv, count, type, op, root, .config = config);
}
WEFT_ALIAS(ncclReduceConfig);

ncclResult_t pncclReduceScatter(const void *send, void *recv, size_t count, ncclDataType_t type,
				ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
	return SUBMIT(WEFT_REDUCE_SCATTER, send, recv, count, type, op);
}
WEFT_ALIAS(ncclReduceScatter);

ncclResult_t pncclReduceScatterConfig(const void *send, void *recv, size_t count,
				      ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,
				      cudaStream_t stream, const ncclCollConfig_t *config)
{
	return SUBMIT(WEFT_REDUCE_SCATTER, send, recv, count, type, op, .config = config);
}
WEFT_ALIAS(ncclReduceScatterConfig);

ncclResult_t pncclBroadcast(const void *send, void *recv, size_t count, ncclDataType_t type,
			    int root, ncclComm_t comm, cudaStream_t stream)
{
	return SUBMIT(WEFT_BROADCAST, send, recv, count, type, ncclSum, root);
}
WEFT_ALIAS(ncclBroadcast);

ncclResult_t pncclBroadcastConfig(const void *send, void *recv, size_t count, ncclDataType_t type,
				  int root, ncclComm_t comm, cudaStream_t stream,
				  const ncclCollConfig_t *config)
{
	return SUBMIT(WEFT_BROADCAST, send, recv, count, type, ncclSum, root, .config = config);
}
WEFT_ALIAS(ncclBroadcastConfig);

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

ncclResult_t pncclAllGatherConfig(const void *send, void *recv, size_t count, ncclDataType_t type,
				  ncclComm_t comm, cudaStream_t stream,
				  const ncclCollConfig_t *config)
{
	return SUBMIT(WEFT_ALL_GATHER, send, recv, count, type, .config = config);
}
WEFT_ALIAS(ncclAllGatherConfig);

ncclResult_t pncclAlltoAll(const void *send, void *recv, size_t count, ncclDataType_t type,
			   ncclComm_t comm, cudaStream_t stream)
{
	return SUBMIT(WEFT_ALL_TO_ALL, send, recv, count, type);
}
WEFT_ALIAS(ncclAlltoAll);

ncclResult_t pncclAlltoAllConfig(const void *send, void *recv, size_t count, ncclDataType_t type,
				 ncclComm_t comm, cudaStream_t stream,
				 const ncclCollConfig_t *config)
{
	return SUBMIT(WEFT_ALL_TO_ALL, send, recv, count, type, .config = config);
}
WEFT_ALIAS(ncclAlltoAllConfig);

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

ncclResult_t pncclGatherConfig(const void *send, void *recv, size_t count, ncclDataType_t type,
			       int root, ncclComm_t comm, cudaStream_t stream,
			       const ncclCollConfig_t *config)
{
	return SUBMIT(WEFT_GATHER, send, recv, count, type, ncclSum, root, .config = config);
}
WEFT_ALIAS(ncclGatherConfig);

ncclResult_t pncclScatter(const void *send, void *recv, size_t count, ncclDataType_t type, int root,
			  ncclComm_t comm, cudaStream_t stream)
{
	return SUBMIT(WEFT_SCATTER, send, recv, count, type, ncclSum, root);
}
WEFT_ALIAS(ncclScatter);

ncclResult_t pncclScatterConfig(const void *send, void *recv, size_t count, ncclDataType_t type,
				int root, ncclComm_t comm, cudaStream_t stream,
				const ncclCollConfig_t *config)
{
	return SUBMIT(WEFT_SCATTER, send, recv, count, type, ncclSum, root, .config = config);
}
WEFT_ALIAS(ncclScatterConfig);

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

/*
 * Run a group with a send to each rank and a receive from each. If send_counts is NULL, this is an
 * all-gather: every rank is sent the whole send buffer, whose count is recv_counts[rank].
 */
static ncclResult_t exchange(const char *send, const size_t *send_counts,
			     const size_t *send_offsets, char *recv, const size_t *recv_counts,
			     const size_t *recv_offsets, ncclDataType_t type, ncclComm_t comm,
			     cudaStream_t stream)
{
	ncclResult_t result = ncclSuccess, group_result;
	int ranks = 0, rank = 0;

	if (pncclCommCount(comm, &ranks) || pncclCommUserRank(comm, &rank))
		return weft_group_fail(-EINVAL);
	if (is_in_place(send) || is_in_place(recv))
		return weft_group_fail(weft_refuse(
			EINVAL, "a buffer is MPI_IN_PLACE; ncclAllToAllv needs two buffers, and "
				"weftAllGatherv a receive buffer, counts and displacements"));
	if (!recv_counts || !recv_offsets || (send_counts == NULL) != (send_offsets == NULL))
		return weft_group_fail(
			weft_refuse(EINVAL, "an array of counts or displacements is NULL"));
	pncclGroupStart();
	for (int distance = 0; !result && distance < ranks; distance++) {
		int to = (rank + distance) % ranks, from = (rank + ranks - distance) % ranks;
		const char *input = send_offsets ? element_at(send, send_offsets[to], type) : send;
		char *output = element_at(recv, recv_offsets[from], type);
		size_t send_count = send_counts ? send_counts[to] : recv_counts[rank];

		result = pncclSend(input, send_count, type, to, comm, stream);
		if (!result)
			result = pncclRecv(output, recv_counts[from], type, from, comm, stream);
	}
	group_result = pncclGroupEnd();
	return result ? result : group_result;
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
	int rank = is_in_place(send) && displacements ? rank_in(comm) : -1;

	if (rank >= 0)
		send = element_at(recv, displacements[rank], type);
	return WEFT_RECORDED(
		exchange(send, NULL, NULL, recv, counts, displacements, type, comm, stream),
		WEFT_RECORD_ALL_GATHER_V, .comm = comm, .stream = stream, .send = send,
		.recv = recv, .type = type, .lists = { counts, displacements });
}
WEFT_ALIAS(weftAllGatherv);
