/* The options of `weft bench`. They are those of nccl-tests, except for -r. */
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "tools/weft/bench/bench.h"
#include "tools/weft/launcher.h"

#define MAX_FORKED_RANKS 1024
#define MAX_SIZE ((size_t)1 << 40)
#define MAX_COUNT ((size_t)1 << 30)

/* The options that have no letter. */
enum {
	OPTION_ROOT = 256,
	OPTION_MALLOC,
	OPTION_GPU,
	OPTION_JSON,
};

const char *const bench_collectives[] = { "all_reduce", "broadcast",      "reduce",
					  "all_gather", "reduce_scatter", "alltoall",
					  "gather",     "scatter",        "sendrecv" };
const char *const bench_ops[] = { "sum", "prod", "max", "min", "avg", "mulsum" };

static const char help[] =
	"Usage: weft bench COLLECTIVE [OPTIONS]\n\n"
	"Times a collective of the library on host memory or GPUs, and checks its results. Under\n"
	"mpirun, srun or torchrun it takes its ranks from them. COLLECTIVE is all_reduce, "
	"broadcast,\n"
	"reduce, all_gather, reduce_scatter, alltoall, gather, scatter or sendrecv.\n\n"
	"  -r, --ranks N           fork so many ranks here (default: 2, without a launcher)\n"
	"  -g, --ngpus N           as in nccl-tests, fork as many ranks as the product of\n"
	"  -t, --nthreads N        these two, if that is above 1\n"
	"  -b, --minbytes SIZE     the first size, such as 8 or 4K (default: 8)\n"
	"  -e, --maxbytes SIZE     the last (default: 32M)\n"
	"  -f, --stepfactor N      between sizes (default: 4)\n"
	"  -i, --stepbytes SIZE    or add this each time (with -f 1, default: 1M)\n"
	"  -n, --iters N           timed calls (default: 20)\n"
	"  -w, --warmup_iters N    calls before those (default: 5)\n"
	"  -m, --agg_iters N       calls in each group (default: 1)\n"
	"  -N, --run_cycles N      sweeps over the sizes; 0 is without end (default: 1)\n"
	"  -d, --datatype TYPE     int8, half, bfloat16, float (the default) and so on, or all\n"
	"  -o, --op OP             sum (the default), prod, max, min, avg, mulsum or all\n"
	"      --root RANK         or all (default: 0)\n"
	"  -c, --check N           calls whose results are checked (default: 1)\n"
	"  -z, --blocking N        after each timed call: 0 nothing (the default), 1 wait and\n"
	"                          barrier, 2 wait, 3 wait and a barrier that is not timed\n"
	"  -a, --average N         the time is that of: 0 rank 0, 1 the ranks' mean,\n"
	"                          2 the fastest rank, 3 the slowest (the default)\n"
	"  -T, --timeout SECONDS   fail if the start, one size or the end takes longer\n"
	"  -R, --local_register 1  register the buffers\n"
	"      --malloc            take them from malloc, and not from ncclMemAlloc\n"
	"      --gpu               use GPU memory; a host's ranks take its GPUs in turn\n"
	"  -G, --cudagraph N       with --gpu, capture the timed calls and launch that N times\n"
	"  -S, --report_timestamps 1  end each row with the date and time\n"
	"      --json              print JSON\n\n"
	"Example: weft bench all_reduce -r 4 -b 8 -e 64M -f 2\n";

static const char letters[] = "r:b:e:f:i:n:w:m:d:o:c:g:t:R:G:N:z:a:T:S:p:y:C:J:x:D:V:M:u:I:K:h";

static const struct option known[] = {
	{ "ranks", 1, NULL, 'r' },
	{ "ngpus", 1, NULL, 'g' },
	{ "nthreads", 1, NULL, 't' },
	{ "minbytes", 1, NULL, 'b' },
	{ "maxbytes", 1, NULL, 'e' },
	{ "stepfactor", 1, NULL, 'f' },
	{ "stepbytes", 1, NULL, 'i' },
	{ "iters", 1, NULL, 'n' },
	{ "warmup_iters", 1, NULL, 'w' },
	{ "agg_iters", 1, NULL, 'm' },
	{ "run_cycles", 1, NULL, 'N' },
	{ "datatype", 1, NULL, 'd' },
	{ "op", 1, NULL, 'o' },
	{ "root", 1, NULL, OPTION_ROOT },
	{ "check", 1, NULL, 'c' },
	{ "blocking", 1, NULL, 'z' },
	{ "average", 1, NULL, 'a' },
	{ "timeout", 1, NULL, 'T' },
	{ "local_register", 1, NULL, 'R' },
	{ "malloc", 0, NULL, OPTION_MALLOC },
	{ "gpu", 0, NULL, OPTION_GPU },
	{ "cudagraph", 1, NULL, 'G' },
	{ "report_timestamps", 1, NULL, 'S' },
	{ "json", 0, NULL, OPTION_JSON },
	{ "help", 0, NULL, 'h' },
	{ "parallel_init", 1, NULL, 'p' },
	{ "stream_null", 1, NULL, 'y' },
	{ "report_cputime", 1, NULL, 'C' },
	{ "output_file", 1, NULL, 'J' },
	{ "cta_policy", 1, NULL, 'x' },
	{ "device_implementation", 1, NULL, 'D' },
	{ "device_cta_count", 1, NULL, 'V' },
	{ "memory", 1, NULL, 'M' },
	{ "unalign", 1, NULL, 'u' },
	{ "per_iter_timing", 1, NULL, 'I' },
	{ "per_iter_skip", 1, NULL, 'K' },
	{ 0 },
};

