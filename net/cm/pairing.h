/*
 * Which of the sender's ports to try with which of the receiver's. Addresses only order the tries,
 * and prove nothing. Ports are given by their indices in each end's device.
 */
#ifndef WEFT_NET_CM_PAIRING_H
#define WEFT_NET_CM_PAIRING_H

#include "net/conn/conn.h"

/*
 * Whether the ends share a one-sided transport, and any two of their ports could reach each other.
 */
bool weft_pairing_is_possible(const struct weft_conn *conn);

/* Sender: give each primary lane that is wanted its two ports. Returns the set of those lanes. */
uint64_t weft_pairing_assign_primaries(struct weft_conn *conn);

/* For a primary lane that has never worked: the peer's next port that is as likely, or its own. */
unsigned weft_pairing_next_peer_rail(const struct weft_lane *lane);

/* Count the peer's ports that are as likely as a primary lane's, that one included. */
unsigned weft_pairing_count_peer_rails(const struct weft_lane *lane);

/* Count the pairs of addresses that the lane's two ports have. It is at least 1. */
unsigned weft_pairing_count_address_pairs(const struct weft_lane *lane);

/*
 * Find the best pair of ports for the backup lane, other than those of the lanes `primaries`. For
 * each of our ports, `tried` has a bit for each of the peer's to leave out. False if none is left.
 */
bool weft_pairing_best_backup(const struct weft_conn *conn, uint64_t primaries,
			      const uint32_t *tried, unsigned *rail, unsigned *peer_rail);

#endif
