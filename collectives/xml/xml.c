#include "collectives/xml/xml.h"

#include <errno.h>
#include <expat.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"

#define BLOCK_BYTES (256 * 1024)

/*
 * Expat 2.9 deprecates this call for one that older releases lack. That one matters only for files
 * far beyond Weft's limits.
 */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
int weft_xml_line(const struct weft_xml *xml)
{
	return (int)XML_GetCurrentLineNumber(xml->parser);
}
#pragma GCC diagnostic pop

bool weft_xml_fail(struct weft_xml *xml, const char *fmt, ...)
{
	va_list args;
	int len;

	if (*xml->why)
		return false;
	len = snprintf(xml->why, sizeof(xml->why), "line %d: ", weft_xml_line(xml));
	va_start(args, fmt);
	vsnprintf(xml->why + len, sizeof(xml->why) - (size_t)len, fmt, args);
	va_end(args);
	weft_text_sanitize(xml->why, sizeof(xml->why));
	XML_StopParser(xml->parser, XML_FALSE);
	return false;
}

bool weft_xml_is(const struct weft_xml *xml, const char *tag)
{
	return !strcasecmp(xml->tag, tag);
}

const char *weft_xml_text(struct weft_xml *xml, const char *key)
{
	const char **at = xml->attributes;

	while (*at && strcasecmp(*at, key) != 0)
		at += 2;
	if (*at && strlen(at[1]) >= sizeof(xml->value))
		weft_xml_fail(xml, "%s is longer than the limit of %zu bytes", key,
			      sizeof(xml->value) - 1);
	weft_text_copy(xml->value, sizeof(xml->value), *at ? at[1] : "");
	return weft_text_trim(xml->value);
}

long long weft_xml_number(struct weft_xml *xml, const char *key, long long default_value,
			  long long min, long long max)
{
	const char *text = weft_xml_text(xml, key);
	char *end;
	long long number = strtoll(text, &end, strncasecmp(text, "0x", 2) ? 10 : 16);

	if (!*text && default_value != WEFT_XML_REQUIRED)
		return default_value;
	if (*text && !*end && number >= min && number <= max)
		return number;
	if (*text)
		weft_xml_fail(xml,
			      "<%s> has %s=\"%.40s\", which must be a number from %lld to %lld",
			      xml->tag, key, text, min, max);
	else
		weft_xml_fail(xml, "<%s> needs the attribute %s", xml->tag, key);
	return min;
}

int weft_xml_choice(struct weft_xml *xml, const char *key, const char *const *words)
{
	const char *text = weft_xml_text(xml, key);
	char list[160] = "";

	for (int i = 0; words[i]; i++)
		if (!strcasecmp(text, words[i]))
			return i;
	for (int i = 0; words[i]; i++)
		weft_text_append(list, sizeof(list), " %s", words[i]);
	weft_xml_fail(xml, "<%s> has %s=\"%.40s\", which must be one of:%s", xml->tag, key, text,
		      list);
	return 0;
}

static void on_start_tag(void *data, const char *tag, const char **attributes)
{
	struct weft_xml *xml = data;

	xml->tag = tag;
	xml->attributes = attributes;
	if (xml->depth == WEFT_XML_DEPTH)
		weft_xml_fail(xml, "elements are nested deeper than the limit of %d", xml->depth);
	if (xml->skipping || *xml->why || !xml->open(xml))
		xml->skipping++;
	xml->depth++;
}

static void on_end_tag(void *data, const char *tag)
{
	struct weft_xml *xml = data;

	(void)tag;
	xml->depth--;
	if (xml->skipping)
		xml->skipping--;
}

static void refuse_doctype(void *xml, const char *name, const char *system, const char *public,
			   int has_subset)
{
	(void)name, (void)system, (void)public, (void)has_subset;
	weft_xml_fail(xml, "entities are not expanded; take out the <!DOCTYPE>");
}

static void parse_file(struct weft_xml *xml, FILE *file)
{
	size_t total = 0;

	for (bool last = false; !last && !*xml->why;) {
		char *block = XML_GetBuffer(xml->parser, BLOCK_BYTES);
		size_t len = block ? fread(block, 1, BLOCK_BYTES, file) : 0;

		last = len < BLOCK_BYTES;
		total += len;
		if (!block || ferror(file))
			weft_xml_fail(xml, "%s", strerror(block ? errno : ENOMEM));
		else if (total > xml->max_bytes)
			weft_xml_fail(xml, "the file is larger than the limit of %zu MiB",
				      xml->max_bytes / WEFT_MIB);
		else if (!XML_ParseBuffer(xml->parser, (int)len, last))
			weft_xml_fail(xml, "this is not whole, well-formed XML: %s",
				      XML_ErrorString(XML_GetErrorCode(xml->parser)));
	}
}

bool weft_xml_read(struct weft_xml *xml, FILE *file)
{
	xml->depth = xml->skipping = 0;
	xml->parser = XML_ParserCreate(NULL);
	weft_text_copy(xml->why, sizeof(xml->why), xml->parser ? "" : strerror(ENOMEM));
	if (!xml->parser)
		return false;
	XML_SetUserData(xml->parser, xml);
	XML_SetElementHandler(xml->parser, on_start_tag, on_end_tag);
	XML_SetStartDoctypeDeclHandler(xml->parser, refuse_doctype);
	parse_file(xml, file);
	XML_ParserFree(xml->parser);
	return !*xml->why;
}
