/* Small parts of the kernels, whose machine code code_check.py reads. */
#include "device/work.h"

#include "device/dialect.h"

#include "device/block.h"
#include "device/elements.h"
#include "device/lines.h"
#include "device/move.h"
#include "device/rings.h"

WEFT_KERNEL void wait_for_message(block_state *self, const weft_work *work, open_operand *source)
{
	open_source(*self, *work, 0, nullptr, *source);
}

WEFT_KERNEL void encode_ones(uint32_t *out)
{
	*out = 0xf8f80000u | float8_e4m3::narrow(1) << 8 | float8_e5m2::narrow(1);
}
