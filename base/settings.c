/* Reading and checking the environment against the settings table. */
#include "base/settings.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"

static const struct weft_word switch_words[] = {
	{ "0", 0 },   { "1", 1 },     { "off", 0 },  { "on", 1 }, { "no", 0 },
	{ "yes", 1 }, { "false", 0 }, { "true", 1 }, { 0 },
};

/* Each value is an index into struct weft_collective_sets. */
static const struct weft_word collective_words[] = {
	{ "AllReduce", 0 }, { "Broadcast", 1 },     { "Reduce", 2 },
	{ "AllGather", 3 }, { "ReduceScatter", 4 }, { 0 },
};

static bool parse_word(const struct weft_word *words, const char *text, int *out)
{
	for (; words && words->text; words++) {
		if (!strcasecmp(words->text, text)) {
			*out = words->value;
			return true;
		}
	}
	return false;
}

static bool parse_number(const struct weft_setting *setting, const char *text, int *out)
{
	long long number;

	if (parse_word(setting->words, text, out))
		return true;
	if (!weft_text_int(text, &number) || number < setting->min || number > setting->max)
		return false;
	*out = (int)number;
	return true;
}

static bool parse_level(const struct weft_word *words, const char *text, int *out)
{
	static const enum weft_path_type by_number[] = { WEFT_PATH_LOC, WEFT_PATH_PIX,
							 WEFT_PATH_PXB, WEFT_PATH_PHB,
							 WEFT_PATH_SYS };
	long long number;

	if (parse_word(words, text, out))
		return true;
	if (!weft_text_int(text, &number) || number < 0)
		return false;
	*out = (int)by_number[WEFT_MIN((size_t)number, WEFT_ARRAY_SIZE(by_number) - 1)];
	return true;
}

static bool parse_set(const struct weft_word *words, char *text, int *out)
{
	bool invert = *text == '^';
	int set = 0, bits;

	if (invert)
		text++;
	while (text) {
		const char *item = strsep(&text, ",; \t");

		if (!*item)
			continue;
		if (!parse_word(words, item, &bits))
			return false;
		set |= bits;
	}
	*out = invert ? ~set : set;
	return set != 0;
}

/* Parse "COLLECTIVE:LIST". */
static bool parse_collective_entry(const struct weft_word *words, char *entry,
				   struct weft_collective_sets *out)
{
	char *name = strsep(&entry, ":");
	int collective;

	return entry && parse_word(collective_words, weft_text_trim(name), &collective) &&
	       parse_set(words, weft_text_trim(entry), &out->of[collective]);
}

/*
 * Parse "LIST;COLLECTIVE:LIST;...", in which each part is optional. The first list is for every
 * collective that is not named later. As in any WEFT_SET, semicolons may separate its words.
 */
static bool parse_sets(const struct weft_word *words, char *text, struct weft_collective_sets *out)
{
	char *colon = strchr(text, ':'), *entries = NULL;
	int common = 0;

	text += strspn(text, "; \t"); /* as "$NCCL_ALGO;allreduce:tree" may leave them */
	if (colon) {
		char *end_of_common = memrchr(text, ';', (size_t)(colon - text));

		entries = end_of_common ? end_of_common + 1 : text;
		if (end_of_common)
			*end_of_common = '\0';
	}
	if (entries != text && !parse_set(words, text, &common))
		return false;
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(out->of); i++)
		out->of[i] = common;
	while (entries) {
		char *entry = weft_text_trim(strsep(&entries, ";"));

		if (*entry && !parse_collective_entry(words, entry, out))
			return false;
	}
	return true;
}

/*
 * Parse "first-last" or a single port. A colon (as in iptables) or a space (as in sysctl) may stand
 * for the hyphen.
 */
static bool parse_port_range(char *text, struct weft_ports *out)
{
	char *end;
	long first = strtol(text, &end, 10), last = first;

	end += strspn(end, " \t");
	if (*end == '-' || *end == ':')
		last = strtol(end + 1, &end, 10);
	else if (*end)
		last = strtol(end, &end, 10);
	*out = (struct weft_ports){ (int)first, (int)last };
	return !*end && first >= 1 && first <= last && last <= UINT16_MAX;
}

