/* Reading, querying and writing topologies, and completing them by detection. */
#include <criterion/criterion.h>
#include <ftw.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "collectives/topo/node.h"
#include "tests/support/capture.h"

#define BUS(n) "0000:" #n ":00.0"
#define SYSTEM(inside) "<system version='1'>" inside "</system>"
#define CPU(n, more, inside) "<cpu numaid='" #n "' " more ">" inside "</cpu>"
#define PCI(n, more, inside) "<pci busid='" BUS(n) "' " more ">" inside "</pci>"
#define GPU_WITH(n, more, links) PCI(n, "", "<gpu rank='0' " more ">" links "</gpu>")
#define GPU(n, links) GPU_WITH(n, "sm='80'", links)
#define NET(name, more) "<nic><net name='" name "' " more "/></nic>"
#define NIC(n, dev) PCI(n, "", NET("ib" #n, "dev='" #dev "' speed='200000'"))
#define LINK(n, count) "<nvlink target='" BUS(n) "' count='" #count "' tclass='0x030200'/>"
#define SWITCHED(count) "<nvlink target='fffffff:ffff:ff' count='" #count "' tclass='0x068000'/>"
#define BROADCOM(device, level)                                                                    \
	"vendor='0x1000' subsystem_vendor='0x1000' device='" device "' subsystem_device='" level "'"

static struct weft_topo *topo;
static struct weft_rank_topo rank_topo;
static char why[320];

static void clear(void)
{
	weft_topo_free(topo);
	topo = weft_topo_create();
}

static void finish(void)
{
	weft_topo_free(topo);
}

TestSuite(topo, .init = clear, .fini = finish);

static bool add(const char *text)
{
	FILE *file = fmemopen((void *)text, strlen(text), "r");
	bool good = weft_topo_read(topo, file, why, sizeof(why));

	fclose(file);
	return good;
}

static void load(const char *text)
{
	clear();
	cr_assert(add(text), "%s", why);
}

static const char *dump(void)
{
	static char text[16384];
	FILE *file = fmemopen(text, sizeof(text), "w");

	weft_topo_write(topo, file);
	fclose(file);
	return text;
}

/*
 * Describe a local rank's paths to all GPUs and then to all NICs. Each is its type, its number of
 * switches, a slash and its rate.
 */
static const char *paths_from(int local_rank)
{
	static char text[1024];
	char buses[WEFT_MAX_LOCAL_RANKS][16];
	int local_ranks = weft_topo_gpus(topo, buses, WEFT_MAX_LOCAL_RANKS);

	weft_topo_describe_rank(topo, (const char (*)[16])buses, local_ranks, local_rank, NULL,
				&rank_topo);
	*text = '\0';
	for (int i = 0; i < local_ranks + rank_topo.nic_count; i++) {
		struct weft_topo_path path = i < local_ranks ? rank_topo.peer_paths[i]
							     : rank_topo.nics[i - local_ranks].path;

		weft_text_append(text, sizeof(text), path.type ? "%s%d/%d " : "%s ",
				 weft_path_type_names[path.type], path.switches, path.rate);
	}
	return weft_text_trim(text);
}

#define expect_paths(local_rank, text)                                                             \
	cr_expect_str_eq(paths_from(local_rank), text, "they are %s", paths_from(local_rank))
#define expect_dumped(text) cr_expect(strstr(dump(), text), "%s", dump())

