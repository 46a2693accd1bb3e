/*
 * The checks of the PCIe path between GPUs and RDMA ports. They use only sysfs, and need no GPU
 * runtime.
 */
#include <endian.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <linux/pci_regs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "tools/weft/doctor/doctor.h"

#define MAX_GPUS 64
#define NVIDIA 0x10de
#define AMD 0x1002

struct pci_gpus {
	char *paths[MAX_GPUS];
	int count;
};

/* The bridges between GPUs and ports that share a switch. */
struct pci_bridges {
	char redirecting[DOCTOR_TEXT_BYTES / 2];
	bool any, unreadable;
};

static double read_number(const char *folder, const char *file)
{
	char text[32] = "";

	weft_text_read(text, sizeof(text), "%s/%s", folder, file);
	return strtod(text, NULL);
}

/* A GPU has the PCI class of display controllers (0x03) or of processing accelerators (0x12). */
static bool is_gpu(const char *folder)
{
	unsigned vendor = (unsigned)read_number(folder, "vendor");
	unsigned class = (unsigned)read_number(folder, "class") >> 16;

	return (vendor == NVIDIA || vendor == AMD) && (class == 0x03 || class == 0x12);
}

static void find_gpus(const char *root, struct pci_gpus *gpus)
{
	char pattern[PATH_MAX], *path;
	glob_t found = { 0 };

	snprintf(pattern, sizeof(pattern), "%s/sys/bus/pci/devices/*", root);
	glob(pattern, 0, NULL, &found);
	for (size_t i = 0; i < found.gl_pathc && gpus->count < MAX_GPUS; i++) {
		path = is_gpu(found.gl_pathv[i]) ? realpath(found.gl_pathv[i], NULL) : NULL;
		if (path)
			gpus->paths[gpus->count++] = path;
	}
	globfree(&found);
}

/*
 * Returns the bridge's ACS control register, 0 if it has no ACS, or -1 if that cannot be read. Only
 * root can read past the first 64 bytes of the configuration space.
 */
static int acs_control(const char *bridge)
{
	uint32_t words[PCI_CFG_SPACE_EXP_SIZE / 4 + 1] = { 0 }, at = PCI_CFG_SPACE_SIZE;
	char path[PATH_MAX + 8];
	ssize_t len;
	int fd;

	snprintf(path, sizeof(path), "%s/config", bridge);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return -1;
	len = read(fd, words, PCI_CFG_SPACE_EXP_SIZE);
	close(fd);
	if (len < PCI_CFG_SPACE_SIZE)
		return -1;
	for (size_t hops = 0; at >= PCI_CFG_SPACE_SIZE && hops < WEFT_ARRAY_SIZE(words); hops++) {
		uint32_t header = le32toh(words[at / 4]);

		if (PCI_EXT_CAP_ID(header) == PCI_EXT_CAP_ID_ACS)
			return (int)(le32toh(words[at / 4 + 1]) >> 16);
		at = PCI_EXT_CAP_NEXT(header);
	}
	return 0;
}

/* Check each bridge above the device whose sysfs path is longer than `shared` bytes. */
static void check_bridges_above(const char *device, size_t shared, struct pci_bridges *bridges)
{
	char path[PATH_MAX], *slash;

	weft_text_copy(path, sizeof(path), device);
	while ((slash = strrchr(path, '/')) && (size_t)(slash - path) > shared) {
		int control;

		*slash = '\0';
		control = acs_control(path);
		bridges->any = true;
		bridges->unreadable |= control < 0;
		if (control > 0 && control & (PCI_ACS_RR | PCI_ACS_CR) &&
		    !strstr(bridges->redirecting, basename(path)))
			weft_text_append(bridges->redirecting, sizeof(bridges->redirecting), " %s",
					 basename(path));
	}
}

/* Traffic between devices that share no switch goes through the CPU, whatever ACS says. */
static void check_path(const char *gpu, const char *port, struct pci_bridges *bridges)
{
	const char *domain = strstr(gpu, "/devices/pci");
	size_t shared = 0;
	int depth = 0;

	for (size_t i = 0; domain && gpu[i] && gpu[i] == port[i]; i++) {
		if (gpu[i] != '/')
			continue;
		shared = i;
		if (gpu + i > domain + strlen("/devices/"))
			depth++;
	}
	/*
	 * A shared switch takes three levels: the host bridge, a root port and the upstream
	 * port.
	 */
	if (depth < 3)
		return;
	check_bridges_above(gpu, shared, bridges);
	check_bridges_above(port, shared, bridges);
}

