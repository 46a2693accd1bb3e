/* What the guest's tests share. They run one at a time, and put the network back as it was. */
#ifndef WEFT_TESTS_GUEST_H
#define WEFT_TESTS_GUEST_H

#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "tests/support/job.h"
#include "tests/support/traffic.h"

/* Sets of this host's interfaces: a0, a1 and lo. */
enum {
	PORT0 = 1,
	PORT1 = 2,
	LOOPBACK = 4
};

/* The kernel's count for a network interface. */
uint64_t bytes_sent_by(const char *port);
/* Start a job as job_start() does, in which this process has only the ports rxe_a*. */
void guest_start(struct job *job, const char *settings);
/* Check that the stream's next megabytes leave by all of these interfaces, and by no other. */
void guest_check_interfaces(struct job *job, unsigned interfaces);
/* Undo whatever was done to the links, their addresses and their queues. */
void guest_restore(void);

#endif
