/*
 * Writing the process's recording. It is thread-safe. A forked child starts a file of its own at
 * its first record.
 */
#ifndef WEFT_COLLECTIVES_RECORD_WRITE_H
#define WEFT_COLLECTIVES_RECORD_WRITE_H

#include <stdatomic.h>

#include "collectives/record/format.h"

/* The first write sets this if the settings name no file, and so does any write that fails. */
extern __attribute__((visibility("hidden"))) _Atomic bool weft_record_off;

#define weft_record_is_on()                                                                        \
	weft_unlikely(!atomic_load_explicit(&weft_record_off, memory_order_relaxed))

/*
 * Add the thread and the time to a record, and write it with no buffering, so that it survives if
 * the process is killed. Returns its offset in the file, or 0 if it was not written.
 */
int64_t weft_record_write(const struct weft_record *record);

#endif
