/* Choosing the GID that a port sends from. */
#include "net-ib/ib.h"

struct weft_addr_text weft_ib_format_gid(const union ibv_gid *gid)
{
	union weft_addr addr;

	weft_addr_unpack(&addr, gid->raw);
	return weft_addr_format(&addr);
}

/* Higher is better: RoCE v2 crosses routers, and a link-local address does not. */
static int merit(const struct ibv_gid_entry *entry)
{
	union weft_addr addr;

	weft_addr_unpack(&addr, entry->gid.raw);
	return 1 + 4 * (entry->gid_type == IBV_GID_TYPE_ROCE_V2) +
	       2 * !weft_addr_is_link_local(&addr) + (addr.any.sa_family == AF_INET);
}

int weft_ib_choose_gid(const struct weft_ib_rail *rail, union ibv_gid *gid, const char **why)
{
	int forced =
		rail->link_layer == IBV_LINK_LAYER_ETHERNET ? rail->rail.config->ib_gid_index : 0;
	int best = -ENODATA, best_merit = 0;
	struct ibv_gid_entry entry;
	struct ibv_port_attr port;

	if (ibv_query_port(rail->context, rail->port, &port))
		port.gid_tbl_len = 0;
	for (int i = 0; i < port.gid_tbl_len; i++) {
		if ((forced >= 0 && i != forced) ||
		    ibv_query_gid_ex(rail->context, rail->port, (uint32_t)i, &entry, 0) ||
		    merit(&entry) <= best_merit)
			continue;
		best = i;
		best_merit = merit(&entry);
		*gid = entry.gid;
	}
	*why = forced >= 0 ? "the GID that NCCL_IB_GID_INDEX names is empty; unset it"
			   : "it has no GID; give its interface an IP address";
	return best;
}
