#include "plugin-api/tuner/table.h"

#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/log.h"
#include "base/text.h"

#define MAGIC "weft-tuning"
#define VERSION 1
#define COLUMNS 8
#define HEADINGS "engine collective hosts ranks up-to-bytes algorithm protocol channels"
#define NUMBER_BYTES 24

static const char *const engines[] = { "cpu", "gpu", "nccl", NULL };
static const char *const collectives[] = { "Broadcast",     "Reduce",    "AllGather",
					   "ReduceScatter", "AllReduce", NULL };
static const char *const own_algorithms[] = { "Ring",     "Tree",    "Halving",
					      "Doubling", "Direct",  "OneShot",
					      "TwoLevel", "CollNet", NULL };
static const char *const nccl_algorithms[] = { "Tree", "Ring",     "CollNetDirect", "CollNetChain",
					       "NVLS", "NVLSTree", "PAT",           NULL };
static const char *const protocols[] = { "*", "LL", "LL128", "Simple",
					 NULL }; /* indexed by protocol + 1 */
static const char units[] = "KMG";

static const char *const *algorithms_of(enum weft_engine engine)
{
	return engine == WEFT_ENGINE_NCCL ? nccl_algorithms : own_algorithms;
}

/* The line being read, and the first thing that was wrong with it. */
struct tuning_line {
	char *words[COLUMNS];
	int count;
	char error[256];
};

WEFT_PRINTF(2, 3) static void set_error(struct tuning_line *line, const char *fmt, ...)
{
	va_list args;

	if (*line->error)
		return;
	va_start(args, fmt);
	vsnprintf(line->error, sizeof(line->error), fmt, args);
	va_end(args);
}

static void split_words(struct tuning_line *line, char *text)
{
	char *rest;

	text[strcspn(text, "#")] = '\0';
	line->count = 0;
	for (char *word = strtok_r(weft_text_trim(text), " \t", &rest); word;
	     word = strtok_r(NULL, " \t", &rest)) {
		if (line->count < COLUMNS)
			line->words[line->count] = word;
		line->count++;
	}
}

static int read_name(struct tuning_line *line, int column, const char *what,
		     const char *const *names)
{
	char choices[128] = "";

	for (int i = 0; names[i]; i++)
		if (!strcasecmp(line->words[column], names[i]))
			return i;
	for (int i = 0; names[i]; i++)
		weft_text_append(choices, sizeof(choices), " %s", names[i]);
	set_error(line, "'%.32s' is no %s; write one of:%s", line->words[column], what, choices);
	return 0;
}

/*
 * Read a decimal number; a leading zero does not make it octal. Returns what follows it, or NULL.
 */
static const char *read_digits(const char *word, uint64_t *value)
{
	char *end;

	errno = 0;
	*value = strtoull(word, &end, 10);
	return isdigit((unsigned char)*word) && !errno ? end : NULL;
}

static int read_count(struct tuning_line *line, int column, const char *what, int max_count)
{
	const char *word = line->words[column];
	uint64_t value;
	const char *end = read_digits(word, &value);

	if (end && !*end && value <= (uint64_t)max_count)
		return (int)value;
	if (strcmp(word, "*") != 0)
		set_error(line, "'%.32s' is no count of %s; write a whole number up to %d, or *",
			  word, what, max_count);
	return 0;
}

static uint64_t read_size(struct tuning_line *line, int column)
{
	const char *word = line->words[column];
	uint64_t value;
	const char *end = read_digits(word, &value);
	const char *unit = end && *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
	long shift = unit ? 10 * (unit - units + 1) : 0;

	if (unit)
		end++;
	if (end && !*end && value <= UINT64_MAX >> shift)
		return value << shift;
	if (strcmp(word, "*") != 0)
		set_error(line,
			  "'%.32s' is no size; write whole bytes, as in 4096, 64K, 8M or 1G, or *",
			  word);
	return UINT64_MAX;
}

static void read_header(struct tuning_line *line)
{
	uint64_t version = 0;
	bool named = line->count > 1 && !strcasecmp(line->words[0], MAGIC);
	const char *end = named ? read_digits(line->words[1], &version) : NULL;

	if (end && version > VERSION)
		set_error(line,
			  "the table is of version %" PRIu64 ", and this release reads up to %d; "
			  "upgrade Weft, or run `weft tune` again",
			  version, VERSION);
	else if (!end || *end || !version || line->count != 2)
		set_error(line, "the header is missing; start the table with '" MAGIC " %d'",
			  VERSION);
}

static void read_row(struct tuning_line *line, struct weft_tuning *table)
{
	struct weft_tuning_row *row = &table->rows[table->count];

	if (line->count != COLUMNS)
		set_error(line, "a row has %d fields, not %d; write: " HEADINGS, COLUMNS,
			  line->count);
	if (table->count == WEFT_TUNING_MAX_ROWS)
		set_error(line, "a table has at most %d rows; drop those of other clusters",
			  WEFT_TUNING_MAX_ROWS);
	if (*line->error)
		return;
	row->engine = (enum weft_engine)read_name(line, 0, "engine", engines);
	row->collective = (enum nccl_func)read_name(line, 1, "collective", collectives);
	row->hosts = read_count(line, 2, "hosts", INT_MAX);
	row->ranks = read_count(line, 3, "ranks", INT_MAX);
	row->max_bytes = read_size(line, 4);
	row->algorithm = read_name(line, 5, "algorithm of this engine", algorithms_of(row->engine));
	row->protocol = read_name(line, 6, "protocol", protocols) - 1;
	row->channels = read_count(line, 7, "channels", WEFT_TUNING_MAX_CHANNELS);
	table->count++;
}

