/* The control socket between two doctors. */
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/socket.h"
#include "base/text.h"
#include "tools/weft/control.h"
#include "tools/weft/doctor/doctor.h"

/* The handshake has a time limit, so that a stranger cannot hold the server. */
#define HELLO_SECONDS 3
#define DIAL_STALLS 5
#define MAX_FINDINGS 4096

static const char magic[32] = "weft doctor " WEFT_RELEASE;

bool doctor_link_send(const struct doctor_link *link, const void *data, size_t len)
{
	return !control_write(link->out, data, len);
}

/* The timeout is doubled, because the peer may wait for its senders and then for its receivers. */
bool doctor_link_recv(const struct doctor_link *link, void *data, size_t len)
{
	control_set_timeout(link->in, 2 * link->seconds);
	return !control_read(link->in, data, len);
}

bool doctor_link_exchange(const struct doctor_link *link, const void *out, void *in, size_t len)
{
	return doctor_link_send(link, out, len) && doctor_link_recv(link, in, len);
}

/* This takes ownership of the socket, and closes it unless the peer is this release's doctor. */
static bool handshake(struct doctor_link *link, int fd, int seconds)
{
	char answer[sizeof(magic)];

	link->in = link->out = fd;
	control_set_timeout(fd, seconds);
	if (doctor_link_send(link, magic, sizeof(magic)) &&
	    !control_read(fd, answer, sizeof(answer)) && !memcmp(answer, magic, sizeof(magic)))
		return true;
	close(fd);
	return false;
}

int doctor_link_serve(struct doctor_link *link, const char *address)
{
	union weft_addr bound;
	int listener = control_listen(address, &bound), fd;

	if (listener < 0)
		return CLI_FAILED;
	fprintf(stderr, "Listening on %s for `weft doctor HOST`\n", weft_addr_format(&bound).text);
	for (;;) {
		fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
		if (fd < 0 || handshake(link, fd, HELLO_SECONDS))
			break;
		cli_warn("dropped a caller that is not this release's `weft doctor`");
	}
	if (fd < 0)
		cli_error(CLI_FAILED, "cannot accept a caller: %s", strerror(errno));
	close(listener);
	link->server = true;
	return fd < 0 ? CLI_FAILED : CLI_OK;
}

static void report_unreachable(struct doctor *doctor, const union weft_addr *addr, int err)
{
	struct doctor_finding *finding = doctor_add_finding(
		doctor, DOCTOR_FAILURE, "peer", "cannot reach %s: %s%s",
		weft_addr_format(addr).text, strerror(err), weft_socket_hint(err));

	doctor_cure(finding,
		    "%s TCP port %u through the firewalls, or name an open one with "
		    "--listen=:PORT there and HOST:PORT here",
		    err == ECONNREFUSED ? "Start `weft doctor --listen` there. If it runs, let"
					: "Check the address, and let",
		    weft_addr_port(addr));
}

bool doctor_link_dial(struct doctor *doctor, struct doctor_link *link, const char *host)
{
	union weft_addr addrs[CONTROL_MAX_ADDRS], tried;
	const char *why = "";
	int count = weft_addr_resolve(host, CONTROL_PORT, addrs, CONTROL_MAX_ADDRS, &why);
	int fd = control_dial(addrs, count, DIAL_STALLS * doctor->config.stall_ms, &tried);

	if (!count)
		doctor_cure(doctor_add_finding(doctor, DOCTOR_FAILURE, "peer",
					       "cannot resolve '%s': %s", host, why),
			    "Give the name or address of a host that runs `weft doctor --listen`");
	else if (fd < 0)
		report_unreachable(doctor, &tried, -fd);
	else if (handshake(link, fd, 2 * HELLO_SECONDS))
		return true;
	else
		doctor_cure(doctor_add_finding(doctor, DOCTOR_FAILURE, "peer",
					       "what listens at %s is not this release's doctor",
					       weft_addr_format(&tried).text),
			    "Run `weft doctor --listen` of Weft " WEFT_RELEASE " there");
	return false;
}

static bool exchange_hosts(struct doctor *doctor, const struct doctor_link *link)
{
	struct doctor_host peer;

	if (!doctor_link_exchange(link, &doctor->own, &peer, sizeof(peer)) ||
	    peer.nic_count > WEFT_ARRAY_SIZE(peer.nics))
		return false;
	weft_text_sanitize(peer.name, sizeof(peer.name));
	for (uint32_t i = 0; i < peer.nic_count; i++)
		weft_text_sanitize(peer.nics[i].name, sizeof(peer.nics[i].name));
	doctor->peer = peer;
	return true;
}

static bool keep_finding(struct doctor_list *list, struct doctor_finding *finding)
{
	if (finding->level == DOCTOR_OK || finding->level >= DOCTOR_LEVELS)
		return finding->level == DOCTOR_OK;
	weft_text_sanitize(finding->check, sizeof(finding->check));
	weft_text_sanitize(finding->text, sizeof(finding->text));
	weft_text_sanitize(finding->cure, sizeof(finding->cure));
	list->at = doctor_grow(list->at, list->count + 1, sizeof(*finding));
	list->at[list->count++] = *finding;
	return true;
}

/* Findings go one at a time, so that the two doctors cannot both block on full sockets. */
bool doctor_link_exchange_findings(struct doctor *doctor, const struct doctor_link *link)
{
	static const struct doctor_finding nothing = { .level = DOCTOR_OK };
	const struct doctor_list *own = &doctor->findings;
	struct doctor_finding finding;
	uint32_t count;

	if (!exchange_hosts(doctor, link) ||
	    !doctor_link_exchange(link, &own->count, &count, sizeof(count)) || count > MAX_FINDINGS)
		return false;
	for (uint32_t i = 0; i < WEFT_MAX(count, own->count); i++)
		if (!doctor_link_exchange(link, i < own->count ? &own->at[i] : &nothing, &finding,
					  sizeof(finding)) ||
		    !keep_finding(&doctor->peer_findings, &finding))
			return false;
	return true;
}
