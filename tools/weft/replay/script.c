#include "tools/weft/replay/script.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "tools/weft/bench/bench.h"

void *replay_allocate(size_t count, size_t size)
{
	void *memory = calloc(count + 1, size);

	if (!memory)
		exit(cli_error(CLI_FAILED, "the recording is too large for this host's memory"));
	return memory;
}

const char *replay_op_name(int64_t op)
{
	if (op < 0)
		return NULL;
	return op < ncclNumOps ? bench_ops[op] : "premulsum";
}

int replay_refuse(struct replay_script *script, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	vsnprintf(script->why, sizeof(script->why), fmt, args);
	va_end(args);
	return -1;
}

void replay_note(struct replay_script *script, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	if (script->note_count < REPLAY_NOTES)
		vsnprintf(script->notes[script->note_count], REPLAY_TEXT, fmt, args);
	va_end(args);
	script->note_count++;
}

static void note_ending(struct replay_script *script, const struct replay_process *process)
{
	const struct weft_recording *recording = &process->recording;

	for (const struct weft_recording_entry *entry = recording->entries;
	     entry < recording->entries + recording->count; entry++)
		if (!entry->returned && entry->hdr->kind != WEFT_RECORD_COMM_READY)
			replay_note(script, "%s ends before %s returns", process->path,
				    weft_record_layouts[entry->hdr->kind].name);
	if (recording->torn)
		replay_note(script, "%s is cut off %zu bytes into a record", process->path,
			    recording->torn);
	if (recording->unknown)
		replay_note(script, "%s has records that only a later Weft knows (%zu)",
			    process->path, recording->unknown);
}

int replay_script_make(struct replay_script *script)
{
	size_t entries = 0;
	int err = replay_find_members(script);

	for (size_t i = 0; i < script->process_count; i++)
		entries += script->processes[i].recording.count;
	script->steps = replay_allocate(entries, sizeof(*script->steps));
	script->batches = replay_allocate(entries, sizeof(*script->batches));
	for (size_t i = 0; !err && i < script->process_count; i++)
		err = replay_read_steps(script, &script->processes[i]);
	if (err)
		return err;
	replay_match_calls(script);
	replay_form_rounds(script);
	for (size_t i = 0; i < script->process_count; i++)
		note_ending(script, &script->processes[i]);
	return 0;
}

void replay_script_free(struct replay_script *script)
{
	for (size_t i = 0; i < script->process_count; i++) {
		free(script->processes[i].path);
		free(script->processes[i].recording.entries);
		free(script->processes[i].threads);
	}
	free(script->processes);
	free(script->members);
	free(script->steps);
	free(script->batches);
	free(script->participants);
}
