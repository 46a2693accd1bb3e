/*
 * The text format of tuning tables. Never change version-1.table, since every release must read it.
 */
#include "plugin-api/tuner/table.h"

#include <stdlib.h>

#include "tests/support/pair.h"

#define HEADER "weft-tuning 1\n"
#define ROW "gpu AllGather 2 8 64K Tree LL128 3"

static char why[320];

static bool read_bytes(struct weft_tuning *table, const char *text, size_t len)
{
	FILE *file = fmemopen((void *)text, len, "r");
	bool good = weft_tuning_read(table, file, why, sizeof(why));

	fclose(file);
	MUST(good || (!table->rows && !table->count));
	return good;
}

static void check_row(const struct weft_tuning_row *row, struct weft_tuning_row wanted)
{
	MUST(row->engine == wanted.engine && row->collective == wanted.collective);
	MUST(row->hosts == wanted.hosts && row->ranks == wanted.ranks);
	MUST(row->max_bytes == wanted.max_bytes && row->algorithm == wanted.algorithm);
	MUST(row->protocol == wanted.protocol && row->channels == wanted.channels);
}

static void check_refusal(const char *text, size_t len, const char *reason)
{
	struct weft_tuning table;

	cr_assert_not(read_bytes(&table, text, len), "%s", reason);
	cr_assert(strstr(why, reason), "'%s' lacks '%s'", why, reason);
}

Test(table, version_1_is_read_and_written_back)
{
	char stored[2048] = "", written[2048] = "";
	FILE *in = fopen(TEST_TABLE, "re"), *out = fmemopen(written, sizeof(written), "w");
	struct weft_tuning table;

	MUST(in && out && !weft_tuning_load(&table, TEST_TABLE) && table.count == 12);
	check_row(&table.rows[1], (struct weft_tuning_row){ WEFT_ENGINE_CPU, NCCL_ALL_REDUCE, 1, 4,
							    UINT64_MAX, 2, -1, 0 });
	check_row(&table.rows[2], (struct weft_tuning_row){ WEFT_ENGINE_GPU, NCCL_REDUCE_SCATTER, 0,
							    0, 1000, 4, 1, 8 });
	check_row(&table.rows[7], (struct weft_tuning_row){ WEFT_ENGINE_NCCL, NCCL_ALL_REDUCE, 2,
							    16, 1 << 30, 3, 2, 32 });
	weft_tuning_write(&table, out);
	MUST(fread(stored, 1, sizeof(stored) - 1, in) && !fclose(in) && !fclose(out));
	cr_assert_str_eq(written, stored);
	free(table.rows);
}

Test(table, the_library_numbers_its_algorithms_in_order)
{
	static const char *const names[] = { "Ring",   "Tree",    "Halving",  "Doubling",
					     "Direct", "OneShot", "TwoLevel", "CollNet" };
	struct weft_tuning table;
	char text[128];

	for (int i = 0; i < (int)WEFT_ARRAY_SIZE(names); i++) {
		snprintf(text, sizeof(text), HEADER "cpu AllReduce * * * %s * *", names[i]);
		MUST(read_bytes(&table, text, strlen(text)));
		cr_assert_eq(table.rows->algorithm, i);
		free(table.rows);
	}
}

Test(table, untidy_forms_read_the_same)
{
	static const char *const texts[] = {
		HEADER ROW,
		"\xef\xbb\xbfweft-tuning 1\r\n" ROW "\r\n\r\n",
		"weft-tuning 1\r" ROW "\r",
		"# ours\n\n WEFT-Tuning\t1 # new\n\tGPU  allgather 02 08 64k TREE ll128 3#why \n",
		HEADER "gpu AllGather 2 8 65536 Tree LL128 3 \n",
	};
	struct weft_tuning table;

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(texts); i++) {
		cr_assert(read_bytes(&table, texts[i], strlen(texts[i])), "%zu: %s", i, why);
		cr_assert_eq(table.count, 1);
		check_row(table.rows, (struct weft_tuning_row){ WEFT_ENGINE_GPU, NCCL_ALL_GATHER, 2,
								8, 65536, 1, 1, 3 });
		free(table.rows);
	}
}

Test(table, errors_give_the_line_the_cause_and_the_cure)
{
	static const char *const cases[][2] = {
		{ "\n", "line 1: the header is missing; start the table with 'weft-tuning 1'" },
		{ "#\r\n" ROW, "line 2: the header is missing" },
		{ "weft-tuning 2 more\n?", "version 2, and this release reads up to 1; upgrade" },
		{ HEADER ROW "\ngpu AllGa",
		  "line 3: a row has 8 fields, not 2; write: engine coll" },
		{ HEADER ROW " 1", "line 2: a row has 8 fields, not 9" },
		{ HEADER "tpu Reduce * * * Ring * *", "'tpu' is no engine; write one of: cpu gpu" },
		{ HEADER "cpu Send * * * Ring * *", "'Send' is no collective" },
		{ HEADER "cpu Reduce -1 * * Ring * *", "'-1' is no count of hosts" },
		{ HEADER "cpu Reduce * 4294967297 * Ring * *", "is no count of ranks" },
		{ HEADER "cpu Reduce * * 1.5M Ring * *", "'1.5M' is no size; write whole bytes" },
		{ HEADER "cpu Reduce * * 17179869184G Ring * *", "is no size" },
		{ HEADER "cpu Reduce * * * PAT * *", "'PAT' is no algorithm of this engine" },
		{ HEADER "nccl Reduce * * * OneShot * *", "write one of: Tree Ring CollNetDirect" },
		{ HEADER "cpu Reduce * * * Ring \033[ *", "'?[' is no protocol" },
		{ HEADER "cpu Reduce * * * Ring * 65", "channels; write a whole number up to 64" },
	};

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(cases); i++)
		check_refusal(cases[i][0], strlen(cases[i][0]), cases[i][1]);
	check_refusal(HEADER "\0" ROW, sizeof(HEADER ROW), "line 2: this is not plain text; save");
}

Test(table, rows_and_bytes_have_limits)
{
	static char text[WEFT_TUNING_MAX_BYTES + 1];
	char *end = stpcpy(text, HEADER);
	struct weft_tuning table;

	for (int row = 0; row < WEFT_TUNING_MAX_ROWS; row++)
		end = stpcpy(end, ROW "\n");
	memset(end, '#', (size_t)(text + sizeof(text) - end));
	cr_assert(read_bytes(&table, text, WEFT_TUNING_MAX_BYTES));
	free(table.rows);
	check_refusal(text, sizeof(text), "line 4098: a table has at most 1024 KiB");
	check_refusal(text, (size_t)(stpcpy(end, ROW) - text),
		      "line 4098: a table has at most 4096");
}

Test(table, a_path_that_is_no_table_is_named)
{
	struct weft_tuning table;

	weft_log_use(capture_log);
	cr_assert(!weft_tuning_load(&table, "") && !table.count);
	cr_assert_eq(weft_tuning_load(&table, "/absent"), -ENOENT);
	cr_assert(capture_count(WEFT_WARN, "cannot open the tuning table /absent"));
	cr_assert_eq(weft_tuning_load(&table, "/"), -EINVAL);
	cr_assert(capture_count(WEFT_WARN, "table / is unusable: it cannot be read"));
	cr_assert_eq(weft_tuning_load(&table, "/dev/zero"), -EINVAL);
}
