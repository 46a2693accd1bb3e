#include "tests/support/pair.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/text.h"
#include "tests/support/counters.h"
#include "tests/support/settings_guard.h"

static int version_under_test;
static bool is_forked;

WEFT_IN_FORKED_CHILD(note_fork)
{
	is_forked = true;
}

/* Criterion hears only the test's own process, so a child fails by its exit status. */
_Noreturn void fail_test(const char *what, const char *file, int line)
{
	capture_show();
	if (is_forked) {
		fprintf(stderr, "%s:%d: %s\n", file, line, what);
		_exit(EXIT_FAILURE);
	}
	cr_assert_fail("%s:%d: under ABI v%d: %s", file, line, version_under_test, what);
	abort();
}

bool fail_test_after(uint64_t deadline, const char *what, const char *file, int line)
{
	if (weft_now() >= deadline)
		fail_test(what, file, line);
	return true;
}

uint64_t patience(void)
{
	static _Atomic uint64_t ns;

	if (!ns) {
		const char *seconds = getenv("TEST_PATIENCE");

		ns = (seconds ? strtoull(seconds, NULL, 10) : 60) * WEFT_SEC;
	}
	return ns;
}

void note_version(int version)
{
	version_under_test = version;
}

void run_versions(int oldest, void (*body)(struct net *net))
{
	if (getenv("TEST_NEWEST_ABI"))
		oldest = ABI_NEWEST;
	for (version_under_test = oldest; version_under_test <= ABI_NEWEST; version_under_test++) {
		struct net net = { 0 };

		MUST(net_init(&net, version_under_test) == OK);
		MUST(net_devices(&net) > 0);
		capture_clear();
		body(&net);
		MUST(net_finalize(&net) == OK);
	}
}

struct net *newest_net(void)
{
	static struct net net;

	version_under_test = ABI_NEWEST;
	MUST(net.table || net_init(&net, ABI_NEWEST) == OK);
	return &net;
}

const char *transport_under_test(void)
{
	const char *transport = getenv("TEST_TRANSPORT");

	return transport ? transport : "tcp";
}

bool over_tcp(void)
{
	return !strcmp(transport_under_test(), "tcp");
}

bool over_dpdk(void)
{
	return !strcmp(transport_under_test(), "dpdk");
}

void end_init(struct end *end, struct net *net, void *comm, bool sender, size_t bytes)
{
	*end = (struct end){ .net = net, .comm = comm, .bytes = bytes, .sender = sender };
	end->memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	MUST(end->memory != MAP_FAILED);
	MUST(net_reg(net, comm, end->memory, bytes, HOST_MEMORY, &end->mhandle) == OK);
}

void end_close(struct end *end)
{
	if (!end->comm)
		return;
	MUST(net_dereg(end->net, end->comm, end->mhandle) == OK);
	munmap(end->memory, end->bytes);
	MUST(net_close(end->net, end->sender ? CLOSE_SEND : CLOSE_RECV, end->comm) == OK);
	end->comm = NULL;
}

int pair_try(struct pair *pair, struct net *net, int send_device, void *handle, void *listen_comm,
	     size_t bytes)
{
	void *send_comm = NULL, *recv_comm = NULL;
	int result = OK;

	UNTIL(result != OK || (send_comm && recv_comm)) {
		if (!send_comm)
			result = net_connect(net, send_device, handle, &send_comm);
		if (!recv_comm && result == OK)
			result = net_accept(net, listen_comm, &recv_comm);
	}
	MUST(net_close(net, CLOSE_LISTEN, listen_comm) == OK);
	if (result != OK) {
		MUST(net_close(net, CLOSE_SEND, send_comm) == OK);
		MUST(net_close(net, CLOSE_RECV, recv_comm) == OK);
		return result;
	}
	end_init(&pair->tx, net, send_comm, true, bytes);
	end_init(&pair->rx, net, recv_comm, false, bytes);
	return OK;
}