/* The field is undefined after a failure. */
static bool parse(const struct weft_setting *setting, const char *value, void *field)
{
	char text[WEFT_VALUE_BYTES];

	weft_text_copy(text, sizeof(text), value);
	switch (setting->type) {
	case WEFT_SWITCH:
		return parse_word(switch_words, text, field);
	case WEFT_NUMBER:
		return parse_number(setting, text, field);
	case WEFT_CHOICE:
		return parse_word(setting->words, text, field);
	case WEFT_LEVEL:
		return parse_level(setting->words, text, field);
	case WEFT_SET:
		return parse_set(setting->words, text, field);
	case WEFT_SETS:
		return parse_sets(setting->words, text, field);
	case WEFT_NAMES:
		return weft_filter_parse(field, text);
	case WEFT_SUBNET:
		return weft_subnet_parse(field, text);
	case WEFT_PORT_INTERVAL:
		return parse_port_range(text, field);
	case WEFT_TEXT:
		weft_text_copy(field, WEFT_VALUE_BYTES, text);
		return true;
	}
	return false;
}

static const char *skip_export(const char *name)
{
	return strncmp(name, "export ", 7) ? name : name + 7 + strspn(name + 7, " \t");
}

const char *weft_setting_split(const char *entry, char name[WEFT_VARIABLE_BYTES])
{
	size_t len = strcspn(entry, "=");
	char untidy[2 * WEFT_VARIABLE_BYTES];

	weft_text_copy(untidy, WEFT_MIN(len + 1, sizeof(untidy)), entry);
	weft_text_copy(name, WEFT_VARIABLE_BYTES, skip_export(weft_text_trim(untidy)));
	return entry[len] == '=' ? entry + len + 1 : entry + len;
}

/*
 * This is a quick test before weft_setting_split(). Tidying a name strips no letter but those of
 * `export`, so every entry whose tidied name is `wanted` passes.
 */
static bool could_match(const char *entry, const char *wanted, size_t len)
{
	while (*entry && !(isascii(*entry) && isalpha((unsigned char)*entry)))
		entry++;
	return !strncasecmp(skip_export(entry), wanted, len);
}

/* The exact spelling wins over an untidy one. */
static const char *find_value(const char *wanted, char *const *env)
{
	size_t len = strlen(wanted);
	const char *found = NULL;
	char name[WEFT_VARIABLE_BYTES];

	for (; *env; env++) {
		const char *value;

		if (!could_match(*env, wanted, len))
			continue;
		value = weft_setting_split(*env, name);
		if (!strncmp(*env, wanted, len) && (*env)[len] == '=')
			return value;
		if (!found && !strcasecmp(name, wanted))
			found = value;
	}
	return found;
}

enum weft_origin weft_setting_lookup(const struct weft_setting *setting, char *const *env,
				     char value[WEFT_VALUE_BYTES])
{
	const char *raw = find_value(setting->name, env);
	union {
		int number;
		struct weft_collective_sets sets;
		struct weft_filter filter;
		struct weft_subnet subnet;
		struct weft_ports ports;
		char text[WEFT_VALUE_BYTES];
	} scratch;

	if (!raw)
		return WEFT_UNSET;
	weft_text_copy(value, WEFT_VALUE_BYTES, raw);
	if (strlen(raw) >= WEFT_VALUE_BYTES)
		return WEFT_REJECTED;
	weft_text_copy(value, WEFT_VALUE_BYTES, weft_text_clean(value));
	if (!*value)
		return WEFT_UNSET;
	return parse(setting, value, &scratch) ? WEFT_GIVEN : WEFT_REJECTED;
}

void weft_config_read(struct weft_config *config, char *const *env)
{
	char value[WEFT_VALUE_BYTES];

	memset(config, 0, sizeof(*config));
	for (const struct weft_setting *setting = weft_settings; setting->name; setting++) {
		bool given = weft_setting_lookup(setting, env, value) == WEFT_GIVEN;
		const char *text = given ? value : setting->default_value;

		if (*text)
			parse(setting, text, (char *)config + setting->offset);
	}
}

static void append_words(const struct weft_word *words, char *text, size_t size)
{
	for (const struct weft_word *word = words; word && word->text; word++)
		weft_text_append(text, size, "%s%s", word == words ? "" : ", ", word->text);
}

