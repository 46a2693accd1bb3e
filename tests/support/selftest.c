/*
 * Tests of the guards in tests/support. A guard that never fired would go unnoticed without them.
 */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/pair.h"
#include "tests/support/settings_guard.h"

/* Run the action in a child, and return whether the guard aborted the child. */
static bool is_aborted(void (*action)(const char *name, const char *value), const char *name,
		       const char *value)
{
	pid_t child = fork();
	int status;

	MUST(child >= 0);
	if (!child) {
		setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
		signal(SIGABRT, SIG_DFL);
		dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO);
		action(name, value);
		_exit(0);
	}
	MUST(waitpid(child, &status, 0) == child);
	MUST(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT));
	return status != 0;
}

static void set(const char *name, const char *value)
{
	setenv(name, value, 1);
}

static void give_to_peer(const char *name, const char *value)
{
	struct peer peer;
	char settings[128];

	snprintf(settings, sizeof(settings), "WEFT_TCP_THREADS=0 %s=%s", name, value);
	peer_start(&peer, &(struct net){ .version = ABI_NEWEST }, settings, "pause");
	peer_end(&peer, true);
}

static void start_suite_with(const char *name, const char *value)
{
	char assignment[128];

	snprintf(assignment, sizeof(assignment), "%s=%s", name, value);
	execle("/proc/self/exe", "suite", "--version", NULL, (char *[]){ assignment, NULL });
	_exit(1);
}

Test(settings_guard, aborts_a_test_that_sets_a_bad_value_or_an_unknown_name)
{
	cr_assert(is_aborted(set, "WEFT_STALL_MS", "20"));
	cr_assert(is_aborted(set, "WEFT_STALL", "200"));
	cr_assert(is_aborted(set, "NCCL_DEBUG", "LOUD"));
	cr_assert(!is_aborted(set, "WEFT_STALL_MS", "40"));
	cr_assert(!is_aborted(set, "TEST_ANYTHING", "20"));
}

Test(settings_guard, checks_the_settings_of_a_peer)
{
	cr_assert(is_aborted(give_to_peer, "WEFT_STALL_MS", "20"));
	cr_assert(!is_aborted(give_to_peer, "WEFT_STALL_MS", "40"));
}

Test(settings_guard, checks_the_environment_that_a_suite_starts_with)
{
	cr_assert(is_aborted(start_suite_with, "WEFT_STALL_MS", "20"));
	cr_assert(!is_aborted(start_suite_with, "WEFT_STALL_MS", "40"));
}

Test(settings_guard, lets_a_test_of_a_rejection_give_only_a_bad_value)
{
	setenv_rejected("WEFT_STALL_MS", "20");
	cr_assert_str_eq(getenv("WEFT_STALL_MS"), "20");
	cr_assert(is_aborted(setenv_rejected, "WEFT_STALL_MS", "40"));
}
