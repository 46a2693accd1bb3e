/* The counters in Prometheus's text format, which has each metric's samples together. */
#include "tools/weft/trace/trace.h"

/* The metrics of each kind of object are together, as print_samples() needs them. */
enum prometheus_metric {
	LANE_BYTES,
	LANE_RETRIES,
	LANE_FAILOVERS,
	LANE_UP,
	BYTES,
	REQUESTS,
	STATE,
	WAIT,
	WAITED,
	LINK_BYTES,
	LINK_WAITED,
	LINK_PACKETS,
	LINK_LOST,
	LINK_CORRUPTIONS,
	LINK_DOWN,
	LINK_SMALL,
	COLLECTIVES,
	COMM_FAILED,
	COMM_WAIT,
	INFO,
	STOPPED,
	PROCESS_WAITED,
	STRANGERS,
	FRAMES,
	CORRUPTIONS,
	METRICS
};

static const struct {
	const char *name, *type, *help;
} metrics[METRICS] = {
	{ "weft_lane_bytes_total", "counter", "Payload put on the lane, or landed from it." },
	{ "weft_lane_retries_total", "counter", "Tries to make the lane that have failed." },
	{ "weft_lane_failovers_total", "counter", "Times that the lane was lost." },
	{ "weft_lane_up", "gauge", "Whether the lane is up." },
	{ "weft_connection_bytes_total", "counter", "Payload of all its lanes." },
	{ "weft_connection_requests_total", "counter", "Requests done, modulo 2^32." },
	{ "weft_connection_state", "gauge", "1, with the state as a label." },
	{ "weft_connection_wait_seconds", "gauge",
	  "Age of the oldest request, while its owner waits." },
	{ "weft_connection_waited_seconds_total", "counter",
	  "Time waited for the wire, and for the peer's calls." },
	{ "weft_link_bytes_total", "counter", "Payload of all the process's lanes on the link." },
	{ "weft_link_waited_seconds_total", "counter",
	  "Time for which a request has waited for the link." },
	{ "weft_link_packets_total", "counter", "TCP's packets with data." },
	{ "weft_link_lost_packets_total", "counter", "TCP's packets that had to be sent again." },
	{ "weft_link_corruptions_total", "counter", "Wrong checksums." },
	{ "weft_link_down", "gauge", "Whether a connection should use the link, and cannot." },
	{ "weft_link_small_packets", "gauge", "Whether full-size packets vanish on the link." },
	{ "weft_collectives_total", "counter", "Collectives that the rank has called." },
	{ "weft_communicator_failed", "gauge",
	  "Whether the communicator has failed or been aborted." },
	{ "weft_communicator_wait_seconds", "gauge", "Age of a long wait for another rank." },
	{ "weft_process_info", "gauge", "1, with Weft's release and the user as labels." },
	{ "weft_process_stopped", "gauge",
	  "Whether a signal or a debugger has stopped the process." },
	{ "weft_process_waited_seconds_total", "counter",
	  "Time waited in calls, and for the network." },
	{ "weft_strangers_total", "counter", "Callers that were turned away." },
	{ "weft_frames_total", "counter", "Frames of DPDK's ports, by what became of them." },
	{ "weft_corruptions_total", "counter", "Wrong checksums, by the rail that carried them." },
};

/* One metric of one process. */
struct sampler {
	FILE *out;
	enum prometheus_metric metric;
	const struct trace *trace;
};

static void print_label(const struct sampler *sampler, const char *name, const char *value)
{
	fprintf(sampler->out, ",%s=\"", name);
	for (; *value; value++) {
		if (*value == '"' || *value == '\\')
			putc('\\', sampler->out);
		putc(*value, sampler->out);
	}
	putc('"', sampler->out);
}

/*
 * The `trace` label tells apart the traces of one process, which has one for each copy of Weft in
 * it. Prometheus keeps the label `job` for itself.
 */
static void begin_sample(const struct sampler *sampler)
{
	const struct weft_trace_header *header = &sampler->trace->pages->header;
	int rank = trace_rank_of(sampler->trace);

	fprintf(sampler->out, "%s{pid=\"%d\",trace=\"%08x\"", metrics[sampler->metric].name,
		header->pid, (uint32_t)header->started_at);
	print_label(sampler, "host", header->host);
	print_label(sampler, "program", header->program);
	if (*header->job)
		print_label(sampler, "job_id", header->job);
	if (rank >= 0)
		fprintf(sampler->out, ",rank=\"%d\"", rank);
}

