/*
 * Fuzzes the reading of the environment. Each input line is a value for one setting, or a whole
 * entry.
 */
#include <stdio.h>
#include <string.h>

#include "base/settings.h"
#include "tests/fuzz/fuzz.h"

static void check_sentence(const char *problem)
{
	require(*problem && !strchr(problem, '\n'));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct weft_config config;
	char *text = strndup((const char *)data, size), *rest = text, *env[9] = { 0 };
	size_t settings = 0, count = 0;

	while (weft_settings[settings].name)
		settings++;
	for (; rest && count < 8 && settings; count++) {
		const char *line = strsep(&rest, "\n");

		if (*line >= 'a')
			require(asprintf(&env[count], "%s=%s",
					 weft_settings[(size_t)*line % settings].name,
					 line + 1) > 0);
		else
			require(asprintf(&env[count], "%s%s", *line & 1 ? "WEFT_" : "", line) >= 0);
	}
	weft_config_read(&config, env);
	weft_config_check(env, true, check_sentence);
	require(config.tcp_threads >= WEFT_AUTO && config.tcp_threads <= 16);
	require(config.ib_hca.count <= WEFT_FILTER_NAMES);
	while (count--)
		free(env[count]);
	free(text);
	return 0;
}
