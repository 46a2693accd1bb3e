/* What the parsers of the options share. A function that returns an int returns an exit status. */
#ifndef WEFT_TOOLS_PERF_OPTIONS_H
#define WEFT_TOOLS_PERF_OPTIONS_H

#include "base/text.h"
#include "tools/weft/perf/perf.h"

/* The options that have no letter. */
enum perf_long_option {
	OPTION_LISTEN = 256,
	OPTION_MATRIX,
	OPTION_CROSS,
	OPTION_WAIT,
	OPTION_YIELD,
	OPTION_JSON,
	OPTION_TIME, /* It differs from -T, which perftest has for something else. */
	/* marks.c */
	OPTION_MIN_BANDWIDTH,
	OPTION_MAX_LATENCY,
	OPTION_TOLERANCE,
	OPTION_BASELINE,
	/* perftest.c */
	OPTION_TCLASS,
	OPTION_PKEY,
	OPTION_RETRIES,
	OPTION_BIDIRECTIONAL,
	OPTION_REVERSED,
	OPTION_GPU,
	OPTION_DMABUF,
	OPTION_GBITS,
};

static inline int perf_parse_count(const char *what, char *value, long long min, long long max,
				   uint32_t *out)
{
	long long number;

	if (!weft_text_int(weft_text_trim(value), &number) || number < min || number > max)
		return cli_error(CLI_USAGE, "%s takes %lld to %lld, not '%s'", what, min, max,
				 value);
	*out = (uint32_t)number;
	return CLI_OK;
}

/* marks.c */
int perf_parse_mark(int option, char *value, struct perf_marks *marks);

/* perftest.c: parse an option that only perftest has. */
int perftest_parse_option(int option, char *value, struct perf_options *options);
/* Print the hint, if there is one, for a letter or with 0 for a long option's name. */
void perftest_hint(int letter, const char *name);

#endif
