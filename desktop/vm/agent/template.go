package agent

import (
	"context"
	"io"

	"github.com/carrel-vm/carrel/proto/guest"
)

// Seal readies the guest to be saved as a template.
func (c *Client) Seal(ctx context.Context) error {
	return c.ask(ctx, guest.OpSeal, nil, nil, bootTimeout)
}

// Unseal makes a copy of a template a session's own, and waits for the services that it starts to go quiet.
func (c *Client) Unseal(ctx context.Context, request guest.Unseal) error {
	return c.ask(ctx, guest.OpUnseal, request, nil, bootTimeout)
}

// PackDisk writes the files of the guest's disk to w, in a form that only UnpackDisk reads, up to limit bytes.
func (c *Client) PackDisk(ctx context.Context, w io.Writer, limit int64) error {
	return c.Download(ctx, guest.OpDiskPack, guest.FileArgs{}, w, limit)
}

// UnpackDisk replaces the files of the guest's disk with what PackDisk gave, and syncs them.
func (c *Client) UnpackDisk(ctx context.Context, packed io.Reader) error {
	return c.upload(ctx, guest.OpDiskUnpack, nil, packed, nil, bootTimeout)
}