static void end_count(const struct sampler *sampler, uint64_t count)
{
	fprintf(sampler->out, "} %llu\n", (unsigned long long)count);
}

static void end_seconds(const struct sampler *sampler, double seconds)
{
	fprintf(sampler->out, "} %.3f\n", seconds);
}

static void begin_conn(const struct sampler *sampler, const struct weft_trace_conn *conn)
{
	begin_sample(sampler);
	fprintf(sampler->out, ",connection=\"%llu\",peer_pid=\"%d\"",
		(unsigned long long)conn->serial, conn->peer_pid);
	print_label(sampler, "peer_host", conn->peer_host);
	print_label(sampler, "direction", conn->sender ? "send" : "receive");
	if (conn->one_sided)
		print_label(sampler, "one_sided", "true");
}

static void print_former_lanes(const struct sampler *sampler, const struct weft_trace_conn *conn)
{
	for (int i = 0; i < WEFT_TRACE_FORMER; i++) {
		const struct weft_trace_former *former = &conn->former[i];
		const struct weft_trace_link *link = trace_find_link(sampler->trace, former->link);

		if (!link)
			continue;
		begin_conn(sampler, conn);
		print_label(sampler, "transport", link->name.transport);
		print_label(sampler, "rail", link->name.rail);
		fprintf(sampler->out, ",lane=\"former%d\"", i);
		end_count(sampler,
			  sampler->metric == LANE_RETRIES ? former->retries : former->failovers);
	}
}

static void print_lanes(const struct sampler *sampler, const struct weft_trace_conn *conn)
{
	for (int i = 0; i < WEFT_TRACE_LANES; i++) {
		const struct weft_trace_lane *lane = &conn->lanes[i];
		const uint64_t values[] = { lane->bytes, lane->retries, lane->failovers,
					    lane->up ? 1 : 0 };

		if (!trace_is_used(lane))
			continue;
		begin_conn(sampler, conn);
		print_label(sampler, "transport", lane->transport);
		print_label(sampler, "rail", lane->rail);
		fprintf(sampler->out, ",lane=\"%d\"", i);
		end_count(sampler, values[sampler->metric]);
	}
	if (sampler->metric == LANE_RETRIES || sampler->metric == LANE_FAILOVERS)
		print_former_lanes(sampler, conn);
}

static void print_conn(const struct sampler *sampler, const struct weft_trace_conn *conn)
{
	const struct weft_trace_open *oldest = trace_oldest(conn);

	if (sampler->metric == WAIT && !oldest)
		return;
	begin_conn(sampler, conn);
	if (sampler->metric == STATE) {
		print_label(sampler, "state", trace_state_of(conn));
		end_count(sampler, 1);
	} else if (sampler->metric == WAIT) {
		print_label(sampler, "awaits", trace_awaited[oldest->awaits]);
		end_seconds(sampler, oldest->waited_ms / 1e3);
	} else if (sampler->metric == WAITED) {
		print_label(sampler, "cause", "wire");
		end_seconds(sampler, trace_seconds(&conn->wire_ns));
		begin_conn(sampler, conn);
		print_label(sampler, "cause", "call");
		end_seconds(sampler, trace_seconds(&conn->call_ns));
	} else {
		end_count(sampler,
			  sampler->metric == BYTES ? trace_totals_of(conn).bytes : conn->finished);
	}
}

static void print_conns(const struct sampler *sampler)
{
	const union weft_trace_page *page;

	TRACE_EACH_PAGE(page, sampler->trace, WEFT_TRACE_CONN) {
		if (!trace_is_open(sampler->trace, &page->conn))
			continue;
		if (sampler->metric <= LANE_UP)
			print_lanes(sampler, &page->conn);
		else
			print_conn(sampler, &page->conn);
	}
}

static void print_link(const struct sampler *sampler, const struct weft_trace_link *link)
{
	const uint64_t counts[] = { link->bytes.total, 0, link->packets.total, link->lost.total,
				    link->corruptions.total };

	begin_sample(sampler);
	print_label(sampler, "direction", link->name.sender ? "send" : "receive");
	print_label(sampler, "transport", link->name.transport);
	print_label(sampler, "rail", link->name.rail);
	print_label(sampler, "peer_host", link->name.peer_host);
	print_label(sampler, "peer_rail", link->name.peer_rail);
	if (sampler->metric == LINK_WAITED)
		end_seconds(sampler, trace_seconds(&link->wire_ns));
	else if (sampler->metric == LINK_DOWN)
		end_count(sampler, trace_find_loser(sampler->trace, link) != NULL);
	else if (sampler->metric == LINK_SMALL)
		end_count(sampler, trace_has_small_packets(sampler->trace, link));
	else
		end_count(sampler, counts[sampler->metric - LINK_BYTES]);
}

