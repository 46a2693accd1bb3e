/* Opening the process: reading its settings, discovering its rails, and making them devices. */
#include <glob.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/console.h"
#include "base/cpu.h"
#include "base/descriptors.h"
#include "base/fork.h"
#include "base/module.h"
#include "base/notice.h"
#include "base/text.h"
#include "base/trace.h"
#include "net/dev/device.h"
#include "net/dev/tcp_rails.h"

#define MAX_SKIPPED 256

static struct {
	pthread_mutex_t lock; /* It is held while opening. Nothing here changes afterwards. */
	bool has_settings, has_devices;
	bool checks_all_settings;
	struct weft_config config;
	union weft_addr root;
	struct weft_rail *rails[WEFT_MAX_DEVICES];
	int rail_count;
	struct weft_skipped skipped[MAX_SKIPPED];
	int skipped_count;
} host = { .lock = PTHREAD_MUTEX_INITIALIZER };

/* A launcher may make a unique id, and then fork ranks that each choose their own settings. */
WEFT_IN_FORKED_CHILD(forget_settings)
{
	pthread_mutex_init(&host.lock, NULL);
	host.has_settings = host.has_devices;
}

static void skip(const char *transport, const char *name, const char *why)
{
	struct weft_skipped *skipped = &host.skipped[host.skipped_count];

	weft_info(WEFT_LOG_INIT | WEFT_LOG_NET, "skipped %s %s: %s", transport, name, why);
	if (host.skipped_count == MAX_SKIPPED)
		return;
	host.skipped_count++;
	weft_text_copy(skipped->transport, sizeof(skipped->transport), transport);
	weft_text_copy(skipped->name, sizeof(skipped->name), name);
	weft_text_copy(skipped->why, sizeof(skipped->why), why);
}

static void keep_rail(struct weft_rail *rail)
{
	if (host.rail_count == WEFT_MAX_DEVICES)
		skip(rail->transport->name, rail->name, "NCCL takes at most 128 devices");
	else if (!rail->transport->one_sided && !weft_tcp_rails_add(rail))
		skip(rail->transport->name, rail->name, "out of memory");
	else
		host.rails[host.rail_count++] = rail;
}

static const struct weft_discovery discovery = { keep_rail, skip, weft_trace_count_frames,
						 &host.root };

/* net-ib-cm is net-ib linked with librdmacm too, which most hosts need not have. */
static const struct weft_transport *load_verbs(char *cause, size_t size)
{
	if (host.config.ib_use_cm) {
		const struct weft_transport *verbs = weft_module_open("net-ib-cm", cause, size);

		if (verbs)
			return verbs;
		weft_warn("WEFT_IB_CONNECT=rdma_cm needs librdmacm, at build time too (%s); lanes "
			  "will be connected without it",
			  cause);
	}
	return weft_module_open("net-ib", cause, size);
}

static void discover_verbs(void)
{
	const struct weft_transport *verbs;
	char cause[256], why[WEFT_WHY_BYTES];

	if (!(host.config.transports & WEFT_IB)) {
		skip("ib", "*", "WEFT_TRANSPORTS does not list ib");
	} else if (host.config.ib_disable) {
		skip("ib", "*", "NCCL_IB_DISABLE is set");
	} else if (!(verbs = load_verbs(cause, sizeof(cause)))) {
		snprintf(
			why, sizeof(why),
			"the verbs module did not load (%s); it needs rdma-core, at build time too",
			cause);
		skip("ib", "*", why);
	} else {
		verbs->rail_ops->discover(&host.config, &discovery);
	}
}

/* Whoever has set DPDK up means it to be used, so falling back is worth a warning. */
static void skip_dpdk(const char *transport, const char *name, const char *why)
{
	weft_notice(WEFT_NOTICE_UNUSED, "DPDK is not used: %s", why);
	skip(transport, name, why);
}

static void discover_dpdk(bool has_rdma)
{
	static const struct weft_discovery warning_discovery = { keep_rail, skip_dpdk,
								 weft_trace_count_frames,
								 &host.root };
	const struct weft_transport *dpdk;
	char cause[256], why[WEFT_WHY_BYTES];

	if (!*host.config.dpdk_args && !*host.config.dpdk_addr)
		return;
	if (!(host.config.transports & WEFT_DPDK)) {
		skip("dpdk", "*", "WEFT_TRANSPORTS does not list dpdk");
	} else if (has_rdma) {
		skip("dpdk", "*", "WEFT_TRANSPORTS lists ib too, and RDMA is present");
	} else if (!(dpdk = weft_module_open("net-dpdk", cause, sizeof(cause)))) {
		snprintf(why, sizeof(why),
			 "its module did not load (%s); it needs DPDK, at build time too", cause);
		skip_dpdk("dpdk", "*", why);
	} else {
		dpdk->rail_ops->discover(&host.config, &warning_discovery);
	}
}

