/*
 * A module to preload. It gives the process a simulated adapter that takes GPU memory, but on which
 * no queue pair ever connects, not even to itself. So all GPU memory goes by TCP and the runtime.
 */
#include <limits.h>
#include <stdlib.h>

#include "tests/sim/sim.h"

static void never_copy(void *to, const void *from, size_t len)
{
	(void)to;
	(void)from;
	(void)len;
	abort();
}

__attribute__((constructor)) static void add_adapter(void)
{
	sim_add_device("dead", false, 1)->arp_timeouts = INT_MAX;
	sim_write("sys/module/nvidia_peermem/version", "1");
	sim_gpu_copy = never_copy;
}
