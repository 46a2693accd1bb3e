/* The process's limits on files, and descriptors that are kept only while many are free. */
#ifndef WEFT_BASE_DESCRIPTORS_H
#define WEFT_BASE_DESCRIPTORS_H

#include <stdbool.h>
#include <stdint.h>

/* Raise the soft limit to the hard limit. NCCL does so only in the process of a job's root. */
void weft_descriptors_raise_limit(void);

/* The size beyond which a file must not grow, or SIGXFSZ would end the process. */
uint64_t weft_file_size_limit(void);

/*
 * A copy of a descriptor that is useful but not essential. It is closed when the process runs short
 * of descriptors, and in a forked child. A zeroed struct is empty. The struct must not move while
 * it holds a descriptor. Its functions are thread-safe.
 */
struct weft_optional_fd {
	bool kept;
	int fd;
	unsigned slot;
};

void weft_optional_fd_keep(struct weft_optional_fd *optional, int fd);
/* Returns a duplicate that the caller must close, or -1 if no descriptor is kept. */
int weft_optional_fd_copy(struct weft_optional_fd *optional);
void weft_optional_fd_close(struct weft_optional_fd *optional);

/*
 * Call this with each new descriptor, or with -1 and the errno of the call that failed. If the
 * process is running short, it closes all optional descriptors. Returns whether it closed any.
 */
bool weft_descriptors_reclaim(int fd);

#endif
