#include "tools/weft/results.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/text.h"

#define MAX_MIB 64 /* This holds a matrix of 256 hosts and 8 rails. */
#define CURE "save the output of `weft perf`, `weft bench` or `weft tune` with --json"

static const char *const formats[RESULTS_KINDS] = { "weft-perf", "weft-bench", "weft-tune",
						    "weft-matrix" };

void results_reject(struct results_file *file, const char *fmt, ...)
{
	char why[512];
	va_list args;

	va_start(args, fmt);
	vsnprintf(why, sizeof(why), fmt, args);
	va_end(args);
	if (!file->bad)
		cli_error(CLI_FAILED, "%s: %s", file->path,
			  weft_text_printable(why, sizeof(why), why));
	file->bad = true;
}

static void reject_member(struct results_file *file, const char *key, json_object *value)
{
	results_reject(file, "`%.40s` is %.40s, which Weft never writes; save the results again",
		       key, value ? json_object_to_json_string(value) : "missing");
}

json_object *results_member(struct results_file *file, json_object *object, const char *key,
			    json_type type)
{
	json_object *member = json_object_object_get(object, key);

	if (json_object_is_type(member, type))
		return member;
	reject_member(file, key, member);
	return NULL;
}

size_t results_length(struct results_file *file, json_object *object, const char *key)
{
	json_object *array = results_member(file, object, key, json_type_array);

	return array ? json_object_array_length(array) : 0;
}

json_object *results_item(json_object *object, const char *key, size_t index)
{
	json_object *member = json_object_object_get(object, key);

	if (index == RESULTS_WHOLE)
		return member;
	return json_object_is_type(member, json_type_array)
		       ? json_object_array_get_idx(member, index)
		       : NULL;
}

const char *results_text(struct results_file *file, json_object *object, const char *key)
{
	json_object *text = results_member(file, object, key, json_type_string);

	return text ? json_object_get_string(text) : "";
}

double results_number(struct results_file *file, json_object *object, const char *key, size_t index,
		      double limit)
{
	json_object *item = results_item(object, key, index);
	double number = json_object_get_double(item);

	if ((json_object_is_type(item, json_type_int) ||
	     json_object_is_type(item, json_type_double)) &&
	    (number == 0 || number > 1e-15) && number < limit)
		return number;
	reject_member(file, key, item);
	return 0;
}

const char *results_name(struct results_file *file, const char *list, size_t index)
{
	return results_text(file, results_item(file->document, list, index), "name");
}

static int line_of(const char *text, const char *at)
{
	int line = 1;

	for (; text < at; text++)
		if (*text == '\n')
			line++;
	return line;
}

static void parse(struct results_file *file, const char *text, size_t len, json_tokener *tokener)
{
	const char *start = text + (strncmp(text, "\xef\xbb\xbf", 3) ? 0 : 3), *rest;
	enum json_tokener_error error;

	file->document = json_tokener_parse_ex(tokener, start, (int)(text + len - start));
	error = json_tokener_get_error(tokener);
	rest = start + json_tokener_get_parse_end(tokener);
	if (!strncmp(text, "\xff\xfe", 2) || !strncmp(text, "\xfe\xff", 2))
		results_reject(file, "it is in UTF-16; save it as UTF-8");
	else if (start + strspn(start, " \t\r\n") == text + len)
		results_reject(file, "it is empty; " CURE);
	else if (error == json_tokener_continue)
		results_reject(file, "it is cut short at line %d; save or copy it again",
			       line_of(text, rest));
	else if (error)
		results_reject(file, "line %d is not JSON (%s); " CURE, line_of(text, rest),
			       json_tokener_error_desc(error));
	else if (rest < text + len)
		results_reject(
			file,
			"there is more after the results, at line %d; keep one run to a file, "
			"and standard error out of it",
			line_of(text, rest));
}

static void identify(struct results_file *file)
{
	const char *format =
		json_object_get_string(json_object_object_get(file->document, "format"));
	double version;

	while (format && file->kind < RESULTS_KINDS && strcmp(format, formats[file->kind]) != 0)
		file->kind++;
	if (!format || file->kind == RESULTS_KINDS) {
		results_reject(file, "its format is %.40s, which holds no measurements; " CURE,
			       format ? format : "not Weft's");
		return;
	}
	version = results_number(file, file->document, "version", RESULTS_WHOLE, 1e9);
	if (version != 1)
		results_reject(file,
			       "it is version %g of %s, and this release reads version 1; use it "
			       "with the release that wrote it",
			       version, format);
}

/* A pipe's length is known only after reading it, so a pipe gets the largest buffer. */
static void read_stream(struct results_file *file, FILE *stream)
{
	const size_t max_len = MAX_MIB * WEFT_MIB;
	struct stat status;
	size_t len = !fstat(fileno(stream), &status) && S_ISREG(status.st_mode)
			     ? (size_t)status.st_size
			     : max_len;
	char *text = len > max_len ? NULL : calloc(len + 2, 1);
	json_tokener *tokener = json_tokener_new();

	if (text)
		len = fread(text, 1, len + 1, stream);
	if (len > max_len)
		results_reject(file, "it is over %d MiB; measure fewer hosts or rails at a time",
			       MAX_MIB);
	else if (!text || !tokener || ferror(stream))
		results_reject(file, "%s", strerror(errno));
	else
		parse(file, text, len, tokener);
	if (tokener)
		json_tokener_free(tokener);
	free(text);
}

int results_read(struct results_file *file)
{
	FILE *stream = fopen(file->path, "re");

	if (!stream)
		return cli_error(CLI_FAILED, "cannot open %s: %s", file->path, strerror(errno));
	read_stream(file, stream);
	fclose(stream);
	if (!file->bad)
		identify(file);
	return file->bad ? CLI_FAILED : CLI_OK;
}
