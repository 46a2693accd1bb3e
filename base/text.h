/* Helpers for short strings, as people type them and as sysfs and peers supply them. */
#ifndef WEFT_BASE_TEXT_H
#define WEFT_BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>

#include "base/util.h"

/* Drop a byte-order mark and surrounding white space, in place. Returns the start. */
char *weft_text_trim(char *text);

/* Like weft_text_trim(), but also drop a trailing " # comment" and one pair of quotes. */
char *weft_text_clean(char *text);

/* Terminate the first line of text, which may end in LF, CR or CRLF. Returns the next line. */
char *weft_text_cut_line(char *text);

/* Copy src, cutting off what does not fit. dst is always terminated. */
void weft_text_copy(char *dst, size_t size, const char *src);

/* Append to the string in dst, cutting what does not fit. */
WEFT_PRINTF(3, 4) void weft_text_append(char *dst, size_t size, const char *fmt, ...);

/* Terminate an untrusted field of the given size and make its characters printable. */
void weft_text_sanitize(char *field, size_t size);

/* Copy text that may be UTF-8, with a ? for each control character and stray byte. Returns dst. */
char *weft_text_printable(char *dst, size_t size, const char *src);

/* Parse all of text as a decimal, 0x hexadecimal or 0 octal integer, as NCCL does. */
bool weft_text_int(const char *text, long long *out);

/*
 * Read the first line of the file at a formatted path, and trim it. Returns false if there is no
 * such file or line.
 */
WEFT_PRINTF(3, 4) bool weft_text_read(char *dst, size_t size, const char *fmt, ...);

#endif
