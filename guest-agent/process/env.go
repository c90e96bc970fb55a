package process

import (
	"maps"
	"path/filepath"
	"slices"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// AddEnv adds variables to the environment of all later children.
func (s *Spawner) AddEnv(env map[string]string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.Copy(s.env, env)
}

// FillEnv is AddEnv for the variables that are not set yet. It returns those.
func (s *Spawner) FillEnv(env map[string]string) (added map[string]string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	added = maps.Clone(env)
	maps.DeleteFunc(added, func(name, _ string) bool { _, set := s.env[name]; return set })
	maps.Copy(s.env, added)
	return added
}

// Env is what every child gets, whoever runs it.
func (s *Spawner) Env() map[string]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.env)
}

// envFor is a child's environment. The caller holds the lock.
func (s *Spawner) envFor(spec Spec, account Account) map[string]string {
	env := map[string]string{"PATH": defaultPath, "HOME": account.Home, "USER": account.Name, "LOGNAME": account.Name}
	// This is where pip and its like put a user's commands. Debian's login shells have it too.
	if account.Uid != 0 && account.Home != "/" {
		env["PATH"] = filepath.Join(account.Home, ".local/bin") + ":" + defaultPath
	}
	if spec.Terminal {
		env["TERM"] = "xterm-256color"
	}
	maps.Copy(env, s.env)
	maps.Copy(env, spec.Env)
	return env
}

// Assignments lists variables as NAME=VALUE, in order.
func Assignments(env map[string]string) (list []string) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		list = append(list, name+"="+env[name])
	}
	return list
}
