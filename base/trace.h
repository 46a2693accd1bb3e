/*
 * Writing this process's trace, and handling trace files. The functions are thread-safe, but an
 * entry's owner must guard the entry's fields.
 */
#ifndef WEFT_BASE_TRACE_H
#define WEFT_BASE_TRACE_H

#include <limits.h>

#include "base/settings.h"
#include "base/trace_format.h"

#define WEFT_TRACE_FOLDER_STEM "/dev/shm/weft-" /* The user's id follows. */
#define WEFT_TRACE_SUFFIX ".trace"
#define WEFT_DUMP_SUFFIX ".dump"
#define WEFT_STALLS_TO_DUMP 10 /* A wait of so many times WEFT_STALL_MS causes a dump. */

/* trace/writer.c */
/*
 * Put later entries in a file, which is made for the first entry. config must stay valid. With
 * NULL, no file is made.
 */
void weft_trace_use(const struct weft_config *config);
/*
 * Returns a zeroed entry, or NULL if there is no memory. If the file cannot hold the entry, only
 * this process sees it.
 */
union weft_trace_page *weft_trace_add(enum weft_trace_kind kind);
/* A closed entry stays in the file until its page is needed. entry may be NULL. */
void weft_trace_close(struct weft_trace_entry *entry);
/* Mark the entry as failed, dump the file, and keep the file after the process has exited. */
WEFT_COLD void weft_trace_fail(struct weft_trace_entry *entry, const char *why);
/* Copy the file to WEFT_DUMP_DIR, if that is set: at most once a second, and again at exit. */
WEFT_COLD void weft_trace_dump(void);
/* Count a stranger. Returns how many strangers of that kind there have been. */
uint64_t weft_trace_count_stranger(enum weft_stranger kind);
void weft_trace_count_corruptions(const char *rail, uint64_t count);
void weft_trace_count_frames(const uint64_t counts[WEFT_FRAME_COUNTS]);
/* Returns the file's header, or a stand-in while there is no file. */
struct weft_trace_header *weft_trace_header(void);
/* Record that the process is alive now. That tells its job from a later one of the same name. */
void weft_trace_note_alive(void);

/* trace/links.c: find a link, or add it. It lasts as long as the process, and is never NULL. */
struct weft_trace_link *weft_trace_link(const char *transport, const char *rail,
					const char *peer_host, const char *peer_rail, bool sender);

/* trace/sums.c */
void weft_trace_sum_add(struct weft_trace_sum *sum, uint64_t amount);
/* Advance *claimed_to, and return how much of the span lies after its earlier value. */
uint64_t weft_trace_claim(_Atomic uint64_t *claimed_to, uint64_t from, uint64_t to);
/* Count the part from `from` to `to` of a wait. All waits of one kind must use one clock. */
void weft_trace_count_wait(enum weft_wait_kind kind, uint64_t began, uint64_t from, uint64_t to);
/* For readers: the value of a sum's `recent` at a Unix time. */
double weft_trace_recent(const struct weft_trace_header *header, uint64_t recent, int64_t now);
/* For readers: the recent value that a wait would have if it had lasted all the while. */
double weft_trace_window_ns(const struct weft_trace_header *header, int64_t now);

/* trace/calls.c */
/* Record the time of a collective on a GPU. Call this before it is counted. */
void weft_trace_time_call(struct weft_trace_comm *comm);
/* Get the sample for a multiple of WEFT_TRACE_SAMPLE_NS, which may lie after the latest call. */
uint16_t weft_trace_sample(const struct weft_trace_comm *comm, int64_t tick);

/* trace/files.c */
/* Get the folder in which this user's processes keep their traces. */
void weft_trace_folder(const struct weft_config *config, char path[PATH_MAX]);
/* Returns the state of the process whose trace is open as fd. It must be another process. */
enum weft_process_state weft_trace_process_state(int fd);
/* Remove the oldest traces of dead processes, if there are too many or they are too large. */
void weft_trace_sweep(int folder);
/* Dump the trace that is open as fd, replacing any earlier dump of it. This logs nothing. */
int weft_trace_copy(int fd, const struct weft_trace_header *header,
		    enum weft_process_state condition, const char *folder);
/* The same for a dump in memory. */
int weft_trace_save(const union weft_trace_page *pages, size_t count, const char *folder);

#endif
