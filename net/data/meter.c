#include "net/data/meter.h"

/* All of a process's connections on a device add to one count, to see how busy the device is. */
static _Atomic uint64_t *device_bytes(const struct weft_conn *conn)
{
	return &conn->device->rails[0]->metered_bytes;
}

/* Fragments arrive more evenly than whole messages do, so they give the better figure. */
static uint64_t delivered_bytes(const struct weft_conn *conn)
{
	uint64_t bytes = conn->tx->meter.posted_bytes;
	const struct weft_lane *lane;

	WEFT_FOR_EACH_LANE(lane, conn, WEFT_ALL_LANES)
		bytes -= lane->outstanding;
	return bytes;
}

void weft_meter_on_start(struct weft_conn *conn, struct weft_send *send)
{
	struct weft_meter *meter = &conn->tx->meter;

	if (!meter->period)
		return;
	if (!meter->open_bytes) {
		meter->since = weft_now();
		meter->device_bytes_then = atomic_load(device_bytes(conn));
	}
	meter->open_bytes += send->size;
	send->metered = true;
}

static void take_reading(struct weft_conn *conn)
{
	struct weft_meter *meter = &conn->tx->meter;
	uint64_t delivered = delivered_bytes(conn);
	double ns = (double)meter->sums.ns;

	meter->reading = (struct weft_reading){
		.rate = (double)(int64_t)(delivered - meter->delivered_then) / ns,
		.device_rate = (double)meter->sums.device_bytes / ns,
		.open_bytes = meter->sums.open_byte_ns / ns,
	};
	meter->has_reading = true;
	meter->delivered_then = delivered;
	meter->sums = (struct weft_meter_sums){ 0 };
	weft_conn_kick(conn);
}

/* A later period lasts until a whole backlog has passed, since its start shows the one before. */
WEFT_NOINLINE void weft_meter_on_done(struct weft_conn *conn, struct weft_send *send)
{
	struct weft_meter *meter = &conn->tx->meter;
	struct weft_meter_sums *sums = &meter->sums;
	uint64_t all = atomic_fetch_add(device_bytes(conn), send->size) + send->size;
	uint64_t now = weft_now();

	sums->ns += now - meter->since;
	sums->bytes += send->size;
	sums->open_byte_ns += (double)meter->open_bytes * (double)(now - meter->since);
	sums->device_bytes += all - meter->device_bytes_then;
	meter->since = now;
	meter->device_bytes_then = all;
	meter->open_bytes -= send->size;
	send->metered = false;
	if (sums->ns >= meter->period &&
	    (sums->bytes > meter->open_bytes || !meter->delivered_then))
		take_reading(conn);
}
