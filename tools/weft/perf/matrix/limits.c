/* The fixed pass marks: those that the user gives, and the defaults that follow from line rates. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "tools/weft/perf/matrix/matrix.h"

/* Healthy RDMA ports reach about 80% to 97% of their line rate, and one at half speed 50%. */
#define RDMA_SHARE 0.7
/* A core limits the other transports long before a fast port does, so their mark is a floor. */
#define CPU_BOUND_SHARE 0.1
#define CPU_BOUND_MAX_MBPS 5000
/* Less than this measures the rate of messages, or the round trip, and not the link. */
#define SATURATING_SIZE (64 * WEFT_KIB)
#define SATURATING_IN_FLIGHT (4 * WEFT_MIB)
/* The share of a PCIe link's signalling rate that is left for payload. */
#define PCIE_EFFICIENCY 0.85
#define MBPS_PER_GBYTE 8000.0

static double read_number(const char *folder, const char *name)
{
	char text[64];

	return weft_text_read(text, sizeof(text), "%s/%s", folder, name) ? strtod(text, NULL) : 0;
}

/*
 * This takes what the card and the bridges above it are built for, so a link that has trained lower
 * is no excuse. A hypervisor's bridges may report any speed, so half of the port's rate is the
 * least.
 */
int matrix_attainable_mbps(const struct weft_rail *rail)
{
	char folder[PATH_MAX], *slash;
	double mbps = rail->mbps;

	weft_text_copy(folder, sizeof(folder), rail->pci_path ? rail->pci_path : "");
	while ((slash = strrchr(folder, '/'))) {
		double link = read_number(folder, "max_link_width") *
			      read_number(folder, "max_link_speed") * 1000 * PCIE_EFFICIENCY;

		if (link > 0)
			mbps = WEFT_MIN(mbps, link);
		*slash = '\0';
	}
	return (int)WEFT_MAX(mbps, rail->mbps / 2.0);
}

double matrix_line_rate(const struct matrix_device *rail)
{
	return rail->attainable_mbps > 0 ? rail->mbps / MBPS_PER_GBYTE : 0;
}

bool matrix_can_saturate(const struct perf_options *options)
{
	return options->sizes[0] >= SATURATING_SIZE &&
	       options->sizes[0] * options->window >= SATURATING_IN_FLIGHT;
}

double matrix_min_rate(const struct perf_options *options, const struct matrix_device *rail)
{
	const struct perf_marks *marks = &options->marks;

	if (marks->bandwidth_given)
		return WEFT_MAX(marks->min_gbyte_per_s, marks->min_share * matrix_line_rate(rail));
	if (!matrix_can_saturate(options) || !matrix_line_rate(rail))
		return 0;
	if (rail->transport == WEFT_IB)
		return RDMA_SHARE * rail->attainable_mbps / MBPS_PER_GBYTE;
	return WEFT_MIN(CPU_BOUND_SHARE * rail->mbps, CPU_BOUND_MAX_MBPS) / MBPS_PER_GBYTE;
}

int matrix_set_limits(struct matrix *matrix)
{
	const struct perf_options *options = matrix->options;

	for (int rail = 0; options->marks.min_share && rail < matrix->rail_count; rail++)
		if (!matrix_line_rate(&matrix->rails[rail]))
			return cli_error(CLI_FAILED,
					 "the driver of %s does not say its line rate, so give "
					 "--min-bandwidth a rate such as 20Gbit/s",
					 matrix->rails[rail].name);
	for (size_t i = 0; i < matrix->pair_count; i++) {
		struct matrix_pair *pair = &matrix->pairs[i];
		double rate = WEFT_MIN(matrix_min_rate(options, &matrix->rails[pair->rails[0]]),
				       matrix_min_rate(options, &matrix->rails[pair->rails[1]]));

		pair->references[MATRIX_LIMIT] =
			(struct matrix_figures){ options->marks.max_us, { rate, rate } };
	}
	return CLI_OK;
}
