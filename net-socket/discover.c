/*
 * Choosing the interfaces that become devices, by NCCL's rules. The others can still be fallbacks.
 */
#include <ifaddrs.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/cpu.h"
#include "base/host/addrs.h"
#include "base/socket.h"
#include "base/text.h"
#include "net-socket/tcp.h"

#define UNKNOWN_MBPS 10000 /* The speed that NCCL assumes. */
#define LISTED_ADDRS 3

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

struct weft_rail *weft_tcp_rail_create(const struct weft_config *config, const char *name)
{
	struct weft_rail *rail = calloc(1, sizeof(*rail));
	long long mbps = 0;
	char text[32];

	if (!rail)
		return NULL;
	rail->transport = &weft_tcp_transport;
	rail->config = config;
	rail->medium = "IP";
	weft_text_copy(rail->name, sizeof(rail->name), name);
	rail->pci_path = pci_path_of(name);
	if (weft_text_read(text, sizeof(text), "/sys/class/net/%s/speed", name))
		weft_text_int(text, &mbps);
	rail->mbps_is_guess = mbps <= 0 || mbps >= INT_MAX;
	rail->mbps = rail->mbps_is_guess ? UNKNOWN_MBPS : (int)mbps;
	rail->hashed_paths = true;
	rail->threads = weft_tcp_pool_size(config, weft_cpu_count());
	return rail;
}

static void describe(struct weft_rail *rail, const struct weft_host_addrs *addrs)
{
	int count = 0;

	WEFT_FOR_EACH_HOST_ADDR(addr, addrs)
		if (addr->permitted && !strcmp(addr->name, rail->name) && count++ < LISTED_ADDRS)
			weft_text_append(rail->detail, sizeof(rail->detail), "%s, ",
					 weft_addr_format(&addr->subnet.addr).text);
	if (count > LISTED_ADDRS)
		weft_text_append(rail->detail, sizeof(rail->detail), "%d more addresses, ",
				 count - LISTED_ADDRS);
	weft_text_append(rail->detail, sizeof(rail->detail), "%d copy threads", rail->threads);
}

static const struct weft_host_addr *best_addr_of(const struct weft_host_addrs *addrs,
						 const char *name)
{
	WEFT_FOR_EACH_HOST_ADDR(addr, addrs)
		if (addr->permitted && !strcmp(addr->name, name))
			return addr;
	return NULL;
}

static const char *why_unusable(const struct ifaddrs *entry, const struct weft_host_addr *addr,
				const struct weft_config *config)
{
	if (!weft_filter_admits(&config->socket_ifname, entry->ifa_name, WEFT_ANY_PORT))
		return "NCCL_SOCKET_IFNAME leaves it out";
	if (!(entry->ifa_flags & IFF_RUNNING))
		return entry->ifa_flags & IFF_UP ? "it has no carrier" : "it is down";
	if (addr)
		return NULL;
	return config->socket_family ? "it has no address in NCCL_SOCKET_FAMILY"
				     : "it has no IP address";
}

static bool is_first_of_its_name(const struct ifaddrs *all, const struct ifaddrs *entry)
{
	while (strcmp(all->ifa_name, entry->ifa_name) != 0)
		all = all->ifa_next;
	return all == entry;
}

static enum weft_iface_class best_class_of(const struct weft_host_addrs *addrs)
{
	enum weft_iface_class best = WEFT_IFACE_CLASSES;

	WEFT_FOR_EACH_HOST_ADDR(addr, addrs)
		if (addr->permitted && !addr->down)
			best = WEFT_MIN(best, addr->class);
	return best;
}

static void report_interfaces(const struct ifaddrs *all, const struct weft_host_addrs *addrs,
			      const struct weft_config *config,
			      const struct weft_discovery *discovery)
{
	enum weft_iface_class best = best_class_of(addrs);
	unsigned used = 0;

	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
		const struct weft_host_addr *addr;
		struct weft_rail *rail = NULL;
		const char *why;

		if (!is_first_of_its_name(all, entry))
			continue;
		addr = best_addr_of(addrs, entry->ifa_name);
		why = why_unusable(entry, addr, config);
		if (!why && addr->class != best)
			why = "a better kind of interface is present, so it only stands by; "
			      "NCCL_SOCKET_IFNAME can choose it";
		else if (!why && used == WEFT_MAX_TCP_RAILS)
			why = "at most 16 interfaces are devices, so it only stands by; "
			      "NCCL_SOCKET_IFNAME can choose it";
		else if (!why)
			rail = weft_tcp_rail_create(config, entry->ifa_name);
		if (!rail) {
			discovery->skipped("tcp", entry->ifa_name, why ? why : "out of memory");
			continue;
		}
		rail->guid = used++;
		rail->addr = addr->subnet.addr;
		describe(rail, addrs);
		discovery->found(rail);
	}
}

void weft_tcp_discover(const struct weft_config *config, const struct weft_discovery *discovery)
{
	struct weft_host_addrs *addrs = weft_host_addrs_read(config, discovery->root);
	struct ifaddrs *all;

	if (addrs && !getifaddrs(&all)) {
		report_interfaces(all, addrs, config, discovery);
		freeifaddrs(all);
	} else {
		char why[WEFT_WHY_BYTES];

		snprintf(why, sizeof(why), "cannot list the interfaces: %s%s", strerror(errno),
			 weft_socket_hint(errno));
		discovery->skipped("tcp", "*", why);
	}
	free(addrs);
}
