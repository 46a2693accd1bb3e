/* What the tests on the simulated adapter share. */
#ifndef WEFT_TESTS_SIMULATED_H
#define WEFT_TESTS_SIMULATED_H

#include <stdio.h>
#include <stdlib.h>

#include "tests/sim/sim.h"
#include "tests/support/counters.h"
#include "tests/support/traffic.h"

#define ROCE false
#define INFINIBAND true

/* Change the fabric while other threads may be using it. */
#define SIM_SET(field, value)                                                                      \
	do {                                                                                       \
		sim_lock();                                                                        \
		(field) = (value);                                                                 \
		sim_unlock();                                                                      \
	} while (0)

/* The device's queue pair that is connected to another queue pair. There must be only one. */
static inline const struct sim_qp *qp_of(const struct sim_device *device)
{
	const struct sim_qp *found = NULL;

	sim_lock();
	for (const struct sim_qp *qp = sim_fabric()->qps;
	     qp < sim_fabric()->qps + sim_fabric()->qp_slots.end; qp++)
		if (qp->number && &sim_fabric()->devices[qp->device] == device &&
		    qp->attr.qp_state == IBV_QPS_RTS && qp->attr.dest_qp_num != qp->number)
			found = qp;
	sim_unlock();
	MUST(found);
	return found;
}

static inline void connect_named(struct pair *pair, struct net *net, const char *from,
				 const char *to, size_t bytes)
{
	pair_open_on(pair, net, net_device_named(net, from), net_device_named(net, to), bytes);
}

static inline struct props props_of(const struct net *net, const char *name)
{
	struct props props;

	MUST(net_properties(net, net_device_named(net, name), &props) == OK);
	return props;
}

/* Change the state of the device's first port. Only this process gets the event. */
static inline void set_port(struct sim_device *device, bool up)
{
	sim_lock();
	device->ports[0].attr.state = up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
	sim_unlock();
	sim_raise_event(device, up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
}

/* Give a device a PCI address in sysfs. Returns the device. */
static inline struct sim_device *plug(struct sim_device *device, const char *address)
{
	char link[128], target[128];

	snprintf(link, sizeof(link), "sys/class/infiniband/%s/device", device->name);
	snprintf(target, sizeof(target), "sys/devices/pci0000:00/%s", address);
	sim_link(link, target);
	return device;
}

#endif
