/*
 * What the parts of `weft plot` share. They turn saved results into a script for gnuplot. A
 * function that returns an int returns an exit status.
 */
#ifndef WEFT_TOOLS_PLOT_H
#define WEFT_TOOLS_PLOT_H

#include <stdio.h>

#include "tools/weft/cli.h"

#define PLOT_MAX_RUNS 8 /* Colours can tell only so many runs apart. */

enum plot_kind {
	PLOT_PERF,
	PLOT_BENCH,
	PLOT_TUNE,
	PLOT_MATRIX,
	PLOT_KINDS,
};

/* A run is one file of results. */
struct plot_run {
	const char *path, *label;
	enum plot_kind kind;
	json_object *document;
	bool bad; /* a fault in the file has been reported */
};

struct plot_script {
	FILE *out;
	bool svg;
	const char *title; /* or NULL */
	int width, height; /* in pixels; positions count from the top left */
};

/*
 * read.c: fill in the run's kind and document. The caller frees the document, even after a failure.
 */
int plot_read(struct plot_run *run);
/* Mark the run as bad, and print why unless it was bad already. */
WEFT_PRINTF(2, 3) void plot_reject(struct plot_run *run, const char *fmt, ...);
/*
 * The accessors that take a run reject it if the member is missing or of the wrong type, and then
 * return an empty value. An index selects an element of the member; PLOT_WHOLE selects the member
 * itself.
 */
#define PLOT_WHOLE SIZE_MAX
json_object *plot_member(struct plot_run *run, json_object *object, const char *key,
			 json_type type);
size_t plot_length(struct plot_run *run, json_object *object, const char *key);
json_object *plot_item(json_object *object, const char *key, size_t index);
const char *plot_text(struct plot_run *run, json_object *object, const char *key);
/* The number must be at least 0 and below limit. */
double plot_number(struct plot_run *run, json_object *object, const char *key, size_t index,
		   double limit);

/* script.c. Text from files and users reaches the script only through plot_quote(). */
void plot_quote(const struct plot_script *script, const char *text, size_t max_characters);
void plot_begin(struct plot_script *script, int width, int height, const char *usual_title);
/* Set the position and size of the next plot's axes. */
void plot_place(const struct plot_script *script, int left, int top, int width, int height);
/* Add text that is drawn with the next plot. */
void plot_label(const struct plot_script *script, const char *text, size_t max_characters, double x,
		double y, const char *style);

/* curves.c and heat.c */
int plot_curves(struct plot_script *script, struct plot_run *runs, int count);
int plot_heat(struct plot_script *script, struct plot_run *run);

#endif
