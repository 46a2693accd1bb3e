/*
 * A sender's measure of its own speed, for multipath. Only large messages are measured, and only
 * the time counts in which one is open. Each period of that time gives the service thread a
 * reading.
 */
#ifndef WEFT_NET_DATA_METER_H
#define WEFT_NET_DATA_METER_H

#include "net/conn/tx.h"

/* A large send has started. Does nothing unless the meter has a period. */
void weft_meter_on_start(struct weft_conn *conn, struct weft_send *send);
/* A send that is being measured is done. */
void weft_meter_on_done(struct weft_conn *conn, struct weft_send *send);

#endif
