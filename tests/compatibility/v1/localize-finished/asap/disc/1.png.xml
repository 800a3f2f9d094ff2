<ASAP_Annotations>
  <Annotations>
    <Annotation Name="Region 1" Type="Polygon" PartOfGroup="disc" Color="#56c4f5">
      <Coordinates>
        <Coordinate Order="0" X="90.858" Y="97.286" />
        <Coordinate Order="1" X="92.143" Y="96.858" />
        <Coordinate Order="2" X="93.428" Y="98.143" />
        <Coordinate Order="3" X="93.428" Y="99.0" />
        <Coordinate Order="4" X="94.714" Y="99.429" />
        <Coordinate Order="5" X="96.429" Y="96.858" />
        <Coordinate Order="6" X="99.0" Y="96.858" />
        <Coordinate Order="7" X="100.714" Y="98.572" />
        <Coordinate Order="8" X="102.429" Y="96.858" />
        <Coordinate Order="9" X="105.0" Y="96.858" />
        <Coordinate Order="10" X="105.857" Y="97.715" />
        <Coordinate Order="11" X="107.571" Y="96.858" />
        <Coordinate Order="12" X="111.0" Y="96.858" />
        <Coordinate Order="13" X="112.714" Y="98.572" />
        <Coordinate Order="14" X="114.429" Y="96.858" />
        <Coordinate Order="15" X="116.143" Y="96.858" />
        <Coordinate Order="16" X="117.428" Y="98.143" />
        <Coordinate Order="17" X="117.428" Y="99.857" />
        <Coordinate Order="18" X="118.714" Y="101.144" />
        <Coordinate Order="19" X="120.001" Y="99.857" />
        <Coordinate Order="20" X="120.001" Y="98.143" />
        <Coordinate Order="21" X="121.286" Y="96.858" />
        <Coordinate Order="22" X="122.571" Y="98.143" />
        <Coordinate Order="23" X="121.713" Y="99.857" />
        <Coordinate Order="24" X="123.0" Y="101.144" />
        <Coordinate Order="25" X="126.429" Y="102.858" />
        <Coordinate Order="26" X="130.714" Y="102.858" />
        <Coordinate Order="27" X="131.142" Y="106.714" />
        <Coordinate Order="28" X="133.286" Y="108.858" />
        <Coordinate Order="29" X="135.857" Y="108.858" />
        <Coordinate Order="30" X="137.142" Y="111.0" />
        <Coordinate Order="31" X="137.142" Y="113.571" />
        <Coordinate Order="32" X="140.571" Y="116.143" />
        <Coordinate Order="33" X="140.571" Y="118.714" />
        <Coordinate Order="34" X="141.428" Y="119.571" />
        <Coordinate Order="35" X="141.428" Y="124.714" />
        <Coordinate Order="36" X="143.142" Y="126.429" />
        <Coordinate Order="37" X="143.142" Y="130.714" />
        <Coordinate Order="38" X="146.143" Y="132.858" />
        <Coordinate Order="39" X="147.857" Y="132.858" />
        <Coordinate Order="40" X="149.142" Y="135.0" />
        <Coordinate Order="41" X="149.142" Y="138.429" />
        <Coordinate Order="42" X="149.999" Y="139.286" />
        <Coordinate Order="43" X="149.142" Y="149.571" />
        <Coordinate Order="44" X="145.286" Y="149.999" />
        <Coordinate Order="45" X="143.999" Y="151.286" />
        <Coordinate Order="46" X="143.999" Y="154.714" />
        <Coordinate Order="47" X="143.142" Y="155.571" />
        <Coordinate Order="48" X="143.142" Y="160.714" />
        <Coordinate Order="49" X="139.286" Y="161.999" />
        <Coordinate Order="50" X="137.999" Y="163.286" />
        <Coordinate Order="51" X="137.142" Y="167.571" />
        <Coordinate Order="52" X="134.143" Y="167.999" />
        <Coordinate Order="53" X="131.999" Y="170.143" />
        <Coordinate Order="54" X="131.999" Y="171.857" />
        <Coordinate Order="55" X="130.714" Y="173.142" />
        <Coordinate Order="56" X="128.143" Y="173.142" />
        <Coordinate Order="57" X="126.429" Y="173.999" />
        <Coordinate Order="58" X="125.142" Y="175.286" />
        <Coordinate Order="59" X="125.142" Y="177.857" />
        <Coordinate Order="60" X="123.857" Y="179.142" />
        <Coordinate Order="61" X="121.286" Y="177.428" />
        <Coordinate Order="62" X="119.571" Y="179.142" />
        <Coordinate Order="63" X="107.571" Y="179.142" />
        <Coordinate Order="64" X="106.714" Y="179.999" />
        <Coordinate Order="65" X="97.286" Y="179.999" />
        <Coordinate Order="66" X="96.429" Y="179.142" />
        <Coordinate Order="67" X="87.857" Y="179.142" />
        <Coordinate Order="68" X="85.286" Y="176.571" />
        <Coordinate Order="69" X="83.571" Y="178.285" />
        <Coordinate Order="70" X="82.714" Y="178.285" />
        <Coordinate Order="71" X="80.143" Y="174.856" />
        <Coordinate Order="72" X="79.286" Y="174.856" />
        <Coordinate Order="73" X="77.571" Y="173.142" />
        <Coordinate Order="74" X="74.143" Y="173.142" />
        <Coordinate Order="75" X="72.858" Y="171.857" />
        <Coordinate Order="76" X="72.858" Y="170.143" />
        <Coordinate Order="77" X="71.571" Y="167.999" />
        <Coordinate Order="78" X="66.858" Y="166.714" />
        <Coordinate Order="79" X="66.858" Y="162.429" />
        <Coordinate Order="80" X="66.001" Y="161.571" />
        <Coordinate Order="81" X="66.001" Y="158.143" />
        <Coordinate Order="82" X="65.144" Y="157.286" />
        <Coordinate Order="83" X="65.144" Y="155.571" />
        <Coordinate Order="84" X="60.858" Y="148.714" />
        <Coordinate Order="85" X="60.858" Y="128.143" />
        <Coordinate Order="86" X="63.0" Y="126.001" />
        <Coordinate Order="87" X="65.144" Y="125.571" />
        <Coordinate Order="88" X="66.001" Y="115.286" />
        <Coordinate Order="89" X="67.715" Y="111.857" />
        <Coordinate Order="90" X="67.715" Y="110.143" />
        <Coordinate Order="91" X="68.571" Y="110.143" />
        <Coordinate Order="92" X="68.571" Y="111.857" />
        <Coordinate Order="93" X="69.857" Y="113.144" />
        <Coordinate Order="94" X="71.144" Y="111.857" />
        <Coordinate Order="95" X="71.144" Y="110.143" />
        <Coordinate Order="96" X="73.286" Y="108.001" />
        <Coordinate Order="97" X="75.857" Y="108.001" />
        <Coordinate Order="98" X="77.144" Y="106.714" />
        <Coordinate Order="99" X="77.144" Y="104.143" />
        <Coordinate Order="100" X="79.286" Y="102.001" />
        <Coordinate Order="101" X="84.429" Y="102.001" />
        <Coordinate Order="102" X="85.286" Y="101.144" />
        <Coordinate Order="103" X="88.714" Y="102.001" />
        <Coordinate Order="104" X="90.001" Y="100.714" />
      </Coordinates>
    </Annotation>
  </Annotations>
  <AnnotationGroups>
    <Group Name="disc" PartOfGroup="None" Color="#56c4f5">
      <Attributes />
    </Group>
  </AnnotationGroups>
</ASAP_Annotations>
