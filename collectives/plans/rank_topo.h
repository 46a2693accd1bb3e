/*
 * One rank's view of its host: its paths to the other ranks and to the NICs. This is all of the
 * topology that the planner needs. Ranks exchange these structs as they lie in memory.
 */
#ifndef WEFT_COLLECTIVES_RANK_TOPO_H
#define WEFT_COLLECTIVES_RANK_TOPO_H

#include <stdint.h>

#include "base/path_type.h"

#define WEFT_MAX_LOCAL_RANKS 32 /* a host may have more ranks, but their paths are not known */
#define WEFT_MAX_HOST_RAILS 32  /* NIC ports of one host */

struct weft_topo_path {
	uint8_t type;     /* an enum weft_path_type */
	uint8_t switches; /* the number of PCIe switches on the path */
	uint16_t rate;    /* of its narrowest link, in 100 MB/s */
};

/* A number that orders paths by type, and within a type by switches. Lower is nearer. */
static inline unsigned weft_topo_path_distance(struct weft_topo_path path)
{
	return (unsigned)path.type << 8 | path.switches;
}

struct weft_rank_topo {
	uint64_t bus;         /* the GPU's bus id, as weft_bus_parse() gives it; 0 on host memory */
	uint16_t capability;  /* 90 for sm_90, 942 for gfx942; 0 if unknown */
	uint8_t has_nvswitch; /* the GPU's NVLinks go to a switch, so its paths share their rate */
	uint8_t nic_count;
	/* The path to each rank of the host, indexed by local rank. */
	struct weft_topo_path peer_paths[WEFT_MAX_LOCAL_RANKS];
	/* NICs are sorted by bus id, port and name, so all ranks of a host list them alike. */
	struct weft_rank_nic {
		uint32_t identity; /* a hash of its bus id and port, or failing that of its name */
		uint16_t device;   /* its number in the net plugin */
		uint16_t rate;     /* of its port, in 100 MB/s and at least 1 */
		struct weft_topo_path path;
	} nics[WEFT_MAX_HOST_RAILS];
};

extern const char *const weft_path_type_names[WEFT_PATH_NET + 1];

/*
 * A bit for each of the rank's nearest NICs. Slices are spread evenly over NICs, so a NIC with half
 * the best rate or less would add nothing, and is left out.
 */
uint32_t weft_rank_topo_nearest_nics(const struct weft_rank_topo *rank_topo);
/*
 * Assign a host's NICs to its ranks, which are given in the order of their bus ids. nics[i] gets a
 * bit for each NIC of rank_topos[i]. A rank gets the nearest of the fast NICs, and ranks that are
 * nearest to the same NICs share them out evenly.
 */
void weft_rank_topos_assign_nics(const struct weft_rank_topo *const *rank_topos, int local_ranks,
				 uint32_t *nics);

#endif
