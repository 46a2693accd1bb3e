/* The processors that this process may use. */
#ifndef WEFT_BASE_CPU_H
#define WEFT_BASE_CPU_H

#include <sched.h>

/*
 * The affinity of the first caller. NCCL later pins its threads near one GPU each, and threads
 * that serve the whole process must not inherit that.
 */
const cpu_set_t *weft_cpu_mask(void);

/* How many cores can be kept busy: the mask, capped by the container's CPU quota. */
int weft_cpu_count(void);

/* The quota, in whole cores, of the cgroup v2 or v1 mounted at root; INT_MAX if there is none. */
int weft_cpu_quota(const char *root);

#endif
