/* A NIC for each rank. */
#include "collectives/plans/rank_topo.h"

#include "base/util.h"

const char *const weft_path_type_names[] = { "LOC", "NVL", "NVB", "C2C", "PIX", "PXB",
					     "P2C", "PXN", "PHB", "SYS", "NET" };

/* Slices are dealt evenly, so a NIC of half the speed would add nothing. */
static uint32_t nearest(const struct weft_rank_topo *rank_topo)
{
	unsigned fastest = 0, least = ~0u;
	uint32_t nics = 0;

	for (int i = 0; i < rank_topo->nic_count; i++)
		fastest = WEFT_MAX(fastest, rank_topo->nics[i].rate);
	for (int i = 0; i < rank_topo->nic_count; i++) {
		unsigned distance = weft_topo_path_distance(rank_topo->nics[i].path);

		if (2u * rank_topo->nics[i].rate <= fastest || distance > least)
			continue;
		nics = (distance < least ? 0 : nics) | 1u << i;
		least = distance;
	}
	return nics;
}

void weft_rank_topos_assign_nics(const struct weft_rank_topo *const *rank_topos, int seats,
				 uint32_t *nics)
{
	for (int seat = 0; seat < seats; seat++)
		nics[seat] = nearest(rank_topos[seat]);
	/* From the last, so that those before it still show which they are near. */
	for (int seat = seats; seat--;) {
		uint32_t rest = nics[seat], near = rest;
		int before = 0, rivals = 0, count = __builtin_popcount(near), first, end;

		for (int other = 0; other < seats; other++) {
			bool rival =
				(other <= seat ? nics[other] : nearest(rank_topos[other])) == near;

			rivals += rival;
			before += rival && other < seat;
		}
		first = before * count / WEFT_MAX(rivals, 1);
		end = WEFT_MAX((before + 1) * count / WEFT_MAX(rivals, 1), first + 1);
		nics[seat] = 0;
		for (int i = 0; i < end; i++, rest &= rest - 1)
			nics[seat] |= i >= first ? rest & -rest : 0;
	}
}
