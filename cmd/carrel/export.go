package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
)

func exportCommand() *cobra.Command {
	var dir string
	cmd := sessionCommand("export ID", "Write a recorded session's trajectory, screenshots and video to a folder", 0, func(ctx context.Context, s *carrel.Session, _ []string) error {
		dir = cmp.Or(dir, "trajectory-"+filepath.Base(s.ID))
		if existing, _ := os.ReadDir(dir); len(existing) > 0 {
			return fmt.Errorf("%s is not empty; -o names another folder", dir)
		}
		steps, err := s.Trajectory(ctx, true)
		if err != nil {
			return err
		}
		defer steps.Close()
		if err := os.MkdirAll(filepath.Join(dir, "steps"), 0o777); err != nil {
			return err
		}
		if err := writeFile(filepath.Join(dir, "trajectory.jsonl"), func(out io.Writer) error { return writeSteps(out, dir, steps) }); err != nil {
			return err
		}
		video, err := s.Recording(ctx)
		if err != nil {
			return err
		}
		defer video.Close()
		if err := writeFile(filepath.Join(dir, "recording.webm"), func(out io.Writer) error { _, err := io.Copy(out, video); return err }); err != nil {
			return err
		}
		fmt.Println(dir)
		return nil
	})
	cmd.Flags().StringVarP(&dir, "output", "o", "", "the folder (default trajectory-ID)")
	return cmd
}

func writeFile(path string, write func(io.Writer) error) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(write(file), file.Close())
}

func writeSteps(out io.Writer, dir string, steps *carrel.Stream[proto.Step]) error {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	for step := (proto.Step{}); step.Op != proto.StepEnd; {
		var err error
		if step, err = steps.Next(); err != nil {
			return fmt.Errorf("the trajectory broke off: %w", err)
		}
		step.Screenshot = fmt.Sprintf("steps/%05d.png", step.Step)
		if err := os.WriteFile(filepath.Join(dir, step.Screenshot), step.Image, 0o666); err != nil {
			return err
		}
		step.Image = nil
		if err := encoder.Encode(step); err != nil {
			return err
		}
	}
	return nil
}

func recordingCommand() *cobra.Command {
	var l listing
	ls := l.on(clientCommand("ls", "List recordings", 0, 0, func(ctx context.Context, c *carrel.Client, _ []string) error {
		recordings, err := c.Recordings(ctx)
		if err != nil {
			return err
		}
		return list(&l, recordings, "SESSION STARTED UPDATED SIZE", func(r proto.Recording) []any {
			size := humanize.IBytes(uint64(r.SizeBytes))
			if r.Full {
				size += " (full)"
			}
			return []any{r.Session, age(r.StartedAt), age(r.UpdatedAt), size}
		})
	}))
	rm := clientCommand("rm ID...", "Delete sessions' recordings", 1, -1, func(ctx context.Context, c *carrel.Client, args []string) error {
		return each(args, func(id string) error { return c.Session(id).DeleteRecording(ctx) })
	})
	return parentCommand("recording", "List and delete recordings, which outlive their sessions", ls, rm)
}