void pair_open_on(struct pair *pair, struct net *net, int send_device, int recv_device,
		  size_t bytes)
{
	char handle[HANDLE_BYTES];
	void *listen_comm;

	MUST(net_listen(net, recv_device, handle, &listen_comm) == OK);
	MUST(pair_try(pair, net, send_device, handle, listen_comm, bytes) == OK);
}

void pair_open(struct pair *pair, struct net *net, size_t bytes)
{
	pair_open_on(pair, net, net_device_from(net, "TEST_SEND_DEVICE"),
		     net_device_from(net, "TEST_RECV_DEVICE"), bytes);
	MUST(runs_on(SELF, NEWEST_SENDER, transport_under_test()));
}

void pair_close(struct pair *pair)
{
	end_close(&pair->tx);
	end_close(&pair->rx);
}

void *try_send(struct end *tx, size_t offset, size_t len, int tag)
{
	void *request;

	MUST(net_isend(tx->net, tx->comm, tx->memory + offset, len, tag, tx->mhandle, &request) ==
	     OK);
	return request;
}

void *try_recv(struct end *rx, size_t offset, size_t capacity, int tag)
{
	void *data = rx->memory + offset, *request;

	MUST(net_irecv(rx->net, rx->comm, 1, &data, &capacity, &tag, &rx->mhandle, false,
		       &request) == OK);
	return request;
}

void *post_send(struct end *tx, size_t offset, size_t len, int tag)
{
	void *request = NULL;

	UNTIL(request)
		request = try_send(tx, offset, len, tag);
	return request;
}

void *start_send(struct end *tx, size_t offset, size_t len, int tag, uint64_t seed)
{
	pattern_fill(tx->memory + offset, len, seed);
	return post_send(tx, offset, len, tag);
}

void *start_recv(struct end *rx, size_t offset, size_t capacity, int tag)
{
	void *request = NULL;

	UNTIL(request)
		request = try_recv(rx, offset, capacity, tag);
	return request;
}

bool is_done(const struct end *end, void *request, int *sizes)
{
	int done;

	MUST(net_test(end->net, request, &done, sizes) == OK);
	MUST(done == 0 || done == 1);
	return done;
}

void await_done(const struct end *end, void *request, int *sizes)
{
	UNTIL(is_done(end, request, sizes))
		;
}

int finish(struct pair *pair, void *send, void *recv, int *sizes)
{
	int own_sizes[8] = { -1 };

	if (!sizes)
		sizes = own_sizes;
	UNTIL(!send && !recv) {
		if (send && is_done(&pair->tx, send, NULL))
			send = NULL;
		if (recv && is_done(&pair->rx, recv, sizes))
			recv = NULL;
	}
	return sizes[0];
}

int await_error(const struct end *end, void *request)
{
	int result = OK, done;

	UNTIL(result != OK) {
		result = net_test(end->net, request, &done, NULL);
		MUST(!done);
	}
	return result;
}

void transfer(struct pair *pair, size_t len, uint64_t seed)
{
	void *recv = start_recv(&pair->rx, 0, pair->rx.bytes, 0), *send = NULL;

	/*
	 * A test of the receive answers a request for credit, without a wait for the service
	 * thread.
	 */
	pattern_fill(pair->tx.memory, len, seed);
	UNTIL(send) {
		send = try_send(&pair->tx, 0, len, 0);
		MUST(send || !is_done(&pair->rx, recv, NULL));
	}
	MUST(finish(pair, send, recv, NULL) == (int)len);
	MUST(pattern_holds(pair->rx.memory, len, seed));
}

struct lanes closed_lanes(bool sender)
{
	const char *line = capture_last(WEFT_INFO, sender ? "after sending" : "after receiving");
	const char *at = strstr(line, "by lane:");
	struct lanes lanes = { 0 };
	char *end;

