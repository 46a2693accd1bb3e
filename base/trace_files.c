/* Traces as files: where they are, whose process lives, and copying and removing them. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/trace.h"

/* Of the dead, the newest are kept as far as these allow. */
#define KEPT_FILES 256
#define KEPT_BYTES (16 * WEFT_MIB)

void weft_trace_folder(const struct weft_config *config, char path[PATH_MAX])
{
	if (*config->trace_folder)
		weft_text_copy(path, PATH_MAX, config->trace_folder);
	else
		snprintf(path, PATH_MAX, "/dev/shm/weft-%u", geteuid());
}

/* The lock has the holder's id as this process's namespace numbers it, or 0 if it does not. */
enum weft_process_state weft_trace_process_state(int fd)
{
	struct flock holder = { .l_type = F_RDLCK };
	char status[256], *state;

	if (fcntl(fd, F_GETLK, &holder) || holder.l_type == F_UNLCK)
		return WEFT_DEAD;
	state = weft_text_read(status, sizeof(status), "/proc/%d/stat", holder.l_pid)
			? strrchr(status, ')')
			: NULL;
	return state && state[1] && (state[2] == 'T' || state[2] == 't') ? WEFT_STOPPED
									 : WEFT_RUNNING;
}

/* Closing a file of this process's would give up its lock, which another copy of Weft may hold. */
static int is_anothers(const struct dirent *entry)
{
	const char *suffix = strrchr(entry->d_name, '.');

	return suffix && !strcmp(suffix, WEFT_TRACE_SUFFIX) &&
	       strtol(entry->d_name, NULL, 10) != getpid();
}

struct remains {
	const char *name;
	int64_t started_at;
	off_t bytes;
};

static bool examine(int folder, const char *name, struct remains *remains)
{
	int fd = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
	struct weft_trace_header head;
	struct stat status;
	bool dead;

	if (fd < 0)
		return false;
	dead = read(fd, &head, sizeof(head)) == sizeof(head) &&
	       !memcmp(head.magic, WEFT_TRACE_MAGIC, sizeof(head.magic)) && !head.dumped_at &&
	       !fstat(fd, &status) && weft_trace_process_state(fd) == WEFT_DEAD;
	if (dead)
		*remains = (struct remains){ name, head.started_at, status.st_size };
	close(fd);
	return dead;
}

static int newest_first(const void *left, const void *right)
{
	const struct remains *a = left, *b = right;

	return (a->started_at < b->started_at) - (a->started_at > b->started_at);
}

void weft_trace_sweep(int folder)
{
	struct dirent **names;
	int count = scandirat(folder, ".", &names, is_anothers, NULL);
	struct remains *dead = count > 0 ? calloc((size_t)count, sizeof(*dead)) : NULL;
	size_t found = 0, bytes = 0;

	for (int i = 0; dead && i < count; i++)
		found += examine(folder, names[i]->d_name, &dead[found]);
	if (found)
		qsort(dead, found, sizeof(*dead), newest_first);
	for (size_t i = 0; i < found; i++)
		if ((bytes += (size_t)dead[i].bytes) > KEPT_BYTES || i >= KEPT_FILES)
			unlinkat(folder, dead[i].name, 0);
	for (int i = 0; i < count; i++)
		free(names[i]);
	if (count >= 0)
		free((void *)names);
	free(dead);
}

/* The kernel does the copying, of memory that other threads are writing. */
static int fill(int to, int from, enum weft_process_state condition)
{
	int64_t now = (int64_t)weft_clock_read(CLOCK_REALTIME);
	uint32_t then = condition;
	off_t at = 0;
	ssize_t copied;

	while ((copied = sendfile(to, from, &at, WEFT_MIB)) > 0)
		;
	if (copied < 0 ||
	    pwrite(to, &then, sizeof(then), offsetof(struct weft_trace_header, condition)) < 0 ||
	    pwrite(to, &now, sizeof(now), offsetof(struct weft_trace_header, dumped_at)) < 0)
		return -errno;
	return 0;
}

int weft_trace_copy(int fd, const struct weft_trace_header *head, enum weft_process_state condition,
		    const char *folder)
{
	char host[sizeof(head->host)], path[PATH_MAX], draft[PATH_MAX + 8];
	int to, err;

	weft_text_copy(host, sizeof(host), head->host);
	for (char *slash; (slash = strchr(host, '/'));)
		*slash = '_';
	snprintf(path, sizeof(path), "%s/%s.%d.%llx" WEFT_DUMP_SUFFIX, folder, host, head->pid,
		 (unsigned long long)head->started_at);
	snprintf(draft, sizeof(draft), "%s.XXXXXX", path);
	mkdir(folder, 0700);
	if ((to = mkostemp(draft, O_CLOEXEC)) < 0)
		return -errno;
	err = fill(to, fd, condition);
	if ((close(to) || (!err && rename(draft, path))) && !err)
		err = -errno;
	if (err)
		unlink(draft);
	return err;
}
