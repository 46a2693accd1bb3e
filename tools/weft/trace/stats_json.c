/* The counters as JSON. */
#include "tools/weft/trace/trace.h"

static void add_counts(json_object *item, struct trace_totals now, uint64_t before, double seconds)
{
	cli_json_int(item, "bytes", (int64_t)now.bytes);
	cli_json_real(item, "bytes_per_s", trace_rate(before, now.bytes, seconds));
	cli_json_int(item, "retries", (int64_t)now.retries);
	cli_json_int(item, "failovers", (int64_t)now.failovers);
}

static void add_oldest(json_object *item, const struct weft_trace_open *oldest)
{
	if (!oldest) {
		cli_json_text(item, "oldest", NULL);
		return;
	}
	item = cli_json_object(item, "oldest");
	cli_json_text(item, "awaits", trace_awaited[oldest->awaits]);
	cli_json_real(item, "seconds", oldest->waited_ms / 1e3);
	cli_json_int(item, "bytes", (int64_t)oldest->request.bytes);
	cli_json_int(item, "tag", oldest->request.tag);
}

static void add_former_rails(json_object *list, const struct trace *trace,
			     const struct weft_trace_conn *conn)
{
	for (int i = 0; i < WEFT_TRACE_FORMER; i++) {
		const struct weft_trace_link *link = trace_find_link(trace, conn->former[i].link);
		json_object *item = link ? cli_json_append(list) : NULL;

		if (!item)
			continue;
		cli_json_text(item, "transport", link->name.transport);
		cli_json_text(item, "rail", link->name.rail);
		cli_json_int(item, "retries", conn->former[i].retries);
		cli_json_int(item, "failovers", conn->former[i].failovers);
	}
}

static void add_conn(json_object *item, const struct trace *trace,
		     const struct weft_trace_conn *conn, const struct weft_trace_conn *before,
		     double seconds)
{
	json_object *lanes;

	cli_json_int(item, "id", (int64_t)conn->serial);
	cli_json_text(item, "direction", conn->sender ? "send" : "receive");
	cli_json_bool(item, "one_sided", conn->one_sided);
	cli_json_text(item, "device", conn->device);
	cli_json_text(item, "peer_host", conn->peer_host);
	cli_json_int(item, "peer_pid", conn->peer_pid);
	cli_json_text(item, "peer_device", conn->peer_device);
	cli_json_text(item, "state", trace_state_of(conn));
	cli_json_text(item, "why", *conn->entry.why ? conn->entry.why : NULL);
	cli_json_int(item, "requests", conn->finished);
	add_counts(item, trace_totals_of(conn), trace_totals_of(before).bytes, seconds);
	add_oldest(item, trace_oldest(conn));
	cli_json_real(item, "waited_for_wire_s", trace_seconds(&conn->wire_ns));
	cli_json_real(item, "waited_for_call_s", trace_seconds(&conn->call_ns));
	add_former_rails(cli_json_array(item, "former_rails"), trace, conn);
	lanes = cli_json_array(item, "lanes");
	for (int i = 0; i < WEFT_TRACE_LANES; i++) {
		const struct weft_trace_lane *lane = &conn->lanes[i];

		if (!trace_is_used(lane))
			continue;
		item = cli_json_append(lanes);
		cli_json_int(item, "lane", i);
		cli_json_text(item, "transport", lane->transport);
		cli_json_text(item, "rail", lane->rail);
		cli_json_bool(item, "up", lane->up);
		add_counts(item,
			   (struct trace_totals){ lane->bytes, lane->retries, lane->failovers },
			   before->lanes[i].bytes, seconds);
	}
}

static void add_link(json_object *item, const struct trace *trace,
		     const struct weft_trace_link *link)
{
	cli_json_text(item, "direction", link->name.sender ? "send" : "receive");
	cli_json_text(item, "transport", link->name.transport);
	cli_json_text(item, "rail", link->name.rail);
	cli_json_text(item, "peer_host", link->name.peer_host);
	cli_json_text(item, "peer_rail", link->name.peer_rail);
	cli_json_int(item, "bytes", (int64_t)link->bytes.total);
	cli_json_real(item, "waited_s", trace_seconds(&link->wire_ns));
	cli_json_int(item, "packets", (int64_t)link->packets.total);
	cli_json_int(item, "lost_packets", (int64_t)link->lost.total);
	cli_json_int(item, "corruptions", (int64_t)link->corruptions.total);
	cli_json_bool(item, "down", trace_find_loser(trace, link) != NULL);
	cli_json_bool(item, "small_packets", trace_has_small_packets(trace, link));
}

