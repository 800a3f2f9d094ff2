<ASAP_Annotations>
  <Annotations>
    <Annotation Name="Region 1" Type="Polygon" PartOfGroup="disc" Color="#56c4f5">
      <Coordinates>
        <Coordinate Order="0" X="132.001" Y="85.286" />
        <Coordinate Order="1" X="135.0" Y="84.858" />
        <Coordinate Order="2" X="135.857" Y="86.572" />
        <Coordinate Order="3" X="136.714" Y="86.572" />
        <Coordinate Order="4" X="138.429" Y="84.858" />
        <Coordinate Order="5" X="141.857" Y="84.858" />
        <Coordinate Order="6" X="142.714" Y="85.715" />
        <Coordinate Order="7" X="143.571" Y="84.858" />
        <Coordinate Order="8" X="147.0" Y="84.858" />
        <Coordinate Order="9" X="147.857" Y="85.715" />
        <Coordinate Order="10" X="152.143" Y="84.858" />
        <Coordinate Order="11" X="153.428" Y="86.143" />
        <Coordinate Order="12" X="153.428" Y="87.857" />
        <Coordinate Order="13" X="154.714" Y="89.144" />
        <Coordinate Order="14" X="155.571" Y="89.144" />
        <Coordinate Order="15" X="156.858" Y="87.857" />
        <Coordinate Order="16" X="157.286" Y="84.858" />
        <Coordinate Order="17" X="158.143" Y="89.144" />
        <Coordinate Order="18" X="159.857" Y="89.144" />
        <Coordinate Order="19" X="162.429" Y="90.858" />
        <Coordinate Order="20" X="164.143" Y="90.858" />
        <Coordinate Order="21" X="166.285" Y="92.143" />
        <Coordinate Order="22" X="167.142" Y="100.714" />
        <Coordinate Order="23" X="169.286" Y="102.858" />
        <Coordinate Order="24" X="173.142" Y="103.286" />
        <Coordinate Order="25" X="173.999" Y="112.714" />
        <Coordinate Order="26" X="176.143" Y="114.858" />
        <Coordinate Order="27" X="178.285" Y="115.286" />
        <Coordinate Order="28" X="178.285" Y="117.857" />
        <Coordinate Order="29" X="177.428" Y="118.714" />
        <Coordinate Order="30" X="176.571" Y="124.714" />
        <Coordinate Order="31" X="173.999" Y="126.429" />
        <Coordinate Order="32" X="173.142" Y="128.143" />
        <Coordinate Order="33" X="173.142" Y="131.571" />
        <Coordinate Order="34" X="169.286" Y="131.999" />
        <Coordinate Order="35" X="167.999" Y="133.286" />
        <Coordinate Order="36" X="167.999" Y="135.857" />
        <Coordinate Order="37" X="165.857" Y="137.999" />
        <Coordinate Order="38" X="163.286" Y="137.999" />
        <Coordinate Order="39" X="161.999" Y="139.286" />
        <Coordinate Order="40" X="161.999" Y="141.857" />
        <Coordinate Order="41" X="161.142" Y="143.571" />
        <Coordinate Order="42" X="157.286" Y="143.999" />
        <Coordinate Order="43" X="155.999" Y="145.286" />
        <Coordinate Order="44" X="155.999" Y="147.0" />
        <Coordinate Order="45" X="154.714" Y="149.142" />
        <Coordinate Order="46" X="152.143" Y="149.142" />
        <Coordinate Order="47" X="149.142" Y="151.286" />
        <Coordinate Order="48" X="148.714" Y="154.285" />
        <Coordinate Order="49" X="147.429" Y="153.857" />
        <Coordinate Order="50" X="146.143" Y="151.713" />
        <Coordinate Order="51" X="145.286" Y="151.713" />
        <Coordinate Order="52" X="143.571" Y="154.285" />
        <Coordinate Order="53" X="140.143" Y="154.285" />
        <Coordinate Order="54" X="139.715" Y="152.143" />
        <Coordinate Order="55" X="137.571" Y="149.999" />
        <Coordinate Order="56" X="134.143" Y="149.999" />
        <Coordinate Order="57" X="133.286" Y="149.142" />
        <Coordinate Order="58" X="131.571" Y="149.142" />
        <Coordinate Order="59" X="130.714" Y="145.713" />
        <Coordinate Order="60" X="129.0" Y="145.713" />
        <Coordinate Order="61" X="128.143" Y="146.571" />
        <Coordinate Order="62" X="125.571" Y="143.142" />
        <Coordinate Order="63" X="122.143" Y="142.285" />
        <Coordinate Order="64" X="121.715" Y="141.0" />
        <Coordinate Order="65" X="119.571" Y="138.856" />
        <Coordinate Order="66" X="115.286" Y="137.999" />
        <Coordinate Order="67" X="114.001" Y="135.857" />
        <Coordinate Order="68" X="114.001" Y="130.714" />
        <Coordinate Order="69" X="113.144" Y="129.857" />
        <Coordinate Order="70" X="113.144" Y="128.143" />
        <Coordinate Order="71" X="111.0" Y="125.142" />
        <Coordinate Order="72" X="109.715" Y="124.714" />
        <Coordinate Order="73" X="108.858" Y="123.0" />
        <Coordinate Order="74" X="108.858" Y="108.429" />
        <Coordinate Order="75" X="111.429" Y="106.714" />
        <Coordinate Order="76" X="111.429" Y="103.286" />
        <Coordinate Order="77" X="114.001" Y="102.429" />
        <Coordinate Order="78" X="114.858" Y="100.714" />
        <Coordinate Order="79" X="114.858" Y="97.286" />
        <Coordinate Order="80" X="118.714" Y="96.858" />
        <Coordinate Order="81" X="120.858" Y="94.714" />
        <Coordinate Order="82" X="120.858" Y="92.143" />
        <Coordinate Order="83" X="122.143" Y="90.858" />
        <Coordinate Order="84" X="125.571" Y="90.858" />
        <Coordinate Order="85" X="126.858" Y="89.571" />
        <Coordinate Order="86" X="127.286" Y="85.715" />
        <Coordinate Order="87" X="128.143" Y="85.715" />
        <Coordinate Order="88" X="128.571" Y="87.0" />
        <Coordinate Order="89" X="130.714" Y="89.144" />
        <Coordinate Order="90" X="132.001" Y="87.0" />
      </Coordinates>
    </Annotation>
  </Annotations>
  <AnnotationGroups>
    <Group Name="disc" PartOfGroup="None" Color="#56c4f5">
      <Attributes />
    </Group>
  </AnnotationGroups>
</ASAP_Annotations>
