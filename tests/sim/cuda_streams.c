/*
 * A stand-in for the CUDA runtime's streams, events and graphs. A stream is a thread, and a graph
 * is a list of operations.
 */
#include <cuda_runtime_api.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "device/work.h"
#include "tests/sim/fibres.h"

// NOLINTBEGIN(misc-unused-parameters): the signatures are CUDA's

#define MAX_STREAMS 512

struct op {
	struct op *next;
	enum {
		KERNEL,
		COPY,
		RECORD,
		WAIT
	} kind;
	unsigned blocks;
	void (*kernel)(const void *arguments);
	void *to;
	const void *from; /* NULL for zeros */
	size_t bytes;
	cudaEvent_t event;
	unsigned long count; /* which recording of the event it makes or waits for */
	struct weft_launch launch;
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
	bool started;
};

void weft_kernel_tiny(void);
void weft_kernel_many(void);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct CUstream_st streams[MAX_STREAMS];
static struct CUevent_st events[8 * MAX_STREAMS];
static _Atomic unsigned stream_count = 1, event_count;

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

static void run_op(const struct op *op)
{
	if (op->kind == KERNEL)
		sim_run_grid(op->blocks, op->kernel, &op->launch);
	else if (op->kind == COPY && op->from)
		memcpy(op->to, op->from, op->bytes);
	else if (op->kind == COPY)
		zero_memory(op->to, op->bytes);
	else if (op->kind == RECORD && op->event->reached < op->count)
		op->event->reached = op->count;
	while (op->kind == WAIT && op->event->reached < op->count)
		usleep(50);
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
		if (!stream->first)
			pthread_cond_broadcast(&stream->changed);
		free(op);
	}
	return NULL;
}

/* The null stream is streams[0]. */
static cudaStream_t resolve_stream(cudaStream_t stream)
{
	return stream ? stream : streams;
}

static cudaError_t enqueue(cudaStream_t stream, const struct op *model)
{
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
		if (op->kind == RECORD)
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
	struct op op = { .kind = KERNEL, .blocks = config->gridDim.x, .kernel = sim_kernel_one };

	if (func == (const void *)weft_kernel_many)
		op.kernel = sim_kernel_many;
	else if (func == (const void *)weft_kernel_tiny)
		op.kernel = sim_kernel_tiny;
	memcpy(&op.launch, args[0],
	       op.kernel == sim_kernel_many ? sizeof(op.launch)
					    : offsetof(struct weft_launch, works[1]));
	return op.blocks && config->blockDim.x == WEFT_BLOCK_THREADS ? enqueue(config->stream, &op)
								     : cudaErrorInvalidValue;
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

	*event = &events[number % (8 * MAX_STREAMS)];
	return flags == cudaEventDisableTiming && number < 8 * MAX_STREAMS ? cudaSuccess
									   : cudaErrorInvalidValue;
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
	return event ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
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
