/* The facts by which the hosts of a job are compared. Each should be the same on all of them. */
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/text.h"
#include "tools/weft/doctor/fleet/fleet.h"

const char *const doctor_fact_kinds[] = { "mtu",   "adapter", "firmware",
					  "limit", "release", "setting" };

/* These name a host, its addresses, or files that a rank writes or reads alone. */
static const char *const own_settings[] = {
	"NCCL_COMM_ID",   "NCCL_DEBUG_FILE",     "NCCL_GRAPH_DUMP_FILE", "NCCL_HOSTID",
	"NCCL_RAS_ADDR",  "NCCL_TOPO_DUMP_FILE", "RCCL_REPLAY_FILE",     "WEFT_DPDK_ADDR",
	"WEFT_DPDK_ARGS", "WEFT_DUMP_DIR",       "WEFT_RECORD",          "WEFT_TRACE_DIR",
};

/* An empty value stands for one that is not known, and is left out. */
WEFT_PRINTF(4, 5)
static void add_fact(json_object *facts, enum doctor_fact_kind kind, const char *name,
		     const char *fmt, ...)
{
	char value[WEFT_VALUE_BYTES];
	json_object *fact;
	va_list args;

	va_start(args, fmt);
	vsnprintf(value, sizeof(value), fmt, args);
	va_end(args);
	if (!*value)
		return;
	fact = cli_json_append(facts);
	cli_json_text(fact, "kind", doctor_fact_kinds[kind]);
	cli_json_text(fact, "name", name);
	cli_json_text(fact, "value", value);
}

static bool is_shared_setting(const char *name)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(own_settings); i++)
		if (!strcmp(name, own_settings[i]))
			return false;
	return !strncmp(name, "NCCL_", 5) || !strncmp(name, "RCCL_", 5) ||
	       !strncmp(name, "WEFT_", 5);
}

void doctor_list_settings(json_object *facts)
{
	for (char **entry = environ; *entry; entry++) {
		char text[2 * WEFT_VALUE_BYTES], *value = text;
		const char *name;

		weft_text_copy(text, sizeof(text), *entry);
		name = weft_text_trim(strsep(&value, "="));
		if (value && is_shared_setting(name))
			add_fact(facts, DOCTOR_FACT_SETTING, name, "%s", weft_text_clean(value));
	}
}

static void list_limit(json_object *facts, const char *name, int resource, rlim_t unit)
{
	struct rlimit limit;

	if (getrlimit(resource, &limit))
		return;
	if (limit.rlim_max == RLIM_INFINITY)
		add_fact(facts, DOCTOR_FACT_LIMIT, name, "unlimited");
	else
		add_fact(facts, DOCTOR_FACT_LIMIT, name, "%ju", (uintmax_t)(limit.rlim_max / unit));
}

/* A module that came with the kernel has no version of its own. */
static void list_module(const struct doctor *doctor, json_object *facts, const char *module)
{
	char version[128];

	if (weft_text_read(version, sizeof(version), "%s/sys/module/%s/version",
			   doctor_sysfs_root(doctor), module))
		add_fact(facts, DOCTOR_FACT_RELEASE, module, "%s", version);
}

static void list_driver(const struct doctor *doctor, json_object *facts, const char *pci_path)
{
	char link[PATH_MAX], module[PATH_MAX];

	snprintf(link, sizeof(link), "%s/driver/module", pci_path);
	if (realpath(link, module))
		list_module(doctor, facts, basename(module));
}

static void list_rail(const struct doctor *doctor, json_object *facts, const struct weft_rail *rail)
{
	char kind[128] = "", firmware[128], vendor[16], device[16];
	int mtu = doctor_rail_mtu(rail);

	weft_text_append(kind, sizeof(kind), "%s",
			 rail->transport->bit == WEFT_IB ? rail->medium : rail->transport->title);
	if (!rail->mbps_is_guess)
		weft_text_append(kind, sizeof(kind), " at %g Gbit/s", rail->mbps / 1000.0);
	if (rail->pci_path && weft_text_read(vendor, sizeof(vendor), "%s/vendor", rail->pci_path) &&
	    weft_text_read(device, sizeof(device), "%s/device", rail->pci_path))
		weft_text_append(kind, sizeof(kind), " (PCI id %04lx:%04lx)",
				 strtoul(vendor, NULL, 16), strtoul(device, NULL, 16));
	add_fact(facts, DOCTOR_FACT_ADAPTER, rail->name, "%s", kind);
	if (mtu)
		add_fact(facts, DOCTOR_FACT_MTU, rail->name, "%d", mtu);
	if (doctor_rail_firmware(rail, firmware, sizeof(firmware)))
		add_fact(facts, DOCTOR_FACT_FIRMWARE, rail->name, "%s", firmware);
	if (rail->pci_path)
		list_driver(doctor, facts, rail->pci_path);
}

void doctor_list_facts(const struct doctor *doctor, json_object *facts)
{
	struct utsname kernel;

	for (int i = 0; i < (int)doctor->own.nic_count; i++)
		list_rail(doctor, facts, doctor_rail(i));
	/* The interface that sets connections up also carries their data after a failover. */
	if (doctor->own.nic_count && doctor->own.nics[0].transport != WEFT_TCP)
		list_rail(doctor, facts, weft_device_get(WEFT_PORTS, 0)->tcp_rails[0]);
	add_fact(facts, DOCTOR_FACT_ADAPTER, "the number of GPUs", "%d", doctor->pci_gpus);
	list_limit(facts, "ulimit -Hl", RLIMIT_MEMLOCK, WEFT_KIB);
	list_limit(facts, "ulimit -Hn", RLIMIT_NOFILE, 1);
	add_fact(facts, DOCTOR_FACT_RELEASE, "Weft", "%s", cli_version);
	add_fact(facts, DOCTOR_FACT_RELEASE, DOCTOR_WIRE_FACT, "%d", WEFT_WIRE_VERSION);
	if (!uname(&kernel))
		add_fact(facts, DOCTOR_FACT_RELEASE, "Linux", "%s", kernel.release);
	list_module(doctor, facts, "nvidia");
	list_module(doctor, facts, "amdgpu");
}
