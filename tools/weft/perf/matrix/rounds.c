/*
 * The leader's part in the rounds. It takes each step for all pairs of a round before it takes the
 * next step.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "tools/weft/perf/matrix/matrix.h"

#define SLACK_SECONDS 3

static void set_verdict(struct matrix_pair *pair, enum matrix_state state, const char *why)
{
	char text[sizeof(((struct matrix_outcome *)0)->why)];

	pair->state = state;
	free(pair->why);
	pair->why = strdup(weft_text_trim(weft_text_printable(text, sizeof(text), why)));
}

static struct matrix_host *host_of(const struct matrix *matrix, const struct matrix_pair *pair,
				   int end)
{
	return &matrix->hosts[pair->hosts[end]];
}

static bool close_on_error(struct matrix_host *host, int err)
{
	if (err && host->control >= 0) {
		close(host->control);
		host->control = -1;
	}
	return !err;
}

static bool send_to(struct matrix_host *host, const void *data, size_t len)
{
	return close_on_error(host, control_write(host->control, data, len));
}

static bool recv_from(struct matrix_host *host, void *data, size_t len, int seconds)
{
	control_set_timeout(host->control, seconds + SLACK_SECONDS);
	return close_on_error(host, control_read(host->control, data, len));
}

/* If an end is missing, this sets the pair's verdict and returns false. */
static bool has_both_ends(const struct matrix *matrix, struct matrix_pair *pair)
{
	char why[256] = "";

	for (int end = 0; end < 2 && !*why; end++) {
		const struct matrix_host *host = host_of(matrix, pair, end);

		if (host->control < 0)
			snprintf(why, sizeof(why), "rank 0 lost its connection to the rank on %s",
				 host->hello.host);
		else if (!host->rails[pair->rails[end]])
			snprintf(why, sizeof(why), "%s has no %s; `weft info` there says why",
				 host->hello.host, matrix->rails[pair->rails[end]].name);
		if (*why)
			set_verdict(pair, host->control < 0 ? MATRIX_FAILED : MATRIX_NO_DEVICE,
				    why);
	}
	return !*why;
}

/* The timeout is longer than the plugin's, so that the plugin gives up first and says why. */
static int stage_timeout_of(const struct matrix *matrix, int wait)
{
	return 2 * wait + (int)(4 * matrix->options->seconds) + SLACK_SECONDS;
}

/*
 * A connection tries every route. So two hosts that could not connect get little time on later
 * rails.
 */
static void send_orders(const struct matrix *matrix, const struct matrix_pair *pair)
{
	const struct perf_options *options = matrix->options;
	int wait = host_of(matrix, pair, 0)->unreachable_host == pair->hosts[1]
			   ? 1
			   : (int)options->wait;

	for (int end = 0; end < 2; end++) {
		struct matrix_host *host = host_of(matrix, pair, end);
		struct matrix_order order = { .window = options->window,
					      .client = end == 0,
					      .wait = wait,
					      .stage_timeout = stage_timeout_of(matrix, wait),
					      .size = options->sizes[0],
					      .seconds = options->seconds,
					      .settings = options->settings };

		weft_text_copy(order.device, sizeof(order.device),
			       host->rails[pair->rails[end]]->name);
		for (int i = 0; i < PERF_ENDS; i++)
			weft_text_copy(order.hosts[i], sizeof(order.hosts[i]),
				       host_of(matrix, pair, i)->hello.host);
		send_to(host, &order, sizeof(order));
	}
}

static void exchange_ends(const struct matrix *matrix, struct matrix_pair *pair)
{
	struct perf_end ends[2];

	for (int end = 0; end < 2; end++)
		if (!recv_from(host_of(matrix, pair, end), &ends[end], sizeof(*ends),
			       MATRIX_START_SECONDS))
			ends[end] = (struct perf_end){ .error = "lost" };
	for (int end = 0; end < 2; end++) {
		send_to(host_of(matrix, pair, !end), &ends[end], sizeof(*ends));
		ends[end].error[sizeof(ends->error) - 1] = '\0';
		if (*ends[end].error)
			set_verdict(pair, MATRIX_FAILED, ends[end].error);
	}
}

