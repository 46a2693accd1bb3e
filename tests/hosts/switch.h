/*
 * Three hosts on two rails, whose every packet the test forwards itself, so that a fault can begin
 * at any packet. Each host is a network namespace. Its interface ethR is a tun device with the
 * address 10.9.R.N, where N is the host's number plus 1.
 */
#ifndef WEFT_TESTS_HOSTS_SWITCH_H
#define WEFT_TESTS_HOSTS_SWITCH_H

#include <stdbool.h>
#include <stdint.h>

#define HOSTS 3
#define RAILS 2
#define ALL_HOSTS HOSTS

enum harm {
	HARM_DROP,    /* Packets vanish. */
	HARM_CARRIER, /* The ports lose their carrier. */
	HARM_DELAY,
	HARM_ICMP,  /* A packet is answered as by a firewall's "reject". */
	HARM_RESET, /* A packet is answered as by a firewall's "reject with tcp reset". */
	HARMS
};

struct fault {
	enum harm harm;
	int rail;
	int host; /* whose packets it hits, both ways; or ALL_HOSTS */
	uint64_t delay_ns;
	uint64_t lasts_ns; /* 0 means for good */
	uint64_t began_at; /* 0 until the caller lets it begin */
	int packets;       /* that it has hit */
};

/* Make the hosts. The process leaves this machine's network for good. */
void switch_open(void);
/* Move the calling thread to a host. */
void switch_enter(int host);
/*
 * Handle the next packet under the faults, or wait a moment for it. Returns whether there was one.
 */
bool switch_step(struct fault *faults, int count);
/* Drop all packets that are under way, and restore every carrier. */
void switch_clear(void);

#endif
