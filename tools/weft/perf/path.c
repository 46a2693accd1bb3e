/*
 * The path that carried a trial. Each end reads its lanes' counts before the trial and after it,
 * and the difference is what each of its rails carried.
 */
#include <net/if.h>
#include <string.h>

#include "base/text.h"
#include "net/rma.h"
#include "tools/weft/perf/perf.h"

static int get_routes(const struct perf_link *link, bool one_sided, enum perf_way way,
		      struct weft_route_bytes routes[WEFT_MAX_TRAFFIC])
{
	if (one_sided)
		return weft_rma_get_routes(link->group, link->client, way == PERF_SENT, routes);
	return weft_conn_get_routes(way == PERF_SENT ? link->send_comm : link->recv_comm, routes);
}

void perf_counts_read(const struct perf_link *link, const struct perf_trial *trial,
		      struct perf_counts *counts)
{
	*counts = (struct perf_counts){ 0 };
	for (int way = 0; link->is_weft && way < PERF_WAYS; way++)
		counts->count[way] =
			get_routes(link, trial->test >= PERF_PUT, way, counts->routes[way]);
}

/* Take the bytes of `old` off the routes of its rail, or only off those by the same interface. */
static void deduct(struct weft_route_bytes *old, struct weft_route_bytes *routes, int count,
		   bool any_interface)
{
	for (struct weft_route_bytes *route = routes; route < routes + count; route++) {
		uint64_t bytes = WEFT_MIN(old->bytes, route->bytes);

		if (route->rail == old->rail && (any_interface || route->ifindex == old->ifindex)) {
			route->bytes -= bytes;
			old->bytes -= bytes;
		}
	}
}

/* Indices are compared, and not names, because an alias such as eth0:1 is on eth0. */
static struct perf_rail describe(const struct weft_device *device,
				 const struct weft_route_bytes *route)
{
	struct perf_rail rail = { 0 };
	char interface[IF_NAMESIZE];

	weft_text_copy(rail.transport, sizeof(rail.transport), route->rail->transport->name);
	weft_text_copy(rail.name, sizeof(rail.name), route->rail->name);
	if (route->ifindex && route->ifindex != if_nametoindex(rail.name) &&
	    if_indextoname(route->ifindex, interface))
		weft_text_copy(rail.name, sizeof(rail.name), interface);
	for (int i = 0; i < device->rail_count; i++)
		rail.of_device |= device->rails[i]->transport == route->rail->transport &&
				  !strcmp(device->rails[i]->name, rail.name);
	return rail;
}

static struct perf_rail *find_or_add(struct perf_path *path, const struct perf_rail *rail)
{
	struct perf_rail *last = &path->rails[PERF_MAX_RAILS - 1];

	for (struct perf_rail *known = path->rails; known < path->rails + path->count; known++)
		if (!strcmp(known->transport, rail->transport) && !strcmp(known->name, rail->name))
			return known;
	if (path->count < PERF_MAX_RAILS) {
		path->rails[path->count] = *rail;
		return &path->rails[path->count++];
	}
	weft_text_copy(last->name, sizeof(last->name), "others");
	last->of_device = false;
	return last;
}

void perf_path_find(const struct perf_link *link, const struct perf_trial *trial,
		    struct perf_counts *before, struct perf_path *path)
{
	struct perf_counts after;

	*path = (struct perf_path){ 0 };
	perf_counts_read(link, trial, &after);
	for (int way = 0; way < PERF_WAYS; way++) {
		struct weft_route_bytes *routes = after.routes[way];

		/* The second pass is for a socket that has since closed, or been rerouted. */
		for (int pass = 0; pass < 2; pass++)
			for (int i = 0; i < before->count[way]; i++)
				deduct(&before->routes[way][i], routes, after.count[way], pass > 0);
		for (int i = 0; i < after.count[way]; i++) {
			struct perf_rail rail;

			if (!routes[i].bytes)
				continue;
			rail = describe(weft_conn_device(link->send_comm), &routes[i]);
			find_or_add(path, &rail)->bytes[way] += routes[i].bytes;
		}
	}
}

void perf_path_sanitize(struct perf_path *path)
{
	path->count = WEFT_MIN(path->count, PERF_MAX_RAILS);
	for (uint64_t i = 0; i < path->count; i++) {
		weft_text_sanitize(path->rails[i].transport, sizeof(path->rails[i].transport));
		weft_text_sanitize(path->rails[i].name, sizeof(path->rails[i].name));
	}
}

const struct perf_rail *perf_path_detour(const struct perf_path *path)
{
	for (uint64_t i = 0; i < path->count; i++)
		if (!path->rails[i].of_device)
			return &path->rails[i];
	return NULL;
}

void perf_path_explain(const struct perf_rail *detour, const struct perf_end *end, const char *host,
		       char *text, size_t size)
{
	weft_text_append(text, size, "at %s the data went by %s%s, not by %s", host,
			 strcmp(detour->transport, end->transport) != 0 ? "TCP on " : "",
			 detour->name, end->device);
}
