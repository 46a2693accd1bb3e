/* Deciding which devices form one rail, and which pairs share a round. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "tools/weft/perf/matrix/matrix.h"

/*
 * Returns the host whose devices name the rails. A host with a one-sided transport beats one with
 * only TCP, and then the host with the most devices wins.
 */
static const struct matrix_hello *best_equipped(const struct matrix *matrix)
{
	const struct matrix_hello *best = &matrix->hosts->hello;

	for (int i = 1; i < matrix->host_count; i++) {
		const struct matrix_hello *hello = &matrix->hosts[i].hello;
		bool one_sided = hello->devices->transport & ~WEFT_TCP;
		bool best_one_sided = best->devices->transport & ~WEFT_TCP;

		if ((one_sided && !best_one_sided) ||
		    (one_sided == best_one_sided && hello->device_count > best->device_count))
			best = hello;
	}
	return best;
}

/*
 * Devices are matched by name first, so that a port which is down does not shift the others.
 * Devices whose names match no rail then fill the free rails in order.
 */
static void match_devices(const struct matrix *matrix, struct matrix_host *host)
{
	const struct matrix_hello *hello = &host->hello;
	bool matched[MATRIX_RAILS] = { 0 };
	uint32_t next = 0;

	for (int rail = 0; rail < matrix->rail_count; rail++) {
		for (uint32_t i = 0; i < hello->device_count; i++) {
			if (!strcmp(hello->devices[i].name, matrix->rails[rail].name)) {
				host->rails[rail] = &hello->devices[i];
				matched[i] = true;
			}
		}
	}
	for (int rail = 0; rail < matrix->rail_count; rail++) {
		while (next < hello->device_count && matched[next])
			next++;
		if (!host->rails[rail] && next < hello->device_count)
			host->rails[rail] = &hello->devices[next++];
	}
}

/*
 * A device that fewer than half of the hosts have is an extra, and the other hosts do not lack it.
 */
static bool is_wanted(const struct matrix *matrix, int rail)
{
	const char *wanted = matrix->options->device;
	char number[16];
	int present = 0;

	snprintf(number, sizeof(number), "%d", rail);
	if (wanted)
		return !strcasecmp(wanted, matrix->rails[rail].name) || !strcmp(wanted, number);
	for (int i = 0; i < matrix->host_count; i++)
		if (matrix->hosts[i].rails[rail])
			present++;
	return 2 * present >= matrix->host_count;
}

static void keep_rail(struct matrix *matrix, int rail, int index)
{
	struct matrix_device *kept = &matrix->rails[index];

	*kept = matrix->rails[rail];
	for (int i = 0; i < matrix->host_count; i++) {
		const struct matrix_device *device = matrix->hosts[i].rails[rail];

		matrix->hosts[i].rails[index] = device;
		/* A speed that a driver has reported counts for more than a guess. */
		if (!device || device->transport != kept->transport || device->attainable_mbps <= 0)
			continue;
		kept->mbps = WEFT_MAX(kept->attainable_mbps > 0 ? kept->mbps : 0, device->mbps);
		kept->attainable_mbps = WEFT_MAX(kept->attainable_mbps, device->attainable_mbps);
	}
}

/* On failure this reports why, and leaves rail_count at 0. */
static void choose_rails(struct matrix *matrix)
{
	const struct matrix_hello *best = best_equipped(matrix);
	char names[512] = "";
	int kept = 0;

	matrix->rail_count = (int)best->device_count;
	memcpy(matrix->rails, best->devices, sizeof(matrix->rails));
	for (int i = 0; i < matrix->host_count; i++)
		match_devices(matrix, &matrix->hosts[i]);
	for (int rail = 0; rail < matrix->rail_count; rail++) {
		weft_text_append(names, sizeof(names), " %s", matrix->rails[rail].name);
		if (is_wanted(matrix, rail))
			keep_rail(matrix, rail, kept++);
	}
	matrix->rail_count = kept;
	if (!kept && matrix->options->device && *names)
		cli_error(CLI_FAILED, "there is no rail '%s'; there are:%s",
			  matrix->options->device, names);
	else if (!kept)
		cli_error(CLI_FAILED, "most hosts have no device; `weft info` there says why");
}

/* Returns the largest odd number that is not above the number of hosts. */
static int circle_size(const struct matrix *matrix)
{
	return matrix->host_count % 2 ? matrix->host_count : matrix->host_count - 1;
}

/*
 * Add one round of a round-robin tournament. An odd number of hosts sit in a circle. The host
 * numbered `rotation` defines a line through the circle, and the other hosts pair up across that
 * line. If the number of hosts is even, the last host is outside the circle, and pairs with the
 * host on the line.
 */
static void add_round(struct matrix *matrix, int rotation, int rail, int peer_rail)
{
	int circle = circle_size(matrix);

	for (int step = circle < matrix->host_count ? 0 : 1; step <= circle / 2; step++) {
		int a = (rotation + step) % circle,
		    b = step ? (rotation + circle - step) % circle : circle;

		matrix->pairs[matrix->pair_count++] = (struct matrix_pair){
			.hosts = { WEFT_MIN(a, b), WEFT_MAX(a, b) },
			.rails = { rail, peer_rail },
			.round = matrix->round_count,
		};
	}
	matrix->round_count++;
}

int matrix_plan(struct matrix *matrix)
{
	size_t hosts = (size_t)matrix->host_count, count;
	int rails, offsets;

	choose_rails(matrix);
	rails = matrix->rail_count;
	offsets = matrix->options->cross ? rails : 1;
	count = hosts * (hosts - 1) / 2 * (size_t)(rails * offsets);
	if (!count)
		return CLI_FAILED;
	matrix->pairs = calloc(count, sizeof(*matrix->pairs));
	if (!matrix->pairs)
		return cli_error(CLI_FAILED, "%s", strerror(ENOMEM));
	for (int rotation = 0; rotation < circle_size(matrix); rotation++)
		for (int i = 0; i < rails * offsets; i++)
			add_round(matrix, rotation, i % rails, (i + i / rails) % rails);
	return CLI_OK;
}
