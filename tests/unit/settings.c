/* Parsing and checking the settings, and NCCL's device lists. */
#include <criterion/criterion.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/settings.h"
#include "base/text.h"

#define ENV(...) ((char *[]){ __VA_ARGS__, NULL })

static struct weft_config config;
static char problems[8192];

static void collect_problem(const char *problem)
{
	weft_text_append(problems, sizeof(problems), "%s\n", problem);
}

static int load(char **env)
{
	problems[0] = '\0';
	weft_config_read(&config, env);
	return weft_config_check(env, true, collect_problem);
}

Test(settings, every_default_is_a_value_its_row_accepts)
{
	for (const struct weft_setting *setting = weft_settings; setting->name; setting++) {
		char entry[256];

		snprintf(entry, sizeof(entry), "%s=%s", setting->name, setting->default_value);
		cr_assert_eq(load(ENV(entry)), 0, "%s", problems);
	}
	cr_assert_eq(load(ENV("PATH=/bin")), 0);
	cr_assert_eq(config.transports, WEFT_IB | WEFT_TCP | WEFT_DPDK);
	cr_assert_eq(config.tcp_threads, WEFT_AUTO);
	cr_assert_eq(config.ib_timeout, WEFT_AUTO);
}

Test(settings, untidy_forms_mean_the_same)
{
	char *forms[] = { "WEFT_TRANSPORTS=ib,tcp",
			  "WEFT_TRANSPORTS=TCP, IB",
			  "WEFT_TRANSPORTS= ib tcp \r",
			  "WEFT_TRANSPORTS=\"ib,tcp\"",
			  "WEFT_TRANSPORTS='ib;tcp,'  # no DPDK here",
			  "WEFT_TRANSPORTS=\xef\xbb\xbfib,tcp",
			  "\xef\xbb\xbfWEFT_TRANSPORTS = ib,tcp",
			  "weft_transports=ib,tcp" };

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(forms); i++) {
		cr_assert_eq(load(ENV(forms[i])), 0, "%s", problems);
		cr_assert_eq(config.transports, WEFT_IB | WEFT_TCP, "%s", forms[i]);
	}
	cr_assert_eq(load(ENV("NCCL_IB_DISABLE=True", "NCCL_SOCKET_FAMILY=af_inet6",
			      "NCCL_IB_TIMEOUT=0x10", "WEFT_TCP_THREADS=", "WEFT_TRANSPORTS=^ib")),
		     0);
	cr_assert(config.ib_disable && config.socket_family == AF_INET6 && config.ib_timeout == 16);
	cr_assert_eq(config.tcp_threads, WEFT_AUTO);
	cr_assert_eq(config.transports & (WEFT_IB | WEFT_TCP), WEFT_TCP);
}

Test(settings, a_port_range_is_taken_as_firewalls_and_sysctl_write_it)
{
	char *good[] = { "WEFT_PORT_RANGE=7000-7099", "WEFT_PORT_RANGE= 7000 - 7099\r",
			 "WEFT_PORT_RANGE=7000:7099", "WEFT_PORT_RANGE=\"7000\t7099\" # ours" };
	char *bad[] = { "WEFT_PORT_RANGE=7099-7000",   "WEFT_PORT_RANGE=0-9",
			"WEFT_PORT_RANGE=7000-",       "WEFT_PORT_RANGE=1-65536",
			"WEFT_PORT_RANGE=-7000",       "WEFT_PORT_RANGE=1,2",
			"WEFT_PORT_RANGE=1-4294967297" };

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(good); i++) {
		cr_assert_eq(load(ENV(good[i])), 0, "%s", problems);
		cr_assert(config.port_range.first == 7000 && config.port_range.last == 7099);
	}
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(bad); i++) {
		cr_assert_eq(load(ENV(bad[i])), 1, "%s", bad[i]);
		cr_assert(strstr(problems, "such as 40000-40099") && !config.port_range.last);
	}
}

/* NCCL_ALGO's sets, for AllReduce, Broadcast, Reduce, AllGather, ReduceScatter and the others. */
#define SETS(...) ((struct weft_collective_sets){ { __VA_ARGS__ } })
#define RING 1
#define TREE 2

