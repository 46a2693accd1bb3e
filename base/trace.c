#include "base/trace.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"

#define FILE_BYTES ((size_t)WEFT_TRACE_PAGES * WEFT_TRACE_PAGE)
#define CLOSED_TO_KEEP 32

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const struct weft_config *settings;
static struct trace {
	pid_t pid; /* that has tried to make it; a forked child needs its own */
	int fd;
	char path[PATH_MAX + 32];
	union weft_trace_page *pages; /* NULL if there is no file */
	unsigned used, open;
	uint16_t closed[WEFT_TRACE_PAGES]; /* a queue of pages */
	unsigned closed_tail, closed_head;
	bool troubled; /* it has had cause for a dump */
	uint64_t dumped_at;
	uint64_t strangers[WEFT_STRANGERS];
} own;

void weft_trace_use(const struct weft_config *config)
{
	pthread_mutex_lock(&lock);
	settings = config;
	pthread_mutex_unlock(&lock);
}

/* A page that is reserved cannot raise SIGBUS, nor one within the limit SIGXFSZ. */
static int reserve(unsigned page)
{
	off_t at = (off_t)page * WEFT_TRACE_PAGE;
	struct rlimit limit;

	if (page == WEFT_TRACE_PAGES ||
	    (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < (rlim_t)at + WEFT_TRACE_PAGE))
		return EFBIG;
	return posix_fallocate(own.fd, at, WEFT_TRACE_PAGE);
}

static int job_rank(void)
{
	static const char *const names[] = { "RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK",
					     "SLURM_PROCID" };
	long long rank;

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(names); i++)
		if (getenv(names[i]) && weft_text_int(getenv(names[i]), &rank))
			return (int)rank;
	return -1;
}

static void write_head(struct weft_trace_header *head)
{
	head->version = WEFT_TRACE_VERSION;
	head->pid = own.pid;
	head->rank = job_rank();
	head->started_at = (int64_t)weft_clock_read(CLOCK_REALTIME);
	gethostname(head->host, sizeof(head->host) - 1);
	weft_text_copy(head->program, sizeof(head->program), program_invocation_short_name);
	memcpy(head->magic, WEFT_TRACE_MAGIC, sizeof(head->magic));
}

/* Anyone could have made the usual folder, and could then swap the files in it. */
static int enter_folder(const char *path)
{
	struct stat status;
	int folder, err = 0;

	mkdir(path, 0700);
	folder = open(path, O_DIRECTORY | O_CLOEXEC | (*settings->trace_folder ? 0 : O_NOFOLLOW));
	if (folder < 0)
		return errno;
	if (!*settings->trace_folder && (fstat(folder, &status) || status.st_uid != geteuid()))
		err = EPERM;
	else
		weft_trace_sweep(folder);
	close(folder);
	return err;
}

/* The lock on the file tells readers that its process lives. Returns a positive errno. */
static int make_file(const char *folder)
{
	int err = enter_folder(folder);
	void *pages;

	snprintf(own.path, sizeof(own.path), "%s/%d.XXXXXX" WEFT_TRACE_SUFFIX, folder, own.pid);
	if (err || (own.fd = mkostemps(own.path, strlen(WEFT_TRACE_SUFFIX), O_CLOEXEC)) < 0)
		return err ? err : errno;
	err = fcntl(own.fd, F_SETLK, &(struct flock){ .l_type = F_WRLCK }) ? errno : reserve(0);
	pages = err ? MAP_FAILED
		    : mmap(NULL, FILE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, own.fd, 0);
	if (pages == MAP_FAILED) {
		err = err ? err : errno;
		unlink(own.path);
		close(own.fd);
		return err;
	}
	own.pages = pages;
	own.used = 1;
	write_head(&own.pages->head);
	return 0;
}

