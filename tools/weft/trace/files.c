/* Finding traces in folders, and saving them as dumps. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "tools/weft/trace/trace.h"

#define ALL_USERS_FOLDERS WEFT_TRACE_FOLDER_STEM "[0-9]*"

/*
 * A file that was listed in a folder may have been removed since, or may not have its header yet.
 * Neither is an error.
 */
static int load_file(struct traces *traces, int folder, const char *name, const char *path,
		     int flags)
{
	int fd = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY | flags);
	bool listed = folder != AT_FDCWD, gone = fd < 0 && errno == ENOENT;
	const char *why = fd < 0 ? strerror(errno) : traces_add_file(traces, fd);
	char magic = 0, shown[PATH_MAX];

	if (why && listed && (gone || (fd >= 0 && pread(fd, &magic, 1, 0) >= 0 && !magic)))
		why = NULL;
	if (fd >= 0)
		close(fd);
	if (!why)
		return CLI_OK;
	return cli_error(listed ? CLI_OK : CLI_FAILED, "cannot use %s: %s",
			 weft_text_printable(shown, sizeof(shown), path), why);
}

static int is_trace(const struct dirent *entry)
{
	const char *suffix = strrchr(entry->d_name, '.');

	return suffix && (!strcmp(suffix, WEFT_TRACE_SUFFIX) || !strcmp(suffix, WEFT_DUMP_SUFFIX));
}

/* Returns 0 or a positive errno. */
static int load_folder(struct traces *traces, const char *path, int flags)
{
	int folder = open(path, O_DIRECTORY | O_CLOEXEC | flags), count, err;
	struct dirent **names;

	if (folder < 0)
		return errno;
	count = scandirat(folder, ".", &names, is_trace, versionsort);
	err = count < 0 ? errno : 0;
	for (int i = 0; i < count; i++) {
		char file[PATH_MAX + NAME_MAX + 2];

		snprintf(file, sizeof(file), "%s/%s", path, names[i]->d_name);
		load_file(traces, folder, names[i]->d_name, file, flags);
		free(names[i]);
	}
	if (!err)
		free((void *)names);
	close(folder);
	return err;
}

/* Any user can make such a folder, so no link is followed, and none can fail the reading. */
static void load_all_users(struct traces *traces)
{
	glob_t found;

	if (glob(ALL_USERS_FOLDERS, 0, NULL, &found))
		return;
	for (size_t i = 0; i < found.gl_pathc; i++)
		load_folder(traces, found.gl_pathv[i], O_NOFOLLOW);
	globfree(&found);
}

static int load_this_host(struct traces *traces)
{
	struct weft_config config;
	char folder[PATH_MAX];
	int err;

	weft_config_read(&config, environ);
	if (!geteuid() && !*config.trace_folder) {
		load_all_users(traces);
		return CLI_OK;
	}
	weft_trace_folder(&config, folder);
	err = load_folder(traces, folder, 0);
	if (err && err != ENOENT)
		return cli_error(CLI_FAILED, "cannot read %s: %s", folder, strerror(err));
	return CLI_OK;
}

int traces_load(struct traces *traces, char *const *paths, int count)
{
	int status = count ? CLI_OK : load_this_host(traces);

	for (int i = 0; i < count && !status; i++) {
		int err = load_folder(traces, paths[i], 0);

		if (err == ENOTDIR)
			status = load_file(traces, AT_FDCWD, paths[i], paths[i], 0);
		else if (err)
			status = cli_error(CLI_FAILED, "cannot read %s: %s", paths[i],
					   strerror(err));
	}
	return status;
}

int traces_save(const struct traces *traces, const char *folder)
{
	const struct trace *trace;

	TRACE_EACH(trace, traces) {
		int err = weft_trace_save(trace->pages, trace->count, folder);

		if (err)
			return cli_error(CLI_FAILED, "cannot save to %s: %s", folder,
					 strerror(-err));
	}
	return CLI_OK;
}
