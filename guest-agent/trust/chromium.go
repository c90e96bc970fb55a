package trust

import "encoding/json"

// policyDirs belong to Chromium, Chrome, Chrome for Testing and Edge, any of which may be installed later.
var policyDirs = []string{"/etc/chromium", "/etc/opt/chrome", "/etc/opt/chrome_for_testing", "/etc/opt/edge"}

// chromiumFiles give the certificates to those browsers, which read none of the system's lists.
func chromiumFiles(certificates [][]byte) map[string]file {
	policy, _ := json.Marshal(map[string][][]byte{"CACertificates": certificates}) // Bytes always encode, as base64.
	files := map[string]file{}
	for _, dir := range policyDirs {
		files[dir+"/policies/managed/carrel.json"] = file{policy, 0o644}
	}
	return files
}
