pref("general.config.filename", "carrel.cfg");
pref("general.config.obscure_value", 0);
pref("general.config.sandbox_enabled", false);
