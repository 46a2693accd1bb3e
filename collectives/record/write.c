#include "collectives/record/write.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "collectives/oob/peer.h"

_Atomic bool weft_record_off;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
	int fd;
	char path[PATH_MAX];
	uint64_t bytes, most;
	uint64_t epoch; /* the wall clock less the monotonic one, so that time never steps back */
} file = { .fd = -1 };

/* A write at the process's limit would raise SIGXFSZ. */
static int put(struct iovec *parts, int count)
{
	while (count) {
		ssize_t done;

		if (file.bytes >= file.most)
			return -EFBIG;
		done = writev(file.fd, parts, count);
		if (done < 0 && errno == EINTR)
			continue;
		if (done <= 0)
			return weft_negated(done ? errno : ENOSPC);
		file.bytes += (size_t)done;
		for (; count && (size_t)done >= parts->iov_len; count--)
			done -= (ssize_t)parts++->iov_len;
		if (count)
			*parts = (struct iovec){ (char *)parts->iov_base + done,
						 parts->iov_len - (size_t)done };
	}
	return 0;
}

static int append(const struct weft_record *record)
{
	const struct weft_record_layout *form = &weft_record_layouts[record->kind];
	struct {
		struct weft_record_hdr head;
		uint64_t words[WEFT_FIELDS];
	} out = { .head = { .checksum = WEFT_RECORD_SEED,
			    .kind = record->kind,
			    .thread = (uint32_t)gettid(),
			    .time = file.epoch + weft_now() } };
	struct iovec parts[WEFT_RECORD_LISTS + 2];
	size_t words = 0, size, len = (size_t)record->items * form->item_bytes;
	uint64_t padding = 0;
	int count = 1;

	for (int i = 0; i < WEFT_FIELDS; i++) {
		if (form->fields >> i & 1 && record->fields[i]) {
			out.head.present |= UINT64_C(1) << i;
			out.words[words++] = record->fields[i];
		}
	}
	parts[0] = (struct iovec){ &out, size = sizeof(out.head) + 8 * words };
	for (int i = 0; len && i < WEFT_RECORD_LISTS && form->lists[i]; i++, size += len)
		parts[count++] = (struct iovec){ (void *)record->lists[i], len };
	if (size % 8)
		parts[count++] = (struct iovec){ &padding, -size % 8 };
	out.head.size = (uint32_t)WEFT_ROUND_UP(size, 8);
	for (size_t i = 0, from = sizeof(out.head.checksum); i < (size_t)count; i++, from = 0)
		out.head.checksum =
			weft_record_checksum(out.head.checksum, (char *)parts[i].iov_base + from,
					     parts[i].iov_len - from);
	return put(parts, count);
}

/* A file of that name is from an earlier process. A new one has no other owner, mode or link. */
static int create(const char *setting, const char *host)
{
	const char *extension = weft_record_extension(setting);
	struct rlimit limit;

	snprintf(file.path, sizeof(file.path), "%.*s.%d.%s%s", (int)(extension - setting), setting,
		 getpid(), host, extension);
	unlink(file.path);
	file.fd = open(file.path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (file.fd < 0)
		return weft_negated(errno);
	file.bytes = 0;
	file.most = getrlimit(RLIMIT_FSIZE, &limit) ? RLIM_INFINITY : limit.rlim_cur;
	file.epoch = weft_clock_read(CLOCK_REALTIME) - weft_now();
	return put(&(struct iovec){ &(struct weft_record_file_hdr){ WEFT_RECORD_MAGIC,
								    WEFT_RECORD_VERSION },
				    sizeof(struct weft_record_file_hdr) },
		   1);
}

static void take(void)
{
	pthread_mutex_lock(&lock);
}

static void give(void)
{
	pthread_mutex_unlock(&lock);
}

static void close_file(void)
{
	if (file.fd >= 0)
		close(file.fd);
	file.fd = -1;
}

static void leave_to_parent(void)
{
	close_file();
	give();
}

/* Before the lock is first taken, so that no child inherits it held. */
static void watch_forks(void)
{
	pthread_atfork(take, give, leave_to_parent);
}

/* Returns -ENODATA if no recording is wanted. */
static int start(void)
{
	static struct weft_config config;
	struct weft_peer self = { 0 };
	char host[HOST_NAME_MAX + 1] = "";
	int err;

	weft_config_read(&config, environ);
	if (!*config.record && !*config.replay_file)
		return -ENODATA;
	weft_peer_locate(&config, &self);
	gethostname(host, sizeof(host) - 1);
	err = create(*config.record ? config.record : config.replay_file, host);
	return err ? err
		   : append(&(struct weft_record){
			     WEFT_RECORD_PROCESS, .pid = self.pid, .token = self.process,
			     .items = (int64_t)strlen(host), .lists = { host } });
}

int64_t weft_record_write(const struct weft_record *record)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int64_t offset;
	int err;

	pthread_once(&once, watch_forks);
	take();
	err = weft_record_off ? -ENODATA : file.fd < 0 ? start() : 0;
	offset = (int64_t)file.bytes;
	if (!err)
		err = append(record);
	if (err) {
		weft_record_off = true;
		close_file();
	}
	give();
	if (err && err != -ENODATA)
		weft_warn(
			"cannot record to %s: %s. The job goes on unrecorded; WEFT_RECORD needs a "
			"folder that can be written and has room",
			file.path, strerror(-err));
	return err ? 0 : offset;
}
