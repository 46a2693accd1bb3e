/* Opening the process: its settings, and which of the rails that it finds become devices. */
#include <glob.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/console.h"
#include "base/cpu.h"
#include "base/descriptors.h"
#include "base/module.h"
#include "base/notice.h"
#include "base/text.h"
#include "base/trace.h"
#include "net/device.h"

#define MAX_PASSED 256

static struct {
	pthread_mutex_t lock; /* only for opening: nothing here changes afterwards */
	bool open;
	struct weft_config config;
	struct weft_rail *rails[WEFT_MAX_DEVICES];
	int rail_count;
	struct weft_skipped passed[MAX_PASSED];
	int passed_count;
} host = { .lock = PTHREAD_MUTEX_INITIALIZER };

static void pass_over(const char *transport, const char *name, const char *why)
{
	struct weft_skipped *passed = &host.passed[host.passed_count];

	weft_info(WEFT_LOG_INIT | WEFT_LOG_NET, "passed over %s %s: %s", transport, name, why);
	if (host.passed_count == MAX_PASSED)
		return;
	host.passed_count++;
	weft_text_copy(passed->transport, sizeof(passed->transport), transport);
	weft_text_copy(passed->name, sizeof(passed->name), name);
	weft_text_copy(passed->why, sizeof(passed->why), why);
}

static void keep_rail(struct weft_rail *rail)
{
	if (host.rail_count == WEFT_MAX_DEVICES)
		pass_over(rail->transport->name, rail->name, "NCCL takes at most 128 devices");
	else
		host.rails[host.rail_count++] = rail;
}

static const struct weft_discovery survey = { keep_rail, pass_over, weft_trace_count_frames };

/* net-ib-cm is net-ib linked with librdmacm too, which most hosts need not have. */
static const struct weft_transport *load_verbs(char *cause, size_t size)
{
	const struct weft_transport *verbs =
		host.config.ib_use_cm ? weft_module_open("net-ib-cm", cause, size) : NULL;

	if (host.config.ib_use_cm && !verbs)
		weft_warn("WEFT_IB_CONNECT=rdma_cm needs librdmacm, at build time too (%s); lanes "
			  "will be connected without it",
			  cause);
	return verbs ? verbs : weft_module_open("net-ib", cause, size);
}

static void survey_verbs(void)
{
	const struct weft_transport *verbs;
	char cause[256], why[WEFT_WHY_BYTES];

	if (!(host.config.transports & WEFT_IB)) {
		pass_over("ib", "*", "WEFT_TRANSPORTS does not list ib");
	} else if (host.config.ib_disable) {
		pass_over("ib", "*", "NCCL_IB_DISABLE is set");
	} else if (!(verbs = load_verbs(cause, sizeof(cause)))) {
		snprintf(
			why, sizeof(why),
			"the verbs module did not load (%s); it needs rdma-core, at build time too",
			cause);
		pass_over("ib", "*", why);
	} else {
		verbs->rail_ops->discover(&host.config, &survey);
	}
}

/* Whoever has set DPDK up means it to be used, so falling back is worth a warning. */
static void pass_over_dpdk(const char *transport, const char *name, const char *why)
{
	weft_notice(WEFT_NOTICE_UNUSED, "DPDK is not used: %s", why);
	pass_over(transport, name, why);
}

static void survey_dpdk(bool has_rdma)
{
	static const struct weft_discovery loud = { keep_rail, pass_over_dpdk,
						    weft_trace_count_frames };
	const struct weft_transport *dpdk;
	char cause[256], why[WEFT_WHY_BYTES];

	if (!*host.config.dpdk_args && !*host.config.dpdk_addr)
		return;
	if (!(host.config.transports & WEFT_DPDK)) {
		pass_over("dpdk", "*", "WEFT_TRANSPORTS does not list dpdk");
	} else if (has_rdma) {
		pass_over("dpdk", "*", "WEFT_TRANSPORTS lists ib too, and RDMA is present");
	} else if (!(dpdk = weft_module_open("net-dpdk", cause, sizeof(cause)))) {
		snprintf(why, sizeof(why),
			 "its module did not load (%s); it needs DPDK, at build time too", cause);
		pass_over_dpdk("dpdk", "*", why);
	} else {
		dpdk->rail_ops->discover(&host.config, &loud);
	}
}

/* The cause is the host's, or the same for every adapter, so it is given once. */
static void explain_gpudirect(void)
{
	for (int i = 0; i < weft_device_count(WEFT_PORTS); i++) {
		const struct weft_device *device = weft_device_get(WEFT_PORTS, i);

		if (device->rails[0]->transport->bit != WEFT_IB || device->takes_gpu_pointers ||
		    device->takes_dmabufs)
			continue;
		pass_over(
			"gpu", "GPUDirect",
			host.config.dmabuf_enable
				? "no peer-memory module is loaded (nvidia-peermem, or amdgpu's), "
				  "and the adapter or kernel takes no dma-buf, so data goes "
				  "through host memory"
				: "no peer-memory module is loaded (nvidia-peermem, or amdgpu's), "
				  "and NCCL_DMABUF_ENABLE is 0, so data goes through host memory");
		return;
	}
}

static bool kernel_has_adapters(void)
{
	glob_t found = { 0 };
	bool any = !glob("/sys/class/infiniband/*", GLOB_NOSORT, NULL, &found);

	globfree(&found);
	return any;
}

