/* The options of `weft replay`. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/settings.h"
#include "tools/weft/replay/replay.h"

static const char help[] =
	"Usage: weft replay [OPTIONS] RECORDING...\n\n"
	"Reruns the library's calls that a job recorded with WEFT_RECORD=BASE.EXT, on dummy data, "
	"and\n"
	"times them. RECORDING is that BASE.EXT, or the files BASE.PID.HOST.EXT. It forks a "
	"process for\n"
	"each file; under mpirun, srun or torchrun it takes its processes from them.\n\n"
	"      --gpu             use GPU memory (default: host memory)\n"
	"      --json            print the timings as JSON\n"
	"      --convert FORMAT  run nothing, and print the calls as json or as a perfetto "
	"timeline\n\n"
	"Example: WEFT_RECORD=job.rec weft bench all_reduce && weft replay job.rec\n";

enum {
	AS_JSON,
	AS_TIMELINE,
	AS_TIMINGS
};

static struct replay_script script;
static int output = AS_TIMINGS;
static bool on_gpu, json;

static int parse_option(int letter, const char *value)
{
	switch (letter) {
	case 'g':
		on_gpu = true;
		return CLI_OK;
	case 'j':
		json = true;
		return CLI_OK;
	case 'c':
		return cli_choose(value, (const char *const[]){ "json", "perfetto" }, AS_TIMINGS,
				  &output);
	case 'h':
		fputs(help, stdout);
		return -1;
	default:
		return cli_bad_usage("replay", NULL);
	}
}

/* Returns an exit status, or -1 after --help. */
static int parse(int argc, char **argv)
{
	static const struct option known[] = {
		{ "gpu", 0, NULL, 'g' },
		{ "json", 0, NULL, 'j' },
		{ "convert", 1, NULL, 'c' },
		{ "help", 0, NULL, 'h' },
		{ 0 },
	};
	int letter, status = CLI_OK;

	while (!status && (letter = getopt_long(argc, argv, "h", known, NULL)) >= 0)
		status = parse_option(letter, optarg);
	if (!status && optind == argc)
		return cli_error(CLI_USAGE, "name a recording; see `weft replay --help`");
	if (!status && on_gpu && output != AS_TIMINGS)
		return cli_error(CLI_USAGE, "--convert runs nothing, so leave out --gpu");
	return status;
}

/*
 * The shell that made the recording may still have the setting. The replay would then add files to
 * its own input.
 */
static void stop_recording_over_input(void)
{
	struct weft_config config;

	weft_config_read(&config, environ);
	for (size_t i = 0; i < script.process_count; i++) {
		if (replay_is_file_of(script.processes[i].path,
				      *config.record ? config.record : config.replay_file)) {
			setenv("WEFT_RECORD", "", 1);
			setenv("RCCL_REPLAY_FILE", "", 1);
		}
	}
}

static int run_rank(const struct bench_options *options, const struct bench_rank *self)
{
	(void)options;
	return replay_run(&script, self, on_gpu, json);
}

static int run(void)
{
	if (replay_script_make(&script))
		return cli_error(CLI_FAILED, "%s", script.why);
	stop_recording_over_input();
	setenv("WEFT_DEVICE", "cpu", 1);
	setenv("NCCL_COMM_BLOCKING", "1", 1);
	setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
	return bench_launch(
		&(struct bench_options){ .default_ranks = WEFT_MAX(script.active_count, 1) },
		run_rank);
}

int cli_replay(int argc, char **argv)
{
	int status = parse(argc, argv);

	while (!status && optind < argc)
		status = replay_open(&script, argv[optind++]);
	if (!status && output == AS_TIMINGS)
		status = run();
	else if (!status && output == AS_JSON)
		replay_print_json(&script);
	else if (!status)
		replay_print_timeline(&script);
	replay_script_free(&script);
	return WEFT_MAX(status, CLI_OK);
}
