/* One process's calls as steps, in the batches and the threads in which it made them. */
#include "tools/weft/replay/script.h"

#define MOST_THREADS 4096

struct reader {
	struct replay_script *script;
	struct replay_process *process;
	struct replay_thread *thread;
	const struct weft_recording_entry *entry;
	struct weft_record call;
	int64_t result;   /* success, if it never returned or went on in the background */
	size_t abandoned; /* calls that the recorded process did not carry out either */
};

static struct replay_thread *find_thread(struct replay_process *process, uint32_t id)
{
	for (size_t i = process->thread_count; i--;)
		if (process->threads[i].id == id)
			return &process->threads[i];
	if (process->thread_count == MOST_THREADS)
		return NULL;
	process->threads[process->thread_count].id = id;
	return &process->threads[process->thread_count++];
}

/* Until its batch is closed, a step counts as dropped. */
static struct replay_batch unclosed = { .dropped = true };

static void add_step(struct reader *r, struct replay_batch *batch, struct replay_step model)
{
	struct replay_step *step = &r->script->steps[r->script->step_count++];

	*step = model;
	step->head = r->entry->hdr;
	step->batch = &unclosed;
	*(batch->last ? &batch->last->next : &batch->first) = step;
	batch->last = step;
}

static void abandon(struct reader *r, struct replay_batch *batch)
{
	for (const struct replay_step *step = batch->first; step; step = step->next)
		r->abandoned += replay_moves_data(step->kind);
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
static void close_batch(struct reader *r, struct replay_batch *open)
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
	*(thread->last ? &thread->last->next : &thread->first) = batch;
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

static int read_data_call(struct reader *r, struct replay_member *member)
{
	bool biased = r->call.kind == WEFT_RECORD_WITH_BIAS;
	struct replay_step step = { .kind = biased ? WEFT_RECORD_ALL_REDUCE : r->call.kind,
				    .member = member,
				    .biased = biased };
	bool sound = member && replay_lay_out(&step, &r->call);

	r->script->calls++;
	if (member && !sound && !r->result)
		return replay_refuse(
			r->script,
			"%s is corrupt: a call of %s has a count, type, operator or rank "
			"that the library never takes. `--convert json` shows it",
			r->process->path, weft_record_layouts[step.kind].name);
	if (sound)
		add_step(r, &r->thread->open, step);
	r->abandoned += !sound;
	/* One failure drops a whole group. */
	r->thread->open.dropped |= r->thread->depth && r->result;
	return 0;
}

/* A communicator that was never ready is not made again, and so neither is one of its calls. */
static int read_making(struct reader *r, struct replay_member *parent)
{
	enum weft_record_kind kind =
		r->call.kind == WEFT_RECORD_INIT_ALL ? WEFT_RECORD_INIT_RANK : r->call.kind;
	struct replay_step step = { .kind = kind, .member = parent };
	struct weft_record made;

	if (kind != WEFT_RECORD_INIT_RANK && !parent)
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

/* It is not queued in a group. An abort would fail the ranks that are slower in the replay. */
static void read_ending(struct reader *r, struct replay_member *member)
{
	struct replay_batch alone = { 0 };

	if (member)
		add_step(r, &alone,
			 (struct replay_step){ .kind = WEFT_RECORD_DESTROY, .member = member });
	close_batch(r, &alone);
}

static int read_in_thread(struct reader *r, struct replay_member *member)
{
	struct replay_thread *thread = r->thread;
	int err = 0;

	switch (r->call.kind) {
	case WEFT_RECORD_GROUP_START:
		thread->depth++;
		break;
	case WEFT_RECORD_GROUP_END:
	case WEFT_RECORD_GROUP_SIMULATE:
		thread->depth -= thread->depth > 0;
		thread->open.dropped |= !thread->depth && r->call.kind != WEFT_RECORD_GROUP_END;
		break;
	case WEFT_RECORD_DESTROY:
	case WEFT_RECORD_ABORT:
		read_ending(r, member);
		break;
	default:
		err = (replay_moves_data(r->call.kind) ? read_data_call : read_making)(r, member);
	}
	if (!thread->depth)
		close_batch(r, &thread->open);
	return err;
}

static bool has_thread(enum weft_record_kind kind)
{
	return (kind >= WEFT_RECORD_ALL_REDUCE && kind <= WEFT_RECORD_GROUP_SIMULATE) ||
	       (kind >= WEFT_RECORD_INIT_RANK && kind <= WEFT_RECORD_SHRINK) ||
	       kind == WEFT_RECORD_DESTROY || kind == WEFT_RECORD_ABORT;
}

static int read_call(struct reader *r)
{
	struct weft_record returned = { 0 };
	struct replay_member *member;

	weft_record_decode(r->entry->hdr, &r->call);
	if (r->entry->returned)
		weft_record_decode(r->entry->returned, &returned);
	r->result = returned.result == ncclInProgress ? ncclSuccess : returned.result;
	member = r->call.comm ? replay_member_find(r->process, r->call.comm) : NULL;
	r->process->allocates |= r->call.kind == WEFT_RECORD_ALLOC;
	if (member && !r->result && r->call.memory)
		member->registers = true;
	if (!has_thread(r->call.kind))
		return 0;
	if (!(r->thread = find_thread(r->process, r->call.thread)))
		return replay_refuse(r->script,
				     "%s has calls from over %d threads, and can only be converted",
				     r->process->path, MOST_THREADS);
	return read_in_thread(r, member);
}

int replay_read_steps(struct replay_script *script, struct replay_process *process)
{
	const struct weft_recording *recording = &process->recording;
	struct reader r = { script, .process = process };
	int err = 0;

	process->threads = replay_allocate(WEFT_MIN(recording->count, MOST_THREADS),
					   sizeof(*process->threads));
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
	return err;
}
