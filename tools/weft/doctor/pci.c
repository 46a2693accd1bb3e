/* The way between GPUs and RDMA ports, from sysfs alone: no GPU runtime is needed. */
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

struct gpus {
	char *paths[MAX_GPUS];
	int count;
};

/* The bridges between GPUs and ports that share a switch. */
struct bridges {
	char redirecting[DOCTOR_TEXT_BYTES / 2];
	bool any, unreadable;
};

static double number_in(const char *folder, const char *file)
{
	char text[32] = "";

	weft_text_read(text, sizeof(text), "%s/%s", folder, file);
	return strtod(text, NULL);
}

/* Of the class of display controllers, or of processing accelerators. */
static bool is_gpu(const char *folder)
{
	unsigned vendor = (unsigned)number_in(folder, "vendor");
	unsigned class = (unsigned)number_in(folder, "class") >> 16;

	return (vendor == NVIDIA || vendor == AMD) && (class == 0x03 || class == 0x12);
}

static void find_gpus(const char *root, struct gpus *gpus)
{
	char pattern[PATH_MAX], *path;
	glob_t found = { 0 };

	snprintf(pattern, sizeof(pattern), "%s/sys/bus/pci/devices/*", root);
	glob(pattern, 0, NULL, &found);
	for (size_t i = 0; i < found.gl_pathc && gpus->count < MAX_GPUS; i++)
		if (is_gpu(found.gl_pathv[i]) && (path = realpath(found.gl_pathv[i], NULL)))
			gpus->paths[gpus->count++] = path;
	globfree(&found);
}

/* The control register; 0 if there is no ACS, or -1. Only root sees past the first 64 bytes. */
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

/* Each bridge above the device whose path is longer than `shared`. */
static void climb(const char *device, size_t shared, struct bridges *bridges)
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

/* What has no switch in common meets in the CPU, whatever ACS says. */
static void trace(const char *gpu, const char *port, struct bridges *bridges)
{
	const char *domain = strstr(gpu, "/devices/pci");
	size_t shared = 0;
	int depth = 0;

	for (size_t i = 0; domain && gpu[i] && gpu[i] == port[i]; i++) {
		shared = gpu[i] == '/' ? i : shared;
		depth += gpu[i] == '/' && gpu + i > domain + strlen("/devices/");
	}
	if (depth < 3) /* the host bridge, a root port, and a switch's upstream port */
		return;
	climb(gpu, shared, bridges);
	climb(port, shared, bridges);
}

static void check_acs(struct doctor *doctor, const struct gpus *gpus)
{
	struct bridges bridges = { .any = false };

	for (int i = 0; i < doctor_rdma_ports(doctor); i++)
		for (int j = 0; doctor_rail(i)->pci_path && j < gpus->count; j++)
			trace(gpus->paths[j], doctor_rail(i)->pci_path, &bridges);
	if (*bridges.redirecting)
		doctor_cure(
			doctor_find(doctor, DOCTOR_WARNING, "acs",
				    "ACS sends traffic between GPUs and NICs round by the CPU, "
				    "which slows GPUDirect and may hang it, at:%s",
				    bridges.redirecting),
			"On bare metal, turn ACS off in the firmware, or until the next boot with "
			"`setpci -s BRIDGE ECAP_ACS+6.w=0`. A host of virtual machines needs "
			"it: enable ATS on the NICs instead");
	else if (bridges.unreadable)
		doctor_cure(doctor_find(doctor, DOCTOR_NOTE, "acs",
					"the ACS settings of the PCIe switches cannot be read"),
			    "Run `weft doctor` as root, outside any container");
	else if (bridges.any)
		doctor_find(doctor, DOCTOR_OK, "acs",
			    "the PCIe switches pass traffic straight between GPUs and NICs");
}

/* A link that has trained below its best matters only if it is then slower than the port. */
static void check_link(struct doctor *doctor, const struct weft_rail *rail)
{
	double lanes = number_in(rail->pci_path, "current_link_width");
	double speed = number_in(rail->pci_path, "current_link_speed");
	double most_lanes = number_in(rail->pci_path, "max_link_width");
	double most_speed = number_in(rail->pci_path, "max_link_speed");

	if (lanes * speed > 0 && lanes * speed < most_lanes * most_speed &&
	    lanes * speed * 1000 < rail->mbps)
		doctor_cure(doctor_find(doctor, DOCTOR_WARNING, "rate",
					"%s has a PCIe link of x%g at %g GT/s, too slow for its %g "
					"Gbit/s; the card can do x%g at %g",
					rail->name, lanes, speed, rail->mbps / 1000.0, most_lanes,
					most_speed),
			    "Reseat the card, or move it to a faster slot");
}

/* A port's own finding says which of the two ways it has. */
static void check_gpudirect(struct doctor *doctor, int gpus)
{
	char without[DOCTOR_TEXT_BYTES / 2] = "";

	for (int i = 0; i < doctor_rdma_ports(doctor); i++)
		if (!doctor_rail(i)->peer_memory && !doctor_rail(i)->dmabuf)
			weft_text_append(without, sizeof(without), " %s", doctor_rail(i)->name);
	if (!gpus)
		doctor_cure(doctor_find(doctor, DOCTOR_NOTE, "gpudirect",
					"there is no NVIDIA or AMD GPU on the PCI bus"),
			    "None is needed for host memory. If there should be one, see `lspci`");
	else if (*without)
		doctor_cure(
			doctor_find(doctor, DOCTOR_WARNING, "gpudirect",
				    "GPU data goes through host memory, as there is neither peer "
				    "memory nor dma-buf for:%s",
				    without),
			"%s",
			doctor->config.dmabuf_enable
				? "Run `modprobe nvidia-peermem`, or install amdgpu with its "
				  "peer-memory client; or use Linux 5.12 or later with an "
				  "adapter that takes dma-bufs"
				: "Unset NCCL_DMABUF_ENABLE, or run `modprobe nvidia-peermem`");
	else if (doctor_rdma_ports(doctor))
		doctor_find(doctor, DOCTOR_OK, "gpudirect", "every port takes GPU memory, by %s",
			    doctor_rail(0)->peer_memory ? "peer memory" : "dma-buf");
}

void doctor_check_pci(struct doctor *doctor)
{
	struct gpus gpus = { .count = 0 };

	find_gpus(doctor_rdma_ports(doctor) ? weft_ib_facts_of(doctor_rail(0))->root : "", &gpus);
	for (int i = 0; i < doctor_rdma_ports(doctor); i++)
		if (doctor_rail(i)->pci_path)
			check_link(doctor, doctor_rail(i));
	check_gpudirect(doctor, gpus.count);
	check_acs(doctor, &gpus);
	while (gpus.count)
		free(gpus.paths[--gpus.count]);
}
