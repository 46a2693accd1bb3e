/*
 * NCCL's profiler tables, through which the trace learns of communicators and their collectives.
 *
 * By default NCCL reports only calls, which changes nothing on the GPU. To report kernels it adds
 * work to each, and keeps a thread polling while any is queued. That is never switched on in a
 * running job: after a CUDA graph has run, NCCL's two counts of the kernels no longer agree.
 */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/trace.h"
#include "plugin-api/nccl_profiler.h"

#define OPEN_KERNELS 256 /* NCCL has at most 64 channels, each of which may send and receive. */

/* NCCL's names, in the order of the numbers that a trace has. It has no name for uint8. */
static const char *const funcs[] = { "AllReduce",     "Broadcast", "Reduce", "AllGather",
				     "ReduceScatter", "AlltoAll",  "Gather", "Scatter" };
static const char *const types[] = { "ncclInt8",     "Unknown",        "ncclInt32",
				     "ncclUint32",   "ncclInt64",      "ncclUint64",
				     "ncclFloat16",  "ncclFloat32",    "ncclFloat64",
				     "ncclBfloat16", "ncclFloat8e4m3", "ncclFloat8e5m2" };
#define UNNAMED_TYPE 1

/* NCCL's names are constants, so a name that it gives again is known by its address. */
struct last_name {
	const char *name;
	size_t index;
};

/* NCCL reports a communicator's calls one at a time, and its kernels on the proxy thread. */
struct profiled_comm {
	struct weft_trace_comm *entry;
	uint64_t next_sequence[WEFT_ARRAY_SIZE(funcs)];
	struct last_name func, type;
	_Atomic uint64_t counted_to;
	unsigned kernels_begun;
	struct open_kernel {
		struct profiled_comm *comm;
		uint64_t began;
	} kernels[OPEN_KERNELS];
};

static struct weft_config config;

/* The job may use another network, so no device is opened here. */
static void read_settings(void)
{
	weft_config_read(&config, environ);
	weft_trace_use(&config);
}

/* A failure would make NCCL unload the library, so a communicator just goes without a context. */
static void *open_comm(uint64_t id, int ranks, int rank, int *mask, int call_events,
		       weft_logger logger)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct profiled_comm *comm;
	union weft_trace_page *page;

	if (!weft_log_current())
		weft_log_use(logger);
	pthread_once(&once, read_settings);
	if (config.profile == WEFT_PROFILE_OFF)
		return NULL;
	comm = calloc(1, sizeof(*comm));
	page = comm ? weft_trace_add(WEFT_TRACE_COMM) : NULL;
	if (!page) {
		free(comm);
		return NULL;
	}
	comm->entry = &page->comm;
	comm->entry->awaited = comm->entry->blamed = -1;
	comm->entry->of_nccl = true;
	comm->entry->is_timed = config.profile == WEFT_PROFILE_KERNELS;
	comm->entry->rank = rank;
	comm->entry->ranks = ranks;
	comm->entry->id = WEFT_MAX((uint32_t)(id ^ id >> 32), 1);
	__atomic_store_n(mask, call_events | (comm->entry->is_timed ? NCCL_EVENT_KERNEL : 0),
			 __ATOMIC_RELAXED);
	return comm;
}

static ncclResult_t init_v4(void **ctx, int *mask, const char *name, uint64_t comm_id, int hosts,
			    int ranks, int rank, weft_logger logger)
{
	(void)name;
	(void)hosts;
	*ctx = open_comm(comm_id, ranks, rank, mask, NCCL_EVENT_COLL, logger);
	return ncclSuccess;
}

static ncclResult_t init_v5(void **ctx, uint64_t comm_id, int *mask, const char *name, int hosts,
			    int ranks, int rank, weft_logger logger)
{
	(void)name;
	(void)hosts;
	*ctx = open_comm(comm_id, ranks, rank, mask, NCCL_EVENT_COLL_API, logger);
	return ncclSuccess;
}

static ncclResult_t finalize(void *ctx)
{
	struct profiled_comm *comm = ctx;

	if (comm)
		weft_trace_close(&comm->entry->entry);
	free(comm);
	return ncclSuccess;
}

