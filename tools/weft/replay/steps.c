/* Turning one process's recorded calls into steps, and grouping those into batches and threads. */
#include "tools/weft/replay/script.h"

#define MAX_THREADS 4096

struct step_reader {
	struct replay_script *script;
	struct replay_process *process;
	struct replay_thread *thread;
	const struct weft_recording_entry *entry;
	struct weft_record call;
	/* A call that never returned, or returned ncclInProgress, counts as a success. */
	int64_t result;
	size_t abandoned; /* calls that the recorded process did not carry out either */
	size_t one_sided; /* puts, signals and waits, which are not replayed */
};

static struct replay_thread *find_thread(struct replay_process *process, uint32_t id)
{
	for (size_t i = process->thread_count; i--;)
		if (process->threads[i].id == id)
			return &process->threads[i];
	if (process->thread_count == MAX_THREADS)
		return NULL;
	process->threads[process->thread_count].id = id;
	return &process->threads[process->thread_count++];
}

/* Until its batch is closed, a step counts as dropped. */
static struct replay_batch unclosed = { .dropped = true };

static void add_step(struct step_reader *r, struct replay_batch *batch, struct replay_step model)
{
	struct replay_step *step = &r->script->steps[r->script->step_count++];

	*step = model;
	step->hdr = r->entry->hdr;
	step->config = r->entry->config;
	step->batch = &unclosed;
	if (batch->last)
		batch->last->next = step;
	else
		batch->first = step;
	batch->last = step;
}

static void abandon(struct step_reader *r, struct replay_batch *batch)
{
	for (const struct replay_step *step = batch->first; step; step = step->next)
		if (replay_moves_data(step->kind))
			r->abandoned++;
	*batch = (struct replay_batch){ 0 };
}

static bool can_run(const struct replay_batch *batch)
{
	for (const struct replay_step *step = batch->first; step; step = step->next)
		if ((step->member && !step->member->exists) ||
		    replay_moves_data(step->kind) != replay_moves_data(batch->first->kind))
			return false;
	return batch->first && !batch->dropped;
}

/* Move the batch into the script, unless the library refused it. */
static void close_batch(struct step_reader *r, struct replay_batch *open)
{
	struct replay_batch *batch = &r->script->batches[r->script->batch_count];
	struct replay_thread *thread = r->thread;

	if (r->result == ncclInvalidArgument || !can_run(open)) {
		abandon(r, open);
		return;
	}
	r->script->batch_count++;
	*batch = (struct replay_batch){ open->first, open->last, .thread = thread };
	*open = (struct replay_batch){ 0 };
	if (thread->last)
		thread->last->next = batch;
	else
		thread->first = batch;
	thread->last = batch;
	for (struct replay_step *step = batch->first; step; step = step->next) {
		step->batch = batch;
		if (step->child)
			step->child->exists = true;
		if (step->member) {
			step->member->exists = step->kind != WEFT_RECORD_DESTROY;
			step->next_use = step->member->uses;
			step->member->uses = step;
		}
	}
}

static int read_data_call(struct step_reader *r, struct replay_member *member)
{
	bool biased = r->call.kind == WEFT_RECORD_WITH_BIAS;
	struct replay_step step = { .kind = biased ? WEFT_RECORD_ALL_REDUCE : r->call.kind,
				    .member = member,
				    .biased = biased };
	bool valid = member && replay_place_buffers(&step, &r->call);

	r->script->calls++;
	if (member && !valid && !r->result)
		return replay_refuse(
			r->script,
			"%s is corrupt: a call of %s has a count, type, operator or rank "
			"that the library never takes. `--convert json` shows it",
			r->process->path, weft_record_layouts[step.kind].name);
	if (valid)
		add_step(r, &r->thread->open, step);
	else
		r->abandoned++;
	/* One failure drops a whole group. */
	if (r->thread->depth && r->result)
		r->thread->open.dropped = true;
	return 0;
}

/*
 * A communicator that never became ready is not created in the replay, so its calls are left out
 * too. A grown one needs nothing of the smaller one, and is made from a unique id.
 */