Test(topo, paths_on_pcie_have_their_type_switches_and_narrowest_rate)
{
	// clang-format off
	load(SYSTEM(
		CPU(0, "",
		    PCI(01, "link_speed='2.5 GT/s PCIe' link_width='16'",
			PCI(02, "link_speed='32.0 GT/s PCIe' link_width='2'", GPU(10, "") GPU(11, ""))
			NIC(20, 5))
		    PCI(12, "link_speed='Unknown' link_width='0'", "<gpu rank='3'/>")
		    PCI(13, "", "<gpu dev='4'/>") PCI(21, "", NET("idle", "")) "<new><gpu/></new>")
		CPU(1, "", NET("eth0", "dev='1' speed='-1'"))));
	// clang-format on
	expect_paths(0, "LOC PIX1/120 PHB2/30 SYS2/30 PXB2/60");
	expect_paths(2, "PHB2/30 PHB2/30 LOC SYS0/120 PHB1/30");
	cr_expect(rank_topo.nics[0].device == 1 && rank_topo.nics[0].rate == 12);
	cr_expect(rank_topo.nics[1].device == 5 && rank_topo.nics[1].rate == 250);
	cr_expect_str_eq(weft_topo_nic_name(topo, 5), "ib20");
	cr_expect_null(weft_topo_nic_name(topo, 0));
}

Test(topo, a_switch_and_a_card_may_share_a_bus_id_as_in_one_of_rccls_files)
{
	load(SYSTEM(CPU(0, "",
			PCI(01, "class='0x060400'",
			    GPU(10, "") PCI(01, "class='0x020700'", NET("ib", "dev='0'"))))));
	cr_expect(strstr(paths_from(0), "LOC PIX"), "%s", paths_from(0));
}

Test(topo, nvlinks_reach_directly_through_a_gpu_or_through_switches)
{
	// clang-format off
	load(SYSTEM(CPU(0, "",
		GPU(10, LINK(10, 12) LINK(11, 2) LINK(11, 2) LINK(66, 4) LINK(15, 4))
		GPU(11, "") GPU(12, LINK(11, 1)) GPU_WITH(13, "sm='90'", SWITCHED(9) SWITCHED(9))
		GPU(14, SWITCHED(12) LINK(66, 4) LINK(15, 4)) PCI(15, "", "<gpu/>"))));
	// clang-format on
	expect_paths(3, "PHB0/120 PHB0/120 PHB0/120 LOC NVL0/2400");
	cr_expect(rank_topo.has_nvswitch && rank_topo.capability == 90);
	expect_paths(0, "LOC NVL0/800 NVB0/200 PHB0/120 PHB0/120");
	cr_expect(!rank_topo.has_nvswitch && rank_topo.capability == 80);
	load(SYSTEM(CPU(0, "", GPU(10, "") GPU(11, LINK(10, 1) LINK(12, 2)) GPU(12, ""))));
	expect_paths(0, "LOC NVL0/200 NVB0/200");
}

Test(topo, rccl_names_its_architectures_in_two_ways)
{
	load("<system version='2'>" CPU(
		0, "",
		GPU_WITH(10, "sm='104' gcn='gfx90a'", "<xgmi target='" BUS(11) "' count='2'/>")
			GPU_WITH(11, "sm='304' gcn='942'", "")) "</system>");
	expect_paths(0, "LOC NVL0/720");
	cr_expect_eq(rank_topo.capability, 910);
	paths_from(1);
	cr_expect_eq(rank_topo.capability, 942);
}

Test(topo, c2c_leads_to_the_own_cpu_and_a_pcilink_past_it)
{
	load(SYSTEM(
		CPU(0, "",
		    PCI(10, "link_width='1'", "<gpu rank='0'><c2c bw='44712' count='10'/></gpu>")
			    NIC(20, 0)) CPU(1, "", NIC(21, 1))));
	expect_paths(0, "LOC P2C0/120 SYS0/120");
	load(SYSTEM(CPU(0, "",
			PCI(01, "", GPU(10, ""))
				PCI(02, "", "<pcilink target='" BUS(01) "'/>" NIC(20, 0))
					PCI(03, "", NIC(21, 1)))));
	expect_paths(0, "LOC PXB2/120 PHB2/120");
}

