package volume

import (
	"regexp"
	"strings"
)

const maxGitConfig = 1 << 20

var (
	gitSection = regexp.MustCompile(`^\[([A-Za-z]+)(?: "[^"\\]*")?\]$`)
	// The value has no backslash, which would carry it on to the next line.
	gitSetting = regexp.MustCompile(`^([A-Za-z]+) *= *([^\\\x00-\x1f]*)$`)
	harmless   = regexp.MustCompile(`(?i)^(core\.(repositoryformatversion|filemode|bare|logallrefupdates|symlinks|ignorecase|precomposeunicode|autocrlf)|` +
		`extensions\.(objectformat|refstorage)|remote\.(url|fetch|promisor|partialclonefilter)|branch\.(remote|merge|rebase)|user\.(name|email))$`)
)

// plainGitConfig keeps only the settings that run nothing. Many others are hooks in all but name: core.fsmonitor runs at
// a mere git status, and core.hooksPath, filters, pagers and includes are no safer.
func plainGitConfig(config []byte) (kept []byte, cut bool) {
	section := ""
	for line := range strings.Lines(string(config)) {
		text := strings.TrimSpace(line)
		if header := gitSection.FindStringSubmatch(text); header != nil {
			section, kept = header[1], append(kept, text+"\n"...)
		} else if setting := gitSetting.FindStringSubmatch(text); setting != nil && harmless.MatchString(section+"."+setting[1]) && !strings.Contains(strings.ReplaceAll(setting[2], `"`, ""), "::") {
			kept = append(kept, "\t"+text+"\n"...)
		} else if text != "" && text[0] != '#' && text[0] != ';' {
			cut = true
			if text[0] == '[' {
				section = ""
			}
		}
	}
	return kept, cut
}
