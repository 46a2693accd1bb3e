/* Recordings: raw bytes for the reader, or three processes' calls for the script of a replay. */
#include <stdio.h>
#include <string.h>

#include "tests/fuzz/fuzz.h"
#include "tools/weft/replay/script.h"

#define PROCESSES 3
#define ROOM (64 * WEFT_KIB)

static struct file {
	uint64_t words[ROOM / 8];
	size_t size, last_call;
} files[PROCESSES];

static void seal(struct weft_record_hdr *head)
{
	head->checksum = weft_record_checksum(WEFT_RECORD_SEED, &head->size, head->size - 4);
}

static void append(struct file *file, const struct weft_record *record)
{
	const size_t lists = (size_t)WEFT_RECORD_LISTS * PROCESSES;
	struct weft_record_hdr *head = (void *)&file->words[file->size / 8];
	uint64_t *words = (uint64_t *)(head + 1);
	size_t size = sizeof(*head) + 8 * (WEFT_FIELDS + lists);

	if (file->size + size > ROOM)
		return;
	*head = (struct weft_record_hdr){
		0, (uint32_t)size, record->kind, record->thread, 1, (UINT64_C(1) << WEFT_FIELDS) - 1
	};
	memcpy(words, record->fields, sizeof(record->fields));
	if (record->kind > WEFT_RECORD_COMM_READY)
		file->last_call = file->size;
	words[WEFT_FIELD_call] = file->last_call;
	for (size_t i = 0; i < lists; i++)
		words[WEFT_FIELDS + i] = (uint64_t)record->count;
	seal(head);
	file->size += size;
}

/* Four bytes are a record, for the processes that they name. Few values make matches likely. */
static void spell(const uint8_t *bytes)
{
	for (int rank = 0; rank < PROCESSES; rank++) {
		struct weft_record record = { bytes[0] % WEFT_RECORD_KINDS,
					      bytes[1] >> 3 & 1,
					      .items = PROCESSES,
					      .result = bytes[2] % 8,
					      .count = bytes[3] == 255 ? INT64_MAX : bytes[3] % 4,
					      .root = bytes[2] % 4,
					      .peer = (rank + bytes[2]) % PROCESSES,
					      .color = bytes[2] % 2 - 1,
					      .rank = rank,
					      .ranks = PROCESSES - (bytes[2] == 255),
					      .id = bytes[1] >> 4 & 3,
					      .token = 1 };

		record.fields[WEFT_FIELD_comm] = 1 + record.id;
		record.fields[WEFT_FIELD_send] = bytes[3] >> 2 & 7;
		record.fields[WEFT_FIELD_recv] = bytes[3] >> 5;
		if (!(bytes[1] >> rank & 1))
			append(&files[rank], &record);
	}
}

/* The fuzzer would never get a check right. */
static void paste(struct file *file, const uint8_t *data, size_t size)
{
	size_t at = file->size;

	memcpy((char *)file->words + at, data, size = WEFT_MIN(size, ROOM - at));
	for (file->size += size; file->size - at >= sizeof(struct weft_record_hdr);) {
		struct weft_record_hdr *head = (void *)&file->words[at / 8];

		if (head->size < sizeof(*head) || head->size % 8 || head->size > file->size - at)
			break;
		seal(head);
		at += head->size;
	}
}

/* What is kept has all its partners, a communicator, and room for its buffers. */
static void check(const struct replay_script *script)
{
	for (const struct replay_tie *tie = script->ties; tie < script->ties + script->tie_count;
	     tie++)
		require(tie->step->batch->dropped == tie->meeting->step->batch->dropped);
	for (const struct replay_step *step = script->steps;
	     step < script->steps + script->step_count; step++) {
		if (step->batch->dropped)
			continue;
		require(step->batch->round && !(step->after && step->after->dropped));
		if (replay_moves_data(step->kind) && step->member->room < UINT32_MAX)
			require(step->room <= step->member->room &&
				step->send_at <= step->member->room &&
				step->recv_at <= step->member->room);
	}
}

static void read_all(void)
{
	struct replay_script script = { replay_allocate(PROCESSES, sizeof(*script.processes)),
					.process_count = PROCESSES };
	void *copies[PROCESSES];
	int err = 0;

	for (int i = 0; i < PROCESSES; i++) {
		require((copies[i] = malloc(files[i].size)) != NULL);
		memcpy(copies[i], files[i].words, files[i].size);
		script.processes[i].path = strdup("file");
		err |= weft_recording_read(&script.processes[i].recording, copies[i], files[i].size,
					   script.why, sizeof(script.why));
	}
	if (err || replay_script_make(&script))
		require(*script.why);
	else
		check(&script);
	replay_script_free(&script);
	for (int i = 0; i < PROCESSES; i++)
		free(copies[i]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct weft_record_file_hdr start = { WEFT_RECORD_MAGIC, WEFT_RECORD_VERSION };

	if (!size)
		return 0;
	for (int i = 0; i < PROCESSES; i++) {
		memcpy(files[i].words, &start, files[i].size = sizeof(start));
		append(&files[i], &(struct weft_record){ WEFT_RECORD_PROCESS, .token = 1 });
	}
	spell((const uint8_t[]){ WEFT_RECORD_INIT_RANK, 0, 0, 0 });
	spell((const uint8_t[]){ WEFT_RECORD_COMM_READY, 0, 0, 0 });
	if (*data % 4 == 3 && size > 1)
		files[0].size = 0;
	if (*data % 4 >= 2)
		paste(&files[0], data + 1, size - 1);
	for (size_t at = 1; *data % 4 < 2 && at + 4 <= size; at += 4)
		spell(data + at);
	read_all();
	return 0;
}
