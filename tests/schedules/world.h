/*
 * Two hosts and their network, in one thread and on a virtual clock, around the real code of net/.
 * Only the kernel and the adapters are stood in for, so a seed fixes everything that happens.
 */
#ifndef WEFT_TESTS_WORLD_H
#define WEFT_TESTS_WORLD_H

#include "net/door.h"
#include "tests/support/pattern.h"

#define NETS 2
#define PORTS 3
#define LINE 128

#define CHECK(condition)                                                                           \
	do {                                                                                       \
		if (!(condition))                                                                  \
			world_fail(#condition, __FILE__, __LINE__);                                \
	} while (0)

/* A rail and its cable. Interfaces reach only their like; any port reaches any. */
struct link {
	struct weft_rail rail;
	int host, index;
	uint64_t deaf_until, mute_until, down_until;
};

/* A host is its service thread too. */
struct weft_loop {
	struct link tcp_rails[NETS], ports[PORTS];
	struct weft_device device;
	uint64_t stopped_until;
};

/* What the schedules must have come across, or they would prove little. */
enum sighting {
	SENT_AGAIN,
	LOST_ACK,
	LATE_WRITE,
	FAULT_IN_REPLAY,
	LATE_HELLO,
	FENCE_BY_RDMA,
	TOLD_CLOSED,
	SPARE_USED,
	DROPPED_TO_TCP,
	MENDED_UNATTENDED,
	FLAG_SEEN_EARLY,
	SIGHTINGS
};

extern struct world {
	uint64_t seed, random, now;
	struct weft_config config;
	struct weft_loop hosts[2]; /* the sender's and the receiver's */
	int host;                  /* whose owner is calling */
	const void *gpu;           /* where the buffers are, if a socket must not touch them */
	size_t gpu_bytes;
	bool receiver_away;
	int lanes, pins; /* open ones */
	uint64_t seen[SIGHTINGS];
} world;

static inline size_t draw(size_t bound)
{
	return random_below(&world.random, bound);
}

static inline bool passes(const struct link *from, const struct link *to)
{
	return world.now >= WEFT_MAX(from->mute_until, to->deaf_until) && !from->rail.down &&
	       !to->rail.down;
}

_Noreturn void world_fail(const char *what, const char *file, int line);

/* kernel.c. The steps return whether anything happened. */
bool step_tasks(void);
bool step_dials(void);
void break_a_dial(void);
bool kernel_is_idle(void);

/* lanes.c */
extern const struct weft_transport fake_sockets, fake_ports;
/* A connected socket. The descriptor of its far end is one more. */
int socket_pair(struct link *near, struct link *far);
bool socket_is_ready(int fd, uint32_t events);
bool socket_is_reset(int fd);
bool step_wires(void);
void break_a_wire(void);

#endif