/* The options of nccl-tests that Weft cannot honour. Their value 0 means off, and is accepted. */
static const struct {
	int letter;
	const char *hint;
} unsupported[] = {
	{ 'y', "each rank has a stream of its own; leave it out" },
	{ 'C', "the time always runs until the calls have ended; leave it out" },
	{ 'J', "use --json, and redirect the output to the file" },
	{ 'x', "the library has no CTA policies; NCCL_MAX_CTAS limits a kernel's blocks" },
	{ 'D', "the library has no device API; leave it out" },
	{ 'V', "the library has no device API; NCCL_MAX_CTAS limits a kernel's blocks" },
	{ 'M', "memory use is not reported; leave it out" },
	{ 'u', "the buffers are always aligned; leave it out" },
	{ 'I', "for the time of each call, use -n 1 with -N CALLS" },
	{ 'K', "use -w for calls that are not timed" },
};

static int parse_unsupported(int letter, const char *value)
{
	const struct option *option = known;

	while (option->name && option->val != letter)
		option++;
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(unsupported); i++) {
		if (unsupported[i].letter != letter)
			continue;
		if (letter != 'J' && !strcmp(value, "0"))
			return CLI_OK;
		return cli_error(CLI_USAGE, "nccl-tests' -%c (--%s) is not supported: %s", letter,
				 option->name, unsupported[i].hint);
	}
	return cli_bad_usage("bench", NULL);
}

/* Parse one of the names, or `all`. */
static int parse_choice(const char *value, const char *const *names, int count, int *out)
{
	*out = BENCH_ALL;
	return strcasecmp(value, "all") ? cli_choose(value, names, count, out) : CLI_OK;
}

static int parse_root(const char *value, int *out)
{
	size_t root = 0;
	int status = CLI_OK;

	*out = BENCH_ALL;
	if (strcasecmp(value, "all") != 0 && strcmp(value, "-1") != 0) {
		status = cli_number(value, 0, MAX_COUNT, &root);
		*out = (int)root;
	}
	return status;
}

static int parse_ranks(const char *value, size_t *out)
{
	if (!cli_number(value, 1, MAX_FORKED_RANKS, out))
		return CLI_OK;
	return cli_error(CLI_USAGE, "-r is the number of ranks; nccl-tests' -r is --root here");
}

static int parse_average(const char *value, enum bench_average *out)
{
	static const enum bench_average by_number[] = { BENCH_RANK_0, BENCH_MEAN, BENCH_FASTEST,
							BENCH_SLOWEST };
	size_t number;
	int status = cli_number(value, 0, WEFT_ARRAY_SIZE(by_number) - 1, &number);

	if (!status)
		*out = by_number[number];
	return status;
}

static int parse_option(int letter, const char *value, struct bench_options *options)
{
	size_t ignored;

	switch (letter) {
	case 'r':
		return parse_ranks(value, &options->local_ranks);
	case 'g':
		return cli_number(value, 1, MAX_FORKED_RANKS, &options->gpus_per_thread);
	case 't':
		return cli_number(value, 1, MAX_FORKED_RANKS, &options->threads);
	case 'b':
		return cli_number(value, 1, MAX_SIZE, &options->min_bytes);
	case 'e':
		return cli_number(value, 1, MAX_SIZE, &options->max_bytes);
	case 'f':
		return cli_number(value, 1, 1024, &options->factor);
	case 'i':
		return cli_number(value, 1, MAX_SIZE, &options->step);
	case 'n':
		return cli_number(value, 1, MAX_COUNT, &options->iterations);
	case 'w':
		return cli_number(value, 0, MAX_COUNT, &options->warmups);
	case 'm':
		return cli_number(value, 1, 1024, &options->calls_per_group);
	case 'N':
		return cli_number(value, 0, MAX_COUNT, &options->cycles);
	case 'd':
		return parse_choice(value, weft_type_names, WEFT_TYPES, &options->type);
	case 'o':
		return parse_choice(value, bench_ops, BENCH_OPS, &options->op);
	case OPTION_ROOT:
		return parse_root(value, &options->root);
	case 'c':
		return cli_number(value, 0, MAX_COUNT, &options->check);
	case 'z':
		return cli_number(value, 0, BENCH_UNTIMED_BARRIER, &options->blocking);
	case 'a':
		return parse_average(value, &options->average);
	case 'T':
		return cli_number(value, 0, MAX_COUNT, &options->timeout);
	case 'R':
		return cli_number(value, 0, 2, &options->registers);
	case 'G':
		return cli_number(value, 0, MAX_COUNT, &options->graph_launches);
	case 'S':
		return cli_number(value, 0, 1, &options->timestamps);
	case 'p': /* Each rank is a process, so they always start in parallel. */
		return cli_number(value, 0, 1, &ignored);
	case OPTION_MALLOC:
		options->mallocs = true;
		return CLI_OK;
	case OPTION_GPU:
		options->on_gpu = true;
		return CLI_OK;
	case OPTION_JSON:
		options->json = true;
		return CLI_OK;
	case 'h':
		fputs(help, stdout);
		return -1;
	default:
		return parse_unsupported(letter, value);
	}
}

