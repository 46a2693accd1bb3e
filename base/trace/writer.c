#include "base/trace.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/descriptors.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/text.h"

#define FILE_BYTES ((size_t)WEFT_TRACE_PAGES * WEFT_TRACE_PAGE)
#define CLOSED_TO_KEEP 32
#define HALF_LIFE_STALL_TIMES 16

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const struct weft_config *settings;
static struct trace_writer {
	pid_t pid; /* The process that tried to make the file. A forked child makes its own. */
	int fd;
	char path[PATH_MAX + 32];
	union weft_trace_page *pages; /* NULL if there is no file */
	unsigned used;
	uint16_t closed[WEFT_TRACE_PAGES]; /* a ring of the pages of closed entries, oldest first */
	unsigned closed_tail, closed_head;
	bool keep_file; /* a failure or a stall has called for a dump */
	uint64_t dumped_at;
	uint64_t strangers[WEFT_STRANGERS];
} own;
static struct weft_trace_header no_header;
static struct weft_trace_header *_Atomic own_header = &no_header;

WEFT_IN_FORKED_CHILD(reset_lock)
{
	pthread_mutex_init(&lock, NULL);
	own_header = &no_header;
}

struct weft_trace_header *weft_trace_header(void)
{
	return own_header;
}

void weft_trace_note_alive(void)
{
	own_header->seen_at = (int64_t)weft_clock_read(CLOCK_REALTIME);
}

void weft_trace_use(const struct weft_config *config)
{
	pthread_mutex_lock(&lock);
	settings = config;
	pthread_mutex_unlock(&lock);
}

/*
 * Allocate a page of the file. Returns 0 or a positive errno. Writing an allocated page cannot
 * raise SIGBUS, and checking RLIMIT_FSIZE first avoids SIGXFSZ.
 */
static int reserve_page(unsigned page)
{
	off_t at = (off_t)page * WEFT_TRACE_PAGE;

	if (page == WEFT_TRACE_PAGES || weft_file_size_limit() < (uint64_t)at + WEFT_TRACE_PAGE)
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

/*
 * Each row is a variable that is the same for all of a job's processes, and one that tells its
 * parts apart. torchrun's id is "none" unless it was given one.
 */
static void name_job(char *name, size_t size)
{
	static const char *const sources[][3] = {
		{ "SLURM_JOB_ID", ".", "SLURM_STEP_ID" },
		{ "PBS_JOBID" },
		{ "LSB_JOBID" },
		{ "TORCHELASTIC_RUN_ID" },
		{ "PMIX_NAMESPACE" },
		{ "MASTER_ADDR", ":", "MASTER_PORT" },
	};

	weft_text_copy(name, size, settings->job);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(sources) && !*name; i++) {
		const char *first = getenv(sources[i][0]);
		const char *second = sources[i][2] ? getenv(sources[i][2]) : NULL;

		if (first && strcmp(first, "none") != 0)
			snprintf(name, size, "%s%s%s", first, second ? sources[i][1] : "",
				 second ? second : "");
	}
}

static void write_header(struct weft_trace_header *header)
{
	header->version = WEFT_TRACE_VERSION;
	header->pid = own.pid;
	header->rank = job_rank();
	header->started_at = (int64_t)weft_clock_read(CLOCK_REALTIME);
	gethostname(header->host, sizeof(header->host) - 1);
	weft_text_copy(header->program, sizeof(header->program), program_invocation_short_name);
	name_job(header->job, sizeof(header->job));
	weft_text_copy(header->release, sizeof(header->release), WEFT_RELEASE);
	header->uid = geteuid();
	header->half_life_ms = HALF_LIFE_STALL_TIMES * (uint32_t)settings->stall_ms;
	header->seen_at = header->started_at;
	own_header = header;
	memcpy(header->magic, WEFT_TRACE_MAGIC, sizeof(header->magic));
}

/*
 * Make the folder, and sweep old traces from it. Another user could have made the default folder
 * first, and could then swap the files in it, so that folder must belong to this user.
 */
static int prepare_folder(const char *path)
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

/* The lock on the file tells readers that its process is alive. Returns 0 or a positive errno. */
static int make_file(const char *folder)
{
	int err = prepare_folder(folder);
	void *pages;

	if (err)
		return err;
	snprintf(own.path, sizeof(own.path), "%s/%d.XXXXXX" WEFT_TRACE_SUFFIX, folder, own.pid);
	own.fd = mkostemps(own.path, strlen(WEFT_TRACE_SUFFIX), O_CLOEXEC);
	if (own.fd < 0)
		return errno;
	if (fcntl(own.fd, F_SETLK, &(struct flock){ .l_type = F_WRLCK }))
		err = errno;
	else
		err = reserve_page(0);
	if (err)
		goto remove_file;
	pages = mmap(NULL, FILE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, own.fd, 0);
	if (pages == MAP_FAILED) {
		err = errno;
		goto remove_file;
	}
	own.pages = pages;
	own.used = 1;
	write_header(&own.pages->header);
	return 0;

remove_file:
	unlink(own.path);
	close(own.fd);
	return err;
}

