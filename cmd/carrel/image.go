package main

import (
	"context"
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/carrel-vm/carrel/cmd/carrel/dockerfile"
	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
)

func imageCommand() *cobra.Command {
	return parentCommand("image", "Build, import, save, push, list and delete images",
		imageBuildCommand(),
		imageImportCommand(),
		imageSaveCommand(),
		imagePushCommand(),
		imageExportCommand(),
		imageLsCommand(),
		imageRmCommand(),
	)
}

// anyServerCommand is a command that works with no server running too, so that images can be built ahead of one.
func anyServerCommand(use, short string, least, most int, run clientFunc) *cobra.Command {
	return &cobra.Command{
		Use:   use,
		Short: short,
		Args:  arguments(least, most),
		RunE: func(cmd *cobra.Command, args []string) error {
			return withAnyServer(cmd.Context(), func(ctx context.Context, c *carrel.Client) error {
				return run(ctx, c, args)
			})
		},
	}
}

func addShapeFlags(cmd *cobra.Command, shape *proto.Shape) {
	cmd.Flags().IntVar(&shape.CPUs, "cpus", 0, "the template's virtual CPUs")
	cmd.Flags().IntVar(&shape.MemoryMB, "memory", 0, "the template's memory in MiB")
}

func imageImportCommand() *cobra.Command {
	var name string
	var request proto.ImportImage
	run := func(ctx context.Context, c *carrel.Client, args []string) error {
		return importImage(ctx, c, args[0], name, request)
	}
	cmd := anyServerCommand("import REF|FILE",
		"Import an image from a registry, an archive, an OCI layout or a disk, and print its name", 1, 1, run)
	cmd.Aliases = []string{"pull"}
	cmd.Flags().StringVar(&name, "name", "", "its name (default: the repository's or the file's)")
	cmd.Flags().StringVar(&request.Firmware, "firmware", "", "what a disk boots with: bios or uefi (default bios)")
	cmd.Flags().BoolVar(&request.Virtio, "virtio", false, "give a disk virtio-scsi and virtio-net, in place of SATA and e1000")
	cmd.Flags().IntVar(&request.Width, "width", 0, "the width that a disk's monitor prefers (default 1280)")
	cmd.Flags().IntVar(&request.Height, "height", 0, "its height (default 800)")
	cmd.Flags().IntVar(&request.ReadyPort, "ready-port", 0, "a port that takes connections once a disk has booted")
	cmd.Flags().StringVar(&request.ClockURL, "clock-url", "",
		"a URL on the guest's localhost to request after each load, to set a disk's clock")
	cmd.Flags().StringVar(&request.ClockBody, "clock-body", "", "POST this there; {{unix}} and {{iso}} stand for the time")
	addShapeFlags(cmd, &request.Shape)
	return cmd
}

func imageSaveCommand() *cobra.Command {
	var request proto.SaveImage
	run := func(ctx context.Context, c *carrel.Client, args []string) error {
		request.Name = args[1]
		image, err := c.Session(args[0]).SaveImage(ctx, request, showProgress)
		if err != nil {
			return err
		}
		fmt.Println(image.Name)
		return nil
	}
	cmd := anyServerCommand("save ID NAME", "Make an image of a session's disk, and print its name", 2, 2, run)
	cmd.Flags().StringVar(&request.Description, "description", "", "what image ls says of it")
	cmd.Flags().BoolVar(&request.Env, "env", false, "keep the session's env in the image")
	cmd.Flags().BoolVar(&request.WholeDisk, "whole-disk", false, "copy the disk's blocks, with what was deleted on it")
	return cmd
}

func imagePushCommand() *cobra.Command {
	run := func(ctx context.Context, c *carrel.Client, args []string) error {
		return pushImage(ctx, c, args[0], args[1])
	}
	return anyServerCommand("push NAME REF", "Push an image to a registry, and print its digest", 2, 2, run)
}

func imageExportCommand() *cobra.Command {
	run := func(ctx context.Context, c *carrel.Client, args []string) error {
		return exportImage(ctx, c, args[0], args[1])
	}
	return anyServerCommand("export NAME FILE", "Write an image to an archive that import reads", 2, 2, run)
}

func imageLsCommand() *cobra.Command {
	var l listing
	run := func(ctx context.Context, c *carrel.Client, _ []string) error {
		images, err := c.Images(ctx)
		if err != nil {
			return err
		}
		return list(&l, images, "NAME SIZE TEMPLATES DESCRIPTION", func(image proto.Image) []any {
			size := "not built"
			if image.Built {
				size = humanize.IBytes(uint64(image.SizeBytes))
			}
			return []any{image.Name, size, len(image.Templates), image.Description}
		})
	}
	return l.on(anyServerCommand("ls", "List images", 0, 0, run))
}

func imageRmCommand() *cobra.Command {
	run := func(ctx context.Context, c *carrel.Client, args []string) error {
		return each(args, func(name string) error {
			err := c.RemoveImage(ctx, name)
			if err != nil && proto.CodeOf(err) != proto.NotFound {
				return err
			}
			// A build that failed has left a cache and no image.
			if hadCache, cacheErr := dockerfile.RemoveCache(ctx, c, name); hadCache || cacheErr != nil {
				return cacheErr
			}
			return err
		})
	}
	return anyServerCommand("rm NAME...", "Delete images; their sessions and snapshots are unharmed", 1, -1, run)
}
