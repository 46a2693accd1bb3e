/*
 * A stand-in for the CUDA runtime's streams, events and graphs. A stream is a thread, and a graph
 * is a list of operations.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "device/work.h"
#include "tests/sim/fibres.h"
#include "tests/sim/gpu.h"

// NOLINTBEGIN(misc-unused-parameters): the signatures are CUDA's

#define MAX_STREAMS 512

struct op {
	struct op *next;
	enum {
		KERNEL,
		COPY,
		RECORD,
		WAIT,
		WAIT_VALUE,
		HOST_CALL
	} kind;
	unsigned blocks, warps;
	const struct sim_kernel *kernel;
	cudaHostFn_t host_call; /* whose argument is `to` */
	void *to;
	const void *from; /* NULL for zeros */
	size_t bytes;
	cudaEvent_t event;
	unsigned long count;  /* which recording of the event it makes or waits for, or the value */
	unsigned long ticket; /* its place in the one hardware queue, from 1; or 0 */
	_Alignas(16) char arguments[4096];
};

struct CUgraph_st {
	struct op *first, **end;
	unsigned long long id;
};

struct CUevent_st {
	unsigned long recorded;
	_Atomic unsigned long reached;
	cudaGraph_t graph; /* if it was last recorded in a capture */
};

struct CUstream_st {
	struct op *first, **end;
	pthread_cond_t changed;
	cudaGraph_t graph;
	unsigned queued, depth; /* A call blocks while the stream has `depth` operations. */
	bool started;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct CUstream_st streams[MAX_STREAMS];
static struct CUevent_st events[8 * MAX_STREAMS];
static _Atomic unsigned stream_count = 1, event_count, resident_blocks;
static _Atomic unsigned long tickets, tickets_begun;

unsigned sim_gpu_resident_blocks(void)
{
	return resident_blocks;
}

/*
 * Most slots are never used in a test, so the pages inside the range are dropped, not written. Both
 * ends are written, so that a sanitizer still sees a bad length, or a race with the range's user.
 */
static void zero_memory(char *memory, size_t bytes)
{
	size_t page = (size_t)getpagesize();
	size_t head = page - (uintptr_t)memory % page;
	size_t inner = bytes > head ? (bytes - head - 1) / page * page : 0;

	if (inner && !madvise(memory + head, inner, MADV_REMOVE)) {
		memset(memory, 0, head);
		memset(memory + head + inner, 0, bytes - head - inner);
	} else {
		memset(memory, 0, bytes);
	}
}

static bool must_wait(const struct op *op)
{
	if (op->ticket > tickets_begun + 1)
		return true;
	if (op->kind == WAIT_VALUE)
		return __atomic_load_n((const uint64_t *)op->from, __ATOMIC_ACQUIRE) < op->count;
	return op->kind == WAIT && op->event->reached < op->count;
}

/* A kernel's event is recorded as the kernel begins. */
static void run_op(const struct op *op)
{
	while (must_wait(op))
		usleep(50);
	if (op->ticket)
		tickets_begun++;
	if (op->kind != WAIT && op->event && op->event->reached < op->count)
		op->event->reached = op->count;
	if (op->kind == KERNEL) {
		resident_blocks += op->blocks;
		sim_run_grid(op->blocks, op->warps, op->kernel->run, op->arguments);
		resident_blocks -= op->blocks;
	} else if (op->kind == COPY && op->from) {
		memcpy(op->to, op->from, op->bytes);
	} else if (op->kind == COPY) {
		zero_memory(op->to, op->bytes);
	} else if (op->kind == HOST_CALL) {
		op->host_call(op->to);
	}
}

static void *run_stream(void *arg)
{
	cudaStream_t stream = arg;

	pthread_mutex_lock(&lock);
	for (;;) {
		struct op *op;

		while (!stream->first)
			pthread_cond_wait(&stream->changed, &lock);
		op = stream->first;
		pthread_mutex_unlock(&lock);
		run_op(op);
		pthread_mutex_lock(&lock);
		stream->first = op->next;
		if (stream->queued-- >= stream->depth || !stream->first)
			pthread_cond_broadcast(&stream->changed);
		free(op);
	}
	return NULL;
}

/* The null stream is streams[0]. */
static cudaStream_t resolve_stream(cudaStream_t stream)
{
	sim_current_gpu();
	return stream ? stream : streams;
}

static cudaError_t enqueue(cudaStream_t stream, const struct op *model)
{
	const char *queues = getenv("CUDA_DEVICE_MAX_CONNECTIONS");
	struct op *op = malloc(sizeof(*op));
	pthread_t thread;

	if (!op)
		return cudaErrorMemoryAllocation;
	*op = *model;
	op->next = NULL;
	stream = resolve_stream(stream);
	pthread_mutex_lock(&lock);
	if (stream->graph) {
		*stream->graph->end = op;
		stream->graph->end = &op->next;
	} else {
		stream->depth = (unsigned)sim_setting("SIM_STREAM_DEPTH", 1024);
		while (stream->queued >= stream->depth)
			pthread_cond_wait(&stream->changed, &lock);
		stream->queued++;
		op->ticket = queues && !strcmp(queues, "1") ? ++tickets : 0;
		if (op->event && op->kind != WAIT)
			op->event->recorded++;
		if (op->event)
			op->count = op->event->recorded;
		if (!stream->started && !pthread_create(&thread, NULL, run_stream, stream)) {
			stream->started = true;
			pthread_detach(thread);
		}
		if (stream->first)
			*stream->end = op;
		else
			stream->first = op;
		stream->end = &op->next;
		pthread_cond_broadcast(&stream->changed);
	}
	pthread_mutex_unlock(&lock);
	return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags)
{
	sim_current_gpu();
	*pStream = &streams[stream_count++ % MAX_STREAMS];
	return flags == cudaStreamNonBlocking && stream_count <= MAX_STREAMS
		       ? cudaSuccess
		       : cudaErrorInvalidValue;
}

static void wait_until_idle(cudaStream_t stream)
{
	pthread_mutex_lock(&lock);
	while (stream->first)
		pthread_cond_wait(&stream->changed, &lock);
	pthread_mutex_unlock(&lock);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
	wait_until_idle(resolve_stream(stream));
	return resolve_stream(stream)->graph ? cudaErrorStreamCaptureUnsupported : cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream)
{
	bool busy;

	pthread_mutex_lock(&lock);
	busy = resolve_stream(stream)->first;
	pthread_mutex_unlock(&lock);
	return busy ? cudaErrorNotReady : cudaSuccess;
}

cudaError_t cudaDeviceSynchronize(void)
{
	sim_current_gpu();
	for (unsigned i = 0; i < stream_count; i++)
		wait_until_idle(&streams[i]);
	return cudaSuccess;
}

cudaError_t cudaStreamGetId(cudaStream_t hStream, unsigned long long *streamId)
{
	*streamId = (unsigned long long)(resolve_stream(hStream) - streams) + 1;
	return resolve_stream(hStream)->graph ? cudaErrorStreamCaptureUnsupported : cudaSuccess;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *func, void **args)
{
	struct op op = { .kind = KERNEL,
			 .blocks = config->gridDim.x,
			 .warps = config->blockDim.x / WEFT_CUDA_WARP,
			 .kernel = sim_find_kernel(func) };

	if (!op.kernel || !op.blocks || !op.warps || config->blockDim.x > WEFT_BLOCK_THREADS)
		return cudaErrorInvalidValue;
	memcpy(op.arguments, args[0], op.kernel->argument_bytes);
#if CUDART_VERSION >= 12030
	for (unsigned i = 0; i < config->numAttrs; i++) {
		if (config->attrs[i].id != cudaLaunchAttributeLaunchCompletionEvent)
			continue;
		op.event = config->attrs[i].val.launchCompletionEvent.event;
		op.event->graph = resolve_stream(config->stream)->graph;
		if (op.event->graph)
			op.event = NULL;
	}
#endif
	return enqueue(config->stream, &op);
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t fn, void *userData)
{
	return enqueue(stream, &(struct op){ .kind = HOST_CALL, .host_call = fn, .to = userData });
}

CUresult cuStreamWaitValue64(CUstream stream, CUdeviceptr addr, cuuint64_t value, unsigned flags)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the signature is CUDA's */
	const struct op op = { .kind = WAIT_VALUE, .from = (const void *)addr, .count = value };

