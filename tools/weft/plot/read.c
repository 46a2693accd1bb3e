/* Reading saved results, none of which is trusted. */
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/text.h"
#include "tools/weft/plot/plot.h"

#define MAX_MIB 64 /* This holds a matrix of 256 hosts and 8 rails. */
#define CURE "save the output of `weft perf`, `weft bench` or `weft tune` with --json"

static const char *const formats[PLOT_KINDS] = { "weft-perf", "weft-bench", "weft-tune",
						 "weft-matrix" };

void plot_reject(struct plot_run *run, const char *fmt, ...)
{
	char why[512];
	va_list args;

	va_start(args, fmt);
	vsnprintf(why, sizeof(why), fmt, args);
	va_end(args);
	if (!run->bad)
		cli_error(CLI_FAILED, "%s: %s", run->path,
			  weft_text_printable(why, sizeof(why), why));
	run->bad = true;
}

static void reject_member(struct plot_run *run, const char *key, json_object *value)
{
	plot_reject(run, "`%.40s` is %.40s, which Weft never writes; save the results again", key,
		    value ? json_object_to_json_string(value) : "missing");
}

json_object *plot_member(struct plot_run *run, json_object *object, const char *key, json_type type)
{
	json_object *member = json_object_object_get(object, key);

	if (json_object_is_type(member, type))
		return member;
	reject_member(run, key, member);
	return NULL;
}

size_t plot_length(struct plot_run *run, json_object *object, const char *key)
{
	json_object *array = plot_member(run, object, key, json_type_array);

	return array ? json_object_array_length(array) : 0;
}

json_object *plot_item(json_object *object, const char *key, size_t index)
{
	json_object *member = json_object_object_get(object, key);

	if (index == PLOT_WHOLE)
		return member;
	return json_object_is_type(member, json_type_array)
		       ? json_object_array_get_idx(member, index)
		       : NULL;
}

const char *plot_text(struct plot_run *run, json_object *object, const char *key)
{
	json_object *text = plot_member(run, object, key, json_type_string);

	return text ? json_object_get_string(text) : "";
}

double plot_number(struct plot_run *run, json_object *object, const char *key, size_t index,
		   double limit)
{
	json_object *item = plot_item(object, key, index);
	double number = json_object_get_double(item);

	if ((json_object_is_type(item, json_type_int) ||
	     json_object_is_type(item, json_type_double)) &&
	    (number == 0 || number > 1e-15) && number < limit)
		return number;
	reject_member(run, key, item);
	return 0;
}

static int line_of(const char *text, const char *at)
{
	int line = 1;

	for (; text < at; text++)
		if (*text == '\n')
			line++;
	return line;
}

static void parse(struct plot_run *run, const char *text, size_t len, json_tokener *tokener)
{
	const char *start = text + (strncmp(text, "\xef\xbb\xbf", 3) ? 0 : 3), *rest;
	enum json_tokener_error error;

	run->document = json_tokener_parse_ex(tokener, start, (int)(text + len - start));
	error = json_tokener_get_error(tokener);
	rest = start + json_tokener_get_parse_end(tokener);
	if (!strncmp(text, "\xff\xfe", 2) || !strncmp(text, "\xfe\xff", 2))
		plot_reject(run, "it is in UTF-16; save it as UTF-8");
	else if (start + strspn(start, " \t\r\n") == text + len)
		plot_reject(run, "it is empty; " CURE);
	else if (error == json_tokener_continue)
		plot_reject(run, "it is cut short at line %d; save or copy it again",
			    line_of(text, rest));
	else if (error)
		plot_reject(run, "line %d is not JSON (%s); " CURE, line_of(text, rest),
			    json_tokener_error_desc(error));
	else if (rest < text + len)
		plot_reject(run,
			    "there is more after the results, at line %d; keep one run to a file, "
			    "and standard error out of it",
			    line_of(text, rest));
}

static void identify(struct plot_run *run)
{
	const char *format =
		json_object_get_string(json_object_object_get(run->document, "format"));
	double version;

	while (format && run->kind < PLOT_KINDS && strcmp(format, formats[run->kind]) != 0)
		run->kind++;
	if (!format || run->kind == PLOT_KINDS) {
		plot_reject(run, "its format is %.40s, which cannot be drawn; " CURE,
			    format ? format : "not Weft's");
		return;
	}
	version = plot_number(run, run->document, "version", PLOT_WHOLE, 1e9);
	if (version != 1)
		plot_reject(run,
			    "it is version %g of %s, and this release reads version 1; draw it "
			    "with the release that wrote it",
			    version, format);
}

/* A pipe's length is known only after reading it, so a pipe gets the largest buffer. */
static void read_file(struct plot_run *run, FILE *file)
{
	const size_t max_len = MAX_MIB * WEFT_MIB;
	struct stat status;
	size_t len = !fstat(fileno(file), &status) && S_ISREG(status.st_mode)
			     ? (size_t)status.st_size
			     : max_len;
	char *text = len > max_len ? NULL : calloc(len + 2, 1);
	json_tokener *tokener = json_tokener_new();

	if (text)
		len = fread(text, 1, len + 1, file);
	if (len > max_len)
		plot_reject(run, "it is over %d MiB; measure fewer hosts or rails at a time",
			    MAX_MIB);
	else if (!text || !tokener || ferror(file))
		plot_reject(run, "%s", strerror(errno));
	else
		parse(run, text, len, tokener);
	if (tokener)
		json_tokener_free(tokener);
	free(text);
}

int plot_read(struct plot_run *run)
{
	FILE *file = fopen(run->path, "re");

	if (!file)
		return cli_error(CLI_FAILED, "cannot open %s: %s", run->path, strerror(errno));
	read_file(run, file);
	fclose(file);
	if (!run->bad)
		identify(run);
	return run->bad ? CLI_FAILED : CLI_OK;
}
