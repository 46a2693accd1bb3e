/* Loading the schedules in MSCCL_ALGO_DIR. Each rank checks them itself, so none runs unchecked. */
#include <dirent.h>
#include <limits.h>
#include <stdlib.h>
#include <strings.h>

#include "collectives/tuning/selector.h"

#define MAX_FILES 1024

static int is_xml(const struct dirent *entry)
{
	const char *dot = strrchr(entry->d_name, '.');

	return *entry->d_name != '.' && dot && !strcasecmp(dot, ".xml");
}

/* alphasort() would follow the locale, which ranks need not share. */
static int compare_by_name(const struct dirent **a, const struct dirent **b)
{
	return strcmp((*a)->d_name, (*b)->d_name);
}

/* A schedule for another number of ranks, or one that Weft does not support, is left out. */
static int load_schedule(struct weft_selector *selector, const char *path, int ranks, int rank)
{
	struct weft_schedule *schedule = &selector->schedules[selector->schedule_count];
	FILE *file = fopen(path, "re");
	char why[400];
	int err;

	if (!file)
		return weft_fail(errno, "cannot open %s in MSCCL_ALGO_DIR", path);
	err = weft_schedule_read(schedule, file, ranks, why, sizeof(why));
	fclose(file);
	if (err == -EOPNOTSUPP && rank == 0)
		weft_warn("%s is left out: %s", path, why);
	if (err == -EOPNOTSUPP || err == -ESRCH)
		return 0;
	if (err)
		return weft_refuse(EINVAL, "%s: %s. Fix it, or take it out of MSCCL_ALGO_DIR", path,
				   why);
	for (int other = 0; other < ranks; other++) {
		if (other != rank) {
			weft_plan_free(schedule->plans[other]);
			schedule->plans[other] = NULL;
		}
	}
	weft_info(WEFT_LOG_INIT, "rank %d has schedule %d from %s", rank, selector->schedule_count,
		  path);
	selector->schedule_count++;
	return 0;
}

static int allocate_schedules(struct weft_selector *selector, const char *folder, int count)
{
	if (count > MAX_FILES)
		return weft_refuse(EINVAL, "MSCCL_ALGO_DIR=%s has %d XML files; the limit is %d",
				   folder, count, MAX_FILES);
	selector->schedules = calloc((size_t)count + 1, sizeof(*selector->schedules));
	return selector->schedules ? 0 : weft_fail(ENOMEM, "cannot allocate %d schedules", count);
}

int weft_msccl_dir_load(struct weft_selector *selector, const char *folder, int ranks, int rank)
{
	struct dirent **entries;
	int count = scandir(folder, &entries, is_xml, compare_by_name), err;

	if (count < 0)
		return weft_fail(errno, "cannot read the folder MSCCL_ALGO_DIR=%s", folder);
	err = allocate_schedules(selector, folder, count);
	for (int i = 0; i < count; i++) {
		char path[PATH_MAX];

		snprintf(path, sizeof(path), "%s/%s", folder, entries[i]->d_name);
		if (!err)
			err = load_schedule(selector, path, ranks, rank);
		free(entries[i]);
	}
	free((void *)entries);
	return err;
}
