/* Seeded random traffic, checked against a model of first-in first-out matching per tag. */
#ifndef WEFT_TESTS_TRAFFIC_H
#define WEFT_TESTS_TRAFFIC_H

#include "tests/support/pair.h"

#define TRAFFIC_SLOTS 24

/*
 * Move `messages` messages in random groups, with random tags, sizes and order of calls. A message
 * is at most the size of the pair's buffer divided by TRAFFIC_SLOTS. Every buffer is overwritten
 * the moment its request is done. Returns the number of bytes moved.
 */
uint64_t random_traffic(struct pair *pair, uint64_t seed, int messages);

#endif
