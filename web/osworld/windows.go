package osworld

import (
	"context"
	"path"
	"strings"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/osworld"
)

func (r *request) windows(ctx context.Context) ([]proto.Window, error) {
	result, err := r.Last(ctx, proto.Action{Type: "windows"})
	return result.Windows, err
}

func (r *request) find(ctx context.Context, wanted osworld.Window) (_ proto.Window, found bool, _ error) {
	windows, err := r.windows(ctx)
	window, found := wanted.In(windows)
	return window, found, err
}

// onWindow succeeds if there is no such window, as OSWorld's own server does.
func onWindow(action string) route {
	return withJSON(func(ctx context.Context, r *request, in osworld.Window) error {
		if err := required("window_name", in.WindowName); err != nil {
			return err
		}
		window, found, err := r.find(ctx, in)
		if !found {
			return r.answer("There is no such window.", err)
		}
		return r.answer("Done.", r.Do(ctx, proto.Action{Type: action, Window: window.ID}))
	})
}

func windowSize(ctx context.Context, r *request) error {
	class, err := r.field("app_class_name")
	if err != nil {
		return err
	}
	window, found, err := r.find(ctx, osworld.Window{WindowName: class, ByClass: true})
	if err == nil && !found {
		err = proto.Errorf(proto.NotFound, "no window is of the class %s", proto.Quote(class))
	}
	return r.answer(object{"width": window.Width, "height": window.Height}, err)
}

// openFile takes a file or a program's name.
func openFile(ctx context.Context, r *request, in struct{ Path string }) error {
	if err := required("path", in.Path); err != nil {
		return err
	}
	timeLimit := r.limits.WaitMS
	actions := []proto.Action{{Type: "launch", Argv: []string{in.Path}, TimeoutMS: timeLimit}}
	file, err := r.Stat(ctx, r.resolve(in.Path))
	if err == nil {
		actions[0].Argv, actions[0].Open = nil, file.Path
		// The first window may be a splash screen.
		if stem := strings.TrimSuffix(file.Name, path.Ext(file.Name)); stem != "" {
			actions = append(actions, proto.Action{Type: "wait_window", Title: stem, TimeoutMS: timeLimit})
		}
	} else if proto.CodeOf(err) != proto.NotFound {
		return err
	}
	opened, err := r.Last(ctx, actions...)
	if err == nil {
		err = r.Do(ctx, proto.Action{Type: "focus", Window: opened.Window.ID})
	}
	return r.answer("File opened and window activated successfully", err)
}
