/* `weft tune`: the sweep over collectives and sizes, and the rows that it gives. */
#include <stdlib.h>

#include "tools/weft/tune/tune.h"

/*
 * A candidate gets a new row only if its time is below this fraction of the previous row's
 * candidate. A smaller gain is noise.
 */
#define NEW_ROW_RATIO 0.97

const char *const tune_protocols[] = { "LL", "LL128", "Simple" };

static const char help[] =
	"Usage: weft tune [COLLECTIVE...] [OPTIONS]\n\n"
	"Times every algorithm of the library beside its own choice, and saves the quickest as a "
	"table\n"
	"for WEFT_TUNING_TABLE. Start it as the job is started: the rows are for that many hosts "
	"and\n"
	"ranks, and the file keeps its rows for others. COLLECTIVE is all_reduce, broadcast, "
	"reduce,\n"
	"all_gather or reduce_scatter (default: all).\n\n"
	"  -o, --output FILE     (default: weft.table)\n"
	"      --gpu             tune GPU buffers, and their protocols, and not host memory\n"
	"      --malloc          take host memory from malloc, and not from ncclMemAlloc\n"
	"  -r, --ranks N         fork so many ranks here (default: 2, without a launcher)\n"
	"  -b, --minbytes SIZE   the first size (default: 64)\n"
	"  -e, --maxbytes SIZE   the last (default: 64M)\n"
	"  -f, --stepfactor N    between sizes (default: 4)\n"
	"      --rounds N        of which the median counts (default: 5)\n"
	"      --json            print all times as JSON\n\n"
	"Example: mpirun -n 16 weft tune all_reduce --gpu -o cluster.table\n";

static int parse_option(int letter, const char *value, struct tune_options *options)
{
	struct bench_options *bench = &options->bench;

	switch (letter) {
	case 'o':
		options->path = value;
		return CLI_OK;
	case 'g':
		options->bench.on_gpu = true;
		return CLI_OK;
	case 'j':
		bench->json = true;
		return CLI_OK;
	case 'M':
		bench->mallocs = true;
		return CLI_OK;
	case 'r':
		return cli_number(value, 2, 1024, &bench->local_ranks);
	case 'b':
		return cli_number(value, 1, (size_t)1 << 40, &bench->min_bytes);
	case 'e':
		return cli_number(value, 1, (size_t)1 << 40, &bench->max_bytes);
	case 'f':
		return cli_number(value, 2, 1024, &bench->factor);
	case 'R':
		return cli_number(value, 1, TUNE_MAX_ROUNDS, &options->rounds);
	case 'h':
		fputs(help, stdout);
		return -1;
	default:
		return cli_bad_usage("tune", NULL);
	}
}

static int parse(int argc, char **argv, struct tune_options *options)
{
	static const struct option known[] = {
		{ "output", 1, NULL, 'o' },
		{ "gpu", 0, NULL, 'g' },
		{ "ranks", 1, NULL, 'r' },
		{ "minbytes", 1, NULL, 'b' },
		{ "maxbytes", 1, NULL, 'e' },
		{ "stepfactor", 1, NULL, 'f' },
		{ "rounds", 1, NULL, 'R' },
		{ "json", 0, NULL, 'j' },
		{ "malloc", 0, NULL, 'M' },
		{ "help", 0, NULL, 'h' },
		{ 0 },
	};
	struct bench_options *bench = &options->bench;
	int letter, collective, status = CLI_OK;

	while (!status && (letter = getopt_long(argc, argv, "o:r:b:e:f:h", known, NULL)) >= 0)
		status = parse_option(letter, optarg, options);
	for (; !status && optind < argc; optind++) {
		status = cli_choose(argv[optind], bench_collectives, NCCL_TUNED_FUNCS, &collective);
		if (!status)
			options->collectives |= WEFT_BIT(collective);
	}
	if (status)
		return status;
	if (!options->collectives)
		options->collectives = WEFT_BIT(NCCL_TUNED_FUNCS) - 1;
	return bench_finish_options(bench, 64 * WEFT_MIB);
}

static const struct tune_candidate *quickest(const struct tune_state *tune)
{
	const struct tune_candidate *best = NULL;

	for (const struct tune_candidate *candidate = tune->candidates + 1;
	     candidate < tune->candidates + tune->count; candidate++)
		if (candidate->microseconds > 0 &&
		    (!best || candidate->microseconds < best->microseconds))
			best = candidate;
	return best;
}

static void report_size(const struct tune_state *tune, enum weft_collective collective,
			size_t bytes, json_object *results)
{
	const struct tune_candidate *best = quickest(tune), *own = tune->candidates;
	json_object *item = results ? cli_json_append(results) : NULL;

	if (!item) {
		printf("%-16s%12zu%12.2f%12.2f  %-16s%6.2f\n", bench_collectives[collective], bytes,
		       own->microseconds, best->microseconds, best->name,
		       own->microseconds / best->microseconds);
		fflush(stdout);
		return;
	}
	cli_json_text(item, "collective", bench_collectives[collective]);
	cli_json_int(item, "bytes", (int64_t)bytes);
	item = cli_json_object(item, "microseconds");
	for (; own < tune->candidates + tune->count; own++)
		if (own->microseconds > 0)
			cli_json_real(item, own->name, own->microseconds);
}

