/*
 * NCCL's functions that read settings. A handle is a row of weft_settings[], and a value is what a
 * communicator would take if it were made now.
 */
#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "collectives/api/api.h"

#define MAX_KEYS 256

/* Returns NULL for a name that is no setting. Programs probe for names, so that is no warning. */
static const struct weft_setting *find_setting(const char *key)
{
	weft_api_open();
	for (const struct weft_setting *setting = weft_settings; key && setting->name; setting++)
		if (!strcmp(setting->name, key))
			return setting;
	weft_info(WEFT_LOG_INIT, "%s is not a setting of Weft's", key ? key : "NULL");
	return NULL;
}

static int setting_of(ncclParamHandle_t handle, const void *out, const struct weft_setting **found)
{
	weft_api_open();
	if (!out)
		return weft_refuse(EINVAL, "the place for the answer is NULL");
	for (*found = weft_settings; (*found)->name; (*found)++)
		if ((const void *)*found == handle)
			return 0;
	return weft_refuse(EINVAL, "%p is no handle from ncclParamBind", (void *)handle);
}

static bool is_integer(const struct weft_setting *setting)
{
	return setting->type == WEFT_SWITCH || setting->type == WEFT_NUMBER ||
	       setting->type == WEFT_CHOICE || setting->type == WEFT_LEVEL ||
	       setting->type == WEFT_SET;
}

static int integer_of(const struct weft_setting *setting)
{
	struct weft_config config;
	int value;

	weft_config_read(&config, environ);
	memcpy(&value, (char *)&config + setting->offset, sizeof(value));
	return value;
}

static char *text_of(const struct weft_setting *setting, char text[WEFT_VALUE_BYTES])
{
	if (weft_setting_lookup(setting, environ, text) != WEFT_GIVEN)
		weft_text_copy(text, WEFT_VALUE_BYTES, setting->default_value);
	return text;
}

ncclResult_t pncclParamBind(ncclParamHandle_t *handle, const char *key)
{
	const struct weft_setting *setting = find_setting(key);

	if (!handle || !setting)
		return ncclInvalidArgument;
	*handle = (ncclParamHandle_t)setting;
	return ncclSuccess;
}
WEFT_ALIAS(ncclParamBind);

/* NCCL gives each setting one type of integer. Here any type will do that can hold the value. */
static int read_integer(ncclParamHandle_t handle, const void *out, int min, int max, int *value)
{
	const struct weft_setting *setting;
	int err = setting_of(handle, out, &setting);

	if (err)
		return err;
	if (!is_integer(setting))
		return weft_refuse(EINVAL, "%s is not a number; use ncclParamGetStr",
				   setting->name);
	*value = integer_of(setting);
	if (*value < min || *value > max)
		return weft_refuse(EINVAL,
				   "%s is %d, which that type cannot hold; use ncclParamGetI32",
				   setting->name, *value);
	return 0;
}

#define INTEGER_GETTER(name, type, min, max)                                                       \
	ncclResult_t p##name(ncclParamHandle_t handle, __typeof__(type) *value)                    \
	{                                                                                          \
		int number, err = read_integer(handle, value, min, max, &number);                  \
                                                                                                   \
		if (!err)                                                                          \
			*value = (type)number;                                                     \
		return weft_api_result(err);                                                       \
	}                                                                                          \
	WEFT_ALIAS(name)

INTEGER_GETTER(ncclParamGetI8, int8_t, INT8_MIN, INT8_MAX);
INTEGER_GETTER(ncclParamGetI16, int16_t, INT16_MIN, INT16_MAX);
INTEGER_GETTER(ncclParamGetI32, int32_t, INT_MIN, INT_MAX);
INTEGER_GETTER(ncclParamGetI64, int64_t, INT_MIN, INT_MAX);
INTEGER_GETTER(ncclParamGetU8, uint8_t, 0, UINT8_MAX);
INTEGER_GETTER(ncclParamGetU16, uint16_t, 0, UINT16_MAX);
INTEGER_GETTER(ncclParamGetU32, uint32_t, 0, INT_MAX);
INTEGER_GETTER(ncclParamGetU64, uint64_t, 0, INT_MAX);

ncclResult_t pncclParamGetStr(ncclParamHandle_t handle, const char **text)
{
	static _Thread_local char kept[WEFT_VALUE_BYTES];
	const struct weft_setting *setting;
	int err = setting_of(handle, text, &setting);

	if (!err)
		*text = text_of(setting, kept);
	return weft_api_result(err);
}
WEFT_ALIAS(ncclParamGetStr);

/* The bytes are those of an int, or of a text with its terminator. */
static int read_bytes(const struct weft_setting *setting, void *value, int max_len, int *len)
{
	union {
		int number;
		char text[WEFT_VALUE_BYTES];
	} bytes;
	int needed = sizeof(bytes.number);

	if (is_integer(setting))
		bytes.number = integer_of(setting);
	else
		needed = (int)strlen(text_of(setting, bytes.text)) + 1;
	if (len)
		*len = needed > max_len ? 0 : needed;
	if (needed > max_len)
		return weft_refuse(EINVAL, "%s needs %d bytes, and there is room for %d",
				   setting->name, needed, max_len);
	memcpy(value, &bytes, (size_t)needed);
	return 0;
}

ncclResult_t pncclParamGet(ncclParamHandle_t handle, void *value, int max_len, int *len)
{
	const struct weft_setting *setting;
	int err = setting_of(handle, value, &setting);

	return weft_api_result(err ? err : read_bytes(setting, value, max_len, len));
}
WEFT_ALIAS(ncclParamGet);

ncclResult_t pncclParamGetParameter(const char *key, const char **text, int *len)
{
	static _Thread_local char kept[WEFT_VALUE_BYTES];
	const struct weft_setting *setting = find_setting(key);

	if (!text || !len)
		return ncclInvalidArgument;
	*text = setting ? text_of(setting, kept) : NULL;
	*len = setting ? (int)strlen(kept) : 0;
	return setting ? ncclSuccess : ncclInvalidArgument;
}
WEFT_ALIAS(ncclParamGetParameter);

static const char *all_keys[MAX_KEYS];
static int key_count;

static void list_keys(void)
{
	for (; weft_settings[key_count].name && key_count < MAX_KEYS; key_count++)
		all_keys[key_count] = weft_settings[key_count].name;
	WEFT_ASSERT(!weft_settings[key_count].name);
}

ncclResult_t pncclParamGetAllParameterKeys(const char ***keys, int *count)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (!keys || !count)
		return ncclInvalidArgument;
	pthread_once(&once, list_keys);
	*keys = all_keys;
	*count = key_count;
	return ncclSuccess;
}
WEFT_ALIAS(ncclParamGetAllParameterKeys);

/* As in NCCL, this goes to standard output, whatever the level of the log. */
void pncclParamDumpAll(void)
{
	char text[WEFT_VALUE_BYTES];

	weft_api_open();
	for (const struct weft_setting *setting = weft_settings; setting->name; setting++)
		printf("%s=%s\n", setting->name, text_of(setting, text));
}
WEFT_ALIAS(ncclParamDumpAll);
