package agent

import (
	"bufio"
	"context"

	"github.com/carrel-vm/carrel/guest-agent/files"
	"github.com/carrel-vm/carrel/guest-agent/process"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// fileCall is a file operation with its paths made absolute.
type fileCall struct {
	*call
	guest.FileArgs
	path, to string
	owner    files.Owner
}

func (a *agent) routeFiles() {
	route := func(op guest.Op, handle func(context.Context, fileCall) (any, error)) {
		a.handlers[op] = with(func(ctx context.Context, c *call, args guest.FileArgs) (any, error) {
			account, err := process.LookUp(process.DefaultUser)
			// A template's files are written before the agent is told who the image's user is.
			if err != nil && !args.AsRoot {
				return nil, err
			}
			f := fileCall{call: c, FileArgs: args}
			f.path = account.Resolve(string(args.Path))
			f.to = account.Resolve(string(args.To))
			if !args.AsRoot {
				f.owner = files.Owner{UID: int(account.Uid), GID: int(account.Gid)}
			}
			result, err := handle(ctx, f)
			return result, files.Explain(err)
		})
	}
	route(guest.OpStat, func(_ context.Context, f fileCall) (any, error) { return files.Stat(f.path) })
	route(guest.OpList, func(_ context.Context, f fileCall) (any, error) {
		return files.List(f.path, f.After, f.Limit)
	})
	route(guest.OpRead, func(_ context.Context, f fileCall) (any, error) { return nil, files.Read(f.Out(), f.path) })
	route(guest.OpRemove, func(_ context.Context, f fileCall) (any, error) {
		return nil, files.Remove(f.path, f.Recursive)
	})
	route(guest.OpMkdir, func(_ context.Context, f fileCall) (any, error) {
		return statAfter(f.owner.Mkdir(f.path), f.path)
	})
	route(guest.OpWrite, func(_ context.Context, f fileCall) (any, error) {
		return statAfter(f.owner.Write(f.path, f.In(), f.Mode), f.path)
	})
	route(guest.OpUnpack, func(_ context.Context, f fileCall) (any, error) {
		return statAfter(f.owner.Unpack(f.path, f.In()), f.path)
	})
	route(guest.OpSetAttributes, func(_ context.Context, f fileCall) (any, error) {
		return statAfter(files.SetAttributes(f.path, f.Attributes), f.path)
	})
	route(guest.OpMove, func(_ context.Context, f fileCall) (any, error) {
		return statAfter(f.owner.Move(f.path, f.to, f.Overwrite), f.to)
	})
	route(guest.OpPack, func(_ context.Context, f fileCall) (any, error) {
		out := bufio.NewWriterSize(f.Out(), guest.MaxChunk)
		if err := files.Pack(out, f.path); err != nil {
			return nil, err
		}
		return nil, out.Flush()
	})
	route(guest.OpWatch, func(ctx context.Context, f fileCall) (any, error) {
		return nil, files.Watch(ctx, f.path, f.Recursive, func(event proto.FileEvent) error { return f.Send(event) })
	})
}

// statAfter describes the path that an operation has made, unless the operation failed with err.
func statAfter(err error, path string) (any, error) {
	if err != nil {
		return nil, err
	}
	return files.Stat(path)
}
