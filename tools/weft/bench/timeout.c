/* --timeout. A call on host memory blocks its thread, so the limit is a signal that ends the rank.
 */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tools/weft/bench/bench.h"

static char message[160];

static void on_alarm(int number)
{
	ssize_t written = write(STDERR_FILENO, message, strlen(message));

	(void)number;
	(void)written;
	_exit(CLI_FAILED);
}

void bench_timeout_start(const struct bench_options *options, int rank, const char *step)
{
	if (!options->timeout)
		return;
	alarm(0);
	snprintf(message, sizeof(message), "weft: rank %d: %s took over %zu s (--timeout)\n", rank,
		 step, options->timeout);
	signal(SIGALRM, on_alarm);
	alarm((unsigned)options->timeout);
}

void bench_timeout_stop(void)
{
	alarm(0);
}
