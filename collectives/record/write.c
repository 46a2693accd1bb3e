#include "collectives/record/write.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/syscall.h>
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
	uint64_t bytes, max_bytes;
	uint64_t epoch; /* added to the monotonic clock, so that recorded time never steps back */
} file = { .fd = -1 };

/* This stops at the process's limit on file size, where a write would raise SIGXFSZ. */
static int write_all(struct iovec *parts, int count)
{
	while (count) {
		ssize_t done;

		if (file.bytes >= file.max_bytes)
			return -EFBIG;
		done = writev(file.fd, parts, count);
		if (done < 0 && errno == EINTR)
			continue;
		if (done <= 0)
			return weft_negated(done ? errno : ENOSPC);
		file.bytes += (size_t)done;
		for (; count && (size_t)done >= parts->iov_len; count--, parts++)
			done -= (ssize_t)parts->iov_len;
		if (count)
			*parts = (struct iovec){ (char *)parts->iov_base + done,
						 parts->iov_len - (size_t)done };
	}
	return 0;
}

static int append_record(const struct weft_record *record)
{
	const struct weft_record_layout *layout = &weft_record_layouts[record->kind];
	struct {
		struct weft_record_hdr hdr;
		uint64_t words[WEFT_FIELDS];
	} out = { .hdr = { .kind = record->kind,
			   .thread = (uint32_t)syscall(SYS_gettid),
			   .time = file.epoch + weft_now() } };
	struct iovec parts[WEFT_RECORD_LISTS + 2];
	size_t words = 0, size, len = (size_t)record->items * layout->item_bytes;
	uint64_t padding = 0;
	int count = 1;

	for (int i = 0; i < WEFT_FIELDS; i++) {
		if (layout->fields >> i & 1 && record->fields[i]) {
			out.hdr.present |= UINT64_C(1) << i;
			out.words[words++] = record->fields[i];
		}
	}
	size = sizeof(out.hdr) + 8 * words;
	parts[0] = (struct iovec){ &out, size };
	for (int i = 0; len && i < WEFT_RECORD_LISTS && layout->lists[i]; i++, size += len)
		parts[count++] = (struct iovec){ (void *)record->lists[i], len };
	if (size % 8)
		parts[count++] = (struct iovec){ &padding, 8 - size % 8 };
	out.hdr.size = (uint32_t)WEFT_ROUND_UP(size, 8);
	out.hdr.checksum =
		weft_record_checksum(WEFT_RECORD_SEED, (char *)&out + sizeof(out.hdr.checksum),
				     parts[0].iov_len - sizeof(out.hdr.checksum));
	for (int i = 1; i < count; i++)
		out.hdr.checksum =
			weft_record_checksum(out.hdr.checksum, parts[i].iov_base, parts[i].iov_len);
	return write_all(parts, count);
}

/*
 * An existing file of this name is from an earlier process. It is removed, so that the recording
 * cannot inherit its owner, its mode or its links.
 */
static int create_file(const char *setting, const char *host)
{
	const char *extension = weft_record_extension(setting);
	struct weft_record_file_hdr hdr = { WEFT_RECORD_MAGIC, WEFT_RECORD_VERSION };
	struct rlimit limit;

	snprintf(file.path, sizeof(file.path), "%.*s.%d.%s%s", (int)(extension - setting), setting,
		 getpid(), host, extension);
	unlink(file.path);
	file.fd = open(file.path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (file.fd < 0)
		return weft_negated(errno);
	file.bytes = 0;
	file.max_bytes = getrlimit(RLIMIT_FSIZE, &limit) ? RLIM_INFINITY : limit.rlim_cur;
	file.epoch = weft_clock_read(CLOCK_REALTIME) - weft_now();
	return write_all(&(struct iovec){ &hdr, sizeof(hdr) }, 1);
}

static void lock_file(void)
{
	pthread_mutex_lock(&lock);
}

static void unlock_file(void)
{
	pthread_mutex_unlock(&lock);
}

static void close_file(void)
{
	if (file.fd >= 0)
		close(file.fd);
	file.fd = -1;
}

static void close_in_child(void)
{
	close_file();
	unlock_file();
}

/* This runs before the lock is first taken, so that no child inherits the lock while it is held. */
static void register_fork_handlers(void)
{
	pthread_atfork(lock_file, unlock_file, close_in_child);
}

/* Returns -ENODATA if no recording is wanted. */
static int start_recording(void)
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
	err = create_file(*config.record ? config.record : config.replay_file, host);
	return err ? err
		   : append_record(&(struct weft_record){
			     WEFT_RECORD_PROCESS, .pid = self.pid, .token = self.process,
			     .items = (int64_t)strlen(host), .lists = { host } });
}

int64_t weft_record_write(const struct weft_record *record)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int64_t offset;
	int err = 0;

	pthread_once(&once, register_fork_handlers);
	lock_file();
	if (weft_record_off)
		err = -ENODATA;
	else if (file.fd < 0)
		err = start_recording();
	offset = (int64_t)file.bytes;
	if (!err)
		err = append_record(record);
	if (err) {
		weft_record_off = true;
		close_file();
	}
	unlock_file();
	if (err && err != -ENODATA)
		weft_warn(
			"cannot record to %s: %s. The job goes on unrecorded; WEFT_RECORD needs a "
			"folder that can be written and has room",
			file.path, strerror(-err));
	return err ? 0 : offset;
}
