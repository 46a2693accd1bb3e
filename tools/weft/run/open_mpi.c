/* Passing the settings through Open MPI's mpirun, to the ranks on other hosts. */
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/weft/run/run.h"

#define LIST "mca_base_env_list"

/* Find the file that execvp() would run, with its links followed. */
static bool find_program(const char *name, char path[PATH_MAX])
{
	const char *folders = getenv("PATH");

	if (strchr(name, '/'))
		return realpath(name, path);
	for (char *rest = run_format("%s", folders ? folders : "/bin:/usr/bin"); rest;) {
		const char *folder = strsep(&rest, ":");

		if (realpath(run_format("%s/%s", *folder ? folder : ".", name), path) &&
		    !access(path, X_OK))
			return true;
	}
	return false;
}

/* Other MPIs have an mpirun too. They pass the environment on, and would refuse -x. */
static bool is_open_mpi(const char *command)
{
	char path[PATH_MAX];
	const char *name;

	if (!find_program(command, path))
		return false;
	name = strrchr(path, '/') + 1;
	if (!strcmp(name, "orterun") || !strcmp(name, "mpirun.openmpi"))
		return true;
	return !strcmp(name, "mpirun") && !access(run_format("%s/ompi_info", dirname(path)), X_OK);
}

static char *extend_list(const char *list, const struct run_settings *settings)
{
	const char *delimiter = getenv("OMPI_MCA_" LIST "_delimiter");
	char *longer = run_format("%s", list);

	for (int i = 0; i < settings->count; i++)
		longer = run_format("%s%s%s", longer, delimiter ? delimiter : ";",
				    settings->items[i].name);
	return longer;
}

/* Colons separate the programs of one job, and each needs its own options. */
static char **add_options(char **command, size_t words, const struct run_settings *settings)
{
	char **longer = run_allocate((words * (1 + 2 * RUN_MAX_SETTINGS) + 1) * sizeof(*longer));
	char **next = longer;

	for (size_t word = 0; word < words; word++) {
		*next++ = command[word];
		if (word && strcmp(command[word], ":") != 0)
			continue;
		for (int i = 0; i < settings->count; i++) {
			*next++ = "-x";
			*next++ = (char *)settings->items[i].name;
		}
	}
	return longer;
}

char **run_forward_settings(char **command, const struct run_settings *settings)
{
	const char *list = getenv("OMPI_MCA_" LIST);
	size_t words;

	if (!is_open_mpi(command[0]))
		return command;
	/* mpirun refuses -x beside a list of variables, so a job that has a list gets a longer one.
	 */
	for (words = 1; command[words]; words++) {
		if (!strcmp(command[words - 1], LIST)) {
			command[words] = extend_list(command[words], settings);
			return command;
		}
	}
	if (!list)
		return add_options(command, words, settings);
	setenv("OMPI_MCA_" LIST, extend_list(list, settings), 1);
	return command;
}
