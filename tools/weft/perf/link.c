/* Starting the plugin, and making one connection each way. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/text.h"
#include "net/rma.h"
#include "tools/weft/perf/perf.h"

static bool report_if_failed(int err)
{
	if (err)
		cli_error(CLI_FAILED, "the other end of `weft perf` %s",
			  err == -EAGAIN ? "does not answer; is it busy with another client?"
					 : "has gone; its output may say why");
	return !err;
}

bool perf_control_send(int fd, const void *data, size_t len)
{
	return report_if_failed(control_write(fd, data, len));
}

bool perf_control_recv(int fd, void *data, size_t len)
{
	return report_if_failed(control_read(fd, data, len));
}

bool perf_check(ncclResult_t result, const char *call)
{
	static const char *const names[] = {
		[ncclSystemError] = "system error",
		[ncclInvalidArgument] = "invalid argument",
		[ncclInvalidUsage] = "invalid usage",
		[ncclRemoteError] = "remote error",
	};

	if (result != ncclSuccess)
		cli_error(CLI_FAILED, "the plugin's %s failed: %s", call,
			  result < WEFT_ARRAY_SIZE(names) && names[result] ? names[result]
									   : "internal error");
	return result == ncclSuccess;
}

/*
 * If the control socket is on loopback, the link uses loopback too, unless the user chose an
 * interface.
 */
static void prefer_loopback(int control)
{
	socklen_t len = sizeof(union weft_addr);
	union weft_addr peer = { 0 };

	if (!getpeername(control, &peer.any, &len) && weft_addr_is_loopback(&peer))
		setenv("NCCL_SOCKET_IFNAME", "=lo", 0);
}

/* A port of an adapter that has several is named ADAPTER:PORT, and -i may give that part. */
static bool is_wanted(const struct perf_link *link, const struct nccl_props_v11 *props, int index,
		      const char *wanted)
{
	char number[16], with_port[PERF_NAME_BYTES + 16];

	if (link->ib_port && (uint32_t)props->port != link->ib_port)
		return false;
	if (!wanted)
		return true;
	snprintf(number, sizeof(number), "%d", index);
	snprintf(with_port, sizeof(with_port), "%s:%u", wanted, link->ib_port);
	return !strcasecmp(wanted, props->name) || !strcmp(wanted, number) ||
	       !strcasecmp(with_port, props->name);
}

static void explain_no_match(struct perf_link *link, const char *wanted, const char *names)
{
	char *error = link->own.error;
	const size_t size = sizeof(link->own.error);
	long long number;

	weft_text_append(error, size, "%s has no device", link->own.host);
	if (wanted)
		weft_text_append(error, size, " '%s'", wanted);
	if (link->ib_port)
		weft_text_append(error, size, " with port %u", link->ib_port);
	weft_text_append(error, size, "; it has:%s", names);
	if (!link->client && wanted && weft_text_int(wanted, &number))
		weft_text_append(error, size, ". In place of perftest's -D, write --duration");
}

/* Returns the device's number, or -1 with the reason in own->error. */
static int find_device(struct perf_link *link, const struct perf_plugin *plugin, const char *wanted)
{
	struct perf_end *own = &link->own;
	struct nccl_props_v11 props;
	char names[256] = "";
	int count = 0;

	link->net->devices(&count);
	for (int i = 0; i < count && link->net->get_properties(i, &props) == ncclSuccess; i++) {
		if (is_wanted(link, &props, i, wanted)) {
			weft_text_copy(own->device, sizeof(own->device), props.name);
			weft_text_copy(own->transport, sizeof(own->transport),
				       plugin->transport_of(i));
			perf_memory_check_device(link, props.ptr_support);
			return *own->error ? -1 : i;
		}
		weft_text_append(names, sizeof(names), " %s", props.name);
	}
	if (count)
		explain_no_match(link, wanted, names);
	else
		snprintf(own->error, sizeof(own->error),
			 "%s has no device; `weft info` there says why", own->host);
	return -1;
}

static bool exchange_ends(struct perf_link *link)
{
	struct perf_end *peer = &link->peer;

	if (!perf_control_send(link->control, &link->own, sizeof(link->own)) ||
	    !perf_control_recv(link->control, peer, sizeof(*peer)))
		return false;
	weft_text_sanitize(peer->error, sizeof(peer->error));
	weft_text_sanitize(peer->host, sizeof(peer->host));
	weft_text_sanitize(peer->device, sizeof(peer->device));
	weft_text_sanitize(peer->transport, sizeof(peer->transport));
	if (!*link->own.error && !*peer->error)
		return true;
	if (link->client)
		cli_error(CLI_FAILED, "%s", *link->own.error ? link->own.error : peer->error);
	return false;
}

static bool connect_both(struct perf_link *link, int device, void *listen_comm)
{
	struct pollfd control = { .fd = link->control, .events = POLLRDHUP };
	const struct nccl_net_v11 *net = link->net;
	void *dev_comm = NULL;

	while (!link->send_comm || !link->recv_comm) {
		if (!link->send_comm &&
		    !perf_check(net->connect(link->ctx, device, link->peer.handle, &link->send_comm,
					     &dev_comm),
				"connect"))
			return false;
		if (!link->recv_comm &&
		    !perf_check(net->accept(listen_comm, &link->recv_comm, &dev_comm), "accept"))
			return false;
		if (poll(&control, 1, 1) > 0) {
			cli_error(CLI_FAILED, "%s could not connect; its output says why",
				  link->peer.host);
			return false;
		}
	}
	return true;
}

bool perf_link_open(struct perf_link *link, const struct perf_plugin *plugin, const char *device)
{
	struct nccl_net_config config = { .traffic_class = -1 };
	struct perf_end *own = &link->own;
	void *listen_comm = NULL;
	int index;
	bool ok;

	link->net = plugin->table;
	link->is_weft = plugin->is_weft;
	gethostname(own->host, sizeof(own->host) - 1);
	prefer_loopback(link->control);
	perf_memory_find(link);
	if (!perf_check(link->net->init(&link->ctx, 0, &config, NULL, NULL), "init"))
		return false;
	index = *own->error ? -1 : find_device(link, plugin, device);
	if (index >= 0 &&
	    !perf_check(link->net->listen(link->ctx, index, own->handle, &listen_comm), "listen"))
		return false;
	link->device = index;
	ok = exchange_ends(link) && connect_both(link, index, listen_comm);
	if (listen_comm)
		link->net->close_listen(listen_comm);
	return ok;
}

void perf_link_close(struct perf_link *link)
{
	perf_buffer_close(link, &link->send_buffer);
	perf_buffer_close(link, &link->recv_buffer);
	if (link->group)
		weft_rma_close(link->group);
	if (link->send_comm)
		link->net->close_send(link->send_comm);
	if (link->recv_comm)
		link->net->close_recv(link->recv_comm);
	if (link->ctx)
		link->net->finalize(link->ctx);
	close(link->control);
}
