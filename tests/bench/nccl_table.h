/* NCCL's built-in transports, with no GPU. */
#ifndef WEFT_TESTS_NCCL_TABLE_H
#define WEFT_TESTS_NCCL_TABLE_H

#include "plugin-api/nccl_net.h"

/* ncclNetSocket or ncclNetIb of NVIDIA's library, release 2.28 or 2.29. Exits if it cannot. */
const struct nccl_net_v11 *nccl_table(const char *path, const char *name);

#endif
