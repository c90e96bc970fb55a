// No prompts, banners or animation, and no background work.
pref("browser.aboutConfig.showWarning", false);
pref("browser.aboutwelcome.enabled", false);
pref("browser.disableResetPrompt", true);
pref("browser.preonboarding.enabled", false);
pref("browser.safebrowsing.malware.enabled", false);
pref("browser.safebrowsing.phishing.enabled", false);
pref("browser.sessionstore.resume_from_crash", false);
pref("browser.startup.couldRestoreSession.count", -1);
pref("browser.tabs.warnOnClose", false);
pref("browser.toolbars.bookmarks.visibility", "never");
pref("browser.warnOnQuit", false);
pref("datareporting.policy.dataSubmissionEnabled", false);
pref("dom.ipc.processPrelaunch.fission.number", 1);
pref("dom.ipc.reportProcessHangs", false);
pref("general.smoothScroll", false);
pref("network.connectivity-service.enabled", false);
pref("toolkit.startup.max_resumed_crashes", -1);
pref("ui.caretBlinkTime", 0);
pref("ui.prefersReducedMotion", 1);
// Otherwise a page's boxes, text and states are gathered only after they have once been asked for in vain.
pref("accessibility.enable_all_cache_domains", true);
// While the server is away the card's link is down. Firefox would go offline, and refuse localhost too.
pref("network.manage-offline-status", false);
// Firefox asks for nothing by itself, so each line of a session's log is something that a page or a person wanted.
pref("app.normandy.enabled", false);
pref("browser.ml.enable", false);
pref("browser.newtabpage.activity-stream.default.sites", "");
pref("browser.places.speculativeConnect.enabled", false);
pref("browser.region.network.url", "");
pref("browser.region.update.enabled", false);
pref("browser.safebrowsing.blockedURIs.enabled", false);
pref("browser.safebrowsing.downloads.enabled", false);
pref("browser.safebrowsing.downloads.remote.enabled", false);
pref("browser.safebrowsing.provider.mozilla.updateURL", "");
pref("browser.search.update", false);
pref("browser.topsites.contile.enabled", false);
pref("browser.urlbar.merino.endpointURL", "");
pref("browser.urlbar.speculativeConnect.enabled", false);
pref("browser.urlbar.suggest.topsites", false);
pref("browser.urlbar.trending.featureGate", false);
pref("dom.push.connection.enabled", false);
pref("extensions.getAddons.cache.enabled", false);
pref("media.gmp-manager.updateEnabled", false);
pref("media.gmp-manager.url", "");
pref("media.gmp-manager.chromium-update-url", "");
// Firefox looks this name up even with remote settings turned off. As a local name, it is never asked for.
pref("network.dns.localDomains", "firefox.settings.services.mozilla.com");
