/* NCCL's one-sided calls. Each checks its arguments, and joins the thread's group. */
#include "collectives/api/group.h"
#include "collectives/api/handles.h"
#include "collectives/api/recorded.h"
#include "collectives/window/windows.h"

static_assert(sizeof(ncclWaitSignalDesc_t) == 4 * sizeof(int), "a recording has it as four ints");

struct signal_args {
	const char *name;
	int peer, signal, context;
	unsigned flags;
};

static int check_signal(const struct weft_comm *comm, const struct signal_args *args)
{
	const struct weft_comm_options *options = &comm->options;

	if (!weft_comm_has_rank(comm, args->peer))
		return weft_refuse(EINVAL, "%s: there is no rank %d among %d", args->name,
				   args->peer, comm->graph.ranks);
	if (args->context < 0 || args->context >= options->rma_contexts)
		return weft_refuse(
			EINVAL, "%s: there is no context %d, since numRmaCtx of the config is %d",
			args->name, args->context, options->rma_contexts);
	if (args->signal < 0 || args->signal >= options->rma_signals)
		return weft_refuse(EINVAL,
				   "%s: there is no signal %d, since numRmaSig of the config is %d",
				   args->name, args->signal, options->rma_signals);
	if (args->flags)
		return weft_refuse(EINVAL, "%s: the flags are %#x, and must be 0", args->name,
				   args->flags);
	return 0;
}

static int check_has_signals(struct weft_comm *comm, const char *name)
{
	if (weft_windows_have_signals(comm))
		return 0;
	return weft_refuse(EPERM,
			   "%s: register a window first, or set rmaEagerInit in the config or "
			   "NCCL_RMA_EAGER_INIT=1",
			   name);
}

static struct weft_call make_call(struct weft_comm *comm, const struct signal_args *args,
				  cudaStream_t stream)
{
	uint32_t signal = (uint32_t)args->context * (uint32_t)comm->options.rma_signals +
			  (uint32_t)args->signal;

	return (struct weft_call){
		.comm = comm, .peer = args->peer, .stream = stream, .one_sided.signal = signal
	};
}

static ncclResult_t add_or_fail(struct weft_call *call, int err)
{
	if (!err)
		return weft_group_add_one_sided(call);
	weft_comm_put(call->comm);
	return weft_group_fail(err);
}

static int fill_put(struct weft_call *call, size_t count, ncclDataType_t type, ncclWindow_t window)
{
	if ((unsigned)type >= ncclNumTypes)
		return weft_refuse(EINVAL, "ncclPutSignal: %d is not a type", (int)type);
	if (count > WEFT_MAX_COUNT)
		return weft_refuse(EINVAL, "ncclPutSignal: a count of %zu is over the limit of %zu",
				   count, WEFT_MAX_COUNT);
	if (!window || !call->input)
		return weft_refuse(EINVAL, "ncclPutSignal: the %s is NULL",
				   window ? "source" : "window");
	call->one_sided.amount = count * weft_type_size((enum weft_type)type);
	return weft_windows_locate(call, window);
}

static ncclResult_t put(const void *send, size_t count, ncclDataType_t type, ncclWindow_t window,
			size_t offset, const struct signal_args *args, ncclComm_t handle,
			cudaStream_t stream)
{
	struct weft_comm *comm;
	struct weft_call call;
	int err = weft_comm_get_ready(handle, &comm);

	if (err)
		return weft_group_fail(err);
	call = make_call(comm, args, stream);
	call.input = send;
	call.one_sided.to_offset = offset;
	err = check_signal(comm, args);
	return add_or_fail(&call, err ? err : fill_put(&call, count, type, window));
}

ncclResult_t pncclPutSignal(const void *send, size_t count, ncclDataType_t type, int peer,
			    ncclWindow_t window, size_t offset, int signal, int context,
			    unsigned flags, ncclComm_t comm, cudaStream_t stream)
{
	const struct signal_args args = { "ncclPutSignal", peer, signal, context, flags };

	return WEFT_RECORDED(put(send, count, type, window, offset, &args, comm, stream),
			     WEFT_RECORD_PUT_SIGNAL, .comm = comm, .stream = stream, .send = send,
			     .count = (int64_t)count, .type = type, .peer = peer, .handle = window,
			     .offset = (int64_t)offset, .signal = signal, .context = context,
			     .flags = flags);
}
WEFT_ALIAS(ncclPutSignal);

