/*
 * The check for several NICs on one IPv4 subnet. Linux then answers ARP for any of its addresses on
 * all of those NICs, so peers may send one NIC's traffic to another NIC, where RoCE drops it.
 */
#include <ifaddrs.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "tools/weft/doctor/doctor.h"

static bool is_ipv4(const struct ifaddrs *entry, struct weft_subnet *subnet)
{
	return (entry->ifa_flags & (IFF_RUNNING | IFF_NOARP | IFF_LOOPBACK)) == IFF_RUNNING &&
	       weft_subnet_from(subnet, entry) && subnet->addr.any.sa_family == AF_INET;
}

/* An alias, such as eth0:1, is the same interface. */
static int name_length(const struct ifaddrs *entry)
{
	return (int)strcspn(entry->ifa_name, ":");
}

static bool same_interface(const struct ifaddrs *a, const struct ifaddrs *b)
{
	return name_length(a) == name_length(b) &&
	       !strncmp(a->ifa_name, b->ifa_name, (size_t)name_length(a));
}

/*
 * For the ARP and rp_filter settings, the kernel uses the greater of the interface's own value and
 * the value for all interfaces.
 */
static long arp_sysctl(const struct ifaddrs *entry, const char *name)
{
	char own[16] = "", all[16] = "";

	weft_text_read(own, sizeof(own), "/proc/sys/net/ipv4/conf/%.*s/%s", name_length(entry),
		       entry->ifa_name, name);
	weft_text_read(all, sizeof(all), "/proc/sys/net/ipv4/conf/all/%s", name);
	return WEFT_MAX(strtol(own, NULL, 10), strtol(all, NULL, 10));
}

static bool answers_only_for_itself(const struct ifaddrs *entry)
{
	long ignore = arp_sysctl(entry, "arp_ignore");

	return arp_sysctl(entry, "arp_filter") ||
	       ((ignore == 1 || ignore == 2) && arp_sysctl(entry, "arp_announce"));
}

static bool carries_data(const struct doctor *doctor, const struct weft_subnet *subnet)
{
	for (int i = 0; i < (int)doctor->own.nic_count; i++) {
		const struct weft_rail *rail = doctor_rail(i);
		const union weft_addr *addr =
			doctor_rdma_ports(doctor) ? &weft_ib_port_info_of(rail)->gid : &rail->addr;

		if (weft_subnet_holds(subnet, addr))
			return true;
	}
	return false;
}

/* A subnet is reported once: nothing is done unless `first` is its first address in the list. */
static void check_subnet(struct doctor *doctor, const struct ifaddrs *all,
			 const struct ifaddrs *first, const struct weft_subnet *subnet)
{
	bool reached = false, isolated = answers_only_for_itself(first), strict = false;
	struct weft_subnet other;
	char others[256] = "";

	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
		reached |= entry == first;
		if (!is_ipv4(entry, &other) || !weft_subnet_holds(subnet, &other.addr))
			continue;
		if (!reached)
			return;
		if (same_interface(entry, first))
			continue;
		weft_text_append(others, sizeof(others), " and %s", entry->ifa_name);
		isolated &= answers_only_for_itself(entry);
		strict |= arp_sysctl(entry, "rp_filter") == 1;
	}
	if (!*others)
		return;
	if (!isolated)
		doctor_cure(doctor_add_finding(
				    doctor, DOCTOR_WARNING, "arp",
				    "%s%s share a subnet and answer ARP for each other, so a peer "
				    "may send to the wrong one",
				    first->ifa_name, others),
			    "Run `sysctl -w net.ipv4.conf.all.arp_ignore=1 "
			    "net.ipv4.conf.all.arp_announce=2`, or give each a subnet of its own");
	else
		doctor_add_finding(doctor, DOCTOR_OK, "arp",
				   "%s%s share a subnet, and each answers ARP only for itself",
				   first->ifa_name, others);
	if (strict)
		doctor_cure(doctor_add_finding(
				    doctor, DOCTOR_NOTE, "arp",
				    "on %s%s, rp_filter is strict, and drops what comes in by "
				    "another way than the answer would leave",
				    first->ifa_name, others),
			    "Unless `ip rule` routes each by its source address, run `sysctl -w "
			    "net.ipv4.conf.all.rp_filter=2`");
}

void doctor_check_arp(struct doctor *doctor)
{
	struct weft_subnet subnet;
	struct ifaddrs *all;

	/*
	 * If this fails, the plugin has found no interface either, and the check of ports reports
	 * that.
	 */
	if (getifaddrs(&all))
		return;
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
		if (is_ipv4(entry, &subnet) && carries_data(doctor, &subnet))
			check_subnet(doctor, all, entry, &subnet);
	freeifaddrs(all);
}
