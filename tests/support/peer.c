/*
 * One end of a connection, in a process that a test can stop or kill.
 *
 *   test-peer VERSION SCRIPT ["NAME=value ..."]
 *
 * The script is a list of commands. Each acts on the connection that was made last.
 *
 *   send | recv   connect with the handle on standard input, or print one and accept
 *   NxLEN         move N messages of LEN bytes; the k-th of the script has pattern k
 *   stream        receive the stream of stream.h to its end; the exit status is its error
 *   post          post a receive and leave it open
 *   fork          leave behind a child that lasts until standard input ends
 *   targetV       be rank 0 of two in a group of the RMA table's version V, and register data and
 *                 signals; the handles are swapped on standard input and output
 *   await         wait, with no call, for a signal that gives the length of pattern 0 in the data
 *   pause         print a byte, and wait for standard input to end
 *
 * The peer exits without closing any connection.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "tests/support/abi.h"
#include "tests/support/capture.h"
#include "tests/support/pattern.h"
#include "tests/support/rma_abi.h"
#include "tests/support/stream.h"

static struct net net;
static void *comm, *mhandle;
static char memory[4 << 20];
static _Atomic uint64_t signals[512];
static bool sender;

static void must(bool condition)
{
	if (condition)
		return;
	if (getenv("TEST_VERBOSE"))
		capture_show();
	_exit(1);
}

static void connect_end(void)
{
	int device = net_device_from(&net, sender ? "TEST_SEND_DEVICE" : "TEST_RECV_DEVICE");
	char handle[HANDLE_BYTES];
	void *listen_comm = NULL;

	device = WEFT_MAX(device, 0);
	comm = NULL;
	if (sender) {
		must(read(STDIN_FILENO, handle, sizeof(handle)) == sizeof(handle));
	} else {
		must(net_listen(&net, device, handle, &listen_comm) == OK);
		must(write(STDOUT_FILENO, handle, sizeof(handle)) == sizeof(handle));
	}
	for (uint64_t began = weft_now(); !comm; pause_in_wait(began)) {
		if (sender)
			must(net_connect(&net, device, handle, &comm) == OK);
		else
			must(net_accept(&net, listen_comm, &comm) == OK);
	}
	must(net_reg(&net, comm, memory, sizeof(memory), HOST_MEMORY, &mhandle) == OK);
}

static void *start_request(size_t len)
{
	void *request = NULL, *data = memory;
	int tag = 0;

	for (uint64_t began = weft_now(); !request; pause_in_wait(began)) {
		if (sender)
			must(net_isend(&net, comm, data, len, tag, mhandle, &request) == OK);
		else
			must(net_irecv(&net, comm, 1, &data, &len, &tag, &mhandle, false,
				       &request) == OK);
	}
	return request;
}

static void move_messages(const char *command)
{
	static uint64_t message;
	char *rest;
	size_t count = strtoul(command, &rest, 10), len = strtoul(rest + 1, NULL, 10);

	for (size_t i = 0; i < count; i++, message++) {
		uint64_t began = weft_now();
		void *request;

		if (sender)
			pattern_fill(memory, len, message);
		request = start_request(len);
		for (int done = 0; !done; pause_in_wait(began))
			must(net_test(&net, request, &done, NULL) == OK);
		must(pattern_holds(memory, len, message));
	}
}

static void receive_stream(void)
{
	struct stream stream = { .net = &net, .comm = comm, .mhandle = mhandle, .memory = memory };

	for (uint64_t began = weft_now(); !stream.ended; pause_in_wait(began)) {
		int result = stream_step(&stream);

		if (result != OK) {
			capture_show();
			_exit(result);
		}
	}
}

static void join_as_target(int version)
{
	int device = WEFT_MAX(net_device_from(&net, "TEST_RECV_DEVICE"), 0);
	char own[HANDLE_BYTES], other[HANDLE_BYTES];
	void *listen_comm, *block;
	struct rma rma;

	must(rma_init(&rma, version) == OK);
	must(rma_listen(&rma, device, own, &listen_comm) == OK);
	must(write(STDOUT_FILENO, own, sizeof(own)) == sizeof(own));
	must(read(STDIN_FILENO, other, sizeof(other)) == sizeof(other));
	must(rma_connect(&rma, (void *[]){ own, other }, 2, 0, listen_comm, NULL, &comm) == OK);
	must(rma_call(&rma, RMA_CLOSE_LISTEN, listen_comm) == OK);
	must(rma_create_context(&rma, comm, 1, -1, &block) == OK);
	must(rma_reg(&rma, comm, memory, sizeof(memory), HOST_MEMORY, 0, &mhandle) == OK);
	must(rma_reg(&rma, comm, signals, sizeof(signals), HOST_MEMORY, STRICT_ORDER, &mhandle) ==
	     OK);
}

static void await_signal(void)
{
	for (uint64_t began = weft_now(); !signals[0];)
		pause_in_wait(began);
	must(signals[0] <= sizeof(memory) && pattern_holds(memory, signals[0], 0));
}

static void await_end_of_input(void)
{
	char byte;

	while (read(STDIN_FILENO, &byte, 1) > 0)
		;
}

int main(int argc, char **argv)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL); /* so that a failed test leaves no peer behind */
	must(argc >= 3);
	for (char *settings = argv[3]; settings;)
		must(!putenv(strsep(&settings, " ")));
	must(net_init(&net, (int)strtol(argv[1], NULL, 10)) == OK);
	for (char *script = argv[2]; script;) {
		const char *command = strsep(&script, " ");

		if (!strcmp(command, "send") || !strcmp(command, "recv")) {
			sender = !strcmp(command, "send");
			connect_end();
		} else if (!strcmp(command, "stream")) {
			receive_stream();
		} else if (!strcmp(command, "post")) {
			start_request(sizeof(memory));
		} else if (!strncmp(command, "target", strlen("target"))) {
			join_as_target((int)strtol(command + strlen("target"), NULL, 10));
		} else if (!strcmp(command, "await")) {
			await_signal();
		} else if (!strcmp(command, "fork")) {
			if (fork())
				continue;
			await_end_of_input();
			_exit(0);
		} else if (!strcmp(command, "pause")) {
			must(write(STDOUT_FILENO, "", 1) == 1);
			await_end_of_input();
		} else {
			move_messages(command);
		}
	}
	return 0;
}
