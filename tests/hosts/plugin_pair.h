/* Connections of the plugin between ranks 0 and 1 of a job, made as NCCL makes them. */
#ifndef WEFT_TESTS_HOSTS_PLUGIN_PAIR_H
#define WEFT_TESTS_HOSTS_PLUGIN_PAIR_H

#include "tests/hosts/ranks.h"

/* Both ranks call this. Each gets its end, on the given one of its devices. */
void plugin_connect(struct end *end, int sender, int device, size_t bytes);
/* Send or receive one checked message, and wait until that is reported done. */
void plugin_move(struct end *end, size_t len, uint64_t seed);

#endif
