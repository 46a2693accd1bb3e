/*
 * The GIDs that a port offers to its peers. A RoCE port's GID table mirrors the addresses of its
 * interfaces. The table has holes and entries of other containers, and an address that is removed
 * and added again may come back at another index. So a rail remembers addresses, and checks their
 * indices whenever an endpoint is created.
 */
#include <ifaddrs.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "net-ib/ib.h"

#define LISTED_OFFERS 3
#define LISTED_GIDS 6
#define IPV4_LINK_LOCAL_NET (169 << 8 | 254) /* The upper half of 169.254.0.0/16. */
#define MAX_ENTRIES (UINT8_MAX + 1)          /* An address vector has eight bits for the index. */

struct weft_addr_text weft_ib_format_gid(const struct weft_ib_gid *gid)
{
	union weft_addr addr;

	weft_addr_unpack(&addr, gid->raw);
	return weft_addr_format(&addr);
}

bool weft_ib_is_ipv4(const struct weft_ib_gid *gid)
{
	union weft_addr addr;

	weft_addr_unpack(&addr, gid->raw);
	return addr.any.sa_family == AF_INET;
}

enum weft_ib_gid_kind weft_ib_gid_kind_of(const struct weft_ib_gid *gid)
{
	union weft_addr addr;

	weft_addr_unpack(&addr, gid->raw);
	if (addr.any.sa_family == AF_INET) {
		bool link_local = ntohl(addr.v4.sin_addr.s_addr) >> 16 == IPV4_LINK_LOCAL_NET;

		return link_local ? WEFT_IB_IPV4_LINK_LOCAL : WEFT_IB_IPV4;
	}
	return weft_addr_is_link_local(&addr) ? WEFT_IB_IPV6_LINK_LOCAL : WEFT_IB_IPV6;
}

uint16_t weft_ib_flid_of(const struct weft_ib_gid *gid)
{
	return (uint16_t)(gid->raw[4] << 8 | gid->raw[5]);
}

void weft_ib_list_gids(const struct weft_ib_gid *gids, char *text, size_t size)
{
	int count = 0;

	for (; count < WEFT_IB_GIDS && gids[count].version; count++)
		if (count < LISTED_OFFERS)
			weft_text_append(text, size, "%s %u %s%s", count ? " or" : "GID",
					 gids[count].index, weft_ib_format_gid(&gids[count]).text,
					 gids[count].version == 1 ? " (v1)" : "");
	if (count > LISTED_OFFERS)
		weft_text_append(text, size, " or %d more", count - LISTED_OFFERS);
	if (!count)
		weft_text_append(text, size, "no GID");
}

const char *weft_ib_gid_setting(const struct weft_config *config)
{
	if (config->ib_gid_index >= 0)
		return "NCCL_IB_GID_INDEX";
	if (config->ib_addr_range.addr.any.sa_family)
		return "NCCL_IB_ADDR_RANGE";
	if (config->ib_addr_family)
		return "NCCL_IB_ADDR_FAMILY";
	return config->ib_roce_version != WEFT_AUTO ? "NCCL_IB_ROCE_VERSION_NUM" : NULL;
}

/*
 * Read an entry of the GID table. Returns false if it is empty, or belongs to another network
 * namespace. MLNX_OFED shows another namespace's entries through verbs, and refuses only to connect
 * with them, but it hides their type in sysfs. Where sysfs has no types at all, an entry is taken
 * for RoCE v2.
 */
static bool read_gid(const struct weft_ib_rail *rail, int index, struct weft_ib_gid *gid)
{
	struct ibv_context *context = rail->adapter->context;
	union ibv_gid entry;
	char type[16] = "";

	/* Some drivers fill unused entries with zeros, or with the bare link-local prefix. */
	if (ibv_query_gid(context, rail->port, index, &entry) || !entry.global.interface_id)
		return false;
	errno = 0;
	if (rail->link_layer == IBV_LINK_LAYER_ETHERNET &&
	    !weft_text_read(type, sizeof(type), "%s/ports/%u/gid_attrs/types/%d",
			    context->device->ibdev_path, rail->port, index) &&
	    errno != ENOENT)
		return false;
	*gid = (struct weft_ib_gid){ .version = strstr(type, "v1") ? 1 : 2,
				     .index = (uint8_t)index };
	memcpy(gid->raw, entry.raw, sizeof(gid->raw));
	return true;
}

