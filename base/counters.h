/* Process-wide counts of events that belong to no connection. Thread-safe. */
#ifndef WEFT_BASE_COUNTERS_H
#define WEFT_BASE_COUNTERS_H

#include <stdint.h>

enum weft_counter {
	WEFT_STRANGERS_SILENT,  /* connected and did not finish a greeting in time */
	WEFT_STRANGERS_CLOSED,  /* hung up before finishing a greeting */
	WEFT_STRANGERS_FOREIGN, /* spoke another protocol, or another version of ours */
	WEFT_STRANGERS_STALE,   /* held a handle that is unknown, used or closed */
	WEFT_COUNTERS,
};

/* Add one, and return the new count. */
uint64_t weft_counter_bump(enum weft_counter counter);

#endif
