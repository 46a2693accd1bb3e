/* Reading one process's recording. The file's bytes are not trusted. */
#ifndef WEFT_COLLECTIVES_RECORD_READ_H
#define WEFT_COLLECTIVES_RECORD_READ_H

#include "collectives/record/format.h"

/* A call, or a communicator that a call has made. */
struct weft_recording_entry {
	const struct weft_record_hdr *hdr;
	const struct weft_record_hdr
		*returned;                    /* the call's return, or NULL if it never returned */
	const struct weft_record_hdr *config; /* of a collective, or NULL */
	/*
	 * A list of the communicators that a call has made. Each links to the next by this field.
	 */
	const struct weft_recording_entry *made;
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

/*
 * Index a file's bytes, which must be aligned to 8 and outlast the recording. Returns 0, or a
 * negative errno with a sentence in `why` that is to follow the file's name.
 */
int weft_recording_read(struct weft_recording *recording, const void *bytes, size_t size, char *why,
			size_t why_size);

/*
 * Decode a record that weft_recording_read() has accepted. Its lists point into the file, and its
 * values are not checked.
 */
void weft_record_decode(const struct weft_record_hdr *hdr, struct weft_record *record);

/* Copy a record's first list, which must be of characters, as a string. */
void weft_record_text(const struct weft_record *record, char *text, size_t size);

#endif
