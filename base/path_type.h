/* How far apart two devices of a host are. */
#ifndef WEFT_BASE_PATH_TYPE_H
#define WEFT_BASE_PATH_TYPE_H

/* NCCL's types of path, best first. */
enum weft_path_type {
	WEFT_PATH_LOC, /* both ends are the same device */
	WEFT_PATH_NVL, /* NVLink or xGMI, directly or through an NVSwitch */
	WEFT_PATH_NVB, /* two NVLink or xGMI hops, through another GPU */
	WEFT_PATH_C2C, /* from a GPU to its own CPU */
	WEFT_PATH_PIX, /* through one PCIe switch */
	WEFT_PATH_PXB, /* through several PCIe switches */
	WEFT_PATH_P2C, /* C2C, and then PCIe from that CPU */
	/* NVLink to the GPU next to a NIC. No path has this type, since the planner adds relays. */
	WEFT_PATH_PXN,
	WEFT_PATH_PHB, /* through one CPU */
	WEFT_PATH_SYS, /* through two CPUs, or unknown */
	WEFT_PATH_NET, /* to another host */
};

#endif
