/* The settings. Parsing, checks, `weft env` and docs/settings.md all come from these rows. */
#include <limits.h>
#include <sys/socket.h>

#include "base/log.h"
#include "base/settings.h"

#define FIELD(name) offsetof(struct weft_config, name)

static const struct weft_word automatic[] = { { "auto", WEFT_AUTO }, { 0 } };

static const struct weft_word profiles[] = { { "off", WEFT_PROFILE_OFF },
					     { "calls", WEFT_PROFILE_CALLS },
					     { "kernels", WEFT_PROFILE_KERNELS },
					     { 0 } };

static const struct weft_word offers[] = {
	{ "auto", WEFT_AUTO }, { "on", 1 }, { "off", 0 }, { 0 }
};

static const struct weft_word transports[] = {
	{ "ib", WEFT_IB }, { "tcp", WEFT_TCP }, { "dpdk", WEFT_DPDK }, { 0 }
};

static const struct weft_word connectors[] = { { "verbs", 0 }, { "rdma_cm", 1 }, { 0 } };

static const struct weft_word devices[] = { { "auto", 0 }, { "cpu", 1 }, { 0 } };

/* A setting that has no automatic value starts at the second word. */
static const struct weft_word path_types[] = {
	{ "auto", WEFT_AUTO },    { "LOC", WEFT_PATH_LOC }, { "NVL", WEFT_PATH_NVL },
	{ "NVB", WEFT_PATH_NVB }, { "C2C", WEFT_PATH_C2C }, { "PIX", WEFT_PATH_PIX },
	{ "PXB", WEFT_PATH_PXB }, { "P2C", WEFT_PATH_P2C }, { "PXN", WEFT_PATH_PXN },
	{ "PHB", WEFT_PATH_PHB }, { "SYS", WEFT_PATH_SYS }, { 0 },
};

/* Each value is the bit of a member of enum weft_protocol. */
static const struct weft_word protocols[] = { { "LL", 1 }, { "LL128", 2 }, { "Simple", 4 }, { 0 } };

/* Each number is the bit of a member of enum weft_algorithm. */
static const struct weft_word algorithms[] = {
	{ "Ring", 1 },
	{ "Tree", 2 },
	{ "DoubleTree", 2 | WEFT_ALGO_DOUBLE_TREE },
	{ "Halving", 4 },
	{ "Doubling", 8 },
	{ "Direct", 16 },
	{ "OneShot", 32 },
	{ "TwoLevel", 64 },
	{ "CollNet", 128 },
	{ "CollNetDirect", 128 },
	{ "CollNetChain", 128 },
	{ "NVLS", WEFT_ALGO_NVLS },
	{ "NVLSTree", WEFT_ALGO_NVLS_TREE },
	{ "PAT", WEFT_ALGO_PAT },
	{ 0 },
};

static const struct weft_word families[] = { { "AF_INET", AF_INET },
					     { "AF_INET6", AF_INET6 },
					     { 0 } };

static const struct weft_word levels[] = {
	{ "NONE", WEFT_NONE },
	{ "VERSION", WEFT_VERSION_ONLY },
	{ "WARN", WEFT_WARN },
	{ "INFO", WEFT_INFO },
	{ "ABORT", WEFT_ABORT },
	{ "TRACE", WEFT_TRACE },
	{ 0 },
};

static const struct weft_word subsystems[] = {
	{ "INIT", 0x1 },         { "COLL", 0x2 },
	{ "P2P", 0x4 },          { "SHM", 0x8 },
	{ "NET", 0x10 },         { "GRAPH", 0x20 },
	{ "TUNING", 0x40 },      { "ENV", 0x80 },
	{ "ALLOC", 0x100 },      { "CALL", 0x200 },
	{ "PROXY", 0x400 },      { "NVLS", 0x800 },
	{ "BOOTSTRAP", 0x1000 }, { "REG", 0x2000 },
	{ "PROFILE", 0x4000 },   { "RAS", 0x8000 },
	{ "DESTROY", 0x10000 },  { "ALLOC_HOST", 0x20000 },
	{ "ALL", ~0 },           { 0 },
};

