/*
 * Trace files: finding them, telling whether their process is alive, and copying and removing them.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/trace.h"

/* The newest traces of dead processes are kept, within these limits. */
#define KEPT_FILES 256
#define KEPT_BYTES (16 * WEFT_MIB)

void weft_trace_folder(const struct weft_config *config, char path[PATH_MAX])
{
	if (*config->trace_folder)
		weft_text_copy(path, PATH_MAX, config->trace_folder);
	else
		snprintf(path, PATH_MAX, WEFT_TRACE_FOLDER_STEM "%u", geteuid());
}

/* The file's lock gives its holder's pid in this process's namespace, or 0 if it has none there. */
enum weft_process_state weft_trace_process_state(int fd)
{
	struct flock holder = { .l_type = F_RDLCK };
	char status[256], *name_end;

	if (fcntl(fd, F_GETLK, &holder) || holder.l_type == F_UNLCK)
		return WEFT_DEAD;
	if (!weft_text_read(status, sizeof(status), "/proc/%d/stat", holder.l_pid))
		return WEFT_RUNNING;
	/* The line reads "PID (NAME) STATE ...". */
	name_end = strrchr(status, ')');
	if (name_end && name_end[1] && (name_end[2] == 'T' || name_end[2] == 't'))
		return WEFT_STOPPED;
	return WEFT_RUNNING;
}

/*
 * This process's own traces are never opened, because closing one would release its lock, which
 * another copy of Weft in the process may hold.
 */
static int is_other_process_trace(const struct dirent *entry)
{
	const char *suffix = strrchr(entry->d_name, '.');

	return suffix && !strcmp(suffix, WEFT_TRACE_SUFFIX) &&
	       strtol(entry->d_name, NULL, 10) != getpid();
}

struct dead_trace {
	const char *name;
	int64_t started_at;
	off_t bytes;
};

static bool read_if_dead(int folder, const char *name, struct dead_trace *dead_trace)
{
	int fd = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
	struct weft_trace_header header;
	struct stat status;
	bool dead;

	if (fd < 0)
		return false;
	dead = read(fd, &header, sizeof(header)) == sizeof(header) &&
	       !memcmp(header.magic, WEFT_TRACE_MAGIC, sizeof(header.magic)) && !header.dumped_at &&
	       !fstat(fd, &status) && weft_trace_process_state(fd) == WEFT_DEAD;
	if (dead)
		*dead_trace = (struct dead_trace){ name, header.started_at, status.st_size };
	close(fd);
	return dead;
}

static int newest_first(const void *left, const void *right)
{
	const struct dead_trace *a = left, *b = right;

	return (a->started_at < b->started_at) - (a->started_at > b->started_at);
}

void weft_trace_sweep(int folder)
{
	struct dirent **names;
	int count = scandirat(folder, ".", &names, is_other_process_trace, NULL);
	struct dead_trace *dead = count > 0 ? calloc((size_t)count, sizeof(*dead)) : NULL;
	size_t found = 0, bytes = 0;

	for (int i = 0; dead && i < count; i++)
		if (read_if_dead(folder, names[i]->d_name, &dead[found]))
			found++;
	if (found)
		qsort(dead, found, sizeof(*dead), newest_first);
	for (size_t i = 0; i < found; i++) {
		bytes += (size_t)dead[i].bytes;
		if (bytes > KEPT_BYTES || i >= KEPT_FILES)
			unlinkat(folder, dead[i].name, 0);
	}
	for (int i = 0; i < count; i++)
		free(names[i]);
	if (count >= 0)
		free((void *)names);
	free(dead);
}

/* Other threads are writing the pages, so the kernel copies them and no thread of ours races. */
static int copy_contents(int to, int from, enum weft_process_state condition, int64_t dumped_at)
{
	int64_t now = dumped_at ? dumped_at : (int64_t)weft_clock_read(CLOCK_REALTIME);
	uint32_t stored_condition = condition;
	off_t at = 0;
	ssize_t copied;

	do
		copied = sendfile(to, from, &at, WEFT_MIB);
	while (copied > 0);
	if (copied < 0 ||
	    pwrite(to, &stored_condition, sizeof(stored_condition),
		   offsetof(struct weft_trace_header, condition)) < 0 ||
	    pwrite(to, &now, sizeof(now), offsetof(struct weft_trace_header, dumped_at)) < 0)
		return -errno;
	return 0;
}

int weft_trace_copy(int fd, const struct weft_trace_header *header,
		    enum weft_process_state condition, const char *folder)
{
	char host[sizeof(header->host)], path[PATH_MAX], temporary[PATH_MAX + 8];
	int to, err;

	weft_text_copy(host, sizeof(host), header->host);
	for (char *slash = strchr(host, '/'); slash; slash = strchr(slash, '/'))
		*slash = '_';
	snprintf(path, sizeof(path), "%s/%s.%d.%llx" WEFT_DUMP_SUFFIX, folder, host, header->pid,
		 (unsigned long long)header->started_at);
	snprintf(temporary, sizeof(temporary), "%s.XXXXXX", path);
	mkdir(folder, 0700);
	to = mkostemp(temporary, O_CLOEXEC);
	if (to < 0)
		return -errno;
	err = copy_contents(to, fd, condition, header->dumped_at);
	if (close(to) && !err)
		err = -errno;
	if (!err && rename(temporary, path))
		err = -errno;
	if (err)
		unlink(temporary);
	return err;
}

int weft_trace_save(const union weft_trace_page *pages, size_t count, const char *folder)
{
	int fd = memfd_create("dump", MFD_CLOEXEC), err;
	ssize_t written;

	if (fd < 0)
		return -errno;
	written = write(fd, pages, count * sizeof(*pages));
	if (written == (ssize_t)(count * sizeof(*pages)))
		err = weft_trace_copy(fd, &pages->header, pages->header.condition, folder);
	else
		err = written < 0 ? -errno : -ENOSPC;
	close(fd);
	return err;
}
