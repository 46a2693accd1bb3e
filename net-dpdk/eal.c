/* Starting DPDK's EAL inside an application's process, and capturing what DPDK logs. */
#include <rte_eal.h>
#include <rte_lcore.h>
#include <rte_log.h>
#include <stdio.h>
#include <string.h>

#include "base/cpu.h"
#include "base/text.h"
#include "net-dpdk/dpdk.h"

/* The errors that DPDK logs on the thread that starts it. */
static _Thread_local struct {
	bool wanted;
	char text[240];
} errors;

static ssize_t log_line(void *unused, const char *bytes, size_t len)
{
	char text[256], *line;

	(void)unused;
	snprintf(text, sizeof(text), "%.*s", (int)WEFT_MIN(len, sizeof(text)), bytes);
	line = weft_text_trim(text);
	weft_log(errors.wanted ? WEFT_INFO : WEFT_TRACE, WEFT_LOG_INIT | WEFT_LOG_NET, 0,
		 "DPDK: %s", line);
	if (errors.wanted && rte_log_cur_msg_loglevel() <= (int)RTE_LOG_ERR)
		weft_text_append(errors.text, sizeof(errors.text), "%s%s", *errors.text ? "; " : "",
				 line);
	return (ssize_t)len;
}

const char *weft_dpdk_eal_errors(void)
{
	static char text[sizeof(errors.text)];

	weft_text_printable(text, sizeof(text),
			    *errors.text ? errors.text : "DPDK gives no reason");
	*errors.text = '\0';
	return text;
}

static bool names_cores(const struct weft_dpdk_args *args)
{
	for (int i = 0; i < args->argc; i++)
		if (!strncmp(args->argv[i], "-l", 2) || !strncmp(args->argv[i], "-c", 2) ||
		    !strncmp(args->argv[i], "--lcores", 8))
			return true;
	return false;
}

/*
 * Weft polls on its callers' threads, so it asks for one lcore; otherwise the EAL would make a
 * thread for each core. With --no-shconf, the processes of a host are independent of each other.
 */
bool weft_dpdk_eal_start(struct weft_dpdk_args *args, char why[WEFT_WHY_BYTES])
{
	static char *argv[WEFT_DPDK_MAX_ARGS + 5] = { "weft", "--no-shconf", "--no-telemetry" };
	static char cores[32];
	FILE *log = fopencookie(NULL, "w", (cookie_io_functions_t){ .write = log_line });
	int argc = 3, cpu = 0, used;

	while (cpu < CPU_SETSIZE - 1 && !CPU_ISSET(cpu, weft_cpu_mask()))
		cpu++;
	snprintf(cores, sizeof(cores), "--lcores=0@%d", cpu);
	if (!names_cores(args))
		argv[argc++] = cores;
	for (int i = 0; i < args->argc; i++)
		argv[argc++] = args->argv[i];
	if (rte_lcore_count()) {
		snprintf(why, WEFT_WHY_BYTES,
			 "the program has started DPDK's EAL for itself, and a process has only "
			 "one");
		fclose(log);
		return false;
	}
	errors.wanted = true;
	rte_openlog_stream(log);
	used = rte_eal_init(argc, argv);
	if (used < 0)
		snprintf(why, WEFT_WHY_BYTES,
			 "the EAL did not start (%s). Check WEFT_DPDK_ARGS; without huge pages it "
			 "needs --no-huge -m 128",
			 weft_dpdk_eal_errors());
	else if (used < argc - 1)
		snprintf(why, WEFT_WHY_BYTES,
			 "WEFT_DPDK_ARGS has %.100s, which is no option of the EAL's",
			 argv[used + 1]);
	return used >= argc - 1;
}
