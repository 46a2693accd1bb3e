/* The options of `weft run`, and the start of the job. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/conffile.h"
#include "tools/weft/cli.h"
#include "tools/weft/run/run.h"

/* The statuses that a shell gives. */
#define CANNOT_RUN 126
#define NOT_FOUND 127

static const char help[] =
	"Usage: weft run [--library] [--] COMMAND [ARGUMENT...]\n"
	"       weft run [--library] --print\n\n"
	"Sets the variables that make NCCL or RCCL send through Weft's plugin, and runs COMMAND.\n"
	"COMMAND may be a rank, or a launcher such as torchrun, srun or mpirun.\n\n"
	"  --library   use Weft's collective library in place of NCCL or RCCL\n"
	"  --print     run nothing, and print the variables as commands for a shell\n\n"
	"COMMAND takes over this process, so it gets the signals and gives the exit status.\n"
	"The status is 127 if COMMAND is not found, and 126 if it cannot be run.\n\n"
	"Example: weft run -- torchrun --nproc-per-node 8 train.py\n";

/* The job itself, or `weft env`, reports what is wrong in NCCL's configuration files. */
static void ignore(const char *problem)
{
	(void)problem;
}

/*
 * The choice takes NCCL's configuration files into account. Their lines must not stay in the
 * environment, where they would override the files of the job's other hosts.
 */
static int choose_with_files(bool library, struct run_settings *settings)
{
	size_t count = 0;
	char **before;
	int status;

	while (environ[count])
		count++;
	before = run_allocate((count + 1) * sizeof(*before));
	memcpy(before, environ, count * sizeof(*before));
	weft_conffile_load(ignore, NULL);
	status = run_choose_settings(library, settings);
	environ = before;
	return status;
}

static void print_export(const char *name, const char *value)
{
	printf("export %s='", name);
	for (; *value; value++) {
		if (*value == '\'')
			fputs("'\\''", stdout);
		else
			putchar(*value);
	}
	puts("'");
}

static int start(char **command, const struct run_settings *settings)
{
	int status;

	for (int i = 0; i < settings->count; i++)
		if (setenv(settings->items[i].name, settings->items[i].value, 1))
			return cli_error(CLI_FAILED, "cannot set %s: %m", settings->items[i].name);
	execvp(command[0], run_forward_settings(command, settings));
	status = errno == ENOENT ? NOT_FOUND : CANNOT_RUN;
	cli_error(CLI_FAILED, "cannot run '%s': %m", command[0]);
	return status;
}

int cli_run(int argc, char **argv)
{
	static const struct option options[] = { { "library", no_argument, NULL, 'l' },
						 { "print", no_argument, NULL, 'p' },
						 { "help", no_argument, NULL, 'h' },
						 { 0 } };
	struct run_settings settings = { 0 };
	bool library = false, print = false;
	int option;

	/* With the +, options end at the first word of the command. */
	while ((option = getopt_long(argc, argv, "+h", options, NULL)) != -1) {
		if (option == 'h') {
			fputs(help, stdout);
			return CLI_OK;
		}
		if (option == '?')
			return cli_bad_usage("run", NULL);
		*(option == 'l' ? &library : &print) = true;
	}
	if (print && optind < argc)
		return cli_bad_usage("run", argv[optind]);
	if (!print && optind == argc)
		return cli_error(CLI_USAGE,
				 "name a command, as in `weft run -- torchrun train.py`");
	if (choose_with_files(library, &settings))
		return CLI_FAILED;
	if (!print)
		return start(argv + optind, &settings);
	for (int i = 0; i < settings.count; i++)
		print_export(settings.items[i].name, settings.items[i].value);
	return CLI_OK;
}
