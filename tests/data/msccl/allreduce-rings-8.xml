<!--
  An all-reduce in place, in RCCL's dialect. Each of two rings takes half of the data; one goes to
  the next rank, and the other to the third from it.
-->
<algo name="allreduce-rings-8" proto="LL128" nchannels="2" nchunksperloop="16" ngpus="8" coll="allreduce" inplace="1" outofplace="0" minBytes="1024" maxBytes="0">
  <gpu id="0" i_chunks="16" o_chunks="0" s_chunks="0">
    <tb id="0" send="1" recv="7" chan="0">
      <step s="0" type="s" srcbuf="i" srcoff="0" dstbuf="i" dstoff="0" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="1" type="rrs" srcbuf="i" srcoff="7" dstbuf="i" dstoff="7" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="2" type="rrs" srcbuf="i" srcoff="6" dstbuf="i" dstoff="6" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="3" type="rrs" srcbuf="i" srcoff="5" dstbuf="i" dstoff="5" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="4" type="rrs" srcbuf="i" srcoff="4" dstbuf="i" dstoff="4" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="5" type="rrs" srcbuf="i" srcoff="3" dstbuf="i" dstoff="3" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="6" type="rrs" srcbuf="i" srcoff="2" dstbuf="i" dstoff="2" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="7" type="rrcs" srcbuf="i" srcoff="1" dstbuf="i" dstoff="1" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="8" type="rcs" srcbuf="i" srcoff="0" dstbuf="i" dstoff="0" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="9" type="rcs" srcbuf="i" srcoff="7" dstbuf="i" dstoff="7" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="10" type="rcs" srcbuf="i" srcoff="6" dstbuf="i" dstoff="6" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="11" type="rcs" srcbuf="i" srcoff="5" dstbuf="i" dstoff="5" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="12" type="rcs" srcbuf="i" srcoff="4" dstbuf="i" dstoff="4" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="13" type="rcs" srcbuf="i" srcoff="3" dstbuf="i" dstoff="3" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="14" type="r" srcbuf="i" srcoff="2" dstbuf="i" dstoff="2" cnt="1" depid="-1" deps="-1" hasdep="0"/>
    </tb>
    <tb id="1" send="3" recv="5" chan="1">
      <step s="0" type="s" srcbuf="i" srcoff="8" dstbuf="i" dstoff="8" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="1" type="rrs" srcbuf="i" srcoff="13" dstbuf="i" dstoff="13" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="2" type="rrs" srcbuf="i" srcoff="10" dstbuf="i" dstoff="10" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="3" type="rrs" srcbuf="i" srcoff="15" dstbuf="i" dstoff="15" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="4" type="rrs" srcbuf="i" srcoff="12" dstbuf="i" dstoff="12" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="5" type="rrs" srcbuf="i" srcoff="9" dstbuf="i" dstoff="9" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="6" type="rrs" srcbuf="i" srcoff="14" dstbuf="i" dstoff="14" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="7" type="rrcs" srcbuf="i" srcoff="11" dstbuf="i" dstoff="11" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="8" type="rcs" srcbuf="i" srcoff="8" dstbuf="i" dstoff="8" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="9" type="rcs" srcbuf="i" srcoff="13" dstbuf="i" dstoff="13" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="10" type="rcs" srcbuf="i" srcoff="10" dstbuf="i" dstoff="10" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="11" type="rcs" srcbuf="i" srcoff="15" dstbuf="i" dstoff="15" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="12" type="rcs" srcbuf="i" srcoff="12" dstbuf="i" dstoff="12" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="13" type="rcs" srcbuf="i" srcoff="9" dstbuf="i" dstoff="9" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="14" type="r" srcbuf="i" srcoff="14" dstbuf="i" dstoff="14" cnt="1" depid="-1" deps="-1" hasdep="0"/>
    </tb>
  </gpu>
  <gpu id="1" i_chunks="16" o_chunks="0" s_chunks="0">
    <tb id="0" send="2" recv="0" chan="0">
      <step s="0" type="s" srcbuf="i" srcoff="1" dstbuf="i" dstoff="1" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="1" type="rrs" srcbuf="i" srcoff="0" dstbuf="i" dstoff="0" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="2" type="rrs" srcbuf="i" srcoff="7" dstbuf="i" dstoff="7" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="3" type="rrs" srcbuf="i" srcoff="6" dstbuf="i" dstoff="6" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="4" type="rrs" srcbuf="i" srcoff="5" dstbuf="i" dstoff="5" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="5" type="rrs" srcbuf="i" srcoff="4" dstbuf="i" dstoff="4" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="6" type="rrs" srcbuf="i" srcoff="3" dstbuf="i" dstoff="3" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="7" type="rrcs" srcbuf="i" srcoff="2" dstbuf="i" dstoff="2" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="8" type="rcs" srcbuf="i" srcoff="1" dstbuf="i" dstoff="1" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="9" type="rcs" srcbuf="i" srcoff="0" dstbuf="i" dstoff="0" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="10" type="rcs" srcbuf="i" srcoff="7" dstbuf="i" dstoff="7" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="11" type="rcs" srcbuf="i" srcoff="6" dstbuf="i" dstoff="6" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="12" type="rcs" srcbuf="i" srcoff="5" dstbuf="i" dstoff="5" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="13" type="rcs" srcbuf="i" srcoff="4" dstbuf="i" dstoff="4" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="14" type="r" srcbuf="i" srcoff="3" dstbuf="i" dstoff="3" cnt="1" depid="-1" deps="-1" hasdep="0"/>
    </tb>
    <tb id="1" send="4" recv="6" chan="1">
      <step s="0" type="s" srcbuf="i" srcoff="9" dstbuf="i" dstoff="9" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="1" type="rrs" srcbuf="i" srcoff="14" dstbuf="i" dstoff="14" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="2" type="rrs" srcbuf="i" srcoff="11" dstbuf="i" dstoff="11" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="3" type="rrs" srcbuf="i" srcoff="8" dstbuf="i" dstoff="8" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="4" type="rrs" srcbuf="i" srcoff="13" dstbuf="i" dstoff="13" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="5" type="rrs" srcbuf="i" srcoff="10" dstbuf="i" dstoff="10" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="6" type="rrs" srcbuf="i" srcoff="15" dstbuf="i" dstoff="15" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="7" type="rrcs" srcbuf="i" srcoff="12" dstbuf="i" dstoff="12" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="8" type="rcs" srcbuf="i" srcoff="9" dstbuf="i" dstoff="9" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="9" type="rcs" srcbuf="i" srcoff="14" dstbuf="i" dstoff="14" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="10" type="rcs" srcbuf="i" srcoff="11" dstbuf="i" dstoff="11" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="11" type="rcs" srcbuf="i" srcoff="8" dstbuf="i" dstoff="8" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="12" type="rcs" srcbuf="i" srcoff="13" dstbuf="i" dstoff="13" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="13" type="rcs" srcbuf="i" srcoff="10" dstbuf="i" dstoff="10" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="14" type="r" srcbuf="i" srcoff="15" dstbuf="i" dstoff="15" cnt="1" depid="-1" deps="-1" hasdep="0"/>
    </tb>
  </gpu>
  <gpu id="2" i_chunks="16" o_chunks="0" s_chunks="0">
    <tb id="0" send="3" recv="1" chan="0">
      <step s="0" type="s" srcbuf="i" srcoff="2" dstbuf="i" dstoff="2" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="1" type="rrs" srcbuf="i" srcoff="1" dstbuf="i" dstoff="1" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="2" type="rrs" srcbuf="i" srcoff="0" dstbuf="i" dstoff="0" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="3" type="rrs" srcbuf="i" srcoff="7" dstbuf="i" dstoff="7" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="4" type="rrs" srcbuf="i" srcoff="6" dstbuf="i" dstoff="6" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="5" type="rrs" srcbuf="i" srcoff="5" dstbuf="i" dstoff="5" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="6" type="rrs" srcbuf="i" srcoff="4" dstbuf="i" dstoff="4" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="7" type="rrcs" srcbuf="i" srcoff="3" dstbuf="i" dstoff="3" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="8" type="rcs" srcbuf="i" srcoff="2" dstbuf="i" dstoff="2" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="9" type="rcs" srcbuf="i" srcoff="1" dstbuf="i" dstoff="1" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="10" type="rcs" srcbuf="i" srcoff="0" dstbuf="i" dstoff="0" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="11" type="rcs" srcbuf="i" srcoff="7" dstbuf="i" dstoff="7" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="12" type="rcs" srcbuf="i" srcoff="6" dstbuf="i" dstoff="6" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="13" type="rcs" srcbuf="i" srcoff="5" dstbuf="i" dstoff="5" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="14" type="r" srcbuf="i" srcoff="4" dstbuf="i" dstoff="4" cnt="1" depid="-1" deps="-1" hasdep="0"/>
    </tb>
    <tb id="1" send="5" recv="7" chan="1">
      <step s="0" type="s" srcbuf="i" srcoff="10" dstbuf="i" dstoff="10" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="1" type="rrs" srcbuf="i" srcoff="15" dstbuf="i" dstoff="15" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="2" type="rrs" srcbuf="i" srcoff="12" dstbuf="i" dstoff="12" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="3" type="rrs" srcbuf="i" srcoff="9" dstbuf="i" dstoff="9" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="4" type="rrs" srcbuf="i" srcoff="14" dstbuf="i" dstoff="14" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="5" type="rrs" srcbuf="i" srcoff="11" dstbuf="i" dstoff="11" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="6" type="rrs" srcbuf="i" srcoff="8" dstbuf="i" dstoff="8" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="7" type="rrcs" srcbuf="i" srcoff="13" dstbuf="i" dstoff="13" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="8" type="rcs" srcbuf="i" srcoff="10" dstbuf="i" dstoff="10" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="9" type="rcs" srcbuf="i" srcoff="15" dstbuf="i" dstoff="15" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="10" type="rcs" srcbuf="i" srcoff="12" dstbuf="i" dstoff="12" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="11" type="rcs" srcbuf="i" srcoff="9" dstbuf="i" dstoff="9" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="12" type="rcs" srcbuf="i" srcoff="14" dstbuf="i" dstoff="14" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="13" type="rcs" srcbuf="i" srcoff="11" dstbuf="i" dstoff="11" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="14" type="r" srcbuf="i" srcoff="8" dstbuf="i" dstoff="8" cnt="1" depid="-1" deps="-1" hasdep="0"/>
    </tb>
  </gpu>
  <gpu id="3" i_chunks="16" o_chunks="0" s_chunks="0">
    <tb id="0" send="4" recv="2" chan="0">
      <step s="0" type="s" srcbuf="i" srcoff="3" dstbuf="i" dstoff="3" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="1" type="rrs" srcbuf="i" srcoff="2" dstbuf="i" dstoff="2" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="2" type="rrs" srcbuf="i" srcoff="1" dstbuf="i" dstoff="1" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="3" type="rrs" srcbuf="i" srcoff="0" dstbuf="i" dstoff="0" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="4" type="rrs" srcbuf="i" srcoff="7" dstbuf="i" dstoff="7" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="5" type="rrs" srcbuf="i" srcoff="6" dstbuf="i" dstoff="6" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="6" type="rrs" srcbuf="i" srcoff="5" dstbuf="i" dstoff="5" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="7" type="rrcs" srcbuf="i" srcoff="4" dstbuf="i" dstoff="4" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="8" type="rcs" srcbuf="i" srcoff="3" dstbuf="i" dstoff="3" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="9" type="rcs" srcbuf="i" srcoff="2" dstbuf="i" dstoff="2" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="10" type="rcs" srcbuf="i" srcoff="1" dstbuf="i" dstoff="1" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="11" type="rcs" srcbuf="i" srcoff="0" dstbuf="i" dstoff="0" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="12" type="rcs" srcbuf="i" srcoff="7" dstbuf="i" dstoff="7" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="13" type="rcs" srcbuf="i" srcoff="6" dstbuf="i" dstoff="6" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="14" type="r" srcbuf="i" srcoff="5" dstbuf="i" dstoff="5" cnt="1" depid="-1" deps="-1" hasdep="0"/>
    </tb>
    <tb id="1" send="6" recv="0" chan="1">
      <step s="0" type="s" srcbuf="i" srcoff="11" dstbuf="i" dstoff="11" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="1" type="rrs" srcbuf="i" srcoff="8" dstbuf="i" dstoff="8" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="2" type="rrs" srcbuf="i" srcoff="13" dstbuf="i" dstoff="13" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="3" type="rrs" srcbuf="i" srcoff="10" dstbuf="i" dstoff="10" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="4" type="rrs" srcbuf="i" srcoff="15" dstbuf="i" dstoff="15" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="5" type="rrs" srcbuf="i" srcoff="12" dstbuf="i" dstoff="12" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="6" type="rrs" srcbuf="i" srcoff="9" dstbuf="i" dstoff="9" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="7" type="rrcs" srcbuf="i" srcoff="14" dstbuf="i" dstoff="14" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="8" type="rcs" srcbuf="i" srcoff="11" dstbuf="i" dstoff="11" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="9" type="rcs" srcbuf="i" srcoff="8" dstbuf="i" dstoff="8" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="10" type="rcs" srcbuf="i" srcoff="13" dstbuf="i" dstoff="13" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="11" type="rcs" srcbuf="i" srcoff="10" dstbuf="i" dstoff="10" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="12" type="rcs" srcbuf="i" srcoff="15" dstbuf="i" dstoff="15" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="13" type="rcs" srcbuf="i" srcoff="12" dstbuf="i" dstoff="12" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="14" type="r" srcbuf="i" srcoff="9" dstbuf="i" dstoff="9" cnt="1" depid="-1" deps="-1" hasdep="0"/>
    </tb>
  </gpu>
  <gpu id="4" i_chunks="16" o_chunks="0" s_chunks="0">
    <tb id="0" send="5" recv="3" chan="0">
      <step s="0" type="s" srcbuf="i" srcoff="4" dstbuf="i" dstoff="4" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="1" type="rrs" srcbuf="i" srcoff="3" dstbuf="i" dstoff="3" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="2" type="rrs" srcbuf="i" srcoff="2" dstbuf="i" dstoff="2" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="3" type="rrs" srcbuf="i" srcoff="1" dstbuf="i" dstoff="1" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="4" type="rrs" srcbuf="i" srcoff="0" dstbuf="i" dstoff="0" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="5" type="rrs" srcbuf="i" srcoff="7" dstbuf="i" dstoff="7" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="6" type="rrs" srcbuf="i" srcoff="6" dstbuf="i" dstoff="6" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="7" type="rrcs" srcbuf="i" srcoff="5" dstbuf="i" dstoff="5" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="8" type="rcs" srcbuf="i" srcoff="4" dstbuf="i" dstoff="4" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="9" type="rcs" srcbuf="i" srcoff="3" dstbuf="i" dstoff="3" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="10" type="rcs" srcbuf="i" srcoff="2" dstbuf="i" dstoff="2" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="11" type="rcs" srcbuf="i" srcoff="1" dstbuf="i" dstoff="1" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="12" type="rcs" srcbuf="i" srcoff="0" dstbuf="i" dstoff="0" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="13" type="rcs" srcbuf="i" srcoff="7" dstbuf="i" dstoff="7" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="14" type="r" srcbuf="i" srcoff="6" dstbuf="i" dstoff="6" cnt="1" depid="-1" deps="-1" hasdep="0"/>
    </tb>
    <tb id="1" send="7" recv="1" chan="1">
      <step s="0" type="s" srcbuf="i" srcoff="12" dstbuf="i" dstoff="12" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="1" type="rrs" srcbuf="i" srcoff="9" dstbuf="i" dstoff="9" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="2" type="rrs" srcbuf="i" srcoff="14" dstbuf="i" dstoff="14" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="3" type="rrs" srcbuf="i" srcoff="11" dstbuf="i" dstoff="11" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="4" type="rrs" srcbuf="i" srcoff="8" dstbuf="i" dstoff="8" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="5" type="rrs" srcbuf="i" srcoff="13" dstbuf="i" dstoff="13" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="6" type="rrs" srcbuf="i" srcoff="10" dstbuf="i" dstoff="10" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="7" type="rrcs" srcbuf="i" srcoff="15" dstbuf="i" dstoff="15" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="8" type="rcs" srcbuf="i" srcoff="12" dstbuf="i" dstoff="12" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="9" type="rcs" srcbuf="i" srcoff="9" dstbuf="i" dstoff="9" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="10" type="rcs" srcbuf="i" srcoff="14" dstbuf="i" dstoff="14" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="11" type="rcs" srcbuf="i" srcoff="11" dstbuf="i" dstoff="11" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="12" type="rcs" srcbuf="i" srcoff="8" dstbuf="i" dstoff="8" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="13" type="rcs" srcbuf="i" srcoff="13" dstbuf="i" dstoff="13" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="14" type="r" srcbuf="i" srcoff="10" dstbuf="i" dstoff="10" cnt="1" depid="-1" deps="-1" hasdep="0"/>
    </tb>
  </gpu>
  <gpu id="5" i_chunks="16" o_chunks="0" s_chunks="0">
    <tb id="0" send="6" recv="4" chan="0">
      <step s="0" type="s" srcbuf="i" srcoff="5" dstbuf="i" dstoff="5" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="1" type="rrs" srcbuf="i" srcoff="4" dstbuf="i" dstoff="4" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="2" type="rrs" srcbuf="i" srcoff="3" dstbuf="i" dstoff="3" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="3" type="rrs" srcbuf="i" srcoff="2" dstbuf="i" dstoff="2" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="4" type="rrs" srcbuf="i" srcoff="1" dstbuf="i" dstoff="1" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="5" type="rrs" srcbuf="i" srcoff="0" dstbuf="i" dstoff="0" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="6" type="rrs" srcbuf="i" srcoff="7" dstbuf="i" dstoff="7" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="7" type="rrcs" srcbuf="i" srcoff="6" dstbuf="i" dstoff="6" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="8" type="rcs" srcbuf="i" srcoff="5" dstbuf="i" dstoff="5" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="9" type="rcs" srcbuf="i" srcoff="4" dstbuf="i" dstoff="4" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="10" type="rcs" srcbuf="i" srcoff="3" dstbuf="i" dstoff="3" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="11" type="rcs" srcbuf="i" srcoff="2" dstbuf="i" dstoff="2" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="12" type="rcs" srcbuf="i" srcoff="1" dstbuf="i" dstoff="1" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="13" type="rcs" srcbuf="i" srcoff="0" dstbuf="i" dstoff="0" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="14" type="r" srcbuf="i" srcoff="7" dstbuf="i" dstoff="7" cnt="1" depid="-1" deps="-1" hasdep="0"/>
    </tb>
    <tb id="1" send="0" recv="2" chan="1">
      <step s="0" type="s" srcbuf="i" srcoff="13" dstbuf="i" dstoff="13" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="1" type="rrs" srcbuf="i" srcoff="10" dstbuf="i" dstoff="10" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="2" type="rrs" srcbuf="i" srcoff="15" dstbuf="i" dstoff="15" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="3" type="rrs" srcbuf="i" srcoff="12" dstbuf="i" dstoff="12" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="4" type="rrs" srcbuf="i" srcoff="9" dstbuf="i" dstoff="9" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="5" type="rrs" srcbuf="i" srcoff="14" dstbuf="i" dstoff="14" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="6" type="rrs" srcbuf="i" srcoff="11" dstbuf="i" dstoff="11" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="7" type="rrcs" srcbuf="i" srcoff="8" dstbuf="i" dstoff="8" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="8" type="rcs" srcbuf="i" srcoff="13" dstbuf="i" dstoff="13" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="9" type="rcs" srcbuf="i" srcoff="10" dstbuf="i" dstoff="10" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="10" type="rcs" srcbuf="i" srcoff="15" dstbuf="i" dstoff="15" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="11" type="rcs" srcbuf="i" srcoff="12" dstbuf="i" dstoff="12" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="12" type="rcs" srcbuf="i" srcoff="9" dstbuf="i" dstoff="9" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="13" type="rcs" srcbuf="i" srcoff="14" dstbuf="i" dstoff="14" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="14" type="r" srcbuf="i" srcoff="11" dstbuf="i" dstoff="11" cnt="1" depid="-1" deps="-1" hasdep="0"/>
    </tb>
  </gpu>
  <gpu id="6" i_chunks="16" o_chunks="0" s_chunks="0">
    <tb id="0" send="7" recv="5" chan="0">
      <step s="0" type="s" srcbuf="i" srcoff="6" dstbuf="i" dstoff="6" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="1" type="rrs" srcbuf="i" srcoff="5" dstbuf="i" dstoff="5" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="2" type="rrs" srcbuf="i" srcoff="4" dstbuf="i" dstoff="4" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="3" type="rrs" srcbuf="i" srcoff="3" dstbuf="i" dstoff="3" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="4" type="rrs" srcbuf="i" srcoff="2" dstbuf="i" dstoff="2" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="5" type="rrs" srcbuf="i" srcoff="1" dstbuf="i" dstoff="1" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="6" type="rrs" srcbuf="i" srcoff="0" dstbuf="i" dstoff="0" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="7" type="rrcs" srcbuf="i" srcoff="7" dstbuf="i" dstoff="7" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="8" type="rcs" srcbuf="i" srcoff="6" dstbuf="i" dstoff="6" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="9" type="rcs" srcbuf="i" srcoff="5" dstbuf="i" dstoff="5" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="10" type="rcs" srcbuf="i" srcoff="4" dstbuf="i" dstoff="4" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="11" type="rcs" srcbuf="i" srcoff="3" dstbuf="i" dstoff="3" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="12" type="rcs" srcbuf="i" srcoff="2" dstbuf="i" dstoff="2" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="13" type="rcs" srcbuf="i" srcoff="1" dstbuf="i" dstoff="1" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="14" type="r" srcbuf="i" srcoff="0" dstbuf="i" dstoff="0" cnt="1" depid="-1" deps="-1" hasdep="0"/>
    </tb>
    <tb id="1" send="1" recv="3" chan="1">
      <step s="0" type="s" srcbuf="i" srcoff="14" dstbuf="i" dstoff="14" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="1" type="rrs" srcbuf="i" srcoff="11" dstbuf="i" dstoff="11" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="2" type="rrs" srcbuf="i" srcoff="8" dstbuf="i" dstoff="8" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="3" type="rrs" srcbuf="i" srcoff="13" dstbuf="i" dstoff="13" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="4" type="rrs" srcbuf="i" srcoff="10" dstbuf="i" dstoff="10" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="5" type="rrs" srcbuf="i" srcoff="15" dstbuf="i" dstoff="15" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="6" type="rrs" srcbuf="i" srcoff="12" dstbuf="i" dstoff="12" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="7" type="rrcs" srcbuf="i" srcoff="9" dstbuf="i" dstoff="9" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="8" type="rcs" srcbuf="i" srcoff="14" dstbuf="i" dstoff="14" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="9" type="rcs" srcbuf="i" srcoff="11" dstbuf="i" dstoff="11" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="10" type="rcs" srcbuf="i" srcoff="8" dstbuf="i" dstoff="8" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="11" type="rcs" srcbuf="i" srcoff="13" dstbuf="i" dstoff="13" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="12" type="rcs" srcbuf="i" srcoff="10" dstbuf="i" dstoff="10" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="13" type="rcs" srcbuf="i" srcoff="15" dstbuf="i" dstoff="15" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="14" type="r" srcbuf="i" srcoff="12" dstbuf="i" dstoff="12" cnt="1" depid="-1" deps="-1" hasdep="0"/>
    </tb>
  </gpu>
  <gpu id="7" i_chunks="16" o_chunks="0" s_chunks="0">
    <tb id="0" send="0" recv="6" chan="0">
      <step s="0" type="s" srcbuf="i" srcoff="7" dstbuf="i" dstoff="7" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="1" type="rrs" srcbuf="i" srcoff="6" dstbuf="i" dstoff="6" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="2" type="rrs" srcbuf="i" srcoff="5" dstbuf="i" dstoff="5" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="3" type="rrs" srcbuf="i" srcoff="4" dstbuf="i" dstoff="4" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="4" type="rrs" srcbuf="i" srcoff="3" dstbuf="i" dstoff="3" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="5" type="rrs" srcbuf="i" srcoff="2" dstbuf="i" dstoff="2" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="6" type="rrs" srcbuf="i" srcoff="1" dstbuf="i" dstoff="1" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="7" type="rrcs" srcbuf="i" srcoff="0" dstbuf="i" dstoff="0" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="8" type="rcs" srcbuf="i" srcoff="7" dstbuf="i" dstoff="7" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="9" type="rcs" srcbuf="i" srcoff="6" dstbuf="i" dstoff="6" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="10" type="rcs" srcbuf="i" srcoff="5" dstbuf="i" dstoff="5" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="11" type="rcs" srcbuf="i" srcoff="4" dstbuf="i" dstoff="4" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="12" type="rcs" srcbuf="i" srcoff="3" dstbuf="i" dstoff="3" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="13" type="rcs" srcbuf="i" srcoff="2" dstbuf="i" dstoff="2" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="14" type="r" srcbuf="i" srcoff="1" dstbuf="i" dstoff="1" cnt="1" depid="-1" deps="-1" hasdep="0"/>
    </tb>
    <tb id="1" send="2" recv="4" chan="1">
      <step s="0" type="s" srcbuf="i" srcoff="15" dstbuf="i" dstoff="15" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="1" type="rrs" srcbuf="i" srcoff="12" dstbuf="i" dstoff="12" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="2" type="rrs" srcbuf="i" srcoff="9" dstbuf="i" dstoff="9" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="3" type="rrs" srcbuf="i" srcoff="14" dstbuf="i" dstoff="14" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="4" type="rrs" srcbuf="i" srcoff="11" dstbuf="i" dstoff="11" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="5" type="rrs" srcbuf="i" srcoff="8" dstbuf="i" dstoff="8" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="6" type="rrs" srcbuf="i" srcoff="13" dstbuf="i" dstoff="13" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="7" type="rrcs" srcbuf="i" srcoff="10" dstbuf="i" dstoff="10" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="8" type="rcs" srcbuf="i" srcoff="15" dstbuf="i" dstoff="15" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="9" type="rcs" srcbuf="i" srcoff="12" dstbuf="i" dstoff="12" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="10" type="rcs" srcbuf="i" srcoff="9" dstbuf="i" dstoff="9" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="11" type="rcs" srcbuf="i" srcoff="14" dstbuf="i" dstoff="14" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="12" type="rcs" srcbuf="i" srcoff="11" dstbuf="i" dstoff="11" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="13" type="rcs" srcbuf="i" srcoff="8" dstbuf="i" dstoff="8" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="14" type="r" srcbuf="i" srcoff="13" dstbuf="i" dstoff="13" cnt="1" depid="-1" deps="-1" hasdep="0"/>
    </tb>
  </gpu>
</algo>
