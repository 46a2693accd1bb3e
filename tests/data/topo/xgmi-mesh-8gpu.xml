<!--
  Eight AMD GPUs with an xGMI link between every two, in RCCL's dialect. Each GPU shares a PCIe
  switch with a NIC of its own.
-->
<system version="2">
  <cpu numaid="0" affinity="00000000,ffffffff" arch="x86_64" vendor="AuthenticAMD">
    <pci busid="0000:10:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:12:00.0" class="0x120000" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="0" sm="304" gcn="gfx942" rank="0" gdr="1">
          <xgmi target="0000:2e:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:4a:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:66:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:82:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:9e:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:ba:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:d6:00.0" count="1" tclass="0x120000"/>
        </gpu>
      </pci>
      <pci busid="0000:13:00.0" class="0x020000" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic>
          <net name="bnxt_re0" dev="0" speed="400000" port="1" gdr="1"/>
        </nic>
      </pci>
    </pci>
    <pci busid="0000:2c:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:2e:00.0" class="0x120000" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="1" sm="304" gcn="gfx942" rank="1" gdr="1">
          <xgmi target="0000:12:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:4a:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:66:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:82:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:9e:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:ba:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:d6:00.0" count="1" tclass="0x120000"/>
        </gpu>
      </pci>
      <pci busid="0000:2f:00.0" class="0x020000" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic>
          <net name="bnxt_re1" dev="1" speed="400000" port="1" gdr="1"/>
        </nic>
      </pci>
    </pci>
    <pci busid="0000:48:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:4a:00.0" class="0x120000" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="2" sm="304" gcn="gfx942" rank="2" gdr="1">
          <xgmi target="0000:12:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:2e:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:66:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:82:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:9e:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:ba:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:d6:00.0" count="1" tclass="0x120000"/>
        </gpu>
      </pci>
      <pci busid="0000:4b:00.0" class="0x020000" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic>
          <net name="bnxt_re2" dev="2" speed="400000" port="1" gdr="1"/>
        </nic>
      </pci>
    </pci>
    <pci busid="0000:64:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:66:00.0" class="0x120000" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="3" sm="304" gcn="gfx942" rank="3" gdr="1">
          <xgmi target="0000:12:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:2e:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:4a:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:82:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:9e:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:ba:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:d6:00.0" count="1" tclass="0x120000"/>
        </gpu>
      </pci>
      <pci busid="0000:67:00.0" class="0x020000" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic>
          <net name="bnxt_re3" dev="3" speed="400000" port="1" gdr="1"/>
        </nic>
      </pci>
    </pci>
  </cpu>
  <cpu numaid="1" affinity="ffffffff,00000000" arch="x86_64" vendor="AuthenticAMD">
    <pci busid="0000:80:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:82:00.0" class="0x120000" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="4" sm="304" gcn="gfx942" rank="4" gdr="1">
          <xgmi target="0000:12:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:2e:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:4a:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:66:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:9e:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:ba:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:d6:00.0" count="1" tclass="0x120000"/>
        </gpu>
      </pci>
      <pci busid="0000:83:00.0" class="0x020000" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic>
          <net name="bnxt_re4" dev="4" speed="400000" port="1" gdr="1"/>
        </nic>
      </pci>
    </pci>
    <pci busid="0000:9c:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:9e:00.0" class="0x120000" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="5" sm="304" gcn="gfx942" rank="5" gdr="1">
          <xgmi target="0000:12:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:2e:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:4a:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:66:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:82:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:ba:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:d6:00.0" count="1" tclass="0x120000"/>
        </gpu>
      </pci>
      <pci busid="0000:9f:00.0" class="0x020000" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic>
          <net name="bnxt_re5" dev="5" speed="400000" port="1" gdr="1"/>
        </nic>
      </pci>
    </pci>
    <pci busid="0000:b8:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:ba:00.0" class="0x120000" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="6" sm="304" gcn="gfx942" rank="6" gdr="1">
          <xgmi target="0000:12:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:2e:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:4a:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:66:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:82:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:9e:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:d6:00.0" count="1" tclass="0x120000"/>
        </gpu>
      </pci>
      <pci busid="0000:bb:00.0" class="0x020000" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic>
          <net name="bnxt_re6" dev="6" speed="400000" port="1" gdr="1"/>
        </nic>
      </pci>
    </pci>
    <pci busid="0000:d4:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:d6:00.0" class="0x120000" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="7" sm="304" gcn="gfx942" rank="7" gdr="1">
          <xgmi target="0000:12:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:2e:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:4a:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:66:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:82:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:9e:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:ba:00.0" count="1" tclass="0x120000"/>
        </gpu>
      </pci>
      <pci busid="0000:d7:00.0" class="0x020000" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic>
          <net name="bnxt_re7" dev="7" speed="400000" port="1" gdr="1"/>
        </nic>
      </pci>
    </pci>
  </cpu>
</system>