/*
 * Measure one collective at every size, and add its rows. A row's limit lies half way to the next
 * size, and at most at twice its own. Beyond the last row, the cost model chooses.
 */
static int sweep(struct tune_state *tune, enum weft_collective collective,
		 struct weft_tuning *table, json_object *results)
{
	const struct bench_options *bench = &tune->options->bench;
	size_t min_bytes = weft_count_is_per_rank(collective)
				   ? sizeof(float) * (size_t)tune->graph.ranks
				   : sizeof(float);
	const struct tune_candidate *chosen = NULL, *best;

	for (size_t bytes = bench->min_bytes; bytes <= bench->max_bytes; bytes *= bench->factor) {
		if (bytes < min_bytes)
			continue;
		if (tune_measure(tune, collective, bytes))
			return CLI_FAILED;
		if (!tune->candidates->self.rank)
			report_size(tune, collective, bytes, results);
		best = quickest(tune);
		if (!best)
			continue;
		if (!chosen || chosen->microseconds <= 0 ||
		    best->microseconds < NEW_ROW_RATIO * chosen->microseconds) {
			chosen = best;
			table->rows[table->count++] = (struct weft_tuning_row){
				.engine = tune->options->bench.on_gpu ? WEFT_ENGINE_GPU
								      : WEFT_ENGINE_CPU,
				.collective = weft_func_of(collective),
				.hosts = tune->graph.hosts,
				.ranks = tune->graph.ranks,
				.algorithm = best->algorithm,
				.protocol = best->protocol,
			};
		}
		table->rows[table->count - 1].max_bytes =
			bytes + bytes * WEFT_MIN(bench->factor - 1, 2) / 2;
	}
	return CLI_OK;
}

static json_object *start_report(const struct tune_state *tune)
{
	json_object *document =
		tune->options->bench.json ? cli_json_document("weft-tune", 1) : NULL;

	if (!document) {
		printf("# weft tune: %d rank%s on %d host%s, %s\n%-16s%12s%12s%12s  %-16s%6s\n",
		       tune->graph.ranks, cli_plural(tune->graph.ranks), tune->graph.hosts,
		       cli_plural(tune->graph.hosts),
		       tune->options->bench.on_gpu ? "on GPUs" : "on host memory", "# collective",
		       "bytes", "auto (us)", "best (us)", "by", "ratio");
		return NULL;
	}
	cli_json_text(document, "engine", tune->options->bench.on_gpu ? "gpu" : "cpu");
	cli_json_int(document, "hosts", tune->graph.hosts);
	cli_json_int(document, "ranks", tune->graph.ranks);
	cli_json_array(document, "results");
	return document;
}

static int run_rank(const struct bench_options *bench, const struct bench_rank *self)
{
	struct tune_state tune = { .options = WEFT_CONTAINER_OF(bench, const struct tune_options,
								bench) };
	struct weft_tuning_row rows[NCCL_TUNED_FUNCS * 41]; /* sizes double or more, up to 2^40 */
	struct weft_tuning table = { rows, 0 };
	json_object *document = NULL;
	int status = self->rank ? CLI_OK : tune_check_file(tune.options->path);

	if (self->ranks < 2)
		return cli_error(CLI_USAGE, "there is nothing to tune for one rank");
	if (ncclBcast(&status, 1, ncclInt, 0, self->comm, NULL) || status)
		return CLI_FAILED;
	status = tune_open(&tune, self);
	if (!status && !self->rank)
		document = start_report(&tune);
	for (enum weft_collective collective = 0; !status && collective < WEFT_COLLECTIVES;
	     collective++)
		if (tune.options->collectives & WEFT_BIT(collective))
			status = sweep(&tune, collective, &table,
				       document ? json_object_object_get(document, "results")
						: NULL);
	if (!status && !self->rank)
		status = tune_save(tune.options->path, &table);
	if (!status && !self->rank && !document)
		printf("# Saved %zu rows. To use them: WEFT_TUNING_TABLE=%s\n", table.count,
		       tune.options->path);
	if (document)
		cli_json_print(document);
	tune_close(&tune);
	return status;
}

int cli_tune(int argc, char **argv)
{
	struct tune_options options = {
		{ .min_bytes = 64, .factor = 4, .calls_per_group = 1, .type = WEFT_FLOAT32 },
		.rounds = 5,
		.path = "weft.table"
	};
	int status = parse(argc, argv, &options);

	setenv("WEFT_DEVICE", "cpu", 1);
	setenv("WEFT_TUNING_TABLE", "", 1);
	setenv("MSCCL_ALGO_DIR", "", 1);
	setenv("NCCL_TUNER_PLUGIN", "none", 1);
	return status ? WEFT_MAX(status, CLI_OK) : bench_launch(&options.bench, run_rank);
}
