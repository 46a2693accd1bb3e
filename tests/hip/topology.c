/*
 * What the module finds in a made-up KFD topology. The files have the lines that node_show() and
 * iolink_show() print in Linux's kfd_topology.c, and the weights and bandwidths of kfd_crat.c.
 */
#include <criterion/criterion.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "base/module.h"
#include "base/text.h"
#include "device/runtime.h"
#include "tests/hip/stand_in.h"

#define KFD "/sys/class/kfd/"
#define NODES KFD "kfd/topology/nodes/"
#define PCIE 2
#define XGMI 11

static struct file {
	char path[96], text[512];
} files[128];
static int file_count, node_count, link_counts[WEFT_ARRAY_SIZE(files)];

/* The module reads the made-up files. One with no text opens, and then fails to be read. */
WEFT_EXPORT FILE *fopen(const char *restrict filename, const char *restrict modes)
{
	FILE *(*real)(const char *, const char *) = dlsym(RTLD_NEXT, "fopen");

	if (strncmp(filename, KFD, strlen(KFD)) != 0)
		return real(filename, modes);
	for (struct file *file = files; file < files + file_count; file++)
		if (!strcmp(file->path, filename))
			return *file->text ? fmemopen(file->text, strlen(file->text), "r")
					   : real("/", modes);
	errno = ENOENT;
	return NULL;
}

static int add_denied_node(void)
{
	snprintf(files[file_count++].path, sizeof(files->path), NODES "%d/properties", node_count);
	return node_count++;
}

/* A CPU has the version 0. */
static int add_node(unsigned version, unsigned domain, unsigned location)
{
	snprintf(files[file_count].text, sizeof(files->text),
		 "cpu_cores_count %d\nsimd_count %d\nmem_banks_count 1\ncaches_count 0\n"
		 "io_links_count 1\ncpu_core_id_base 0\nsimd_id_base 2147487744\n"
		 "wave_front_size 64\nsimd_per_cu 4\ngfx_target_version %u\nvendor_id %d\n"
		 "device_id 29857\nlocation_id %u\ndomain %u\ndrm_render_minor 128\n"
		 "hive_id 12345678901234567890\nmax_engine_clk_ccompute 3800\n",
		 version ? 0 : 96, version ? 1216 : 0, version, version ? 0x1002 : 0, location,
		 domain);
	return add_denied_node();
}

static void add_link(int from, int to, int type, int weight, int least, int most)
{
	struct file *file = &files[file_count++];

	snprintf(file->path, sizeof(file->path), NODES "%d/io_links/%d/properties", from,
		 link_counts[from]++);
	snprintf(file->text, sizeof(file->text),
		 "type %d\nversion_major 0\nversion_minor 0\nnode_from %d\nnode_to %d\nweight %d\n"
		 "min_latency 0\nmax_latency 0\nmin_bandwidth %d\nmax_bandwidth %d\n"
		 "recommended_transfer_size 0\nflags 1\n",
		 type, from, to, weight, least, most);
}

/* Check the name, capability, device, units and links, with only so many GPUs visible to HIP. */
static void expect(int visible, const char *bus, const char *expected)
{
	char text[280] = "unknown";
	const struct weft_gpu_runtime *runtime = weft_module_open("gpu-hip", text, sizeof(text));
	struct weft_gpu_topo gpu;

	cr_assert(runtime, "%s", text);
	((struct stand_in *)dlsym(RTLD_DEFAULT, "stand_in"))->visible = visible;
	if (runtime->discover(bus, &gpu)) {
		cr_assert(gpu.is_amd);
		snprintf(text, sizeof(text), "%s %d device %d units %d", gpu.name, gpu.capability,
			 gpu.device, gpu.units);
		for (int i = 0; i < gpu.link_count; i++)
			weft_text_append(text, sizeof(text), ", %d to %s", gpu.links[i].count,
					 gpu.links[i].bus);
	}
	cr_assert_str_eq(text, expected);
}

Test(topology, a_rank_that_sees_one_gpu_knows_the_whole_mesh)
{
	int cpu = add_node(0, 0, 0);

	add_node(90402, 0, 0x0500);
	add_node(90402, 0, 0x2600);
	add_node(90402, 0x1a, 0xe508);
	for (int from = 1; from <= 3; from++) {
		add_link(from, cpu, PCIE, 20, 312, 64000);
		for (int to = 1; to <= 3; to++)
			if (to != from)
				add_link(from, to, XGMI, 15, 64000, 64000);
	}
	expect(1, FIRST_BUS, "gfx942 942 device 0 units 304, 1 to 0000:26:00.0, 1 to 001a:e5:01.0");
	expect(1, "001A:E5:01.0",
	       "gfx942 942 device -1 units 0, 1 to 0000:05:00.0, 1 to 0000:26:00.0");
	expect(1, "0000:00:00.0", "unknown");
	expect(1, "0000:77:00.0", "unknown");
}

Test(topology, only_direct_links_to_gpus_count_and_by_their_number)
{
	int cpu = add_node(0, 0, 0), gpu = add_node(90010, 0, 0xc100);

	add_link(gpu, cpu, XGMI, 13, 50000, 50000);
	add_link(gpu, add_node(90010, 0, 0xc600), XGMI, 15, 50000, 200000);
	add_link(gpu, add_node(90010, 0, 0xc900), XGMI, 30, 0, 0);
	add_link(gpu, add_node(90010, 0, 0xce00), PCIE, 15, 0, 0);
	add_link(gpu, add_node(90010, 0, 0xd100), XGMI, 15, 0, 0);
	expect(1, "0000:c1:00.0",
	       "gfx90a 910 device -1 units 0, 4 to 0000:c6:00.0, 1 to 0000:d1:00.0");
}

Test(topology, partitions_are_linked_within_and_between_sockets)
{
	int gpu = add_node(90500, 0, 0x7500);

	add_link(gpu, add_node(90500, 0, 0x7501), XGMI, 13, 819200, 819200);
	add_link(gpu, add_node(90500, 0, 0x8501), XGMI, 41, 0, 0);
	expect(1, "0000:75:00.0",
	       "gfx950 950 device -1 units 0, 1 to 0000:75:00.1, 1 to 0000:85:00.1");
}

Test(topology, a_gpu_that_the_cgroup_denies_does_not_hide_later_ones)
{
	int denied = add_denied_node(), gpu = add_node(90402, 0, 0x0500);

	add_link(gpu, denied, XGMI, 15, 64000, 64000);
	add_link(gpu, add_node(90402, 0, 0x2600), XGMI, 15, 64000, 64000);
	expect(1, FIRST_BUS, "gfx942 942 device 0 units 304, 1 to " SECOND_BUS);
}

Test(topology, without_sysfs_the_visible_gpus_still_have_their_links)
{
	expect(2, SECOND_BUS, "gfx942 942 device 1 units 304, 1 to " FIRST_BUS);
	expect(1, SECOND_BUS, "unknown");
}
