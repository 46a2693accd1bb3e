/* The options that give the matrix its pass marks. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "tools/weft/perf/options.h"

#define MAX_NUMBER 1e9

struct mark_unit {
	const char *name; /* NULL ends a list */
	double factor;
	bool exact; /* Only the case of its letters tells bits from bytes. */
};

static const struct mark_unit percent[] = { { "%", 0.01, false }, { 0 } };
static const struct mark_unit rates[] = {
	{ "GB/s", 1, true },
	{ "MB/s", 1e-3, true },
	{ "Gb/s", 0.125, true },
	{ "Mb/s", 0.125e-3, true },
	{ "Gbit/s", 0.125, false },
	{ "Mbit/s", 0.125e-3, false },
	{ "Gbit", 0.125, false },
	{ "Mbit", 0.125e-3, false },
	{ "Gbps", 0.125, true },
	{ "Mbps", 0.125e-3, true },
	{ 0 },
};
static const struct mark_unit times[] = {
	{ "", 1, false },
	{ "us", 1, false },
	{ "\u00b5s", 1, false },
	{ "\u03bcs", 1, false },
	{ "ms", 1e3, false },
	{ "ns", 1e-3, false },
	{ 0 },
};

/* Parse a number of at least 0 that is followed by one of the units. */
static bool parse_amount(char *text, const struct mark_unit *units, double *out)
{
	char *rest;
	double number = strtod(text, &rest);

	if (rest == text || !(number >= 0 && number < MAX_NUMBER))
		return false;
	rest = weft_text_trim(rest);
	for (; units->name; units++) {
		if (!(units->exact ? strcmp : strcasecmp)(rest, units->name)) {
			*out = number * units->factor;
			return true;
		}
	}
	return false;
}

static int parse_bandwidth(char *value, struct perf_marks *marks)
{
	marks->bandwidth_given = true;
	marks->min_share = marks->min_gbyte_per_s = 0;
	if (!strcmp(weft_text_trim(value), "0") ||
	    (parse_amount(value, percent, &marks->min_share) && marks->min_share <= 1) ||
	    parse_amount(value, rates, &marks->min_gbyte_per_s))
		return CLI_OK;
	return cli_error(CLI_USAGE,
			 "--min-bandwidth takes a share of the line rate such as 90%%, a rate such "
			 "as 22GB/s or 180Gbit/s, or 0 for no mark; not '%s'",
			 value);
}

int perf_parse_mark(int option, char *value, struct perf_marks *marks)
{
	marks->given = true;
	switch (option) {
	case OPTION_MIN_BANDWIDTH:
		return parse_bandwidth(value, marks);
	case OPTION_MAX_LATENCY:
		if (parse_amount(value, times, &marks->max_us) && marks->max_us > 0)
			return CLI_OK;
		return cli_error(CLI_USAGE, "--max-latency takes a time such as 5us, not '%s'",
				 value);
	case OPTION_TOLERANCE:
		if (parse_amount(value, percent, &marks->tolerance) && marks->tolerance <= 1)
			return CLI_OK;
		return cli_error(CLI_USAGE, "--tolerance takes 0%% to 100%%, with the %%; not '%s'",
				 value);
	default:
		marks->baseline = value;
		return CLI_OK;
	}
}