/* Say why GPUDirect is off. The cause is common to all adapters, so it is given only once. */
static void explain_gpudirect(void)
{
	for (int i = 0; i < weft_device_count(WEFT_PORTS); i++) {
		const struct weft_device *device = weft_device_get(WEFT_PORTS, i);

		if (device->rails[0]->transport->bit != WEFT_IB || device->takes_gpu_pointers ||
		    device->takes_dmabufs)
			continue;
		skip("gpu", "GPUDirect",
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

/* Find the port that best explains why there is no RDMA, which is one that NCCL_IB_HCA permits. */
static const struct weft_skipped *find_unused_port(int *count)
{
	const struct weft_skipped *best = NULL;

	*count = 0;
	for (const struct weft_skipped *at = host.skipped; at < host.skipped + host.skipped_count;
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

/* If no host uses its adapters, no connection warns, and the job would silently be far too slow. */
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

/* NCCL spreads its channels over every device, so TCP is never offered beside RDMA. */
static void find_devices(void)
{
	int tcp_count;

	weft_tcp_transport.rail_ops->discover(&host.config, &discovery);
	tcp_count = host.rail_count;
	discover_verbs();
	discover_dpdk(host.rail_count > tcp_count);
	weft_devices_set_rails(host.rails, host.rail_count);
	for (int i = tcp_count; i < host.rail_count; i++) {
		if (tcp_count)
			weft_devices_add(host.rails[i]);
		else
			skip(host.rails[i]->transport->name, host.rails[i]->name,
			     "no IP interface to set connections up over; see "
			     "NCCL_SOCKET_IFNAME");
	}
	for (int i = 0; i < tcp_count; i++) {
		if (host.rail_count > tcp_count)
			skip("tcp", host.rails[i]->name,
			     host.rails[tcp_count]->transport->bit == WEFT_IB
				     ? "RDMA is present, so TCP only sets up and stands by"
				     : "DPDK is in use, so TCP only sets up and stands by");
		else if (!(host.config.transports & WEFT_TCP))
			skip("tcp", host.rails[i]->name, "WEFT_TRANSPORTS does not list tcp");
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
		skip("dpdk", "*", "WEFT_DPDK_ARGS and WEFT_DPDK_ADDR are not set");
	weft_notice(WEFT_NOTICE_UNUSED, "no usable device; %s", weft_why_no_device());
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
		if (!setting->library_only &&
		    weft_setting_lookup(setting, environ, value) == WEFT_GIVEN)
			weft_info(WEFT_LOG_ENV, "%s is %s", setting->name, value);
}

/* NCCL has copied its configuration files into the environment by now. */
static bool nccl_drops_warnings(void)
{
	const char *level = getenv("NCCL_DEBUG");

	return !level || !*level;
}

/* On the root's own host its name may mean loopback, which says nothing of the other hosts. */
static void resolve_root(void)
{
	const char *text = host.config.comm_id, *why = NULL;

	host.root = (union weft_addr){ 0 };
	if (!*text || host.config.socket_ifname.count)
		return;
	if (!weft_addr_resolve(text, 0, &host.root, 1, &why))
		weft_warn("NCCL_COMM_ID=%s cannot guide the choice of interface: %s", text, why);
	else if (weft_addr_is_own_name(text, &host.root))
		host.root = (union weft_addr){ 0 };
}

static void read_settings(bool under_nccl)
{
	if (host.has_settings)
		return;
	host.has_settings = true;
	weft_cpu_mask();
	weft_config_read(&host.config, environ);
	if (!weft_log_current())
		weft_log_use(weft_console_open(&host.config));
	if (under_nccl && nccl_drops_warnings())
		weft_notices_print();
	weft_info(WEFT_LOG_INIT | WEFT_LOG_NET, "release " WEFT_RELEASE);
	report_settings(host.checks_all_settings);
	weft_descriptors_raise_limit();
	weft_trace_use(&host.config);
	resolve_root();
}

static void open_host(weft_logger logger, bool under_nccl)
{
	pthread_mutex_lock(&host.lock);
	if (logger)
		weft_log_use(logger);
	else
		host.checks_all_settings = true;
	read_settings(under_nccl && !host.checks_all_settings);
	if (!host.has_devices)
		find_devices();
	host.has_devices = true;
	pthread_mutex_unlock(&host.lock);
}

void weft_net_open(weft_logger logger)
{
	open_host(logger, false);
}

void weft_net_open_under_nccl(weft_logger logger)
{
	open_host(logger, true);
}

void weft_net_open_settings(weft_logger logger)
{
	pthread_mutex_lock(&host.lock);
	weft_log_use(logger);
	host.checks_all_settings = true;
	read_settings(false);
	pthread_mutex_unlock(&host.lock);
}

const struct weft_config *weft_net_config(void)
{
	return &host.config;
}

const union weft_addr *weft_net_root(void)
{
	return &host.root;
}

const struct weft_skipped *weft_skipped_get(int index)
{
	return index < host.skipped_count ? &host.skipped[index] : NULL;
}

const char *weft_why_no_device(void)
{
	for (int i = 0; i < host.skipped_count; i++)
		if (!strcmp(host.skipped[i].transport, "tcp") && !strcmp(host.skipped[i].name, "*"))
			return host.skipped[i].why;
	return "run `weft info` with the job's settings to see why";
}
