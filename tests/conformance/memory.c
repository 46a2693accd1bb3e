/* Registration, and the promise that a released buffer is never touched again. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "tests/support/pair.h"

EACH_VERSION(memory, a_range_registered_twice_is_one_region_and_lives_to_the_last_release)
{
	struct pair pair;
	void *again, *recv;

	pair_open(&pair, net, MIB);
	capture_clear();
	MUST(net_reg(net, pair.rx.comm, pair.rx.memory + 1, MIB - 2, HOST_MEMORY, &again) == OK);
	recv = start_recv(&pair.rx, 0, MIB, 0);
	MUST(net_dereg(net, pair.rx.comm, again) == OK);
	MUST(!capture_count(WEFT_TRACE, ""));
	MUST(finish(&pair, start_send(&pair.tx, 0, 200000, 0, 1), recv, NULL) == 200000);
	MUST(pattern_holds(pair.rx.memory, 200000, 1));
	end_close(&pair.rx);
	MUST(LINES_WITH(WEFT_TRACE, "released", "1048576") == 1);
	end_close(&pair.tx);
}

EACH_VERSION(memory, reused_addresses_get_their_new_pages)
{
	struct pair pair;

	pair_open(&pair, net, 256 * KIB);
	for (uint64_t round = 0; round < 3; round++) {
		transfer(&pair, 256 * KIB, round);
		MUST(net_dereg(net, pair.rx.comm, pair.rx.mhandle) == OK);
		MUST(mmap(pair.rx.memory, pair.rx.bytes, PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == pair.rx.memory);
		MUST(net_reg(net, pair.rx.comm, pair.rx.memory, pair.rx.bytes, HOST_MEMORY,
			     &pair.rx.mhandle) == OK);
	}
	pair_close(&pair);
}

EACH_VERSION(memory, registrations_left_open_go_with_the_last_connection)
{
	struct pair pair, later;
	void *request;

	pair_open(&pair, net, 8192);
	MUST(net_close(net, CLOSE_RECV, pair.rx.comm) == OK);
	MUST(net_close(net, CLOSE_SEND, pair.tx.comm) == OK);
	MUST(LINES_WITH(WEFT_TRACE, "released", " 8192 ") == 2);
	pair_open(&later, net, 8192);
	MUST(net_isend(net, later.tx.comm, pair.tx.memory, 8, 0, pair.tx.mhandle, &request) ==
	     INVALID_ARGUMENT);
	MUST(net_dereg(net, later.tx.comm, pair.tx.mhandle) == OK);
	pair_close(&later);
}

/* The second registration keeps the key alive, so only killing the lanes stops the writes. */
Test(memory, an_aborted_receive_is_never_written_again)
{
	struct net *net = newest_net();
	const size_t len = 4 * MIB;
	void *keeper, *send;
	struct pair pair;
	int done = 0, result = OK;

	pair_open(&pair, net, len);
	transfer(&pair, 256 * KIB, 1);
	MUST(net_reg(net, pair.rx.comm, pair.rx.memory, len, HOST_MEMORY, &keeper) == OK);
	start_recv(&pair.rx, 0, len, 0);
	start_recv(&pair.rx, 0, len, 1);
	send = start_send(&pair.tx, 0, len, 0, 2);
	MUST(net_dereg(net, pair.rx.comm, pair.rx.mhandle) == OK);
	pair.rx.mhandle = keeper;
	memset(pair.rx.memory, 0x11, len);
	UNTIL(done || result != OK)
		result = net_test(net, send, &done, NULL);
	/* The second credit is with the sender, who must not be able to use it either. */
	for (send = NULL; result == OK && !send;)
		result = net_isend(net, pair.tx.comm, pair.tx.memory, len, 1, pair.tx.mhandle,
				   &send);
	if (send)
		result = await_error(&pair.tx, send);
	MUST(result == REMOTE_ERROR);
	MUST(all_bytes_are(pair.rx.memory, len, 0x11));
	pair_close(&pair);
}

Test(memory, an_aborted_send_is_never_read_again)
{
	struct net *net = newest_net();
	const size_t len = 8 * MIB;
	struct pair pair;
	int done = 0, result = OK;
	void *recv, *open;

	pair_open(&pair, net, len);
	transfer(&pair, 256 * KIB, 1);
	recv = start_recv(&pair.rx, 0, len, 0);
	open = start_send(&pair.tx, 0, len, 0, 2);
	MUST(net_dereg(net, pair.tx.comm, pair.tx.mhandle) == OK);
	pair.tx.mhandle = NULL;
	memset(pair.tx.memory, 0x22, len);
	UNTIL(done || result != OK)
		result = net_test(net, recv, &done, NULL);
	MUST(done ? pattern_holds(pair.rx.memory, len, 2) : result == REMOTE_ERROR);
	MUST(!memmem(pair.rx.memory, len, pair.tx.memory, 16));
	result = net_test(net, open, &done, NULL);
	MUST(done || result == INVALID_USAGE);
	pair_close(&pair);
}

struct registrar {
	struct pair *pair;
	_Atomic int rounds;
};

static void *keep_registering(void *arg)
{
	struct registrar *registrar = arg;

	for (int i = 0; i < 100; i++) {
		struct end *end = i % 2 ? &registrar->pair->tx : &registrar->pair->rx;
		void *mhandle;

		if (net_reg(end->net, end->comm, end->memory, end->bytes >> (i % 3), HOST_MEMORY,
			    &mhandle) != OK ||
		    net_dereg(end->net, end->comm, mhandle) != OK)
			return registrar;
		atomic_fetch_add(&registrar->rounds, 1);
		sched_yield();
	}
	return NULL;
}

EACH_VERSION(memory, another_thread_may_register_during_traffic)
{
	struct pair pair;
	struct registrar registrar = { &pair, 0 };
	uint64_t message = 0;
	pthread_t thread;
	void *failed;

	pair_open(&pair, net, 128 * KIB);
	MUST(!pthread_create(&thread, NULL, keep_registering, &registrar));
	UNTIL(message >= 10 && atomic_load(&registrar.rounds) == 100) {
		message++;
		transfer(&pair, message % 4 ? 100 : 100 * KIB, message);
	}
	pthread_join(thread, &failed);
	MUST(!failed);
	pair_close(&pair);
}
