/* Opening one process's recording. Any bytes may be given. */
#ifndef WEFT_COLLECTIVES_RECORD_READ_H
#define WEFT_COLLECTIVES_RECORD_READ_H

#include "collectives/record/format.h"

/* A call, or a communicator that one has made. */
struct weft_recording_entry {
	const struct weft_record_hdr *hdr;
	const struct weft_record_hdr *returned;  /* NULL if it never did */
	const struct weft_recording_entry *made; /* a call's first, or the next of the same call */
};

struct weft_recording {
	char host[256];
	int64_t pid;
	uint64_t token;
	uint64_t first_time, last_time;
	struct weft_recording_entry *entries; /* in the file's order; the caller frees them */
	size_t count;
	size_t unknown; /* records of a later release's kinds */
	size_t torn;    /* bytes after the last whole record */
};

/* The bytes must be aligned to a word, and outlast it. Returns 0, or a negative errno and in why a
 * sentence that follows the file's name. */
int weft_recording_read(struct weft_recording *recording, const void *bytes, size_t size, char *why,
			size_t why_size);

/* Of a record that has been read. Its lists point into the file, and its values are unchecked. */
void weft_record_decode(const struct weft_record_hdr *head, struct weft_record *record);

/* Copy its list of characters. */
void weft_record_text(const struct weft_record *record, char *text, size_t size);

#endif
