/* Reading the results that a command has saved with --json, none of which is trusted. */
#ifndef WEFT_TOOLS_RESULTS_H
#define WEFT_TOOLS_RESULTS_H

#include "tools/weft/cli.h"

enum results_kind {
	RESULTS_PERF,
	RESULTS_BENCH,
	RESULTS_TUNE,
	RESULTS_MATRIX,
	RESULTS_KINDS,
};

struct results_file {
	const char *path;
	const char *label; /* its name for people; the reader does not use it */
	enum results_kind kind;
	json_object *document;
	bool bad; /* a fault in the file has been reported */
};

/*
 * Fill in the file's kind and document, and return an exit status. The caller frees the document,
 * even after a failure.
 */
int results_read(struct results_file *file);
/* Mark the file as bad, and print why unless it was bad already. */
WEFT_PRINTF(2, 3) void results_reject(struct results_file *file, const char *fmt, ...);

/*
 * The accessors that take a file reject it if the member is missing or of the wrong type, and then
 * return an empty value. An index selects an element of the member; RESULTS_WHOLE selects the
 * member itself.
 */
#define RESULTS_WHOLE SIZE_MAX
json_object *results_member(struct results_file *file, json_object *object, const char *key,
			    json_type type);
size_t results_length(struct results_file *file, json_object *object, const char *key);
json_object *results_item(json_object *object, const char *key, size_t index);
const char *results_text(struct results_file *file, json_object *object, const char *key);
/* The number must be at least 0 and below limit. */
double results_number(struct results_file *file, json_object *object, const char *key, size_t index,
		      double limit);
/* Returns the `name` of an element of one of the document's lists, such as a matrix's `hosts`. */
const char *results_name(struct results_file *file, const char *list, size_t index);

#endif