static void expect_algorithms(char *entry, struct weft_collective_sets sets)
{
	cr_expect_eq(load(ENV(entry)), 0, "%s", problems);
	cr_expect_arr_eq(&config.algorithms, &sets, sizeof(sets), "%s", entry);
}

Test(settings, algorithms_and_protocols_are_given_by_collective)
{
	const int both = RING | TREE;
	char *forms[] = { "NCCL_ALGO=ring,tree;allreduce:tree",
			  "NCCL_ALGO=\"Ring, Tree ; AllReduce : TREE ;\" # for vLLM",
			  "NCCL_ALGO=Ring;Tree;;allreduce:tree\r",
			  "NCCL_ALGO=ring tree;allreduce:ring;allreduce:tree" };

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(forms); i++)
		expect_algorithms(forms[i], SETS(TREE, both, both, both, both, both));
	expect_algorithms("NCCL_ALGO=Ring;Tree", SETS(both, both, both, both, both, both));
	expect_algorithms("NCCL_ALGO=allreduce:tree", SETS(TREE));
	expect_algorithms("NCCL_ALGO=;allreduce:tree", SETS(TREE));
	expect_algorithms("NCCL_ALGO=broadcast:ring;reduce:tree;allgather: ^ring;reducescatter:pat",
			  SETS(0, RING, TREE, ~RING, WEFT_ALGO_PAT));
	cr_assert_eq(load(ENV("NCCL_PROTO=^LL128;allreduce:LL128")), 0);
	cr_assert(config.protocols.of[0] == 2 && config.protocols.of[1] == ~2);
}

Test(settings, a_level_is_a_type_of_path_or_one_of_nccls_old_numbers)
{
	static const struct {
		const char *text;
		int level;
	} cases[] = { { "PIX", WEFT_PATH_PIX }, { "pxb", WEFT_PATH_PXB }, { "NVL", WEFT_PATH_NVL },
		      { "PHB", WEFT_PATH_PHB }, { "0", WEFT_PATH_LOC },   { "1", WEFT_PATH_PIX },
		      { "2", WEFT_PATH_PXB },   { "3", WEFT_PATH_PHB },   { "4", WEFT_PATH_SYS },
		      { " 10 ", WEFT_PATH_SYS } };
	char p2p[64], gdr[64];

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(cases); i++) {
		snprintf(p2p, sizeof(p2p), "NCCL_P2P_LEVEL=%s", cases[i].text);
		snprintf(gdr, sizeof(gdr), "NCCL_NET_GDR_LEVEL=%s", cases[i].text);
		cr_assert_eq(load(ENV(p2p, gdr)), 0, "%s", problems);
		cr_assert_eq(config.p2p_level, cases[i].level, "%s", p2p);
		cr_assert_eq(config.gdr_level, cases[i].level, "%s", gdr);
	}
	load(ENV("A=b"));
	cr_assert_eq(config.p2p_level, WEFT_AUTO);
}

Test(settings, the_exact_name_wins)
{
	load(ENV("weft_tcp_threads=1", "WEFT_TCP_THREADS=2", "WEFT_TCP_THREADS =3"));
	cr_assert_eq(config.tcp_threads, 2);
}

