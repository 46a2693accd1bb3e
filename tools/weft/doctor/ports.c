/* The checks of the ports and interfaces that the plugin took, and of those that it skipped. */
#include <glob.h>
#include <string.h>

#include "base/text.h"
#include "tools/weft/doctor/doctor.h"

static bool is_chosen_by(const struct weft_filter *filter)
{
	return filter->count && !filter->exclude;
}

/* Returns the setting that asks for RDMA, or NULL. WEFT_TRANSPORTS may be content with DPDK. */
static const char *setting_for_rdma(const struct doctor *doctor)
{
	const struct weft_config *config = &doctor->config;

	if (is_chosen_by(&config->ib_hca))
		return "NCCL_IB_HCA";
	if (config->ib_gid_index >= 0)
		return "NCCL_IB_GID_INDEX";
	return config->transports & WEFT_TCP || doctor->own.nic_count ? NULL : "WEFT_TRANSPORTS";
}

/* If a setting made the plugin skip a port, the reason starts with the setting's name. */
static bool is_skipped_by_setting(const struct weft_skipped *skipped)
{
	return !strncmp(skipped->why, "NCCL_", 5) || !strncmp(skipped->why, "WEFT_", 5);
}

static bool kernel_has_adapters(void)
{
	glob_t found = { 0 };
	bool any = !glob("/sys/class/infiniband/*", 0, NULL, &found);

	globfree(&found);
	return any;
}

static const char *check_of(const char *why)
{
	if (strstr(why, "GID"))
		return "gid";
	return strstr(why, "verbs") || strstr(why, "/dev/infiniband") ? "verbs" : "port";
}

/*
 * Some reasons are usual: many hosts have a port with no cable, and many containers have only their
 * share of the adapters.
 */
static enum doctor_level level_of(const struct doctor *doctor, const struct weft_skipped *skipped)
{
	const struct weft_config *config = &doctor->config;
	bool usual = strstr(skipped->why, "is down") || strstr(skipped->why, "is missing") ||
		     strstr(skipped->why, "is neither");

	if (doctor_rdma_ports(doctor))
		return usual && !is_chosen_by(&config->ib_hca) ? DOCTOR_NOTE : DOCTOR_WARNING;
	if (setting_for_rdma(doctor) || strstr(skipped->why, "fits NCCL_"))
		return DOCTOR_FAILURE;
	return !strcmp(skipped->name, "*") && !kernel_has_adapters() ? DOCTOR_NOTE : DOCTOR_WARNING;
}

static void explain_skipped_port(struct doctor *doctor, const struct weft_skipped *skipped)
{
	enum doctor_level level = level_of(doctor, skipped);
	bool all = !strcmp(skipped->name, "*");
	struct doctor_finding *finding =
		doctor_add_finding(doctor, level, check_of(skipped->why),
				   "%s is not used: ", all ? "RDMA" : skipped->name);

	doctor_explain(finding, skipped->why);
	if (all && level == DOCTOR_NOTE)
		doctor_cure(finding,
			    "None is needed for TCP. If this host has an adapter, load its "
			    "driver and ib_uverbs, and install rdma-core");
	else if (all && level == DOCTOR_FAILURE && !kernel_has_adapters())
		doctor_cure(finding,
			    "%s asks for RDMA, and the kernel has no adapter. Load its driver and "
			    "ib_uverbs, and install rdma-core; or unset that to use TCP",
			    setting_for_rdma(doctor));
	else if (all && strstr(skipped->why, "(ib_uverbs)"))
		doctor_cure(finding, "Run `modprobe ib_uverbs` on the host");
	else if (strstr(skipped->why, "an EFA"))
		doctor_cure(finding, "Run jobs here without Weft, so that NCCL loads aws-ofi-nccl. "
				     "If TCP is what you want, set NCCL_IB_DISABLE=1");
	else if (strstr(skipped->why, "is neither"))
		doctor_cure(finding, "Weft cannot use it; leave it out with NCCL_IB_HCA");
}

static void check_skipped_ports(struct doctor *doctor)
{
	const struct weft_skipped *skipped, *by_setting = NULL;
	int lost = 0;

	for (int i = 0; (skipped = weft_skipped_get(i)); i++) {
		if (strcmp(skipped->transport, "ib") != 0)
			continue;
		if (is_skipped_by_setting(skipped)) {
			by_setting = skipped;
		} else {
			lost++;
			explain_skipped_port(doctor, skipped);
		}
	}
	if (lost || !by_setting || doctor_rdma_ports(doctor))
		return;
	if (strcmp(by_setting->name, "*") != 0)
		doctor_cure(doctor_add_finding(doctor,
					       is_chosen_by(&doctor->config.ib_hca) ? DOCTOR_FAILURE
										    : DOCTOR_NOTE,
					       "port",
					       "NCCL_IB_HCA leaves out every RDMA port, such as %s",
					       by_setting->name),
			    "Unset it, or give it the names that `weft info` lists");
	else
		doctor_cure(doctor_add_finding(doctor, DOCTOR_NOTE, "port", "RDMA is not used: %s",
					       by_setting->why),
			    "Unset that if the job should use RDMA");
}

