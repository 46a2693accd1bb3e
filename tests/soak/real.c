/* The soak on this machine's own transports. */
#include "tests/soak/soak.h"
#include "tests/support/counters.h"
#include "tests/support/job.h"

Test(soak, tcp)
{
	setenv("WEFT_TRANSPORTS", "tcp", 1);
	setenv("WEFT_TCP_THREADS", "2", 1);
	soak(&(struct soak_hooks){ .faults = { { "resets", soak_reset_sockets },
					       { "corruption", soak_corrupt_sockets },
					       { "slow paths", soak_slow_sockets } } });
}

static bool take_port_down_and_up(uint64_t *random)
{
	int failovers = counters_of(SELF, SENDERS).failovers;

	job_shell(NULL, getenv("TEST_BREAK"));
	soak_sleep_up_to(random, 2000);
	job_shell(NULL, getenv("TEST_MEND"));
	sleep(5); /* a link takes seconds to come up */
	return counters_of(SELF, SENDERS).failovers > failovers;
}

Test(soak, port)
{
	if (!getenv("TEST_BREAK") || !getenv("TEST_MEND"))
		cr_skip_test(
			"TEST_BREAK and TEST_MEND give no commands to take a port down and up");
	soak(&(struct soak_hooks){ .faults = { { "a port down", take_port_down_and_up } } });
}