Test(topo, a_broadcom_switch_is_one_level_and_merges_once)
{
#define LEVELS(upper, lower)                                                                       \
	SYSTEM(CPU(0, "",                                                                          \
		   PCI(01, upper,                                                                  \
		       GPU(10, "") PCI(02, lower " link_width='1'",                                \
				       NIC(20, 0) PCI(03, lower, NIC(21, 1))))))
	static const char *const cases[][2] = {
		{ LEVELS(BROADCOM("0xc010", "0xa096"), BROADCOM("0xc010", "0xa096")),
		  "LOC PIX1/120 PXB2/120" },
		{ LEVELS(BROADCOM("0xc030", "0x0072"), BROADCOM("0xc030", "0x1003")),
		  "LOC PIX1/120 PXB2/120" },
		{ LEVELS(BROADCOM("0xc030", "0x1003"), BROADCOM("0xc030", "0x1003")),
		  "LOC PXB2/7 PXB3/7" },
		{ LEVELS("vendor='0x1000' subsystem_vendor='0x10de' device='0xc030' "
			 "subsystem_device='0'",
			 BROADCOM("0xc030", "0x1003")),
		  "LOC PXB2/7 PXB3/7" },
	};

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(cases); i++) {
		load(cases[i][0]);
		expect_paths(0, cases[i][1]);
		expect_dumped(BUS(02));
		load(dump());
		expect_paths(0, cases[i][1]);
	}
}

Test(topo, hosts_fuse_and_only_a_clique_joins_them)
{
#define HOST(hash, clique)                                                                         \
	SYSTEM(CPU(0, "host_hash='" hash "'",                                                      \
		   GPU_WITH(10, "clique='" clique "'", SWITCHED(2)) NIC(20, 0)))
	load(HOST("0xf000000000000009", "0x7"));
	cr_assert(add(HOST("0x2", "0x7")) && add(HOST("0x3", "0x8")) && add(HOST("0x2", "0x9")));
	load(dump());
	expect_paths(0, "LOC PHB0/120");
	cr_expect_eq(weft_topo_fabric(topo, BUS(10)).clique, 7);
	cr_expect_eq(weft_topo_gpu_path(topo, BUS(10), 0xf000000000000009, BUS(10)).type,
		     WEFT_PATH_LOC);
	cr_expect_eq(weft_topo_gpu_path(topo, BUS(10), 2, BUS(10)).type, WEFT_PATH_NVL);
	cr_expect_eq(weft_topo_gpu_path(topo, BUS(10), 2, BUS(10)).rate, 400);
	cr_expect_eq(weft_topo_gpu_path(topo, BUS(10), 3, BUS(10)).type, WEFT_PATH_NET);
	cr_expect_eq(weft_topo_gpu_path(topo, BUS(10), 4, BUS(10)).type, WEFT_PATH_NET);
}

Test(topo, a_rank_topo_holds_the_first_ranks_and_nics_of_a_larger_host)
{
	char text[4096] = "<system version='1'><cpu>" GPU(10, "") GPU(11, "") "<nic>",
	     buses[40][16];

	for (int i = 40; i--;) {
		weft_text_append(text, sizeof(text), "<net name='eth%d' dev='%d'/>", i, 100 - i);
		weft_text_copy(buses[i], sizeof(buses[i]), i % 2 ? BUS(11) : BUS(10));
	}
	weft_text_append(text, sizeof(text), "</nic></cpu></system>");
	load(text);
	weft_topo_describe_rank(topo, (const char (*)[16])buses, 40, 39, NULL, &rank_topo);
	cr_expect(rank_topo.peer_paths[30].type == WEFT_PATH_PHB &&
		  rank_topo.peer_paths[31].type == WEFT_PATH_LOC);
	cr_expect(rank_topo.nic_count == WEFT_MAX_HOST_RAILS && rank_topo.nics[31].device == 69);
	cr_expect_eq(weft_topo_gpus(topo, buses, 1), 2);
}

