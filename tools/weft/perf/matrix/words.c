/* The words that the tables and the JSON share. */
#include <stdio.h>

#include "base/text.h"
#include "tools/weft/perf/matrix/matrix.h"

const char *const matrix_state_names[MATRIX_STATES] = {
	"ok",  "high_latency", "warned",    "slow",   "detour",
	"tcp", "unreachable",  "no_device", "failed",
};

static const char *const phrases[MATRIX_REFERENCES] = { "is usual", "is the baseline",
							"is the pass mark" };

const char *matrix_transport_name(const struct matrix_device *rail)
{
	if (rail->transport == WEFT_IB)
		return "ib";
	return rail->transport == WEFT_DPDK ? "dpdk" : "tcp";
}

static const char *host_name(const struct matrix *matrix, const struct matrix_pair *pair, int end)
{
	return matrix->hosts[pair->hosts[end]].hello.host;
}

static const char *device_name(const struct matrix *matrix, const struct matrix_pair *pair, int end)
{
	const struct matrix_device *device =
		matrix->hosts[pair->hosts[end]].rails[pair->rails[end]];

	return device ? device->name : matrix->rails[pair->rails[end]].name;
}

static void name_culprit(const struct matrix *matrix, const struct matrix_outlier *outlier,
			 char *line)
{
	const struct matrix_pair *pair = outlier->pair;
	const char *host = host_name(matrix, pair, outlier->end),
		   *peer = host_name(matrix, pair, !outlier->end);
	const char *device = device_name(matrix, pair, outlier->end);
	bool crosses = pair->rails[0] != pair->rails[1];

	if (outlier->scope == MATRIX_RAIL)
		weft_text_append(line, MATRIX_LINE_BYTES, "rail %s%s%s, between all hosts",
				 matrix->rails[pair->rails[0]].name, crosses ? " to " : "",
				 crosses ? matrix->rails[pair->rails[1]].name : "");
	else if (outlier->scope == MATRIX_HOST)
		weft_text_append(line, MATRIX_LINE_BYTES, "host %s, with every peer", host);
	else if (outlier->scope == MATRIX_NIC)
		weft_text_append(line, MATRIX_LINE_BYTES, "NIC %s of %s, with every peer", device,
				 host);
	else if (outlier->scope == MATRIX_HOST_PAIR)
		weft_text_append(line, MATRIX_LINE_BYTES, "hosts %s and %s, on every rail", host,
				 peer);
	else
		weft_text_append(line, MATRIX_LINE_BYTES, "link between %s %s and %s %s", host,
				 device, peer, device_name(matrix, pair, 1));
}

static void describe_bandwidth(const struct matrix *matrix, const struct matrix_outlier *outlier,
			       char *line)
{
	enum matrix_reference reference = outlier->fault.reference;
	const struct matrix_pair *pair = outlier->pair;
	int way = matrix_slower_way(pair, reference);
	double rate = pair->figures.gbyte_per_s[way];
	double line_rate = WEFT_MIN(matrix_line_rate(&matrix->rails[pair->rails[0]]),
				    matrix_line_rate(&matrix->rails[pair->rails[1]]));

	weft_text_append(line, MATRIX_LINE_BYTES, ": %.3g GB/s", rate);
	if (line_rate)
		weft_text_append(line, MATRIX_LINE_BYTES, " (%.0f%% of the line rate)",
				 100 * rate / line_rate);
	weft_text_append(line, MATRIX_LINE_BYTES, " from %s to %s, where %.3g %s",
			 host_name(matrix, pair, way), host_name(matrix, pair, !way),
			 pair->references[reference].gbyte_per_s[way], phrases[reference]);
}

const char *matrix_describe(const struct matrix *matrix, const struct matrix_outlier *outlier,
			    char line[MATRIX_LINE_BYTES])
{
	const struct matrix_pair *pair = outlier->pair;
	struct matrix_fault fault = outlier->fault;

	snprintf(line, MATRIX_LINE_BYTES, "%s: ", matrix_state_names[fault.state]);
	name_culprit(matrix, outlier, line);
	if (fault.state == MATRIX_SLOW)
		describe_bandwidth(matrix, outlier, line);
	else if (fault.state == MATRIX_HIGH_LATENCY)
		weft_text_append(
			line, MATRIX_LINE_BYTES, ": %.1f us between %s and %s, where %.1f %s",
			pair->figures.one_way_us, host_name(matrix, pair, 0),
			host_name(matrix, pair, 1), pair->references[fault.reference].one_way_us,
			phrases[fault.reference]);
	else if (pair->why)
		weft_text_append(line, MATRIX_LINE_BYTES, ": %s", pair->why);
	return line;
}
