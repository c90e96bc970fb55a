description: The desktop with Firefox already open
base: desktop
open:
  - [firefox-esr]
