/* The soak on this machine's own transports. */
#include "tests/soak/soak.h"
#include "tests/support/job.h"

Test(soak, tcp)
{
	setenv("WEFT_TRANSPORTS", "tcp", 1);
	setenv("WEFT_TCP_THREADS", "2", 1);
	soak(&(struct soak_hooks){ .inject_fault = soak_reset_sockets });
}

static void take_port_down_and_up(uint64_t *random)
{
	job_shell(NULL, getenv("TEST_BREAK"));
	usleep((useconds_t)random_below(random, 2000000));
	job_shell(NULL, getenv("TEST_MEND"));
	sleep(5); /* a link takes seconds to come up */
}

Test(soak, port)
{
	if (!getenv("TEST_BREAK") || !getenv("TEST_MEND"))
		cr_skip_test(
			"TEST_BREAK and TEST_MEND give no commands to take a port down and up");
	soak(&(struct soak_hooks){ .inject_fault = take_port_down_and_up });
}