static bool read_lines(struct weft_tuning *table, char *text, char *why, size_t size)
{
	struct tuning_line line = { 0 };
	bool has_header = false;
	int number = 0;

	while (*text && !*line.error) {
		char *next = weft_text_cut_line(text);

		split_words(&line, text);
		if (line.count && has_header)
			read_row(&line, table);
		else if (line.count)
			read_header(&line);
		has_header = has_header || line.count;
		text = next;
		number++;
	}
	if (!has_header)
		read_header(&line);
	if (!*line.error)
		return true;
	weft_text_sanitize(line.error, sizeof(line.error));
	snprintf(why, size, "line %d: %s", WEFT_MAX(number, 1), line.error);
	return false;
}

static int count_lines(const char *text)
{
	int number = 1;

	for (; *text; text++)
		if (*text == '\n' || (*text == '\r' && text[1] != '\n'))
			number++;
	return number;
}

static bool read_text(struct weft_tuning *table, char *text, size_t len, char *why, size_t size)
{
	text[len] = '\0';
	if (strlen(text) < len)
		snprintf(why, size, "line %d: this is not plain text; save the table as UTF-8",
			 count_lines(text));
	else if (len > WEFT_TUNING_MAX_BYTES)
		snprintf(why, size,
			 "line %d: a table has at most %zu KiB; name one from `weft tune`",
			 count_lines(text), WEFT_TUNING_MAX_BYTES / WEFT_KIB);
	else
		return read_lines(table, text, why, size);
	return false;
}

bool weft_tuning_read(struct weft_tuning *table, FILE *file, char *why, size_t size)
{
	char *text = malloc(WEFT_TUNING_MAX_BYTES + 2);
	size_t len = text ? fread(text, 1, WEFT_TUNING_MAX_BYTES + 1, file) : 0;
	bool good = false;

	*table = (struct weft_tuning){ malloc(WEFT_TUNING_MAX_ROWS * sizeof(*table->rows)), 0 };
	if (!text || !table->rows || ferror(file))
		snprintf(why, size, "it cannot be read: %s", strerror(errno));
	else
		good = read_text(table, text, len, why, size);
	free(text);
	if (!good) {
		free(table->rows);
		*table = (struct weft_tuning){ 0 };
	}
	return good;
}

int weft_tuning_load(struct weft_tuning *table, const char *path)
{
	FILE *file;
	char why[320];
	bool good;

	*table = (struct weft_tuning){ 0 };
	if (!*path)
		return 0;
	file = fopen(path, "re");
	if (!file) {
		int err = errno;

		return weft_fail(err,
				 "cannot open the tuning table %s, which every host needs "
				 "unless WEFT_TUNING_TABLE is unset",
				 path);
	}
	good = weft_tuning_read(table, file, why, sizeof(why));
	fclose(file);
	return good ? 0 : weft_refuse(EINVAL, "the tuning table %s is unusable: %s", path, why);
}

static const char *format_count(char text[NUMBER_BYTES], int count)
{
	snprintf(text, NUMBER_BYTES, "%d", count);
	return count ? text : "*";
}

static const char *format_size(char text[NUMBER_BYTES], uint64_t bytes)
{
	int unit = 0;

	if (bytes == UINT64_MAX)
		return "*";
	for (; bytes && bytes % 1024 == 0 && units[unit]; unit++)
		bytes /= 1024;
	snprintf(text, NUMBER_BYTES, "%" PRIu64 "%c", bytes, unit ? units[unit - 1] : '\0');
	return text;
}

void weft_tuning_describe(const struct weft_tuning_row *row, char text[WEFT_TUNING_ROW_BYTES])
{
	char numbers[4][NUMBER_BYTES];

	*text = '\0';
	weft_text_append(text, WEFT_TUNING_ROW_BYTES, "%-8s %-13s %-5s %-5s %-11s %-13s %-8s %s",
			 engines[row->engine], collectives[row->collective],
			 format_count(numbers[0], row->hosts), format_count(numbers[1], row->ranks),
			 format_size(numbers[2], row->max_bytes),
			 algorithms_of(row->engine)[row->algorithm], protocols[row->protocol + 1],
			 format_count(numbers[3], row->channels));
}

void weft_tuning_write(const struct weft_tuning *table, FILE *file)
{
	char text[WEFT_TUNING_ROW_BYTES];

	fprintf(file, MAGIC " %d\n", VERSION);
	fputs("# engine collective    hosts ranks up-to-bytes algorithm     protocol channels\n",
	      file);
	for (size_t i = 0; i < table->count; i++) {
		weft_tuning_describe(&table->rows[i], text);
		fprintf(file, "%s\n", text);
	}
}

void weft_tuning_filter(struct weft_tuning *table, enum weft_engine engine, int hosts, int ranks)
{
	size_t kept = 0;

	for (size_t i = 0; i < table->count; i++) {
		const struct weft_tuning_row *row = &table->rows[i];

		if (row->engine == engine && (!row->hosts || row->hosts == hosts) &&
		    (!row->ranks || row->ranks == ranks))
			table->rows[kept++] = *row;
	}
	table->count = kept;
}

const struct weft_tuning_row *weft_tuning_find(const struct weft_tuning *table,
					       enum nccl_func collective, uint64_t bytes)
{
	const struct weft_tuning_row *best = NULL;

	for (size_t i = 0; i < table->count; i++) {
		const struct weft_tuning_row *row = &table->rows[i];

		if (row->collective == collective && row->max_bytes >= bytes &&
		    (!best || row->max_bytes < best->max_bytes))
			best = row;
	}
	return best;
}
