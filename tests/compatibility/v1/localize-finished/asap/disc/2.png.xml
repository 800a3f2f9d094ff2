<ASAP_Annotations>
  <Annotations>
    <Annotation Name="Region 1" Type="Polygon" PartOfGroup="disc" Color="#56c4f5">
      <Coordinates>
        <Coordinate Order="0" X="66.001" Y="14.143" />
        <Coordinate Order="1" X="68.143" Y="12.858" />
        <Coordinate Order="2" X="70.714" Y="15.429" />
        <Coordinate Order="3" X="72.429" Y="12.858" />
        <Coordinate Order="4" X="74.143" Y="12.858" />
        <Coordinate Order="5" X="76.714" Y="15.429" />
        <Coordinate Order="6" X="78.429" Y="12.858" />
        <Coordinate Order="7" X="80.143" Y="12.858" />
        <Coordinate Order="8" X="82.714" Y="16.287" />
        <Coordinate Order="9" X="84.429" Y="12.858" />
        <Coordinate Order="10" X="86.143" Y="12.858" />
        <Coordinate Order="11" X="87.428" Y="15.857" />
        <Coordinate Order="12" X="89.571" Y="18.001" />
        <Coordinate Order="13" X="94.714" Y="18.858" />
        <Coordinate Order="14" X="95.999" Y="20.143" />
        <Coordinate Order="15" X="95.999" Y="22.714" />
        <Coordinate Order="16" X="97.286" Y="24.001" />
        <Coordinate Order="17" X="99.857" Y="24.001" />
        <Coordinate Order="18" X="101.142" Y="25.286" />
        <Coordinate Order="19" X="101.142" Y="27.857" />
        <Coordinate Order="20" X="101.999" Y="29.571" />
        <Coordinate Order="21" X="104.143" Y="30.858" />
        <Coordinate Order="22" X="106.714" Y="30.858" />
        <Coordinate Order="23" X="107.142" Y="34.714" />
        <Coordinate Order="24" X="108.429" Y="36.001" />
        <Coordinate Order="25" X="112.285" Y="37.286" />
        <Coordinate Order="26" X="113.142" Y="39.0" />
        <Coordinate Order="27" X="113.142" Y="41.571" />
        <Coordinate Order="28" X="114.856" Y="43.286" />
        <Coordinate Order="29" X="114.856" Y="46.714" />
        <Coordinate Order="30" X="115.713" Y="47.571" />
        <Coordinate Order="31" X="115.713" Y="52.714" />
        <Coordinate Order="32" X="113.999" Y="54.429" />
        <Coordinate Order="33" X="113.142" Y="59.571" />
        <Coordinate Order="34" X="111.857" Y="60.856" />
        <Coordinate Order="35" X="110.143" Y="60.856" />
        <Coordinate Order="36" X="108.856" Y="62.143" />
        <Coordinate Order="37" X="107.142" Y="65.571" />
        <Coordinate Order="38" X="106.285" Y="69.857" />
        <Coordinate Order="39" X="103.713" Y="72.429" />
        <Coordinate Order="40" X="102.856" Y="74.143" />
        <Coordinate Order="41" X="102.856" Y="76.714" />
        <Coordinate Order="42" X="101.142" Y="78.429" />
        <Coordinate Order="43" X="101.142" Y="79.286" />
        <Coordinate Order="44" X="99.857" Y="79.713" />
        <Coordinate Order="45" X="99.0" Y="78.856" />
        <Coordinate Order="46" X="96.429" Y="78.856" />
        <Coordinate Order="47" X="94.714" Y="83.142" />
        <Coordinate Order="48" X="84.429" Y="83.999" />
        <Coordinate Order="49" X="83.142" Y="85.286" />
        <Coordinate Order="50" X="83.142" Y="87.0" />
        <Coordinate Order="51" X="81.0" Y="89.142" />
        <Coordinate Order="52" X="73.286" Y="89.142" />
        <Coordinate Order="53" X="72.001" Y="87.0" />
        <Coordinate Order="54" X="72.001" Y="85.286" />
        <Coordinate Order="55" X="70.714" Y="83.999" />
        <Coordinate Order="56" X="65.571" Y="83.999" />
        <Coordinate Order="57" X="64.714" Y="83.142" />
        <Coordinate Order="58" X="56.143" Y="83.142" />
        <Coordinate Order="59" X="54.858" Y="81.857" />
        <Coordinate Order="60" X="54.858" Y="79.286" />
        <Coordinate Order="61" X="52.714" Y="77.142" />
        <Coordinate Order="62" X="49.286" Y="77.142" />
        <Coordinate Order="63" X="47.571" Y="72.856" />
        <Coordinate Order="64" X="46.714" Y="71.999" />
        <Coordinate Order="65" X="44.143" Y="71.999" />
        <Coordinate Order="66" X="42.858" Y="70.714" />
        <Coordinate Order="67" X="42.858" Y="67.286" />
        <Coordinate Order="68" X="41.144" Y="64.714" />
        <Coordinate Order="69" X="41.144" Y="59.571" />
        <Coordinate Order="70" X="38.572" Y="55.286" />
        <Coordinate Order="71" X="39.429" Y="54.429" />
        <Coordinate Order="72" X="39.429" Y="52.714" />
        <Coordinate Order="73" X="36.858" Y="50.143" />
        <Coordinate Order="74" X="36.858" Y="49.286" />
        <Coordinate Order="75" X="39.429" Y="46.714" />
        <Coordinate Order="76" X="38.572" Y="43.286" />
        <Coordinate Order="77" X="40.714" Y="42.858" />
        <Coordinate Order="78" X="42.001" Y="41.571" />
        <Coordinate Order="79" X="42.001" Y="35.571" />
        <Coordinate Order="80" X="42.858" Y="34.714" />
        <Coordinate Order="81" X="42.858" Y="33.0" />
        <Coordinate Order="82" X="42.001" Y="32.143" />
        <Coordinate Order="83" X="42.858" Y="30.429" />
        <Coordinate Order="84" X="46.714" Y="30.001" />
        <Coordinate Order="85" X="48.001" Y="28.714" />
        <Coordinate Order="86" X="48.001" Y="26.143" />
        <Coordinate Order="87" X="49.286" Y="24.858" />
        <Coordinate Order="88" X="52.714" Y="24.858" />
        <Coordinate Order="89" X="53.571" Y="24.001" />
        <Coordinate Order="90" X="54.429" Y="18.858" />
        <Coordinate Order="91" X="58.714" Y="18.858" />
        <Coordinate Order="92" X="61.286" Y="17.144" />
        <Coordinate Order="93" X="64.714" Y="18.001" />
        <Coordinate Order="94" X="66.001" Y="16.714" />
      </Coordinates>
    </Annotation>
  </Annotations>
  <AnnotationGroups>
    <Group Name="disc" PartOfGroup="None" Color="#56c4f5">
      <Attributes />
    </Group>
  </AnnotationGroups>
</ASAP_Annotations>
