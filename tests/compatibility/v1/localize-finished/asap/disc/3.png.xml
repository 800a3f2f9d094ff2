<ASAP_Annotations>
  <Annotations>
    <Annotation Name="Region 1" Type="Polygon" PartOfGroup="disc" Color="#56c4f5">
      <Coordinates>
        <Coordinate Order="0" X="96.858" Y="85.286" />
        <Coordinate Order="1" X="98.143" Y="84.858" />
        <Coordinate Order="2" X="99.428" Y="86.143" />
        <Coordinate Order="3" X="99.428" Y="87.0" />
        <Coordinate Order="4" X="100.714" Y="87.429" />
        <Coordinate Order="5" X="102.429" Y="84.858" />
        <Coordinate Order="6" X="104.143" Y="84.858" />
        <Coordinate Order="7" X="106.714" Y="87.429" />
        <Coordinate Order="8" X="108.429" Y="84.858" />
        <Coordinate Order="9" X="110.143" Y="84.858" />
        <Coordinate Order="10" X="111.428" Y="87.857" />
        <Coordinate Order="11" X="112.714" Y="89.144" />
        <Coordinate Order="12" X="117.857" Y="90.001" />
        <Coordinate Order="13" X="118.714" Y="90.858" />
        <Coordinate Order="14" X="124.714" Y="90.858" />
        <Coordinate Order="15" X="125.142" Y="94.714" />
        <Coordinate Order="16" X="129.428" Y="98.143" />
        <Coordinate Order="17" X="129.428" Y="100.714" />
        <Coordinate Order="18" X="134.143" Y="103.715" />
        <Coordinate Order="19" X="135.857" Y="102.858" />
        <Coordinate Order="20" X="137.142" Y="104.143" />
        <Coordinate Order="21" X="137.142" Y="109.286" />
        <Coordinate Order="22" X="137.999" Y="110.143" />
        <Coordinate Order="23" X="137.999" Y="113.571" />
        <Coordinate Order="24" X="139.286" Y="114.858" />
        <Coordinate Order="25" X="142.285" Y="115.286" />
        <Coordinate Order="26" X="142.285" Y="122.143" />
        <Coordinate Order="27" X="141.428" Y="123.0" />
        <Coordinate Order="28" X="141.428" Y="124.714" />
        <Coordinate Order="29" X="142.285" Y="125.571" />
        <Coordinate Order="30" X="142.285" Y="129.857" />
        <Coordinate Order="31" X="140.571" Y="133.286" />
        <Coordinate Order="32" X="140.571" Y="135.857" />
        <Coordinate Order="33" X="137.142" Y="140.143" />
        <Coordinate Order="34" X="137.142" Y="142.714" />
        <Coordinate Order="35" X="135.857" Y="143.999" />
        <Coordinate Order="36" X="133.286" Y="143.999" />
        <Coordinate Order="37" X="131.999" Y="145.286" />
        <Coordinate Order="38" X="131.999" Y="147.857" />
        <Coordinate Order="39" X="129.857" Y="149.999" />
        <Coordinate Order="40" X="126.429" Y="149.999" />
        <Coordinate Order="41" X="124.714" Y="155.142" />
        <Coordinate Order="42" X="121.286" Y="155.142" />
        <Coordinate Order="43" X="119.571" Y="155.999" />
        <Coordinate Order="44" X="117.0" Y="158.571" />
        <Coordinate Order="45" X="116.143" Y="158.571" />
        <Coordinate Order="46" X="115.713" Y="159.857" />
        <Coordinate Order="47" X="112.714" Y="162.856" />
        <Coordinate Order="48" X="111.0" Y="161.999" />
        <Coordinate Order="49" X="108.429" Y="161.999" />
        <Coordinate Order="50" X="106.714" Y="163.713" />
        <Coordinate Order="51" X="105.0" Y="163.713" />
        <Coordinate Order="52" X="104.143" Y="162.856" />
        <Coordinate Order="53" X="99.857" Y="162.856" />
        <Coordinate Order="54" X="99.0" Y="161.999" />
        <Coordinate Order="55" X="91.286" Y="161.142" />
        <Coordinate Order="56" X="90.001" Y="159.857" />
        <Coordinate Order="57" X="90.001" Y="157.286" />
        <Coordinate Order="58" X="88.714" Y="155.999" />
        <Coordinate Order="59" X="79.286" Y="155.142" />
        <Coordinate Order="60" X="78.858" Y="151.286" />
        <Coordinate Order="61" X="76.714" Y="149.142" />
        <Coordinate Order="62" X="72.858" Y="148.714" />
        <Coordinate Order="63" X="72.858" Y="146.143" />
        <Coordinate Order="64" X="72.001" Y="144.429" />
        <Coordinate Order="65" X="70.714" Y="143.142" />
        <Coordinate Order="66" X="69.0" Y="143.142" />
        <Coordinate Order="67" X="67.715" Y="141.857" />
        <Coordinate Order="68" X="66.858" Y="140.143" />
        <Coordinate Order="69" X="66.858" Y="137.571" />
        <Coordinate Order="70" X="66.001" Y="136.714" />
        <Coordinate Order="71" X="66.001" Y="131.571" />
        <Coordinate Order="72" X="65.144" Y="130.714" />
        <Coordinate Order="73" X="65.144" Y="128.143" />
        <Coordinate Order="74" X="64.287" Y="127.286" />
        <Coordinate Order="75" X="65.144" Y="125.571" />
        <Coordinate Order="76" X="65.144" Y="117.857" />
        <Coordinate Order="77" X="64.287" Y="117.0" />
        <Coordinate Order="78" X="64.287" Y="115.286" />
        <Coordinate Order="79" X="65.571" Y="114.858" />
        <Coordinate Order="80" X="66.858" Y="112.714" />
        <Coordinate Order="81" X="66.858" Y="109.286" />
        <Coordinate Order="82" X="70.714" Y="108.858" />
        <Coordinate Order="83" X="72.858" Y="106.714" />
        <Coordinate Order="84" X="73.286" Y="102.858" />
        <Coordinate Order="85" X="76.714" Y="102.858" />
        <Coordinate Order="86" X="77.571" Y="102.001" />
        <Coordinate Order="87" X="78.858" Y="100.714" />
        <Coordinate Order="88" X="78.858" Y="97.286" />
        <Coordinate Order="89" X="80.143" Y="96.001" />
        <Coordinate Order="90" X="82.714" Y="96.001" />
        <Coordinate Order="91" X="84.001" Y="94.714" />
        <Coordinate Order="92" X="84.001" Y="92.143" />
        <Coordinate Order="93" X="85.286" Y="90.858" />
        <Coordinate Order="94" X="88.714" Y="90.858" />
        <Coordinate Order="95" X="90.429" Y="90.001" />
        <Coordinate Order="96" X="91.286" Y="85.715" />
        <Coordinate Order="97" X="92.571" Y="86.143" />
        <Coordinate Order="98" X="93.428" Y="88.714" />
        <Coordinate Order="99" X="94.714" Y="89.144" />
      </Coordinates>
    </Annotation>
  </Annotations>
  <AnnotationGroups>
    <Group Name="disc" PartOfGroup="None" Color="#56c4f5">
      <Attributes />
    </Group>
  </AnnotationGroups>
</ASAP_Annotations>
