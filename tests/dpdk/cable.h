/* Connections across the cable between the stand-in driver's two ports. */
#ifndef WEFT_TESTS_DPDK_CABLE_H
#define WEFT_TESTS_DPDK_CABLE_H

#include "tests/dpdk/driver.h"
#include "tests/faults/lan.h"

#define MESSAGE (4 * MIB)

/* Start the plugin on the two ports. They have one queue each, unless a setting is given. */
void start_ports(void);
/* Call start_ports(), and connect the first port to the second. */
void open_across_cable(struct pair *pair);
/* Send from the first port to the second. Every byte must go by DPDK, and cross the cable. */
void send_messages(int count);

#endif