static void check_dpdk(struct doctor *doctor)
{
	const struct weft_skipped *skipped;

	for (int i = 0; (skipped = weft_skipped_get(i)); i++) {
		bool by_setting =
			!strncmp(skipped->why, "WEFT_TRANSPORTS", strlen("WEFT_TRANSPORTS"));

		if (!strcmp(skipped->transport, "dpdk"))
			doctor_explain(doctor_add_finding(doctor,
							  by_setting ? DOCTOR_NOTE : DOCTOR_FAILURE,
							  "port", "DPDK is not used: "),
				       skipped->why);
	}
}

static void check_gid(struct doctor *doctor, const struct weft_rail *rail)
{
	const struct weft_ib_port_info *info = weft_ib_port_info_of(rail);
	struct doctor_finding *finding;

	if (!info->roce_version ||
	    (info->roce_version == 2 && !weft_addr_is_link_local(&info->gid)))
		return;
	finding = doctor_add_finding(doctor, DOCTOR_WARNING, "gid",
				     "%s would use the %s GID %s, which crosses no router",
				     rail->name, info->roce_version == 1 ? "RoCE v1" : "link-local",
				     weft_addr_format(&info->gid).text);
	if (info->gid_setting)
		doctor_cure(finding, "Unset %s, and Weft chooses a GID for each peer",
			    info->gid_setting);
	else
		doctor_cure(finding, "Give its interface an IPv4 address, and enable RoCE v2");
}

static void check_mtu(struct doctor *doctor, const struct weft_rail *rail)
{
	const struct weft_ib_port_info *info = weft_ib_port_info_of(rail);
	struct doctor_finding *finding;

	if (info->mtu >= info->max_mtu)
		return;
	finding = doctor_add_finding(doctor, DOCTOR_NOTE, "mtu",
				     "%s uses packets of %d bytes, and could use %d", rail->name,
				     info->mtu, info->max_mtu);
	if (info->roce_version)
		doctor_cure(finding,
			    "For more bandwidth, raise the MTU of its interface, its peers "
			    "and the switches to 4200 or more");
	else
		doctor_cure(finding, "For more bandwidth, raise the MTU in the subnet manager");
}

static bool same_model(const struct weft_rail *a, const struct weft_rail *b)
{
	char ours[16], theirs[16];

	return a->pci_path && b->pci_path && a->lanes == b->lanes &&
	       weft_text_read(ours, sizeof(ours), "%s/device", a->pci_path) &&
	       weft_text_read(theirs, sizeof(theirs), "%s/device", b->pci_path) &&
	       !strcmp(ours, theirs);
}

/* A slower port of another model is most likely meant for storage. */
static void check_rate(struct doctor *doctor, const struct weft_rail *rail)
{
	const struct weft_rail *faster = NULL;
	bool same_kind = false;

	for (int i = 0; i < doctor_rdma_ports(doctor) && !same_kind; i++) {
		if (doctor_rail(i)->mbps > rail->mbps) {
			faster = doctor_rail(i);
			same_kind = same_model(rail, faster);
		}
	}
	if (faster)
		doctor_cure(doctor_add_finding(doctor, same_kind ? DOCTOR_WARNING : DOCTOR_NOTE,
					       "rate", "%s runs at %g Gbit/s, and %s at %g",
					       rail->name, rail->mbps / 1000.0, faster->name,
					       faster->mbps / 1000.0),
			    "Check its cable and switch port, or leave it out with "
			    "NCCL_IB_HCA=^=%s",
			    rail->name);
}

static void explain_no_device(struct doctor *doctor)
{
	struct doctor_finding *finding =
		doctor_add_finding(doctor, DOCTOR_FAILURE, "port", "a job would get no device");
	const struct weft_skipped *skipped;

	for (int i = 0; (skipped = weft_skipped_get(i)); i++)
		if (!strcmp(skipped->transport, weft_tcp_transport.name))
			weft_text_append(finding->text, sizeof(finding->text), "; %s: %s",
					 skipped->name, skipped->why);
	doctor_cure(finding, "Bring up an interface with an IP address that NCCL_SOCKET_IFNAME "
			     "permits. Without an RDMA port, WEFT_TRANSPORTS must list tcp");
}

static void check_ctrl_interface(struct doctor *doctor, const struct weft_rail *rail)
{
	if (weft_addr_is_loopback(&rail->addr))
		doctor_cure(doctor_add_finding(doctor, DOCTOR_NOTE, "port",
					       "connections are set up over %s, which no other "
					       "host reaches",
					       rail->name),
			    "For a job on several hosts, set NCCL_SOCKET_IFNAME to an "
			    "interface that "
			    "they share");
	else if (doctor_rdma_ports(doctor))
		doctor_add_finding(doctor, DOCTOR_OK, "port", "connections are set up over %s: %s",
				   rail->name, rail->detail);
}

void doctor_check_ports(struct doctor *doctor)
{
	for (int i = 0; i < (int)doctor->own.nic_count; i++) {
		const struct weft_rail *rail = doctor_rail(i);

		doctor_add_finding(doctor, DOCTOR_OK, "port", "%s is up at %g Gbit/s: %s",
				   rail->name, rail->mbps / 1000.0, rail->detail);
		if (!doctor_rdma_ports(doctor))
			continue;
		check_gid(doctor, rail);
		check_mtu(doctor, rail);
		check_rate(doctor, rail);
	}
	check_skipped_ports(doctor);
	check_dpdk(doctor);
	if (doctor->own.nic_count)
		check_ctrl_interface(doctor, weft_device_get(WEFT_PORTS, 0)->tcp_rails[0]);
	else
		explain_no_device(doctor);
}
