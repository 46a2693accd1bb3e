/* What the guest's tests share. They run one at a time, and put the network back as it was. */
#ifndef WEFT_TESTS_GUEST_H
#define WEFT_TESTS_GUEST_H

#include <stdlib.h>

#include "base/text.h"
#include "tests/support/traffic.h"

static inline uint64_t bytes_sent_by(const char *port)
{
	char text[32];

	MUST(weft_text_read(text, sizeof(text), "/sys/class/net/%s/statistics/tx_bytes", port));
	return strtoull(text, NULL, 10);
}

#endif
