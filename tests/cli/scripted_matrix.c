/*
 * `weft perf --matrix` with workers that measure nothing, so that a test can choose the figures.
 * TEST_FIGURES_<device> is "GB/s microseconds [warning]". A pair gets each end's rate as the one
 * from that end, and the higher of their latencies.
 *
 *   test-scripted-matrix perf --matrix [options]
 */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "tools/weft/perf/matrix/matrix.h"

static struct matrix_figures parse(const char *text, char **warning)
{
	double rate = strtod(text, warning);

	return (struct matrix_figures){ strtod(*warning, warning), { rate, rate } };
}

void matrix_work(int control, const struct matrix_order *order, const struct perf_plugin *plugin,
		 struct matrix_outcome *outcome)
{
	struct perf_end own = { 0 }, peer;
	struct matrix_figures back;
	char name[128], *warning;

	(void)plugin;
	snprintf(name, sizeof(name), "TEST_FIGURES_%s", order->device);
	weft_text_copy(own.handle, sizeof(own.handle), getenv(name));
	if (control_write(control, &own, sizeof(own)) || control_read(control, &peer, sizeof(peer)))
		abort();
	back = parse(peer.handle, &warning);
	outcome->figures = parse(own.handle, &warning);
	outcome->figures.gbyte_per_s[1] = back.gbyte_per_s[1];
	outcome->figures.one_way_us = WEFT_MAX(outcome->figures.one_way_us, back.one_way_us);
	weft_text_copy(outcome->why, sizeof(outcome->why), warning);
	outcome->state = MATRIX_OK;
	close(control);
}

int main(int argc, char **argv)
{
	return cli_perf(argc - 1, argv + 1);
}
