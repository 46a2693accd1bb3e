/*
 * The CPU executor, as the layers above see it. It runs calls on host memory, on the calling
 * thread.
 */
#ifndef WEFT_COLLECTIVES_EXEC_CPU_EXECUTOR_H
#define WEFT_COLLECTIVES_EXEC_CPU_EXECUTOR_H

#include "collectives/comm/comm.h"

/* Give a new communicator the CPU executor. */
int weft_cpu_open(struct weft_comm *comm);
/* Choose the sizes of slots, once the ranks are grouped into hosts. */
int weft_cpu_configure(struct weft_comm *comm);
void weft_cpu_close(struct weft_comm *comm);

/* Run the calls to their end. comms lists their communicators, whose run locks the caller holds. */
int weft_cpu_run(struct weft_call *calls, size_t count, struct weft_comm *comms);

/* Whether all ranks' buffers were in their heaps at the last zcopy vote. */
bool weft_cpu_is_zcopy_capable(const struct weft_comm *comm);

/* As weft_cpu_run(), for one-sided calls that have been prepared and sorted. */
int weft_cpu_run_one_sided(const struct weft_call *calls, size_t count, struct weft_comm *comms);
extern const struct weft_window_ops weft_cpu_window_ops;

#endif