int bench_finish_options(struct bench_options *options, size_t default_max_bytes)
{
	if (!options->max_bytes)
		options->max_bytes = WEFT_MAX(options->min_bytes, default_max_bytes);
	if (options->max_bytes < options->min_bytes)
		return cli_error(CLI_USAGE, "--maxbytes is below --minbytes");
	if (options->graph_launches && !options->on_gpu)
		return cli_error(CLI_USAGE,
				 "a graph cannot capture calls on host memory; add --gpu "
				 "or leave --cudagraph out");
	if (options->graph_launches && options->blocking)
		return cli_error(CLI_USAGE, "a graph cannot wait between its calls; leave "
					    "--blocking or --cudagraph out");
	if (options->on_gpu && options->mallocs)
		return cli_error(CLI_USAGE, "--malloc is for host memory; leave it or --gpu out");
	return CLI_OK;
}

/* A process of nccl-tests has -g times -t ranks. Here each of them is a process of its own. */
static int apply_ranks_per_process(struct bench_options *options)
{
	size_t ranks = options->gpus_per_thread * options->threads;
	struct launcher_job job;

	if (ranks == 1)
		return CLI_OK;
	if (options->local_ranks)
		return cli_error(CLI_USAGE, "-r and -g or -t both give the number of ranks; "
					    "nccl-tests' -r is --root here");
	if (ranks > MAX_FORKED_RANKS)
		return cli_error(CLI_USAGE, "-g times -t is %zu ranks; at most %d can be forked",
				 ranks, MAX_FORKED_RANKS);
	if (launcher_find_job(&job) || job.ranks > 1)
		return cli_error(CLI_USAGE,
				 "under a launcher each process is one rank; leave -g and -t "
				 "out, and start %zu times as many processes",
				 ranks);
	if (!options->on_gpu && options->gpus_per_thread > 1)
		cli_warn("the buffers are in host memory, despite -g; add --gpu to use GPUs");
	options->local_ranks = ranks;
	return CLI_OK;
}

/* Settle what only `weft bench` has, and not `weft tune`. */
static int finish_sweep(struct bench_options *options)
{
	if (options->factor == 1 && !options->step)
		options->step = WEFT_MIB;
	if (!weft_collective_reduces(options->collective))
		options->op = ncclSum;
	if (!bench_has_root(options->collective))
		options->root = 0;
	if (options->json && !options->cycles)
		return cli_error(CLI_USAGE, "with -N 0 the JSON would never be printed; give a "
					    "number of cycles, or leave --json out");
	return apply_ranks_per_process(options);
}

int bench_parse(int argc, char **argv, struct bench_options *options)
{
	int letter, collective, status = CLI_OK;

	*options = (struct bench_options){ .min_bytes = 8,
					   .factor = 4,
					   .iterations = 20,
					   .warmups = 5,
					   .calls_per_group = 1,
					   .cycles = 1,
					   .gpus_per_thread = 1,
					   .threads = 1,
					   .check = 1,
					   .type = WEFT_FLOAT32 };
	while (!status && (letter = getopt_long(argc, argv, letters, known, NULL)) >= 0)
		status = parse_option(letter, optarg, options);
	if (status)
		return status;
	if (optind + 1 < argc)
		return cli_bad_usage("bench", argv[optind + 1]);
	status = cli_choose(optind < argc ? argv[optind] : "", bench_collectives,
			    BENCH_SENDRECV + 1, &collective);
	options->collective = (enum weft_collective)collective;
	if (!status)
		status = bench_finish_options(options, 32 * WEFT_MIB);
	return status ? status : finish_sweep(options);
}