static void check_acs(struct doctor *doctor, const struct pci_gpus *gpus)
{
	struct pci_bridges bridges = { .any = false };

	for (int i = 0; i < doctor_rdma_ports(doctor); i++)
		for (int j = 0; doctor_rail(i)->pci_path && j < gpus->count; j++)
			check_path(gpus->paths[j], doctor_rail(i)->pci_path, &bridges);
	if (*bridges.redirecting)
		doctor_cure(doctor_add_finding(
				    doctor, DOCTOR_WARNING, "acs",
				    "ACS sends traffic between GPUs and NICs round by the CPU, "
				    "which slows GPUDirect and may hang it, at:%s",
				    bridges.redirecting),
			    "On bare metal, turn ACS off in the firmware, or until the next "
			    "boot with "
			    "`setpci -s BRIDGE ECAP_ACS+6.w=0`. A host of virtual machines "
			    "needs "
			    "it: enable ATS on the NICs instead");
	else if (bridges.unreadable)
		doctor_cure(
			doctor_add_finding(doctor, DOCTOR_NOTE, "acs",
					   "the ACS settings of the PCIe switches cannot be read"),
			"Run `weft doctor` as root, outside any container");
	else if (bridges.any)
		doctor_add_finding(doctor, DOCTOR_OK, "acs",
				   "the PCIe switches pass traffic straight between GPUs and NICs");
}

/* A link that has trained below its best matters only if it is then slower than the port. */
static void check_link(struct doctor *doctor, const struct weft_rail *rail)
{
	double width = read_number(rail->pci_path, "current_link_width");
	double speed = read_number(rail->pci_path, "current_link_speed");
	double max_width = read_number(rail->pci_path, "max_link_width");
	double max_speed = read_number(rail->pci_path, "max_link_speed");

	if (width * speed > 0 && width * speed < max_width * max_speed &&
	    width * speed * 1000 < rail->mbps)
		doctor_cure(doctor_add_finding(
				    doctor, DOCTOR_WARNING, "rate",
				    "%s has a PCIe link of x%g at %g GT/s, too slow for its %g "
				    "Gbit/s; the card can do x%g at %g",
				    rail->name, width, speed, rail->mbps / 1000.0, max_width,
				    max_speed),
			    "Reseat the card, or move it to a faster slot");
}

/* This stands in for a trial with GPU memory. Each port's own finding says what it offers. */
static void check_gpudirect(struct doctor *doctor, int gpus)
{
	char without[DOCTOR_TEXT_BYTES / 2] = "";

	for (int i = 0; i < doctor_rdma_ports(doctor); i++)
		if (!doctor_rail(i)->peer_memory && !doctor_rail(i)->dmabuf)
			weft_text_append(without, sizeof(without), " %s", doctor_rail(i)->name);
	if (!gpus)
		doctor_cure(doctor_add_finding(doctor, DOCTOR_NOTE, "gpudirect",
					       "there is no NVIDIA or AMD GPU on the PCI bus"),
			    "None is needed for host memory. If there should be one, see "
			    "`lspci`");
	else if (*without)
		doctor_cure(doctor_add_finding(doctor, DOCTOR_WARNING, "gpudirect",
					       "GPU data goes through host memory, as there is "
					       "neither peer "
					       "memory nor dma-buf for:%s",
					       without),
			    "%s", doctor_gpudirect_cure(&doctor->config));
	else if (doctor_rdma_ports(doctor))
		doctor_add_finding(
			doctor, DOCTOR_OK, "gpudirect",
			"every port offers to take GPU memory by %s, which was not tried",
			doctor_rail(0)->peer_memory ? "peer memory" : "dma-buf");
}

void doctor_check_pci(struct doctor *doctor)
{
	struct pci_gpus gpus = { .count = 0 };

	find_gpus(doctor_sysfs_root(doctor), &gpus);
	doctor->pci_gpus = gpus.count;
	for (int i = 0; i < doctor_rdma_ports(doctor); i++)
		if (doctor_rail(i)->pci_path)
			check_link(doctor, doctor_rail(i));
	if (!doctor->gpu_trial_count)
		check_gpudirect(doctor, gpus.count);
	check_acs(doctor, &gpus);
	while (gpus.count)
		free(gpus.paths[--gpus.count]);
}
