/*
 * Curves of figures against message size. Each kind of figure has a panel, which all runs that have
 * that figure share.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "tools/weft/plot/plot.h"

#define MAX_PANELS 24
#define MAX_CURVES 32 /* in one panel */
#define MAX_ROWS 100000
#define LIMIT 1e15

/* The layout of a panel, in pixels. Its legend is under its axes. */
#define PANEL_WIDTH 560
#define AXES_WIDTH 460
#define AXES_HEIGHT 270
#define LEGEND_TOP 46
#define LEGEND_ROW 17

struct plot_point {
	double bytes, value;
};

struct plot_curve {
	const struct results_file *run;
	/* It tells the curve from the run's other curves in the panel, and may be "". */
	const char *variant;
	const char *transport; /* what carried it, or "" */
	struct plot_point *points;
	size_t count;
};

struct plot_panel {
	char title[96];
	bool times; /* the values are microseconds, not GB/s */
	struct plot_curve curves[MAX_CURVES];
	int count;
	struct plot_point min, max;
};

struct plot_sheet {
	struct results_file *runs;
	struct results_file *run; /* the run that is being read */
	int run_count, count;
	double bytes;          /* the size in the row that is being read */
	const char *transport; /* and what carried that row, or "" */
	struct plot_panel panels[MAX_PANELS];
	const char *variants[MAX_CURVES];
};

static struct plot_panel *find_panel(struct plot_sheet *sheet, const char *subject,
				     const char *figure)
{
	struct plot_panel *panel = sheet->panels;
	char title[sizeof(panel->title)];

	snprintf(title, sizeof(title), "%.40s%s", subject, figure);
	while (panel < sheet->panels + sheet->count && strcmp(panel->title, title) != 0)
		panel++;
	if (panel == sheet->panels + MAX_PANELS)
		return NULL;
	if (!panel->count) {
		memcpy(panel->title, title, sizeof(title));
		panel->min = (struct plot_point){ INFINITY, INFINITY };
		sheet->count++;
	}
	return panel;
}

static struct plot_curve *find_curve(struct plot_panel *panel, const struct plot_sheet *sheet,
				     const char *variant)
{
	for (struct plot_curve *curve = panel->curves; curve < panel->curves + panel->count;
	     curve++)
		if (curve->run == sheet->run && !strcmp(curve->variant, variant) &&
		    !strcmp(curve->transport, sheet->transport))
			return curve;
	if (panel->count == MAX_CURVES)
		return NULL;
	panel->curves[panel->count] = (struct plot_curve){ .run = sheet->run,
							   .variant = variant,
							   .transport = sheet->transport };
	return &panel->curves[panel->count++];
}

/* Zero has no place on a logarithmic axis. */
static void add_point(struct plot_sheet *sheet, const char *subject, const char *figure, bool times,
		      const char *variant, double value)
{
	struct plot_panel *panel;
	struct plot_curve *curve;
	struct plot_point *points;

	if (sheet->bytes < 1 || !value)
		return;
	panel = find_panel(sheet, subject, figure);
	curve = panel ? find_curve(panel, sheet, variant) : NULL;
	points = curve ? reallocarray(curve->points, curve->count + 1, sizeof(*points)) : NULL;
	if (!points) {
		results_reject(
			sheet->run,
			"it makes too many curves for one picture; draw fewer files together");
		return;
	}
	curve->points = points;
	points[curve->count++] = (struct plot_point){ sheet->bytes, value };
	panel->times = times;
	panel->min = (struct plot_point){ fmin(panel->min.bytes, sheet->bytes),
					  fmin(panel->min.value, value) };
	panel->max = (struct plot_point){ fmax(panel->max.bytes, sheet->bytes),
					  fmax(panel->max.value, value) };
}

static double figure_of(const struct plot_sheet *sheet, json_object *object, const char *key)
{
	return results_number(sheet->run, object, key, RESULTS_WHOLE, LIMIT);
}