	MUST(at);
	for (at += strlen("by lane:"); *at == ' '; at = end, lanes.count++) {
		const char *name = at + 1;
		int len = (int)strcspn(name, "=");

		snprintf(lanes.lane[lanes.count].name, sizeof(lanes.lane[0].name), "%.*s", len,
			 name);
		lanes.lane[lanes.count].bytes = strtoull(name + len + 1, &end, 10);
	}
	return lanes;
}

uint64_t bytes_by(const struct lanes *lanes, const char *prefix)
{
	uint64_t bytes = 0;

	for (int i = 0; i < lanes->count; i++)
		if (!strncmp(lanes->lane[i].name, prefix, strlen(prefix)))
			bytes += lanes->lane[i].bytes;
	return bytes;
}

static void check_peer_settings(const char *settings)
{
	char copy[4096], *rest = copy;

	weft_text_copy(copy, sizeof(copy), settings ? settings : "");
	while (rest)
		settings_guard_check(strsep(&rest, " "));
}

void peer_start(struct peer *peer, const struct net *net, const char *settings, const char *script)
{
	char version[8], *argv[] = { TEST_PEER, version, (char *)script, (char *)settings, NULL };
	posix_spawn_file_actions_t actions;
	int to[2], from[2];

	check_peer_settings(settings);
	snprintf(version, sizeof(version), "%d", net->version);
	MUST(!pipe2(to, O_CLOEXEC) && !pipe2(from, O_CLOEXEC));
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, to[0], STDIN_FILENO);
	posix_spawn_file_actions_adddup2(&actions, from[1], STDOUT_FILENO);
	MUST(!posix_spawn(&peer->pid, TEST_PEER, &actions, NULL, argv, environ));
	posix_spawn_file_actions_destroy(&actions);
	close(to[0]);
	close(from[1]);
	peer->to = to[1];
	peer->from = from[0];
}

int peer_try(struct peer *peer, struct end *end, struct net *net, bool we_send, size_t bytes)
{
	int device = net_device_from(net, we_send ? "TEST_SEND_DEVICE" : "TEST_RECV_DEVICE");
	void *comm = NULL, *listen_comm = NULL;
	char handle[HANDLE_BYTES];
	int result = OK;

	if (we_send) {
		MUST(read(peer->from, handle, sizeof(handle)) == sizeof(handle));
	} else {
		MUST(net_listen(net, device, handle, &listen_comm) == OK);
		MUST(write(peer->to, handle, sizeof(handle)) == sizeof(handle));
	}
	UNTIL(comm || result != OK) {
		if (we_send)
			result = net_connect(net, device, handle, &comm);
		else
			result = net_accept(net, listen_comm, &comm);
	}
	MUST(net_close(net, CLOSE_LISTEN, listen_comm) == OK);
	if (comm)
		end_init(end, net, comm, we_send, bytes);
	return result;
}

void peer_await_pause(const struct peer *peer)
{
	char byte;

	MUST(read(peer->from, &byte, 1) == 1);
}

/* Call a function of the simulated adapter, if that is the libibverbs which is loaded. */
static void call_simulator(const char *name)
{
	void *verbs = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD);
	void (*function)(void) = verbs ? (void (*)(void))dlsym(verbs, name) : NULL;

	if (function)
		function();
	if (verbs)
		dlclose(verbs);
}

/* All processes share the simulated adapter's lock, so the peer must not be stopped with it. */
void peer_stop(const struct peer *peer)
{
	siginfo_t info;

	call_simulator("sim_lock");
	MUST(!kill(peer->pid, SIGSTOP) &&
	     !waitid(P_PID, (id_t)peer->pid, &info, WSTOPPED | WNOWAIT));
	call_simulator("sim_unlock");
}

int peer_end(struct peer *peer, bool kill_it)
{
	int status;

	if (kill_it)
		kill(peer->pid, SIGKILL);
	else
		close(peer->to);
	MUST(waitpid(peer->pid, &status, 0) == peer->pid);
	if (kill_it)
		close(peer->to);
	close(peer->from);
	return status;
}

int open_descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");
	int count = 0;

	MUST(folder);
	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}
