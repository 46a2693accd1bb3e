/*
 * Naming the part of the network that bad links have in common. It is a whole rail, or else a NIC
 * whose links to several hosts are bad. A link that is bad alone is named with both of its ends.
 */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "tools/weft/why/links.h"

#define LEAST_HOSTS_OF_A_RAIL 3

static const struct {
	const char *cause, *verdict, *cure;
} faults[] = {
	{ "corrupt_link", "corrupts data",
	  "Weft sends it again. Check the NICs, cables and switches on the way" },
	{ "small_mtu", "drops full-size packets", "Raise the MTU of the switch ports on the way" },
	{ "dead_link", "is down",
	  "Check the cables, the ports and the firewalls; `weft doctor` helps" },
	{ "lossy_link", "loses packets",
	  "Look at the error and drop counters of the NICs and switch ports" },
	{ "slow_link", "is slow",
	  "Check its speed and what else uses it; `weft perf --matrix` measures it" },
};

/* One end of a bad link. */
struct suspect {
	struct link_end nic, peer;
	struct link_view *view;
};

/* The suspects of one NIC. */
struct nic_group {
	struct suspect *first, *end;
	size_t votes;
};

static int compare_ends(const struct link_end *a, const struct link_end *b)
{
	int order = strcmp(a->host, b->host);

	return order ? order : strcmp(a->rail, b->rail);
}

static int by_nic_and_peer(const void *left, const void *right)
{
	const struct suspect *a = left, *b = right;
	int order = compare_ends(&a->nic, &b->nic);

	return order ? order : compare_ends(&a->peer, &b->peer);
}

static int by_votes(const void *left, const void *right)
{
	const struct nic_group *a = left, *b = right;

	return a->votes != b->votes ? WHY_ORDER(b->votes, a->votes) : WHY_ORDER(a->first, b->first);
}

static bool is_open(const struct suspect *suspect, enum link_fault fault)
{
	return suspect->view->fault == fault && !suspect->view->explained;
}

/*
 * A NIC that has the fault gets a vote for each host to which its link is bad in any way, and two
 * more if its own port is down.
 */
static size_t count_votes(const struct nic_group *group, enum link_fault fault)
{
	bool has_fault = false, is_down = false;
	const char *last = NULL;
	size_t votes = 0;

	for (const struct suspect *suspect = group->first; suspect < group->end; suspect++) {
		const struct link_view *view = suspect->view;

		if (view->explained)
			continue;
		has_fault |= view->fault == fault;
		votes += !last || strcmp(last, suspect->peer.host) != 0;
		last = suspect->peer.host;
		is_down |= view->conn && view->conn->own_port_down &&
			   !compare_ends(&suspect->nic, view->ends);
	}
	return has_fault ? votes + (is_down ? 2 : 0) : 0;
}

static void write_evidence(struct trace_finding *finding, const struct link_view *view)
{
	char *text = finding->evidence;
	size_t size = sizeof(finding->evidence);

	weft_text_append(text, size, "From %s of %s to %s of %s, ", view->ends[0].rail,
			 view->ends[0].host, view->ends[1].rail, view->ends[1].host);
	if (view->fault == LINK_CORRUPTS)
		weft_text_append(text, size, "%llu checksums were wrong",
				 (unsigned long long)view->link->corruptions.total);
	else if (view->fault == LINK_SMALL_MTU)
		weft_text_append(text, size, "only smaller packets get through");
	else if (view->fault == LINK_DOWN)
		weft_text_append(text, size,
				 "no lane can be made, and a connection is in the state %s",
				 trace_state_of(view->conn));
	else if (view->fault == LINK_LOSSY)
		weft_text_append(text, size, "%.1f%% of the packets are lost", 100 * view->loss);
	else
		weft_text_append(
			text, size,
			"data moves at %.0f Mbit/s where %.0f is usual, and calls wait for "
			"it %.0f%% of the time",
			8000 * view->rate, 8000 * view->usual_rate, 100 * view->wire_share);
}

/* At the usual rate, the share of the time that is spent on the wire would shrink in proportion. */
static double slowdown_of(const struct link_view *view)
{
	if (view->fault < LINK_LOSSY || !view->is_busy || view->rate >= view->usual_rate)
		return 0;
	return 1 / (1 - view->wire_share + view->wire_share * view->rate / view->usual_rate);
}

static void report_part(struct trace_report *report, const struct link_view *view,
			struct link_end part, struct link_end peer)
{
	struct trace_finding finding = { faults[view->fault].cause,
					 faults[view->fault].cure,
					 part.host,
					 part.rail,
					 peer.host,
					 peer.rail,
					 .rank = -1,
					 .holds_up = report->job->living,
					 .slowdown = slowdown_of(view) };
	char *text = finding.verdict;
	size_t size = sizeof(finding.verdict);

