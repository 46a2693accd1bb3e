/* The settings. Each setting is one row of weft_settings[] and one field of struct weft_config. */
#ifndef WEFT_BASE_SETTINGS_H
#define WEFT_BASE_SETTINGS_H

#include <stdbool.h>
#include <stddef.h>

#include "base/addr.h"
#include "base/filter.h"
#include "base/path_type.h"
#include "base/util.h"

#define WEFT_VALUE_BYTES 2048  /* the longest value, with its terminator */
#define WEFT_VARIABLE_BYTES 64 /* likewise, the longest name of a variable */
#define WEFT_NEAR_NAME 4       /* the greatest distance at which a name is suggested */
#define WEFT_AUTO (-1)

enum weft_transport_bit {
	WEFT_IB = 1,
	WEFT_TCP = 2,
	WEFT_DPDK = 4,
};

/* The TCP ports from first to last. If both are 0, any port will do. */
struct weft_ports {
	int first, last;
};

/* NCCL_ALGO and NCCL_PROTO can name the first five members of enum weft_collective. */
#define WEFT_NAMED_COLLECTIVES 5

/* A set for each named collective, and a last one for all the others. A set not given is 0. */
struct weft_collective_sets {
	int of[WEFT_NAMED_COLLECTIVES + 1];
};

static inline unsigned weft_collective_set(const struct weft_collective_sets *sets, int collective)
{
	return (unsigned)sets->of[WEFT_MIN(collective, WEFT_NAMED_COLLECTIVES)];
}

/* The members of NCCL_ALGO's sets that come after the bits of enum weft_algorithm. */
enum weft_algo_bit {
	WEFT_ALGO_NVLS = 1 << 8,
	WEFT_ALGO_NVLS_TREE = 1 << 9,
	WEFT_ALGO_PAT = 1 << 10,
	WEFT_ALGO_DOUBLE_TREE = 1 << 11, /* Tree has two trees, even as the only algorithm */
};

/* What NCCL is asked to tell of its work. */
enum weft_profile {
	WEFT_PROFILE_OFF,
	WEFT_PROFILE_CALLS,
	WEFT_PROFILE_KERNELS,
};

struct weft_config {
	int transports;
	int connect_timeout;
	int retry_timeout;
	int stall_ms;
	int multipath_lanes;
	struct weft_ports port_range;
	int tcp_threads;
	char fuse[WEFT_VALUE_BYTES];
	int ib_use_cm;
	char dpdk_args[WEFT_VALUE_BYTES], dpdk_addr[WEFT_VALUE_BYTES];
	int dpdk_mtu, dpdk_queues;
	int unpack;
	int collnet;
	int rma; /* 1, 0 or WEFT_AUTO */
	char tuning_table[WEFT_VALUE_BYTES];
	char trace_folder[WEFT_VALUE_BYTES], dump_folder[WEFT_VALUE_BYTES];
	char job[WEFT_VALUE_BYTES];
	int profile; /* an enum weft_profile */

	struct weft_filter socket_ifname;
	int socket_family;
	int socket_sndbuf;
	int socket_rcvbuf;
	char comm_id[WEFT_VALUE_BYTES];

	int ib_disable;
	struct weft_filter ib_hca;
	int ib_pci_order;
	int ib_merge_nics;
	int ib_merge_vfs;
	int ib_qps;
	int ib_split_data;
	int ib_gid_index;
	int ib_addr_family;
	struct weft_subnet ib_addr_range;
	int ib_roce_version;
	int ib_flid_gid_index;
	int ib_tc;
	int ib_fifo_tc;
	int ib_sl;
	int ib_pkey;
	int ib_timeout;
	int ib_retry_cnt;
	int ib_ece;
	int ib_adaptive_routing;
	int ib_ar_threshold;
	int ib_relaxed_ordering;
	int dmabuf_enable;
	int gdr_flush_disable;
	int amd_strict_flush;