static bool are_valid(const struct matrix_figures *figures)
{
	const double *rates = figures->gbyte_per_s;

	return figures->one_way_us > 0 && rates[0] > 0 && rates[1] > 0 &&
	       isfinite(figures->one_way_us + rates[0] + rates[1]);
}

static void keep_better(struct matrix_figures *kept, const struct matrix_figures *fresh)
{
	if (!kept->one_way_us || fresh->one_way_us < kept->one_way_us)
		kept->one_way_us = fresh->one_way_us;
	for (int way = 0; way < 2; way++)
		kept->gbyte_per_s[way] = WEFT_MAX(kept->gbyte_per_s[way], fresh->gbyte_per_s[way]);
}

/*
 * If neither end finished, the first to give up knows why, and the other only saw it go. Otherwise
 * the worse outcome counts.
 */
static const struct matrix_outcome *pick_outcome(const struct matrix_outcome ends[2])
{
	if (ends[0].state >= MATRIX_UNREACHABLE && ends[1].state >= MATRIX_UNREACHABLE)
		return ends[1].elapsed_ns < ends[0].elapsed_ns ? &ends[1] : &ends[0];
	return ends[1].state > ends[0].state ? &ends[1] : &ends[0];
}

static void collect(const struct matrix *matrix, struct matrix_pair *pair)
{
	int timeout = MATRIX_STAGES * stage_timeout_of(matrix, (int)matrix->options->wait);
	const struct matrix_outcome *outcome;
	struct matrix_outcome ends[2];

	for (int end = 0; end < 2; end++)
		recv_from(host_of(matrix, pair, end), &ends[end], sizeof(*ends), timeout);
	if (!has_both_ends(matrix, pair) || pair->state == MATRIX_FAILED)
		return;
	outcome = pick_outcome(ends);
	if (outcome->state > MATRIX_SLOW && outcome->state < MATRIX_STATES)
		set_verdict(pair, outcome->state,
			    *outcome->why ? outcome->why : "the process that measured it died");
	else if (are_valid(&ends->figures))
		keep_better(&pair->figures, &ends->figures);
	else
		set_verdict(pair, MATRIX_FAILED, "its figures are not numbers");
	for (int end = 0; end < 2 && matrix_has_figures(pair); end++)
		if (*ends[end].why)
			set_verdict(pair, MATRIX_WARNED, ends[end].why);
	if (pair->state == MATRIX_UNREACHABLE)
		host_of(matrix, pair, 0)->unreachable_host = pair->hosts[1];
}

static void run_round(const struct matrix *matrix, struct matrix_pair *pairs, int count, bool again)
{
	bool running[count];

	if (isatty(STDERR_FILENO))
		fprintf(stderr, "\r\033[K[%d/%d]%s ", pairs->round + 1, matrix->round_count,
			again ? " again" : "");
	for (int i = 0; i < count; i++) {
		bool suspect = again && (matrix_is_in(matrix, &pairs[i], MATRIX_SLOW) ||
					 matrix_is_in(matrix, &pairs[i], MATRIX_HIGH_LATENCY));

		running[i] = (!again || suspect) && has_both_ends(matrix, &pairs[i]);
		if (running[i])
			send_orders(matrix, &pairs[i]);
	}
	for (int i = 0; i < count; i++)
		if (running[i])
			exchange_ends(matrix, &pairs[i]);
	for (int i = 0; i < count; i++)
		if (running[i])
			collect(matrix, &pairs[i]);
}

void matrix_run_rounds(struct matrix *matrix, bool again)
{
	int pairs_per_round = matrix->host_count / 2;

	for (size_t first = 0; first < matrix->pair_count; first += (size_t)pairs_per_round)
		run_round(matrix, &matrix->pairs[first], pairs_per_round, again);
	perf_report_clear();
}