static void add_comm(json_object *item, const struct weft_trace_comm *comm)
{
	json_object *peers;
	char id[16];

	snprintf(id, sizeof(id), "%08x", comm->id);
	cli_json_text(item, "id", id);
	cli_json_int(item, "rank", comm->rank);
	cli_json_int(item, "ranks", comm->ranks);
	cli_json_int(item, "collectives", (int64_t)comm->collectives);
	cli_json_real(item, "waited_s", trace_seconds(&comm->wait_ns));
	peers = cli_json_array(item, "waited_for");
	for (int i = 0; i < WEFT_TRACE_PEERS; i++) {
		if (!comm->peers[i].waited_ms)
			continue;
		item = cli_json_append(peers);
		cli_json_int(item, "rank", comm->peers[i].rank);
		cli_json_real(item, "seconds", comm->peers[i].waited_ms / 1e3);
	}
}

static void add_process(json_object *item, const struct trace *trace, const struct traces *earlier)
{
	const struct weft_trace_header *header = &trace->pages->header;
	const union weft_trace_page *page;
	int rank = trace_rank_of(trace);
	const struct weft_trace_link *link;
	json_object *list;

	cli_json_text(item, "host", header->host);
	cli_json_int(item, "pid", header->pid);
	cli_json_text(item, "program", header->program);
	json_object_object_add(item, "rank", rank < 0 ? NULL : json_object_new_int(rank));
	cli_json_text(item, "condition", trace_conditions[trace->condition]);
	cli_json_text(item, "job", header->job);
	cli_json_text(item, "release", header->release);
	cli_json_int(item, "uid", header->uid);
	list = cli_json_object(item, "waited_s");
	for (int i = 0; i < WEFT_WAIT_KINDS; i++)
		cli_json_real(list, trace_wait_kinds[i], trace_seconds(&header->waited[i]));
	list = cli_json_array(item, "communicators");
	TRACE_EACH_PAGE(page, trace, WEFT_TRACE_COMM)
		if (page->comm.id && !page->entry.closed)
			add_comm(cli_json_append(list), &page->comm);
	list = cli_json_array(item, "links");
	TRACE_EACH_LINK(link, page, trace)
		add_link(cli_json_append(list), trace, link);
	list = cli_json_object(item, "strangers");
	for (int i = 0; i < WEFT_STRANGERS; i++)
		cli_json_int(list, trace_strangers[i], (int64_t)header->strangers[i]);
	list = cli_json_object(item, "frames");
	for (int i = 0; i < WEFT_FRAME_COUNTS; i++)
		cli_json_int(list, trace_frames[i], (int64_t)header->frames[i]);
	list = cli_json_object(item, "corruptions");
	for (int i = 0; i < WEFT_TRACE_RAILS && header->corruptions[i].count; i++)
		cli_json_int(list, header->corruptions[i].rail,
			     (int64_t)header->corruptions[i].count);
	list = cli_json_array(item, "connections");
	TRACE_EACH_PAGE(page, trace, WEFT_TRACE_CONN) {
		double seconds;
		const struct weft_trace_conn *before =
			traces_find(earlier, trace, &page->conn, &seconds);

		if (trace_is_open(trace, &page->conn))
			add_conn(cli_json_append(list), trace, &page->conn, before, seconds);
	}
}

void trace_print_json(const struct traces *traces, const struct traces *earlier, FILE *out)
{
	json_object *document = cli_json_document("weft-stats", 1);
	json_object *list = cli_json_array(document, "processes");
	const struct trace *trace;

	TRACE_EACH(trace, traces)
		if (trace->condition != WEFT_DEAD)
			add_process(cli_json_append(list), trace, earlier);
	cli_json_write(document, out);
}
