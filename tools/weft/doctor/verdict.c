/*
 * Judging the transfers. It is not enough that the data arrived: it must have used the NICs that
 * were asked for.
 */
#include <string.h>

#include "base/text.h"
#include "tools/weft/doctor/doctor.h"

static const char *transport_title(const struct doctor_nic *nic)
{
	if (nic->transport == WEFT_IB)
		return "RDMA";
	return nic->transport == WEFT_DPDK ? "DPDK" : "TCP";
}

bool doctor_is_direct(const struct doctor_transfer *transfer)
{
	return doctor_arrived(transfer) && !strcmp(transfer->sender.rail, transfer->from.name) &&
	       !strcmp(transfer->receiver.rail, transfer->to.name);
}

/* If each rail is a network of its own, most pairs fail, but every NIC has a partner that works. */
static bool has_other_partners(const struct doctor *doctor, const struct doctor_transfer *pair)
{
	bool from = false, to = false;

	for (size_t i = 0; i < doctor->transfer_count; i++) {
		const struct doctor_transfer *other = &doctor->transfers[i];

		if (other->direction != pair->direction || !doctor_is_direct(other))
			continue;
		from |= !strcmp(other->from.name, pair->from.name);
		to |= !strcmp(other->to.name, pair->to.name);
	}
	return from && to;
}

bool doctor_fell_to_tcp(const struct doctor_transfer *transfer)
{
	return transfer->from.transport != WEFT_TCP && transfer->to.transport != WEFT_TCP &&
	       !strcmp(transfer->sender.transport, weft_tcp_transport.name);
}

static enum doctor_level level_of(const struct doctor *doctor,
				  const struct doctor_transfer *transfer)
{
	bool has_partners;

	if (!doctor_arrived(transfer))
		return DOCTOR_FAILURE;
	if (doctor_is_direct(transfer))
		return *transfer->sender.why ? DOCTOR_WARNING : DOCTOR_OK;
	has_partners = has_other_partners(doctor, transfer);
	if (doctor_fell_to_tcp(transfer))
		return has_partners ? DOCTOR_WARNING : DOCTOR_FAILURE;
	return has_partners ? DOCTOR_NOTE : DOCTOR_WARNING;
}

/* If the receiver only points to the sender's log, the sender's message has the cause. */
static const char *cause_of(const struct doctor_transfer *transfer)
{
	const char *sender = transfer->sender.why, *receiver = transfer->receiver.why;

	if (*receiver && !strstr(receiver, "that rank's log"))
		return receiver;
	if (*sender)
		return sender;
	if ((transfer->from.transport & WEFT_DPDK) != (transfer->to.transport & WEFT_DPDK))
		return "only one end has DPDK. Set WEFT_DPDK_ARGS and WEFT_DPDK_ADDR on both";
	if ((transfer->from.transport & WEFT_IB) != (transfer->to.transport & WEFT_IB))
		return "only one end has RDMA. The findings of the other's ports say why; "
		       "WEFT_TRANSPORTS=ib makes this an error";
	if (transfer->from.transport == WEFT_IB)
		return "one end is InfiniBand and the other RoCE. Choose ports of one kind with "
		       "NCCL_IB_HCA";
	return "routing chose that way. If these two should reach each other, put them on one "
	       "subnet; else choose interfaces with NCCL_SOCKET_IFNAME";
}

/* Drop the name of the lane that failed, which would only repeat the pair's name. */
static const char *without_lane(const char *cause)
{
	const char *end = strstr(cause, ": ");
	bool names_lane = !strncmp(cause, "RDMA from ", 10) || !strncmp(cause, "DPDK from ", 10) ||
			  !strncmp(cause, "TCP from ", 9);

	return end && names_lane ? end + 2 : cause;
}

static const char *check_of(enum doctor_direction direction)
{
	return direction == DOCTOR_LOOPBACK ? "loopback" : "pair";
}

