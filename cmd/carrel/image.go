package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
)

func imageCommand() *cobra.Command {
	// These work with no server running too, so that images can be built ahead of one.
	sub := func(use, short string, least, most int, run func(context.Context, *carrel.Client, []string) error) *cobra.Command {
		return &cobra.Command{Use: use, Short: short, Args: arguments(least, most), RunE: func(cmd *cobra.Command, args []string) error {
			return withAnyServer(cmd.Context(), func(ctx context.Context, c *carrel.Client) error { return run(ctx, c, args) })
		}}
	}
	var request proto.BuildImage
	build := sub("build NAME|RECIPE", "Build an image and its template, and print its name", 1, 1, func(ctx context.Context, c *carrel.Client, args []string) error {
		return buildImage(ctx, c, args[0], request)
	})
	build.Flags().StringVar(&request.Name, "name", "", "the name for a recipe that has none (default: the file's)")
	var firmware string
	imports := sub("import REF|FILE", "Import an image from a registry, an archive, an OCI layout or a disk, and print its name", 1, 1,
		func(ctx context.Context, c *carrel.Client, args []string) error {
			return importImage(ctx, c, args[0], request.Name, proto.ImportImage{Shape: request.Shape, Firmware: firmware})
		})
	imports.Flags().StringVar(&request.Name, "name", "", "its name (default: the repository's or the file's)")
	imports.Flags().StringVar(&firmware, "firmware", "", "what a disk boots with: bios or uefi (default bios)")
	imports.Aliases = []string{"pull"}
	var saving proto.SaveImage
	save := sub("save ID NAME", "Make an image of a session's disk, and print its name", 2, 2, func(ctx context.Context, c *carrel.Client, args []string) error {
		saving.Name = args[1]
		image, err := c.Session(args[0]).SaveImage(ctx, saving, showProgress)
		if err == nil {
			fmt.Println(image.Name)
		}
		return err
	})
	save.Flags().StringVar(&saving.Description, "description", "", "what image ls says of it")
	save.Flags().BoolVar(&saving.Env, "env", false, "keep the session's env in the image")
	save.Flags().BoolVar(&saving.WholeDisk, "whole-disk", false, "copy the disk's blocks, with what was deleted on it")
	push := sub("push NAME REF", "Push an image to a registry, and print its digest", 2, 2, func(ctx context.Context, c *carrel.Client, args []string) error {
		return pushImage(ctx, c, args[0], args[1])
	})
	export := sub("export NAME FILE", "Write an image to an archive that import reads", 2, 2, func(ctx context.Context, c *carrel.Client, args []string) error {
		return exportImage(ctx, c, args[0], args[1])
	})
	for _, cmd := range []*cobra.Command{build, imports} {
		cmd.Flags().IntVar(&request.CPUs, "cpus", 0, "the template's virtual CPUs")
		cmd.Flags().IntVar(&request.MemoryMB, "memory", 0, "the template's memory in MiB")
	}
	var l listing
	ls := sub("ls", "List images", 0, 0, func(ctx context.Context, c *carrel.Client, _ []string) error {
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
	})
	rm := sub("rm NAME...", "Delete images; their sessions and snapshots are unharmed", 1, -1, func(ctx context.Context, c *carrel.Client, args []string) error {
		return each(args, func(name string) error { return c.RemoveImage(ctx, name) })
	})
	return parentCommand("image", "Build, import, save, push, list and delete images", build, imports, save, push, export, l.on(ls), rm)
}

func buildImage(ctx context.Context, c *carrel.Client, what string, request proto.BuildImage) error {
	extension := filepath.Ext(what)
	isRecipe := strings.EqualFold(extension, ".yaml") || strings.EqualFold(extension, ".yml") || filepath.Base(what) != what
	if !isRecipe {
		request.Name = what
	} else {
		data, err := proto.ReadDocument(what)
		if err == nil {
			data, err = asUTF8(data)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", what, err)
		}
		// An empty recipe must not be taken for none.
		request.Name = cmp.Or(request.Name, strings.TrimSuffix(filepath.Base(what), extension))
		request.Recipe = cmp.Or(string(data), "\n")
	}
	image, err := c.BuildImage(ctx, request, showProgress)
	if err != nil && isRecipe {
		return fmt.Errorf("%s: %w", what, err)
	}
	if err == nil {
		fmt.Println(image.Name)
	}
	return err
}

// asUTF8 reads text that is UTF-8, or UTF-16 with a byte order mark, as Windows often saves it.
func asUTF8(data []byte) ([]byte, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	for i, line := range bytes.Split(data, []byte("\n")) {
		if !utf8.Valid(line) || bytes.ContainsRune(line, 0) {
			return nil, fmt.Errorf("line %d is not UTF-8; save the file as UTF-8", i+1)
		}
	}
	return data, err
}
