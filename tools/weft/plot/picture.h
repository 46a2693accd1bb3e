/*
 * Running another program to draw a picture from a script. No shell is used, and the program is
 * given no file name.
 */
#ifndef WEFT_TOOLS_PLOT_PICTURE_H
#define WEFT_TOOLS_PLOT_PICTURE_H

#include <stdbool.h>
#include <stdio.h>

/*
 * Returns "svg", "png" or, if allowed, "pdf", according to the path's ending. Otherwise returns
 * NULL.
 */
const char *picture_format(const char *path, bool allow_pdf);

/* Returns an empty script, or reports the failure and returns NULL. */
FILE *picture_start(void);

/*
 * Feed the script to the program, and close the script. The program's output replaces the file at
 * path only if the program succeeds. `cure` tells the user what to do if the program is missing.
 * Returns an exit status.
 */
int picture_finish(FILE *script, const char *const *argv, const char *cure, const char *path);

#endif
