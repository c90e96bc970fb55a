package api

import (
	"io"
	"net/http"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/web/reply"
)

func (a *router) routeImages() {
	handle(a, route{
		pattern: "GET /images",
		name:    "list-images",
		summary: "List images",
		right:   ops.ImageList,
	}, func(r *request, _ none) (proto.ImageList, error) {
		return r.caller.Images(r.ctx)
	})

	handle(a, route{
		pattern: "DELETE /images/{name}",
		name:    "delete-image",
		summary: "Delete an image",
		status:  http.StatusNoContent,
	}, func(r *request, _ none) (none, error) {
		return none{}, r.caller.RemoveImage(r.ctx, r.PathValue("name"))
	})

	stream[body[proto.BuildImage], proto.BuildEvent](a, route{
		pattern: "POST /images",
		name:    "build-image",
		summary: "Build an image and its template, with progress",
		gives:   mediaLines,
	}, func(r *request, in body[proto.BuildImage]) error {
		return followBuild(r, func(progress func(string)) (proto.Image, error) {
			return r.caller.BuildImage(r.ctx, in.Body, progress)
		})
	})

	stream[importQuery, proto.BuildEvent](a, route{
		pattern: "PUT /images/{name}",
		name:    "import-image",
		summary: "Import an archive from docker save or of an OCI layout, a qcow2 or raw disk, or a recipe's folder, with progress",
		takes:   mediaTar,
		gives:   mediaLines,
	}, func(r *request, in importQuery) error {
		return followBuild(r, func(progress func(string)) (proto.Image, error) {
			if in.Recipe != "" {
				request := proto.BuildImage{Name: r.PathValue("name"), Shape: in.request().Shape}
				return r.caller.BuildImageWithFolder(r.ctx, request, r.upload().Data, in.Recipe, progress)
			}
			return r.caller.ImportImage(r.ctx, r.PathValue("name"), r.upload().Data, in.request(), progress)
		})
	})

	stream[none, none](a, route{
		pattern: "GET /images/{name}/archive",
		name:    "export-image",
		summary: "Download an image, in the format of docker save",
		gives:   mediaTar,
		right:   ops.ImageExport,
	}, func(r *request, _ none) error {
		return reply.Download(r.w, mediaTar, func(out io.Writer) error {
			return r.caller.ExportImage(r.ctx, r.PathValue("name"), out)
		})
	})

	stream[body[proto.SaveImage], proto.BuildEvent](a, route{
		pattern: "POST /sessions/{id}/image",
		name:    "save-image",
		summary: "Make an image of a session's disk, with progress",
		gives:   mediaLines,
	}, func(r *request, in body[proto.SaveImage]) error {
		return followBuild(r, func(progress func(string)) (proto.Image, error) {
			return r.session.SaveImage(r.ctx, in.Body, progress)
		})
	})
}

type importQuery struct {
	CPUs      int    `query:"cpus" doc:"Of the template that is made"`
	MemoryMB  int    `query:"memory_mb"`
	Recipe    string `query:"recipe" doc:"The archive is a folder, and this names the recipe at its top to build"`
	Firmware  string `query:"firmware" doc:"For a disk: bios, the default, or uefi"`
	Virtio    bool   `query:"virtio" doc:"For a disk: virtio-scsi and virtio-net, in place of SATA and e1000"`
	Width     int    `query:"width" doc:"For a disk: what its monitor prefers, by default 1280"`
	Height    int    `query:"height" doc:"By default 800"`
	ReadyPort int    `query:"ready_port" doc:"For a disk: a port that takes connections once the guest has booted"`
	ClockURL  string `query:"clock_url" doc:"For a disk: requested after each load, to set the guest's clock"`
	ClockBody string `query:"clock_body" doc:"Makes that request a POST"`
}

func (q importQuery) request() proto.ImportImage {
	return proto.ImportImage{
		Shape:      proto.Shape{CPUs: q.CPUs, MemoryMB: q.MemoryMB},
		Firmware:   q.Firmware,
		Virtio:     q.Virtio,
		Width:      q.Width,
		Height:     q.Height,
		StockHooks: proto.StockHooks{ReadyPort: q.ReadyPort, ClockURL: q.ClockURL, ClockBody: q.ClockBody},
	}
}

func followBuild(r *request, build func(progress func(message string)) (proto.Image, error)) error {
	failure := func(err *proto.Error) proto.BuildEvent { return proto.BuildEvent{Error: err} }
	return lines(r, failure, func(emit func(proto.BuildEvent) error) error {
		// A client that has gone ends the context.
		image, err := build(func(message string) { _ = emit(proto.BuildEvent{Message: message}) })
		if err != nil {
			return err
		}
		return emit(proto.BuildEvent{Image: &image})
	})
}
