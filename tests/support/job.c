#include "tests/support/job.h"

#include <dirent.h>
#include <net/if.h>
#include <sched.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"

void job_spawn(struct job *job, const char *settings)
{
	/*
	 * A merge of pages into a huge page looks like a leak of 2 MiB. The peer inherits the flag.
	 */
	MUST(!prctl(PR_SET_THP_DISABLE, 1UL, 0UL, 0UL, 0UL));
	peer_start(&job->peer, &(struct net){ .version = ABI_NEWEST }, settings,
		   "recv stream pause");
}

void job_connect(struct job *job)
{
	struct end *tx = &job->tx;

	MUST(peer_try(&job->peer, tx, newest_net(), true, STREAM_BYTES) == OK);
	job->stream = (struct stream){ .net = tx->net,
				       .comm = tx->comm,
				       .mhandle = tx->mhandle,
				       .memory = tx->memory,
				       .sender = true };
	job_move(job, MIB);
}

void job_start(struct job *job, const char *settings)
{
	job_spawn(job, settings);
	job_connect(job);
}

void job_step(struct job *job)
{
	MUST(stream_step(&job->stream) == OK);
}

void job_move(struct job *job, uint64_t bytes)
{
	bytes += job->stream.bytes;
	JOB_UNTIL(job, job->stream.bytes >= bytes);
}

void job_run(struct job *job, uint64_t ms)
{
	DURING(ms)
		job_step(job);
}

void job_await_rails(struct job *job, const char *rails)
{
	char text[160];

	snprintf(text, sizeof(text), "waiting for the stream to be on %s", rails);
	UNTIL_OR_SAY(runs_on(SELF, NEWEST_SENDER, rails), text)
		job_step(job);
}

const char *job_await(struct job *job, int count, const char *text)
{
	JOB_UNTIL(job, capture_count(WEFT_WARN, text) >= count);
	return capture_last(WEFT_WARN, text);
}

int job_await_error(struct job *job)
{
	int result = OK;

	UNTIL(result != OK)
		result = stream_step(&job->stream);
	return result;
}

struct lanes job_end(struct job *job)
{
	job->stream.ending = true;
	JOB_UNTIL(job, job->stream.ended);
	peer_await_pause(&job->peer);
	end_close(&job->tx);
	MUST(peer_end(&job->peer, false) == 0);
	return closed_lanes(true);
}

pid_t shell_start(const char *command)
{
	char *argv[] = { "sh", "-ec", (char *)command, NULL };
	pid_t shell;

	MUST(!posix_spawnp(&shell, "sh", NULL, NULL, argv, environ));
	return shell;
}

void job_await_shell(struct job *job, pid_t shell, const char *command)
{
	int status = -1;

	if (job)
		JOB_UNTIL(job, waitpid(shell, &status, WNOHANG) == shell);
	else
		waitpid(shell, &status, 0);
	if (status)
		fail_test(command, __FILE__, __LINE__);
}

void job_shell(struct job *job, const char *command)
{
	job_await_shell(job, shell_start(command), command);
}

void set_link(const char *name, bool up)
{
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct ifreq request = { 0 };

	weft_text_copy(request.ifr_name, sizeof(request.ifr_name), name);
	MUST(fd >= 0 && !ioctl(fd, SIOCGIFFLAGS, &request));
	if (up)
		request.ifr_flags |= IFF_UP;
	else
		request.ifr_flags &= ~IFF_UP;
	MUST(!ioctl(fd, SIOCSIFFLAGS, &request));
	close(fd);
}

void enter_new_namespace(void)
{
	if (unshare(CLONE_NEWNET))
		cr_skip_test("making network namespaces needs root");
	set_link("lo", true);
}

/*
 * The first hold is a quarter of the stall time. Weft forgets the flaps of a lane that has been up
 * for 32 stall times, so the expected hold starts again if the machine has been as slow as that.
 */
void job_check_flap_damping(struct job *job, void (*set_path)(bool up), const char *best_rails,
			    const char *other_rails, uint64_t stall_ms)
{
	const uint64_t stall = stall_ms * WEFT_MSEC;
	uint64_t restored_at = weft_now();

	for (int flaps = 0; flaps < 6; flaps++) {
		uint64_t lost_at = weft_now();

		set_path(false);
		job_await_rails(job, other_rails);
		if (weft_now() - restored_at >= 32 * stall)
			flaps = 0;
		restored_at = weft_now();
		set_path(true);
		job_await_rails(job, best_rails);
		cr_assert_geq(weft_now() - lost_at, stall / 4 << flaps);
	}
}

struct resource_usage resource_usage_of(pid_t pid)
{
	struct resource_usage resource_usage = { 0 };
	char text[128];
	FILE *status;
	DIR *folder;

	snprintf(text, sizeof(text), "/proc/%d/fd", pid);
	MUST((folder = opendir(text)));
	while (readdir(folder))
		resource_usage.descriptors++;
	closedir(folder);
	snprintf(text, sizeof(text), "/proc/%d/status", pid);
	MUST((status = fopen(text, "re")));
	while (fgets(text, sizeof(text), status)) {
		if (!strncmp(text, "Threads:", 8))
			resource_usage.threads = (int)strtol(text + 8, NULL, 10);
		if (!strncmp(text, "RssAnon:", 8))
			resource_usage.resident_kib = strtol(text + 8, NULL, 10);
		if (!strncmp(text, "VmSize:", 7))
			resource_usage.mapped_kib = strtol(text + 7, NULL, 10);
	}
	fclose(status);
	return resource_usage;
}

/* Returns whether the process holds more than it did, and describes the difference in text. */
static bool has_grown(pid_t pid, const struct resource_usage *before, char *text, size_t size)
{
	struct resource_usage now = resource_usage_of(pid);

#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
	/* A sanitizer keeps freed memory resident, and finds leaks by itself. */
	now.resident_kib = before->resident_kib;
#endif
	snprintf(text, size, "the %s holds %+d descriptors, %+d threads and %+ld KiB",
		 pid == getpid() ? "sender" : "receiver", now.descriptors - before->descriptors,
		 now.threads - before->threads, now.resident_kib - before->resident_kib);
	return now.descriptors > before->descriptors || now.threads > before->threads ||
	       now.resident_kib > before->resident_kib + 2048;
}

void job_await_no_growth(struct job *job, const struct resource_usage before[2])
{
	char text[128];

	UNTIL_OR_SAY(!has_grown(getpid(), &before[0], text, sizeof(text)) &&
			     !has_grown(job->peer.pid, &before[1], text, sizeof(text)),
		     text)
		job_run(job, 20);
}
