package agent

import (
	"context"
	"io"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// Download copies a file (OpRead) or a folder's archive (OpPack) to w, up to limit bytes.
func (c *Client) Download(ctx context.Context, op guest.Op, args guest.FileArgs, w io.Writer, limit int64) error {
	return c.do(ctx, op, args, timeLimit, func(k *call) error {
		data := k.data()
		if _, err := io.CopyBuffer(w, io.LimitReader(data, limit), make([]byte, guest.MaxChunk)); err != nil || k.finished {
			return err
		}
		if _, err := data.Read(make([]byte, 1)); k.finished && err == io.EOF {
			return nil
		}
		return proto.Errorf(proto.TooLarge,
			"the download is past the limit of %d MiB, the size of the session's disk and image", limit>>20)
	})
}

// Upload writes a file (OpWrite) or unpacks an archive (OpUnpack).
func (c *Client) Upload(
	ctx context.Context,
	op guest.Op,
	args guest.FileArgs,
	data io.Reader,
) (file proto.File, err error) {
	err = c.upload(ctx, op, args, data, &file, timeLimit)
	return file, err
}

// File makes a call that describes a path: OpStat, OpMkdir, OpMove or OpSetAttributes.
func (c *Client) File(ctx context.Context, op guest.Op, args guest.FileArgs) (file proto.File, err error) {
	err = c.ask(ctx, op, args, &file, timeLimit)
	return file, err
}

// List returns a page of a folder.
func (c *Client) List(ctx context.Context, args guest.FileArgs) (list proto.FileList, err error) {
	err = c.ask(ctx, guest.OpList, args, &list, timeLimit)
	if len(list.Files) > args.Limit {
		return proto.FileList{}, broke("a page of %d files", len(list.Files))
	}
	list.Files = append([]proto.File{}, list.Files...)
	return list, err
}

// Remove deletes a path.
func (c *Client) Remove(ctx context.Context, args guest.FileArgs) error {
	return c.ask(ctx, guest.OpRemove, args, nil, bootTimeout)
}

// Watch reports changes under a path until ctx ends.
func (c *Client) Watch(ctx context.Context, args guest.FileArgs, report func(proto.FileEvent) error) error {
	return c.do(ctx, guest.OpWatch, args, timeLimit, func(k *call) error {
		for ; ; k.timeLimit = forEver {
			var event proto.FileEvent
			if err := k.expect(guest.Message, &event); err != nil {
				return err
			}
			if err := report(proto.FileEvent{Type: event.Type, Path: event.Path}); err != nil {
				return err
			}
		}
	})
}
