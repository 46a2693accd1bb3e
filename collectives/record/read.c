#include "collectives/record/read.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REFUSE(...) (snprintf(why, why_size, __VA_ARGS__), -EINVAL)

/* Returns whether the record has room for its fields and its lists. */
static bool unpack(const struct weft_record_hdr *head, struct weft_record *record)
{
	const struct weft_record_layout *form = &weft_record_layouts[head->kind];
	const uint64_t *word = (const uint64_t *)(head + 1);
	size_t at = sizeof(*head) + 8 * (size_t)__builtin_popcountll(head->present);

	*record = (struct weft_record){ head->kind, .thread = head->thread, .time = head->time };
	if (at > head->size)
		return false;
	for (uint64_t rest = head->present; rest; rest &= rest - 1, word++)
		if (rest & -rest & form->fields)
			record->fields[__builtin_ctzll(rest)] = *word;
	for (int i = 0; i < WEFT_RECORD_LISTS && form->lists[i]; i++) {
		if ((uint64_t)record->items > (head->size - at) / form->item_bytes)
			return false;
		record->lists[i] = (const char *)head + at;
		at += (size_t)record->items * form->item_bytes;
	}
	return true;
}

void weft_record_decode(const struct weft_record_hdr *head, struct weft_record *record)
{
	unpack(head, record);
}

void weft_record_text(const struct weft_record *record, char *text, size_t size)
{
	snprintf(text, size, "%.*s", (int)record->items, (const char *)record->lists[0]);
}

/* RCCL's binary files have no header: a record starts with a pid, a thread, a GPU and a depth. */
static bool is_rccls(const int32_t *words, size_t size)
{
	return size >= 152 && words[0] > 0 && words[0] <= 1 << 22 && words[2] >= -1 &&
	       words[2] < 256 && (uint32_t)words[9] < 64;
}

static int check_start(const void *bytes, size_t size, char *why, size_t why_size)
{
	const struct weft_record_file_hdr *start = bytes;

	if (size && memcmp(bytes, WEFT_RECORD_MAGIC, WEFT_MIN(size, sizeof(start->magic))) != 0)
		return REFUSE("%s. To make one, run the job on libweft with WEFT_RECORD=BASE.EXT",
			      is_rccls(bytes, size) ? "looks like RCCL's own recording, not Weft's"
						    : "is not a recording of Weft's");
	if (size < sizeof(*start))
		return REFUSE("ends before its first record. Copy it again, or record where there "
			      "is room");
	if (!start->version)
		return REFUSE("is corrupt: its version is 0. Copy it again, or record again");
	if (start->version > WEFT_RECORD_VERSION)
		return REFUSE(
			"is of version %llu, and this release reads up to %d. Use a later Weft",
			(unsigned long long)start->version, WEFT_RECORD_VERSION);
	return 0;
}

static int by_place(const void *place, const void *entry)
{
	uintptr_t a = *(const uintptr_t *)place;
	uintptr_t b = (uintptr_t)((const struct weft_recording_entry *)entry)->hdr;

	return (a > b) - (a < b);
}

/* What refers to a call of an unknown kind is passed over with it. */
static void file_away(struct weft_recording *recording, const void *bytes,
		      const struct weft_record_hdr *head, const struct weft_record *record)
{
	uintptr_t place = (uintptr_t)bytes + (uintptr_t)record->call;
	struct weft_recording_entry *next = &recording->entries[recording->count], *call;

	if (record->kind == WEFT_RECORD_PROCESS) {
		recording->pid = record->pid;
		recording->token = record->token;
		weft_record_text(record, recording->host, sizeof(recording->host));
	} else if (record->kind > WEFT_RECORD_COMM_READY) {
		recording->entries[recording->count++].hdr = head;
	} else if ((call = bsearch(&place, recording->entries, recording->count, sizeof(*call),
				   by_place))) {
		if (record->kind == WEFT_RECORD_RETURN) {
			call->returned = head;
			return;
		}
		*next = (struct weft_recording_entry){ head, .made = call->made };
		call->made = next;
		recording->count++;
	}
}

/* Returns what is wrong with a record that is all there, or NULL. */
static const char *take(struct weft_recording *recording, const void *bytes,
			const struct weft_record_hdr *head)
{
	struct weft_record record;

	if (head->checksum != weft_record_checksum(WEFT_RECORD_SEED, &head->size,
						   head->size - sizeof(head->checksum)))
		return "fails its check";
	if ((head->kind == WEFT_RECORD_PROCESS) == (recording->first_time != 0))
		return "is out of place";
	if (!head->time || head->time < recording->last_time || head->time > INT64_MAX)
		return "has an impossible time";
	if (!recording->first_time)
		recording->first_time = head->time;
	recording->last_time = head->time;
	if (!head->kind || head->kind >= WEFT_RECORD_KINDS)
		recording->unknown++;
	else if (unpack(head, &record))
		file_away(recording, bytes, head, &record);
	else
		return "is too short for its fields and lists";
	return NULL;
}

int weft_recording_read(struct weft_recording *recording, const void *bytes, size_t size, char *why,
			size_t why_size)
{
	const struct weft_record_hdr *head;
	size_t at = sizeof(struct weft_record_file_hdr);
	int err = check_start(bytes, size, why, why_size);

	*recording = (struct weft_recording){ 0 };
	if (err)
		return err;
	recording->entries = calloc(size / sizeof(*head) + 1, sizeof(struct weft_recording_entry));
	if (!recording->entries)
		return REFUSE("is too large for this host's memory");
	for (; size - at >= sizeof(*head); at += head->size) {
		const char *fault = "has an impossible size";

		head = (const void *)((const char *)bytes + at);
		if (head->size >= sizeof(*head) && head->size <= WEFT_RECORD_MAX_BYTES &&
		    !(head->size % 8)) {
			if (head->size > size - at)
				break;
			fault = take(recording, bytes, head);
		}
		if (fault)
			return REFUSE(
				"is corrupt: the record at byte %zu %s. Copy it again, or keep "
				"what is sound with `truncate -s %zu`",
				at, fault, at);
	}
	recording->torn = size - at;
	return 0;
}
