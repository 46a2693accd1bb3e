/* The environment variables by which a test's run is scaled or repeated. */
#ifndef WEFT_TESTS_SUPPORT_ENV_H
#define WEFT_TESTS_SUPPORT_ENV_H

#include <stdint.h>
#include <stdlib.h>

/* Get the number in a variable, or the default if it is unset. */
static inline uint64_t number_from(const char *variable, uint64_t otherwise)
{
	const char *text = getenv(variable);

	return text ? strtoull(text, NULL, 10) : otherwise;
}

#endif
