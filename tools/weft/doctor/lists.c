/*
 * The check that this host has what the settings list by name. The plugin takes whatever matches a
 * list, so a job would run without the rest.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/host/addrs.h"
#include "base/text.h"
#include "tools/weft/doctor/doctor.h"

static bool entry_matches(const struct weft_filter *list, int index, const char *name, int port)
{
	struct weft_filter alone = { .exact = list->exact, .count = 1 };

	alone.entries[0] = list->entries[index];
	return weft_filter_find(&alone, name, port);
}

/* A port is named ADAPTER:NUMBER if its adapter has several. Otherwise `port` is its number. */
static bool lists_port(const struct weft_filter *list, int index, const char *name, int port)
{
	char adapter[WEFT_NAME_BYTES], *colon;

	weft_text_copy(adapter, sizeof(adapter), name);
	colon = strrchr(adapter, ':');
	if (colon) {
		*colon = '\0';
		port = (int)strtol(colon + 1, NULL, 10);
	}
	return entry_matches(list, index, adapter, port);
}

/* A port that is here and cannot be used has a finding of its own. */
static bool has_port(const struct doctor *doctor, int index)
{
	const struct weft_filter *list = &doctor->config.ib_hca;
	const struct weft_skipped *skipped;

	for (int i = 0; i < doctor_rdma_ports(doctor); i++)
		if (lists_port(list, index, doctor_rail(i)->name, 1))
			return true;
	for (int i = 0; (skipped = weft_skipped_get(i)); i++)
		if (!strcmp(skipped->transport, "ib") && strcmp(skipped->why, WEFT_LEFT_OUT) != 0 &&
		    lists_port(list, index, skipped->name, WEFT_ANY_PORT))
			return true;
	return false;
}

static void check_adapters(struct doctor *doctor)
{
	const struct weft_filter *list = &doctor->config.ib_hca;

	for (int i = 0; !list->exclude && i < list->count; i++) {
		const struct weft_filter_entry *entry = &list->entries[i];
		char port[16] = "";

		if (has_port(doctor, i))
			continue;
		if (entry->port != WEFT_ANY_PORT)
			snprintf(port, sizeof(port), ":%d", entry->port);
		doctor_cure(doctor_add_finding(doctor, DOCTOR_WARNING, "port",
					       "NCCL_IB_HCA lists %s%s, which is not here",
					       entry->name, port),
			    "Look for the adapter in `lspci` and dmesg, or give NCCL_IB_HCA the "
			    "names that `weft info` lists");
	}
}

static bool has_usable_interface(const struct weft_host_addrs *addrs,
				 const struct weft_filter *list, int index)
{
	WEFT_FOR_EACH_HOST_ADDR(addr, addrs)
		if (addr->permitted && !addr->down &&
		    entry_matches(list, index, addr->name, WEFT_ANY_PORT))
			return true;
	return false;
}

static void explain_interface(struct doctor *doctor, const struct weft_filter *list, int index)
{
	const struct weft_skipped *skipped;

	for (int i = 0; (skipped = weft_skipped_get(i)); i++) {
		if (strcmp(skipped->transport, weft_tcp_transport.name) != 0 ||
		    !entry_matches(list, index, skipped->name, WEFT_ANY_PORT))
			continue;
		doctor_cure(
			doctor_add_finding(doctor, DOCTOR_WARNING, "port",
					   "NCCL_SOCKET_IFNAME lists %s, but %s", skipped->name,
					   skipped->why),
			"Check its cable, bring it up with an address, or take it off the list");
		return;
	}
	doctor_cure(doctor_add_finding(doctor, DOCTOR_WARNING, "port",
				       "NCCL_SOCKET_IFNAME lists %s, which is not here",
				       list->entries[index].name),
		    "Give NCCL_SOCKET_IFNAME the names that `ip link` lists where the job runs");
}

static void check_interfaces(struct doctor *doctor)
{
	const struct weft_filter *list = &doctor->config.socket_ifname;
	struct weft_host_addrs *addrs =
		weft_host_addrs_read(&doctor->config, &(union weft_addr){ 0 });

	for (int i = 0; addrs && !list->exclude && i < list->count; i++)
		if (!has_usable_interface(addrs, list, i))
			explain_interface(doctor, list, i);
	free(addrs);
}

static bool has_nic(const struct doctor_host *host, const char *name)
{
	for (uint32_t i = 0; i < host->nic_count; i++)
		if (!strcasecmp(host->nics[i].name, name))
			return true;
	return false;
}

/* The plugin cannot tell, since the doctor hides WEFT_FUSE from it. */
static void check_fused(struct doctor *doctor)
{
	char names[WEFT_VALUE_BYTES];

	weft_text_copy(names, sizeof(names), doctor->config.fuse);
	for (char *rest = names; rest;) {
		const char *name = weft_text_trim(strsep(&rest, ",+;"));

		if (*name && !has_nic(&doctor->own, name))
			doctor_cure(
				doctor_add_finding(doctor, DOCTOR_WARNING, "port",
						   "WEFT_FUSE lists %s, which is no device here, "
						   "so its group is left unfused",
						   name),
				"Give WEFT_FUSE the names that `weft info` lists");
	}
}

/* With no RDMA port at all, the ports' own check has said why. */
void doctor_check_lists(struct doctor *doctor)
{
	if (doctor_rdma_ports(doctor))
		check_adapters(doctor);
	check_interfaces(doctor);
	check_fused(doctor);
}