static void print_links(const struct sampler *sampler)
{
	bool needs_packets = sampler->metric == LINK_PACKETS || sampler->metric == LINK_LOST;
	const struct weft_trace_link *link;
	const union weft_trace_page *page;

	TRACE_EACH_LINK(link, page, sampler->trace)
		if ((link->packets.total || !needs_packets) &&
		    (link->name.sender || sampler->metric < LINK_DOWN))
			print_link(sampler, link);
}

static void print_comms(const struct sampler *sampler)
{
	const union weft_trace_page *page;

	TRACE_EACH_PAGE(page, sampler->trace, WEFT_TRACE_COMM) {
		const struct weft_trace_comm *comm = &page->comm;
		int awaited = comm->awaited;

		if (!comm->id || comm->entry.closed ||
		    (sampler->metric == COMM_WAIT && awaited < 0))
			continue;
		begin_sample(sampler);
		fprintf(sampler->out,
			",communicator=\"%08x\",communicator_rank=\"%d\",ranks=\"%d\"", comm->id,
			comm->rank, comm->ranks);
		if (sampler->metric == COLLECTIVES) {
			end_count(sampler, comm->collectives);
		} else if (sampler->metric == COMM_FAILED) {
			end_count(sampler, comm->entry.failed || comm->aborted);
		} else {
			fprintf(sampler->out, ",awaited_rank=\"%d\"", awaited);
			print_label(sampler, "phase", comm->in_setup ? "setup" : "call");
			end_seconds(sampler, comm->waited_ms / 1e3);
		}
	}
}

static void print_labelled(const struct sampler *sampler, const char *name, const char *value,
			   uint64_t count)
{
	begin_sample(sampler);
	print_label(sampler, name, value);
	end_count(sampler, count);
}

static void print_process(const struct sampler *sampler)
{
	const struct weft_trace_header *header = &sampler->trace->pages->header;
	enum prometheus_metric metric = sampler->metric;

	if (metric == INFO) {
		begin_sample(sampler);
		print_label(sampler, "release", header->release);
		fprintf(sampler->out, ",uid=\"%u\"", header->uid);
		end_count(sampler, 1);
	} else if (metric == STOPPED) {
		begin_sample(sampler);
		end_count(sampler, sampler->trace->condition == WEFT_STOPPED);
	}
	for (int i = 0; metric == PROCESS_WAITED && i < WEFT_WAIT_KINDS; i++) {
		if (!header->waited[i].total)
			continue;
		begin_sample(sampler);
		print_label(sampler, "kind", trace_wait_kinds[i]);
		end_seconds(sampler, trace_seconds(&header->waited[i]));
	}
	for (int i = 0; metric == STRANGERS && i < WEFT_STRANGERS; i++)
		print_labelled(sampler, "kind", trace_strangers[i], header->strangers[i]);
	for (int i = 0;
	     metric == FRAMES && header->frames[WEFT_FRAME_SENT] && i < WEFT_FRAME_COUNTS; i++)
		print_labelled(sampler, "kind", trace_frames[i], header->frames[i]);
	for (int i = 0;
	     metric == CORRUPTIONS && i < WEFT_TRACE_RAILS && header->corruptions[i].count; i++)
		print_labelled(sampler, "rail", header->corruptions[i].rail,
			       header->corruptions[i].count);
}

static void print_samples(const struct sampler *sampler)
{
	if (sampler->metric < LINK_BYTES)
		print_conns(sampler);
	else if (sampler->metric < COLLECTIVES)
		print_links(sampler);
	else if (sampler->metric < INFO)
		print_comms(sampler);
	else
		print_process(sampler);
}

void trace_print_metrics(const struct traces *traces, FILE *out)
{
	const struct trace *trace;

	for (enum prometheus_metric metric = 0; metric < METRICS; metric++) {
		fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", metrics[metric].name,
			metrics[metric].help, metrics[metric].name, metrics[metric].type);
		TRACE_EACH(trace, traces)
			if (trace->condition != WEFT_DEAD)
				print_samples(&(struct sampler){ out, metric, trace });
	}
}