void doctor_describe_fault(struct doctor_finding *finding, const struct doctor_transfer *transfer)
{
	char *text = finding->text;

	if (!doctor_arrived(transfer))
		weft_text_append(text, DOCTOR_TEXT_BYTES, ", nothing arrived: ");
	else if (doctor_is_direct(transfer))
		weft_text_append(text, DOCTOR_TEXT_BYTES, ", data arrived after a fault: ");
	else
		weft_text_append(text, DOCTOR_TEXT_BYTES,
				 ", data went by %s from %s to %s instead: ",
				 strcmp(transfer->sender.transport, "tcp") != 0
					 ? transport_title(&transfer->from)
					 : "TCP",
				 transfer->sender.rail, transfer->receiver.rail);
	doctor_explain(finding, without_lane(cause_of(transfer)));
}

static struct doctor_finding *describe(struct doctor *doctor,
				       const struct doctor_transfer *transfer,
				       enum doctor_level level, int similar)
{
	struct doctor_finding *finding = doctor_add_finding(
		doctor, level, check_of(transfer->direction), "from %s%s to %s%s",
		transfer->direction == DOCTOR_RECEIVE ? "the peer's " : "", transfer->from.name,
		transfer->direction == DOCTOR_SEND ? "the peer's " : "", transfer->to.name);

	if (similar)
		weft_text_append(finding->text, DOCTOR_TEXT_BYTES, ", as for %d more", similar);
	doctor_describe_fault(finding, transfer);
	return finding;
}

/* If the rails are separate networks, most pairs take a detour, so one finding stands for all. */
static void describe_detours(struct doctor *doctor, const struct doctor_transfer *first, int count)
{
	struct doctor_finding *finding = describe(doctor, first, DOCTOR_NOTE, count - 1);

	weft_text_append(finding->cure, sizeof(finding->cure),
			 ". Nothing is wrong if each rail is meant to be a network of its own");
}

/* Lanes take the smaller MTU by themselves, so the plugin gives no warning of a mismatch. */
static void compare_mtus(struct doctor *doctor, const struct doctor_transfer *transfer)
{
	const struct doctor_nic *own = &transfer->from, *peer = &transfer->to;
	struct doctor_finding *finding;

	if (transfer->direction != DOCTOR_SEND || !doctor_is_direct(transfer) ||
	    own->transport != peer->transport || !own->mtu || !peer->mtu || own->mtu == peer->mtu)
		return;
	finding = doctor_add_finding(
		doctor, DOCTOR_WARNING, "mtu",
		"%s has MTU %u and the peer's %s has %u, so both use the smaller", own->name,
		own->mtu, peer->name, peer->mtu);
	doctor_cure(finding, "Give both the same MTU, and the switches too: %s",
		    own->transport == WEFT_IB ? "on RoCE, `ip link set INTERFACE mtu 4200` or more"
		    : own->transport == WEFT_DPDK ? "set WEFT_DPDK_MTU"
						  : "`ip link set INTERFACE mtu BYTES`");
}

void doctor_judge(struct doctor *doctor, enum doctor_direction direction)
{
	static const char *const directions[] = { "from a NIC to itself", "to the peer",
						  "from the peer" };
	const struct doctor_transfer *detour = NULL;
	int all = 0, direct = 0, detours = 0;
	const char *title = "";

	for (size_t i = 0; i < doctor->transfer_count; i++) {
		const struct doctor_transfer *transfer = &doctor->transfers[i];
		enum doctor_level level = level_of(doctor, transfer);

		if (transfer->direction != direction)
			continue;
		all++;
		if (doctor_is_direct(transfer))
			direct++;
		title = transport_title(&transfer->from);
		if (level == DOCTOR_NOTE) {
			detour = detour ? detour : transfer;
			detours++;
		}
		if (level > DOCTOR_NOTE)
			describe(doctor, transfer, level, 0);
		compare_mtus(doctor, transfer);
	}
	if (detour)
		describe_detours(doctor, detour, detours);
	if (direct)
		doctor_add_finding(doctor, DOCTOR_OK, check_of(direction),
				   "%d of %d transfers %s went by %s as asked, and arrived intact",
				   direct, all, directions[direction], title);
}
