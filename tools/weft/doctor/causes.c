/* Splitting the plugin's messages into a cause and a cure. */
#include <ctype.h>
#include <string.h>

#include "base/text.h"
#include "tools/weft/doctor/doctor.h"

#define OPEN_TCP_PORTS                                                                             \
	"Let TCP to that port through the firewalls of both hosts. WEFT_PORT_RANGE=40000-40015 "   \
	"confines Weft to ports that a rule can name"

/*
 * These cures replace the plugin's, because the doctor knows more than a job does: both processes
 * are alive, and both ports are up.
 */
static const struct {
	const char *pattern, *cure;
} cures[] = {
	{ "adapter never answered",
	  "On RoCE, allow UDP port 4791 both ways, in the hosts' firewalls and the switches' ACLs, "
	  "and see that the two GIDs are routed to each other. On InfiniBand, check the partition "
	  "(NCCL_IB_PKEY)" },
	{ "but not those of", "Raise the MTU of the switches in between to 4200 or more, or lower "
			      "that of both interfaces to theirs" },
	{ "finds no route from GID",
	  "Put the two ports on one subnet or route between them, until `ping -I` crosses" },
	{ "listens only on loopback", "Set NCCL_SOCKET_IFNAME to an interface both hosts share" },
	{ " did not answer (", OPEN_TCP_PORTS },
	{ " refused (", OPEN_TCP_PORTS },
	{ " has no route (", "Set NCCL_SOCKET_IFNAME to an interface both hosts share, and look "
			     "for a firewall that rejects the port" },
	{ "'ulimit -n'", "Raise the limit on descriptors with `ulimit -n 65536`" },
};

/* Returns the length of the first sentence or clause. Punctuation in brackets does not end it. */
static size_t cause_length(const char *why)
{
	int depth = 0;
	size_t len;

	for (len = 0; why[len]; len++) {
		if (why[len] == '(')
			depth++;
		else if (why[len] == ')')
			depth--;
		if (!depth && strchr(".;", why[len]) && why[len + 1] == ' ')
			break;
	}
	return len;
}

void doctor_explain(struct doctor_finding *finding, const char *why)
{
	/* The sender's peer is the receiver, which may be this host, so "peer" would mislead. */
	static const char peer_prefix[] = "at the peer, ";
	size_t len;

	if (!strncmp(why, peer_prefix, strlen(peer_prefix))) {
		weft_text_append(finding->text, sizeof(finding->text), "at the receiver, ");
		why += strlen(peer_prefix);
	}
	len = cause_length(why);
	weft_text_append(finding->text, sizeof(finding->text), "%.*s", (int)len, why);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(cures); i++) {
		if (strstr(why, cures[i].pattern)) {
			doctor_cure(finding, "%s", cures[i].cure);
			return;
		}
	}
	if (why[len] && why[len + 2])
		doctor_cure(finding, "%c%s", toupper((unsigned char)why[len + 2]), why + len + 3);
	else
		doctor_cure(finding, "Look in dmesg, and run again with NCCL_DEBUG=INFO "
				     "NCCL_DEBUG_SUBSYS=INIT,NET for every step");
}