static ncclResult_t give_signal(const struct signal_args *args, ncclComm_t handle,
				cudaStream_t stream)
{
	struct weft_comm *comm;
	struct weft_call call;
	int err = weft_comm_get_ready(handle, &comm);

	if (err)
		return weft_group_fail(err);
	call = make_call(comm, args, stream);
	err = check_signal(comm, args);
	return add_or_fail(&call, err ? err : check_has_signals(comm, args->name));
}

ncclResult_t pncclSignal(int peer, int signal, int context, unsigned flags, ncclComm_t comm,
			 cudaStream_t stream)
{
	const struct signal_args args = { "ncclSignal", peer, signal, context, flags };

	return WEFT_RECORDED(give_signal(&args, comm, stream), WEFT_RECORD_SIGNAL, .comm = comm,
			     .stream = stream, .peer = peer, .signal = signal, .context = context,
			     .flags = flags);
}
WEFT_ALIAS(ncclSignal);

static struct signal_args args_of(const ncclWaitSignalDesc_t *wait)
{
	return (struct signal_args){ "ncclWaitSignal", wait->peer, wait->sigIdx, wait->ctx, 0 };
}

static int check_waits(struct weft_comm *comm, int count, const ncclWaitSignalDesc_t *waits)
{
	int err = check_has_signals(comm, "ncclWaitSignal");

	if (!err && (count <= 0 || !waits))
		return weft_refuse(EINVAL, "ncclWaitSignal: there must be at least one descriptor");
	for (int i = 0; !err && i < count; i++) {
		struct signal_args args = args_of(&waits[i]);

		if (waits[i].opCnt <= 0)
			return weft_refuse(
				EINVAL,
				"ncclWaitSignal: opCnt of descriptor %d is %d, and must be above 0",
				i, waits[i].opCnt);
		err = check_signal(comm, &args);
	}
	return err;
}

static ncclResult_t add_wait(struct weft_comm *comm, const ncclWaitSignalDesc_t *wait,
			     cudaStream_t stream)
{
	struct signal_args args = args_of(wait);
	struct weft_call call = make_call(comm, &args, stream);

	call.one_sided.is_wait = true;
	call.one_sided.amount = (uint64_t)wait->opCnt;
	weft_comm_get_again(comm);
	return weft_group_add_one_sided(&call);
}

/* Each descriptor is a call, and together they are a group. */
static ncclResult_t add_waits(struct weft_comm *comm, int count, const ncclWaitSignalDesc_t *waits,
			      cudaStream_t stream)
{
	ncclResult_t result = ncclSuccess, group_result;

	if (count == 1)
		return add_wait(comm, waits, stream);
	pncclGroupStart();
	for (int i = 0; !result && i < count; i++)
		result = add_wait(comm, &waits[i], stream);
	group_result = pncclGroupEnd();
	return result ? result : group_result;
}

static ncclResult_t wait_for_signals(int count, const ncclWaitSignalDesc_t *waits,
				     ncclComm_t handle, cudaStream_t stream)
{
	struct weft_comm *comm;
	ncclResult_t result;
	int err = weft_comm_get_ready(handle, &comm);

	if (err)
		return weft_group_fail(err);
	err = check_waits(comm, count, waits);
	result = err ? weft_group_fail(err) : add_waits(comm, count, waits, stream);
	weft_comm_put(comm);
	return result;
}

ncclResult_t pncclWaitSignal(int count, ncclWaitSignalDesc_t *signals, ncclComm_t comm,
			     cudaStream_t stream)
{
	return WEFT_RECORDED(wait_for_signals(count, signals, comm, stream),
			     WEFT_RECORD_WAIT_SIGNAL, .comm = comm, .stream = stream,
			     .items = 4 * (int64_t)count, .lists = { signals });
}
WEFT_ALIAS(ncclWaitSignal);