static int read_creation(struct step_reader *r, struct replay_member *parent)
{
	bool is_child = r->call.kind == WEFT_RECORD_SPLIT || r->call.kind == WEFT_RECORD_SHRINK;
	enum weft_record_kind kind = is_child ? r->call.kind : WEFT_RECORD_INIT_RANK;
	struct replay_step step = { .kind = kind, .member = is_child ? parent : NULL };
	struct weft_record made;

	if (is_child && !parent)
		return 0;
	if (kind == WEFT_RECORD_SPLIT && r->call.color == NCCL_SPLIT_NOCOLOR) {
		add_step(r, &r->thread->open, step);
		return 0;
	}
	for (const struct weft_recording_entry *entry = r->entry->made; entry;
	     entry = entry->made) {
		weft_record_decode(entry->hdr, &made);
		step.child = replay_member_find(r->process, made.comm);
		if (step.child->made != entry->hdr)
			return replay_refuse(r->script,
					     "%s is corrupt: two communicators have one handle. "
					     "Record again",
					     r->process->path);
		add_step(r, &r->thread->open, step);
	}
	return 0;
}

/*
 * A destroy takes effect at once, even inside a group. An abort is replayed as a destroy, because
 * it would fail the ranks that are slower in the replay.
 */
static void read_destruction(struct step_reader *r, struct replay_member *member)
{
	struct replay_batch alone = { 0 };

	if (member)
		add_step(r, &alone,
			 (struct replay_step){ .kind = WEFT_RECORD_DESTROY, .member = member });
	close_batch(r, &alone);
}

static int read_in_thread(struct step_reader *r, struct replay_member *member)
{
	struct replay_thread *thread = r->thread;
	int err = 0;

	switch (r->call.kind) {
	case WEFT_RECORD_GROUP_START:
		thread->depth++;
		break;
	case WEFT_RECORD_GROUP_END:
	case WEFT_RECORD_GROUP_SIMULATE:
		if (thread->depth)
			thread->depth--;
		if (!thread->depth && r->call.kind == WEFT_RECORD_GROUP_SIMULATE)
			thread->open.dropped = true;
		break;
	case WEFT_RECORD_DESTROY:
	case WEFT_RECORD_ABORT:
		read_destruction(r, member);
		break;
	default:
		err = replay_moves_data(r->call.kind) ? read_data_call(r, member)
						      : read_creation(r, member);
	}
	if (!thread->depth)
		close_batch(r, &thread->open);
	return err;
}

/* Whether the call moves data, opens or closes a group, or creates or ends a communicator. */
static bool is_replayed(enum weft_record_kind kind)
{
	return (kind >= WEFT_RECORD_ALL_REDUCE && kind <= WEFT_RECORD_GROUP_SIMULATE) ||
	       (kind >= WEFT_RECORD_INIT_RANK && kind <= WEFT_RECORD_SHRINK) ||
	       kind == WEFT_RECORD_GROW || kind == WEFT_RECORD_DESTROY || kind == WEFT_RECORD_ABORT;
}

static int read_call(struct step_reader *r)
{
	struct weft_record returned = { 0 };
	struct replay_member *member;

	weft_record_decode(r->entry->hdr, &r->call);
	if (r->entry->returned)
		weft_record_decode(r->entry->returned, &returned);
	r->result = returned.result == ncclInProgress ? ncclSuccess : returned.result;
	member = r->call.comm ? replay_member_find(r->process, r->call.comm) : NULL;
	r->process->allocates |= r->call.kind == WEFT_RECORD_ALLOC;
	if (member && r->call.memory && returned.handle && !r->call.flags)
		member->registers = true;
	r->one_sided +=
		r->call.kind >= WEFT_RECORD_PUT_SIGNAL && r->call.kind <= WEFT_RECORD_WAIT_SIGNAL;
	if (!is_replayed(r->call.kind))
		return 0;
	r->thread = find_thread(r->process, r->call.thread);
	if (!r->thread)
		return replay_refuse(r->script,
				     "%s has calls from over %d threads, and can only be converted",
				     r->process->path, MAX_THREADS);
	return read_in_thread(r, member);
}

int replay_read_steps(struct replay_script *script, struct replay_process *process)
{
	const struct weft_recording *recording = &process->recording;
	struct step_reader r = { script, .process = process };
	int err = 0;

	process->threads =
		replay_allocate(WEFT_MIN(recording->count, MAX_THREADS), sizeof(*process->threads));
	for (r.entry = recording->entries; !err && r.entry < recording->entries + recording->count;
	     r.entry++)
		err = read_call(&r);
	for (size_t i = 0; i < process->thread_count; i++)
		abandon(&r, &process->threads[i].open);
	if (r.abandoned)
		replay_note(script,
			    "%s has calls that never ran (%zu): refused, only estimated, in an "
			    "unfinished group, or on no communicator of its own",
			    process->path, r.abandoned);
	if (r.one_sided)
		replay_note(script, "%s has puts, signals or waits (%zu), which are left out",
			    process->path, r.one_sided);
	return err;
}
