/* Registering memory with an adapter. */
#include "net-ib/ib.h"

int weft_ib_register(struct weft_ib_rail *rail, void *base, size_t len, unsigned access,
		     struct ibv_mr **out)
{
	*out = ibv_reg_mr(rail->pd, base, len, access);
	if (*out)
		return 0;
	return weft_fail(errno, "%s: cannot pin %zu bytes at %p%s", rail->rail.name, len, base,
			 errno == ENOMEM ? " (check that 'ulimit -l' allows it)" : "");
}

int weft_ib_pin(struct weft_rail *rail, void *base, size_t len, struct weft_pin *pin)
{
	struct ibv_mr *mr;
	int err = weft_ib_register(weft_ib_rail_of(rail), base, len,
				   IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE, &mr);

	if (!err)
		*pin = (struct weft_pin){ mr, mr->lkey, mr->rkey };
	return err;
}

void weft_ib_unpin(struct weft_pin *pin)
{
	ibv_dereg_mr(pin->object);
}
