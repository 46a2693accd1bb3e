/* The options of `weft bench`. They are those of nccl-tests, except for -r. */
#include <stdio.h>

#include "tools/weft/bench/bench.h"

const char *const bench_collectives[] = { "all_reduce", "broadcast",      "reduce",
					  "all_gather", "reduce_scatter", "alltoall",
					  "gather",     "scatter",        "sendrecv" };
const char *const bench_ops[] = { "sum", "prod", "max", "min", "avg" };

static const char help[] =
	"Usage: weft bench COLLECTIVE [OPTIONS]\n\n"
	"Times a collective of the library on host memory or GPUs, and checks its results. Under\n"
	"mpirun, srun or torchrun it takes its ranks from them. COLLECTIVE is all_reduce, "
	"broadcast,\n"
	"reduce, all_gather, reduce_scatter, alltoall, gather, scatter or sendrecv.\n\n"
	"  -r, --ranks N           fork so many ranks here (default: 2, without a launcher)\n"
	"  -b, --minbytes SIZE     the first size, such as 8 or 4K (default: 8)\n"
	"  -e, --maxbytes SIZE     the last (default: 32M)\n"
	"  -f, --stepfactor N      between sizes (default: 4)\n"
	"  -i, --stepbytes SIZE    or add this each time\n"
	"  -n, --iters N           timed calls (default: 20)\n"
	"  -w, --warmup_iters N    calls before those (default: 5)\n"
	"  -m, --agg_iters N       calls in each group (default: 1)\n"
	"  -d, --datatype TYPE     int8, half, bfloat16, float (the default), f8e4m3 and so on\n"
	"  -o, --op OP             sum (the default), prod, max, min or avg\n"
	"  -c, --check 0|1         check the results (default: 1)\n"
	"  -R, --local_register 1  register the buffers\n"
	"      --malloc            take them from malloc, and not from ncclMemAlloc\n"
	"      --gpu               use GPU memory; a host's ranks take its GPUs in turn\n"
	"  -G, --cudagraph N       with --gpu, capture the timed calls and launch that N times\n"
	"      --root RANK         (default: 0)\n"
	"      --json              print JSON\n\n"
	"Example: weft bench all_reduce -r 4 -b 8 -e 64M -f 2\n";

static int parse_option(int letter, const char *value, struct bench_options *options)
{
	const size_t max_size = (size_t)1 << 40, max_count = (size_t)1 << 30;
	size_t one;

	switch (letter) {
	case 'r':
		return cli_number(value, 1, 1024, &options->local_ranks);
	case 'b':
		return cli_number(value, 1, max_size, &options->min_bytes);
	case 'e':
		return cli_number(value, 1, max_size, &options->max_bytes);
	case 'f':
		return cli_number(value, 2, 1024, &options->factor);
	case 'i':
		return cli_number(value, 1, max_size, &options->step);
	case 'n':
		return cli_number(value, 1, max_count, &options->iterations);
	case 'w':
		return cli_number(value, 0, max_count, &options->warmups);
	case 'm':
		return cli_number(value, 1, 1024, &options->calls_per_group);
	case 'c':
		return cli_number(value, 0, max_count, &options->check);
	case 'g': /* Scripts for nccl-tests often pass -g 1 and -t 1, so those are accepted. */
	case 't':
		return cli_number(value, 1, 1, &one);
	case 'R':
		return cli_number(value, 0, 2, &options->registers);
	case 'M':
		options->mallocs = true;
		return CLI_OK;
	case 'U':
		options->on_gpu = true;
		return CLI_OK;
	case 'G':
		return cli_number(value, 0, max_count, &options->graph_launches);
	case 'O':
		return cli_number(value, 0, max_count, &options->root);
	case 'd':
		return cli_choose(value, weft_type_names, WEFT_TYPES, &options->type);
	case 'o':
		return cli_choose(value, bench_ops, ncclNumOps, &options->op);
	case 'j':
		options->json = true;
		return CLI_OK;
	case 'h':
		fputs(help, stdout);
		return -1;
	default:
		return cli_bad_usage("bench", NULL);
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
	if (options->on_gpu && options->mallocs)
		return cli_error(CLI_USAGE, "--malloc is for host memory; leave it or --gpu out");
	return CLI_OK;
}

int bench_parse(int argc, char **argv, struct bench_options *options)
{
	static const struct option known[] = {
		{ "ranks", 1, NULL, 'r' },
		{ "minbytes", 1, NULL, 'b' },
		{ "maxbytes", 1, NULL, 'e' },
		{ "stepfactor", 1, NULL, 'f' },
		{ "stepbytes", 1, NULL, 'i' },
		{ "iters", 1, NULL, 'n' },
		{ "warmup_iters", 1, NULL, 'w' },
		{ "agg_iters", 1, NULL, 'm' },
		{ "datatype", 1, NULL, 'd' },
		{ "op", 1, NULL, 'o' },
		{ "check", 1, NULL, 'c' },
		{ "root", 1, NULL, 'O' },
		{ "local_register", 1, NULL, 'R' },
		{ "malloc", 0, NULL, 'M' },
		{ "gpu", 0, NULL, 'U' },
		{ "cudagraph", 1, NULL, 'G' },
		{ "json", 0, NULL, 'j' },
		{ "help", 0, NULL, 'h' },
		{ 0 },
	};
	int letter, collective, status = CLI_OK;

	*options = (struct bench_options){ .min_bytes = 8,
					   .factor = 4,
					   .iterations = 20,
					   .warmups = 5,
					   .calls_per_group = 1,
					   .check = 1,
					   .type = WEFT_FLOAT32 };
	while (!status && (letter = getopt_long(argc, argv, "r:b:e:f:i:n:w:m:d:o:c:g:t:R:G:h",
						known, NULL)) >= 0)
		status = parse_option(letter, optarg, options);
	if (status)
		return status;
	if (optind + 1 < argc)
		return cli_bad_usage("bench", argv[optind + 1]);
	status = cli_choose(optind < argc ? argv[optind] : "", bench_collectives,
			    BENCH_SENDRECV + 1, &collective);
	options->collective = (enum weft_collective)collective;
	return status ? status : bench_finish_options(options, 32 * WEFT_MIB);
}
