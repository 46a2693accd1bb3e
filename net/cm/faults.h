/* Writing to the trace in what ways a sender's path is worse than it should be. */
#ifndef WEFT_NET_CM_FAULTS_H
#define WEFT_NET_CM_FAULTS_H

#include "net/conn/conn.h"

/* One step of a sender's round. */
void weft_faults_trace(struct weft_conn *conn);

#endif
