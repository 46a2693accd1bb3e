/* A measurement is a series of trials, which the client asks for and the server runs with it. */
#include <stdlib.h>

#include "base/clock.h"
#include "tools/weft/perf/perf.h"

static bool run_trial(struct perf_link *link, struct perf_result *result, uint64_t *samples)
{
	if (result->trial.test >= PERF_PUT)
		return perf_one_sided_run(link, &result->trial, &result->outcome, samples);
	return perf_trial_run(link, &result->trial, &result->outcome, samples);
}

static bool run_at_both_ends(struct perf_link *link, struct perf_result *result, uint64_t *samples)
{
	struct perf_outcome *own = &result->outcome, peer;

	if (!perf_link_send(link, &result->trial, sizeof(result->trial)) ||
	    !run_trial(link, result, samples) || !perf_link_recv(link, &peer, sizeof(peer)))
		return false;
	own->elapsed_ns = WEFT_MAX(own->elapsed_ns, WEFT_MAX(peer.elapsed_ns, 1));
	own->cpu_ns += peer.cpu_ns;
	perf_path_sanitize(&peer.path);
	result->paths[PERF_CLIENT] = own->path;
	result->paths[PERF_SERVER] = peer.path;
	if (!own->wrong && !peer.wrong)
		return true;
	cli_error(CLI_FAILED,
		  "wrong data in the %s test at %zu bytes: %zu checks failed here, %zu at %s",
		  perf_tests[result->trial.test].name, (size_t)result->trial.size,
		  (size_t)own->wrong, (size_t)peer.wrong, link->peer.host);
	return false;
}

/* Empty messages add nothing to the lanes' counts, so messages of one byte show their path. */
static bool probe_path(struct perf_link *link, struct perf_result *result)
{
	struct perf_result probe = { .trial = result->trial };

	probe.trial.size = 1;
	probe.trial.count = probe.trial.window;
	if (!run_at_both_ends(link, &probe, NULL))
		return false;
	for (int end = 0; end < PERF_ENDS; end++) {
		struct perf_path *path = &result->paths[end];

		*path = probe.paths[end];
		for (uint64_t i = 0; i < path->count; i++)
			path->rails[i].bytes[PERF_SENT] = path->rails[i].bytes[PERF_RECEIVED] = 0;
	}
	return true;
}

int perf_measure_off_device(const struct perf_link *link, const struct perf_result *result)
{
	for (int end = 0; end < PERF_ENDS; end++)
		if (link->named[end] && perf_path_detour(&result->paths[end]))
			return end;
	return -1;
}

/* A message of a ping-pong takes half of the round trip, and a get all of it. */
static double latency_us(const uint64_t *sorted, const struct perf_trial *trial, double quantile)
{
	return (double)sorted[(size_t)(quantile * (double)(trial->count - 1))] /
	       perf_tests[trial->test].ways / (double)WEFT_USEC;
}

/* Short trials come first. They warm the connections up, and find the count that fills the time. */
bool perf_measure(struct perf_link *link, double seconds, struct perf_result *result)
{
	static uint64_t *samples; /* It is kept, since page faults would spoil the next tail. */
	struct perf_trial *trial = &result->trial;
	bool latency = perf_tests[trial->test].latency, last = false;
	const uint64_t fixed = trial->count;
	double wanted = seconds * (double)WEFT_SEC, count = trial->window;

	if (!samples)
		samples = malloc(PERF_MAX_SAMPLES * sizeof(*samples));
	if (!samples)
		return cli_fail("cannot allocate memory for the times of round trips");
	for (;;) {
		double share;

		trial->count = (uint64_t)(latency ? WEFT_MIN(count, PERF_MAX_SAMPLES) : count);
		if (!run_at_both_ends(link, result, latency ? samples : NULL))
			return false;
		if (perf_measure_off_device(link, result) >= 0)
			return true;
		if (last)
			break;
		if (fixed) {
			count = (double)fixed;
			last = true;
			continue;
		}
		share = (double)result->outcome.elapsed_ns / wanted;
		/* Scale up to the whole time once a trial takes a tenth of it, or was capped. */
		last = share > 0.1 || (double)trial->count + 1 < count;
		count = WEFT_MAX(count * (last ? 1 / share : 6), trial->window);
	}
	if (latency) {
		qsort(samples, trial->count, sizeof(*samples), weft_compare_u64);
		result->min_us = latency_us(samples, trial, 0);
		result->p50_us = latency_us(samples, trial, 0.5);
		result->p99_us = latency_us(samples, trial, 0.99);
		result->p999_us = latency_us(samples, trial, 0.999);
		result->max_us = latency_us(samples, trial, 1);
	}
	return trial->size || trial->test >= PERF_PUT || probe_path(link, result);
}

bool perf_measure_end(struct perf_link *link)
{
	return perf_link_send(link, &(struct perf_trial){ .test = PERF_TESTS },
			      sizeof(struct perf_trial));
}

static bool is_within_limits(const struct perf_link *link, const struct perf_trial *trial)
{
	return trial->test < PERF_TESTS && trial->window && trial->window <= PERF_MAX_WINDOW &&
	       trial->size <= PERF_MAX_SIZE && trial->size * trial->window <= PERF_MAX_BUFFER &&
	       !perf_why_not(trial->test, trial->size, link->memory);
}

bool perf_measure_serve(struct perf_link *link)
{
	struct perf_result result = { 0 };

	while (perf_link_recv(link, &result.trial, sizeof(result.trial))) {
		if (result.trial.test == PERF_TESTS)
			return true;
		if (!is_within_limits(link, &result.trial))
			return cli_fail("%s asked for a trial past the limits", link->peer.host);
		if (!run_trial(link, &result, NULL) ||
		    !perf_link_send(link, &result.outcome, sizeof(result.outcome)))
			break;
	}
	return false;
}
