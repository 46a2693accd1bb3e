/* The `weft` command. */
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/conffile.h"
#include "tools/weft/cli.h"
#include "tools/weft/env/env.h"

static const struct {
	const char *name;
	int (*run)(int argc, char **argv);
	const char *summary;
} commands[] = {
	{ "run", cli_run, "run a job with the plugin, or with the library in NCCL's place" },
	{ "info", cli_info, "list the devices a job would get, and why others were skipped" },
	{ "doctor", cli_doctor,
	  "find what would break a job on this host, between two or in a fleet" },
	{ "topo", cli_topo, "show the paths between GPUs and NICs, here or in a topology file" },
	{ "perf", cli_perf, "measure latency and bandwidth through the plugin" },
	{ "top", cli_top, "watch the connections of running jobs" },
	{ "stats", cli_stats, "give their counters as JSON, or serve them to Prometheus" },
	{ "why", cli_why, "name the rank or the link that holds a job up, or slows it" },
	{ "bench", cli_bench, "time and check a collective of the library" },
	{ "plan", cli_plan,
	  "prove an MSCCL schedule right, or explain the library's choice of plan" },
	{ "tune", cli_tune, "time the library's algorithms, and save the quickest as a table" },
	{ "replay", cli_replay, "rerun a recording of the library's calls, or convert it" },
	{ "plot", cli_plot, "draw saved results" },
	{ "env", cli_env, "list the settings, and check those that are set" },
};

static void usage(FILE *out)
{
	fputs("Usage: weft COMMAND [OPTIONS]\n\n", out);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(commands); i++)
		fprintf(out, "  %-8s%s\n", commands[i].name, commands[i].summary);
	fputs("\n`weft COMMAND --help` has the options. `weft --version` gives the release and its "
	      "parts,\n"
	      "and `weft --prefix` the folder that has Weft's bin/, lib/ and include/.\n"
	      "Exit status: 0 success, 1 failure, 2 bad usage.\n",
	      out);
}

static int print_prefix(void)
{
	char self[PATH_MAX];

	if (!realpath("/proc/self/exe", self))
		return cli_error(CLI_FAILED, "cannot tell where Weft is installed: %m");
	puts(dirname(dirname(self)));
	return CLI_OK;
}

static int run(int argc, char **argv)
{
	if (argc < 2) {
		usage(stderr);
		return CLI_USAGE;
	}
	if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help")) {
		usage(stdout);
		return CLI_OK;
	}
	if (!strcmp(argv[1], "--version")) {
		cli_print_version();
		return CLI_OK;
	}
	if (!strcmp(argv[1], "--prefix"))
		return print_prefix();
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(commands); i++) {
		if (!strcmp(argv[1], commands[i].name)) {
			if (commands[i].run != cli_run) /* A job reads the files itself. */
				cli_file_problems =
					weft_conffile_load(cli_warn, env_remember_source);
			return commands[i].run(argc - 1, argv + 1);
		}
	}
	cli_error(CLI_USAGE, "there is no command '%s'", argv[1]);
	usage(stderr);
	return CLI_USAGE;
}

int main(int argc, char **argv)
{
	int status = run(argc, argv);

	if (fflush(stdout) || ferror(stdout))
		return cli_error(CLI_FAILED, "cannot write the output");
	return status;
}
