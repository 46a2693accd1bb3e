#include "base/text.h"

#include <errno.h>
#include <limits.h>
#include <locale.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

static const char spaces[] = " \t\r\n";

char *weft_text_trim(char *text)
{
	size_t len;

	if (!strncmp(text, "\xef\xbb\xbf", 3))
		text += 3;
	text += strspn(text, spaces);
	for (len = strlen(text); len && strchr(spaces, text[len - 1]); len--)
		text[len - 1] = '\0';
	return text;
}

char *weft_text_clean(char *text)
{
	char *closing_quote;

	text = weft_text_trim(text);
	closing_quote = *text == '"' || *text == '\'' ? strchr(text + 1, *text) : NULL;
	for (char *c = closing_quote ? closing_quote : text; *c; c++) {
		if (*c == '#' && (c == text || strchr(spaces, c[-1]))) {
			*c = '\0';
			break;
		}
	}
	text = weft_text_trim(text);
	if (!closing_quote || closing_quote[1])
		return text;
	*closing_quote = '\0';
	return weft_text_trim(text + 1);
}

char *weft_text_cut_line(char *text)
{
	char *end = text + strcspn(text, "\r\n");
	size_t ending = strncmp(end, "\r\n", 2) ? strnlen(end, 1) : 2;

	*end = '\0';
	return end + ending;
}

void weft_text_copy(char *dst, size_t size, const char *src)
{
	size_t len = strnlen(src, size - 1);

	memmove(dst, src, len);
	dst[len] = '\0';
}

void weft_text_append(char *dst, size_t size, const char *fmt, ...)
{
	size_t used = strlen(dst);
	va_list args;

	va_start(args, fmt);
	vsnprintf(dst + used, size - used, fmt, args);
	va_end(args);
}

void weft_text_sanitize(char *field, size_t size)
{
	field[size - 1] = '\0';
	for (unsigned char *c = (unsigned char *)field; *c; c++)
		if (*c < ' ' || *c > '~')
			*c = '?';
}

static locale_t utf8;

/* libc loads the locale's converter at its first use, so use it once here. */
static void load_utf8(void)
{
	locale_t before;

	utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
	before = uselocale(utf8);
	mbrtowc(NULL, "", 1, &(mbstate_t){ 0 });
	uselocale(before);
}

char *weft_text_printable(char *dst, size_t size, const char *src)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	locale_t before;

	pthread_once(&once, load_utf8);
	before = uselocale(utf8);
	weft_text_copy(dst, size, src);
	for (char *c = dst; *c;) {
		wchar_t wide = 0;
		size_t len = mbrtowc(&wide, c, strnlen(c, 4), &(mbstate_t){ 0 });

		if (len <= 4 && iswprint((wint_t)wide))
			c += len;
		else
			*c++ = '?';
	}
	uselocale(before);
	return dst;
}

bool weft_text_int(const char *text, long long *out)
{
	char *end;

	errno = 0;
	*out = strtoll(text, &end, 0);
	return end != text && !*end && !errno;
}

bool weft_text_read(char *dst, size_t size, const char *fmt, ...)
{
	char path[PATH_MAX];
	va_list args;
	FILE *file;
	bool found;

	va_start(args, fmt);
	vsnprintf(path, sizeof(path), fmt, args);
	va_end(args);
	file = fopen(path, "re");
	if (!file)
		return false;
	found = fgets(dst, (int)size, file) != NULL;
	fclose(file);
	if (found)
		weft_text_copy(dst, size, weft_text_trim(dst));
	return found;
}
