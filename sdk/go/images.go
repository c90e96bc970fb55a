package carrel

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/carrel-vm/carrel/proto"
)

// Images lists the images, built or not.
func (c *Client) Images(ctx context.Context) ([]proto.Image, error) {
	list, err := call[proto.ImageList](ctx, c, http.MethodGet, "/images", nil, nil)
	return list.Images, err
}

// BuildImage makes an image and its template, unless they are cached, and tells progress what it is doing.
func (c *Client) BuildImage(
	ctx context.Context, request proto.BuildImage, progress func(message string),
) (proto.Image, error) {
	body, err := c.send(ctx, http.MethodPost, "/images", nil, request)
	return followBuild(body, err, progress)
}

// ImportImage makes an image and its template from a qcow2 or raw disk, or from a tar archive: what docker save or
// ExportImage writes, or an OCI layout.
func (c *Client) ImportImage(
	ctx context.Context, name string, archive io.Reader, request proto.ImportImage, progress func(message string),
) (proto.Image, error) {
	query := url.Values{
		"cpus":       {strconv.Itoa(request.CPUs)},
		"memory_mb":  {strconv.Itoa(request.MemoryMB)},
		"firmware":   {request.Firmware},
		"virtio":     {strconv.FormatBool(request.Virtio)},
		"width":      {strconv.Itoa(request.Width)},
		"height":     {strconv.Itoa(request.Height)},
		"ready_port": {strconv.Itoa(request.ReadyPort)},
		"clock_url":  {request.ClockURL},
		"clock_body": {request.ClockBody},
	}
	body, err := c.send(ctx, http.MethodPut, "/images/"+segment(name), query, archive)
	return followBuild(body, err, progress)
}

// BuildImageWithFolder is BuildImage for a recipe that copies files. The tar archive has the recipe, under the name
// recipeName, and what is beside it.
func (c *Client) BuildImageWithFolder(
	ctx context.Context, request proto.BuildImage, archive io.Reader, recipeName string, progress func(message string),
) (proto.Image, error) {
	query := url.Values{
		"cpus":      {strconv.Itoa(request.CPUs)},
		"memory_mb": {strconv.Itoa(request.MemoryMB)},
		"recipe":    {recipeName},
	}
	body, err := c.send(ctx, http.MethodPut, "/images/"+segment(request.Name), query, archive)
	return followBuild(body, err, progress)
}

// ExportImage gives an image in the format of docker save. The caller closes it.
func (c *Client) ExportImage(ctx context.Context, name string) (io.ReadCloser, error) {
	return c.send(ctx, http.MethodGet, "/images/"+segment(name)+"/archive", nil, nil)
}

// SaveImage makes an image of the session's disk.
func (s *Session) SaveImage(
	ctx context.Context, request proto.SaveImage, progress func(message string),
) (proto.Image, error) {
	body, err := s.client.send(ctx, http.MethodPost, s.path("/image"), nil, request)
	return followBuild(body, err, progress)
}

func followBuild(body io.ReadCloser, err error, progress func(message string)) (proto.Image, error) {
	events, err := openStream(body, err, func(e proto.BuildEvent) *proto.Error { return e.Error })
	if err != nil {
		return proto.Image{}, err
	}
	defer events.Close()
	for {
		switch event, err := events.Next(); {
		case event.Error != nil:
			return proto.Image{}, err
		case err != nil:
			return proto.Image{}, fmt.Errorf("follow the build: %w", err)
		case event.Image != nil:
			return *event.Image, nil
		case progress != nil:
			progress(event.Message)
		}
	}
}

// RemoveImage deletes an image. Its sessions and snapshots are unharmed.
func (c *Client) RemoveImage(ctx context.Context, name string) error {
	return c.do(ctx, http.MethodDelete, "/images/"+segment(name), nil, nil)
}