	return !sim_has_vmm() || flags != CU_STREAM_WAIT_VALUE_GEQ || enqueue(stream, &op)
		       ? CUDA_ERROR_INVALID_VALUE
		       : CUDA_SUCCESS;
}

/*
 * Unlike CUDA's, this reads a pageable source only when the copy runs, so callers must wait for it.
 */
cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
			    cudaStream_t stream)
{
	(void)kind;
	return enqueue(stream,
		       &(struct op){ .kind = COPY, .to = dst, .from = src, .bytes = count });
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream)
{
	return value ? cudaErrorInvalidValue
		     : cudaMemcpyAsync(devPtr, NULL, count, cudaMemcpyDefault, stream);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
	unsigned number = event_count++;

	sim_current_gpu();
	*event = &events[number % (8 * MAX_STREAMS)];
	return flags == cudaEventDisableTiming && number < 8 * MAX_STREAMS ? cudaSuccess
									   : cudaErrorInvalidValue;
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
	sim_current_gpu();
	return event ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
	sim_current_gpu();
	return event->reached < event->recorded ? cudaErrorNotReady : cudaSuccess;
}

/* Within a capture, the order of the list is the only dependency. */
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags)
{
	if (flags && !resolve_stream(stream)->graph)
		return cudaErrorIllegalState;
	event->graph = flags ? NULL : resolve_stream(stream)->graph;
	return event->graph ? cudaSuccess
			    : enqueue(stream, &(struct op){ .kind = RECORD, .event = event });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
	if (flags ? !resolve_stream(stream)->graph
		  : resolve_stream(stream)->graph && resolve_stream(stream)->graph != event->graph)
		return cudaErrorStreamCaptureIsolation;
	if (!event->graph)
		return enqueue(stream, &(struct op){ .kind = WAIT, .event = event });
	resolve_stream(stream)->graph = event->graph;
	return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
	static _Atomic unsigned long long ids;
	cudaGraph_t graph = calloc(1, sizeof(*graph));

	(void)mode;
	if (!graph)
		return cudaErrorMemoryAllocation;
	*graph = (struct CUgraph_st){ NULL, &graph->first, ids++ };
	stream->graph = graph;
	return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph)
{
	*pGraph = stream->graph;
	for (unsigned i = 0; i < stream_count; i++)
		if (streams[i].graph == *pGraph)
			streams[i].graph = NULL;
	return cudaSuccess;
}