/* Returns `count` if it is none of them. */
static size_t index_of(const char *name, const char *const *names, size_t count,
		       struct last_name *last)
{
	if (!name)
		return count;
	if (name != last->name) {
		*last = (struct last_name){ name, 0 };
		while (last->index < count && strcmp(name, names[last->index]) != 0)
			last->index++;
	}
	return last->index;
}

static size_t func_of(struct profiled_comm *comm, const char *name)
{
	return index_of(name, funcs, WEFT_ARRAY_SIZE(funcs), &comm->func);
}

static void record_call(struct profiled_comm *comm, size_t func, size_t count,
			const char *type_name, int root)
{
	size_t type = index_of(type_name, types, WEFT_ARRAY_SIZE(types), &comm->type);
	struct weft_trace_comm *entry = comm->entry;

	if (func == WEFT_ARRAY_SIZE(funcs))
		return;
	weft_trace_time_call(entry);
	entry->recent[entry->calls++ % WEFT_TRACE_CALLS] = (struct weft_trace_call){
		.number = entry->collectives + 1,
		.count = count,
		.root = root,
		.collective = (uint8_t)func,
		.type = (uint8_t)(type < WEFT_ARRAY_SIZE(types) ? type : UNNAMED_TYPE),
		.op = WEFT_TRACE_UNKNOWN_OP,
	};
	__atomic_store_n(&entry->collectives, entry->collectives + 1, __ATOMIC_RELEASE);
}

static void *begin_kernel(struct profiled_comm *comm, uint64_t gpu_ns)
{
	struct open_kernel *kernel = &comm->kernels[comm->kernels_begun++ % OPEN_KERNELS];

	*kernel = (struct open_kernel){ comm, gpu_ns };
	return kernel;
}

/* A graph's launches are reported only on some ranks, and each time with the same number. */
static ncclResult_t start_event_v4(void *ctx, void **handle, const struct nccl_event *event)
{
	struct profiled_comm *comm = ctx;
	size_t func;

	/* NCCL reports a group's collectives only if the group has got a handle. */
	*handle = event->type_v4 == NCCL_EVENT_GROUP ? comm : NULL;
	if (comm && event->type_v4 == NCCL_EVENT_KERNEL)
		*handle = begin_kernel(comm, event->kernel.gpu_ns);
	if (!comm || event->type_v4 != NCCL_EVENT_COLL)
		return ncclSuccess;
	func = func_of(comm, event->coll.func);
	if (func < WEFT_ARRAY_SIZE(funcs) && event->coll.sequence != comm->next_sequence[func]++)
		comm->entry->has_graphs = true;
	record_call(comm, func, event->coll.count, event->coll.type, event->coll.root);
	return ncclSuccess;
}

/* A call that is captured runs at a later time, and any number of times, so it is left out. */
static ncclResult_t start_event_v5(void *ctx, void **handle, const struct nccl_event *event)
{
	struct profiled_comm *comm = ctx;

	*handle = NULL;
	if (comm && event->type_v5 == NCCL_EVENT_KERNEL)
		*handle = begin_kernel(comm, event->kernel.gpu_ns);
	if (comm && event->type_v5 == NCCL_EVENT_COLL_API && !event->coll_api.captured)
		record_call(comm, func_of(comm, event->coll_api.func), event->coll_api.count,
			    event->coll_api.type, event->coll_api.root);
	return ncclSuccess;
}

static ncclResult_t stop_event(void *handle)
{
	(void)handle;
	return ncclSuccess;
}

static ncclResult_t record_state(void *handle, int state, const struct nccl_kernel_state *arguments)
{
	const struct open_kernel *kernel = handle;

	if (!kernel || state != NCCL_STATE_KERNEL_STOP)
		return ncclSuccess;
	weft_trace_sum_add(
		&kernel->comm->entry->wait_ns,
		weft_trace_claim(&kernel->comm->counted_to, kernel->began, arguments->gpu_ns));
	weft_trace_count_wait(WEFT_WAITS_IN_CALLS, kernel->began, kernel->began, arguments->gpu_ns);
	return ncclSuccess;
}

WEFT_EXPORT const struct nccl_profiler_v4 ncclProfiler_v4 = { "Weft",         init_v4,
							      start_event_v4, stop_event,
							      record_state,   finalize };
WEFT_EXPORT const struct nccl_profiler_v5 ncclProfiler_v5 = { "Weft",         init_v5,
							      start_event_v5, stop_event,
							      record_state,   finalize };
