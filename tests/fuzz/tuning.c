/*
 * Fuzzes tuning tables. A table that is read, written and read again must be unchanged, and a
 * refusal must name its line.
 */
#include <string.h>

#include "plugin-api/tuner/table.h"
#include "tests/fuzz/fuzz.h"

/*
 * The fuzzer would be slow to find these words, so an input byte from 0x80 to 0xdf stands for one.
 */
static const char *const words[] = {
	"weft-tuning 1\n",
	"cpu AllReduce ",
	"nccl Reduce ",
	"* ",
	"8 ",
	"64K ",
	"Ring ",
	"PAT ",
	"LL128 ",
	"\ngpu Broadcast 1 2 3G Tree LL 4",
};

/* Returns the table as it is written, or NULL if it is refused. */
static char *rewrite(char *text, size_t len)
{
	FILE *in = fmemopen(text, len, "r"), *out;
	struct weft_tuning table;
	char why[320], *written = NULL;

	if (weft_tuning_read(&table, in, why, sizeof(why))) {
		out = open_memstream(&written, &len);
		weft_tuning_write(&table, out);
		fclose(out);
	} else {
		require(!table.rows && !strncmp(why, "line ", 5) && !strchr(why, '\n'));
	}
	fclose(in);
	free(table.rows);
	return written;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text, *once, *twice;
	size_t len;
	FILE *out = open_memstream(&text, &len);

	for (size_t i = 0; i < size; i++) {
		if (data[i] >= 0x80 && data[i] < 0xe0)
			fputs(words[data[i] % WEFT_ARRAY_SIZE(words)], out);
		else
			fputc(data[i], out);
	}
	fclose(out);
	once = rewrite(text, len);
	twice = once ? rewrite(once, strlen(once)) : NULL;
	require(!once || (twice && !strcmp(once, twice)));
	free(twice);
	free(once);
	free(text);
	return 0;
}
