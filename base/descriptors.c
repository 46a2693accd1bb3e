#include "base/descriptors.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/log.h"

#define HIGHEST_LIMIT (1 << 20) /* Some programs close every descriptor up to the limit. */
#define MAX_OPTIONAL 256

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_optional_fd *kept[MAX_OPTIONAL];
static _Atomic unsigned kept_count;

uint64_t weft_file_size_limit(void)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_FSIZE, &limit) ? UINT64_MAX : limit.rlim_cur;
}

void weft_descriptors_raise_limit(void)
{
	struct rlimit limit, raised;

	getrlimit(RLIMIT_NOFILE, &limit);
	raised = (struct rlimit){ WEFT_MIN(limit.rlim_max, HIGHEST_LIMIT), limit.rlim_max };
	if (limit.rlim_cur < raised.rlim_cur && !setrlimit(RLIMIT_NOFILE, &raised))
		weft_info(WEFT_LOG_INIT | WEFT_LOG_NET,
			  "raised the soft limit on descriptors from %zu to %zu",
			  (size_t)limit.rlim_cur, (size_t)raised.rlim_cur);
}

/* The kernel gives out the lowest free number, so a new descriptor shows how many are in use. */
static bool is_past_quarters(int fd, unsigned quarters_of_limit)
{
	struct rlimit limit;

	return !getrlimit(RLIMIT_NOFILE, &limit) &&
	       (rlim_t)fd >= limit.rlim_cur / 4 * quarters_of_limit;
}

static void lock_kept(void)
{
	pthread_mutex_lock(&lock);
}

static void unlock_kept(void)
{
	pthread_mutex_unlock(&lock);
}

static void close_one(struct weft_optional_fd *optional)
{
	close(optional->fd);
	optional->kept = false;
	kept[optional->slot] = kept[--kept_count];
	kept[optional->slot]->slot = optional->slot;
}

static void close_all_and_unlock(void)
{
	while (kept_count)
		close_one(kept[kept_count - 1]);
	unlock_kept();
}

/* A forked child, such as a data loader, would otherwise keep a dma-buf's GPU memory allocated. */
static void register_fork_handlers(void)
{
	pthread_atfork(lock_kept, unlock_kept, close_all_and_unlock);
}

void weft_optional_fd_keep(struct weft_optional_fd *optional, int fd)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int copy;

	pthread_once(&once, register_fork_handlers);
	lock_kept();
	copy = kept_count < MAX_OPTIONAL ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1;
	if (copy >= 0 && is_past_quarters(copy, 2)) {
		close(copy);
	} else if (copy >= 0) {
		*optional = (struct weft_optional_fd){ true, copy, kept_count };
		kept[kept_count++] = optional;
	}
	unlock_kept();
}

int weft_optional_fd_copy(struct weft_optional_fd *optional)
{
	int copy;

	lock_kept();
	copy = optional->kept ? fcntl(optional->fd, F_DUPFD_CLOEXEC, 0) : -1;
	unlock_kept();
	return copy;
}

void weft_optional_fd_close(struct weft_optional_fd *optional)
{
	lock_kept();
	if (optional->kept)
		close_one(optional);
	unlock_kept();
}

bool weft_descriptors_reclaim(int fd)
{
	bool running_short;

	if (!kept_count)
		return false;
	if (fd < 0)
		running_short = errno == EMFILE || errno == ENFILE;
	else
		running_short = is_past_quarters(fd, 3);
	if (!running_short)
		return false;
	lock_kept();
	close_all_and_unlock();
	return true;
}
