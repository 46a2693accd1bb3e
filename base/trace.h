/* Keeping this process's trace. Thread-safe; an entry's fields are for its owner to guard. */
#ifndef WEFT_BASE_TRACE_H
#define WEFT_BASE_TRACE_H

#include <limits.h>

#include "base/settings.h"
#include "base/trace_format.h"

#define WEFT_TRACE_SUFFIX ".trace"
#define WEFT_DUMP_SUFFIX ".dump"
#define WEFT_STALLS_TO_DUMP 10 /* of WEFT_STALL_MS */

/* trace.c */
/* From now on entries go to a file, which is made for the first. The settings must last. */
void weft_trace_use(const struct weft_config *config);
/* A zeroed entry. Where the file cannot have it, only this process sees it. NULL without memory. */
union weft_trace_page *weft_trace_add(enum weft_trace_kind kind);
/* It stays in the file until its room is needed. Takes NULL too. */
void weft_trace_close(struct weft_trace_entry *entry);
/* Mark the entry, keep the file after the process has exited, and dump it. */
WEFT_COLD void weft_trace_fail(struct weft_trace_entry *entry, const char *why);
/* Copy the file to WEFT_DUMP_DIR, if that is set: at most once a second, and again at exit. */
WEFT_COLD void weft_trace_dump(void);
/* Returns how many of the kind there have been. */
uint64_t weft_trace_count_stranger(enum weft_stranger kind);
void weft_trace_count_frames(const uint64_t counts[WEFT_FRAME_COUNTS]);

/* trace_files.c */
/* Where this user's processes keep theirs. */
void weft_trace_folder(const struct weft_config *config, char path[PATH_MAX]);
/* Of the process whose trace is open as fd, which must not be this one. */
enum weft_process_state weft_trace_process_state(int fd);
/* Remove the traces of dead processes that are old, or too many. */
void weft_trace_sweep(int folder);
/* Dump the trace that is open as fd, in place of any earlier dump of it. Logs nothing. */
int weft_trace_copy(int fd, const struct weft_trace_header *head, enum weft_process_state condition,
		    const char *folder);

#endif
