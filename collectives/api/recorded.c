/* What the recording is told of calls. Those that the library makes of itself are left out. */
#include "collectives/api/api.h"
#include "collectives/gpu/executor.h"

static_assert(WEFT_RECORD_ALL_REDUCE + WEFT_RECEIVE == WEFT_RECORD_RECV, "they are in one order");

static _Thread_local struct {
	int depth;
	int64_t offset;
} outermost;

static int64_t graph_of(const struct weft_comm *comm, const void *stream)
{
	const struct weft_gpu_runtime *runtime = weft_gpu_runtime(comm);
	struct weft_stream_state state;
	struct weft_gpu_guard guard;
	int err;

	if (!runtime || runtime->enter(comm->device, &guard))
		return 0;
	err = runtime->stream_state((void *)stream, &state);
	runtime->leave(&guard);
	return err ? 0 : (int64_t)state.capture;
}

/* Add what only the communicator knows: whether the stream is captured, and how long arrays are. */
static void complete(struct weft_record *record)
{
	const struct weft_record_layout *form = &weft_record_layouts[record->kind];
	struct weft_comm *comm;

	if (form->fields & WEFT_FIELD(graph) && weft_comm_try_hold(record->comm, &comm)) {
		record->graph = graph_of(comm, record->stream);
		record->items = comm->graph.ranks;
		weft_comm_let_go(comm);
	}
	for (int i = 0; i < WEFT_RECORD_LISTS && form->lists[i]; i++)
		if (!record->lists[i] || record->items < 0 || record->items > WEFT_MAX_RANKS)
			record->items = 0;
}

void weft_api_enter(struct weft_record *record)
{
	if (outermost.depth++)
		return;
	weft_api_open();
	complete(record);
	outermost.offset = weft_record_write(record);
}

ncclResult_t weft_api_leave(ncclResult_t result, const void *made, size_t size)
{
	struct weft_record record = { WEFT_RECORD_RETURN, .call = outermost.offset,
				      .result = result };

	if (--outermost.depth)
		return result;
	if (made && !result)
		memcpy(&record.handle, made, size);
	weft_record_write(&record);
	return result;
}

int64_t weft_api_entered(void)
{
	return outermost.offset;
}

/* All its ranks have one secret, which only they have. The next rank is named so that a reader can
 * tell whose file it lacks. */
void weft_api_made(const struct weft_job *job)
{
	const struct weft_comm *comm = job->comm;
	const struct weft_peer *next = &comm->peers[(comm->rank + 1) % comm->graph.ranks];

	weft_record_write(&(struct weft_record){
		WEFT_RECORD_COMM_READY, .call = job->recorded, .comm = job->handle,
		.id = weft_hash(0, comm->box.name.secret, sizeof(comm->box.name.secret)),
		.rank = comm->rank, .ranks = comm->graph.ranks, .gpu = comm->gpu != NULL,
		.device = comm->device, .blocking = comm->blocking, .max_ctas = comm->most_blocks,
		.pid = next->pid, .token = next->process, .items = (int64_t)strlen(next->name),
		.lists = { next->name } });
}

/* Watchdogs ask in a loop, so only a new answer is recorded. */
void weft_api_polled(ncclComm_t comm, ncclResult_t state)
{
	static _Atomic uintptr_t answers[1024];
	uintptr_t answer = (uintptr_t)comm * ncclNumResults + state;

	if (atomic_exchange(&answers[(uintptr_t)comm % WEFT_ARRAY_SIZE(answers)], answer) != answer)
		WEFT_RECORDED(ncclSuccess, WEFT_RECORD_ASYNC_ERROR, .comm = comm, .state = state);
}
