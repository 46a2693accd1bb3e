/*
 * Add devices of one port each to the fabric under SIM_ROOT, for tests that are scripts. Each
 * argument is a name and its options, as in `test-sim-add sim0 sim1,down sim2,network=1,mtu=1024`.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/sim/sim.h"

static bool apply_option(struct sim_device *device, char *option)
{
	const char *key = strsep(&option, "=");
	int number = option ? (int)strtol(option, NULL, 10) : 0;
	struct sim_port *port = device->ports;

	if (!strcmp(key, "down"))
		port->attr.state = IBV_PORT_DOWN;
	else if (!strcmp(key, "unmanaged"))
		port->attr.state = IBV_PORT_INIT;
	else if (!strcmp(key, "dmabuf"))
		device->dmabuf = true;
	else if (!strcmp(key, "network"))
		port->network = number;
	else if (!strcmp(key, "arp_timeouts"))
		device->arp_timeouts = number;
	else if (!strcmp(key, "mtu"))
		port->attr.active_mtu = (enum ibv_mtu)(IBV_MTU_256 + ffs(number) - ffs(256));
	else if (!strcmp(key, "ipv4")) /* With no value, the port has no IPv4 address. */
		sim_set_address(device, option);
	else
		return !strcmp(key, "infiniband");
	return true;
}

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		bool infiniband = strstr(argv[i], ",infiniband");
		struct sim_device *device = sim_add_device(strsep(&argv[i], ","), infiniband, 1);

		while (argv[i]) {
			if (!apply_option(device, strsep(&argv[i], ","))) {
				fprintf(stderr, "%s has an unknown trait\n", device->name);
				return 2;
			}
		}
	}
	return 0;
}
