/*
 * The few warnings that an operator must see. Unless NCCL_DEBUG is set, NCCL drops every line that
 * a plugin logs, so these can be printed to standard error as well. Both functions are thread-safe.
 */
#ifndef WEFT_BASE_NOTICE_H
#define WEFT_BASE_NOTICE_H

#include "base/log.h"

/* Each kind has its own rate limit, so that a flood of one does not hide another. */
enum weft_notice {
	WEFT_LOG_ONLY,
	WEFT_NOTICE_UNUSED, /* RDMA, DPDK or Weft itself is not used on this host */
	WEFT_NOTICE_TCP,    /* a connection has dropped to TCP */
	WEFT_NOTICE_FAILOVER,
	WEFT_NOTICE_NO_PATH,
	WEFT_NOTICES,
};

/* Print later notices too, because the logger is going to drop them. */
void weft_notices_print(void);

/* Log a warning, and print it if that is asked for and its rate allows. */
WEFT_COLD WEFT_PRINTF(2, 3) void weft_notice(enum weft_notice kind, const char *fmt, ...);

#endif
