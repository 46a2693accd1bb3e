/* What `weft bench` prints: nccl-tests' columns and closing lines, or JSON. Only rank 0 reports. */
#ifndef WEFT_TOOLS_BENCH_REPORT_H
#define WEFT_TOOLS_BENCH_REPORT_H

#include "tools/weft/bench/bench.h"

struct bench_report {
	json_object *document; /* NULL for text */
	int ranks;
	double bus_rate_sum; /* in GB/s, over all timings */
	size_t timings;
};

void bench_report_start(struct bench_report *report, const struct bench_options *options,
			const struct weft_graph *graph);
/* `options` has the row's own type, operator and root. */
void bench_report_row(struct bench_report *report, const struct bench_options *options,
		      size_t cycle, const struct bench_row *row);
/* A sweep that was cut short gets no closing lines, so that no script takes it for a result. */
void bench_report_end(struct bench_report *report, bool complete, uint64_t wrong);

#endif
