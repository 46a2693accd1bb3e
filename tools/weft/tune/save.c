/* Adding rows to a table's file, which may have other clusters' rows and its owner's comments. */
#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "tools/weft/tune/tune.h"

int tune_check_file(const char *path)
{
	struct weft_tuning table = { 0 };
	FILE *file = fopen(path, "re");
	char why[320], folder[PATH_MAX];
	bool good;

	weft_text_copy(folder, sizeof(folder), path);
	if ((!file && errno != ENOENT) || access(dirname(folder), W_OK)) {
		snprintf(why, sizeof(why), "%s", strerror(errno));
		good = false;
	} else {
		good = !file || weft_tuning_read(&table, file, why, sizeof(why));
	}
	if (file)
		fclose(file);
	free(table.rows);
	return good ? CLI_OK
		    : cli_error(CLI_FAILED, "cannot add to %s: %s. Name another file with --output",
				path, why);
}

/* Whether a line of the old file is a row that the new table replaces. */
static bool is_outdated(const char *line, const struct weft_tuning *table)
{
	struct weft_tuning old = { 0 };
	char text[512], why[8];
	int len = snprintf(text, sizeof(text), "weft-tuning 1\n%.400s", line);
	FILE *file = fmemopen(text, (size_t)len, "r");
	bool outdated = false;

	if (file && weft_tuning_read(&old, file, why, sizeof(why)) && old.count)
		for (const struct weft_tuning_row *row = table->rows;
		     row < table->rows + table->count; row++)
			outdated |= row->engine == old.rows->engine &&
				    row->collective == old.rows->collective &&
				    row->hosts == old.rows->hosts && row->ranks == old.rows->ranks;
	if (file)
		fclose(file);
	free(old.rows);
	return outdated;
}

static void merge(FILE *old, const struct weft_tuning *table, FILE *file)
{
	char *line = NULL, text[WEFT_TUNING_ROW_BYTES];
	size_t size = 0;
	struct stat before;

	if (!fstat(fileno(old), &before))
		fchmod(fileno(file), before.st_mode & 0777);
	while (getline(&line, &size, old) > 0)
		if (!is_outdated(line, table))
			fprintf(file, "%s%s", line, strchr(line, '\n') ? "" : "\n");
	free(line);
	for (size_t i = 0; i < table->count; i++) {
		weft_tuning_describe(&table->rows[i], text);
		fprintf(file, "%s\n", text);
	}
}

/* Jobs may be reading the file, so it is replaced in one step, by renaming a draft. */
int tune_save(const char *path, const struct weft_tuning *table)
{
	char target[PATH_MAX], draft[PATH_MAX + 16];
	FILE *old = fopen(path, "re"), *file;

	if (!realpath(path, target))
		weft_text_copy(target, sizeof(target), path);
	snprintf(draft, sizeof(draft), "%s.%d", target, getpid());
	file = fopen(draft, "wxe");
	if (file && old)
		merge(old, table, file);
	else if (file)
		weft_tuning_write(table, file);
	if (old)
		fclose(old);
	if (!file || fclose(file))
		return cli_error(CLI_FAILED, "cannot write %s: %s", draft, strerror(errno));
	if (tune_check_file(draft)) /* the merged table may have too many rows */
		return CLI_FAILED;
	return rename(draft, target) ? cli_error(CLI_FAILED, "cannot rename %s to %s: %s", draft,
						 target, strerror(errno))
				     : CLI_OK;
}