Test(topo, host_memory_is_near_the_nics_of_its_processors)
{
	cpu_set_t cpus;

	load(SYSTEM(CPU(0, "affinity='0,ffffffff'", NIC(20, 0))
			    CPU(1, "affinity='00000002,00000000'", PCI(01, "", NIC(21, 1)))
				    CPU(-1, "", NIC(22, 2))));
	cr_expect_not(weft_topo_nic_cpus(topo, 2, &cpus));
	cr_assert(weft_topo_nic_cpus(topo, 1, &cpus) && CPU_COUNT(&cpus) == 1 &&
		  CPU_ISSET(33, &cpus));
	weft_topo_describe_rank(topo, NULL, 2, 1, &cpus, &rank_topo);
	cr_expect(!rank_topo.bus && rank_topo.nics[0].path.type == WEFT_PATH_SYS &&
		  rank_topo.nics[1].path.type == WEFT_PATH_PHB);
	cr_expect_eq(weft_topo_path_distance(rank_topo.nics[1].path),
		     weft_topo_path_distance(rank_topo.nics[2].path));
}

static void expect_refusal(const char *text, const char *cause)
{
	clear();
	cr_expect(!add(text) && strstr(why, cause), "not '%s' but '%s'", cause, why);
}

/* Expect the refusal of a file that repeats a numbered fragment `times` times. */
static void expect_limit(const char *start, const char *before, const char *after, int times,
			 const char *cause)
{
	char *text;
	size_t size;
	FILE *file = open_memstream(&text, &size);

	fprintf(file, "<system version='1'>%s", start);
	for (int i = 0; i < times; i++)
		fprintf(file, "%s%d%s", before, i, after);
	fputs("/>", file);
	fclose(file);
	expect_refusal(text, cause);
	free(text);
}

Test(topo, a_bad_file_is_refused_with_line_and_cause)
{
	expect_refusal("<system version='1'>\n<cpu>\n<pci bus", "line 3: this is not whole");
	expect_refusal("\n<algo/>", "line 2: a topology starts with <system>");
	expect_refusal("<system version='3'/>",
		       "version=\"3\", which must be a number from 1 to 2");
	expect_refusal("<!DOCTYPE s [<!ENTITY a '1'>]><system version='&a;'/>",
		       "entities are not expanded");
	expect_refusal(SYSTEM(CPU(0, "", "\n<pci busid='3b:00.0'/>")),
		       "line 2: <pci> has busid=\"3b:00.0\"");
	expect_refusal(SYSTEM(CPU(0, "affinity='0-7'", "")), "must be a mask");
	expect_refusal(SYSTEM(CPU(0, "host_hash='me'", "")), "host_hash=\"me\"");
	expect_refusal(SYSTEM(CPU(0, "", NET("a", "speed='100G'"))), "speed=\"100G\"");
	expect_refusal(SYSTEM(CPU(0, "", "<gpu/>")), "<gpu> is inside <cpu>; move it into a <pci>");
	expect_refusal(SYSTEM(CPU(0, "", GPU(10, "")) CPU(1, "", GPU(10, ""))), "in two places");
	expect_limit("<cpu>", "<pci busid='", ":0:0.0'>", 40, "deeper than the limit of 32");
	expect_limit("<cpu>", "<pci busid='", ":0:0.0'/>", 257, "children than the limit of 256");
	expect_limit("", "<cpu a='", "'/>", 8193, "elements than the limit of 8192");
	expect_limit("<cpu", " a", "=''", 33, "attributes than the limit of 32");
	expect_limit("", "<!-- a file of nothing but remarks, ", " -->", 100000, "limit of 4 MiB");
}

static void expect_one_warning_for(const char *path, const char *reason)
{
	weft_log_use(capture_log);
	cr_expect_eq(weft_topo_load(topo, path), 0);
	cr_expect_eq(weft_topo_load(topo, path), 0);
	cr_expect_eq(WARNINGS_WITH(path, reason, "NCCL_TOPO_FILE"), 1);
}

