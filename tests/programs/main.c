/* The list of programs, and the command line. run.py runs them all on two libraries. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/programs/job.h"

#define MAX_PROGRAMS 256

static const char usage[] =
	"usage: test-programs --list\n"
	"       test-programs [--timeout SECONDS] LIBRARY PROGRAM/LAYOUT...\n"
	"Several programs share their processes, so only their names may differ in the list.\n";

static struct program *programs, **programs_end = &programs;

void add_program(struct program *program)
{
	*programs_end = program;
	programs_end = &program->next;
}

static const char *layout_name(enum layout layout)
{
	return layout == THREADS ? "threads" : layout == PROCESSES ? "processes" : "hosts";
}

static const char *setting_of(const struct program *program)
{
	return program->setting ? program->setting : "-";
}

static void list(void)
{
	for (const struct program *program = programs; program; program = program->next)
		for (enum layout layout = THREADS; layout <= HOSTS; layout *= 2)
			if (program->layouts & layout)
				printf("%s/%s %d %s %s\n", program->name, layout_name(layout),
				       program->ranks, program->alone ? "alone" : "shared",
				       setting_of(program));
}

static const struct program *find(const char *wanted, enum layout *layout)
{
	char name[128];

	for (const struct program *program = programs; program; program = program->next)
		for (*layout = THREADS; *layout <= HOSTS; *layout *= 2) {
			snprintf(name, sizeof(name), "%s/%s", program->name, layout_name(*layout));
			if (program->layouts & *layout && !strcmp(name, wanted))
				return program;
		}
	return NULL;
}

static bool add_to_job(struct job *job, const char *name)
{
	enum layout layout;
	const struct program *program = find(name, &layout), *first = job->programs[0];

	if (!program) {
		fprintf(stderr, "There is no program %s. See --list.\n", name);
		return false;
	}
	if (first && (layout != job->layout || program->ranks != first->ranks ||
		      strcmp(setting_of(program), setting_of(first)) != 0)) {
		fprintf(stderr, "%s cannot share processes with %s. Run it apart.\n", name,
			first->name);
		return false;
	}
	job->layout = layout;
	job->programs[job->program_count++] = program;
	return true;
}

int main(int argc, char **argv)
{
	static const struct program *chosen[MAX_PROGRAMS];
	struct job job = { .programs = chosen, .timeout_s = 20 };

	setvbuf(stdout, NULL, _IOLBF, 0);
	if (argc == 2 && !strcmp(argv[1], "--list")) {
		list();
		return 0;
	}
	if (argc > 2 && !strcmp(argv[1], "--timeout")) {
		job.timeout_s = (int)strtol(argv[2], NULL, 10);
		argc -= 2;
		argv += 2;
	}
	if (argc < 3 || argc > MAX_PROGRAMS || job.timeout_s < 1) {
		fputs(usage, stderr);
		return 2;
	}
	job.library = argv[1];
	for (int i = 2; i < argc; i++)
		if (!add_to_job(&job, argv[i]))
			return 2;
	return !job_run(&job);
}
