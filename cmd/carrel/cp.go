package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
)

func cpCommand() *cobra.Command {
	var chosen selection
	run := func(ctx context.Context, c *carrel.Client, args []string) error {
		return copyInOrOut(ctx, withProgress(c), args, chosen)
	}
	cmd := clientCommand("cp FILE ID:PATH | cp ID:PATH FILE", "Copy a file or folder in or out", 2, 2, run)
	cmd.Flags().BoolP("recursive", "r", false, "has no effect, since a folder is always copied whole")
	chosen.on(cmd, "of a folder that is copied in")
	return cmd
}

func copyInOrOut(ctx context.Context, c *carrel.Client, args []string, chosen selection) error {
	fromID, from := splitPlace(args[0])
	toID, to := splitPlace(args[1])
	switch {
	case fromID == "" && toID != "":
		return copyIn(ctx, c.Session(toID), from, to, chosen)
	case chosen.gitignore || len(chosen.excluded) > 0:
		return errors.New("--gitignore and --exclude are for copying into a session")
	case fromID != "" && toID == "":
		return copyOut(ctx, c.Session(fromID), from, to)
	}
	return errors.New("one of the two must be ID:PATH; write a local name that has a colon as ./NAME")
}

// splitPlace gives no session for a local path.
func splitPlace(place string) (session, path string) {
	session, path, found := strings.Cut(place, ":")
	if !found || proto.CheckName("session", session) != nil || filepath.VolumeName(place) != "" {
		return "", place
	}
	return session, cmp.Or(path, ".")
}

// inside is the name that a copy of source has in a folder: none, for a folder's contents.
func inside(source string) string {
	if name := path.Base(source); name != ".." && name != "/" && name != "~" {
		return name
	}
	return "."
}

func copyIn(ctx context.Context, s *carrel.Session, local, remote string, chosen selection) error {
	if local == "-" {
		return s.Write(ctx, remote, os.Stdin)
	}
	if strings.HasSuffix(remote, "/") || s.IsFolder(ctx, remote) {
		remote = path.Join(remote, inside(filepath.ToSlash(local)))
	}
	if info, err := os.Stat(local); err != nil || !info.IsDir() {
		return s.Upload(ctx, local, remote)
	}
	names, err := chosen.list(local)
	if err != nil {
		return err
	}
	warnOfCredentials(credentialsAmong(local, names))
	return s.UploadListed(ctx, local, remote, names)
}

func warnOfCredentials(names []string) {
	const mostNamed = 10
	if len(names) == 0 {
		return
	}
	list := strings.Join(names[:min(len(names), mostNamed)], ", ")
	if len(names) > mostNamed {
		list += fmt.Sprintf(" and %d more", len(names)-mostNamed)
	}
	fmt.Fprintf(os.Stderr, "carrel: copying in what may be credentials: %s; --gitignore or --exclude leaves files out\n",
		printable(list, ""))
}

func copyOut(ctx context.Context, s *carrel.Session, remote, local string) error {
	if local == "-" {
		content, err := s.Open(ctx, remote)
		if err != nil {
			return err
		}
		defer content.Close()
		_, err = io.Copy(os.Stdout, content)
		return err
	}
	info, err := os.Stat(local)
	isFolder := err == nil && info.IsDir()
	if isFolder || strings.HasSuffix(filepath.ToSlash(local), "/") {
		if err := os.MkdirAll(local, 0o777); err != nil {
			return err
		}
		local = filepath.Join(local, inside(remote))
	}
	return s.Download(ctx, remote, local)
}
