/*
 * Fuzzing the topology reader. A file that it accepts must give valid rank_topo structs, and the
 * same ones after it is written and read again.
 */
#include <string.h>

#include "base/util.h"
#include "collectives/topo/topo.h"
#include "tests/fuzz/fuzz.h"

#define BROADCOM(bus)                                                                              \
	("<pci busid='" bus                                                                        \
	 "' vendor='0x1000' subsystem_vendor='0x1000' device='0xc010' subsystem_device='0xa000'>")

/*
 * Each input byte from 0x80 up stands for a snippet, so that short fuzzing runs get past the
 * syntax.
 */
static const char *const snippets[] = {
	"</cpu><cpu numaid='1' affinity='f,0'>",
	"</cpu><cpu host_hash='0x2'>",
	BROADCOM("0:1:0.0"),
	BROADCOM("0:2:0.0"),
	"<pci busid='0:3:0.0' link_speed='8 GT/s' link_width='4'>",
	"</pci>",
	"<pci busid='0:4:0.0'><gpu rank='0' sm='90' clique='1'>",
	"<pci busid='0:5:0.0'><gpu rank='1' gcn='gfx90a'>",
	"<pci busid='0:6:0.0'><gpu rank='2'>",
	"</gpu></pci>",
	"<nvlink target='0:4:0.0' count='2'/>",
	"<xgmi target='0:5:0.0' count='255'/>",
	"<nvlink tclass='0x068000' count='18'/>",
	"<c2c bw='44712' count='10'/>",
	"<pcilink target='0:1:0.0'/>",
	"<nic><net name='a' dev='0' speed='400000' port='1'/><net name='b' dev='1'/></nic>",
};

/* An input that starts with < is a whole file. */
static void expand(const uint8_t *data, size_t size, FILE *file)
{
	if (size && *data == '<') {
		fwrite(data, 1, size, file);
		return;
	}
	fputs("<system version='1'><cpu>", file);
	for (size_t i = 0; i < size; i++) {
		if (data[i] < 0x80)
			fputc(data[i], file);
		else
			fputs(snippets[data[i] % (sizeof(snippets) / sizeof(*snippets))], file);
	}
	fputs("</cpu></system>", file);
}

/* This frees the text. Returns NULL if the reader refuses it. */
static struct weft_topo *parse(char *text, size_t size)
{
	struct weft_topo *topo = weft_topo_create();
	FILE *file = fmemopen(text, size, "r");
	char why[320];
	bool good = weft_topo_read(topo, file, why, sizeof(why));

	fclose(file);
	free(text);
	if (good)
		return topo;
	require(!strncmp(why, "line ", 5) && !strchr(why, '\n'));
	weft_topo_free(topo);
	return NULL;
}

static void compare(const struct weft_topo *topo, const struct weft_topo *copy)
{
	char buses[WEFT_MAX_LOCAL_RANKS][16];
	int local_ranks = weft_topo_gpus(topo, buses, WEFT_MAX_LOCAL_RANKS);
	const char (*gpus)[16] = local_ranks ? (const char (*)[16])buses : NULL;

	require(weft_topo_gpus(copy, NULL, 0) == local_ranks);
	local_ranks = WEFT_MAX(WEFT_MIN(local_ranks, WEFT_MAX_LOCAL_RANKS), 1);
	for (int local_rank = 0; local_rank < local_ranks; local_rank++) {
		struct weft_rank_topo rank_topo, again;

		weft_topo_describe_rank(topo, gpus, local_ranks, local_rank, NULL, &rank_topo);
		weft_topo_describe_rank(copy, gpus, local_ranks, local_rank, NULL, &again);
		require(rank_topo.peer_paths[local_rank].type == WEFT_PATH_LOC &&
			rank_topo.nic_count == again.nic_count);
		require(!memcmp(rank_topo.peer_paths, again.peer_paths,
				sizeof(rank_topo.peer_paths)));
		require(!memcmp(rank_topo.nics, again.nics, sizeof(rank_topo.nics)));
		for (int i = 0; i < rank_topo.nic_count; i++)
			require(rank_topo.nics[i].rate &&
				rank_topo.nics[i].path.type < WEFT_PATH_NET &&
				weft_topo_nic_name(topo, rank_topo.nics[i].device));
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct weft_topo *topo, *copy;
	size_t len;
	char *text;
	FILE *file = open_memstream(&text, &len);

	expand(data, size, file);
	fclose(file);
	topo = parse(text, len);
	if (!topo)
		return 0;
	file = open_memstream(&text, &len);
	weft_topo_write(topo, file);
	fclose(file);
	copy = parse(text, len);
	require(copy != NULL);
	compare(topo, copy);
	weft_topo_free(topo);
	weft_topo_free(copy);
	return 0;
}
