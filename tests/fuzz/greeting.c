/* Handles and greetings: what anyone who reaches a door can send. */
#include <string.h>

#include "net/wire.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct weft_greeting greeting;
	struct weft_handle handle;
	size_t len = 0;
	int missing;

	if (size >= WEFT_HANDLE_BYTES && !weft_handle_parse(&handle, data))
		require(handle.doors.count && handle.doors.count <= WEFT_COUNT(handle.doors.at));
	while ((missing = weft_greeting_check(&greeting, len)) > 0 && len < size) {
		size_t step =
			WEFT_MIN(WEFT_MIN((size_t)missing, size - len), 1 + (size_t)data[len]);

		require(len + (size_t)missing <= sizeof(greeting));
		memcpy((char *)&greeting + len, data + len, step);
		len += step;
	}
	if (!missing)
		require(strlen(greeting.host) < sizeof(greeting.host) &&
			!strchr(greeting.host, '\n') &&
			strlen(greeting.device) < sizeof(greeting.device) &&
			greeting.lane < WEFT_MAX_LANES && greeting.offer_count < WEFT_MAX_LANES);
	return 0;
}
