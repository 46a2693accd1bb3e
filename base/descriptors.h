/* The process's limit on descriptors, and those that are kept only while there is room for them. */
#ifndef WEFT_BASE_DESCRIPTORS_H
#define WEFT_BASE_DESCRIPTORS_H

#include <stdbool.h>

/* Raise the soft limit to the hard one. NCCL does that only in the process of a job's root. */
void weft_descriptors_raise_limit(void);

/*
 * A copy of a descriptor that would be useful and can be done without. It is closed when the
 * process runs short of descriptors, and in a forked child. All zeros is an empty one, and it must
 * not move while it is kept. The functions are thread-safe.
 */
struct weft_optional_fd {
	bool kept;
	int fd;
	unsigned slot;
};

void weft_optional_fd_keep(struct weft_optional_fd *optional, int fd);
/* A copy for the caller to close, or -1 if there is none. */
int weft_optional_fd_copy(struct weft_optional_fd *optional);
void weft_optional_fd_close(struct weft_optional_fd *optional);

/*
 * Call with each new descriptor, or with -1 and the errno of the call that failed. If the process
 * is running short, this closes all optional ones, and returns whether there were any.
 */
bool weft_descriptors_make_room(int fd);

#endif