#if CUDART_VERSION >= 13000
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream,
				     enum cudaStreamCaptureStatus *captureStatus_out,
				     unsigned long long *id_out, cudaGraph_t *graph_out,
				     const cudaGraphNode_t **dependencies_out,
				     const cudaGraphEdgeData **edgeData_out,
				     size_t *numDependencies_out)
#else
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream,
				     enum cudaStreamCaptureStatus *captureStatus_out,
				     unsigned long long *id_out, cudaGraph_t *graph_out,
				     const cudaGraphNode_t **dependencies_out,
				     size_t *numDependencies_out)
#endif
{
	cudaGraph_t graph = resolve_stream(stream)->graph;

	*captureStatus_out = graph ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
	*id_out = graph ? graph->id : 0;
	return cudaSuccess;
}

unsigned sim_graph_event_nodes(cudaGraph_t graph)
{
	unsigned nodes = 0;

	for (const struct op *op = graph->first; op; op = op->next)
		nodes += op->kind == RECORD || op->kind == WAIT;
	return nodes;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
				 unsigned long long flags)
{
	*pGraphExec = (cudaGraphExec_t)graph;
	return flags ? cudaErrorInvalidValue : cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream)
{
	cudaError_t error = cudaSuccess;

	for (const struct op *op = ((cudaGraph_t)graphExec)->first; op && !error; op = op->next)
		error = enqueue(stream, op);
	return error;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec)
{
	return graphExec ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
	for (struct op *op = graph->first, *next; op; op = next) {
		next = op->next;
		free(op);
	}
	free(graph);
	return cudaSuccess;
}

// NOLINTEND(misc-unused-parameters)
