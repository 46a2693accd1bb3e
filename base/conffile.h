/* NCCL's configuration files, so that a program without NCCL sees the settings a job would. */
#ifndef WEFT_BASE_CONFFILE_H
#define WEFT_BASE_CONFFILE_H

#include <stdbool.h>

/* A line that has set a variable. Its strings last only as long as the call that is given it. */
struct weft_conffile_line {
	const char *path;
	int number;
	const char *name; /* as it now is in the environment */
	bool is_exact;    /* The line starts with just that name and =, which is all NCCL reads. */
};

/*
 * Copy the NAME=value lines of NCCL_CONF_FILE (else ~/.nccl.conf) and then /etc/nccl.conf into the
 * environment, never overriding what is set. Call this before any thread starts. It reports each
 * unusable file or line as one sentence, and returns the number of reports. on_set may be NULL.
 */
int weft_conffile_load(void (*report)(const char *problem),
		       void (*on_set)(const struct weft_conffile_line *line));

#endif
