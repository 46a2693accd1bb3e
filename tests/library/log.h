/*
 * Reading the library's log, for warnings and for the few facts that the trace does not count.
 * Where comm_trace.h or tests/support/counters.h has a fact, use that instead.
 *
 * Each function consumes the lines that have been logged since any of them was last called.
 */
#ifndef WEFT_TESTS_LIBRARY_LOG_H
#define WEFT_TESTS_LIBRARY_LOG_H

#include <stddef.h>

/* library_setup_with_log() calls this. */
void log_open(const char *path);

/* Count the lines that contain every one of the given strings. */
#define log_count(...) log_count_facts((const char *[]){ __VA_ARGS__, NULL })
int log_count_facts(const char *const *facts);

struct moved {
	size_t copied;   /* bytes that went through the slots of FIFOs */
	size_t in_place; /* bytes that went by zero-copy */
};

/* Sum the bytes that host-memory communicators reported when they were destroyed. */
struct moved log_moved(void);
/* Sum the bytes that connections, when they closed, reported as unpacked by the GPU. */
size_t log_unpacked_bytes(void);

#endif
