/*
 * The algSelection of an ncclCollConfig_t. It picks kernels by their names. A word stands for every
 * name that begins with it, and ^word for all others. Words joined by + must all hold, and commas
 * part alternatives. Case and white space do not count.
 */
#include <ctype.h>

#include "collectives/api/config.h"
#include "device/work.h"

#define ALL_REDUCE WEFT_BIT(WEFT_ALL_REDUCE)
#define ALL_GATHER WEFT_BIT(WEFT_ALL_GATHER)
#define REDUCE_SCATTER WEFT_BIT(WEFT_REDUCE_SCATTER)
#define SHARES (ALL_GATHER | REDUCE_SCATTER)
#define SELECTABLE (ALL_REDUCE | SHARES | WEFT_BIT(WEFT_BROADCAST) | WEFT_BIT(WEFT_REDUCE))
#define LACKING WEFT_ALGORITHMS /* stands for an algorithm that only NCCL has */

#define EACH_PROTOCOL(name, collectives, algorithm)                                                \
	{ name "_LL", collectives, algorithm, WEFT_LL },                                           \
		{ name "_LL128", collectives, algorithm, WEFT_LL128 },                             \
	{                                                                                          \
		name "_SIMPLE", collectives, algorithm, WEFT_SIMPLE                                \
	}
#define ONLY_NCCL(name, collectives) { name, collectives, LACKING, WEFT_SIMPLE }

static const struct named_kernel {
	const char *name;
	uint64_t nccl_collectives; /* a bit for each that NCCL 2.32 has it for */
	enum weft_algorithm algorithm;
	enum weft_protocol protocol;
} kernels[] = {
	EACH_PROTOCOL("RING", SELECTABLE, WEFT_RING),
	EACH_PROTOCOL("TREE", ALL_REDUCE, WEFT_TREE),
	EACH_PROTOCOL("HALVING", 0, WEFT_HALVING),
	EACH_PROTOCOL("DOUBLING", 0, WEFT_DOUBLING),
	EACH_PROTOCOL("DIRECT", 0, WEFT_DIRECT),
	EACH_PROTOCOL("ONESHOT", 0, WEFT_ONE_SHOT),
	EACH_PROTOCOL("TWOLEVEL", 0, WEFT_TWO_LEVEL),
	{ "COLLNET_DIRECT_SIMPLE", ALL_REDUCE | SHARES, WEFT_COLLNET, WEFT_SIMPLE },
	{ "COLLNET_CHAIN_SIMPLE", ALL_REDUCE, WEFT_COLLNET, WEFT_SIMPLE },
	EACH_PROTOCOL("GENK_RING", SELECTABLE, LACKING),
	EACH_PROTOCOL("GENK_TREE", ALL_REDUCE, LACKING),
	ONLY_NCCL("NVLS_SIMPLE", ALL_REDUCE | SHARES),
	ONLY_NCCL("NVLSTREE_SIMPLE", ALL_REDUCE),
	ONLY_NCCL("PAT_SIMPLE", SHARES),
	ONLY_NCCL("SYMK_AGXLL_R", ALL_REDUCE),
	ONLY_NCCL("SYMK_AGXLLMC_R", ALL_REDUCE),
	ONLY_NCCL("SYMK_RSXTMALD_AGXTMAST", ALL_REDUCE),
	ONLY_NCCL("SYMK_RSXLD_AGXST", ALL_REDUCE),
	ONLY_NCCL("SYMK_RSXLDMC_AGXSTMC", ALL_REDUCE),
	ONLY_NCCL("SYMK_LL", SHARES),
	ONLY_NCCL("SYMK_LLMC", ALL_GATHER),
	ONLY_NCCL("SYMK_TMAST", ALL_GATHER),
	ONLY_NCCL("SYMK_ST", ALL_GATHER),
	ONLY_NCCL("SYMK_TMASTMC", ALL_GATHER),
	ONLY_NCCL("SYMK_STMC", ALL_GATHER),
	ONLY_NCCL("SYMK_RAILRING_LSASTMC", ALL_GATHER),
	ONLY_NCCL("SYMK_TMALD", REDUCE_SCATTER),
	ONLY_NCCL("SYMK_LD", REDUCE_SCATTER),
	ONLY_NCCL("SYMK_LDMC", REDUCE_SCATTER),
	ONLY_NCCL("SYMK_RAILA2A_LSALD", REDUCE_SCATTER),
	ONLY_NCCL("SYMK_RAILA2A_LSALDMC", REDUCE_SCATTER),
};

#define KERNELS WEFT_ARRAY_SIZE(kernels)
#define ALL_KERNELS ((UINT64_C(1) << KERNELS) - 1)
static_assert(KERNELS < 64, "a set of kernels is one word");

