/* `weft run`, which sets the variables that make a job use Weft, and then becomes the job. */
#ifndef WEFT_TOOLS_RUN_H
#define WEFT_TOOLS_RUN_H

#include <stdbool.h>
#include <stddef.h>

#include "base/util.h"

#define RUN_MAX_SETTINGS 6

/* The variables to set. */
struct run_settings {
	int count;
	struct {
		const char *name, *value;
	} items[RUN_MAX_SETTINGS];
};

/* Decide what to set, from the environment and the host. Returns an exit status. */
int run_choose_settings(bool library, struct run_settings *settings);

/*
 * Open MPI's mpirun passes no variable on to other hosts unless it is told to. Returns the command
 * with what tells it, or the command itself if that is another program.
 */
char **run_forward_settings(char **command, const struct run_settings *settings);

/* These return zeroed memory and text that are never freed. They exit if there is no memory. */
void *run_allocate(size_t size);
WEFT_PRINTF(1, 2) char *run_format(const char *fmt, ...);

#endif