/* The path of a file that lasts as long as the test. */
static const char *file_with(const char *text)
{
	static char path[40];
	int fd = memfd_create("topo", 0);

	cr_assert(dprintf(fd, "%s", text) >= 0);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	return path;
}

Test(topo, a_missing_file_draws_one_warning)
{
	expect_one_warning_for("/nonexistent/topo.xml", "No such file");
}

Test(topo, a_folder_in_the_files_place_draws_one_warning)
{
	expect_one_warning_for(TEST_OWN_DATA, "Is a directory");
}

Test(topo, an_empty_file_draws_one_warning)
{
	expect_one_warning_for(file_with("\n"), "empty");
}

Test(topo, a_malformed_file_is_refused_with_its_line)
{
	weft_log_use(capture_log);
	cr_expect_eq(weft_topo_load(topo, file_with("\n\n" SYSTEM("<gpu/>"))), -EINVAL);
	cr_expect_eq(WARNINGS_WITH("line 3"), 1);
}

Test(topo, peer_access_crosses_a_host_bridge_only_on_amds_processors)
{
#define AMD(gpus) SYSTEM(CPU(0, "vendor='AuthenticAMD'", gpus))
#define RADEON(n) GPU_WITH(n, "gcn='gfx942'", "")
	cr_expect_eq(weft_topo_default_p2p_level(topo), WEFT_PATH_PXB);
	load(SYSTEM(CPU(0, "vendor='GenuineIntel'", GPU(10, "") GPU(20, ""))));
	cr_expect_eq(weft_topo_default_p2p_level(topo), WEFT_PATH_PXB);
	load(AMD(GPU(10, "") GPU(20, "")));
	cr_expect_eq(weft_topo_default_p2p_level(topo), WEFT_PATH_SYS);
	load(AMD(GPU(10, "") GPU(20, "") GPU(30, "")));
	cr_expect_eq(weft_topo_default_p2p_level(topo), WEFT_PATH_PXB);
	load(AMD(RADEON(10) RADEON(20) RADEON(30)));
	cr_expect_eq(weft_topo_default_p2p_level(topo), WEFT_PATH_SYS);
}

Test(topo, only_a_gpu_with_the_link_has_c2c)
{
	load(SYSTEM(CPU(0, "", GPU(10, "<c2c bw='44712' count='10'/>") GPU(20, LINK(10, 2)))));
	cr_expect(weft_topo_gpu_has_c2c(topo, BUS(10)));
	cr_expect(!weft_topo_gpu_has_c2c(topo, BUS(20)));
	cr_expect(!weft_topo_gpu_has_c2c(topo, BUS(30)));
}

/*
 * The detection tests use a machine of two sockets. The first has a PCIe switch, and the second has
 * devices on its root bus.
 */

#define SETS(set)                                                                                  \
	"cpuset='" set "' complete_cpuset='" set "' nodeset='" set "' complete_nodeset='" set "'"
// clang-format off
#define SOCKET(n, set, devices) \
	"<object type='Package' os_index='" #n "' " SETS(set) ">" \
	"<object type='NUMANode' os_index='" #n "' " SETS(set) "/>" \
	"<object type='PU' os_index='" #n "' " SETS(set) "/>" \
	"<object type='Bridge' bridge_type='0-1' depth='0' bridge_pci='000" #n ":[00-ff]'>" \
	devices "</object></object>"
#define BRIDGE(bus, inside) \
	"<object type='Bridge' bridge_type='1-1' depth='1' bridge_pci='0000:[01-ff]' " \
	"pci_busid='" bus "' pci_type='0604 [1000:c030] [1000:0072] 00'>" inside "</object>"
#define DEVICE(bus, class) \
	"<object type='PCIDev' pci_busid='" bus "' pci_type='" class " [10de:2330] [10de:16c1] 00'/>"

