/* The matrix as heat maps: bandwidth and latency, for each two rails that were tried together. */
#include <stdlib.h>
#include <string.h>

#include "tools/weft/plot/plot.h"

#define MAX_HOSTS 1024
#define MAX_RAILS 32
#define MAX_MAPS 64
#define MAX_NOTES 12
#define NAME_CHARACTERS 24
#define LIMIT 1e15
#define FRAME "#ff1744"

/* The layout, in pixels. */
#define LETTER 7.5
#define LINE 17
#define LABELLED_CELL 44 /* the smallest cell that can hold a number */
#define SCALE_WIDTH 90

enum heat_figure {
	BANDWIDTH,
	LATENCY,
};

/* A cell shows one direction of a pair. */
struct heat_cell {
	int row, column, map;
	const char *state;
	bool framed[2];   /* for each figure, whether it is an outlier */
	double values[2]; /* for each figure; 0 if the pair has none */
};

struct heat_chart {
	struct plot_run *run;
	int hosts, rails;
	struct heat_cell *cells;
	size_t count;
	int maps[MAX_MAPS][2], map_count; /* each map's source rail and target rail */
	double min[2], max[2];
	int cell, margin, columns; /* the layout */
};

/*
 * These say how a pair without figures is drawn. The entry with no state matches any other state.
 */
static const struct heat_gap {
	const char *state, *word, *legend;
	unsigned colour;
} gaps[] = {
	{ "unreachable", "no path", "unreachable", 0xc62828 },
	{ "detour", "detour", "went by another rail", 0xef6c00 },
	{ "tcp", "tcp", "went by TCP", 0x8e24aa },
	{ "no_device", "no NIC", "no such device", 0x757575 },
	{ NULL, "failed", "failed", 0x000000 },
};

static const struct heat_gap *gap_of(const struct heat_cell *cell)
{
	const struct heat_gap *gap = gaps;

	while (gap->state && strcmp(gap->state, cell->state) != 0)
		gap++;
	return gap;
}

static int find_map(struct heat_chart *chart, int from, int to)
{
	for (int i = 0; i < chart->map_count; i++)
		if (chart->maps[i][0] == from && chart->maps[i][1] == to)
			return i;
	if (chart->map_count == MAX_MAPS) {
		plot_reject(chart->run,
			    "it needs over %d maps; measure fewer rails, or without --cross",
			    MAX_MAPS);
		return 0;
	}
	chart->maps[chart->map_count][0] = from;
	chart->maps[chart->map_count][1] = to;
	return chart->map_count++;
}

static void read_cell(struct heat_chart *chart, json_object *pair, size_t way)
{
	struct heat_cell *cell = &chart->cells[chart->count++];
	struct plot_run *run = chart->run;

	cell->row = (int)plot_number(run, pair, "hosts", way, chart->hosts);
	cell->column = (int)plot_number(run, pair, "hosts", !way, chart->hosts);
	cell->map = find_map(chart, (int)plot_number(run, pair, "rails", way, chart->rails),
			     (int)plot_number(run, pair, "rails", !way, chart->rails));
	cell->state = plot_text(run, pair, "state");
	if (!plot_item(pair, "gbyte_per_s", PLOT_WHOLE) && strcmp(cell->state, "ok") != 0)
		return;
	cell->values[BANDWIDTH] = plot_number(run, pair, "gbyte_per_s", way, LIMIT);
	cell->values[LATENCY] = plot_number(run, pair, "one_way_us", PLOT_WHOLE, LIMIT);
	cell->framed[LATENCY] = !strcmp(cell->state, "high_latency");
	/* A pair may be slow in one direction only. */
	cell->framed[BANDWIDTH] =
		!strcmp(cell->state, "slow") &&
		cell->values[BANDWIDTH] < 1.25 * plot_number(run, pair, "gbyte_per_s", !way, LIMIT);
	for (int i = 0; i < 2; i++) {
		if (cell->values[i] && (!chart->min[i] || cell->values[i] < chart->min[i]))
			chart->min[i] = cell->values[i];
		chart->max[i] = WEFT_MAX(chart->max[i], cell->values[i]);
	}
}

static void read_chart(struct heat_chart *chart)
{
	struct plot_run *run = chart->run;
	size_t pairs = plot_length(run, run->document, "pairs");

	chart->hosts = (int)plot_length(run, run->document, "hosts");
	chart->rails = (int)plot_length(run, run->document, "rails");
	if (!pairs || chart->hosts > MAX_HOSTS || chart->rails > MAX_RAILS)
		plot_reject(run, "a heat map takes 2 to %d hosts and up to %d rails", MAX_HOSTS,
			    MAX_RAILS);
	else if (!(chart->cells = calloc(2 * pairs, sizeof(*chart->cells))))
		plot_reject(run, "there is not enough memory to draw it");
	for (size_t i = 0; chart->cells && i < 2 * pairs && !run->bad; i++)
		read_cell(chart, plot_item(run->document, "pairs", i / 2), i % 2);
}

