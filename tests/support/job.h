/* A stream from this process to a peer process, which is kept moving while a test causes faults. */
#ifndef WEFT_TESTS_JOB_H
#define WEFT_TESTS_JOB_H

#include "tests/support/counters.h"
#include "tests/support/pair.h"
#include "tests/support/stream.h"

struct job {
	struct peer peer;
	struct end tx;
	struct stream stream;
};

/* Keep the stream moving until the condition holds. */
#define JOB_UNTIL(job, condition)                                                                  \
	UNTIL(condition)                                                                           \
	job_step(job)

/* Start the peer, with settings as for peer_start(). */
void job_spawn(struct job *job, const char *settings);
/* Connect to the spawned peer, and move the first megabyte. */
void job_connect(struct job *job);
/* Call job_spawn() and job_connect(). */
void job_start(struct job *job, const char *settings);

/* Take one step of the stream, which must not fail. */
void job_step(struct job *job);
void job_move(struct job *job, uint64_t bytes);
void job_run(struct job *job, uint64_t ms);
/* Move until this process's newest sender is on exactly these rails, as for runs_on(). */
void job_await_rails(struct job *job, const char *rails);
/* Move until `count` warnings contain the text. Returns the last warning that contains it. */
const char *job_await(struct job *job, int count, const char *text);
/* Move until the stream fails, which it must. Returns the error. */
int job_await_error(struct job *job);
/* End the stream, all of which must have reached the peer. Returns closed_lanes() of the sender. */
struct lanes job_end(struct job *job);

/* Start a shell command, and wait for it to succeed. A job that is not NULL keeps moving. */
pid_t shell_start(const char *command);
void job_await_shell(struct job *job, pid_t shell, const char *command);
/* Call shell_start() and job_await_shell(). */
void job_shell(struct job *job, const char *command);
/* A command for a firewall that resets all TCP. Run it only in a namespace or a guest. */
#define REJECT_TCP                                                                                 \
	"echo 'table inet t { chain c { type filter hook input priority 0; "                       \
	"tcp flags & rst == 0 reject with tcp reset; }; }' | nft -f -"

/* Set a network interface up or down. This is much cheaper than running `ip link set`. */
void set_link(const char *name, bool up);
/* Move this thread to a new network namespace, with loopback up. Without root, skip the test. */
void enter_new_namespace(void);

/*
 * Flap the job's best path, and check that it is kept out of use for twice as long each time.
 * set_path() takes the path down or brings it up. The job must run on best_rails while the path is
 * up and on other_rails while it is down. stall_ms is the value of WEFT_STALL_MS.
 */
void job_check_flap_damping(struct job *job, void (*set_path)(bool up), const char *best_rails,
			    const char *other_rails, uint64_t stall_ms);

/* The resources that a process holds. */
struct resource_usage {
	int descriptors, threads;
	long resident_kib, mapped_kib;
};

struct resource_usage resource_usage_of(pid_t pid);
/*
 * Move until neither process holds more than it did, apart from 2 MiB of memory. before[0] is of
 * this process and before[1] of the peer.
 */
void job_await_no_growth(struct job *job, const struct resource_usage before[2]);

#endif
