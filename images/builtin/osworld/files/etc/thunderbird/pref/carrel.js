// Thunderbird asks for nothing by itself, so each line of a session's log is something that a message or a person wanted.
pref("app.donation.eoy.version.viewed", 999);
pref("browser.region.network.url", "");
pref("browser.region.update.enabled", false);
pref("browser.safebrowsing.provider.mozilla.updateURL", "");
pref("datareporting.healthreport.uploadEnabled", false);
pref("datareporting.policy.dataSubmissionEnabled", false);
pref("extensions.blocklist.enabled", false);
pref("extensions.getAddons.cache.enabled", false);
pref("extensions.update.enabled", false);
pref("mail.inappnotifications.enabled", false);
pref("mail.shell.checkDefaultClient", false);
pref("mailnews.start_page.enabled", false);
pref("mailnews.start_page.override_url", "");
pref("network.captive-portal-service.enabled", false);
pref("network.connectivity-service.enabled", false);
// Remote settings have no switch. As a local name, their server is never asked for.
pref("network.dns.localDomains", "thunderbird-settings.thunderbird.net,firefox.settings.services.mozilla.com");
// While the server is away the card's link is down. Thunderbird would go offline.
pref("network.manage-offline-status", false);
pref("offline.autoDetect", false);
