/*
 * What the parts of `weft plot` share. They turn saved results into a script for gnuplot. A
 * function that returns an int returns an exit status. A run is one file of results.
 */
#ifndef WEFT_TOOLS_PLOT_H
#define WEFT_TOOLS_PLOT_H

#include <stdio.h>

#include "tools/weft/results.h"

#define PLOT_MAX_RUNS 8 /* Colours can tell only so many runs apart. */

struct plot_script {
	FILE *out;
	bool svg;
	const char *title; /* or NULL */
	int width, height; /* in pixels; positions count from the top left */
};

/* script.c. Text from files and users reaches the script only through plot_quote(). */
void plot_quote(const struct plot_script *script, const char *text, size_t max_characters);
void plot_begin(struct plot_script *script, int width, int height, const char *usual_title);
/* Set the position and size of the next plot's axes. */
void plot_place(const struct plot_script *script, int left, int top, int width, int height);
/* Add text that is drawn with the next plot. */
void plot_label(const struct plot_script *script, const char *text, size_t max_characters, double x,
		double y, const char *style);

/* curves.c and heat.c */
int plot_curves(struct plot_script *script, struct results_file *runs, int count);
int plot_heat(struct plot_script *script, struct results_file *run);

#endif
