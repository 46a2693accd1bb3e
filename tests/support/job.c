#include "tests/support/job.h"

#include <dirent.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

void job_spawn(struct job *job, const char *settings)
{
	/* The peer inherits this. Merging pages into a huge one looks like a leak of 2 MiB. */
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

void job_move(struct job *job, uint64_t bytes)
{
	bytes += job->stream.bytes;
	JOB_UNTIL(job, job->stream.bytes >= bytes);
}

void job_run(struct job *job, uint64_t ms)
{
	DURING(ms)
		MUST(stream_step(&job->stream) == OK);
}

const char *job_await(struct job *job, int count, const char *text)
{
	JOB_UNTIL(job, capture_count(WEFT_WARN, text) >= count);
	return capture_last(WEFT_WARN, text);
}

void job_shell(struct job *job, const char *command)
{
	char *argv[] = { "sh", "-ec", (char *)command, NULL };
	int status = -1;
	pid_t pid;

	MUST(!posix_spawnp(&pid, "sh", NULL, NULL, argv, environ));
	if (job)
		JOB_UNTIL(job, waitpid(pid, &status, WNOHANG) == pid);
	else
		waitpid(pid, &status, 0);
	if (status)
		fail_test(command, __FILE__, __LINE__);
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

struct holdings holdings_of(pid_t pid)
{
	struct holdings holdings = { 0 };
	char text[128];
	FILE *status;
	DIR *folder;

	snprintf(text, sizeof(text), "/proc/%d/fd", pid);
	MUST((folder = opendir(text)));
	while (readdir(folder))
		holdings.descriptors++;
	closedir(folder);
	snprintf(text, sizeof(text), "/proc/%d/status", pid);
	MUST((status = fopen(text, "re")));
	while (fgets(text, sizeof(text), status)) {
		if (!strncmp(text, "Threads:", 8))
			holdings.threads = (int)strtol(text + 8, NULL, 10);
		if (!strncmp(text, "RssAnon:", 8))
			holdings.resident_kib = strtol(text + 8, NULL, 10);
		if (!strncmp(text, "VmSize:", 7))
			holdings.mapped_kib = strtol(text + 7, NULL, 10);
	}
	fclose(status);
	return holdings;
}

/* Returns whether it holds more than it did, and says what. */
static bool has_grown(pid_t pid, const struct holdings *before, char *text, size_t size)
{
	struct holdings now = holdings_of(pid);

#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
	now.resident_kib = before->resident_kib; /* they keep what is freed, and find leaks */
#endif
	snprintf(text, size, "the %s holds %+d descriptors, %+d threads and %+ld KiB",
		 pid == getpid() ? "sender" : "receiver", now.descriptors - before->descriptors,
		 now.threads - before->threads, now.resident_kib - before->resident_kib);
	return now.descriptors > before->descriptors || now.threads > before->threads ||
	       now.resident_kib > before->resident_kib + 2048;
}

void job_await_flat(struct job *job, const struct holdings before[2])
{
	char text[128];

	UNTIL_OR_SAY(!has_grown(getpid(), &before[0], text, sizeof(text)) &&
			     !has_grown(job->peer.pid, &before[1], text, sizeof(text)),
		     text)
		job_run(job, 20);
}