static const char *name_of(const struct heat_chart *chart, const char *list, int index)
{
	return plot_text(chart->run, plot_item(chart->run->document, list, (size_t)index), "name");
}

/*
 * Bandwidth's scale starts at 0 and latency's spans at least a factor of four, so that similar
 * figures get similar colours.
 */
static void print_scale(FILE *out, const struct heat_chart *chart, enum heat_figure figure)
{
	double min = chart->min[figure] ? chart->min[figure] : 1;

	if (figure == BANDWIDTH)
		fprintf(out, "set cbrange [0:%g]\nset palette positive\n",
			WEFT_MAX(chart->max[figure], min));
	else
		fprintf(out, "set cbrange [%g:%g]\nset palette negative\n", min,
			WEFT_MAX(chart->max[figure], 4 * min));
}

static bool is_dark(const struct heat_chart *chart, enum heat_figure figure, double value)
{
	double min = chart->min[figure], max = chart->max[figure];

	return figure == BANDWIDTH ? value < 0.45 * max
				   : value - min > 0.55 * (WEFT_MAX(max, 4 * min) - min);
}

static int decimals_for(double value)
{
	if (value < 0.1)
		return 3;
	if (value < 10)
		return 2;
	return value < 100 ? 1 : 0;
}

static void print_cell_text(const struct plot_script *script, const struct heat_chart *chart,
			    const struct heat_cell *cell, enum heat_figure figure)
{
	double value = cell->values[figure];

	fputs("set label '", script->out);
	if (value)
		fprintf(script->out, "%.*f", decimals_for(value), value);
	else
		fputs(gap_of(cell)->word, script->out);
	fprintf(script->out, "' at %d,%d center front font ',7.5' tc rgb '%s'\n", cell->column,
		cell->row, !value || is_dark(chart, figure, value) ? "white" : "black");
}

static void print_names(const struct plot_script *script, const struct heat_chart *chart, int left,
			int top)
{
	bool upright = chart->margin - 24 < chart->cell;

	for (int i = 0; i < chart->hosts; i += WEFT_DIV_UP(12, chart->cell)) {
		const char *name = name_of(chart, "hosts", i);
		double middle = (i + 0.5) * chart->cell;

		plot_label(script, name, NAME_CHARACTERS, left - 6, top + middle,
			   "right font ',8'");
		plot_label(script, name, NAME_CHARACTERS, left + middle,
			   top + chart->hosts * chart->cell + 6,
			   upright ? "center offset 0,-0.4 font ',8'"
				   : "right rotate by 90 font ',8'");
	}
}

/* The script's $set0, $set1 and $set2. */
enum heat_box_set {
	BOXES_WITH_FIGURES,
	BOXES_WITHOUT_FIGURES,
	OUTLIER_FRAMES,
	BOX_SETS
};

static bool is_in_set(const struct heat_cell *cell, enum heat_figure figure, int set)
{
	if (set == OUTLIER_FRAMES)
		return cell->framed[figure];
	return set == (cell->values[figure] ? BOXES_WITH_FIGURES : BOXES_WITHOUT_FIGURES);
}

static void print_boxes(FILE *out, const struct heat_chart *chart, int map, enum heat_figure figure)
{
	const struct heat_cell *cell, *end = chart->cells + chart->count;
	double half = chart->cell < 8 ? 0.5 : 0.5 - 0.6 / chart->cell;

	for (int set = 0; set < BOX_SETS; set++) {
		fprintf(out, "$set%d <<end\n", set);
		for (cell = chart->cells; cell < end; cell++) {
			double value = cell->values[figure];

			if (cell->map == map && is_in_set(cell, figure, set))
				fprintf(out, "%d %d %.9g\n", cell->column, cell->row,
					value ? value : gap_of(cell)->colour);
		}
		/* gnuplot warns of an empty set, so each set has one box that is out of sight. */
		fputs("-9 -9 1\nend\n", out);
	}
	fprintf(out,
		"plot $set0 using 1:2:(%g):(%g):3 with boxxyerror fs solid noborder lc palette, "
		"$set1 using 1:2:(%g):(%g):3 with boxxyerror fs solid noborder lc rgb variable, "
		"$set2 using 1:2:(0.46):(0.46) with boxxyerror fs empty lc rgb '" FRAME "' lw %g\n",
		half, half, half, half, WEFT_MIN(chart->cell / 8.0, 2.5));
}

static int map_width(const struct heat_chart *chart)
{
	return chart->margin + chart->hosts * chart->cell + SCALE_WIDTH;
}

static int map_height(const struct heat_chart *chart)
{
	return 36 + chart->hosts * chart->cell + chart->margin;
}

static void print_map(const struct plot_script *script, const struct heat_chart *chart, int map,
		      enum heat_figure figure, int place)
{
	int side = chart->hosts * chart->cell, row = place / chart->columns;
	int left = place % chart->columns * map_width(chart) + chart->margin,
	    top = row * map_height(chart) + 76;
	const int *rails = chart->maps[map];
	char title[160];