/* clang-format off */
const struct weft_setting weft_settings[] = {
	{ .name = "WEFT_TRANSPORTS", .type = WEFT_SET, .default_value = "ib,tcp,dpdk", .words = transports,
	  .offset = FIELD(transports),
	  .help = "Transports that may carry data. Weft offers the RDMA ports if there are any, else "
		  "DPDK's ports if DPDK is set up, else the TCP interfaces. Connections are always "
		  "set up over TCP." },
	{ .name = "WEFT_CONNECT_TIMEOUT", .type = WEFT_NUMBER, .default_value = "60", .min = 1, .max = 86400,
	  .offset = FIELD(connect_timeout),
	  .help = "Seconds to keep trying to make a connection. If the peer's host answers, the peer "
		  "itself may take any time." },
	{ .name = "WEFT_RETRY_TIMEOUT", .type = WEFT_NUMBER, .default_value = "300", .min = 1, .max = 86400,
	  .offset = FIELD(retry_timeout),
	  .help = "Seconds to keep trying once a connection has no path left. An exiting process "
		  "delivers its last messages for as long." },
	{ .name = "WEFT_STALL_MS", .type = WEFT_NUMBER, .default_value = "1000", .min = 40, .max = 600000,
	  .offset = FIELD(stall_ms),
	  .help = "Milliseconds without an acknowledgement, beyond the measured round trip, after "
		  "which another path is looked for. Other timers scale with it." },
	{ .name = "WEFT_MULTIPATH_LANES", .type = WEFT_NUMBER, .default_value = "256", .min = 0,
	  .max = 65536, .offset = FIELD(multipath_lanes),
	  .help = "The most extra sockets and RoCE queue pairs that a process keeps, to spread its "
		  "busy connections over more paths. 0 turns multipath off." },
	{ .name = "WEFT_PORT_RANGE", .type = WEFT_PORT_INTERVAL, .default_value = "", .offset = FIELD(port_range),
	  .help = "Ports to listen on, for firewalls. A process takes one TCP port, and may take the "
		  "UDP port of the same number. Unset, the kernel picks." },
	{ .name = "WEFT_FUSE", .type = WEFT_TEXT, .default_value = "", .offset = FIELD(fuse),
	  .help = "Groups such as a,b;c,d. Each replaces the named RDMA ports or TCP interfaces, up "
		  "to 8, by one device that stripes over them." },
	{ .name = "WEFT_IB_CONNECT", .type = WEFT_CHOICE, .default_value = "verbs", .words = connectors,
	  .offset = FIELD(ib_use_cm),
	  .help = "rdma_cm, if set at both ends, lets the kernel resolve routes and connect RoCE "
		  "lanes." },
	{ .name = "WEFT_TCP_THREADS", .type = WEFT_NUMBER, .default_value = "auto", .min = 0, .max = 16,
	  .words = automatic, .offset = FIELD(tcp_threads),
	  .help = "Copy threads for large TCP messages, and so worker lanes per connection. "
		  "With 0 the calling thread copies. auto follows the cores the process may use." },
	{ .name = "WEFT_DPDK_ARGS", .type = WEFT_TEXT, .default_value = "", .offset = FIELD(dpdk_args),
	  .help = "Arguments for DPDK's EAL, which name the ports. A ; separates the arguments "
		  "of a host's processes." },
	{ .name = "WEFT_DPDK_ADDR", .type = WEFT_TEXT, .default_value = "", .offset = FIELD(dpdk_addr),
	  .help = "Each DPDK port's address, as 10.0.0.5/24 or 10.0.0.5/24 via 10.0.0.1. A comma "
		  "separates ports, and a ; separates the processes of a host." },
	{ .name = "WEFT_DPDK_MTU", .type = WEFT_NUMBER, .default_value = "1500", .min = 576, .max = 9600,
	  .offset = FIELD(dpdk_mtu),
	  .help = "The largest IP packet on DPDK's ports. A lane uses less if its route needs it." },
	{ .name = "WEFT_DPDK_QUEUES", .type = WEFT_NUMBER, .default_value = "auto", .min = 1, .max = 8,
	  .words = automatic, .offset = FIELD(dpdk_queues),
	  .help = "Queues on each DPDK port, and so cores that share a large message. auto follows "
		  "the cores the process may use." },
	{ .name = "WEFT_UNPACK", .type = WEFT_SWITCH, .default_value = "0", .offset = FIELD(unpack),
	  .help = "1 leaves what DPDK or TCP receives where it arrived, for the GPU to gather. All ranks "
		  "need the same, and NCCL needs NCCL_ALGO=Ring." },
	{ .name = "WEFT_TUNING_TABLE", .type = WEFT_TEXT, .default_value = "", .offset = FIELD(tuning_table),
	  .help = "A file from `weft tune`, which chooses algorithms for the library and for NCCL. All "
		  "ranks need the same." },
	{ .name = "WEFT_TRACE_DIR", .type = WEFT_TEXT, .default_value = "", .offset = FIELD(trace_folder),
	  .help = "A local folder for the counters that `weft top` and `weft why` read. Unset, "
		  "/dev/shm/weft-UID." },
	{ .name = "WEFT_DUMP_DIR", .type = WEFT_TEXT, .default_value = "", .offset = FIELD(dump_folder),
	  .help = "A folder, best shared by all hosts, to which a process copies its counters "
		  "on an error, an abort or a stall." },
	{ .name = "WEFT_JOB", .type = WEFT_TEXT, .default_value = "", .offset = FIELD(job),
	  .help = "The job's name in `weft why` and in metrics, cut to 63 bytes. Unset, it is the "
		  "launcher's id for the job." },
	{ .name = "WEFT_PROFILE", .type = WEFT_CHOICE, .default_value = "calls", .words = profiles,
	  .plugin_only = true, .offset = FIELD(profile),
	  .help = "What NCCL reports to `weft why`. kernels also times collectives on the GPU, which "
		  "finds a slow GPU but costs latency and a core. The library ignores it." },
	{ .name = "WEFT_COLLNET", .type = WEFT_SWITCH, .default_value = "0", .offset = FIELD(collnet),
	  .help = "1 loads Weft's CollNet module, which reduces in software, and offers every device "
		  "for CollNet." },
	{ .name = "WEFT_RMA", .type = WEFT_CHOICE, .default_value = "auto", .words = offers,
	  .plugin_only = true, .offset = FIELD(rma),
	  .help = "Whether NCCL's one-sided operations go through Weft. off leaves them to NCCL's own "
		  "code. So does auto, unless Weft is NCCL's network and an RDMA adapter reaches GPU "
		  "memory. All ranks need the same. The library ignores it." },

	{ .name = "NCCL_SOCKET_IFNAME", .type = WEFT_NAMES, .default_value = "",
	  .offset = FIELD(socket_ifname),
	  .help = "Interfaces for TCP and for connection set-up. Unset, any may be used, and the devices "
		  "are the first of these groups that is not empty: ib*, the subnet of NCCL_COMM_ID, "
		  "ordinary ones, lo with a routable address, containers' veths, docker*, lo, virbr*." },
	{ .name = "NCCL_SOCKET_FAMILY", .type = WEFT_CHOICE, .default_value = "", .words = families,
	  .offset = FIELD(socket_family),
	  .help = "Use only IPv4 or only IPv6. Unset, both, IPv4 first." },
	{ .name = "NCCL_SOCKET_SNDBUF", .type = WEFT_NUMBER, .default_value = "-1", .min = -1, .max = INT_MAX,
	  .offset = FIELD(socket_sndbuf),
	  .help = "Send buffer of each socket, in bytes. -1 lets the kernel size it." },
	{ .name = "NCCL_SOCKET_RCVBUF", .type = WEFT_NUMBER, .default_value = "-1", .min = -1, .max = INT_MAX,
	  .offset = FIELD(socket_rcvbuf),
	  .help = "Receive buffer of each socket, in bytes. -1 lets the kernel size it." },
	{ .name = "NCCL_COMM_ID", .type = WEFT_TEXT, .default_value = "", .offset = FIELD(comm_id),
	  .help = "The job's root, as host:port. Its subnet guides the choice of interface." },

	{ .name = "NCCL_IB_DISABLE", .type = WEFT_SWITCH, .default_value = "0", .offset = FIELD(ib_disable),
	  .help = "1 skips all RDMA ports." },
	{ .name = "NCCL_IB_HCA", .type = WEFT_NAMES, .default_value = "", .offset = FIELD(ib_hca),
	  .help = "RDMA adapters and ports to use. Unset, every active port. An entry "
		  "name:port:rail:plane also gives NCCL the port's rail and plane." },
	{ .name = "NCCL_IB_DEVICE_PCI_ORDER", .type = WEFT_SWITCH, .default_value = "1",
	  .offset = FIELD(ib_pci_order),
	  .help = "1 numbers the adapters by PCI address. 0 keeps the order of libibverbs." },
	{ .name = "NCCL_IB_MERGE_NICS", .type = WEFT_SWITCH, .default_value = "1",
	  .offset = FIELD(ib_merge_nics),
	  .help = "0 keeps the ports of a card apart: Weft does not fuse them, and refuses when "
		  "NCCL asks. WEFT_FUSE still applies." },
	{ .name = "NCCL_IB_MERGE_VFS", .type = WEFT_SWITCH, .default_value = "1",
	  .offset = FIELD(ib_merge_vfs),
	  .help = "0 reports SR-IOV functions at their own PCI address instead of their card's." },
	{ .name = "NCCL_IB_QPS_PER_CONNECTION", .type = WEFT_NUMBER, .default_value = "auto",
	  .min = 1, .max = 128, .words = automatic, .offset = FIELD(ib_qps),
	  .help = "Queue pairs per port, up to 16 per connection. auto is 1, or on a bond one per "
		  "member. The sender's value applies." },
	{ .name = "NCCL_IB_SPLIT_DATA_ON_QPS", .type = WEFT_NUMBER, .default_value = "auto",
	  .min = 0, .max = 1, .words = automatic, .offset = FIELD(ib_split_data),
	  .help = "0 sends a message on one queue pair of each port, taking them in turn. 1 splits "
		  "every message over all of them. auto splits from 256 KiB." },
	{ .name = "NCCL_IB_GID_INDEX", .type = WEFT_NUMBER, .default_value = "-1",
	  .min = -1, .max = 255, .offset = FIELD(ib_gid_index),
	  .help = "RoCE GID table entry. -1 tries the port's addresses in turn, starting with RoCE "
		  "v2, this network namespace and IPv4." },
	{ .name = "NCCL_IB_ADDR_FAMILY", .type = WEFT_CHOICE, .default_value = "",
	  .words = families, .offset = FIELD(ib_addr_family),
	  .help = "Take only GIDs of this family." },
	{ .name = "NCCL_IB_ADDR_RANGE", .type = WEFT_SUBNET, .default_value = "",
	  .offset = FIELD(ib_addr_range),
	  .help = "Take only GIDs in this range." },
	{ .name = "NCCL_IB_ROCE_VERSION_NUM", .type = WEFT_NUMBER, .default_value = "auto",
	  .min = 1, .max = 2, .words = automatic, .offset = FIELD(ib_roce_version),
	  .help = "Take only GIDs of this RoCE version. auto prefers 2." },
	{ .name = "NCCL_IB_ROUTABLE_FLID_GID_INDEX", .type = WEFT_NUMBER, .default_value = "1",
	  .min = 0, .max = 255, .offset = FIELD(ib_flid_gid_index),
	  .help = "InfiniBand GID table entry that holds the FLID, by which other subnets reach the "
		  "port. If it holds none, entry 0 is used." },
	{ .name = "NCCL_IB_TC", .type = WEFT_NUMBER, .default_value = "-1",
	  .min = -1, .max = 255, .offset = FIELD(ib_tc),
	  .help = "Traffic class byte. -1 takes the communicator's on RoCE, else 0. The sender's "
		  "applies to both ends." },
	{ .name = "NCCL_IB_FIFO_TC", .type = WEFT_NUMBER, .default_value = "-1",
	  .min = -1, .max = 255, .offset = FIELD(ib_fifo_tc),
	  .help = "Traffic class byte of what a receiver sends on RoCE, which is credits and "
		  "acknowledgements. -1 takes that of the data." },
	{ .name = "NCCL_IB_SL", .type = WEFT_NUMBER, .default_value = "-1",
	  .min = -1, .max = 15, .offset = FIELD(ib_sl),
	  .help = "Service level. -1 takes the communicator's traffic class on InfiniBand, else "
		  "0. The sender's applies to both ends." },
	{ .name = "NCCL_IB_PKEY", .type = WEFT_NUMBER, .default_value = "0",
	  .min = 0, .max = 65535, .offset = FIELD(ib_pkey),
	  .help = "Index of the partition key in the port's table." },
	{ .name = "NCCL_IB_TIMEOUT", .type = WEFT_NUMBER, .default_value = "auto", .min = 0, .max = 31,
	  .words = automatic, .offset = FIELD(ib_timeout),
	  .help = "An adapter waits 4.096 us x 2^n for an acknowledgement; 0 waits for ever, and auto "
		  "is 20. If it is given, a silent port is kept until the adapter gives up, unless "
		  "another lane of the connection works." },
	{ .name = "NCCL_IB_RETRY_CNT", .type = WEFT_NUMBER, .default_value = "7", .min = 0, .max = 7,
	  .offset = FIELD(ib_retry_cnt),
	  .help = "How many times an adapter resends after NCCL_IB_TIMEOUT before it gives up." },
	{ .name = "NCCL_IB_ECE_ENABLE", .type = WEFT_SWITCH, .default_value = "1",
	  .offset = FIELD(ib_ece),
	  .help = "0 skips enhanced connection establishment, by which adapters agree on vendor "
		  "features." },
	{ .name = "NCCL_IB_ADAPTIVE_ROUTING", .type = WEFT_NUMBER, .default_value = "auto",
	  .min = 0, .max = 1, .words = automatic, .offset = FIELD(ib_adaptive_routing),
	  .help = "1 sends a large fragment as a plain write and then a write with immediate, so that "
		  "the fabric may route the data adaptively. auto is 1 on InfiniBand and 0 on RoCE." },
	{ .name = "NCCL_IB_AR_THRESHOLD", .type = WEFT_NUMBER, .default_value = "8192",
	  .min = 0, .max = INT_MAX, .offset = FIELD(ib_ar_threshold),
	  .help = "For NCCL_IB_ADAPTIVE_ROUTING, a fragment of more bytes than this is large." },
	{ .name = "NCCL_IB_PCI_RELAXED_ORDERING", .type = WEFT_NUMBER, .default_value = "2",
	  .min = 0, .max = 2, .offset = FIELD(ib_relaxed_ordering),
	  .help = "1 or 2 registers data buffers with PCIe relaxed ordering, and 0 without." },
	{ .name = "NCCL_DMABUF_ENABLE", .type = WEFT_SWITCH, .default_value = "1",
	  .offset = FIELD(dmabuf_enable),
	  .help = "0 never registers GPU memory as a dma-buf." },
	{ .name = "NCCL_GDR_FLUSH_DISABLE", .type = WEFT_SWITCH, .default_value = "0",
	  .offset = FIELD(gdr_flush_disable),
	  .help = "1 skips the read that flushes a receive into GPU memory." },
	{ .name = "RCCL_GDR_FLUSH_GPU_MEM_NO_RELAXED_ORDERING", .type = WEFT_SWITCH, .default_value = "1",
	  .offset = FIELD(amd_strict_flush),
	  .help = "On AMD GPUs, 1 makes a flush a strictly ordered write and then a read. 0 makes it "
		  "a read alone." },

	{ .name = "WEFT_DEVICE", .type = WEFT_CHOICE, .default_value = "auto", .words = devices,
	  .library_only = true, .offset = FIELD(cpu_only),
	  .help = "Library: cpu makes communicators work on host memory even where there is a GPU." },
	{ .name = "WEFT_DETERMINISTIC", .type = WEFT_SWITCH, .default_value = "0",
	  .library_only = true, .offset = FIELD(deterministic),
	  .help = "Library: 1 reduces in rank order, so that the bits depend on nothing but the "
		  "inputs and the ranks." },
	{ .name = "NCCL_ALGO", .type = WEFT_SETS, .default_value = "", .words = algorithms, .library_only = true,
	  .offset = FIELD(algorithms),
	  .help = "Library: the algorithms to choose from, such as ring,tree;allreduce:tree. NVLS, "
		  "NVLSTree and PAT are passed over. If none is left that serves a collective, any "
		  "may. With Tree alone, an all-reduce's sums do not depend on its size." },
	{ .name = "WEFT_CLIP", .type = WEFT_SWITCH, .default_value = "0", .library_only = true,
	  .offset = FIELD(clip),
	  .help = "Library: 1 clips a sum of half or bfloat16 that overflows to the largest finite "
		  "value." },
	{ .name = "NCCL_PROTO", .type = WEFT_SETS, .default_value = "", .words = protocols, .library_only = true,
	  .offset = FIELD(protocols),
	  .help = "Library: the protocols that a GPU's collectives choose from." },
	{ .name = "NCCL_MAX_CTAS", .type = WEFT_NUMBER, .default_value = "0", .min = 0, .max = INT_MAX,
	  .library_only = true, .offset = FIELD(max_ctas),
	  .help = "Library: the most blocks that a kernel may have. Unless it is 0, it overrides "
		  "maxCTAs in a communicator's config." },
	{ .name = "NCCL_P2P_DISABLE", .type = WEFT_SWITCH, .default_value = "0", .library_only = true,
	  .offset = FIELD(p2p_disable),
	  .help = "Library: 1 goes through host memory between the GPUs of one host." },
	{ .name = "NCCL_P2P_LEVEL", .type = WEFT_LEVEL, .default_value = "auto",
	  .words = path_types, .library_only = true, .offset = FIELD(p2p_level),
	  .help = "Library: how far apart two GPUs may be and still use each other's memory. auto "
		  "is PXB, but on AMD's processors SYS for AMD's GPUs or for a pair." },
	{ .name = "NCCL_MULTI_RANK_GPU_ENABLE", .type = WEFT_SWITCH, .default_value = "0", .library_only = true,
	  .offset = FIELD(multi_rank_gpu),
	  .help = "Library: 1 lets ncclCommInitAll list a GPU twice. Otherwise ranks may always share one." },
	{ .name = "NCCL_NET_FORCE_FLUSH", .type = WEFT_SWITCH, .default_value = "0", .library_only = true,
	  .offset = FIELD(force_flush),
	  .help = "Library: 1 flushes every receive into GPU memory, even where the GPU needs no flush." },
	{ .name = "NCCL_RUNTIME_CONNECT", .type = WEFT_SWITCH, .default_value = "1", .library_only = true,
	  .offset = FIELD(runtime_connect),
	  .help = "Library: 0 connects a GPU's collectives in init, and not on first use. If one rank "
		  "has that, all do it." },
	{ .name = "NCCL_NUM_RMA_CTX", .type = WEFT_NUMBER, .default_value = "auto", .min = 0, .max = 1 << 16,
	  .words = automatic, .library_only = true, .offset = FIELD(rma_contexts),
	  .help = "Library: how many contexts puts and signals may name. It overrides numRmaCtx in a "
		  "communicator's config." },
	{ .name = "NCCL_RMA_EAGER_INIT", .type = WEFT_NUMBER, .default_value = "auto", .min = 0, .max = 1,
	  .words = automatic, .library_only = true, .offset = FIELD(rma_eager_init),
	  .help = "Library: 1 allows signals before any window is registered. It overrides rmaEagerInit "
		  "in a communicator's config." },
	{ .name = "NCCL_GRAPH_MIXING_SUPPORT", .type = WEFT_NUMBER, .default_value = "auto", .min = 0, .max = 1,
	  .words = automatic, .library_only = true, .offset = FIELD(graph_mixing),
	  .help = "Library: 0 leaves it to the program to order the replays of CUDA graphs with a "
		  "communicator's other calls. It overrides graphUsageMode in a communicator's config." },
	{ .name = "NCCL_LAUNCH_ORDER_IMPLICIT", .type = WEFT_NUMBER, .default_value = "auto", .min = 0, .max = 1,
	  .words = automatic, .library_only = true, .offset = FIELD(launch_order_implicit),
	  .help = "Library: 1 begins the kernels of a GPU's communicators in the order of their calls. It "
		  "overrides launchOrderImplicit in a communicator's config." },
	{ .name = "NCCL_NET_GDR_LEVEL", .type = WEFT_LEVEL, .default_value = "P2C",
	  .words = path_types + 1, .offset = FIELD(gdr_level),
	  .help = "How far from a GPU a NIC may be and still use its memory. LOC is never, PIX is through "
		  "one PCIe switch, PXB through several, P2C through a Grace CPU, PHB under one host bridge, "
		  "and SYS anywhere. "
		  "A backup port that is further takes GPU memory only after a trial." },
	{ .name = "RCCL_GFX942_CHEAP_FENCE_OFF", .type = WEFT_SWITCH, .default_value = "0", .library_only = true,
	  .offset = FIELD(cheap_fence_off),
	  .help = "Library: 1 writes a gfx942's cache back before each flag, even for uncached slots." },
	{ .name = "NCCL_NVTX_DISABLE", .type = WEFT_SWITCH, .default_value = "0", .library_only = true,
	  .offset = FIELD(nvtx_disable),
	  .help = "Library: 1 leaves out the profiler range around each operation on a GPU." },
	{ .name = "RCCL_INJECT_FAULTS", .type = WEFT_NUMBER, .default_value = "0", .min = 0, .max = INT_MAX,
	  .library_only = true, .offset = FIELD(inject_faults),
	  .help = "Library: 1 delays warps at random after barriers, in a build with FAULT_INJECTION." },
	{ .name = "NCCL_COMM_BLOCKING", .type = WEFT_NUMBER, .default_value = "-1", .min = -1, .max = 1,
	  .library_only = true, .offset = FIELD(comm_blocking),
	  .help = "Library: 0 or 1 overrides the blocking field of every communicator's config." },
	{ .name = "NCCL_HOSTID", .type = WEFT_TEXT, .default_value = "", .library_only = true,
	  .offset = FIELD(host_id),
	  .help = "Library: ranks with different values are taken to be on different hosts." },
	{ .name = "NCCL_SHM_DISABLE", .type = WEFT_SWITCH, .default_value = "0", .library_only = true,
	  .offset = FIELD(shm_disable),
	  .help = "Library: 1 uses the network between ranks of one host too." },
	{ .name = "NCCL_NET_DISABLE_INTRA", .type = WEFT_SWITCH, .default_value = "0", .library_only = true,
	  .offset = FIELD(net_disable_intra),
	  .help = "Library: 1 makes it an error if ranks of one host would use the network." },
	{ .name = "NCCL_NET_PLUGIN", .type = WEFT_TEXT, .default_value = "", .library_only = true,
	  .offset = FIELD(net_plugin),
	  .help = "Library: a net plugin to use in place of Weft's, as a path or the X of "
		  "libnccl-net-X.so. Given a list, the first that loads is used." },
	{ .name = "NCCL_CONNECT_ROUND_MAX_PEERS", .type = WEFT_NUMBER, .default_value = "128", .min = 1,
	  .max = INT_MAX, .library_only = true, .offset = FIELD(connect_round_peers),
	  .help = "Library: a rank connects to at most so many ranks on either side at a time." },
	{ .name = "NCCL_REPORT_CONNECT_PROGRESS", .type = WEFT_SWITCH, .default_value = "0", .library_only = true,
	  .offset = FIELD(report_connect_progress),
	  .help = "Library: 1 has rank 0 print how far connecting has come, when it takes over a "
		  "second." },

	{ .name = "NCCL_TOPO_FILE", .type = WEFT_TEXT, .default_value = "", .library_only = true,
	  .offset = FIELD(topo_file),
	  .help = "Library: a topology in NCCL's or RCCL's XML, which detection then completes. "
		  "A file that is missing or empty draws a warning." },
	{ .name = "NCCL_TOPO_DUMP_FILE", .type = WEFT_TEXT, .default_value = "", .library_only = true,
	  .offset = FIELD(topo_dump_file),
	  .help = "Library: a file to write the topology to." },
	{ .name = "NCCL_TOPO_DUMP_FILE_RANK", .type = WEFT_NUMBER, .default_value = "0", .min = 0,
	  .max = INT_MAX, .library_only = true, .offset = FIELD(topo_dump_rank),
	  .help = "Library: the rank that writes NCCL_TOPO_DUMP_FILE." },
	{ .name = "NCCL_CROSS_NIC", .type = WEFT_NUMBER, .default_value = "2", .min = 0, .max = 2,
	  .library_only = true, .offset = FIELD(cross_nic),
	  .help = "Library: 0 never crosses from one rail to another, 1 does so freely, and 2 only in "
		  "sends and all-to-all plans that have no relay. The strictest rank's applies." },
	{ .name = "NCCL_PXN_DISABLE", .type = WEFT_SWITCH, .default_value = "0", .library_only = true,
	  .offset = FIELD(pxn_disable),
	  .help = "Library: 1 never relays through the GPU next to a NIC." },
	{ .name = "NCCL_NVLS_ENABLE", .type = WEFT_NUMBER, .default_value = "2", .min = 0, .max = 2,
	  .library_only = true, .offset = FIELD(nvls_enable),
	  .help = "Library: 0 drops the notice that NVLink multicast is present and unused." },
	{ .name = "NCCL_MNNVL_ENABLE", .type = WEFT_NUMBER, .default_value = "2", .min = 0, .max = 2,
	  .library_only = true, .offset = FIELD(mnnvl_enable),
	  .help = "Library: 0 drops the notice that NVLink between hosts is present and unused." },
	{ .name = "NCCL_MIN_NCHANNELS", .type = WEFT_NUMBER, .default_value = "0", .min = 0, .max = INT_MAX,
	  .library_only = true, .offset = FIELD(min_channels),
	  .help = "Library: the fewest rings, up to 32, and the fewest blocks that a kernel may have." },
	{ .name = "NCCL_MAX_NCHANNELS", .type = WEFT_NUMBER, .default_value = "0", .min = 0, .max = INT_MAX,
	  .library_only = true, .offset = FIELD(max_channels),
	  .help = "Library: the most rings and blocks. 0 sets no limit." },
	{ .name = "WEFT_RECORD", .type = WEFT_TEXT, .default_value = "", .library_only = true,
	  .offset = FIELD(record),
	  .help = "Library: record every call for `weft replay`. BASE.EXT gives each process the file "
		  "BASE.PID.HOST.EXT." },
	{ .name = "RCCL_REPLAY_FILE", .type = WEFT_TEXT, .default_value = "", .library_only = true,
	  .offset = FIELD(replay_file),
	  .help = "Library: another name for WEFT_RECORD, which wins if both are set." },
	{ .name = "MSCCL_ALGO_DIR", .type = WEFT_TEXT, .default_value = "", .library_only = true,
	  .offset = FIELD(msccl_folder),
	  .help = "Library: a folder of MSCCL schedules, which serve the calls that they match. All "
		  "ranks need the same." },
	{ .name = "NCCL_TUNER_PLUGIN", .type = WEFT_TEXT, .default_value = "", .library_only = true,
	  .offset = FIELD(tuner_plugin),
	  .help = "Library: a tuner, as a path or the X of libnccl-tuner-X.so, or none. Unset, the "
		  "tuner in NCCL_NET_PLUGIN." },
	{ .name = "NCCL_COLLNET_ENABLE", .type = WEFT_NUMBER, .default_value = "-1", .min = -1, .max = 1,
	  .library_only = true, .offset = FIELD(collnet_enable),
	  .help = "Library: 1 uses the net plugin's CollNet. -1 leaves it to a config's collnetEnable, "
		  "which is off by default." },
	{ .name = "NCCL_COLLNET_NODE_THRESHOLD", .type = WEFT_NUMBER, .default_value = "2", .min = 0,
	  .max = INT_MAX, .library_only = true, .offset = FIELD(collnet_hosts),
	  .help = "Library: the fewest hosts for CollNet." },

	{ .name = "NCCL_DEBUG", .type = WEFT_CHOICE, .default_value = "WARN", .words = levels,
	  .library_only = true, .offset = FIELD(debug),
	  .help = "Log level. Under NCCL, NCCL's own logger applies NCCL_DEBUG and the other logging "
		  "variables, and prints nothing while NCCL_DEBUG is unset." },
	{ .name = "NCCL_DEBUG_SUBSYS", .type = WEFT_SET, .default_value = "INIT,BOOTSTRAP,ENV",
	  .words = subsystems, .library_only = true, .offset = FIELD(debug_subsys),
	  .help = "Subsystems to log. Weft's devices are under INIT, its settings under ENV, its "
		  "connections under NET and its registrations under REG." },
	{ .name = "NCCL_DEBUG_FILE", .type = WEFT_TEXT, .default_value = "", .library_only = true,
	  .offset = FIELD(debug_file),
	  .help = "Log to this file instead of standard error. %h is the host and %p the process." },
	{ .name = "NCCL_WARN_ENABLE_DEBUG_INFO", .type = WEFT_SWITCH, .default_value = "0", .library_only = true,
	  .offset = FIELD(warn_enables_info),
	  .help = "1 raises the log level to INFO after the first warning." },
	{ 0 },
};
/* clang-format on */
