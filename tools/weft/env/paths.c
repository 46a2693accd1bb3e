/* Whether the files and folders that variables name are there. */
#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "tools/weft/env/env.h"

enum path_use {
	READ_FILE,
	READ_FOLDER,
	WRITTEN_FILE, /* its folder must exist */
	LOG_FILE,     /* likewise, but %h and %p are expanded first */
	MADE_FOLDER,  /* it is made if its parent exists */
	LIBRARIES,    /* names or paths with commas between them, of which one must load */
};

static const struct {
	const char *name;
	enum path_use use;
} paths[] = {
	{ "WEFT_TUNING_TABLE", READ_FILE },      { "NCCL_TOPO_FILE", READ_FILE },
	{ "NCCL_GRAPH_FILE", READ_FILE },        { "MSCCL_ALGO_DIR", READ_FOLDER },
	{ "WEFT_RECORD", WRITTEN_FILE },         { "RCCL_REPLAY_FILE", WRITTEN_FILE },
	{ "NCCL_TOPO_DUMP_FILE", WRITTEN_FILE }, { "NCCL_GRAPH_DUMP_FILE", WRITTEN_FILE },
	{ "NCCL_DEBUG_FILE", LOG_FILE },         { "WEFT_TRACE_DIR", MADE_FOLDER },
	{ "WEFT_DUMP_DIR", MADE_FOLDER },        { "NCCL_NET_PLUGIN", LIBRARIES },
	{ "NCCL_TUNER_PLUGIN", LIBRARIES },      { "NCCL_PROFILER_PLUGIN", LIBRARIES },
	{ "NCCL_ENV_PLUGIN", LIBRARIES },        { "NCCL_GIN_PLUGIN", LIBRARIES },
	{ "NCCL_RMA_PLUGIN", LIBRARIES },
};

/* Returns 0, or a positive errno for why the path is not a usable folder or file. */
static int why_unusable(const char *path, bool is_folder)
{
	struct stat status;

	if (stat(path, &status))
		return errno;
	if (S_ISDIR(status.st_mode) != is_folder)
		return is_folder ? ENOTDIR : EISDIR;
	return access(path, is_folder ? X_OK : R_OK) ? errno : 0;
}

/* An entry with no slash is for the loader to find, and may well be found. */
static int why_no_library(const char *value)
{
	char copy[PATH_MAX], *rest = copy;
	int err;

	weft_text_copy(copy, sizeof(copy), value);
	do {
		const char *entry = weft_text_trim(strsep(&rest, ","));

		err = strchr(entry, '/') ? why_unusable(entry, false) : 0;
	} while (err && rest);
	return err;
}

/* *path is changed to the folder, if that is what the verdict is on. */
static int check(enum path_use use, char **path)
{
	int err;

	if (use == LIBRARIES)
		return why_no_library(*path);
	if (use == READ_FILE || use == READ_FOLDER)
		return why_unusable(*path, use == READ_FOLDER);
	if (use == MADE_FOLDER && (err = why_unusable(*path, true)) != ENOENT)
		return err;
	*path = dirname(*path);
	return use == LOG_FILE && strchr(*path, '%') ? 0 : why_unusable(*path, true);
}

void env_check_path(const char *name, struct env_variable *variable)
{
	char copy[PATH_MAX], *path;
	size_t i = 0;
	int err;

	while (i < WEFT_ARRAY_SIZE(paths) && strcmp(name, paths[i].name) != 0)
		i++;
	if (i == WEFT_ARRAY_SIZE(paths))
		return;
	weft_text_copy(copy, sizeof(copy), variable->value);
	/* Weft drops quotes and comments from a value, but NCCL does not. */
	path = variable->kind == ENV_WEFT ? weft_text_clean(copy) : copy;
	err = *path ? check(paths[i].use, &path) : 0;
	if (err)
		snprintf(variable->problem, sizeof(variable->problem),
			 "%s needs %s: %s. Correct it or unset it", name, path, strerror(err));
}