	snprintf(title, sizeof(title), "%.48s%s%.48s: %s", name_of(chart, "rails", rails[0]),
		 rails[0] == rails[1] ? "" : " to ",
		 rails[0] == rails[1] ? "" : name_of(chart, "rails", rails[1]),
		 figure == BANDWIDTH ? "GB/s, row to column" : "one way, microseconds");
	plot_place(script, left, top, side, side);
	plot_label(script, title, 60, left + side / 2.0, top - 14, "center font ',10'");
	print_names(script, chart, left, top);
	print_scale(script->out, chart, figure);
	fprintf(script->out, "set colorbox user origin %g,%g size %g,%g\n",
		(left + side + 10.0) / script->width, 1 - (double)(top + side) / script->height,
		12.0 / script->width, (double)side / script->height);
	for (size_t i = 0; chart->cell >= LABELLED_CELL && i < chart->count; i++)
		if (chart->cells[i].map == map)
			print_cell_text(script, chart, &chart->cells[i], figure);
	print_boxes(script->out, chart, map, figure);
	fputs("unset label\n", script->out);
}

/* Print the legend of the gaps that occur, and then the outliers. */
static void print_notes(const struct plot_script *script, const struct heat_chart *chart, int top)
{
	size_t outliers = plot_length(chart->run, chart->run->document, "outliers"),
	       lines = WEFT_MIN(outliers, MAX_NOTES);
	size_t absent = plot_length(chart->run, chart->run->document, "absent_ranks");
	bool seen[WEFT_ARRAY_SIZE(gaps)] = { 0 };
	char text[64], style[64];
	double left = 100;

	plot_label(script, "\u25a1 outlier", sizeof(text), 20, top, "tc rgb '" FRAME "'");
	for (size_t i = 0; i < chart->count; i++)
		seen[gap_of(&chart->cells[i]) - gaps] |= !chart->cells[i].values[BANDWIDTH];
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(gaps); i++) {
		if (!seen[i])
			continue;
		snprintf(text, sizeof(text), "\u25a0 %s", gaps[i].legend);
		snprintf(style, sizeof(style), "tc rgb '#%06x'", gaps[i].colour);
		plot_label(script, text, sizeof(text), left, top, style);
		left += LETTER * (double)strlen(text);
	}
	snprintf(text, sizeof(text), "absent ranks, not shown: %zu", absent);
	if (absent)
		plot_label(script, text, sizeof(text), left, top, "");
	for (size_t i = 0; i < lines; i++) {
		json_object *outlier = plot_item(chart->run->document, "outliers", i);

		snprintf(text, sizeof(text), "and %zu more outliers", outliers - i);
		plot_label(script,
			   i + 1 == lines && lines < outliers
				   ? text
				   : plot_text(chart->run, outlier, "text"),
			   (size_t)(script->width - 60) / 7, 20, top + LINE * (double)(i + 1), "");
	}
}

static void print_chart(struct plot_script *script, struct heat_chart *chart)
{
	size_t longest = 0, notes = plot_length(chart->run, chart->run->document, "outliers");
	int bottom;

	for (int i = 0; i < chart->hosts; i++)
		longest = WEFT_MAX(longest, strlen(name_of(chart, "hosts", i)));
	chart->margin = 24 + (int)(LETTER * (double)WEFT_MIN(longest, NAME_CHARACTERS + 2));
	chart->cell = chart->hosts <= 12 ? WEFT_MAX(300 / WEFT_MAX(chart->hosts, 2), LABELLED_CELL)
					 : WEFT_MAX(WEFT_MIN(800 / chart->hosts, 28), 2);
	chart->columns = chart->map_count > 4 ? 4 : 2;
	bottom = 56 + WEFT_DIV_UP(2 * chart->map_count, chart->columns) * map_height(chart);
	plot_begin(script, chart->columns * map_width(chart),
		   bottom + LINE * (int)(WEFT_MIN(notes, MAX_NOTES) + 1), chart->run->label);
	fprintf(script->out,
		"set xrange [-0.5:%d.5]\nset yrange [%d.5:-0.5]\nunset xtics\nunset ytics\nunset "
		"key\nunset border\n"
		"set cbtics scale 0 font ',8' offset -0.5\nset format cb '%%g'\n"
		"set palette defined (0 '#081d58', 1 '#225ea8', 2 '#41b6c4', 3 '#c7e9b4')\n",
		chart->hosts - 1, chart->hosts - 1);
	print_notes(script, chart, bottom);
	for (int i = 0; i < 2 * chart->map_count; i++)
		print_map(script, chart, i / 2, i % 2, i);
}

int plot_heat(struct plot_script *script, struct plot_run *run)
{
	struct heat_chart chart = { .run = run };

	read_chart(&chart);
	if (!run->bad)
		print_chart(script, &chart);
	free(chart.cells);
	return run->bad ? CLI_FAILED : CLI_OK;
}
