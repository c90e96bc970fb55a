// Package osworld serves the routes of OSWorld's guest server for each session, under /osworld/{id}. They need a
// token like any other route; "carrel osworld" adds one to the requests of OSWorld's own clients.
package osworld

import (
	"context"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/web/httpauth"
	"github.com/carrel-vm/carrel/web/incoming"
	"github.com/carrel-vm/carrel/web/reply"
)

// object is a JSON answer.
type object = map[string]any

// request is one whose caller and session are known.
type request struct {
	*desktop.Handle
	http   *http.Request
	w      http.ResponseWriter
	limits proto.Limits
}

// A route may return an error only if it has written nothing.
type route func(context.Context, *request) error

var routes = map[string]route{
	"POST /execute":                         withJSON(execute),
	"POST /setup/execute":                   withJSON(execute),
	"POST /execute_with_verification":       withJSON(execute),
	"POST /setup/execute_with_verification": withJSON(execute),
	"POST /setup/launch":                    withJSON(launch),
	"POST /run_python":                      withJSON(runPython),
	"POST /run_bash_script":                 withJSON(runBash),

	"POST /file":                getFile,
	"POST /setup/upload":        upload,
	"POST /setup/download_file": withJSON(download),
	"POST /list_directory":      withJSON(listDirectory),
	"POST /desktop_path":        desktopPath,

	"GET /platform":                platform,
	"GET /screenshot":              screenshot,
	"POST /screen_size":            screenSize,
	"GET /cursor_position":         cursorPosition,
	"POST /start_recording":        startRecording,
	"POST /end_recording":          endRecording,
	"POST /wallpaper":              wallpaper,
	"POST /setup/change_wallpaper": withJSON(changeWallpaper),

	"POST /window_size":           windowSize,
	"POST /setup/open_file":       withJSON(openFile),
	"POST /setup/activate_window": onWindow("focus"),
	"POST /setup/close_window":    onWindow("close"),
	"GET /accessibility":          accessibility,
	"GET /terminal":               terminal,
}

// Routes lists the methods and paths.
func Routes() []string { return slices.Sorted(maps.Keys(routes)) }

// Register adds the door to a mux.
func Register(mux *http.ServeMux, svc *desktop.Service) {
	door := httpauth.Door{Service: svc, Door: auth.DoorOSWorld}
	serve := func(w http.ResponseWriter, r *http.Request) error {
		return door.Serve(r, func(entry httpauth.Entry) error {
			h, err := entry.PathSession()
			if err != nil {
				return err
			}
			if h.IsStock() {
				return passToGuest(entry.Context, h, w, r)
			}
			name := r.Method + " /" + r.PathValue("route")
			if routes[name] == nil {
				return proto.Errorf(proto.NotFound, "OSWorld's guest server has no route %s", proto.Quote(name))
			}
			return routes[name](entry.Context, &request{h.Confined(), r, w, svc.Config.Limits})
		})
	}
	mux.HandleFunc("/osworld/{id}/{route...}", func(w http.ResponseWriter, r *http.Request) {
		// Its clients look for the cause under one name or the other.
		if failure := proto.AsError(serve(w, r)); failure != nil {
			reply.JSON(w, failure.Code.Status(), object{
				"status":  "error",
				"code":    failure.Code,
				"message": failure.Detail,
				"error":   failure.Detail,
			})
		}
	})
}

func withJSON[In any](run func(context.Context, *request, In) error) route {
	return func(ctx context.Context, r *request) error {
		var in In
		if err := incoming.ReadForeignJSON(r.http, r.limits.BodyBytes, &in); err != nil {
			return err
		}
		return run(ctx, r, in)
	}
}

// field reads one that is required from a form.
func (r *request) field(name string) (string, error) {
	r.http.Body = http.MaxBytesReader(r.w, r.http.Body, int64(r.limits.BodyBytes))
	value := r.http.PostFormValue(name)
	return value, required(name, value)
}

func required(name, value string) error {
	if strings.TrimSpace(value) == "" {
		return proto.Errorf(proto.Invalid, "%s is required", name)
	}
	return nil
}

// answer sends text as it is and anything else as JSON, unless there is an error, which it returns.
func (r *request) answer(value any, err error) error {
	if err != nil {
		return err
	}
	if text, isText := value.(string); isText {
		// It fails only if the client has gone.
		_, _ = io.WriteString(&reply.Body{To: r.w, Type: "text/plain; charset=utf-8"}, text)
	} else {
		reply.JSON(r.w, http.StatusOK, value)
	}
	return nil
}
