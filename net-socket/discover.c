/* Discovery of the network interfaces, by NCCL's rules. */
#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/cpu.h"
#include "base/text.h"
#include "net-socket/tcp.h"

#define UNKNOWN_MBPS 10000 /* The speed that NCCL assumes. */

/* Classes of interface, best first. Without NCCL_SOCKET_IFNAME, only the best present is used. */
enum iface_class {
	INFINIBAND,
	ROOT_SUBNET,
	ORDINARY,
	DOCKER,
	LOOPBACK,
	VIRTUAL_BRIDGE,
	UNUSABLE
};

struct iface_candidate {
	const char *name;
	const char *why; /* Why it is UNUSABLE, or NULL. */
	enum iface_class class;
	struct weft_subnet subnets[WEFT_RAIL_SUBNETS];
	int subnet_count;
};

static bool starts_with(const char *name, const char *prefix)
{
	return !strncmp(name, prefix, strlen(prefix));
}

/* Kinds of address, best first. */
enum addr_kind {
	ADDR_IPV4,
	ADDR_IPV6,
	ADDR_LINK_LOCAL,
	ADDR_KINDS
};

static enum addr_kind addr_kind_of(const union weft_addr *addr)
{
	if (addr->any.sa_family == AF_INET)
		return ADDR_IPV4;
	return weft_addr_is_link_local(addr) ? ADDR_LINK_LOCAL : ADDR_IPV6;
}

/* Keep the interface's first address of each kind. */
static void gather_subnets(struct iface_candidate *candidate, const struct ifaddrs *all, int family)
{
	struct weft_subnet subnet;

	for (enum addr_kind wanted = ADDR_IPV4; wanted < ADDR_KINDS; wanted++) {
		for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
			if (strcmp(entry->ifa_name, candidate->name) != 0 ||
			    !weft_subnet_from(&subnet, entry) ||
			    (family && subnet.addr.any.sa_family != family) ||
			    addr_kind_of(&subnet.addr) != wanted)
				continue;
			candidate->subnets[candidate->subnet_count++] = subnet;
			break;
		}
	}
}

static enum iface_class class_of(const struct iface_candidate *candidate,
				 const union weft_addr *root)
{
	if (starts_with(candidate->name, "ib"))
		return INFINIBAND;
	for (int i = 0; i < candidate->subnet_count; i++)
		if (weft_subnet_holds(&candidate->subnets[i], root))
			return ROOT_SUBNET;
	if (starts_with(candidate->name, "docker"))
		return DOCKER;
	if (starts_with(candidate->name, "lo"))
		return LOOPBACK;
	return starts_with(candidate->name, "virbr") ? VIRTUAL_BRIDGE : ORDINARY;
}

static void classify(struct iface_candidate *candidate, unsigned flags,
		     const struct weft_config *config, const union weft_addr *root)
{
	candidate->class = UNUSABLE;
	if (!weft_filter_admits(&config->socket_ifname, candidate->name, WEFT_ANY_PORT))
		candidate->why = "NCCL_SOCKET_IFNAME leaves it out";
	else if (!(flags & IFF_RUNNING))
		candidate->why = flags & IFF_UP ? "it has no carrier" : "it is down";
	else if (!candidate->subnet_count)
		candidate->why = config->socket_family ? "it has no address in NCCL_SOCKET_FAMILY"
						       : "it has no IP address";
	else
		candidate->class =
			config->socket_ifname.count ? ORDINARY : class_of(candidate, root);
}

/* A virtio interface's own device is not the PCI function, but that function's child. */
static char *pci_path_of(const char *name)
{
	static const char *const steps[] = { "device", "device/.." };
	char path[PATH_MAX], bus[PATH_MAX];

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(steps); i++) {
		snprintf(path, sizeof(path), "/sys/class/net/%s/%s/subsystem", name, steps[i]);
		if (!realpath(path, bus) || strcmp(basename(bus), "pci") != 0)
			continue;
		*strrchr(path, '/') = '\0';
		return realpath(path, NULL);
	}
	return NULL;
}

static struct weft_rail *make_rail(const struct iface_candidate *candidate, int number,
				   const struct weft_config *config)
{
	struct weft_rail *rail = calloc(1, sizeof(*rail));
	long long mbps = 0;
	char text[32];

	if (!rail)
		return NULL;
	rail->transport = &weft_tcp_transport;
	rail->config = config;
	rail->medium = "IP";
	weft_text_copy(rail->name, sizeof(rail->name), candidate->name);
	rail->pci_path = pci_path_of(candidate->name);
	rail->guid = (uint64_t)number;
	if (weft_text_read(text, sizeof(text), "/sys/class/net/%s/speed", candidate->name))
		weft_text_int(text, &mbps);
	rail->mbps = mbps > 0 && mbps < INT_MAX ? (int)mbps : UNKNOWN_MBPS;
	rail->threads = weft_tcp_pool_size(config, weft_cpu_count());
	rail->subnet_count = candidate->subnet_count;
	for (int i = 0; i < rail->subnet_count; i++) {
		rail->subnets[i] = candidate->subnets[i];
		weft_text_append(rail->detail, sizeof(rail->detail), "%s, ",
				 weft_addr_format(&rail->subnets[i].addr).text);
	}
	weft_text_append(rail->detail, sizeof(rail->detail), "%d copy threads", rail->threads);
	weft_tcp_watch_link(rail);
	return rail;
}

/* Make one candidate for each interface name. Returns how many there are. */
static int list_candidates(const struct ifaddrs *all, const struct weft_config *config,
			   struct iface_candidate *candidates)
{
	union weft_addr root = { 0 };
	const char *why = NULL;
	int count = 0;

	if (config->comm_id[0] && !config->socket_ifname.count &&
	    !weft_addr_resolve(config->comm_id, 0, &root, 1, &why))
		weft_warn("NCCL_COMM_ID=%s cannot guide the choice of interface: %s",
			  config->comm_id, why);
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
		int at = 0;

		while (at < count && strcmp(candidates[at].name, entry->ifa_name) != 0)
			at++;
		if (at < count)
			continue;
		candidates[count++].name = entry->ifa_name;
		gather_subnets(&candidates[at], all, config->socket_family);
		classify(&candidates[at], entry->ifa_flags, config, &root);
	}
	return count;
}

void weft_tcp_discover(const struct weft_config *config, const struct weft_discovery *discovery)
{
	struct iface_candidate *candidates;
	enum iface_class best = UNUSABLE;
	int count = 1, used = 0;
	struct ifaddrs *all;

	if (getifaddrs(&all)) {
		discovery->skipped("tcp", "*", strerror(errno));
		return;
	}
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
		count++;
	candidates = calloc((size_t)count, sizeof(*candidates));
	count = candidates ? list_candidates(all, config, candidates) : 0;
	for (int i = 0; i < count; i++)
		best = WEFT_MIN(best, candidates[i].class);
	for (int i = 0; i < count; i++) {
		const char *why = candidates[i].why;
		struct weft_rail *rail = NULL;

		if (!why && candidates[i].class != best)
			why = "a better kind of interface is present; NCCL_SOCKET_IFNAME can "
			      "choose it";
		else if (!why && used == WEFT_MAX_TCP_RAILS)
			why = "at most 16 interfaces are used; NCCL_SOCKET_IFNAME can choose it";
		else if (!why)
			rail = make_rail(&candidates[i], used++, config);
		if (rail)
			discovery->found(rail);
		else
			discovery->skipped("tcp", candidates[i].name, why ? why : "out of memory");
	}
	free(candidates);
	freeifaddrs(all);
}
