<!--
  Eight AMD GPUs in two xGMI hives of four, one on each socket, in RCCL's dialect. Only PCIe joins
  the hives. Each hive has one NIC, and each GPU has a bridge of its own below a shared PCIe
  switch.
-->
<system version="2">
  <cpu numaid="0" affinity="00000000,ffffffff" arch="x86_64" vendor="AuthenticAMD">
    <pci busid="0000:20:00.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="16">
      <pci busid="0000:22:00.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="16">
        <pci busid="0000:24:00.0" class="0x038000" link_speed="16.0 GT/s PCIe" link_width="16">
          <gpu dev="0" sm="120" gcn="908" rank="0" gdr="1">
            <xgmi target="0000:28:00.0" count="1" tclass="0x038000"/>
            <xgmi target="0000:2c:00.0" count="1" tclass="0x038000"/>
            <xgmi target="0000:30:00.0" count="1" tclass="0x038000"/>
          </gpu>
        </pci>
      </pci>
      <pci busid="0000:26:00.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="16">
        <pci busid="0000:28:00.0" class="0x038000" link_speed="16.0 GT/s PCIe" link_width="16">
          <gpu dev="1" sm="120" gcn="908" rank="1" gdr="1">
            <xgmi target="0000:24:00.0" count="1" tclass="0x038000"/>
            <xgmi target="0000:2c:00.0" count="1" tclass="0x038000"/>
            <xgmi target="0000:30:00.0" count="1" tclass="0x038000"/>
          </gpu>
        </pci>
      </pci>
      <pci busid="0000:2a:00.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="16">
        <pci busid="0000:2c:00.0" class="0x038000" link_speed="16.0 GT/s PCIe" link_width="16">
          <gpu dev="2" sm="120" gcn="908" rank="2" gdr="1">
            <xgmi target="0000:24:00.0" count="1" tclass="0x038000"/>
            <xgmi target="0000:28:00.0" count="1" tclass="0x038000"/>
            <xgmi target="0000:30:00.0" count="1" tclass="0x038000"/>
          </gpu>
        </pci>
      </pci>
      <pci busid="0000:2e:00.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="16">
        <pci busid="0000:30:00.0" class="0x038000" link_speed="16.0 GT/s PCIe" link_width="16">
          <gpu dev="3" sm="120" gcn="908" rank="3" gdr="1">
            <xgmi target="0000:24:00.0" count="1" tclass="0x038000"/>
            <xgmi target="0000:28:00.0" count="1" tclass="0x038000"/>
            <xgmi target="0000:2c:00.0" count="1" tclass="0x038000"/>
          </gpu>
        </pci>
      </pci>
      <pci busid="0000:40:00.0" class="0x020700" link_speed="16.0 GT/s PCIe" link_width="16">
        <nic>
          <net name="mlx5_0" dev="0" speed="200000" port="1" gdr="1"/>
        </nic>
      </pci>
    </pci>
  </cpu>
  <cpu numaid="1" affinity="ffffffff,00000000" arch="x86_64" vendor="AuthenticAMD">
    <pci busid="0000:80:00.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="16">
      <pci busid="0000:82:00.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="16">
        <pci busid="0000:84:00.0" class="0x038000" link_speed="16.0 GT/s PCIe" link_width="16">
          <gpu dev="4" sm="120" gcn="908" rank="4" gdr="1">
            <xgmi target="0000:88:00.0" count="1" tclass="0x038000"/>
            <xgmi target="0000:8c:00.0" count="1" tclass="0x038000"/>
            <xgmi target="0000:90:00.0" count="1" tclass="0x038000"/>
          </gpu>
        </pci>
      </pci>
      <pci busid="0000:86:00.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="16">
        <pci busid="0000:88:00.0" class="0x038000" link_speed="16.0 GT/s PCIe" link_width="16">
          <gpu dev="5" sm="120" gcn="908" rank="5" gdr="1">
            <xgmi target="0000:84:00.0" count="1" tclass="0x038000"/>
            <xgmi target="0000:8c:00.0" count="1" tclass="0x038000"/>
            <xgmi target="0000:90:00.0" count="1" tclass="0x038000"/>
          </gpu>
        </pci>
      </pci>
      <pci busid="0000:8a:00.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="16">
        <pci busid="0000:8c:00.0" class="0x038000" link_speed="16.0 GT/s PCIe" link_width="16">
          <gpu dev="6" sm="120" gcn="908" rank="6" gdr="1">
            <xgmi target="0000:84:00.0" count="1" tclass="0x038000"/>
            <xgmi target="0000:88:00.0" count="1" tclass="0x038000"/>
            <xgmi target="0000:90:00.0" count="1" tclass="0x038000"/>
          </gpu>
        </pci>
      </pci>
      <pci busid="0000:8e:00.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="16">
        <pci busid="0000:90:00.0" class="0x038000" link_speed="16.0 GT/s PCIe" link_width="16">
          <gpu dev="7" sm="120" gcn="908" rank="7" gdr="1">
            <xgmi target="0000:84:00.0" count="1" tclass="0x038000"/>
            <xgmi target="0000:88:00.0" count="1" tclass="0x038000"/>
            <xgmi target="0000:8c:00.0" count="1" tclass="0x038000"/>
          </gpu>
        </pci>
      </pci>
      <pci busid="0000:a0:00.0" class="0x020700" link_speed="16.0 GT/s PCIe" link_width="16">
        <nic>
          <net name="mlx5_1" dev="1" speed="200000" port="1" gdr="1"/>
        </nic>
      </pci>
    </pci>
  </cpu>
</system>
