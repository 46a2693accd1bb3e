/*
 * The parent is not a rank itself. A rank may wait for ever for a peer that has not come, so only a
 * process outside the job can be sure to notice a death.
 */
#include "tools/weft/bench/ranks.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "tools/weft/cli.h"

/* How long rank 0 may take to finish its report, once a rank has failed or the output has closed.
 */
#define GRACE (2 * WEFT_SEC)
#define NEVER UINT64_MAX

struct forked_ranks {
	pid_t *pids; /* by rank; 0 if the rank is not running */
	int ranks, running;
	int status;
	bool output_closed;
	uint64_t deadline; /* at which the ranks that are left are killed */
};

static void end_within(struct forked_ranks *job, uint64_t time)
{
	job->deadline = WEFT_MIN(job->deadline, weft_now() + time);
}

static int report_closed_output(void)
{
	return cli_error(CLI_FAILED, "rank 0's output was closed, so the job ends");
}

static void note_signal(struct forked_ranks *job, int rank, int number)
{
	if (!rank && number == SIGPIPE)
		job->status = report_closed_output();
	else
		job->status =
			cli_error(CLI_FAILED, "rank %d (pid %d) was killed by signal %d (%s)%s",
				  rank, job->pids[rank], number, strsignal(number),
				  number == SIGKILL ? "; if nobody sent that, the host may "
						      "have run out of memory"
						    : "");
	end_within(job, 0);
}

/* Rank 0 has explained its own failure, if its status is one of the command's. */
static void note_failure(struct forked_ranks *job, int rank, int status)
{
	bool is_own_status = status == CLI_FAILED || status == CLI_USAGE;

	if (!is_own_status || (rank && !job->status))
		cli_error(CLI_FAILED, "rank %d (pid %d) exited with status %d", rank,
			  job->pids[rank], status);
	if (!rank || !job->status)
		job->status = is_own_status ? status : CLI_FAILED;
	end_within(job, rank ? GRACE : 0);
}

static void reap_ended(struct forked_ranks *job)
{
	for (int rank = 0, how; rank < job->ranks; rank++) {
		if (!job->pids[rank] || waitpid(job->pids[rank], &how, WNOHANG) <= 0)
			continue;
		if (WIFSIGNALED(how))
			note_signal(job, rank, WTERMSIG(how));
		else if (WEXITSTATUS(how))
			note_failure(job, rank, WEXITSTATUS(how));
		job->pids[rank] = 0;
		job->running--;
	}
}

/* Wait until no rank runs, or until the deadline. `child_signals` is a signalfd for SIGCHLD. */
static void watch(struct forked_ranks *job, int child_signals)
{
	for (uint64_t now = weft_now(); job->running && now < job->deadline; now = weft_now()) {
		/* A pipe or a socket whose reader has gone has an event, even if none is asked for.
		 */
		struct pollfd fds[] = { { .fd = child_signals, .events = POLLIN },
					{ .fd = job->output_closed ? -1 : STDOUT_FILENO } };
		struct signalfd_siginfo info;

		poll(fds, WEFT_ARRAY_SIZE(fds),
		     job->deadline == NEVER ? -1 : (int)((job->deadline - now) / WEFT_MSEC) + 1);
		if (fds[1].revents) {
			job->output_closed = true;
			end_within(job, GRACE);
		}
		if (read(child_signals, &info, sizeof(info)) > 0)
			reap_ended(job);
	}
}

/* A stopped rank is named, since it is the likely cause of a timeout. */
static void kill_remaining(struct forked_ranks *job)
{
	for (int rank = 0; rank < job->ranks; rank++) {
		siginfo_t info = { 0 };
		pid_t pid = job->pids[rank];

		if (!pid)
			continue;
		if (!waitid(P_PID, (id_t)pid, &info, WSTOPPED | WNOHANG) && info.si_pid)
			cli_error(CLI_FAILED, "rank %d (pid %d) was stopped", rank, pid);
		kill(pid, SIGKILL);
	}
	for (int rank = 0; rank < job->ranks; rank++)
		if (job->pids[rank])
			waitpid(job->pids[rank], NULL, 0);
}

/* Returns the rank in a child, and -1 in the parent. */
static int fork_all(struct forked_ranks *job)
{
	pid_t parent = getpid();

	fflush(stdout);
	for (; job->running < job->ranks; job->running++) {
		pid_t child = fork();

		if (!child) {
			prctl(PR_SET_PDEATHSIG, SIGKILL);
			if (getppid() != parent)
				_exit(CLI_FAILED);
			return job->running;
		}
		if (child < 0) {
			job->status = cli_error(CLI_FAILED, "cannot fork rank %d; see 'ulimit -u'",
						job->running);
			end_within(job, 0);
			break;
		}
		job->pids[job->running] = child;
	}
	return -1;
}

static int supervise(struct forked_ranks *job, int child_signals)
{
	/* Standard error may be the closed pipe too. */
	signal(SIGPIPE, SIG_IGN);
	watch(job, child_signals);
	if (job->running && !job->status)
		job->status = report_closed_output();
	kill_remaining(job);
	return job->status;
}

int bench_fork_ranks(int ranks, int (*body)(int rank, void *context), void *context)
{
	struct forked_ranks job = { .ranks = ranks, .deadline = NEVER };
	int child_signals, rank, status = CLI_OK;
	sigset_t blocked, before;

	sigemptyset(&blocked);
	sigaddset(&blocked, SIGCHLD);
	child_signals = signalfd(-1, &blocked, SFD_NONBLOCK | SFD_CLOEXEC);
	if (child_signals < 0)
		return cli_error(CLI_FAILED, "cannot watch the ranks: %s", strerror(errno));
	job.pids = calloc((size_t)ranks, sizeof(*job.pids));
	if (!job.pids) {
		close(child_signals);
		return cli_error(CLI_FAILED, "there is no memory for the list of ranks");
	}
	/* If the caller's parent left SIGCHLD ignored, the kernel would discard the statuses. */
	signal(SIGCHLD, SIG_DFL);
	sigprocmask(SIG_BLOCK, &blocked, &before);
	rank = fork_all(&job);
	if (rank < 0)
		status = supervise(&job, child_signals);
	sigprocmask(SIG_SETMASK, &before, NULL);
	close(child_signals);
	free(job.pids);
	if (rank < 0)
		return status;
	status = body(rank, context);
	if (fflush(stdout) || ferror(stdout))
		status = cli_error(CLI_FAILED, "cannot write the output");
	exit(status);
}
