package main

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"
)

func TestDependenciesLoseTheirVersionsAndKeepTheirNames(t *testing.T) {
	depends := "libc6 (>= 2.36), e2fsprogs, qemu-system-x86 (>= 1:7.2), uidmap\n"
	require.Equal(t, "libc6,e2fsprogs,qemu-system-x86,uidmap", packageNames(depends))
}

type member struct {
	mode    int64
	content string
}

func readArchive(t *testing.T, name string) map[string]member {
	file, err := os.Open(name)
	require.NoError(t, err)
	defer file.Close()
	archive := tar.NewReader(file)
	members := map[string]member{}
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return members
		}
		require.NoError(t, err)
		content, err := io.ReadAll(archive)
		require.NoError(t, err)
		members[header.Name] = member{header.Mode, string(content)}
	}
}

func TestTheGuestsLayerKeepsTheCachesLayoutAndIsReadableByAnyUser(t *testing.T) {
	cache := t.TempDir()
	root := filepath.Join(cache, "roots", "headless")
	require.NoError(t, os.Mkdir(filepath.Dir(root), 0o700))
	require.NoError(t, os.WriteFile(root, []byte("a root"), 0o600))
	layer := filepath.Join(t.TempDir(), "guests.tar")

	require.NoError(t, writeArchive(layer, cache, map[string]bool{root: true}))
	profile, err := seccompProfile()
	require.NoError(t, err)
	require.Equal(t, map[string]member{
		"usr/share/carrel/seccomp.json":          {0o644, string(profile)},
		"usr/lib/carrel/add-images":              {0o755, string(addImages)},
		"usr/share/carrel/images/roots/headless": {0o444, "a root"},
	}, readArchive(t, layer))
}

func TestAMissingRootFileSystemFailsTheLayer(t *testing.T) {
	cache := t.TempDir()
	sources := map[string]bool{filepath.Join(cache, "roots", "missing"): true}
	require.ErrorIs(t, writeArchive(filepath.Join(cache, "guests.tar"), cache, sources), fs.ErrNotExist)
}

func TestTheSeccompProfileAddsTwoCallsAndStillRefusesTheRest(t *testing.T) {
	data, err := seccompProfile()
	require.NoError(t, err)
	var profile specs.LinuxSeccomp
	require.NoError(t, json.Unmarshal(data, &profile))
	conditions := map[string]int{}
	for _, rule := range profile.Syscalls {
		for _, name := range rule.Names {
			if rule.Action == specs.ActAllow {
				conditions[name] = len(rule.Args)
			}
		}
	}
	require.Equal(t, specs.ActErrno, profile.DefaultAction)
	require.Subset(t, conditions, map[string]int{"ptrace": 0, "process_vm_readv": 0, "pidfd_getfd": 0, "userfaultfd": 1})
	for _, name := range []string{"mount", "unshare", "bpf", "io_uring_setup", "keyctl"} {
		require.NotContains(t, conditions, name)
	}
}
