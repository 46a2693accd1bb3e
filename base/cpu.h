/* The processors that this process may use. */
#ifndef WEFT_BASE_CPU_H
#define WEFT_BASE_CPU_H

#include <sched.h>

/*
 * Returns the affinity that the first thread to call this had. NCCL later binds each of its threads
 * to the cores near one GPU, and threads that serve the whole process must not inherit such a
 * binding.
 */
const cpu_set_t *weft_cpu_mask(void);

/*
 * Returns how many cores can be kept busy: those of the mask, capped by the container's CPU quota.
 */
int weft_cpu_count(void);

/*
 * Returns the quota, in whole cores, of the cgroup (v2 or v1) that is mounted at root. Returns
 * INT_MAX if there is no quota.
 */
int weft_cpu_quota(const char *root);

#endif
