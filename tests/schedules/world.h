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
#define PATIENCE_NS (30 * WEFT_SEC)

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
	FIRST_ONE_SIDED_EVENT,
	FLUSH_NEEDED = FIRST_ONE_SIDED_EVENT,
	DEAD_KEY_REFUSED,
	REGION_REVOKED,
	REQUEST_FAILED,
	RING_WRAPPED,
	SLOT_REBOUND,
	RARE_EVENTS
};

#define EVENT(event) (UINT64_C(1) << (event))

/* The programs on the hosts. */
struct workload {
	void (*run)(uint64_t seed, bool rdma); /* One whole schedule. */
	bool (*step)(void);                    /* Make a call. Returns whether anything happened. */
	void (*observe)(void);                 /* Look at the memory, as a polling kernel does. */
	void (*print)(void);                   /* Explain a failure. */
};

extern struct world {
	const struct workload *workload;
	uint64_t seed, random, now;
	uint64_t deadline; /* A schedule that lasts longer has hung. */
	unsigned idle_steps;
	bool running; /* A schedule is under way, and has not failed. */
	int faults;   /* How many are still to come. */
	size_t fault_odds;
	bool connected; /* Until then faults are rarer, or most would hit the handshake. */
	bool bulk;      /* All the transfers are large. */
	struct weft_config config;
	struct weft_loop hosts[2]; /* For messages: the sender's and the receiver's. */
	int host;                  /* The host whose thread is running. */
	const void *gpu;           /* The buffers, if they play GPU memory. */
	size_t gpu_bytes;
	bool has_stager; /* A runtime can copy that memory. */
	bool copies_fail;
	bool receiver_away;
	bool peer_lies; /* So an upcall may find the protocol broken. */
	uint32_t ctrl_depth;
	uint64_t rtt_ns;          /* What the sockets claim. */
	uint64_t jobs_held_until; /* Copies and registrations wait for the program. */
	uint64_t rma_thread_held_until;
	int lanes, mrs; /* How many endpoints and registrations are open. */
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

static inline bool is_in_gpu(const void *pointer)
{
	return (uintptr_t)pointer - (uintptr_t)world.gpu < world.gpu_bytes;
}

/* world.c */
_Noreturn void world_fail(const char *what, const char *file, int line);
void world_lay_out_host(int number, bool rdma, int threads);
/* Start a schedule. In some, the buffers play GPU memory, unless bytes is 0. */
void world_draw(uint64_t seed, bool rdma, const void *buffers, size_t bytes);
void world_step(void);
/* After the last close: let all timers run out, and check that nothing is left. */
void world_settle(void);
/* Each rare event that is in `expected` must happen at least once in 500 schedules. */
void world_run(const struct workload *workload, bool rdma, uint64_t usual_count, uint64_t expected);

/* memory.c */
int adapter_register(struct weft_rail *rail, const struct weft_range *pages,
		     struct weft_rail_mr *out, char why[WEFT_WHY_BYTES]);
void adapter_deregister(struct weft_rail_mr *mr);
/* Whether the key is alive on the rail. If so, the bytes must be its own. */
bool adapter_reaches(const struct weft_rail *rail, uint32_t key, uint64_t address, size_t len);
/* Unless flushes are off, a write to GPU memory shows only when its port is drained. */
void adapter_write(const struct weft_rail *rail, uint64_t address, const char *bytes, size_t len);
/* Returns whether the port had a write on its way. */
bool adapter_drain(const struct weft_rail *rail);
struct weft_ep *adapter_open_loopback(const struct weft_rail *rail);
bool step_gpu_writes(void);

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
/* Whether a socket has placed part of a fragment in this memory. */
bool socket_is_filling(const char *start, size_t len);
bool step_wires(void);
void break_a_wire(void);
void slow_a_wire(uint64_t until);

#endif