static void read_perf(struct plot_sheet *sheet, json_object *row)
{
	const char *test = results_text(sheet->run, row, "test");
	const char *suffix = strstr(test, "latency");
	bool round_trip = !strcmp(test, "get_latency");
	const char *figure = round_trip ? ", there and back" : ", one way";
	const char *subject = suffix == test ? "Latency" : test;
	json_object *times;

	if (!suffix) {
		add_point(sheet, "Bandwidth: ", strcmp(test, "both") ? test : "both ways, summed",
			  false, "", figure_of(sheet, row, "gbyte_per_s"));
		return;
	}
	times = results_member(sheet->run, row, round_trip ? "round_trip_us" : "one_way_us",
			       json_type_object);
	add_point(sheet, subject, figure, true, "median", figure_of(sheet, times, "p50"));
	add_point(sheet, subject, figure, true, "99%", figure_of(sheet, times, "p99"));
}

static void read_bench(struct plot_sheet *sheet, json_object *row)
{
	const char *collective = results_text(sheet->run, sheet->run->document, "collective");

	for (int in_place = 0; in_place < 2; in_place++) {
		const char *variant = in_place ? "in place" : "out of place";
		double us =
			figure_of(sheet, row, in_place ? "in_place_microseconds" : "microseconds");

		add_point(sheet, collective, ": time", true, variant, us);
		add_point(sheet, collective, ": algorithm bandwidth", false, variant,
			  us ? sheet->bytes / 1e3 / us : 0);
	}
}

/* When several runs are drawn, there is space only for the library's choice and the quickest. */
static void read_tune(struct plot_sheet *sheet, json_object *row)
{
	json_object *times = results_member(sheet->run, row, "microseconds", json_type_object);
	const char *collective = results_text(sheet->run, row, "collective");
	double best = 0;

	for (struct lh_entry *entry = times ? lh_table_head(json_object_get_object(times)) : NULL;
	     entry; entry = lh_entry_next(entry)) {
		const char *name = lh_entry_k(entry);
		double us = figure_of(sheet, times, name);

		if (!best || us <= best)
			best = us;
		if (sheet->run_count == 1 || !strcmp(name, "auto"))
			add_point(sheet, collective, ": time", true, name, us);
	}
	if (sheet->run_count > 1)
		add_point(sheet, collective, ": time", true, "quickest", best);
}

static int read_run(struct plot_sheet *sheet, struct results_file *run)
{
	static void (*const readers[])(struct plot_sheet *, json_object *) = {
		[RESULTS_PERF] = read_perf,
		[RESULTS_BENCH] = read_bench,
		[RESULTS_TUNE] = read_tune,
	};
	size_t rows = results_length(run, run->document, "results");
	bool drawn = false;

	sheet->run = run;
	if (rows > MAX_ROWS)
		results_reject(run, "it has over %d results; measure fewer sizes", MAX_ROWS);
	for (size_t i = 0; i < rows && !run->bad; i++) {
		json_object *row = results_item(run->document, "results", i);

		sheet->bytes = figure_of(sheet, row, "bytes");
		sheet->transport = results_item(row, "transport", RESULTS_WHOLE)
					   ? results_text(run, row, "transport")
					   : "";
		readers[run->kind](sheet, row);
	}
	for (const struct plot_panel *panel = sheet->panels; panel < sheet->panels + sheet->count;
	     panel++)
		drawn |= panel->curves[panel->count - 1].run == run;
	if (!drawn)
		results_reject(run, "it has no result above 0 bytes; see whether that run failed");
	return run->bad ? CLI_FAILED : CLI_OK;
}

