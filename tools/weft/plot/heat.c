/* The matrix as heat maps: bandwidth and latency, for each two rails that were tried together. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "tools/weft/plot/plot.h"

#define MAX_HOSTS 1024
#define MAX_RAILS 32
#define MAX_MAPS 64
#define MAX_NOTES 12
#define NAME_CHARACTERS 24
#define LIMIT 1e15
#define NOTE_BYTES 2048
#define FRAME "#ff1744"
#define WARNING "#ffab00"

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
	bool warned;
	bool framed[2];   /* for each figure, whether it is an outlier */
	double values[2]; /* for each figure; 0 if the pair has none */
};

struct heat_chart {
	struct results_file *run;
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
		results_reject(chart->run,
			       "it needs over %d maps; measure fewer rails, or without --cross",
			       MAX_MAPS);
		return 0;
	}
	chart->maps[chart->map_count][0] = from;
	chart->maps[chart->map_count][1] = to;
	return chart->map_count++;
}

/* A file from before `states` has only the worst. */
static bool is_in_state(json_object *pair, const char *worst, const char *state)
{
	json_object *item;

	for (size_t i = 0; (item = results_item(pair, "states", i)); i++)
		if (!strcmp(json_object_get_string(item), state))
			return true;
	return !strcmp(worst, state);
}

static void read_cell(struct heat_chart *chart, json_object *pair, size_t way)
{
	struct heat_cell *cell = &chart->cells[chart->count++];
	struct results_file *run = chart->run;
	json_object *slow = results_item(pair, "slow", way);

	cell->row = (int)results_number(run, pair, "hosts", way, chart->hosts);
	cell->column = (int)results_number(run, pair, "hosts", !way, chart->hosts);
	cell->map = find_map(chart, (int)results_number(run, pair, "rails", way, chart->rails),
			     (int)results_number(run, pair, "rails", !way, chart->rails));
	cell->state = results_text(run, pair, "state");
	if (!results_item(pair, "gbyte_per_s", RESULTS_WHOLE) && strcmp(cell->state, "ok") != 0)
		return;
	cell->values[BANDWIDTH] = results_number(run, pair, "gbyte_per_s", way, LIMIT);
	cell->values[LATENCY] = results_number(run, pair, "one_way_us", RESULTS_WHOLE, LIMIT);
	cell->warned = results_item(pair, "why", RESULTS_WHOLE);
	cell->framed[LATENCY] = is_in_state(pair, cell->state, "high_latency");
	/* A pair may be slow in one direction only. A file that does not say which is guessed at.
	 */
	if (slow)
		cell->framed[BANDWIDTH] = json_object_get_boolean(slow);
	else if (!strcmp(cell->state, "slow"))
		cell->framed[BANDWIDTH] =
			cell->values[BANDWIDTH] <
			1.25 * results_number(run, pair, "gbyte_per_s", !way, LIMIT);
	for (int i = 0; i < 2; i++) {
		if (cell->values[i] && (!chart->min[i] || cell->values[i] < chart->min[i]))
			chart->min[i] = cell->values[i];
		chart->max[i] = WEFT_MAX(chart->max[i], cell->values[i]);
	}
}

static void read_chart(struct heat_chart *chart)
{
	struct results_file *run = chart->run;
	size_t pairs = results_length(run, run->document, "pairs");

	chart->hosts = (int)results_length(run, run->document, "hosts");
	chart->rails = (int)results_length(run, run->document, "rails");
	if (!pairs || chart->hosts > MAX_HOSTS || chart->rails > MAX_RAILS)
		results_reject(run, "a heat map takes 2 to %d hosts and up to %d rails", MAX_HOSTS,
			       MAX_RAILS);
	else if (!(chart->cells = calloc(2 * pairs, sizeof(*chart->cells))))
		results_reject(run, "there is not enough memory to draw it");
	for (size_t i = 0; chart->cells && i < 2 * pairs && !run->bad; i++)
		read_cell(chart, results_item(run->document, "pairs", i / 2), i % 2);
}

