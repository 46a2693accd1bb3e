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
