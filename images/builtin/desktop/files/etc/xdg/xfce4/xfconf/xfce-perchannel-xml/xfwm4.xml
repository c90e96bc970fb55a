<?xml version="1.0" encoding="UTF-8"?>
<channel name="xfwm4" version="1.0">
  <property name="general" type="empty">
    <property name="theme" type="string" value="Greybird"/>
    <property name="title_font" type="string" value="Liberation Sans Bold 10"/>
    <property name="button_layout" type="string" value="O|HMC"/>
    <property name="use_compositing" type="bool" value="false"/>
    <property name="workspace_count" type="int" value="1"/>
    <property name="focus_new" type="bool" value="true"/>
    <property name="prevent_focus_stealing" type="bool" value="false"/>
    <property name="mousewheel_rollup" type="bool" value="false"/>
    <property name="scroll_workspaces" type="bool" value="false"/>
    <property name="easy_click" type="string" value="None"/>
    <property name="placement_ratio" type="int" value="20"/>
  </property>
</channel>
