#include "collectives/record/read.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REFUSE(...) (snprintf(why, why_size, __VA_ARGS__), -EINVAL)

/* Returns whether the record is long enough for its fields and its lists. */
static bool decode(const struct weft_record_hdr *hdr, struct weft_record *record)
{
	const struct weft_record_layout *layout = &weft_record_layouts[hdr->kind];
	const uint64_t *word = (const uint64_t *)(hdr + 1);
	size_t at = sizeof(*hdr) + 8 * (size_t)__builtin_popcountll(hdr->present);

	*record = (struct weft_record){ hdr->kind, .thread = hdr->thread, .time = hdr->time };
	if (at > hdr->size)
		return false;
	for (uint64_t rest = hdr->present; rest; rest &= rest - 1, word++) {
		int field = __builtin_ctzll(rest);

		if (layout->fields & UINT64_C(1) << field)
			record->fields[field] = *word;
	}
	for (int i = 0; i < WEFT_RECORD_LISTS && layout->lists[i]; i++) {
		if ((uint64_t)record->items > (hdr->size - at) / layout->item_bytes)
			return false;
		record->lists[i] = (const char *)hdr + at;
		at += (size_t)record->items * layout->item_bytes;
	}
	return true;
}

void weft_record_decode(const struct weft_record_hdr *hdr, struct weft_record *record)
{
	decode(hdr, record);
}

void weft_record_text(const struct weft_record *record, char *text, size_t size)
{
	snprintf(text, size, "%.*s", (int)record->items, (const char *)record->lists[0]);
}

/*
 * RCCL's binary files have no header, so this guesses from the first record. That begins with a
 * pid, a thread and a GPU, and must have plausible values.
 */
static bool looks_like_rccl(const int32_t *words, size_t size)
{
	return size >= 152 && words[0] > 0 && words[0] <= 1 << 22 && words[2] >= -1 &&
	       words[2] < 256 && (uint32_t)words[9] < 64;
}

static int check_file_hdr(const void *bytes, size_t size, char *why, size_t why_size)
{
	const struct weft_record_file_hdr *file_hdr = bytes;

	if (size && memcmp(bytes, WEFT_RECORD_MAGIC, WEFT_MIN(size, sizeof(file_hdr->magic))) != 0)
		return REFUSE("%s. To make one, run the job on libweft with WEFT_RECORD=BASE.EXT",
			      looks_like_rccl(bytes, size)
				      ? "looks like RCCL's own recording, not Weft's"
				      : "is not a recording of Weft's");
	if (size < sizeof(*file_hdr))
		return REFUSE("ends before its first record. Copy it again, or record where there "
			      "is room");
	if (!file_hdr->version)
		return REFUSE("is corrupt: its version is 0. Copy it again, or record again");
	if (file_hdr->version > WEFT_RECORD_VERSION)
		return REFUSE(
			"is of version %llu, and this release reads up to %d. Use a later Weft",
			(unsigned long long)file_hdr->version, WEFT_RECORD_VERSION);
	return 0;
}

static int compare_address(const void *address, const void *entry)
{
	uintptr_t a = *(const uintptr_t *)address;
	uintptr_t b = (uintptr_t)((const struct weft_recording_entry *)entry)->hdr;

	return (a > b) - (a < b);
}

/* Attach a return, a config or a communicator to its call, unless that is of an unknown kind. */
static void attach_to_call(struct weft_recording *recording, const void *bytes,
			   const struct weft_record_hdr *hdr, const struct weft_record *record)
{
	uintptr_t address = (uintptr_t)bytes + (uintptr_t)record->call;
	struct weft_recording_entry *call = bsearch(&address, recording->entries, recording->count,
						    sizeof(*call), compare_address);

	if (!call)
		return;
	if (record->kind == WEFT_RECORD_RETURN) {
		call->returned = hdr;
	} else if (record->kind == WEFT_RECORD_COLL_CONFIG) {
		call->config = hdr;
	} else {
		struct weft_recording_entry *comm = &recording->entries[recording->count++];

		*comm = (struct weft_recording_entry){ .hdr = hdr, .made = call->made };
		call->made = comm;
	}
}

static void index_record(struct weft_recording *recording, const void *bytes,
			 const struct weft_record_hdr *hdr, const struct weft_record *record)
{
	if (record->kind == WEFT_RECORD_PROCESS) {
		recording->pid = record->pid;
		recording->token = record->token;
		weft_record_text(record, recording->host, sizeof(recording->host));
	} else if (weft_record_is_call(record->kind)) {
		recording->entries[recording->count++].hdr = hdr;
	} else {
		attach_to_call(recording, bytes, hdr, record);
	}
}

/* Check and index a record that lies wholly within the file. Returns what is wrong, or NULL. */
static const char *add_record(struct weft_recording *recording, const void *bytes,
			      const struct weft_record_hdr *hdr)
{
	bool is_first = !recording->first_time;
	struct weft_record record;

	if (hdr->checksum !=
	    weft_record_checksum(WEFT_RECORD_SEED, &hdr->size, hdr->size - sizeof(hdr->checksum)))
		return "fails its check";
	if ((hdr->kind == WEFT_RECORD_PROCESS) != is_first)
		return "is out of place";
	if (!hdr->time || hdr->time < recording->last_time || hdr->time > INT64_MAX)
		return "has an impossible time";
	if (is_first)
		recording->first_time = hdr->time;
	recording->last_time = hdr->time;
	if (!hdr->kind || hdr->kind >= WEFT_RECORD_KINDS)
		recording->unknown++;
	else if (decode(hdr, &record))
		index_record(recording, bytes, hdr, &record);
	else
		return "is too short for its fields and lists";
	return NULL;
}

int weft_recording_read(struct weft_recording *recording, const void *bytes, size_t size, char *why,
			size_t why_size)
{
	const struct weft_record_hdr *hdr;
	size_t at = sizeof(struct weft_record_file_hdr);
	int err = check_file_hdr(bytes, size, why, why_size);

	*recording = (struct weft_recording){ 0 };
	if (err)
		return err;
	recording->entries = calloc(size / sizeof(*hdr) + 1, sizeof(struct weft_recording_entry));
	if (!recording->entries)
		return REFUSE("is too large for this host's memory");
	for (; size - at >= sizeof(*hdr); at += hdr->size) {
		const char *fault = "has an impossible size";

		hdr = (const void *)((const char *)bytes + at);
		if (hdr->size >= sizeof(*hdr) && hdr->size <= WEFT_RECORD_MAX_BYTES &&
		    !(hdr->size % 8)) {
			if (hdr->size > size - at)
				break;
			fault = add_record(recording, bytes, hdr);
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