void weft_setting_accepts(const struct weft_setting *setting, char *text, size_t size)
{
	*text = '\0';
	switch (setting->type) {
	case WEFT_SWITCH:
		weft_text_append(text, size, "0 or 1");
		break;
	case WEFT_NUMBER:
		weft_text_append(text, size, "%d to %d%s", setting->min, setting->max,
				 setting->words ? ", or " : "");
		break;
	case WEFT_CHOICE:
		weft_text_append(text, size, "one of ");
		break;
	case WEFT_LEVEL:
		weft_text_append(text, size,
				 "0 (LOC), 1 (PIX), 2 (PXB), 3 (PHB), 4 or more (SYS), or ");
		break;
	case WEFT_SET:
	case WEFT_SETS:
		weft_text_append(text, size, "a list (^ first inverts it) of ");
		break;
	case WEFT_NAMES:
		weft_text_append(text, size,
				 "up to %d of prefix[:port], with commas; ^ first excludes them, = "
				 "first asks for whole names",
				 WEFT_FILTER_NAMES);
		if (setting->offset == offsetof(struct weft_config, ib_hca))
			weft_text_append(text, size,
					 "; :rail:plane, each below %d, may follow a port",
					 WEFT_FUSED_PLANE);
		break;
	case WEFT_SUBNET:
		weft_text_append(text, size, "address/bits, such as 10.1.0.0/16 or fd00::/64");
		break;
	case WEFT_PORT_INTERVAL:
		weft_text_append(text, size, "first-last within 1 to 65535, such as 40000-40099");
		break;
	case WEFT_TEXT:
		weft_text_append(text, size, "text of up to %d bytes", WEFT_VALUE_BYTES - 1);
		break;
	}
	append_words(setting->words, text, size);
	if (setting->type == WEFT_SETS) {
		weft_text_append(text, size, "; then ;NAME:LIST for any of ");
		append_words(collective_words, text, size);
	}
}

/* The table of the usual algorithm has a row for each start of `name`, and the last three are kept.
 */
size_t weft_name_distance(const char *name, const char *known)
{
	size_t rows[3][WEFT_VARIABLE_BYTES] = { { 0 } }, len = strlen(known), i;
	int previous = 0;

	for (size_t j = 0; j <= len; j++)
		rows[0][j] = j;
	for (i = 1; name[i - 1]; i++) {
		size_t *row = rows[i % 3];
		const size_t *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];
		int letter = toupper((unsigned char)name[i - 1]);

		row[0] = i;
		for (size_t j = 1; j <= len; j++) {
			row[j] = WEFT_MIN(above[j], row[j - 1]) + 1;
			if (letter == known[j - 1])
				row[j] = WEFT_MIN(row[j], above[j - 1]);
			if (j > 1 && letter == known[j - 2] && previous == known[j - 1])
				row[j] = WEFT_MIN(row[j], two_above[j - 2] + 1);
		}
		previous = letter;
	}
	return rows[(i - 1) % 3][len];
}

/* Names are compared past their prefix, so that WEFT_IB_HCA leads to NCCL_IB_HCA. */
static bool describe_unknown(const char *name, char *text, size_t size)
{
	const size_t prefix = strlen("WEFT_");
	const char *nearest = NULL;
	size_t best = WEFT_NEAR_NAME + 1;

	for (const struct weft_setting *setting = weft_settings; setting->name; setting++) {
		size_t distance = weft_name_distance(name + prefix, setting->name + prefix);

		if (!strcasecmp(name, setting->name))
			return false;
		if (distance < best) {
			best = distance;
			nearest = setting->name;
		}
	}
	snprintf(text, size, "%s is not a setting and has no effect.", name);
	if (nearest)
		weft_text_append(text, size, " Did you mean %s?", nearest);
	weft_text_append(text, size, " The WEFT_ settings are:");
	for (const struct weft_setting *setting = weft_settings; setting->name; setting++)
		if (!strncmp(setting->name, "WEFT_", prefix))
			weft_text_append(text, size, " %s", setting->name);
	return true;
}

void weft_setting_describe_rejected(const struct weft_setting *setting, const char *value,
				    char *text, size_t size)
{
	const int shown = 80;
	char accepts[320];

	weft_setting_accepts(setting, accepts, sizeof(accepts));
	snprintf(text, size, "%s=\"%.*s\"%s is not valid, so it is taken as %s. Accepted: %s",
		 setting->name, shown, value, strlen(value) > (size_t)shown ? "..." : "",
		 *setting->default_value ? setting->default_value : "unset", accepts);
}

int weft_config_check(char *const *env, bool with_library, void (*report)(const char *problem))
{
	char value[WEFT_VALUE_BYTES], name[WEFT_VARIABLE_BYTES], text[768];
	int problems = 0;

	for (const struct weft_setting *setting = weft_settings; setting->name; setting++) {
		if ((setting->library_only && !with_library) ||
		    weft_setting_lookup(setting, env, value) != WEFT_REJECTED)
			continue;
		weft_setting_describe_rejected(setting, value, text, sizeof(text));
		weft_text_sanitize(text, sizeof(text));
		report(text);
		problems++;
	}
	for (; *env; env++) {
		weft_setting_split(*env, name);
		if (strncasecmp(name, "WEFT_", 5) != 0 ||
		    !describe_unknown(name, text, sizeof(text)))
			continue;
		weft_text_sanitize(text, sizeof(text));
		report(text);
		problems++;
	}
	return problems;
}