static bool has_file(void)
{
	char folder[PATH_MAX];
	int err;

	if (!settings || own.pid == getpid())
		return own.pages;
	own = (struct trace){ .pid = getpid() };
	weft_trace_folder(settings, folder);
	if ((err = make_file(folder)))
		weft_log(WEFT_WARN, WEFT_LOG_ALL, err,
			 "`weft top` and `weft why` will not see this process. Set WEFT_TRACE_DIR "
			 "to "
			 "a local folder of your own, in place of %s",
			 folder);
	return own.pages;
}

static union weft_trace_page *take_page(void)
{
	unsigned closed = own.closed_head - own.closed_tail;

	if (closed <= CLOSED_TO_KEEP && !reserve(own.used))
		return &own.pages[own.used++];
	return closed ? &own.pages[own.closed[own.closed_tail++ % WEFT_TRACE_PAGES]] : NULL;
}

union weft_trace_page *weft_trace_add(enum weft_trace_kind kind)
{
	union weft_trace_page *filed, *page;

	pthread_mutex_lock(&lock);
	filed = has_file() ? take_page() : NULL;
	own.open += !!filed;
	pthread_mutex_unlock(&lock);
	if (!(page = filed ? filed : aligned_alloc(_Alignof(union weft_trace_page), sizeof(*page))))
		return NULL;
	memset(page, 0, sizeof(*page));
	page->entry.unseen = !filed;
	page->entry.kind = kind;
	return page;
}

/* A forked child leaves its parent's entries alone. */
void weft_trace_close(struct weft_trace_entry *entry)
{
	if (!entry || entry->unseen) {
		free(entry);
		return;
	}
	pthread_mutex_lock(&lock);
	if (own.pid == getpid() && weft_covers(own.pages, FILE_BYTES, entry, 1)) {
		entry->closed = true;
		own.closed[own.closed_head++ % WEFT_TRACE_PAGES] =
			(uint16_t)((union weft_trace_page *)entry - own.pages);
		own.open--;
	}
	pthread_mutex_unlock(&lock);
}

static void dump(enum weft_process_state condition)
{
	int err = weft_trace_copy(own.fd, &own.pages->head, condition, settings->dump_folder);

	if (err && !own.dumped_at)
		weft_log(WEFT_WARN, WEFT_LOG_ALL, -err, "cannot write to WEFT_DUMP_DIR=%s",
			 settings->dump_folder);
	own.dumped_at = weft_now();
}

void weft_trace_dump(void)
{
	pthread_mutex_lock(&lock);
	own.troubled = own.pages;
	if (own.pages && *settings->dump_folder &&
	    (!own.dumped_at || weft_now() - own.dumped_at >= WEFT_SEC))
		dump(WEFT_RUNNING);
	pthread_mutex_unlock(&lock);
}

void weft_trace_fail(struct weft_trace_entry *entry, const char *why)
{
	weft_text_copy(entry->why, sizeof(entry->why), why);
	entry->failed = true;
	weft_trace_dump();
}

uint64_t weft_trace_count_stranger(enum weft_stranger kind)
{
	uint64_t count;

	pthread_mutex_lock(&lock);
	if (has_file())
		own.pages->head.strangers[kind]++;
	count = ++own.strangers[kind];
	pthread_mutex_unlock(&lock);
	return count;
}

void weft_trace_count_frames(const uint64_t counts[WEFT_FRAME_COUNTS])
{
	pthread_mutex_lock(&lock);
	for (int i = 0; i < WEFT_FRAME_COUNTS && has_file(); i++)
		own.pages->head.frames[i] += counts[i];
	pthread_mutex_unlock(&lock);
}

/*
 * One that leaves entries open may be what others wait for. It only tries the lock, since exit()
 * may have been called from a signal handler.
 */
__attribute__((destructor)) static void leave(void)
{
	if (pthread_mutex_trylock(&lock))
		return;
	if (own.pages && own.pid == getpid()) {
		if (own.troubled && *settings->dump_folder)
			dump(WEFT_DEAD);
		if (!own.troubled && !own.open)
			unlink(own.path);
	}
	pthread_mutex_unlock(&lock);
}
