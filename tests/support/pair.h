/*
 * Connections for tests, and blocking forms of the plugin's calls that assert success.
 *
 * TEST_SEND_DEVICE and TEST_RECV_DEVICE name the devices, and TEST_TRANSPORT (tcp if unset) the
 * transport that must carry the data.
 */
#ifndef WEFT_TESTS_PAIR_H
#define WEFT_TESTS_PAIR_H

#include <criterion/criterion.h>
#include <sched.h>
#include <sys/types.h>

#include "base/clock.h"
#include "tests/support/abi.h"
#include "tests/support/capture.h"
#include "tests/support/pattern.h"

#define KIB WEFT_KIB
#define MIB WEFT_MIB

/*
 * Fail the test unless the condition holds. Criterion's own assertions report each success to the
 * runner, which is too slow for a polling loop.
 */
#define MUST(condition)                                                                            \
	do {                                                                                       \
		if (!(condition))                                                                  \
			fail_test(#condition, __FILE__, __LINE__);                                 \
	} while (0)

/* Repeat a statement until the condition holds; fail after a minute, or TEST_PATIENCE seconds. */
#define UNTIL(condition) UNTIL_OR_SAY(condition, "waiting for " #condition)
#define UNTIL_OR_SAY(condition, what)                                                              \
	for (uint64_t began_ = weft_now();                                                         \
	     !(condition) && fail_test_after(began_ + patience(), what, __FILE__, __LINE__);       \
	     pause_in_wait(began_))

/* Repeat a statement for ms milliseconds. */
#define DURING(ms)                                                                                 \
	for (uint64_t since_ = weft_now(), until_ = since_ + (ms) * WEFT_MSEC;                     \
	     weft_now() < until_; pause_in_wait(since_))

/*
 * A test whose body runs once for each ABI version from `oldest` on, with `net` initialised.
 * The versions differ only above the transports, so a run over a slow transport can set
 * TEST_NEWEST_ABI to leave the older versions out.
 */
#define EACH_VERSION_FROM(oldest, suite, name)                                                     \
	static void suite##_##name(struct net *net);                                               \
	Test(suite, name)                                                                          \
	{                                                                                          \
		run_versions(oldest, suite##_##name);                                              \
	}                                                                                          \
	static void suite##_##name(struct net *net)
#define EACH_VERSION(suite, name) EACH_VERSION_FROM(ABI_OLDEST, suite, name)

_Noreturn void fail_test(const char *what, const char *file, int line);
/* Fail the test if the deadline has passed. Returns true otherwise. */
bool fail_test_after(uint64_t deadline, const char *what, const char *file, int line);
/* How long a test waits for a condition, in nanoseconds. */
uint64_t patience(void);
/* Have failures name this version of the ABI. */
void note_version(int version);
void run_versions(int oldest, void (*body)(struct net *net));
/*
 * The newest version of the table. The first call initialises the plugin, which reads the settings.
 */
struct net *newest_net(void);
const char *transport_under_test(void);
bool over_tcp(void);
bool over_dpdk(void);

/* One end of a connection, with one registered buffer. */
struct end {
	struct net *net;
	void *comm, *mhandle;
	char *memory;
	size_t bytes;
	bool sender;
};

struct pair {
	struct end tx, rx;
};

void end_init(struct end *end, struct net *net, void *comm, bool sender, size_t bytes);
/* Deregister the buffer, free it and close the connection, in the order that NCCL does. */
void end_close(struct end *end);

/*
 * Call connect and accept in turn until both are done, and close the listen. Returns the first
 * error.
 */
int pair_try(struct pair *pair, struct net *net, int send_device, void *handle, void *listen_comm,
	     size_t bytes);
void pair_open_on(struct pair *pair, struct net *net, int send_device, int recv_device,
		  size_t bytes);
/* Connect the devices under test, and check that the transport under test was chosen. */
void pair_open(struct pair *pair, struct net *net, size_t bytes);
void pair_close(struct pair *pair);

/*
 * Make one call of isend or irecv, at an offset into the end's buffer. Returns NULL if it is
 * declined.
 */
void *try_send(struct end *tx, size_t offset, size_t len, int tag);
void *try_recv(struct end *rx, size_t offset, size_t capacity, int tag);
/* Repeat try_send() until the send is taken. The buffer is sent as it is. */
void *post_send(struct end *tx, size_t offset, size_t len, int tag);
/* Fill the buffer with the seed's pattern, and call post_send(). */
void *start_send(struct end *tx, size_t offset, size_t len, int tag, uint64_t seed);
void *start_recv(struct end *rx, size_t offset, size_t capacity, int tag);
bool is_done(const struct end *end, void *request, int *sizes);
/* Test the request until it is done. */
void await_done(const struct end *end, void *request, int *sizes);
/* Test both requests until they are done; either may be NULL. Returns the first received size. */
int finish(struct pair *pair, void *send, void *recv, int *sizes);
/* Test until the request fails, which it must. Returns the error. */
int await_error(const struct end *end, void *request);
/* Move and check one message. */
void transfer(struct pair *pair, size_t len, uint64_t seed);

struct lanes {
	int count;
	struct {
		char name[64]; /* transport/rail */
		uint64_t bytes;
	} lane[32];
};

/*
 * The bytes by lane that the sender or receiver which closed last wrote to the log. Prefer
 * lanes_on() of counters.h. Only the log tells which rail carried the bytes of a lane that has
 * since moved to another rail.
 */
struct lanes closed_lanes(bool sender);
/* Sum the lanes whose names start with the prefix. */
uint64_t bytes_by(const struct lanes *lanes, const char *prefix);

/* The other end in a process of its own; see peer.c for the commands. */
struct peer {
	pid_t pid;
	int to, from;
};

/* settings is NULL or "NAME=value ..." for the peer alone. */
void peer_start(struct peer *peer, const struct net *net, const char *settings, const char *script);
/* Connect with a peer whose script begins with "send" or "recv". Returns the first error. */
int peer_try(struct peer *peer, struct end *end, struct net *net, bool we_send, size_t bytes);
void peer_await_pause(const struct peer *peer);
/* Send SIGSTOP, and return once the peer has stopped. It may be stopped already. */
void peer_stop(const struct peer *peer);
/* Let the peer finish its script, or kill it. Returns its wait status. */
int peer_end(struct peer *peer, bool kill_it);

int open_descriptors(void);

#endif
