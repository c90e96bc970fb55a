description: XFCE with a terminal, an editor, a file manager and Firefox
base: headless
screen: {width: 1280, height: 800}
packages:
  - adwaita-icon-theme
  - at-spi2-core
  - dbus-x11
  - elementary-xfce-icon-theme
  - firefox-esr
  - fonts-dejavu-core
  - fonts-liberation
  - fonts-noto-color-emoji
  - fonts-noto-core # Nearly every script but Chinese, Japanese and Korean.
  - fonts-wqy-microhei
  - greybird-gtk-theme
  - libglib2.0-bin
  - libgtk-3-bin # For gtk-launch.
  - librsvg2-common
  - locales
  - mousepad
  - scrot
  - thunar
  - tigervnc-standalone-server
  - x11-utils
  - x11-xkb-utils
  - x11-xserver-utils
  - xdg-utils
  - xdotool
  - xfce4-appfinder
  - xfce4-panel
  - xfce4-settings
  - xfce4-terminal
  - xfconf
  - xfdesktop4
  - xfwm4
env:
  # Firefox and Qt make an accessibility tree only if they are told to as they start.
  GNOME_ACCESSIBILITY: "1"
  QT_LINUX_ACCESSIBILITY_ALWAYS_ON: "1"
  LANG: en_US.UTF-8
  XDG_CURRENT_DESKTOP: XFCE
  XDG_MENU_PREFIX: xfce-
  XDG_SESSION_TYPE: x11
# The guest agent keeps these running. With no session manager there is no log-out and no lock.
services:
  - [xfwm4, --compositor=off, --sm-client-disable]
  - [xfsettingsd, --disable-wm-check, --sm-client-disable]
  - [xfce4-panel, --disable-wm-check, --sm-client-disable]
  - [xfdesktop, --disable-wm-check, --sm-client-disable]
  - [thunar, --daemon] # It is what runs the desktop's icons.
warm:
  - [mousepad]
  - [xfce4-terminal]
setup: |
  echo 'en_US.UTF-8 UTF-8' >/etc/locale.gen
  locale-gen

  # xfwm4 reads the host name once, in the template, and then adds "(on HOST)" to the title of every
  # window of a session. It has no setting for that, so translate the suffix away.
  mkdir -p /usr/share/locale/en_US/LC_MESSAGES
  python3 - <<'END'
  import struct
  source, target = b"%s (on %s)", b"%s%.0s"
  header = struct.pack("<11I", 0x950412DE, 0, 1, 28, 36, 0, 44, len(source), 44, len(target), 45 + len(source))
  with open("/usr/share/locale/en_US/LC_MESSAGES/xfwm4.mo", "wb") as catalogue:
      catalogue.write(header + source + b"\0" + target + b"\0")
  END

  cat >/usr/share/glib-2.0/schemas/90_carrel.gschema.override <<'END'
  [org.xfce.mousepad.preferences.file]
  session-restore='never'
  [org.xfce.mousepad.preferences.view]
  word-wrap=true
  [org.gnome.desktop.interface]
  cursor-blink=false
  enable-animations=false
  END
  glib-compile-schemas /usr/share/glib-2.0/schemas

  # There is no mail reader for this entry to start.
  rm /usr/share/applications/xfce4-mail-reader.desktop
  install -d -o user -g user /home/user/Desktop /home/user/Documents /home/user/Downloads
  launcher() {
    printf '[Desktop Entry]\nType=Application\nName=%s\nIcon=%s\nExec=%s\n' "$1" "$2" "$3" >"/home/user/Desktop/$1.desktop"
    chown user:user "/home/user/Desktop/$1.desktop"
    chmod +x "/home/user/Desktop/$1.desktop"
  }
  launcher Firefox firefox-esr firefox-esr
  launcher Terminal org.xfce.terminal xfce4-terminal
  launcher Editor org.xfce.mousepad mousepad

  fc-cache --system-only --force
  for theme in /usr/share/icons/*/index.theme; do
    gtk-update-icon-cache --quiet --force "${theme%/*}" || true # A cursor theme has no icons.
  done
