/* `weft plan check`: proving MSCCL schedules right. */
#include <errno.h>
#include <string.h>

#include "collectives/plans/schedule.h"
#include "tools/weft/plan/plan.h"

static const char *placement_of(const struct weft_schedule *schedule)
{
	if (schedule->supports[true] && schedule->supports[false])
		return "in and out of place";
	return schedule->supports[true] ? "in place" : "out of place";
}

static int check_file(const char *path)
{
	struct weft_schedule schedule;
	FILE *file = fopen(path, "re");
	char why[400];
	int err;

	if (!file)
		return cli_error(CLI_FAILED, "cannot open %s: %s", path, strerror(errno));
	err = weft_schedule_read(&schedule, file, 0, why, sizeof(why));
	fclose(file);
	if (err)
		return cli_error(CLI_FAILED, "%s: %s", path, why);
	printf("%s is right: %s of %d ranks, %s, in %d chunks, from %llu bytes", path,
	       weft_collective_names[schedule.collective], schedule.ranks, placement_of(&schedule),
	       schedule.chunks, (unsigned long long)schedule.min_bytes);
	if (schedule.max_bytes != UINT64_MAX)
		printf(" to %llu", (unsigned long long)schedule.max_bytes);
	printf("\n");
	weft_schedule_free(&schedule);
	return CLI_OK;
}

int plan_check(int argc, char **argv)
{
	static const struct option known[] = { { "help", no_argument, NULL, 'h' }, { 0 } };
	int status = CLI_OK, letter = getopt_long(argc, argv, "h", known, NULL);

	if (letter == 'h')
		return plan_help();
	if (letter != -1 || optind == argc)
		return cli_bad_usage("plan", NULL);
	for (; optind < argc; optind++)
		status |= check_file(argv[optind]);
	return status;
}