static const char machine[] = "<?xml version='1.0' encoding='UTF-8'?>\n<topology version='2.0'>"
	"<object type='Machine' os_index='0' " SETS("0x3") " allowed_cpuset='0x3' allowed_nodeset='0x3'>"
	SOCKET(0, "0x1", BRIDGE("0000:00:01.0", BRIDGE(BUS(01),
		BRIDGE("0000:02:00.0", DEVICE(BUS(1a), "0302"))
		BRIDGE("0000:02:01.0", DEVICE(BUS(20), "0207") DEVICE("0000:20:00.1", "0207")))))
	SOCKET(1, "0x2", DEVICE("0001:00:04.0", "0200") DEVICE("0001:00:05.0", "0200"))
	"</object></topology>";
// clang-format on

static char folder[] = "/tmp/weft-topo-XXXXXX";

static void put(const char *path, const char *text)
{
	FILE *file = fopen(path, "w");

	cr_assert(file, "%s", path);
	for (; *text; text++)
		fputc(*text == '\'' ? '"' : *text, file);
	fclose(file);
}

static void start_machine(void)
{
	cr_assert(mkdtemp(folder) && !chdir(folder));
	put("machine.xml", machine);
	setenv("HWLOC_XMLFILE", "machine.xml", 1);
	clear();
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
	(void)status, (void)kind, (void)walk;
	return remove(path);
}

static void stop_machine(void)
{
	nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
	finish();
}

TestSuite(detect, .init = start_machine, .fini = stop_machine);

static bool discover_gpu(const char *bus, struct weft_gpu_topo *out)
{
	*out = (struct weft_gpu_topo){ .capability = 90,
				       .multicast = true,
				       .clique = 0xabc,
				       .link_count = 1,
				       .links = { { .count = 18, .to_switch = true } } };
	return strcmp(bus, BUS(77)) != 0;
}

static void detect(const char (*buses)[16], int gpus, const struct weft_topo_nic *nics, int count)
{
	static const struct weft_gpu_runtime runtime = { .discover = discover_gpu };
	static const int ranks[] = { 7, 6, 5, 4 };

	cr_assert_eq(weft_topo_detect(topo, &(struct weft_topo_live){ 0x51, &runtime, buses, ranks,
								      gpus, nics, count }),
		     0);
}

Test(detect, devices_get_their_places_in_whatever_order_they_come)
{
	static const char buses[][16] = { "0000:1A:00.0", "0000:1a:00.1", BUS(77), "0000:1A:00.0" };
	const struct weft_topo_nic nics[] = {
		{ "port1", "0000:20:00.1", .device = 0, .port = 1 },
		{ "virtual", "0000:20:02.3", .device = 1, .port = 1 },
		{ "port0", BUS(20), .device = 2, .port = 1 },
		{ "eth0", "/sys/devices/pci0001:00/0001:00:04.0/virtio0", .device = 3 },
		{ "eth1", "/sys/devices/pci0001:00/0001:00:05.0", .device = 4 },
		{ "l\xff\"\xc3\xb6", NULL, .device = 5 },
	};
	struct weft_topo_nic reversed[WEFT_ARRAY_SIZE(nics)];
	cpu_set_t cpus;
	char *first;

	cr_assert(!mkdir(BUS(20), 0700) && !mkdir("0000:20:02.3", 0700) &&
		  !symlink("../" BUS(20), "0000:20:02.3/physfn"));
	detect(buses, 4, nics, WEFT_ARRAY_SIZE(nics));
	expect_paths(
		0, "LOC NVL0/3708 SYS1/120 SYS1/120 PIX1/120 PIX1/120 PIX1/120 SYS1/120 SYS1/120");
	cr_expect(rank_topo.nics[1].device == 2 &&
		  rank_topo.nics[1].identity != rank_topo.nics[2].identity);
	cr_expect(weft_topo_nic_cpus(topo, 3, &cpus) && CPU_ISSET(1, &cpus) &&
		  !CPU_ISSET(0, &cpus));
	cr_expect_not(weft_topo_nic_cpus(topo, 5, &cpus));
	cr_expect(!strstr(dump(), "0000:20:00.1") && !strstr(dump(), "0000:20:02"));
	expect_dumped("busid=\"0001:00:05.0\"");
	expect_dumped("busid=\"" BUS(01) "\" class=\"0x060400\" vendor=\"0x1000\" "
					 "device=\"0xc030\" subsystem_vendor=\"0x1000\"");
	expect_dumped("clique=\"0xabc\" rank=\"4\"");
	cr_expect(weft_topo_fabric(topo, buses[0]).multicast &&
		  !weft_topo_fabric(topo, buses[0]).memory);
	expect_dumped("name=\"l?&#34;\xc3\xb6\"");

	first = strdup(dump());
	cr_assert(add(first));
	cr_expect_str_eq(dump(), first, "reading its own dump must add nothing");
	load(first);
	cr_expect_str_eq(dump(), first);
	clear();
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(nics); i++)
		reversed[i] = nics[WEFT_ARRAY_SIZE(nics) - 1 - i];
	detect(buses, 4, reversed, WEFT_ARRAY_SIZE(nics));
	cr_expect_str_eq(dump(), first);
	free(first);
}