	if (peer.host)
		weft_text_append(text, size, "the link between %s of %s and %s of %s", part.rail,
				 part.host, peer.rail, peer.host);
	else if (part.host)
		weft_text_append(text, size, "the link of %s on %s", part.rail, part.host);
	else
		weft_text_append(text, size, "the rail %s, on all hosts,", part.rail);
	weft_text_append(text, size, " %s", faults[view->fault].verdict);
	if (finding.slowdown)
		weft_text_append(text, size, ", and makes the job take up to %.1f times as long",
				 finding.slowdown);
	write_evidence(&finding, view);
	trace_report_add(report, &finding);
}

/* Mark the suspects' links as explained, whatever their faults. Returns the worst with this one. */
static const struct link_view *explain(const struct suspect *first, const struct suspect *end,
				       enum link_fault fault)
{
	const struct link_view *worst = NULL;

	for (const struct suspect *suspect = first; suspect < end; suspect++) {
		if (is_open(suspect, fault) &&
		    (!worst || slowdown_of(suspect->view) > slowdown_of(worst)))
			worst = suspect->view;
		suspect->view->explained = true;
	}
	return worst;
}

static size_t count_hosts(const struct traces *traces)
{
	size_t hosts = 0;

	for (size_t i = 0; i < traces->count; i++) {
		size_t earlier = i;

		while (earlier && strcmp(traces->items[earlier - 1].pages->header.host,
					 traces->items[i].pages->header.host) != 0)
			earlier--;
		hosts += !earlier;
	}
	return hosts;
}

/* Whether all hosts have the fault on a NIC of that name, each with several peers. */
static bool is_whole_rail(const struct nic_group *groups, size_t count, const char *rail,
			  size_t job_hosts)
{
	size_t hosts = 0;

	for (size_t i = 0; i < count && groups[i].votes > 1; i++)
		hosts += !strcmp(groups[i].first->nic.rail, rail);
	return hosts >= WEFT_MAX(job_hosts, LEAST_HOSTS_OF_A_RAIL);
}

static void blame_nics(struct trace_report *report, struct nic_group *groups, size_t count,
		       enum link_fault fault, size_t job_hosts)
{
	for (size_t i = 0; i < count; i++)
		groups[i].votes = count_votes(&groups[i], fault);
	WHY_SORT(groups, count, by_votes);
	for (const struct nic_group *group = groups; group < groups + count; group++) {
		struct link_end nic = group->first->nic;
		const struct link_view *worst;

		if (count_votes(group, fault) < 2)
			continue;
		worst = explain(group->first, group->end, fault);
		if (is_whole_rail(groups, count, nic.rail, job_hosts))
			nic.host = NULL;
		for (size_t i = 0; !nic.host && i < count; i++)
			if (!strcmp(groups[i].first->nic.rail, nic.rail))
				explain(groups[i].first, groups[i].end, fault);
		report_part(report, worst, nic, (struct link_end){ 0 });
	}
}

static void blame_links(struct trace_report *report, const struct suspect *suspects, size_t count,
			enum link_fault fault)
{
	for (size_t first = 0, end = 0; first < count; first = end) {
		bool has_fault = false;

		for (; end < count && !by_nic_and_peer(&suspects[first], &suspects[end]); end++)
			has_fault |= is_open(&suspects[end], fault);
		if (has_fault) {
			const struct link_view *worst =
				explain(&suspects[first], &suspects[end], fault);

			report_part(report, worst, worst->ends[0], worst->ends[1]);
		}
	}
}

bool link_locate(struct trace_report *report, struct link_view *views, size_t count)
{
	struct suspect *suspects = calloc(2 * count + 1, sizeof(*suspects));
	struct nic_group *groups = calloc(2 * count + 1, sizeof(*groups));
	size_t group_count = 0, job_hosts = count ? count_hosts(&report->job->traces) : 0;
	bool good = suspects && groups;

	count = good ? 2 * count : 0;
	for (size_t i = 0; i < count; i++)
		suspects[i] = (struct suspect){ views[i / 2].ends[i % 2],
						views[i / 2].ends[1 - i % 2], &views[i / 2] };
	WHY_SORT(suspects, count, by_nic_and_peer);
	for (size_t i = 0; i < count; i++) {
		if (!i || compare_ends(&suspects[i].nic, &suspects[i - 1].nic))
			groups[group_count++].first = &suspects[i];
		groups[group_count - 1].end = &suspects[i + 1];
	}
	for (enum link_fault fault = 0; fault < LINK_SOUND; fault++) {
		blame_nics(report, groups, group_count, fault, job_hosts);
		blame_links(report, suspects, count, fault);
	}
	free(groups);
	free(suspects);
	return good;
}
