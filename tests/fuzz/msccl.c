/*
 * Fuzzing the MSCCL reader. A schedule that it accepts must still be right when folded into fewer
 * workers.
 */
#include <string.h>

#include "collectives/plans/schedule.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/schedules.h"

/*
 * An input that starts with < is a whole file. Any other input selects a correct schedule, and then
 * edits it. Each edit has two bytes for a position and one for a new character.
 */
static size_t expand(const uint8_t *data, size_t size, char *text, size_t capacity)
{
	size_t len;

	if (size < 2 || *data == '<') {
		len = WEFT_MIN(size, capacity);
		memcpy(text, data, len);
		return len;
	}
	weft_text_copy(text, capacity, scatter_schedule(2 + data[0] % 3, 1 + data[1] % 9));
	len = strlen(text);
	for (size_t i = 2; i + 2 < size; i += 3) {
		char *value = strstr(text + (data[i] << 8 | data[i + 1]) % len, "='");

		if (value)
			value[2] = "0123456789iosr-"[data[i + 2] % 15];
	}
	return len;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static char text[65536];
	FILE *file = fmemopen(text, expand(data, size, text, sizeof(text)), "r");
	struct weft_plan *folded[WEFT_SCHEDULE_RANKS];
	struct weft_schedule schedule;
	char why[400];
	int err = weft_schedule_read(&schedule, file, 0, why, sizeof(why));

	fclose(file);
	if (err) {
		require((!strncmp(why, "line ", 5) || !strncmp(why, "rank ", 5)) &&
			!strchr(why, '\n'));
		return 0;
	}
	for (int rank = 0; rank < schedule.ranks; rank++)
		folded[rank] =
			weft_plan_fold(schedule.plans[rank], 0, 1 + (int)(size + (size_t)rank) % 3);
	require(weft_plans_check(folded, schedule.ranks, schedule.supports[true], WEFT_FIFO_SLOTS,
				 why, sizeof(why)));
	for (int rank = 0; rank < schedule.ranks; rank++)
		weft_plan_free(folded[rank]);
	weft_schedule_free(&schedule);
	return 0;
}
