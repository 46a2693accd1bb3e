/*
 * How the FIFOs between two ranks are numbered. Each direction has one FIFO for each channel.
 *
 * A channel group has the channels of one kind of traffic, and a plan numbers its channels from the
 * group's first. A channel set has one group for each kind of traffic. On the CPU the collectives
 * of an NCCL group take the sets in rotation, so that they can run side by side. On a GPU each
 * protocol has a set. Sends and receives have one more group, with a single channel. A GPU's data
 * links (exec/gpu/detached.h) have the last set, and for sends the last group.
 */
#ifndef WEFT_COLLECTIVES_FIFO_CHANNEL_H
#define WEFT_COLLECTIVES_FIFO_CHANNEL_H

#include "collectives/plans/plan.h"

#define WEFT_CHAN_SETS 4
#define WEFT_P2P_CHAN_GROUP (WEFT_CHAN_SETS * WEFT_TRAFFICS)
#define WEFT_CHAN_GROUPS (WEFT_P2P_CHAN_GROUP + 2)
#define WEFT_P2P_CHANNEL (WEFT_P2P_CHAN_GROUP * WEFT_PLAN_CHANNELS)
#define WEFT_P2P_DATA_CHANNEL (WEFT_P2P_CHANNEL + WEFT_PLAN_CHANNELS)
#define WEFT_CHANNELS (WEFT_P2P_DATA_CHANNEL + 1)

/* The first channel of the group that a set has for a kind of traffic. */
static inline int weft_first_channel(unsigned chan_set, enum weft_traffic traffic)
{
	return (int)(chan_set * WEFT_TRAFFICS + traffic) * WEFT_PLAN_CHANNELS;
}

static inline int weft_channel_group(int channel)
{
	return channel / WEFT_PLAN_CHANNELS;
}

static inline int weft_channel_set(int channel)
{
	return weft_channel_group(channel) / WEFT_TRAFFICS;
}

/* The channel's number as a plan has it. */
static inline int weft_channel_in_group(int channel)
{
	return channel % WEFT_PLAN_CHANNELS;
}

static inline enum weft_traffic weft_channel_traffic(int channel)
{
	if (channel >= WEFT_P2P_CHANNEL)
		return WEFT_TRAFFIC_ALL_PAIRS;
	return weft_channel_group(channel) % WEFT_TRAFFICS;
}

#endif