static int compare_points(const void *left, const void *right)
{
	const struct plot_point *a = left, *b = right;

	return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

/* Ticks at powers of ten would leave a narrow range almost bare, so it has ticks at 2 and 5 too. */
static void print_time_axis(FILE *out, const struct plot_panel *panel)
{
	double low = panel->min.value / 1.6, high = panel->max.value * 1.6;

	fprintf(out, "set logscale y\nset yrange [%g:%g]\nset ylabel 'microseconds'\nset ytics (",
		low, high);
	for (int power = (int)floor(log10(low)); power < log10(high); power++)
		fprintf(out, high < 1e4 * low ? "%g,%g,%g," : "%g,", pow(10, power),
			2 * pow(10, power), 5 * pow(10, power));
	fprintf(out, "%g)\n", 2 * high);
}

static void print_axes(FILE *out, const struct plot_panel *panel)
{
	int first = (int)floor(log2(panel->min.bytes)), last = (int)ceil(log2(panel->max.bytes));
	int step = WEFT_MAX(WEFT_DIV_UP(last - first, 7), 1);

	fprintf(out, "set xrange [%g:%g]\nset xtics (", exp2(first - 0.4), exp2(last + 0.4));
	for (int power = last; power >= first; power -= step)
		fprintf(out, "%s'%s' %g", power < last ? "," : "",
			cli_format_size((uint64_t)1 << power).text, exp2(power));
	fputs(")\n", out);
	if (panel->times)
		print_time_axis(out, panel);
	else
		fputs("unset logscale y\nset yrange [0:*]\nset ytics autofreq\nset ylabel 'GB/s'\n",
		      out);
}

/* Variants are numbered as they first appear, so that each looks the same in every panel. */
static int variant_number(struct plot_sheet *sheet, const char *variant)
{
	int number = 0;

	while (number < MAX_CURVES - 1 && sheet->variants[number] &&
	       strcmp(sheet->variants[number], variant) != 0)
		number++;
	sheet->variants[number] = variant;
	return number;
}

/*
 * With several runs, the colour shows the run and the dashes show the variant. With one run, the
 * colour shows the variant.
 */
static void print_style(const struct plot_script *script, struct plot_sheet *sheet,
			const struct plot_panel *panel, int index)
{
	static const char *const colours[PLOT_MAX_RUNS] = {
		"0072b2", "d55e00", "009e73", "cc79a7", "e69f00", "56b4e9", "000000", "8c6d31"
	};
	static const char *const dashes[] = { "solid", "(3,3)", "(1,2)", "(6,2,1,2)" };
	/* In gnuplot, the mark numbered one less is the hollow form of the same shape. */
	static const int marks[] = { 7, 5, 9, 13, 11, 15, 7, 5 };
	const struct plot_curve *curve = &panel->curves[index];
	int colour = (int)(curve->run - sheet->runs), dash = 0;
	char name[512];

	while (dash < index && curve[-dash - 1].run == curve->run)
		dash++;
	if (sheet->run_count == 1) {
		int number = *curve->variant ? variant_number(sheet, curve->variant) : 0;

		colour = number % PLOT_MAX_RUNS;
		dash = number / PLOT_MAX_RUNS;
		/* The same variant on another transport has other dashes. */
		for (int i = 0; i < index; i++)
			dash += strcmp(panel->curves[i].variant, curve->variant) ? 0 : 1;
	}
	if (sheet->run_count == 1 && *curve->variant)
		weft_text_copy(name, sizeof(name), curve->variant);
	else
		snprintf(name, sizeof(name), "%s%s%s", curve->run->label,
			 *curve->variant ? ", " : "", curve->variant);
	if (*curve->transport)
		weft_text_append(name, sizeof(name), " (%s)", curve->transport);
	fprintf(script->out,
		"$set%d with linespoints lc rgb '#%s' lw 1.8 dt %s pt %d ps 0.6 title ", index,
		colours[colour], dashes[dash % 4], marks[colour] - dash % 2);
	plot_quote(script, name, 60);
}

static int legend_columns(const struct plot_sheet *sheet)
{
	size_t longest = 0;

	for (int i = 0; sheet->run_count > 1 && i < sheet->run_count; i++)
		longest = WEFT_MAX(longest, strlen(sheet->runs[i].label));
	if (!longest)
		return 3;
	return longest <= 14 ? 2 : 1;
}

static int legend_rows(const struct plot_sheet *sheet, const struct plot_panel *panel)
{
	return WEFT_DIV_UP(panel->count, legend_columns(sheet));
}

static void print_points(FILE *out, struct plot_curve *curve, int index)
{
	qsort(curve->points, curve->count, sizeof(*curve->points), compare_points);
	fprintf(out, "$set%d <<end\n", index);
	for (size_t i = 0; i < curve->count; i++)
		fprintf(out, "%.15g %g\n", curve->points[i].bytes, curve->points[i].value);
	fputs("end\n", out);
}

static void print_panel(const struct plot_script *script, struct plot_sheet *sheet,
			struct plot_panel *panel, int left, int top)
{
	FILE *out = script->out;

	plot_place(script, left, top, AXES_WIDTH, AXES_HEIGHT);
	plot_label(script, panel->title, 56, left + AXES_WIDTH / 2.0, top - 15,
		   "center font ',10'");
	print_axes(out, panel);
	for (int i = 0; i < panel->count; i++)
		print_points(out, &panel->curves[i], i);
	fprintf(out,
		"set key at screen %g,%g left top vertical maxrows %d Left reverse samplen "
		"3.5 spacing 1.15\nplot ",
		(double)left / script->width,
		1 - (double)(top + AXES_HEIGHT + LEGEND_TOP) / script->height,
		legend_rows(sheet, panel));
	for (int i = 0; i < panel->count; i++) {
		print_style(script, sheet, panel, i);
		fputs(i + 1 < panel->count ? ", " : "\n", out);
	}
	fputs("unset label\n", out);
}

/*
 * Returns the top of the axes in a row of panels. Past the last row, that gives the picture's
 * height.
 */
static int top_of(const struct plot_sheet *sheet, int row)
{
	int top = 72;

	for (int i = 0; i < 2 * row; i += 2)
		top += AXES_HEIGHT + LEGEND_TOP + 48 +
		       LEGEND_ROW * WEFT_MAX(legend_rows(sheet, &sheet->panels[i]),
					     legend_rows(sheet, &sheet->panels[i + 1]));
	return top;
}

static void print_sheet(struct plot_script *script, struct plot_sheet *sheet)
{
	char title[512] = "";

	for (int i = 0; i < sheet->run_count; i++)
		weft_text_append(title, sizeof(title), "%s%s", i ? ", " : "", sheet->runs[i].label);
	plot_begin(script, PANEL_WIDTH * WEFT_MIN(sheet->count, 2),
		   top_of(sheet, WEFT_DIV_UP(sheet->count, 2)) - 32, title);
	fputs("set logscale x 2\nset border 3 lc rgb '#666666'\nset tics nomirror out scale "
	      "0.5,0.25\n"
	      "set format y '%g'\nset grid lt 1 lc rgb '#e4e4e4'\nset xlabel 'message size' offset "
	      "0,0.3\n",
	      script->out);
	for (int i = 0; i < sheet->count; i++)
		print_panel(script, sheet, &sheet->panels[i], i % 2 * PANEL_WIDTH + 78,
			    top_of(sheet, i / 2));
}

int plot_curves(struct plot_script *script, struct results_file *runs, int count)
{
	struct plot_sheet sheet = { .runs = runs, .run_count = count };
	int status = CLI_OK;

	for (int i = 0; i < count && !status; i++)
		status = read_run(&sheet, &runs[i]);
	if (!status)
		print_sheet(script, &sheet);
	for (int i = 0; i < sheet.count; i++)
		for (int j = 0; j < sheet.panels[i].count; j++)
			free(sheet.panels[i].curves[j].points);
	return status;
}
