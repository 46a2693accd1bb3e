/*
 * Fuzzing recordings. An input is either raw bytes for the reader, or a code for three processes'
 * calls, from which the script of a replay is made.
 */
#include <stdio.h>
#include <string.h>

#include "tests/fuzz/fuzz.h"
#include "tools/weft/replay/script.h"

#define PROCESSES 3
#define CAPACITY (64 * WEFT_KIB)

static struct file {
	uint64_t words[CAPACITY / 8];
	size_t size, last_call;
} files[PROCESSES];

static void set_checksum(struct weft_record_hdr *hdr)
{
	hdr->checksum = weft_record_checksum(WEFT_RECORD_SEED, &hdr->size, hdr->size - 4);
}

static void append(struct file *file, const struct weft_record *record)
{
	const size_t lists = (size_t)WEFT_RECORD_LISTS * PROCESSES;
	struct weft_record_hdr *hdr = (void *)&file->words[file->size / 8];
	uint64_t *words = (uint64_t *)(hdr + 1);
	size_t size = sizeof(*hdr) + 8 * (WEFT_FIELDS + lists);

	if (file->size + size > CAPACITY)
		return;
	*hdr = (struct weft_record_hdr){
		0, (uint32_t)size, record->kind, record->thread, 1, (UINT64_C(1) << WEFT_FIELDS) - 1
	};
	memcpy(words, record->fields, sizeof(record->fields));
	if (weft_record_is_call(record->kind))
		file->last_call = file->size;
	words[WEFT_FIELD_call] = file->last_call;
	for (size_t i = 0; i < lists; i++)
		words[WEFT_FIELDS + i] = (uint64_t)record->count;
	set_checksum(hdr);
	file->size += size;
}

/*
 * Turn four bytes into a record, for the processes that they select. Each field has few values, so
 * that the calls of different ranks often match.
 */
static void add_generated_record(const uint8_t *bytes)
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

/* This repairs the records' checksums, which the fuzzer would never get right. */
static void add_raw_bytes(struct file *file, const uint8_t *data, size_t size)
{
	size_t at = file->size;

	size = WEFT_MIN(size, CAPACITY - at);
	memcpy((char *)file->words + at, data, size);
	file->size += size;
	while (file->size - at >= sizeof(struct weft_record_hdr)) {
		struct weft_record_hdr *hdr = (void *)&file->words[at / 8];

		if (hdr->size < sizeof(*hdr) || hdr->size % 8 || hdr->size > file->size - at)
			break;
		set_checksum(hdr);
		at += hdr->size;
	}
}

/*
 * Every batch that is kept must have all its partners, a communicator, and space for its buffers.
 */
static void check(const struct replay_script *script)
{
	for (const struct replay_participant *participant = script->participants;
	     participant < script->participants + script->participant_count; participant++)
		require(participant->step->batch->dropped ==
			participant->match->step->batch->dropped);
	for (const struct replay_step *step = script->steps;
	     step < script->steps + script->step_count; step++) {
		if (step->batch->dropped)
			continue;
		require(step->batch->round && !(step->after && step->after->dropped));
		if (replay_moves_data(step->kind) && step->member->buffer_bytes < UINT32_MAX)
			require(step->buffer_bytes <= step->member->buffer_bytes &&
				step->send_at <= step->member->buffer_bytes &&
				step->recv_at <= step->member->buffer_bytes);
	}
}

static void read_all(void)
{
	struct replay_script script = { replay_allocate(PROCESSES, sizeof(*script.processes)),
					.process_count = PROCESSES };
	void *copies[PROCESSES];
	int err = 0;

	for (int i = 0; i < PROCESSES; i++) {
		copies[i] = malloc(files[i].size);
		require(copies[i] != NULL);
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
		files[i].size = sizeof(start);
		memcpy(files[i].words, &start, sizeof(start));
		append(&files[i], &(struct weft_record){ WEFT_RECORD_PROCESS, .token = 1 });
	}
	add_generated_record((const uint8_t[]){ WEFT_RECORD_INIT_RANK, 0, 0, 0 });
	add_generated_record((const uint8_t[]){ WEFT_RECORD_COMM_READY, 0, 0, 0 });
	/* The first byte selects generated records (0, 1), raw records (2) or a raw file (3). */
	if (*data % 4 == 3 && size > 1)
		files[0].size = 0;
	if (*data % 4 >= 2)
		add_raw_bytes(&files[0], data + 1, size - 1);
	for (size_t at = 1; *data % 4 < 2 && at + 4 <= size; at += 4)
		add_generated_record(data + at);
	read_all();
	return 0;
}
