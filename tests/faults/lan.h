/*
 * Two hosts and a switch, as network namespaces. The test runs on the near host.
 *
 *    near ethN --- nN [ bridge brN ] fN --- ethN far
 */
#ifndef WEFT_TESTS_LAN_H
#define WEFT_TESTS_LAN_H

#include "tests/support/job.h"

enum place {
	NEAR,
	FAR,
	SWITCH,
	FAR_SWITCH /* Only where there are spines. */
};

/* Make new namespaces and leave this machine's network for good. Skips the test without root. */
void lan_open(void);
/* Add ethN to both hosts, with the addresses 10.9.N.1 and 10.9.N.2. */
void lan_add(int number, int mtu);
/* Call lan_open(), and add `count` interfaces with an MTU of 1500. */
void lan_open_with(int count);

#define LAN_SPINES 4

/*
 * Call lan_open(), and put each host's eth0 behind a router that hashes flows over the spines. Each
 * spine has this rate from the near host to the far one.
 */
void lan_open_spines(int mbps);
/* The bytes that a spine has carried in that direction. */
uint64_t lan_spine_bytes(int number);
/* Have a spine drop everything, both ways. With -1 all of them work again. */
void lan_silence_spine(struct job *job, int number);

/* Get the descriptor of a place's namespace. */
int lan_namespace(enum place place);
/* Move the calling thread to a place. What it starts or opens from then on belongs there. */
void lan_enter(enum place place);
/* Run a command in a place, as job_shell() does. */
WEFT_PRINTF(3, 4) void lan_shell(struct job *job, enum place place, const char *fmt, ...);
/* Call set_link() in a place. */
void lan_set_link(enum place place, const char *name, bool up);
void lan_await_carrier(enum place place, const char *name);
/* Start a job as job_start() does, with the peer on the far host. */
void lan_start(struct job *job, const char *settings);

/* The bytes that the near host has sent on ethN, by the kernel's count. */
uint64_t lan_bytes(int number);
/*
 * Check that the stream's next megabytes leave by ethN, which is eth0 or eth1, and not the other.
 */
void lan_check_interface(struct job *job, int number);

#endif
