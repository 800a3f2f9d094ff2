<ASAP_Annotations>
  <Annotations>
    <Annotation Name="Region 1" Type="Polygon" PartOfGroup="triangle" Color="#ffd500">
      <Coordinates>
        <Coordinate Order="0" X="54.858" Y="5.571" />
        <Coordinate Order="1" X="57.0" Y="5.144" />
        <Coordinate Order="2" X="59.142" Y="6.429" />
        <Coordinate Order="3" X="59.142" Y="10.714" />
        <Coordinate Order="4" X="60.429" Y="12.001" />
        <Coordinate Order="5" X="64.714" Y="12.858" />
        <Coordinate Order="6" X="65.142" Y="16.714" />
        <Coordinate Order="7" X="67.286" Y="18.858" />
        <Coordinate Order="8" X="71.142" Y="19.286" />
        <Coordinate Order="9" X="71.142" Y="23.571" />
        <Coordinate Order="10" X="73.713" Y="25.286" />
        <Coordinate Order="11" X="72.856" Y="28.714" />
        <Coordinate Order="12" X="77.142" Y="30.429" />
        <Coordinate Order="13" X="77.142" Y="34.714" />
        <Coordinate Order="14" X="78.856" Y="37.286" />
        <Coordinate Order="15" X="78.856" Y="40.714" />
        <Coordinate Order="16" X="80.143" Y="42.001" />
        <Coordinate Order="17" X="83.142" Y="43.286" />
        <Coordinate Order="18" X="83.999" Y="53.571" />
        <Coordinate Order="19" X="85.286" Y="54.858" />
        <Coordinate Order="20" X="89.142" Y="55.286" />
        <Coordinate Order="21" X="89.142" Y="60.429" />
        <Coordinate Order="22" X="89.999" Y="61.286" />
        <Coordinate Order="23" X="89.999" Y="64.714" />
        <Coordinate Order="24" X="89.142" Y="65.571" />
        <Coordinate Order="25" X="88.714" Y="70.285" />
        <Coordinate Order="26" X="87.0" Y="70.285" />
        <Coordinate Order="27" X="86.572" Y="68.143" />
        <Coordinate Order="28" X="85.286" Y="67.713" />
        <Coordinate Order="29" X="82.714" Y="71.142" />
        <Coordinate Order="30" X="81.0" Y="71.142" />
        <Coordinate Order="31" X="80.143" Y="70.285" />
        <Coordinate Order="32" X="78.429" Y="71.142" />
        <Coordinate Order="33" X="75.0" Y="71.142" />
        <Coordinate Order="34" X="74.143" Y="70.285" />
        <Coordinate Order="35" X="72.429" Y="70.285" />
        <Coordinate Order="36" X="71.571" Y="71.142" />
        <Coordinate Order="37" X="69.0" Y="71.142" />
        <Coordinate Order="38" X="68.143" Y="70.285" />
        <Coordinate Order="39" X="66.429" Y="71.142" />
        <Coordinate Order="40" X="63.857" Y="71.142" />
        <Coordinate Order="41" X="61.286" Y="67.713" />
        <Coordinate Order="42" X="60.856" Y="69.857" />
        <Coordinate Order="43" X="58.714" Y="71.142" />
        <Coordinate Order="44" X="56.143" Y="69.428" />
        <Coordinate Order="45" X="51.857" Y="71.142" />
        <Coordinate Order="46" X="49.286" Y="68.571" />
        <Coordinate Order="47" X="48.429" Y="70.285" />
        <Coordinate Order="48" X="45.0" Y="71.142" />
        <Coordinate Order="49" X="44.143" Y="70.285" />
        <Coordinate Order="50" X="39.857" Y="70.285" />
        <Coordinate Order="51" X="39.429" Y="69.0" />
        <Coordinate Order="52" X="37.286" Y="66.856" />
        <Coordinate Order="53" X="33.857" Y="67.713" />
        <Coordinate Order="54" X="30.001" Y="64.714" />
        <Coordinate Order="55" X="30.001" Y="54.429" />
        <Coordinate Order="56" X="30.858" Y="53.571" />
        <Coordinate Order="57" X="30.858" Y="49.286" />
        <Coordinate Order="58" X="34.714" Y="48.858" />
        <Coordinate Order="59" X="36.001" Y="47.571" />
        <Coordinate Order="60" X="36.858" Y="45.857" />
        <Coordinate Order="61" X="36.858" Y="41.571" />
        <Coordinate Order="62" X="37.715" Y="40.714" />
        <Coordinate Order="63" X="36.858" Y="37.286" />
        <Coordinate Order="64" X="39.857" Y="36.858" />
        <Coordinate Order="65" X="41.144" Y="34.714" />
        <Coordinate Order="66" X="40.287" Y="31.286" />
        <Coordinate Order="67" X="41.571" Y="30.858" />
        <Coordinate Order="68" X="42.858" Y="28.714" />
        <Coordinate Order="69" X="42.858" Y="25.286" />
        <Coordinate Order="70" X="46.714" Y="24.858" />
        <Coordinate Order="71" X="48.001" Y="23.571" />
        <Coordinate Order="72" X="48.001" Y="21.857" />
        <Coordinate Order="73" X="48.858" Y="21.0" />
        <Coordinate Order="74" X="48.858" Y="13.286" />
        <Coordinate Order="75" X="51.857" Y="12.858" />
        <Coordinate Order="76" X="53.144" Y="11.571" />
        <Coordinate Order="77" X="52.287" Y="7.286" />
      </Coordinates>
    </Annotation>
  </Annotations>
  <AnnotationGroups>
    <Group Name="triangle" PartOfGroup="None" Color="#ffd500">
      <Attributes />
    </Group>
  </AnnotationGroups>
</ASAP_Annotations>
