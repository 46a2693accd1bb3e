/* What the subcommands of `weft` share. */
#ifndef WEFT_TOOLS_CLI_H
#define WEFT_TOOLS_CLI_H

#include <getopt.h>
#include <json.h>
#include <stdbool.h>
#include <stdio.h>

#include "base/util.h"

enum cli_status {
	CLI_OK,
	CLI_FAILED,
	CLI_USAGE,
};

/* A subcommand takes its own name as argv[0], and returns an exit status. */
int cli_bench(int argc, char **argv);
int cli_doctor(int argc, char **argv);
int cli_env(int argc, char **argv);
int cli_info(int argc, char **argv);
int cli_perf(int argc, char **argv);
int cli_plan(int argc, char **argv);
int cli_plot(int argc, char **argv);
int cli_replay(int argc, char **argv);
int cli_run(int argc, char **argv);
int cli_topo(int argc, char **argv);
int cli_tune(int argc, char **argv);
/* The subcommands that read traces are in trace/. */
int cli_stats(int argc, char **argv);
int cli_top(int argc, char **argv);
int cli_why(int argc, char **argv);

/* The release and the commit, such as 0.2.0+412.g9692b53. */
extern const char cli_version[];
void cli_print_version(void);

/* This counts the problems that were found in NCCL's configuration files. */
extern int cli_file_problems;

/* Print one line to standard error, and return status. */
WEFT_PRINTF(2, 3) int cli_error(enum cli_status status, const char *fmt, ...);
/* Print one line to standard error, and return false. */
WEFT_PRINTF(1, 2) bool cli_fail(const char *fmt, ...);
void cli_warn(const char *problem);
/* If this is set, it receives the lines that would go to standard error. */
extern void (*cli_divert)(const char *line);

/* Report an option that getopt_long() refused, or the extra argument. Returns CLI_USAGE. */
int cli_bad_usage(const char *command, const char *extra);

/* Parse a size of at most max. 4096, 4K, 4kb and 4 KiB all mean the same. The text is modified. */
bool cli_parse_size(char *text, size_t max, size_t *size);

/* Returns the ending of a noun's plural, or "" for a count of 1. */
static inline const char *cli_plural(long long count)
{
	return count == 1 ? "" : "s";
}

struct cli_size_text {
	char text[24];
};

/* Format a size in the largest unit that is exact, such as 4 KiB. */
struct cli_size_text cli_format_size(uint64_t size);

struct cli_time_text {
	char text[32];
};

/* Format a Unix time in UTC, such as 2027-01-02T11:35:02Z. */
struct cli_time_text cli_format_time(int64_t seconds);

/* Sort numbers in rising order. With a count of 0, values may be NULL. */
void cli_sort_reals(double *values, size_t count);

/* Parse a size or a count from min to max. This reports its failure, and returns an exit status. */
int cli_number(const char *text, size_t min, size_t max, size_t *out);
/* Find text among names. This reports its failure, and returns an exit status. */
int cli_choose(const char *text, const char *const *names, int count, int *out);

/* Returns a new document that starts with its format's name and version. */
json_object *cli_json_document(const char *format, int version);
/* Add the member `date`, which is the present time in UTC. */
void cli_json_date(json_object *document);
/*
 * Add a member to an object or, if key is NULL, an element to an array. Bytes of text that are not
 * UTF-8 become U+FFFD, and a NULL text becomes null.
 */
void cli_json_text(json_object *object, const char *key, const char *text);
void cli_json_int(json_object *object, const char *key, int64_t value);
void cli_json_bool(json_object *object, const char *key, bool value);
void cli_json_real(json_object *object, const char *key, double value);
/* Add an empty array or object as a child, and return it. */
json_object *cli_json_array(json_object *object, const char *key);
json_object *cli_json_object(json_object *object, const char *key);
json_object *cli_json_append(json_object *array);
/* Write the document, and free it. cli_json_print() writes to standard output. */
void cli_json_write(json_object *document, FILE *out);
void cli_json_print(json_object *document);

#endif
