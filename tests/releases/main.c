/*
 * Takes the steps of a job from standard input, and answers each with a line of JSON that has the
 * counts so far. run.py drives it, and judges the counts.
 *
 *   test-releases FOLDER RANKS PORTS none|peermem|dmabuf
 *
 * Each rank has a simulated card of PORTS ports, which may be 0. The last argument is how the cards
 * reach GPU memory. The steps are:
 *
 *   open, close                      make or destroy the communicator
 *   register, window, deregister     the ranks' buffers
 *   all-reduce, all-gather, all-to-all, send or put, then BYTES
 *   float-all-reduce or float-reduce-scatter, then BYTES
 *   repeat COUNT                     make each later operation so many times in a row
 *   down BYTES, up BYTES             switch a port once so many more bytes have been carried
 *   count                            only answer
 */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "tests/releases/job.h"

struct job job = { .repeats = 1 };

/* Other ranks may be waiting inside CUDA or NCCL, so their exit handlers must not run. */
_Noreturn void fail(const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	flockfile(stderr);
	vfprintf(stderr, fmt, args);
	fputc('\n', stderr);
	va_end(args);
	_exit(1);
}

void check_cuda(cudaError_t status, const char *call)
{
	if (status != cudaSuccess)
		fail("%s: %s", call, cudaGetErrorString(status));
}

static size_t number_within(const char *text, size_t min, size_t max)
{
	long long number;

	if (!weft_text_int(text, &number) || (size_t)number < min || (size_t)number > max)
		fail("'%s' is not a number from %zu to %zu", text, min, max);
	return (size_t)number;
}

static void take_step(const char *step, const char *argument)
{
	if (!strcmp(step, "open"))
		ranks_open();
	else if (!strcmp(step, "close"))
		ranks_close();
	else if (!strcmp(step, "register"))
		ranks_register();
	else if (!strcmp(step, "window"))
		ranks_register_window();
	else if (!strcmp(step, "deregister"))
		ranks_deregister();
	else if (!strcmp(step, "repeat"))
		job.repeats = number_within(argument, 1, INT_MAX);
	else if (!strcmp(step, "down") || !strcmp(step, "up"))
		adapters_switch_port(!strcmp(step, "up"), number_within(argument, 0, INT_MAX));
	else if (strcmp(step, "count") != 0 &&
		 !operation_run(step, number_within(argument, 1, MAX_BLOCK_BYTES)))
		fail("there is no step '%s'", step);
}

static void answer(FILE *to)
{
	int version, windows = 0;
	size_t gpu_free, gpu_total;

	fprintf(to, "{\"versions\": [");
	for (const struct rank *rank = job.ranks; rank < job.ranks + job.rank_count; rank++) {
		NCCL(rank, ncclGetVersion, &version);
		fprintf(to, "%s%d", rank->number ? ", " : "", version);
		if (rank->window)
			windows++;
	}
	fprintf(to, "], \"windows\": %d, ", windows);
	CUDA(cudaMemGetInfo(&gpu_free, &gpu_total));
	fprintf(to, "\"gpu_free\": %zu, \"busy_ns\": %" PRIu64 ", \"cpu_ns\": %" PRIu64 ", ",
		gpu_free, job.busy_ns, weft_clock_read(CLOCK_PROCESS_CPUTIME_ID));
	adapters_print(to);
	fprintf(to, ", ");
	lanes_print(to);
	fprintf(to, "}\n");
	fflush(to);
}

int main(int argc, char **argv)
{
	FILE *answers = fdopen(dup(STDOUT_FILENO), "w");
	char line[64];

	if (argc != 5)
		fail("usage: test-releases FOLDER RANKS PORTS none|peermem|dmabuf");
	/* Older releases print their version on standard output. */
	MUST(answers && dup2(STDERR_FILENO, STDOUT_FILENO) >= 0);
	job.rank_count = (int)number_within(argv[2], 2, MAX_RANKS);
	adapters_add((int)number_within(argv[3], 0, 2), argv[4]);
	ranks_load(argv[1]);
	while (fgets(line, sizeof(line), stdin)) {
		char *argument = weft_text_trim(line);
		const char *step = strsep(&argument, " ");

		take_step(step, argument ? argument : "");
		answer(answers);
	}
	return 0;
}