/* The port that best explains why there is no RDMA: one that NCCL_IB_HCA does not leave out. */
static const struct weft_skipped *find_unused_port(int *count)
{
	const struct weft_skipped *best = NULL;

	*count = 0;
	for (const struct weft_skipped *at = host.passed; at < host.passed + host.passed_count;
	     at++) {
		if (strcmp(at->transport, "ib") != 0)
			continue;
		++*count;
		if (!best ||
		    (!strcmp(best->why, WEFT_LEFT_OUT) && strcmp(at->why, WEFT_LEFT_OUT) != 0))
			best = at;
	}
	return best;
}

/* If all hosts are alike, no connection warns, and the job is merely many times too slow. */
static void warn_of_unused_rdma(void)
{
	char others[64] = "";
	int count;
	const struct weft_skipped *port = find_unused_port(&count);
	bool named = port && strcmp(port->name, "*") != 0;
	bool left_out = port && !strcmp(port->why, WEFT_LEFT_OUT);

	if (!(host.config.transports & WEFT_IB) || host.config.ib_disable || !port ||
	    (left_out && host.config.ib_hca.exclude) || (!named && !kernel_has_adapters()))
		return;
	if (count > 1)
		snprintf(others, sizeof(others), "`weft info` lists the other %d. ", count - 1);
	weft_notice(WEFT_NOTICE_UNUSED,
		    "this host has RDMA adapters and uses none, so data goes over TCP. %s: %s%s. "
		    "%sIf TCP is what you want, set NCCL_IB_DISABLE=1",
		    named ? port->name : "Cause", port->why,
		    left_out ? ", and names no adapter that is here" : "", others);
}

/* NCCL spreads channels over all that it is offered, so TCP never stands beside RDMA. */
static void find_devices(void)
{
	int tcp_count;

	weft_tcp_transport.rail_ops->discover(&host.config, &survey);
	tcp_count = host.rail_count;
	survey_verbs();
	survey_dpdk(host.rail_count > tcp_count);
	weft_devices_draw_on(host.rails, host.rail_count);
	for (int i = tcp_count; i < host.rail_count; i++) {
		if (tcp_count)
			weft_devices_add(host.rails[i]);
		else
			pass_over(host.rails[i]->transport->name, host.rails[i]->name,
				  "no IP interface to set connections up over; see "
				  "NCCL_SOCKET_IFNAME");
	}
	for (int i = 0; i < tcp_count; i++) {
		if (host.rail_count > tcp_count)
			pass_over("tcp", host.rails[i]->name,
				  host.rails[tcp_count]->transport->bit == WEFT_IB
					  ? "RDMA is present, so TCP only sets up and stands by"
					  : "DPDK is in use, so TCP only sets up and stands by");
		else if (!(host.config.transports & WEFT_TCP))
			pass_over("tcp", host.rails[i]->name, "WEFT_TRANSPORTS does not list tcp");
		else
			weft_devices_add(host.rails[i]);
	}
	weft_devices_arrange(&host.config);
	explain_gpudirect();
	if (weft_device_count(WEFT_PORTS)) {
		if (host.rail_count == tcp_count)
			warn_of_unused_rdma();
		return;
	}
	if (host.config.transports & WEFT_DPDK && !*host.config.dpdk_args &&
	    !*host.config.dpdk_addr)
		pass_over("dpdk", "*", "WEFT_DPDK_ARGS and WEFT_DPDK_ADDR are not set");
	weft_notice(WEFT_NOTICE_UNUSED,
		    "no usable device; run `weft info` with the job's settings to see why");
}

static void warn_of_setting(const char *problem)
{
	weft_warn("%s", problem);
}

static void report_settings(bool own_logger)
{
	char value[WEFT_VALUE_BYTES];

	weft_config_check(environ, own_logger, warn_of_setting);
	for (const struct weft_setting *setting = weft_settings; setting->name; setting++)
		if (!setting->console && weft_setting_lookup(setting, environ, value) == WEFT_GIVEN)
			weft_info(WEFT_LOG_ENV, "%s is %s", setting->name, value);
}

/* NCCL has copied its configuration files into the environment by now. */
static bool nccl_drops_warnings(void)
{
	const char *level = getenv("NCCL_DEBUG");

	return !level || !*level;
}

static void open_host(weft_logger logger, bool alone, bool under_nccl)
{
	pthread_mutex_lock(&host.lock);
	if (logger)
		weft_log_use(logger);
	if (!host.open) {
		host.open = true;
		weft_cpu_mask();
		weft_config_read(&host.config, environ);
		if (!logger)
			weft_log_use(weft_console_open(&host.config));
		if (under_nccl && nccl_drops_warnings())
			weft_notices_print();
		weft_info(WEFT_LOG_INIT | WEFT_LOG_NET, "release " WEFT_RELEASE);
		report_settings(alone);
		weft_descriptors_raise_limit();
		weft_trace_use(&host.config);
		find_devices();
	}
	pthread_mutex_unlock(&host.lock);
}

void weft_net_open(weft_logger logger)
{
	open_host(logger, !logger, false);
}

void weft_net_open_alone(weft_logger logger)
{
	open_host(logger, true, false);
}

void weft_net_open_under_nccl(weft_logger logger)
{
	open_host(logger, !logger, logger != NULL);
}

const struct weft_skipped *weft_skipped_get(int index)
{
	return index < host.passed_count ? &host.passed[index] : NULL;
}
