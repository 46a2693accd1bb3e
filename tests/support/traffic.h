/* Seeded random traffic, checked against a model of first-in first-out matching per tag. */
#ifndef WEFT_TESTS_TRAFFIC_H
#define WEFT_TESTS_TRAFFIC_H

#include "tests/support/pair.h"

#define TRAFFIC_SLOTS 24

/*
 * Move `messages` messages of up to pair bytes / TRAFFIC_SLOTS each, in random groups, tags, sizes
 * and order of calls. Every buffer is overwritten the moment its request is done. Returns the
 * bytes.
 */
uint64_t random_traffic(struct pair *pair, uint64_t seed, int messages);

#endif