	int cpu_only;
	int deterministic;
	struct weft_collective_sets algorithms;
	int comm_blocking;
	struct weft_collective_sets protocols;
	int clip;
	int max_ctas;
	int p2p_disable;
	int p2p_level;
	int multi_rank_gpu;
	int force_flush;
	int runtime_connect;
	int graph_mixing;
	int launch_order_implicit;
	int rma_contexts;
	int rma_eager_init;
	int gdr_level;
	int cheap_fence_off;
	int nvtx_disable;
	int inject_faults;
	int shm_disable;
	int net_disable_intra;
	int connect_round_peers;
	int report_connect_progress;
	char host_id[WEFT_VALUE_BYTES];
	char net_plugin[WEFT_VALUE_BYTES];

	char topo_file[WEFT_VALUE_BYTES];
	char topo_dump_file[WEFT_VALUE_BYTES];
	int topo_dump_rank;
	int cross_nic;
	int pxn_disable;
	int nvls_enable, mnnvl_enable;
	int min_channels, max_channels;
	char msccl_folder[WEFT_VALUE_BYTES];
	char record[WEFT_VALUE_BYTES], replay_file[WEFT_VALUE_BYTES];
	char tuner_plugin[WEFT_VALUE_BYTES];
	int collnet_enable;
	int collnet_hosts;

	int debug;
	int debug_subsys;
	char debug_file[WEFT_VALUE_BYTES];
	int warn_enables_info;
};

enum weft_setting_type {
	WEFT_SWITCH,        /* int: 0 or 1 */
	WEFT_NUMBER,        /* int: min to max, or one of words */
	WEFT_CHOICE,        /* int: one of words */
	WEFT_LEVEL,         /* int: one of words, or one of NCCL's old numbers for a path type */
	WEFT_SET,           /* int: a list of words, ORed; a leading ^ inverts it */
	WEFT_SETS,          /* struct weft_collective_sets: lists as for WEFT_SET */
	WEFT_NAMES,         /* struct weft_filter */
	WEFT_SUBNET,        /* struct weft_subnet */
	WEFT_PORT_INTERVAL, /* struct weft_ports */
	WEFT_TEXT,          /* char[WEFT_VALUE_BYTES] */
};

struct weft_word {
	const char *text;
	int value;
};

struct weft_setting {
	const char *name;
	const char *default_value; /* parsed like a user's value; "" leaves the field zero */
	const char *help;
	const struct weft_word *words; /* ends with a NULL text */
	size_t offset;
	enum weft_setting_type type;
	int min, max;
	/* Only libweft or Weft's own logger reads the setting. Under NCCL it is NCCL's to check. */
	bool library_only;
	bool plugin_only; /* The library ignores it. */
};

/* The table ends with a row whose name is NULL. */
extern const struct weft_setting weft_settings[];

/* Fill config from env, a vector like environ. A missing or bad value gives the default_value. */
void weft_config_read(struct weft_config *config, char *const *env);

/*
 * Report each bad value and each unknown WEFT_ name in env as one sentence. Settings marked
 * library_only are checked only if with_library is set. Returns the number of reports.
 */
int weft_config_check(char *const *env, bool with_library, void (*report)(const char *problem));

enum weft_origin {
	WEFT_UNSET,
	WEFT_GIVEN,
	WEFT_REJECTED,
};

/* Returns whether env sets the setting. If it does, value receives the cleaned text. */
enum weft_origin weft_setting_lookup(const struct weft_setting *setting, char *const *env,
				     char value[WEFT_VALUE_BYTES]);

/* Describe the values that the setting takes. */
void weft_setting_accepts(const struct weft_setting *setting, char *text, size_t size);
/* Say in one line that the value is rejected, and what would be accepted. */
void weft_setting_describe_rejected(const struct weft_setting *setting, const char *value,
				    char *text, size_t size);

/*
 * Split NAME=value and return the value. The name is tidied too, because NCCL copies lines of
 * nccl.conf into the environment with whatever spaces, byte-order mark or `export` they had.
 */
const char *weft_setting_split(const char *entry, char name[WEFT_VARIABLE_BYTES]);

/*
 * Count the slips between a name, in any case, and a known one, which is in upper case and shorter
 * than WEFT_VARIABLE_BYTES. A slip adds a character, drops one or swaps two, so a wrong one is two.
 */
size_t weft_name_distance(const char *name, const char *known);

#endif
