/* Finding which ranks of which communicators the processes were, and whether a file is missing. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "collectives/oob/root.h"
#include "tools/weft/replay/script.h"

/* The process's rank in its first communicator, which is the rank that its launcher gave it. */
static int64_t first_rank(const struct replay_process *process)
{
	struct weft_record made;

	for (size_t i = 0; i < process->recording.count; i++) {
		if (process->recording.entries[i].hdr->kind == WEFT_RECORD_COMM_READY) {
			weft_record_decode(process->recording.entries[i].hdr, &made);
			return WEFT_MIN(made.rank, INT_MAX);
		}
	}
	return INT64_MAX;
}

static int by_first_rank(const void *left, const void *right)
{
	const struct replay_process *a = left, *b = right;
	int64_t x = first_rank(a), y = first_rank(b);

	return x != y ? REPLAY_COMPARE(x, y) : strcmp(a->path, b->path);
}

static int by_handle(const void *left, const void *right)
{
	const struct replay_member *a = left, *b = right;

	return REPLAY_COMPARE((uintptr_t)a->handle, (uintptr_t)b->handle);
}

static int by_comm_and_rank(const void *left, const void *right)
{
	const struct replay_member *a = *(void *const *)left, *b = *(void *const *)right;

	return a->id != b->id ? REPLAY_COMPARE(a->id, b->id) : a->rank - b->rank;
}

struct replay_member *replay_member_find(const struct replay_process *process, const void *handle)
{
	return bsearch(&(struct replay_member){ .handle = handle }, process->members,
		       process->member_count, sizeof(struct replay_member), by_handle);
}

static int list_members(struct replay_script *script, struct replay_process *process)
{
	struct weft_record made;

	process->members = script->members + script->member_count;
	for (size_t i = 0; i < process->recording.count; i++) {
		const struct weft_record_hdr *hdr = process->recording.entries[i].hdr;

		if (hdr->kind != WEFT_RECORD_COMM_READY)
			continue;
		weft_record_decode(hdr, &made);
		if (made.rank < 0 || made.rank >= made.ranks || made.ranks > WEFT_MAX_RANKS ||
		    made.device < 0)
			return replay_refuse(script,
					     "%s is corrupt: there is no rank %" PRId64
					     " of %" PRId64 " on device %" PRId64 ". Record again",
					     process->path, made.rank, made.ranks, made.device);
		process->members[process->member_count++] = (struct replay_member){
			made.comm, made.id, hdr, process, (int)made.rank, .ranks = (int)made.ranks
		};
	}
	qsort(process->members, process->member_count, sizeof(*process->members), by_handle);
	script->member_count += process->member_count;
	if (process->member_count)
		script->active_count++;
	return 0;
}

/*
 * Whether the file of the next rank's process is present. If so, and that file lacks the
 * communicator, the process was cut off, which is no error.
 */
static bool has_file_of_next(const struct replay_script *script, const struct replay_member *member)
{
	struct weft_record made;

	weft_record_decode(member->made, &made);
	for (size_t i = 0; i < script->process_count; i++)
		if (script->processes[i].recording.token == made.token)
			return true;
	return false;
}

static int refuse_gap(struct replay_script *script, const struct replay_member *before)
{
	struct weft_record made;
	char host[256];

	weft_record_decode(before->made, &made);
	weft_record_text(&made, host, sizeof(host));
	weft_text_sanitize(host, sizeof(host));
	return replay_refuse(script,
			     "the file of rank %d of %d is missing: that was process %" PRId64
			     " on %s. Put the files of all hosts in one folder, and name them all",
			     (before->rank + 1) % before->ranks, before->ranks, made.pid, host);
}

/*
 * Check the members of one communicator, sorted by rank. If a file is missing, *gap becomes the
 * member before it. Users know ranks by the largest communicator, so a gap in that one is
 * preferred.
 */
static int check_comm(struct replay_script *script, struct replay_member **members, size_t count,
		      const struct replay_member **gap)
{
	int err = 0;

	for (size_t i = 0; !err && i < count; i++) {
		struct replay_member *own = members[i], *next = members[(i + 1) % count];

		own->comm = script->comm_count;
		if (own != next && (own->rank == next->rank || own->ranks != next->ranks))
			err = replay_refuse(script,
					    "%s is rank %d of %d, and %s rank %d of %d of the same "
					    "communicator. Name each process's file once",
					    own->process->path, own->rank, own->ranks,
					    next->process->path, next->rank, next->ranks);
		else if (next->rank != (own->rank + 1) % own->ranks &&
			 (!*gap || own->ranks > (*gap)->ranks) && !has_file_of_next(script, own))
			*gap = own;
	}
	script->comm_count++;
	return err;
}

/* Find a process's root in a union-find forest, and halve the path to it. */
static size_t job_of(size_t *jobs, size_t process)
{
	while (jobs[process] != process) {
		jobs[process] = jobs[jobs[process]];
		process = jobs[process];
	}
	return process;
}

/*
 * Warn if the processes form several jobs. Files of an earlier run have the same base name, and
 * would otherwise silently compete with the replay for the machine.
 */
static void count_jobs(struct replay_script *script, struct replay_member **all)
{
	size_t *jobs = replay_allocate(script->active_count, sizeof(*jobs)),
	       count = script->active_count;

	for (size_t i = 0; i < script->active_count; i++)
		jobs[i] = i;
	for (size_t i = 1; i < script->member_count; i++) {
		size_t a = job_of(jobs, (size_t)(all[i - 1]->process - script->processes));
		size_t b = job_of(jobs, (size_t)(all[i]->process - script->processes));

		if (all[i - 1]->id == all[i]->id && a != b) {
			jobs[a] = b;
			count--;
		}
	}
	if (count > 1)
		replay_note(script,
			    "the files are of %zu jobs that share no communicator, and these run "
			    "side by side; remove any of an earlier run",
			    count);
	free(jobs);
}

int replay_find_members(struct replay_script *script)
{
	const struct replay_member *gap = NULL;
	struct replay_member **all;
	size_t capacity = 0;
	int err = 0;

	qsort(script->processes, script->process_count, sizeof(*script->processes), by_first_rank);
	for (size_t i = 0; i < script->process_count; i++)
		capacity += script->processes[i].recording.count;
	script->members = replay_allocate(capacity, sizeof(*script->members));
	for (size_t i = 0; i < script->process_count; i++)
		if (list_members(script, &script->processes[i]))
			return -1;
	all = replay_allocate(script->member_count, sizeof(*all));
	for (size_t i = 0; i < script->member_count; i++)
		all[i] = &script->members[i];
	qsort(all, script->member_count, sizeof(*all), by_comm_and_rank);
	for (size_t first = 0, end = 1; !err && first < script->member_count; end++) {
		if (end == script->member_count || all[end]->id != all[first]->id) {
			err = check_comm(script, all + first, end - first, &gap);
			first = end;
		}
	}
	count_jobs(script, all);
	free(all);
	if (!err && gap)
		return refuse_gap(script, gap);
	return err;
}
