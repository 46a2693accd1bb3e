/* Completing and writing the records of the application's calls. */
#include "collectives/api/recorded.h"

#include "collectives/api/group.h"
#include "collectives/api/handles.h"
#include "collectives/exec/gpu/executor.h"

static_assert(WEFT_RECORD_ALL_REDUCE + WEFT_RECEIVE == WEFT_RECORD_RECV,
	      "the kinds of record follow the order of the collectives");

/* Only a thread's outermost call of the API is the application's. */
static _Thread_local struct {
	int depth;
	int64_t offset;
} outermost;

/* The id of the capture that the stream is in, or 0. */
static int64_t capture_of(const struct weft_comm *comm, const void *stream)
{
	const struct weft_gpu_runtime *runtime = weft_gpu_runtime(comm);
	struct weft_stream_state state;
	struct weft_gpu_guard guard;
	int err;

	if (!runtime || runtime->enter(comm->options.device, &guard))
		return 0;
	err = runtime->stream_state((void *)stream, &state);
	runtime->leave(&guard);
	return err ? 0 : (int64_t)state.capture;
}

/* Add what only the communicator knows: whether the stream is captured, and how long arrays are. */
static void complete_record(struct weft_record *record)
{
	const struct weft_record_layout *layout = &weft_record_layouts[record->kind];
	struct weft_comm *comm;

	if ((layout->fields & WEFT_FIELD(graph)) && weft_comm_try_get(record->comm, &comm)) {
		record->graph = capture_of(comm, record->stream);
		if (record->kind != WEFT_RECORD_WAIT_SIGNAL)
			record->items = comm->graph.ranks;
		weft_comm_put(comm);
	}
	for (int i = 0; i < WEFT_RECORD_LISTS && layout->lists[i]; i++)
		if (!record->lists[i] || record->items < 0 || record->items > WEFT_MAX_RANKS)
			record->items = 0;
}

void weft_api_record_entry(struct weft_record *record)
{
	outermost.depth++;
	if (outermost.depth > 1)
		return;
	weft_api_open();
	complete_record(record);
	outermost.offset = weft_record_write(record);
}

ncclResult_t weft_api_record_return(ncclResult_t result, const void *made, size_t size)
{
	struct weft_record record = { .kind = WEFT_RECORD_RETURN,
				      .call = outermost.offset,
				      .result = result };

	outermost.depth--;
	if (outermost.depth)
		return result;
	if (made && result == ncclSuccess)
		memcpy(&record.handle, made, size);
	weft_record_write(&record);
	return result;
}

int64_t weft_api_record_offset(void)
{
	return outermost.offset;
}

void weft_api_record_coll_config(const ncclCollConfig_t *config)
{
	size_t len = config->algSelection ? strlen(config->algSelection) : 0;

	weft_record_write(&(struct weft_record){
		.kind = WEFT_RECORD_COLL_CONFIG,
		.call = outermost.offset,
		.max_ctas = WEFT_MAX(config->maxCTAs, 0),
		.items = len < WEFT_RECORD_SELECTION_BYTES ? (int64_t)len : 0,
		.lists = { config->algSelection },
	});
}

/* The record names the next rank's process, so that a reader can tell whose recording it lacks. */
void weft_api_record_comm_made(const struct weft_job *job)
{
	const struct weft_comm *comm = job->comm;
	const struct weft_peer *next = &comm->peers[weft_comm_rank_at(comm, 1)];

	weft_record_write(&(struct weft_record){
		.kind = WEFT_RECORD_COMM_READY,
		.call = job->record_offset,
		.comm = job->handle,
		.id = comm->oob.id,
		.rank = comm->rank,
		.ranks = comm->graph.ranks,
		.gpu = comm->gpu != NULL,
		.device = comm->options.device,
		.blocking = comm->options.blocking,
		.max_ctas = comm->options.max_blocks,
		.pid = next->pid,
		.token = next->process,
		.items = (int64_t)strlen(next->name),
		.lists = { next->name },
	});
}

/* Watchdogs ask in a loop, so an answer is recorded only if it differs from the last one. */
void weft_api_record_async_error(ncclComm_t comm, ncclResult_t state)
{
	static _Atomic uintptr_t last_answers[1024];
	_Atomic uintptr_t *last = &last_answers[(uintptr_t)comm % WEFT_ARRAY_SIZE(last_answers)];
	uintptr_t answer = (uintptr_t)comm * ncclNumResults + state;

	if (atomic_exchange(last, answer) != answer)
		WEFT_RECORDED(ncclSuccess, WEFT_RECORD_ASYNC_ERROR, .comm = comm, .state = state);
}
