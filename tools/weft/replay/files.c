/* Finding the files of a recording, and opening them. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/weft/replay/replay.h"

static int map_file(const char *path, void **bytes, size_t *size)
{
	int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC), status = CLI_OK;
	struct stat about;

	if (fd < 0)
		return cli_error(CLI_FAILED, "cannot open %s: %s", path, strerror(errno));
	if (fstat(fd, &about) || !S_ISREG(about.st_mode)) {
		status = cli_error(CLI_FAILED,
				   "%s is not a plain file. Name the recording's files, "
				   "or the BASE.EXT that WEFT_RECORD had",
				   path);
	} else if (about.st_size) {
		*size = (size_t)about.st_size;
		*bytes = mmap(NULL, *size, PROT_READ, MAP_PRIVATE, fd, 0);
		if (*bytes == MAP_FAILED)
			status = cli_error(CLI_FAILED, "cannot read %s: %s", path, strerror(errno));
	}
	close(fd);
	return status;
}

/* Add the file `name`, whose folder is the first folder_len characters of `path`. */
static int add_process(struct replay_script *script, const char *path, size_t folder_len,
		       const char *name)
{
	struct replay_process *all = replay_allocate(script->process_count + 1, sizeof(*all));
	struct replay_process *process = &all[script->process_count];
	void *bytes = NULL;
	size_t size = 0;

	if (script->processes)
		memcpy(all, script->processes, script->process_count * sizeof(*all));
	free(script->processes);
	script->processes = all;
	script->process_count++;
	process->path = replay_allocate(folder_len + strlen(name), 1);
	sprintf(process->path, "%.*s%s", (int)folder_len, path, name);
	if (map_file(process->path, &bytes, &size))
		return CLI_FAILED;
	return weft_recording_read(&process->recording, bytes, size, script->why,
				   sizeof(script->why))
		       ? cli_error(CLI_FAILED, "%s %s", process->path, script->why)
		       : CLI_OK;
}

bool replay_is_file_of(const char *path, const char *setting)
{
	const char *name = basename(path), *base = basename(setting);
	const char *extension = weft_record_extension(base);
	size_t stem = (size_t)(extension - base), tail = strlen(extension), digits;

	if (strncmp(name, base, stem) != 0 || name[stem] != '.')
		return false;
	name += stem + 1;
	digits = strspn(name, "0123456789");
	return digits && name[digits] == '.' && strlen(name) > digits + tail &&
	       !strcmp(strchr(name, '\0') - tail, extension);
}

int replay_open(struct replay_script *script, const char *name)
{
	size_t folder_len = (size_t)(basename(name) - name), before = script->process_count;
	struct dirent **found = NULL;
	char path[PATH_MAX];
	int count, status = CLI_OK;
	struct stat about;

	if (!stat(name, &about) && !S_ISDIR(about.st_mode))
		return add_process(script, "", 0, name);
	snprintf(path, sizeof(path), "%.*s.", (int)folder_len, name);
	count = scandir(path, &found, NULL, versionsort);
	for (int i = 0; i < count; i++) {
		if (!status && replay_is_file_of(found[i]->d_name, name))
			status = add_process(script, name, folder_len, found[i]->d_name);
		free(found[i]);
	}
	free(found);
	if (script->process_count > before)
		return status;
	return cli_error(CLI_FAILED,
			 "there is no file %s, nor %.*s.PID.HOST%s. Name the recording's files, or "
			 "the BASE.EXT that WEFT_RECORD had",
			 name, (int)(weft_record_extension(name) - name), name,
			 weft_record_extension(name));
}
