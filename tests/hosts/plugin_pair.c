#include "tests/hosts/plugin_pair.h"

void plugin_connect(struct end *end, int sender, int device, size_t bytes)
{
	struct rank_report *receiver = &board->of[1 - sender];
	struct net *net = newest_net();
	void *listen_comm, *made = NULL;

	if (rank == sender) {
		char handle[HANDLE_BYTES];

		COUNTERS_AWAIT(receiver->has_handle);
		memcpy(handle, receiver->handle, sizeof(handle));
		receiver->has_handle = false;
		UNTIL(made)
			MUST(net_connect(net, device, handle, &made) == OK);
	} else {
		MUST(net_listen(net, device, receiver->handle, &listen_comm) == OK);
		receiver->has_handle = true;
		UNTIL(made)
			MUST(net_accept(net, listen_comm, &made) == OK);
		MUST(net_close(net, CLOSE_LISTEN, listen_comm) == OK);
	}
	end_init(end, net, made, rank == sender, bytes);
}

void plugin_move(struct end *end, size_t len, uint64_t seed)
{
	await_done(end, end->sender ? start_send(end, 0, len, 0, seed) : start_recv(end, 0, len, 0),
		   NULL);
	MUST(pattern_holds(end->memory, len, seed));
}
