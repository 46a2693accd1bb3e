/* Assigning a host's NICs to its ranks. */
#include "collectives/plans/rank_topo.h"

#include <limits.h>

#include "base/util.h"

const char *const weft_path_type_names[] = { "LOC", "NVL", "NVB", "C2C", "PIX", "PXB",
					     "P2C", "PXN", "PHB", "SYS", "NET" };

uint32_t weft_rank_topo_nearest_nics(const struct weft_rank_topo *rank_topo)
{
	unsigned best_rate = 0, best_distance = UINT_MAX;
	uint32_t nics = 0;

	for (int i = 0; i < rank_topo->nic_count; i++)
		best_rate = WEFT_MAX(best_rate, rank_topo->nics[i].rate);
	for (int i = 0; i < rank_topo->nic_count; i++) {
		unsigned distance = weft_topo_path_distance(rank_topo->nics[i].path);

		if (2u * rank_topo->nics[i].rate <= best_rate || distance > best_distance)
			continue;
		if (distance < best_distance)
			nics = 0;
		nics |= WEFT_BIT(i);
		best_distance = distance;
	}
	return nics;
}

/*
 * The nth of `sharers` even shares of the NICs. With too few NICs, some shares have one NIC in
 * common.
 */
static uint32_t share_of(uint32_t nics, int nth, int sharers)
{
	int count = __builtin_popcount(nics);
	int first = nth * count / sharers;
	int end = WEFT_MAX((nth + 1) * count / sharers, first + 1);
	uint32_t share = 0;

	for (int i = 0; i < end && nics; i++) {
		uint32_t lowest = WEFT_BIT(__builtin_ctz(nics));

		if (i >= first)
			share |= lowest;
		nics &= ~lowest;
	}
	return share;
}

void weft_rank_topos_assign_nics(const struct weft_rank_topo *const *rank_topos, int local_ranks,
				 uint32_t *nics)
{
	for (int i = 0; i < local_ranks; i++) {
		uint32_t nearest = weft_rank_topo_nearest_nics(rank_topos[i]);
		int sharers = 1, earlier_sharers = 0;

		for (int other = 0; other < local_ranks; other++) {
			if (other == i || weft_rank_topo_nearest_nics(rank_topos[other]) != nearest)
				continue;
			sharers++;
			if (other < i)
				earlier_sharers++;
		}
		nics[i] = share_of(nearest, earlier_sharers, sharers);
	}
}
