<?xml version="1.0" encoding="UTF-8"?>
<channel name="xfce4-terminal" version="1.0">
  <!-- Otherwise, under LANG=C, the terminal drops all that is typed but ASCII. -->
  <property name="encoding" type="string" value="UTF-8"/>
  <!-- A login shell gets the session's variables, though the panel has started it. -->
  <property name="command-login-shell" type="bool" value="true"/>
  <property name="font-use-system" type="bool" value="true"/>
  <property name="misc-cursor-blinks" type="bool" value="false"/>
  <property name="misc-confirm-close" type="bool" value="false"/>
  <property name="misc-show-unsafe-paste-dialog" type="bool" value="false"/>
</channel>
