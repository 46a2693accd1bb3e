/*
 * What this process's communicators have done and are doing, read from its trace
 * (base/trace_format.h). Only communicators that have not been destroyed or aborted are seen.
 */
#ifndef WEFT_TESTS_LIBRARY_COMM_TRACE_H
#define WEFT_TESTS_LIBRARY_COMM_TRACE_H

#include "collectives/plans/plan.h"

/* Count the collectives that ran by the algorithm, over the last WEFT_TRACE_CALLS of each rank. */
int traced_calls_by(enum weft_algorithm algorithm);
/* Count the ranks whose latest call was a collective that ran by the algorithm. */
int traced_ranks_last_by(enum weft_algorithm algorithm);
/* Count the ranks that have begun at least so many collectives. */
int traced_ranks_in_collective(uint64_t number);
/*
 * Count the ranks that are stuck in a call, and have been for at least so many milliseconds. A rank
 * updates its trace only every half second, and first after half a second.
 */
int traced_ranks_waiting(unsigned ms);

#endif
