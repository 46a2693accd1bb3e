<!--
  An all-reduce in place, in Microsoft's dialect. Each of two trees takes half of the data; the
  first has rank 0 as its root and rank 1 as its inner node, and the second is its mirror image.
  Ranks have different numbers of blocks.
-->
<algo name="allreduce-trees-4" proto="LL" nchannels="2" nchunksperloop="6" ngpus="4" coll="allreduce" inplace="1">
  <gpu id="0" i_chunks="6" o_chunks="0" s_chunks="0">
    <tb id="0" send="1" recv="1" chan="0">
      <step s="0" type="rrcs" srcbuf="i" srcoff="0" dstbuf="i" dstoff="0" cnt="3" depid="-1" deps="-1" hasdep="0"/>
    </tb>
    <tb id="1" send="2" recv="2" chan="1">
      <step s="0" type="s" srcbuf="i" srcoff="3" dstbuf="i" dstoff="3" cnt="3" depid="-1" deps="-1" hasdep="0"/>
      <step s="1" type="r" srcbuf="i" srcoff="3" dstbuf="i" dstoff="3" cnt="3" depid="-1" deps="-1" hasdep="0"/>
    </tb>
  </gpu>
  <gpu id="1" i_chunks="6" o_chunks="0" s_chunks="0">
    <tb id="0" send="2" recv="2" chan="0">
      <step s="0" type="rrc" srcbuf="i" srcoff="0" dstbuf="i" dstoff="0" cnt="3" depid="-1" deps="-1" hasdep="1"/>
      <step s="1" type="s" srcbuf="i" srcoff="0" dstbuf="i" dstoff="0" cnt="3" depid="2" deps="1" hasdep="0"/>
    </tb>
    <tb id="1" send="-1" recv="3" chan="0">
      <step s="0" type="rrc" srcbuf="i" srcoff="0" dstbuf="i" dstoff="0" cnt="3" depid="0" deps="0" hasdep="1"/>
    </tb>
    <tb id="2" send="0" recv="0" chan="0">
      <step s="0" type="s" srcbuf="i" srcoff="0" dstbuf="i" dstoff="0" cnt="3" depid="1" deps="0" hasdep="0"/>
      <step s="1" type="r" srcbuf="i" srcoff="0" dstbuf="i" dstoff="0" cnt="3" depid="-1" deps="-1" hasdep="1"/>
    </tb>
    <tb id="3" send="3" recv="-1" chan="0">
      <step s="0" type="s" srcbuf="i" srcoff="0" dstbuf="i" dstoff="0" cnt="3" depid="2" deps="1" hasdep="0"/>
    </tb>
    <tb id="4" send="2" recv="2" chan="1">
      <step s="0" type="s" srcbuf="i" srcoff="3" dstbuf="i" dstoff="3" cnt="3" depid="-1" deps="-1" hasdep="0"/>
      <step s="1" type="r" srcbuf="i" srcoff="3" dstbuf="i" dstoff="3" cnt="3" depid="-1" deps="-1" hasdep="0"/>
    </tb>
  </gpu>
  <gpu id="2" i_chunks="6" o_chunks="0" s_chunks="0">
    <tb id="0" send="1" recv="1" chan="0">
      <step s="0" type="s" srcbuf="i" srcoff="0" dstbuf="i" dstoff="0" cnt="3" depid="-1" deps="-1" hasdep="0"/>
      <step s="1" type="r" srcbuf="i" srcoff="0" dstbuf="i" dstoff="0" cnt="3" depid="-1" deps="-1" hasdep="0"/>
    </tb>
    <tb id="1" send="1" recv="1" chan="1">
      <step s="0" type="rrc" srcbuf="i" srcoff="3" dstbuf="i" dstoff="3" cnt="3" depid="-1" deps="-1" hasdep="1"/>
      <step s="1" type="s" srcbuf="i" srcoff="3" dstbuf="i" dstoff="3" cnt="3" depid="3" deps="1" hasdep="0"/>
    </tb>
    <tb id="2" send="-1" recv="0" chan="1">
      <step s="0" type="rrc" srcbuf="i" srcoff="3" dstbuf="i" dstoff="3" cnt="3" depid="1" deps="0" hasdep="1"/>
    </tb>
    <tb id="3" send="3" recv="3" chan="1">
      <step s="0" type="s" srcbuf="i" srcoff="3" dstbuf="i" dstoff="3" cnt="3" depid="2" deps="0" hasdep="0"/>
      <step s="1" type="r" srcbuf="i" srcoff="3" dstbuf="i" dstoff="3" cnt="3" depid="-1" deps="-1" hasdep="1"/>
    </tb>
    <tb id="4" send="0" recv="-1" chan="1">
      <step s="0" type="s" srcbuf="i" srcoff="3" dstbuf="i" dstoff="3" cnt="3" depid="3" deps="1" hasdep="0"/>
    </tb>
  </gpu>
  <gpu id="3" i_chunks="6" o_chunks="0" s_chunks="0">
    <tb id="0" send="1" recv="1" chan="0">
      <step s="0" type="s" srcbuf="i" srcoff="0" dstbuf="i" dstoff="0" cnt="3" depid="-1" deps="-1" hasdep="0"/>
      <step s="1" type="r" srcbuf="i" srcoff="0" dstbuf="i" dstoff="0" cnt="3" depid="-1" deps="-1" hasdep="0"/>
    </tb>
    <tb id="1" send="2" recv="2" chan="1">
      <step s="0" type="rrcs" srcbuf="i" srcoff="3" dstbuf="i" dstoff="3" cnt="3" depid="-1" deps="-1" hasdep="0"/>
    </tb>
  </gpu>
</algo>