void weft_ib_list_table(const struct weft_ib_rail *rail, int entries, char *text, size_t size)
{
	struct weft_ib_gid gid;
	int count = 0;

	for (int i = 0; i < WEFT_MIN(entries, MAX_ENTRIES) && count < LISTED_GIDS; i++) {
		if (!read_gid(rail, i, &gid))
			continue;
		weft_text_append(text, size, "%s%d %s%s", count ? ", " : "", i,
				 weft_ib_format_gid(&gid).text, gid.version == 1 ? " v1" : "");
		count++;
	}
	if (!count)
		weft_text_append(text, size, "none");
	else if (count == LISTED_GIDS)
		weft_text_append(text, size, ", ...");
}

static bool same_address(const struct weft_ib_gid *a, const struct weft_ib_gid *b)
{
	return !memcmp(a->raw, b->raw, sizeof(a->raw));
}

/* Return the position of the address in the list, or WEFT_IB_GIDS if it is not there. */
static int position_in(const struct weft_ib_gid *gids, const struct weft_ib_gid *gid)
{
	int position = 0;

	while (position < WEFT_IB_GIDS && !same_address(&gids[position], gid))
		position++;
	return position;
}

static bool settings_allow(const struct weft_config *config, const struct weft_ib_gid *gid)
{
	union weft_addr addr;

	if (config->ib_gid_index >= 0)
		return gid->index == config->ib_gid_index;
	weft_addr_unpack(&addr, gid->raw);
	return (!config->ib_addr_family || addr.any.sa_family == config->ib_addr_family) &&
	       (!config->ib_addr_range.addr.any.sa_family ||
		weft_subnet_holds(&config->ib_addr_range, &addr)) &&
	       (config->ib_roce_version == WEFT_AUTO || gid->version == config->ib_roce_version);
}

/*
 * Set the GID's prefix and `local` from the interface that has its address. An address of another
 * network namespace is assumed to be on a subnet of the usual size.
 */
static void find_interface(struct weft_ib_gid *gid, const struct ifaddrs *interfaces)
{
	struct weft_subnet subnet;
	uint8_t ip[16];

	gid->prefix = weft_ib_is_ipv4(gid) ? 24 : 64;
	for (const struct ifaddrs *entry = interfaces; entry; entry = entry->ifa_next) {
		if (!weft_subnet_from(&subnet, entry))
			continue;
		weft_addr_pack(&subnet.addr, ip);
		if (!memcmp(ip, gid->raw, sizeof(ip))) {
			gid->prefix = (uint8_t)weft_subnet_bits(&subnet);
			gid->local = true;
		}
	}
}

/* Of two equally good addresses, the one that was offered earlier in the last list comes first. */
static int compare_gids(const void *left, const void *right, void *offered)
{
	const struct weft_ib_gid *a = left, *b = right;

	if (a->version != b->version)
		return b->version - a->version;
	if (a->local != b->local)
		return b->local - a->local;
	if (weft_ib_gid_kind_of(a) != weft_ib_gid_kind_of(b))
		return (int)weft_ib_gid_kind_of(a) - (int)weft_ib_gid_kind_of(b);
	if (position_in(offered, a) != position_in(offered, b))
		return position_in(offered, a) - position_in(offered, b);
	return a->index - b->index;
}

/* Each address is offered once, with its highest version of RoCE. */
static void scan_roce(struct weft_ib_rail *rail, int entries, struct weft_ib_gid *best)
{
	struct weft_ib_gid table[MAX_ENTRIES];
	struct ifaddrs *interfaces;
	size_t count = 0, taken = 0;

	if (getifaddrs(&interfaces))
		interfaces = NULL;
	for (int i = 0; i < entries; i++)
		if (read_gid(rail, i, &table[count]) &&
		    settings_allow(rail->base.config, &table[count]))
			find_interface(&table[count++], interfaces);
	freeifaddrs(interfaces);
	qsort_r(table, count, sizeof(*table), compare_gids, rail->gids);
	for (size_t i = 0; i < count && taken < WEFT_IB_GIDS; i++)
		if (position_in(best, &table[i]) == WEFT_IB_GIDS)
			best[taken++] = table[i];
}

