/*
 * Making a placing lane. The sender opens its end and OFFERs it on the home lane; the receiver
 * opens and connects its own, and OFFERs that back; the sender connects, which tries the path.
 * An end that fails fences the lane like any other.
 */
#include <stdio.h>
#include <string.h>

#include "net/conn.h"

#define LONGEST_TRY 16 /* stall times; a connection manager may otherwise go on for minutes */

static void begin(struct weft_path *path, unsigned rail, unsigned key, uint32_t epoch)
{
	bool spare = weft_path_number(path) == WEFT_BACKUP_LANE;

	path->state = WEFT_MAKING;
	path->epoch = epoch;
	path->rail = (uint8_t)rail;
	path->key = spare ? 0 : (uint8_t)key;
	path->rail_bit = (uint16_t)(1u << (spare ? WEFT_MAX_RAILS : key));
	path->tell_on = 0;
	path->has_peer_end = path->told_own_end = false;
	path->record.since = weft_now();
	weft_conn_stir(path->conn);
}

static void name(struct weft_path *path, const char *peer_port)
{
	const struct weft_rail *rail = path->conn->device->rails[path->rail];

	snprintf(path->name, sizeof(path->name), "%s from %s to %s", rail->transport->title,
		 rail->name, peer_port);
}

void weft_offer_start(struct weft_path *path, unsigned rail, unsigned peer_rail, uint64_t now)
{
	const struct weft_rail *port = path->conn->device->rails[rail];

	path->rail = (uint8_t)rail;
	path->peer_rail = (uint8_t)peer_rail;
	name(path, path->conn->mending.peer.ports[peer_rail].name);
	path->record.blocked = port->down;
	if (!port->down) {
		begin(path, rail, peer_rail, weft_epoch_next());
		return;
	}
	weft_path_fail(path, "%s is down. Check its cable and switch port", port->name);
	weft_mend_at(path->conn, now);
}

static int heard_by_receiver(struct weft_path *path, const struct weft_ctrl_msg *note)
{
	const struct weft_device *device = path->conn->device;
	int rails = weft_path_number(path) == WEFT_BACKUP_LANE ? device->usable_rails
							       : device->rail_count;

	/* The sender has had the tally of the last epoch before it offers another. */
	if (path->state != WEFT_IDLE || note->rail >= (uint32_t)rails)
		return -EPROTO;
	begin(path, note->rail, note->rail, note->epoch);
	name(path, "the peer");
	*path->why = '\0';
	return 0;
}

int weft_offer_heard(struct weft_conn *conn, const struct weft_ctrl_msg *note)
{
	struct weft_path *path = &conn->paths[note->lane % WEFT_MAX_LANES];

	if (!conn->rdma || note->lane == WEFT_CTRL_LANE || note->lane > WEFT_BACKUP_LANE ||
	    conn->mending.enclosed_len < sizeof(path->peer_end))
		return -EPROTO;
	if (conn->fault.err)
		return 0;
	/* An offer is stale if its fence has overtaken it on another lane. */
	if (conn->sender
		    ? path->state != WEFT_MAKING || note->epoch != path->epoch || path->has_peer_end
		    : path->epoch && (int32_t)(note->epoch - path->epoch) <= 0)
		return 0;
	if (!conn->sender && heard_by_receiver(path, note))
		return -EPROTO;
	memcpy(&path->peer_end, conn->mending.enclosed, sizeof(path->peer_end));
	path->has_peer_end = true;
	path->record.since = weft_now();
	weft_conn_stir(conn);
	return 0;
}

