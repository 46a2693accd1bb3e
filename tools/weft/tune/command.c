/* `weft tune`: the sweep over collectives and sizes, and the rows that it gives. */
#include <stdlib.h>

#include "tools/weft/tune/tune.h"

/* A way that is no better than this beside the last size's is noise, and gets no row. */
#define WORTH_A_ROW 0.97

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

static int take(int letter, const char *value, struct tune_options *options)
{
	struct bench_options *bench = &options->bench;

	options->path = letter == 'o' ? value : options->path;
	options->on_gpu |= letter == 'g';
	bench->json |= letter == 'j';
	bench->mallocs |= letter == 'M';
	if (letter == 'r')
		return cli_number(value, 2, 1024, &bench->local_ranks);
	if (letter == 'b' || letter == 'e')
		return cli_number(value, 1, (size_t)1 << 40,
				  letter == 'b' ? &bench->least : &bench->most);
	if (letter == 'f')
		return cli_number(value, 2, 1024, &bench->factor);
	if (letter == 'R')
		return cli_number(value, 1, TUNE_ROUNDS, &options->rounds);
	if (letter == 'h')
		fputs(help, stdout);
	return letter == 'h' ? -1 : letter == '?' ? cli_bad_usage("tune", NULL) : CLI_OK;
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
		status = take(letter, optarg, options);
	for (; !status && optind < argc; optind++)
		if (!(status = cli_choose(argv[optind], bench_collectives, NCCL_TUNED_FUNCS,
					  &collective)))
			options->collectives |= 1u << collective;
	options->collectives =
		options->collectives ? options->collectives : (1u << NCCL_TUNED_FUNCS) - 1;
	bench->most = bench->most ? bench->most : WEFT_MAX(bench->least, 64 * WEFT_MIB);
	if (!status && options->on_gpu && bench->mallocs)
		return cli_error(CLI_USAGE, "--malloc is for host memory; leave it or --gpu out");
	return status || bench->least <= bench->most
		       ? status
		       : cli_error(CLI_USAGE, "--maxbytes is below --minbytes");
}

static const char *name_of(const struct tune_entrant *entrant, char text[32])
{
	snprintf(text, 32, "%s%s%s",
		 entrant->algorithm < 0 ? "auto" : weft_algorithm_names[entrant->algorithm],
		 entrant->protocol < 0 ? "" : "/",
		 entrant->protocol < 0 ? "" : tune_protocols[entrant->protocol]);
	return text;
}

static const struct tune_entrant *quickest(const struct tune_race *race)
{
	const struct tune_entrant *best = NULL;

	for (const struct tune_entrant *entrant = race->entrants + 1;
	     entrant < race->entrants + race->count; entrant++)
		if (entrant->microseconds > 0 &&
		    (!best || entrant->microseconds < best->microseconds))
			best = entrant;
	return best;
}

static void report(const struct tune_race *race, enum weft_collective collective, size_t bytes,
		   json_object *results)
{
	const struct tune_entrant *best = quickest(race), *own = race->entrants;
	json_object *item = results ? cli_json_append(results) : NULL;
	char name[32];

	if (!item) {
		printf("%-16s%12zu%12.2f%12.2f  %-16s%6.2f\n", bench_collectives[collective], bytes,
		       own->microseconds, best->microseconds, name_of(best, name),
		       own->microseconds / best->microseconds);
		fflush(stdout);
		return;
	}
	cli_json_text(item, "collective", bench_collectives[collective]);
	cli_json_int(item, "bytes", (int64_t)bytes);
	item = cli_json_object(item, "microseconds");
	for (; own < race->entrants + race->count; own++)
		if (own->microseconds > 0)
			cli_json_real(item, name_of(own, name), own->microseconds);
}

/* A row reaches half way to the next size. Beyond the last, the cost model knows as much. */
static int sweep(struct tune_race *race, enum weft_collective collective, struct weft_tuning *table,
		 json_object *results)
{
	const struct bench_options *bench = &race->options->bench;
	size_t least = weft_count_is_per_rank(collective)
			       ? sizeof(float) * (size_t)race->graph.ranks
			       : sizeof(float);
	const struct tune_entrant *chosen = NULL, *best;

	for (size_t bytes = bench->least; bytes <= bench->most; bytes *= bench->factor) {
		if (bytes < least)
			continue;
		if (tune_measure(race, collective, bytes))
			return CLI_FAILED;
		if (!race->entrants->self.rank)
			report(race, collective, bytes, results);
		if (!(best = quickest(race)))
			continue;
		if (!chosen || !(chosen->microseconds > 0) ||
		    best->microseconds < WORTH_A_ROW * chosen->microseconds)
			table->rows[table->count++] =
				(struct weft_tuning_row){ race->options->on_gpu ? WEFT_ENGINE_GPU
										: WEFT_ENGINE_CPU,
							  weft_func_of(collective),
							  race->graph.hosts,
							  race->graph.ranks,
							  0,
							  (chosen = best)->algorithm,
							  best->protocol,
							  0 };
		table->rows[table->count - 1].most_bytes =
			bytes + bytes * WEFT_MIN(bench->factor - 1, 2) / 2;
	}
	return CLI_OK;
}

static json_object *start_report(const struct tune_race *race)
{
	json_object *document =
		race->options->bench.json ? cli_json_document("weft-tune", 1) : NULL;

	if (!document) {
		printf("# weft tune: %d ranks, in %d groups that share memory, "
		       "%s\n%-16s%12s%12s%12s  %-16s%6s\n",
		       race->graph.ranks, race->graph.hosts,
		       race->options->on_gpu ? "on GPUs" : "on host memory", "# collective",
		       "bytes", "auto (us)", "best (us)", "by", "ratio");
		return NULL;
	}
	cli_json_text(document, "engine", race->options->on_gpu ? "gpu" : "cpu");
	cli_json_int(document, "hosts", race->graph.hosts);
	cli_json_int(document, "ranks", race->graph.ranks);
	cli_json_array(document, "results");
	return document;
}

static int run_rank(const struct bench_options *bench, const struct bench_rank *self)
{
	struct tune_race race = { .options = WEFT_CONTAINER_OF(bench, const struct tune_options,
							       bench) };
	struct weft_tuning_row rows[NCCL_TUNED_FUNCS * 41]; /* sizes at least double, up to 2^40 */
	struct weft_tuning table = { rows, 0 };
	json_object *document = NULL;
	int status = self->rank ? CLI_OK : tune_check_file(race.options->path);

	if (self->ranks < 2)
		return cli_error(CLI_USAGE, "there is nothing to tune for one rank");
	if (ncclBcast(&status, 1, ncclInt, 0, self->comm, NULL) || status)
		return CLI_FAILED;
	if (!(status = tune_open(&race, self)) && !self->rank)
		document = start_report(&race);
	for (enum weft_collective collective = 0; !status && collective < WEFT_COLLECTIVES;
	     collective++)
		if (race.options->collectives >> collective & 1)
			status = sweep(&race, collective, &table,
				       document ? json_object_object_get(document, "results")
						: NULL);
	if (!status && !self->rank && !(status = tune_save(race.options->path, &table)) &&
	    !document)
		printf("# Saved %zu rows. To use them: WEFT_TUNING_TABLE=%s\n", table.count,
		       race.options->path);
	if (document)
		cli_json_print(document);
	tune_close(&race);
	return status;
}

int cli_tune(int argc, char **argv)
{
	struct tune_options options = {
		{ .least = 64, .factor = 4, .grouped = 1, .type = WEFT_FLOAT32 },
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
