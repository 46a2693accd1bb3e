/*
 * Two hosts and their network, in one thread and on a virtual clock, around the real code of net/.
 * Only the kernel and the adapters are faked, so a seed fixes everything that happens.
 */
#ifndef WEFT_TESTS_WORLD_H
#define WEFT_TESTS_WORLD_H

#include "net/sock/listener.h"
#include "tests/support/pattern.h"

#define INTERFACES 2
#define PORTS 3
#define LINE 128

#define CHECK(condition)                                                                           \
	do {                                                                                       \
		if (!(condition))                                                                  \
			world_fail(#condition, __FILE__, __LINE__);                                \
	} while (0)

/* A rail and its cable. An interface reaches only the one of its index. Any port reaches any. */
struct link {
	struct weft_rail rail;
	int host, index;
	uint64_t rx_drops_until, tx_drops_until, down_until, corrupts_until;
};

/* A host. It is also the fake of its service thread, and so has the tag of a loop. */
struct weft_loop {
	struct link tcp_rails[INTERFACES], ports[PORTS];
	struct weft_device device;
	uint64_t stopped_until;
};

/* The rare events that the schedules must have produced, or they would prove little. */
enum rare_event {
	RETRANSMITTED,
	LOST_ACK,
	LATE_WRITE,
	FAULT_IN_RETRANSMIT,
	LATE_CONNECT,
	FENCE_BY_RDMA,
	REJECTED_AS_CLOSED,
	BACKUP_USED,
	DROPPED_TO_TCP,
	FENCED_WITH_OWNER_AWAY,
	FLAG_SEEN_EARLY,
	CORRUPTED,
	RAIL_SHUNNED,
	EXTRA_LANE_USED,
	LIVING_LANE_REPLACED,
	SLOW_LANE_REPLACED,
	STRAGGLER_LEFT,
	EXTRA_LANE_DISMISSED,
	SUSPECT_LANE_WORKED,
	RARE_EVENTS
};

extern struct world {
	uint64_t seed, random, now;
	struct weft_config config;
	struct weft_loop hosts[2]; /* The sender's and the receiver's. */
	int host;                  /* The host whose owner is calling. */
	const void *gpu;           /* The buffers, if they play GPU memory. */
	size_t gpu_bytes;
	bool receiver_away;
	uint64_t rtt_ns;          /* What the sockets claim. */
	uint64_t jobs_held_until; /* Copies and registrations wait for the program. */
	int lanes, mrs;           /* How many endpoints and registrations are open. */
	uint64_t seen[RARE_EVENTS];
} world;

static inline size_t draw(size_t bound)
{
	return random_below(&world.random, bound);
}

static inline bool passes(const struct link *from, const struct link *to)
{
	return world.now >= WEFT_MAX(from->tx_drops_until, to->rx_drops_until) &&
	       !from->rail.down && !to->rail.down;
}

_Noreturn void world_fail(const char *what, const char *file, int line);

/* kernel.c. The steps return whether anything happened. */
bool step_tasks(void);
bool step_jobs(void);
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
void slow_a_wire(uint64_t until);

#endif
