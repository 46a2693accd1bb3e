/*
 * Notices are the few warnings that an operator must see. Unless NCCL_DEBUG is set, NCCL drops
 * every line that a plugin logs, so notices can be printed to standard error as well. The functions
 * are thread-safe.
 */
#ifndef WEFT_BASE_NOTICE_H
#define WEFT_BASE_NOTICE_H

#include "base/log.h"

/* Each kind has its own rate limit, so that a flood of one kind does not hide another. */
enum weft_notice {
	WEFT_LOG_ONLY,
	WEFT_NOTICE_UNUSED, /* RDMA, DPDK, CollNet or Weft itself is not used on this host */
	WEFT_NOTICE_TCP,    /* a connection has dropped to TCP */
	WEFT_NOTICE_FAILOVER,
	WEFT_NOTICE_NO_PATH,
	WEFT_NOTICE_CORRUPTION,
	WEFT_NOTICE_STAGING, /* a copy of GPU memory is held up */
	WEFT_NOTICE_RMA,  /* a one-sided operation has failed, or waits; NCCL may drop its error */
	WEFT_NOTICE_EXIT, /* the process waits at its exit, to deliver its last messages */
	WEFT_NOTICES,
};

#define WEFT_CORRUPTION_ADVICE "Check the NICs, cables and switches on the way"

/* From now on print notices as well as logging them, because the logger is going to drop them. */
void weft_notices_print(void);

/* Log a warning. Print it too, if weft_notices_print() was called and the rate limit allows. */
WEFT_COLD WEFT_PRINTF(2, 3) void weft_notice(enum weft_notice kind, const char *fmt, ...);

#endif