static bool begins_with(const char *name, const char *word, const char *end)
{
	for (; word < end; word++)
		if (!isspace((unsigned char)*word) && toupper((unsigned char)*word) != *name++)
			return false;
	return true;
}

static const char *skip_space(const char *text)
{
	while (isspace((unsigned char)*text))
		text++;
	return text;
}

/* Returns the kernels that a word, which may be negated, stands for; or 0 if it is no name. */
static uint64_t parse_word(const char *word, const char *end)
{
	bool is_negated = *word == '^';
	uint64_t set = 0;

	if (is_negated)
		word = skip_space(word + 1);
	for (size_t i = 0; word < end && i < KERNELS; i++)
		if (begins_with(kernels[i].name, word, end))
			set |= UINT64_C(1) << i;
	return set && is_negated ? ALL_KERNELS & ~set : set;
}

/* As in NCCL, empty words and empty alternatives are passed over. */
static const char *parse_selection(const char *text, uint64_t *selected)
{
	uint64_t alternative = ALL_KERNELS;
	bool has_word = false;

	for (const char *end = text; *end; text = end + 1) {
		text = skip_space(text);
		end = text + strcspn(text, "+,");
		if (end > text) {
			uint64_t set = parse_word(text, end);

			if (!set)
				return "has a word that is no algorithm";
			alternative &= set;
			has_word = true;
		}
		if (*end == '+' || !has_word)
			continue;
		if (!alternative)
			return "joins words by + that exclude each other";
		*selected |= alternative;
		alternative = ALL_KERNELS;
		has_word = false;
	}
	return NULL;
}

/*
 * A call's limits allow each of their algorithms with each of their protocols. So take the largest
 * of the algorithms' sets of protocols, and only the algorithms for which all of it is selected.
 */
static void set_limits(const unsigned protocols[WEFT_ALGORITHMS], struct weft_call_limits *limits)
{
	unsigned largest = 0;

	for (int algorithm = 0; algorithm < WEFT_ALGORITHMS; algorithm++)
		if (__builtin_popcount(protocols[algorithm]) > __builtin_popcount(largest))
			largest = protocols[algorithm];
	for (enum weft_algorithm algorithm = 0; algorithm < WEFT_ALGORITHMS; algorithm++) {
		unsigned needed = weft_algorithm_is_simple_only(algorithm)
					  ? largest & WEFT_BIT(WEFT_SIMPLE)
					  : largest;

		if (needed && (protocols[algorithm] & needed) == needed)
			limits->algorithms |= (uint8_t)WEFT_BIT(algorithm);
	}
	limits->protocols = (uint8_t)largest;
}

/* Whether NCCL could run one of its kernels here. Some need an NVSwitch, and some symmetric
 * windows. */
static bool nccl_could_run(const struct named_kernel *kernel, const struct weft_call *call)
{
	const struct weft_comm *comm = call->comm;
	const struct weft_graph *graph = &comm->graph;

	if (!(kernel->nccl_collectives & WEFT_BIT(call->signature.collective)))
		return false;
	if (!strncmp(kernel->name, "SYMK", 4))
		return atomic_load(&comm->api->wants_symmetric_memory);
	if (strncmp(kernel->name, "NVLS", 4) != 0)
		return true;
	return graph->rank_topos[0].has_nvswitch &&
	       !weft_peers_share_gpu(&comm->peers[0], &comm->peers[1]);
}

/* If only NCCL has the kernels that are selected, the call gets no limit. */
const char *weft_alg_selection_apply(const char *selection, struct weft_call *call)
{
	enum weft_collective collective = call->signature.collective;
	const struct weft_graph *graph = &call->comm->graph;
	unsigned protocols[WEFT_ALGORITHMS] = { 0 };
	bool has_kernel = false;
	uint64_t selected = 0;
	const char *why;

	if (!(SELECTABLE & WEFT_BIT(collective)) || graph->ranks == 1)
		return NULL; /* There is nothing to choose. */
	why = parse_selection(selection, &selected);
	if (why)
		return why;
	for (; selected; selected &= selected - 1) {
		const struct named_kernel *kernel = &kernels[__builtin_ctzll(selected)];
		bool runs = kernel->algorithm != LACKING &&
			    weft_algorithm_supports(kernel->algorithm, collective, graph);

		if (runs)
			protocols[kernel->algorithm] |= WEFT_BIT(kernel->protocol);
		if (runs || nccl_could_run(kernel, call))
			has_kernel = true;
	}
	if (!has_kernel)
		return "names no algorithm that can run this collective here";
	set_limits(protocols, &call->limits);
	return NULL;
}
