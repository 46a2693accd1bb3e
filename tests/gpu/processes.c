/* Forking, for the tests whose ranks are processes. */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/gpu/harness.h"

void gpu_prepare_to_fork(void)
{
#ifdef __SANITIZE_THREAD__
	cr_skip_test("ThreadSanitizer cannot start threads in a forked child");
#endif
	set_loopback_comm_id();
}

void gpu_in_processes(int ranks, void (*body)(int rank))
{
	int status;

	gpu_prepare_to_fork();
	for (int rank = 1; rank < ranks; rank++) {
		pid_t child = fork();

		MUST(child >= 0);
		if (child > 0)
			continue;
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		body(rank);
		_exit(0);
	}
	body(0);
	for (int rank = 1; rank < ranks; rank++)
		cr_assert(wait(&status) > 0 && !status);
}
