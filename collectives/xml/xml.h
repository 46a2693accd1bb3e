/* Reading the XML of topologies and schedules: elements with attributes, and nothing else. */
#ifndef WEFT_COLLECTIVES_XML_H
#define WEFT_COLLECTIVES_XML_H

#include <limits.h>
#include <stdio.h>

#include "base/util.h"

#define WEFT_XML_DEPTH 32
#define WEFT_XML_VALUE 1024 /* bytes, with the terminator */
#define WEFT_XML_REQUIRED LLONG_MIN

struct weft_xml {
	/* Called for each element, the root at depth 0. False skips all that is inside it. */
	bool (*open)(struct weft_xml *xml);
	size_t max_bytes;

	/* The element in hand. */
	const char *tag;
	const char **attributes; /* names and values, ending with NULL */
	int depth;

	char why[320]; /* the first fault, as "line N: cause"; or empty */
	void *parser;
	int skipping;
	char value[WEFT_XML_VALUE];
};

/* Returns whether all went well. A document type is refused, so no entity is ever expanded. */
bool weft_xml_read(struct weft_xml *xml, FILE *file);

/* The rest are for open(). Names and words are compared without regard to case. */
bool weft_xml_is(const struct weft_xml *xml, const char *tag);
int weft_xml_line(const struct weft_xml *xml);
/* Ends the reading. Returns false. */
WEFT_PRINTF(2, 3) bool weft_xml_fail(struct weft_xml *xml, const char *fmt, ...);
/* The trimmed value, good until the next call; or "". */
const char *weft_xml_text(struct weft_xml *xml, const char *key);
/* Decimal, or hexadecimal after 0x. After a fault, the result is still within the range. */
long long weft_xml_number(struct weft_xml *xml, const char *key, long long default_value,
			  long long least, long long most);
/* The index of the value among the words, which end with NULL. 0 after a fault. */
int weft_xml_choice(struct weft_xml *xml, const char *key, const char *const *words);

#endif