/* An adapter takes milliseconds over this, while the owner may have data moving on other lanes. */
static bool open_end(struct weft_path *path)
{
	struct weft_conn *conn = path->conn;
	struct weft_rail *rail = conn->device->rails[path->rail];
	struct weft_ep_args args = weft_path_args(path);
	uint32_t epoch = path->epoch;
	char why[WEFT_WHY_BYTES];
	struct weft_ep *lane = NULL;

	snprintf(why, sizeof(why), "%s is down. Check its cable and switch port", rail->name);
	weft_conn_unlock(conn);
	if (!rail->down)
		rail->transport->rail_ops->create_ep(rail, &args, &lane, why);
	weft_conn_lock(conn);
	if (path->state != WEFT_MAKING || path->epoch != epoch) {
		if (lane) {
			lane->ops->fence(lane);
			lane->ops->close(lane);
		}
		return false;
	}
	path->outages = rail->outages;
	if (!lane)
		weft_path_fail(path, "%s", why);
	else if (weft_path_adopt(path, lane) || (!conn->sender && weft_flusher_add(path)))
		weft_path_failed(path);
	return path->state == WEFT_MAKING;
}

static void tell_own_end(struct weft_path *path)
{
	struct weft_ctrl_msg note = { .kind = WEFT_CTRL_EP_ADDR };
	struct weft_ep_addr own = { 0 };

	note.lane = weft_path_number(path);
	note.epoch = path->epoch;
	note.rail = path->peer_rail;
	if (!path->told_own_end && path->lane->ops->get_address(path->lane, &own))
		path->told_own_end = !weft_note_enclose(path->conn, &note, &own, sizeof(own));
}

/*
 * The best addresses may have failed only because the link was down, or ARP was lost, for that
 * moment. Others may lead over a network that is not meant for RDMA, such as a VLAN's untagged
 * parent. So once those have shown that the link works, the best get a second try before the lane
 * settles.
 */
static bool goes_back_to_best_addresses(struct weft_path *path)
{
	struct weft_record *record = &path->record;

	if (!path->address_pair || record->proven || record->rechecked ||
	    weft_path_number(path) == WEFT_BACKUP_LANE)
		return false;
	record->rechecked = true;
	record->misses = 0;
	path->mtu = 0;
	weft_path_leave(path);
	return true;
}

/* A lane that comes straight back after a stall was most likely only slow. */
static void made(struct weft_path *path, uint64_t now)
{
	struct weft_record *record = &path->record;

	if (goes_back_to_best_addresses(path))
		return;
	if (record->stalled && !record->misses && record->patience < 4 &&
	    now < record->since + weft_conn_stall_ns(path->conn) / 4 &&
	    weft_path_number(path) != WEFT_BACKUP_LANE)
		record->patience++;
	if (path->mtu != record->working_mtu)
		record->working_mtu = 0;
	path->mtu = 0;
	weft_path_bring_up(path);
}

/* The MTU is lowered once two tries agree. Those follow at once, and count against nothing. */
static void not_made(struct weft_path *path)
{
	uint32_t passed = path->lane->working_mtu;

	if (!passed) {
		weft_path_fail(path, "%s", path->lane->why);
		return;
	}
	path->mtu = passed == path->record.working_mtu ? passed : UINT32_MAX;
	path->record.working_mtu = passed;
	if (path->mtu == passed)
		weft_report_failure(path, path->lane->why);
	weft_path_leave(path);
}

void weft_offer_step(struct weft_path *path, uint64_t now)
{
	struct weft_conn *conn = path->conn;
	int err = -EAGAIN;

	if (path->state != WEFT_MAKING || (!path->lane && !open_end(path)))
		return;
	if (path->has_peer_end)
		err = path->lane->ops->connect(path->lane, &path->peer_end);
	if (err && err != -EAGAIN) {
		not_made(path);
		return;
	}
	tell_own_end(path);
	if (!err && path->told_own_end)
		made(path, now);
	else if (conn->sender && path->has_peer_end &&
		 now > path->record.since + LONGEST_TRY * weft_conn_stall_ns(conn))
		weft_path_fail(path, "connecting it took too long; see whether ping crosses it");
	else
		weft_mend_poll(conn, path->record.since, now);
}