/* Make this process's file on the first call. Returns whether there is a file. */
static bool ensure_file(void)
{
	char folder[PATH_MAX];
	int err;

	if (!settings || own.pid == getpid())
		return own.pages;
	own = (struct trace_writer){ .pid = getpid() };
	weft_trace_folder(settings, folder);
	err = make_file(folder);
	if (err)
		weft_log(WEFT_WARN, WEFT_LOG_ALL, err,
			 "`weft top` and `weft why` will not see this process. Set WEFT_TRACE_DIR "
			 "to a local folder of your own, in place of %s",
			 folder);
	return own.pages;
}

static union weft_trace_page *take_page(void)
{
	unsigned closed = own.closed_head - own.closed_tail;

	if (closed <= CLOSED_TO_KEEP && !reserve_page(own.used))
		return &own.pages[own.used++];
	if (!closed)
		return NULL;
	return &own.pages[own.closed[own.closed_tail++ % WEFT_TRACE_PAGES]];
}

union weft_trace_page *weft_trace_add(enum weft_trace_kind kind)
{
	union weft_trace_page *in_file, *page;

	pthread_mutex_lock(&lock);
	in_file = ensure_file() ? take_page() : NULL;
	page = in_file ? in_file : aligned_alloc(_Alignof(union weft_trace_page), sizeof(*page));
	if (page) {
		memset(page, 0, sizeof(*page));
		page->entry.not_in_file = !in_file;
		page->entry.kind = kind;
	}
	pthread_mutex_unlock(&lock);
	weft_trace_note_alive();
	return page;
}

/* A forked child leaves its parent's entries alone. */
void weft_trace_close(struct weft_trace_entry *entry)
{
	if (!entry || entry->not_in_file) {
		free(entry);
		return;
	}
	pthread_mutex_lock(&lock);
	if (own.pid == getpid() && weft_covers(own.pages, FILE_BYTES, entry, 1)) {
		entry->closed = true;
		own.closed[own.closed_head++ % WEFT_TRACE_PAGES] =
			(uint16_t)((union weft_trace_page *)entry - own.pages);
	}
	pthread_mutex_unlock(&lock);
}

static void dump(enum weft_process_state condition)
{
	int err = weft_trace_copy(own.fd, &own.pages->header, condition, settings->dump_folder);

	if (err && !own.dumped_at)
		weft_log(WEFT_WARN, WEFT_LOG_ALL, -err, "cannot write to WEFT_DUMP_DIR=%s",
			 settings->dump_folder);
	own.dumped_at = weft_now();
}

void weft_trace_dump(void)
{
	weft_trace_note_alive();
	pthread_mutex_lock(&lock);
	own.keep_file = own.pages != NULL;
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
	if (ensure_file())
		own.pages->header.strangers[kind]++;
	count = ++own.strangers[kind];
	pthread_mutex_unlock(&lock);
	return count;
}

void weft_trace_count_corruptions(const char *rail, uint64_t count)
{
	pthread_mutex_lock(&lock);
	for (int i = 0; i < WEFT_TRACE_RAILS && ensure_file(); i++) {
		struct weft_trace_corruptions *entry = &own.pages->header.corruptions[i];

		if (!entry->count)
			weft_text_copy(entry->rail, sizeof(entry->rail), rail);
		if (!strncmp(entry->rail, rail, sizeof(entry->rail) - 1)) {
			entry->count += count;
			break;
		}
	}
	pthread_mutex_unlock(&lock);
}

void weft_trace_count_frames(const uint64_t counts[WEFT_FRAME_COUNTS])
{
	pthread_mutex_lock(&lock);
	for (int i = 0; i < WEFT_FRAME_COUNTS && ensure_file(); i++)
		own.pages->header.frames[i] += counts[i];
	pthread_mutex_unlock(&lock);
}

/* The service thread frees a connection some time after its owner has closed it. */
static bool has_open_entries(void)
{
	for (const union weft_trace_page *page = own.pages + 1; page < own.pages + own.used; page++)
		if (!page->entry.closed &&
		    (page->entry.kind == WEFT_TRACE_COMM ||
		     (page->entry.kind == WEFT_TRACE_CONN && !page->conn.closed_by_owner)))
			return true;
	return false;
}

/*
 * A process that exits with entries open may be the one that others wait for, so its file is kept.
 * The lock is only tried, since exit() may have been called from a signal handler.
 */
__attribute__((destructor)) static void finish_at_exit(void)
{
	if (pthread_mutex_trylock(&lock))
		return;
	if (own.pages && own.pid == getpid()) {
		if (own.keep_file && *settings->dump_folder)
			dump(WEFT_DEAD);
		if (!own.keep_file && !has_open_entries())
			unlink(own.path);
	}
	pthread_mutex_unlock(&lock);
}
