#include "base/host/addrs.h"

#include <ifaddrs.h>
#include <stdlib.h>
#include <string.h>

#include "base/host/routes.h"
#include "base/text.h"

/* Kinds of address, best first. */
enum addr_kind {
	ADDR_IPV4,
	ADDR_IPV6,
	ADDR_LINK_LOCAL,
	ADDR_LOOPBACK,
};

static enum addr_kind kind_of(const struct weft_host_addr *addr)
{
	if (weft_addr_is_loopback(&addr->subnet.addr))
		return ADDR_LOOPBACK;
	if (weft_addr_is_link_local(&addr->subnet.addr))
		return ADDR_LINK_LOCAL;
	return addr->subnet.addr.any.sa_family == AF_INET ? ADDR_IPV4 : ADDR_IPV6;
}

static void add_addr(struct weft_host_addrs *addrs, const struct ifaddrs *entry,
		     const struct weft_config *config)
{
	struct weft_host_addr *addr = &addrs->at[addrs->count];
	int family = config->socket_family;

	if (!weft_subnet_from(&addr->subnet, entry))
		return;
	weft_text_copy(addr->name, sizeof(addr->name), entry->ifa_name);
	if (addrs->count && !strcmp(addr[-1].name, addr->name))
		addr->ifindex = addr[-1].ifindex;
	else
		addr->ifindex = if_nametoindex(addr->name);
	addr->position = addrs->count++;
	addr->permitted = weft_filter_admits(&config->socket_ifname, addr->name, WEFT_ANY_PORT) &&
			  (!family || addr->subnet.addr.any.sa_family == family);
	addr->down = !(entry->ifa_flags & IFF_RUNNING);
}

/* A route names the address that it starts from, or else that is one on its gateway's subnet. */
static void mark_routed(const struct weft_route *route, void *arg)
{
	struct weft_host_addrs *addrs = arg;

	for (struct weft_host_addr *addr = addrs->at; addr < addrs->at + addrs->count; addr++) {
		const union weft_addr *own = &addr->subnet.addr;
		bool by_link_local = route->gateway.any.sa_family == own->any.sa_family &&
				     weft_addr_is_link_local(&route->gateway);

		if (route->source.any.sa_family)
			addr->routed |= weft_addr_same_ip(own, &route->source);
		else if (addr->ifindex == route->ifindex && kind_of(addr) < ADDR_LINK_LOCAL)
			addr->routed |= by_link_local || !route->gateway.any.sa_family ||
					weft_subnet_bits(&addr->subnet) == 32 ||
					weft_subnet_holds(&addr->subnet, &route->gateway);
	}
}

static int compare_by_interface(const void *left, const void *right)
{
	const struct weft_host_addr *a = left, *b = right;
	int names = strcmp(a->name, b->name);

	if (names)
		return names;
	if (a->permitted != b->permitted)
		return b->permitted - a->permitted;
	return kind_of(a) != kind_of(b) ? (int)kind_of(a) - (int)kind_of(b)
					: a->position - b->position;
}

static bool starts_with(const char *name, const char *prefix)
{
	return !strncmp(name, prefix, strlen(prefix));
}

/* A veth, a tap or a dummy has no device under it. A bond or a VLAN says what it is. */
static bool is_veth(const char *name)
{
	char line[64];

	return !weft_text_read(line, sizeof(line), "/sys/class/net/%s/device/uevent", name) &&
	       !(weft_text_read(line, sizeof(line), "/sys/class/net/%s/uevent", name) &&
		 (!strcmp(line, "DEVTYPE=bond") || !strcmp(line, "DEVTYPE=vlan")));
}

/* Classify the interface whose addresses, best first, are those from `first` to `end`. */
static enum weft_iface_class classify(const struct weft_host_addr *first,
				      const struct weft_host_addr *end,
				      const struct weft_config *config, const union weft_addr *root)
{
	const struct weft_filter *filter = &config->socket_ifname;

	if (filter->count && !filter->exclude)
		return WEFT_IFACE_ORDINARY;
	if (!filter->count && starts_with(first->name, "ib"))
		return WEFT_IFACE_INFINIBAND;
	if (kind_of(first) == ADDR_LINK_LOCAL && is_veth(first->name))
		return WEFT_IFACE_VETH;
	if (filter->count)
		return WEFT_IFACE_ORDINARY;
	for (const struct weft_host_addr *addr = first; addr < end; addr++)
		if (addr->permitted && weft_subnet_holds(&addr->subnet, root))
			return WEFT_IFACE_ROOT_SUBNET;
	if (starts_with(first->name, "docker"))
		return WEFT_IFACE_DOCKER;
	if (starts_with(first->name, "lo"))
		return kind_of(first) < ADDR_LINK_LOCAL ? WEFT_IFACE_ROUTED_LO
							: WEFT_IFACE_LOOPBACK;
	return starts_with(first->name, "virbr") ? WEFT_IFACE_VIRTUAL_BRIDGE : WEFT_IFACE_ORDINARY;
}

static void classify_interfaces(struct weft_host_addrs *addrs, const struct weft_config *config,
				const union weft_addr *root)
{
	struct weft_host_addr *last = addrs->at + addrs->count;

	qsort(addrs->at, (size_t)addrs->count, sizeof(*last), compare_by_interface);
	for (struct weft_host_addr *first = addrs->at, *end = first; first < last; first = end) {
		enum weft_iface_class class;

		while (end < last && !strcmp(end->name, first->name))
			end++;
		class = classify(first, end, config, root);
		for (struct weft_host_addr *addr = first; addr < end; addr++) {
			addr->class = class;
			addr->place = (int)(addr - first);
		}
	}
}

/* An address that reaches only one link, or only this host, comes after all that may go further. */
static int tier_of(const struct weft_host_addr *addr)
{
	return WEFT_MAX((int)kind_of(addr), ADDR_IPV6) * 2 + addr->down;
}

static int compare_by_worth(const void *left, const void *right)
{
	const struct weft_host_addr *a = left, *b = right;

	if (tier_of(a) != tier_of(b))
		return tier_of(a) - tier_of(b);
	if (a->class != b->class)
		return (int)a->class - (int)b->class;
	return a->place != b->place ? a->place - b->place : a->position - b->position;
}

struct weft_host_addrs *weft_host_addrs_read(const struct weft_config *config,
					     const union weft_addr *root)
{
	struct weft_host_addrs *addrs;
	struct ifaddrs *all;
	size_t entries = 0;

	if (getifaddrs(&all))
		return NULL;
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
		entries++;
	addrs = calloc(1, sizeof(*addrs) + entries * sizeof(addrs->at[0]));
	for (const struct ifaddrs *entry = all; addrs && entry; entry = entry->ifa_next)
		add_addr(addrs, entry, config);
	freeifaddrs(all);
	if (!addrs)
		return NULL;
	weft_routes_visit_gateways(AF_INET, mark_routed, addrs);
	weft_routes_visit_gateways(AF_INET6, mark_routed, addrs);
	classify_interfaces(addrs, config, root);
	qsort(addrs->at, (size_t)addrs->count, sizeof(addrs->at[0]), compare_by_worth);
	return addrs;
}

const struct weft_host_addr *weft_host_addrs_find(const struct weft_host_addrs *addrs,
						  const union weft_addr *addr)
{
	WEFT_FOR_EACH_HOST_ADDR(own, addrs)
		if (weft_addr_same_ip(&own->subnet.addr, addr))
			return own;
	return NULL;
}