Test(detect, a_file_wins_except_for_device_numbers_and_absent_devices)
{
	static const char buses[][16] = { BUS(1a) };
	const struct weft_topo_nic nics[] = {
		{ "renamed", BUS(30), .device = 0, .mbps = 400000 },
		{ "named", BUS(20), .device = 1, .mbps = 400000 },
		{ "bare", "0001:00:04.0", .device = 2, .mbps = 400000 },
	};

	// clang-format off
	load(SYSTEM(CPU(3, "host_hash='0x9'",
		PCI(f1, "", GPU(1a, "") "<pci busid='0001:00:04.0'/>")
		PCI(30, "", NET("named", "dev='8' speed='8000'") NET("old", "dev='9'"))
		PCI(f2, "", GPU(40, "") NIC(41, 1)))));
	// clang-format on
	detect(buses, 1, nics, WEFT_ARRAY_SIZE(nics));
	expect_paths(0, "LOC PHB1/120 PHB1/120 PIX1/120");
	cr_expect(rank_topo.capability == 80 && rank_topo.has_nvswitch);
	cr_expect(rank_topo.nics[0].device == 1 && rank_topo.nics[0].rate == 10);
	cr_expect(rank_topo.nics[1].device == 0 && rank_topo.nics[1].rate == 500);
	cr_expect_str_eq(weft_topo_nic_name(topo, 0), "renamed");
	expect_dumped("rank=\"7\"");
	cr_expect(!strstr(dump(), BUS(f2)) && !strstr(dump(), "0x9\"") && !strstr(dump(), "old"));
}

Test(detect, a_link_is_as_slow_as_its_slower_readable_end)
{
	static const char buses[][16] = { BUS(1a) };

	if (unshare(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
	    mount(folder, "/sys/bus/pci/devices", NULL, MS_BIND, NULL))
		cr_skip_test("mounting a private sysfs needs root");
	setenv("HWLOC_THISSYSTEM", "1", 1);
	cr_assert(!mkdir(BUS(1a), 0700) && !mkdir("0000:02:00.0", 0700));
	put(BUS(1a) "/max_link_speed", "32.0 GT/s PCIe\n");
	put(BUS(1a) "/max_link_width", "16\n");
	put("0000:02:00.0/max_link_speed", "Unknown\n");
	put("0000:02:00.0/max_link_width", "8\n");
	detect(buses, 1, NULL, 0);
	expect_dumped("link_speed=\"32.0 GT/s PCIe\" link_width=\"8\"");
}
