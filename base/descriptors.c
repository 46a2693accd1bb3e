#include "base/descriptors.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/log.h"

#define HIGHEST_LIMIT (1 << 20) /* some programs close every descriptor up to the limit */
#define MOST_OPTIONAL 256

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_optional_fd *kept[MOST_OPTIONAL];
static _Atomic unsigned kept_count;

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

/* The kernel gives out the lowest number that is free, so a new one tells how many are in use. */
static bool is_past(int fd, unsigned quarters_of_limit)
{
	struct rlimit limit;

	return !getrlimit(RLIMIT_NOFILE, &limit) &&
	       (rlim_t)fd >= limit.rlim_cur / 4 * quarters_of_limit;
}

static void take_lock(void)
{
	pthread_mutex_lock(&lock);
}

static void give_lock(void)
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

static void close_all_and_give_lock(void)
{
	while (kept_count)
		close_one(kept[kept_count - 1]);
	give_lock();
}

/* A child such as a data loader would keep a dma-buf's GPU memory allocated. */
static void watch_forks(void)
{
	pthread_atfork(take_lock, give_lock, close_all_and_give_lock);
}

void weft_optional_fd_keep(struct weft_optional_fd *optional, int fd)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int copy;

	pthread_once(&once, watch_forks);
	take_lock();
	copy = kept_count < MOST_OPTIONAL ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1;
	if (copy >= 0 && is_past(copy, 2)) {
		close(copy);
	} else if (copy >= 0) {
		*optional = (struct weft_optional_fd){ true, copy, kept_count };
		kept[kept_count++] = optional;
	}
	give_lock();
}

int weft_optional_fd_copy(struct weft_optional_fd *optional)
{
	int copy;

	take_lock();
	copy = optional->kept ? fcntl(optional->fd, F_DUPFD_CLOEXEC, 0) : -1;
	give_lock();
	return copy;
}

void weft_optional_fd_close(struct weft_optional_fd *optional)
{
	take_lock();
	if (optional->kept)
		close_one(optional);
	give_lock();
}

bool weft_descriptors_make_room(int fd)
{
	if (!kept_count || !(fd < 0 ? errno == EMFILE || errno == ENFILE : is_past(fd, 3)))
		return false;
	take_lock();
	close_all_and_give_lock();
	return true;
}