Test(settings, a_bad_value_gives_the_default_and_what_is_accepted)
{
	static const char *const cases[][2] = {
		{ "WEFT_TRANSPORTS=ib,udp", "of ib, tcp, dpdk" },
		{ "WEFT_TRANSPORTS=,", "of ib, tcp, dpdk" },
		{ "WEFT_TCP_THREADS=17", "0 to 16, or auto" },
		{ "WEFT_TCP_THREADS=4 cores", "0 to 16, or auto" },
		{ "NCCL_IB_TIMEOUT=99999999999999999999", "0 to 31" },
		{ "NCCL_ALGO=rings;allreduce:tree", "NVLS, NVLSTree, PAT" },
		{ "NCCL_ALGO=allreduce:tree;ring", ";NAME:LIST" },
		{ "NCCL_ALGO=ring,allreduce:tree", ";NAME:LIST" },
		{ "NCCL_ALGO=allreduce:", ";NAME:LIST" },
		{ "NCCL_PROTO=LL;sendrecv:Simple", "AllGather, ReduceScatter" },
		{ "NCCL_P2P_LEVEL=-1", "1 (PIX), 2 (PXB)" },
		{ "NCCL_NET_GDR_LEVEL=near", "PIX, PXB" },
		{ "NCCL_IB_DISABLE=2", "0 or 1" },
		{ "NCCL_IB_ADDR_RANGE=10.0.0.0/33", "address/bits" },
		{ "NCCL_IB_ADDR_RANGE=10.0.0.0", "address/bits" },
		{ "NCCL_SOCKET_FAMILY=ipv4", "one of AF_INET, AF_INET6" },
		{ "NCCL_IB_HCA=mlx5_0:one", "prefix[:port]" },
		{ "NCCL_IB_HCA=mlx5_0:1:2:16384", ":rail:plane, each below 16384" },
		{ "NCCL_SOCKET_IFNAME=eth*", "prefix[:port]" },
	};
	static struct weft_config defaults;

	weft_config_read(&defaults, ENV("A=b"));
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(cases); i++) {
		cr_assert_eq(load(ENV((char *)cases[i][0])), 1, "%s", cases[i][0]);
		cr_assert(strstr(problems, cases[i][1]), "%s", problems);
		cr_assert(strstr(problems, strchr(cases[i][0], '=') + 1), "%s", problems);
		cr_assert_arr_eq(&config, &defaults, sizeof(config));
	}
}

Test(settings, a_value_past_the_limit_is_refused_not_cut)
{
	static char entry[3 * WEFT_VALUE_BYTES] = "NCCL_DEBUG_FILE=";

	memset(entry + strlen(entry), 'x', WEFT_VALUE_BYTES);
	cr_assert_eq(load(ENV(entry)), 1);
	cr_assert(strstr(problems, "up to 2047 bytes"));
	cr_assert_str_eq(config.debug_file, "");
}

Test(settings, a_misspelt_name_leads_to_the_right_one)
{
	cr_assert_eq(load(ENV("WEFT_TCP_THREDS=2", "WEFT_IB_HCA=x", "WEFT_XYZZY_PLUGH\033=1",
			      "WEFTY=1")),
		     3);
	cr_assert(strstr(problems, "WEFT_TCP_THREDS is not a setting and has no effect. Did you "
				   "mean WEFT_TCP_THREADS?"));
	cr_assert(strstr(problems, "Did you mean NCCL_IB_HCA?"));
	cr_assert(strstr(problems, "PLUGH? is not a setting and has no effect. The WEFT_ settings "
				   "are: WEFT_TRANSPORTS"));
}

static bool admits(const char *list, const char *name, int port)
{
	struct weft_filter filter;
	char text[256];

	weft_text_copy(text, sizeof(text), list);
	cr_assert(weft_filter_parse(&filter, text), "%s", list);
	return weft_filter_admits(&filter, name, port);
}

Test(filter, has_nccls_meaning)
{
	cr_assert(admits("", "eth0", WEFT_ANY_PORT));
	cr_assert(admits("mlx5_1", "mlx5_10", 1));
	cr_assert(!admits("=mlx5_1", "mlx5_10", 1));
	cr_assert(admits("=mlx5_0,mlx5_1", "mlx5_1", 1));
	cr_assert(!admits("^docker,lo", "lo", WEFT_ANY_PORT));
	cr_assert(admits("^docker,lo", "eth0", WEFT_ANY_PORT));
	cr_assert(!admits("^docker, ^lo", "lo", WEFT_ANY_PORT));
	cr_assert(admits("^=mlx5_1", "mlx5_10", 1));
	cr_assert(admits("mlx4_0:2", "mlx4_0", 2));
	cr_assert(!admits("mlx4_0:2", "mlx4_0", 1));
	cr_assert(admits(" MLX5_0 : 1 :0:1 ,", "mlx5_0", 1));
}

Test(filter, refuses_more_names_than_it_holds)
{
	struct weft_filter filter;
	char text[256] = "";

	for (int i = 0; i <= WEFT_FILTER_NAMES; i++)
		weft_text_append(text, sizeof(text), "e%d,", i);
	cr_assert(!weft_filter_parse(&filter, text));
}