/* Where subnets are routed, the subnet manager gives each port a second GID that holds its FLID. */
static void scan_infiniband(const struct weft_ib_rail *rail, int entries, struct weft_ib_gid *best)
{
	int routable = rail->base.config->ib_flid_gid_index;
	struct weft_ib_gid gid;

	if ((routable < entries && read_gid(rail, routable, &gid) && weft_ib_flid_of(&gid)) ||
	    read_gid(rail, 0, &gid))
		*best = gid;
}

static bool scan_locked(struct weft_ib_rail *rail)
{
	struct weft_ib_gid best[WEFT_IB_GIDS] = { 0 };
	struct ibv_port_attr port;
	char text[192] = "";
	int entries = ibv_query_port(rail->adapter->context, rail->port, &port)
			      ? 0
			      : WEFT_MIN(port.gid_tbl_len, MAX_ENTRIES);

	if (rail->link_layer == IBV_LINK_LAYER_ETHERNET)
		scan_roce(rail, entries, best);
	else
		scan_infiniband(rail, entries, best);
	/* A rail has no medium until discovery has finished its first scan. */
	if (rail->base.medium && memcmp(best, rail->gids, sizeof(best)) != 0) {
		weft_ib_list_gids(best, text, sizeof(text));
		weft_info(WEFT_LOG_INIT | WEFT_LOG_NET,
			  "%s: its addresses changed; it now offers %s", rail->base.name, text);
	}
	memcpy(rail->gids, best, sizeof(best));
	return best->version != 0;
}

bool weft_ib_scan_gids(struct weft_ib_rail *rail)
{
	bool any;

	pthread_mutex_lock(&rail->lock);
	any = scan_locked(rail);
	pthread_mutex_unlock(&rail->lock);
	return any;
}

static bool is_at_its_index(const struct weft_ib_rail *rail, const struct weft_ib_gid *gid)
{
	union ibv_gid entry;

	return !ibv_query_gid(rail->adapter->context, rail->port, gid->index, &entry) &&
	       !memcmp(entry.raw, gid->raw, sizeof(gid->raw));
}

/*
 * The event that announces a change may still be on its way, so the remembered addresses are
 * checked against the table. Their RoCE versions are not, because sysfs is slow and this runs for
 * every endpoint.
 */
bool weft_ib_current_gids(struct weft_ib_rail *rail, struct weft_ib_gid gids[WEFT_IB_GIDS])
{
	bool valid;

	pthread_mutex_lock(&rail->lock);
	valid = rail->gids->version != 0;
	for (int i = 0; valid && i < WEFT_IB_GIDS && rail->gids[i].version; i++)
		valid = is_at_its_index(rail, &rail->gids[i]);
	if (!valid)
		valid = scan_locked(rail);
	memcpy(gids, rail->gids, sizeof(rail->gids));
	pthread_mutex_unlock(&rail->lock);
	return valid;
}

void weft_ib_use_gid(struct weft_ib_ep *ep, bool use)
{
	struct weft_ib_rail *rail = ep->rail;

	if (ep->uses_gid == use)
		return;
	ep->uses_gid = use;
	pthread_mutex_lock(&rail->lock);
	if (use) {
		rail->used_gids[ep->own_gid.index].gid = ep->own_gid;
		rail->used_gids[ep->own_gid.index].users++;
	} else {
		rail->used_gids[ep->own_gid.index].users--;
	}
	pthread_mutex_unlock(&rail->lock);
}

bool weft_ib_lost_used_gid(struct weft_ib_rail *rail)
{
	bool lost = false;

	pthread_mutex_lock(&rail->lock);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(rail->used_gids); i++) {
		struct weft_ib_gid *gid = &rail->used_gids[i].gid;

		if (rail->used_gids[i].users && gid->version && !is_at_its_index(rail, gid)) {
			gid->version = 0;
			lost = true;
		}
	}
	pthread_mutex_unlock(&rail->lock);
	return lost;
}