static const char *name_of(const struct heat_chart *chart, const char *list, int index)
{
	return results_name(chart->run, list, (size_t)index);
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

/* The script's $set0 to $set3. */
enum heat_box_set {
	BOXES_WITH_FIGURES,
	BOXES_WITHOUT_FIGURES,
	WARNING_CORNERS,
	OUTLIER_FRAMES,
	BOX_SETS
};

static bool is_in_set(const struct heat_cell *cell, enum heat_figure figure, int set)
{
	if (set == WARNING_CORNERS)
		return cell->warned;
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
		"$set2 using ($1+0.3):($2-0.3):(0.16):(0.16) with boxxyerror fs solid noborder "
		"lc rgb '" WARNING "', "
		"$set3 using 1:2:(0.46):(0.46) with boxxyerror fs empty lc rgb '" FRAME "' lw %g\n",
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

static void print_legend(const struct plot_script *script, const struct heat_chart *chart, int top)
{
	size_t absent = results_length(chart->run, chart->run->document, "absent_ranks");
	bool seen[WEFT_ARRAY_SIZE(gaps)] = { 0 }, warned = false;
	char text[64], style[64];
	double left = 100;

	plot_label(script, "\u25a1 outlier", sizeof(text), 20, top, "tc rgb '" FRAME "'");
	for (size_t i = 0; i < chart->count; i++)
		warned |= chart->cells[i].warned;
	if (warned) {
		plot_label(script, "\u25a0 warned", sizeof(text), left, top,
			   "tc rgb '" WARNING "'");
		left += 80;
	}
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
}

/* Returns the length in bytes of the first line of UTF-8, which ends at a space where it can. */
static size_t first_line(const char *text, size_t max_characters)
{
	size_t len = 0, last_space = 0;

	for (size_t characters = 0; text[len] && characters < max_characters; characters++) {
		if (text[len++] == ' ')
			last_space = len;
		while ((text[len] & 0xc0) == 0x80)
			len++;
	}
	return text[len] && last_space ? last_space : len;
}

/* The notes under the maps. They are laid out once with no script, to find the picture's height. */
struct heat_notes {
	const struct plot_script *script;
	size_t characters; /* of a line */
	int top;           /* of the next line */
};

static void print_note(struct heat_notes *notes, const char *text)
{
	char whole[NOTE_BYTES], line[NOTE_BYTES];
	const char *rest = weft_text_printable(whole, sizeof(whole), text);

	for (int left = 20; *rest; left = 36) {
		size_t len = first_line(rest, notes->characters);

		weft_text_copy(line, len + 1, rest);
		if (notes->script)
			plot_label(notes->script, line, len, left, notes->top, "");
		notes->top += LINE;
		rest += len;
	}
}

static void print_verdict(struct heat_notes *notes, json_object *document)
{
	json_object *passed = results_item(document, "passed", RESULTS_WHOLE), *rail;
	json_object *baseline = results_item(results_item(document, "marks", RESULTS_WHOLE),
					     "baseline", RESULTS_WHOLE);
	char text[NOTE_BYTES];

	if (!passed)
		return;
	weft_text_copy(text, sizeof(text), json_object_get_boolean(passed) ? "PASS" : "FAIL");
	for (size_t i = 0; (rail = results_item(baseline, "missing_rails", i)); i++)
		weft_text_append(
			text, sizeof(text), "%s %s",
			i ? "," : ". Missing since the baseline:", json_object_get_string(rail));
	print_note(notes, text);
}

static void print_notes(struct heat_notes *notes, struct results_file *run)
{
	size_t outliers = results_length(run, run->document, "outliers");
	size_t shown = outliers > MAX_NOTES ? MAX_NOTES - 1 : outliers;
	char text[64];

	print_verdict(notes, run->document);
	for (size_t i = 0; i < shown; i++)
		print_note(notes,
			   results_text(run, results_item(run->document, "outliers", i), "text"));
	snprintf(text, sizeof(text), "and %zu more outliers", outliers - shown);
	if (shown < outliers)
		print_note(notes, text);
}

static void print_chart(struct plot_script *script, struct heat_chart *chart)
{
	struct heat_notes notes = { 0 };
	size_t longest = 0;
	int width, bottom;

	for (int i = 0; i < chart->hosts; i++)
		longest = WEFT_MAX(longest, strlen(name_of(chart, "hosts", i)));
	chart->margin = 24 + (int)(LETTER * (double)WEFT_MIN(longest, NAME_CHARACTERS + 2));
	chart->cell = chart->hosts <= 12 ? WEFT_MAX(300 / WEFT_MAX(chart->hosts, 2), LABELLED_CELL)
					 : WEFT_MAX(WEFT_MIN(800 / chart->hosts, 28), 2);
	chart->columns = chart->map_count > 4 ? 4 : 2;
	bottom = 56 + WEFT_DIV_UP(2 * chart->map_count, chart->columns) * map_height(chart);
	width = chart->columns * map_width(chart);
	notes.characters = (size_t)(width - 60) / 7;
	print_notes(&notes, chart->run);
	plot_begin(script, width, bottom + LINE + notes.top, chart->run->label);
	fprintf(script->out,
		"set xrange [-0.5:%d.5]\nset yrange [%d.5:-0.5]\nunset xtics\nunset ytics\nunset "
		"key\nunset border\n"
		"set cbtics scale 0 font ',8' offset -0.5\nset format cb '%%g'\n"
		"set palette defined (0 '#081d58', 1 '#225ea8', 2 '#41b6c4', 3 '#c7e9b4')\n",
		chart->hosts - 1, chart->hosts - 1);
	print_legend(script, chart, bottom);
	notes.script = script;
	notes.top = bottom + LINE;
	print_notes(&notes, chart->run);
	for (int i = 0; i < 2 * chart->map_count; i++)
		print_map(script, chart, i / 2, i % 2, i);
}

int plot_heat(struct plot_script *script, struct results_file *run)
{
	struct heat_chart chart = { .run = run };

	read_chart(&chart);
	if (!run->bad)
		print_chart(script, &chart);
	free(chart.cells);
	return run->bad ? CLI_FAILED : CLI_OK;
}
