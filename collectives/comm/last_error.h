/*
 * The texts that ncclGetLastError gives when no communicator has one: a thread's and the process's.
 */
#ifndef WEFT_COLLECTIVES_COMM_LAST_ERROR_H
#define WEFT_COLLECTIVES_COMM_LAST_ERROR_H

#include "base/log.h"

/*
 * Code that knows no communicator, such as the topology reader or a GPU runtime, tells why it
 * failed only by a warning. The library's logger keeps the last warning of each thread, so that the
 * caller of such code can fail its own communicator with the right text.
 */
void weft_thread_warning_keep(const char *text);
const char *weft_thread_warning(void);
/*
 * Get the cause of a call that has just failed: the thread's warning if it is new, or else err's
 * text.
 */
const char *weft_thread_cause(int err);

/*
 * The process's last error is its latest warning, until something fails. From then on it changes
 * only with the next failure, since warnings of failover often follow the one that has the cause.
 */
void weft_last_error_get(char text[WEFT_LINE_BYTES]);
/* Say that the calling thread's warning, if it is new, tells of a failure. */
void weft_last_error_set(void);

#endif
