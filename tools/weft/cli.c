#include "tools/weft/cli.h"

#include <ctype.h>
#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>
#include <wchar.h>

#include "base/text.h"

#define REPLACEMENT_CHARACTER "\xef\xbf\xbd" /* U+FFFD in UTF-8 */

int cli_file_problems;
void (*cli_divert)(const char *line);

WEFT_PRINTF(1, 0) static void print_error(const char *fmt, va_list args)
{
	char line[8192];

	vsnprintf(line, sizeof(line), fmt, args);
	fflush(stdout);
	if (cli_divert)
		cli_divert(line);
	else
		fprintf(stderr, "weft: %s\n", line);
}

int cli_error(enum cli_status status, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	print_error(fmt, args);
	va_end(args);
	return (int)status;
}

bool cli_fail(const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	print_error(fmt, args);
	va_end(args);
	return false;
}

void cli_warn(const char *problem)
{
	cli_error(CLI_OK, "%s", problem);
}

int cli_bad_usage(const char *command, const char *extra)
{
	if (extra)
		cli_error(CLI_USAGE, "unexpected argument '%s'", extra);
	return cli_error(CLI_USAGE, "see `weft %s --help`", command);
}

bool cli_parse_size(char *text, size_t max, size_t *size)
{
	static const char units[] = "kmg";
	const char *unit;
	unsigned long long number;
	unsigned shift = 0;
	char *rest;

	text = weft_text_trim(text);
	if (!isdigit((unsigned char)*text))
		return false;
	number = strtoull(text, &rest, 10);
	rest = weft_text_trim(rest);
	unit = *rest ? strchr(units, tolower((unsigned char)*rest)) : NULL;
	if (unit) {
		shift = 10 * (unsigned)(unit - units + 1);
		rest += tolower((unsigned char)rest[1]) == 'i' ? 2 : 1;
	}
	*size = (size_t)number << shift;
	return (!*rest || !strcasecmp(rest, "b")) && number <= max >> shift;
}

struct cli_size_text cli_format_size(uint64_t size)
{
	static const char *const units[] = { "B", "KiB", "MiB", "GiB" };
	struct cli_size_text out;
	size_t unit = 0;

	for (; size && size % 1024 == 0 && unit + 1 < WEFT_ARRAY_SIZE(units); size /= 1024)
		unit++;
	snprintf(out.text, sizeof(out.text), "%llu %s", (unsigned long long)size, units[unit]);
	return out;
}

struct cli_time_text cli_format_time(int64_t seconds)
{
	struct cli_time_text out = { "" };

	strftime(out.text, sizeof(out.text), "%FT%TZ", gmtime(&(time_t){ seconds }));
	return out;
}

static int compare_reals(const void *left, const void *right)
{
	double a = *(const double *)left, b = *(const double *)right;

	return (a > b) - (a < b);
}

void cli_sort_reals(double *values, size_t count)
{
	if (count)
		qsort(values, count, sizeof(*values), compare_reals);
}

/* AllReduce, all-reduce and all_reduce all match the name all_reduce. */
static bool name_matches(const char *text, const char *name)
{
	for (;; text++, name++) {
		text += strspn(text, "-_ ");
		name += strspn(name, "_");
		if (tolower((unsigned char)*text) != *name || !*name)
			return !*text && !*name;
	}
}

int cli_choose(const char *text, const char *const *names, int count, int *out)
{
	char list[200] = "";

	for (*out = 0; *out < count; ++*out) {
		if (name_matches(text, names[*out]))
			return CLI_OK;
		weft_text_append(list, sizeof(list), " %s", names[*out]);
	}
	return cli_error(CLI_USAGE, "'%s' is none of:%s", text, list);
}

int cli_number(const char *text, size_t min, size_t max, size_t *out)
{
	char copy[64];

	weft_text_copy(copy, sizeof(copy), text);
	if (cli_parse_size(copy, max, out) && *out >= min)
		return CLI_OK;
	return cli_error(CLI_USAGE, "'%s' is not a number from %zu to %zu", text, min, max);
}

json_object *cli_json_document(const char *format, int version)
{
	json_object *document = json_object_new_object();

	cli_json_text(document, "format", format);
	cli_json_int(document, "version", version);
	cli_json_text(document, "release", WEFT_RELEASE);
	return document;
}

void cli_json_date(json_object *document)
{
	cli_json_text(document, "date", cli_format_time(time(NULL)).text);
}

static void add_member(json_object *parent, const char *key, json_object *value)
{
	if (key)
		json_object_object_add(parent, key, value);
	else
		json_object_array_add(parent, value);
}

void cli_json_text(json_object *object, const char *key, const char *text)
{
	locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0), before = uselocale(utf8);
	char *valid = text ? malloc(3 * strlen(text) + 1) : NULL, *at = valid;

	while (at && *text) {
		wchar_t wide = 0;
		size_t len = mbrtowc(&wide, text, strnlen(text, 4), &(mbstate_t){ 0 });
		bool bad = len > 4 || wide > 0x10ffff;

		at = bad ? mempcpy(at, REPLACEMENT_CHARACTER, 3) : mempcpy(at, text, len);
		text += bad ? 1 : len;
	}
	add_member(object, key,
		   valid ? json_object_new_string_len(valid, (int)(at - valid)) : NULL);
	free(valid);
	uselocale(before);
	if (utf8)
		freelocale(utf8);
}

void cli_json_int(json_object *object, const char *key, int64_t value)
{
	add_member(object, key, json_object_new_int64(value));
}

void cli_json_bool(json_object *object, const char *key, bool value)
{
	add_member(object, key, json_object_new_boolean(value));
}

void cli_json_real(json_object *object, const char *key, double value)
{
	char text[32];

	snprintf(text, sizeof(text), "%.6g", value);
	add_member(object, key, json_object_new_double_s(value, text));
}

json_object *cli_json_array(json_object *object, const char *key)
{
	json_object *child = json_object_new_array();

	json_object_object_add(object, key, child);
	return child;
}

json_object *cli_json_object(json_object *object, const char *key)
{
	json_object *child = json_object_new_object();

	json_object_object_add(object, key, child);
	return child;
}

json_object *cli_json_append(json_object *array)
{
	json_object *child = json_object_new_object();

	json_object_array_add(array, child);
	return child;
}

void cli_json_write(json_object *document, FILE *out)
{
	int flags =
		JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE;

	fprintf(out, "%s\n", json_object_to_json_string_ext(document, flags));
	json_object_put(document);
}

void cli_json_print(json_object *document)
{
	cli_json_write(document, stdout);
}
