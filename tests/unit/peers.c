/* Grouping ranks into hosts. */
#include <criterion/criterion.h>

#include "collectives/oob/peer.h"

Test(peers, hosts_come_in_the_order_of_their_lowest_ranks)
{
	static const uint64_t hosts[] = { 30, 10, 40, 20, 30, 10, 40, 20 };
	static const int order[] = { 0, 4, 1, 5, 2, 6, 3, 7 };
	struct weft_graph graph = { .ranks = 8 };
	struct weft_peer peers[8];

	for (int rank = 0; rank < 8; rank++)
		peers[rank] = (struct weft_peer){ .host = hosts[rank], .memory = hosts[rank] + 1 };
	cr_assert(weft_peers_group(peers, &graph));
	cr_assert_eq(graph.hosts, 4);
	cr_assert_arr_eq(graph.order, order, sizeof(order));
	weft_graph_free(&graph);
}
