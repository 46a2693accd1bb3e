/* Where a rank is in its host: all of the topology that the planner needs, and that ranks exchange.
 */
#ifndef WEFT_COLLECTIVES_RANK_TOPO_H
#define WEFT_COLLECTIVES_RANK_TOPO_H

#include <stdint.h>

#define WEFT_MAX_LOCAL_RANKS 32 /* ranks of a host whose links are known */
#define WEFT_MAX_HOST_RAILS 32  /* NICs of a host */

/* NCCL's classes of path, best first. */
enum weft_path_type {
	WEFT_PATH_LOC, /* the same device */
	WEFT_PATH_NVL, /* NVLink or xGMI, also through an NVSwitch */
	WEFT_PATH_NVB, /* two of those, through another GPU */
	WEFT_PATH_C2C, /* from a GPU to its own CPU */
	WEFT_PATH_PIX, /* one PCIe switch */
	WEFT_PATH_PXB, /* several */
	WEFT_PATH_P2C, /* C2C, and then PCIe from that CPU */
	WEFT_PATH_PXN, /* NVLink to the GPU next to a NIC; no site has this, since the planner
			* decides it
			*/
	WEFT_PATH_PHB, /* through a CPU */
	WEFT_PATH_SYS, /* through two, or unknown */
	WEFT_PATH_NET,
};

struct weft_topo_path {
	uint8_t type;
	uint8_t switches; /* on PCIe; it orders ways of one span */
	uint16_t rate;    /* of its narrowest link, in 100 MB/s */
};

static inline unsigned weft_topo_path_distance(struct weft_topo_path way)
{
	return (unsigned)way.type << 8 | way.switches;
}

struct weft_rank_topo {
	uint64_t bus; /* the GPU's id as a number that sorts as the id does; 0 on host memory */
	uint16_t capability;  /* 90 for sm_90, 942 for gfx942; 0 if unknown */
	uint8_t has_nvswitch; /* its NVLinks go to a switch, so all its ways share their rate */
	uint8_t nic_count;
	struct weft_topo_path peer_paths[WEFT_MAX_LOCAL_RANKS]; /* to the host's ranks, in the order
								   of their numbers */
	/* In the order of their bus ids, then ports and names; the same for all ranks of a host. */
	struct weft_rank_nic {
		uint32_t identity; /* a hash of its bus id and port, or without those of its name */
		uint16_t device;   /* the plugin's number */
		uint16_t rate;     /* of its port, in 100 MB/s and at least 1 */
		struct weft_topo_path path;
	} nics[WEFT_MAX_HOST_RAILS];
};

/* sites.c */
extern const char *const weft_path_type_names[WEFT_PATH_NET + 1];

/*
 * Deal a host's NICs to its ranks, which are given in the order of their bus ids. Each gets a bit
 * for each of its NICs: the nearest of the fast ones, shared out evenly.
 */
void weft_rank_topos_assign_nics(const struct weft_rank_topo *const *rank_topos, int seats,
				 uint32_t *nics);

#endif
