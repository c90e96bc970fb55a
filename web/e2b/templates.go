package e2b

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/carrel-vm/carrel/proto"
)

const (
	// An image's name cannot have a colon, so this comes before a template's tag.
	tagSeparator = "--"
	defaultTag   = "default"
	// baseImage is what the SDKs build on unless told otherwise.
	baseImage = "e2bdev/base"
)

// imageOf gives the name of the image for a template's name, which may end in a tag.
func imageOf(template string) string {
	name, tag, _ := strings.Cut(template, ":")
	if tag == "" || tag == defaultTag {
		return name
	}
	return name + tagSeparator + tag
}

// taggedImages names an image for each tag. A tag may have the template's name before it.
func taggedImages(template string, tags []string) (images, bare []string, _ error) {
	name, _, _ := strings.Cut(template, ":")
	for _, tag := range tags {
		tag = strings.TrimPrefix(tag, name+":")
		if err := proto.CheckName("tag", tag); err != nil {
			return nil, nil, err
		}
		images, bare = append(images, imageOf(name+":"+tag)), append(bare, tag)
	}
	return images, bare, nil
}

// buildIDOf stands in for a build's id where only the image is left. Some SDKs insist on a UUID.
func buildIDOf(image string) string { return uuid.NewSHA1(uuid.NameSpaceURL, []byte(image)).String() }

// findImage gives the image that a template's name means.
func (r *request) findImage(ctx context.Context, template string) (string, error) {
	list, err := r.caller.Images(ctx)
	if err != nil {
		return "", err
	}
	for _, name := range []string{imageOf(template), templateImages[template]} {
		if slices.ContainsFunc(list.Images, func(image proto.Image) bool { return image.Name == name }) {
			return name, nil
		}
	}
	return "", proto.Errorf(proto.NotFound, "the template %s is not an image; carrel image ls lists them", proto.Quote(template))
}

type tagging struct {
	Target, Name string
	Tags         []string
}

func (d *door) routeTemplates() {
	// The routes for an alias and for tags overlap.
	control(d, func(ctx context.Context, r *request, _ none) (int, any, error) {
		switch first, second := r.PathValue("first"), r.PathValue("second"); {
		case first == "aliases":
			image, err := r.findImage(ctx, second)
			return http.StatusOK, object{"templateID": image, "public": false}, err
		case second == "tags":
			return listTags(ctx, r, first)
		}
		return 0, nil, notServed("GET " + proto.Quote(r.URL.Path))
	}, "GET /templates/{first}/{second}")
	control(d, assignTags, "POST /templates/tags")
	control(d, removeTags, "DELETE /templates/tags")
	control(d, removeTemplate, "DELETE /templates/{template}")
}

// removeTemplate deletes a snapshot, which to E2B is a template too, or else one of the tenant's own images.
func removeTemplate(ctx context.Context, r *request, _ none) (int, any, error) {
	name := r.PathValue("template")
	err := r.caller.DeleteSnapshot(ctx, name)
	if proto.CodeOf(err) != proto.NotFound {
		return http.StatusNoContent, nil, err
	}
	list, _ := r.caller.Images(ctx) // Whoever cannot list them has none to delete.
	if slices.ContainsFunc(list.Images, func(image proto.Image) bool { return image.Name == imageOf(name) && !image.BuiltIn }) {
		err = r.caller.RemoveImage(ctx, imageOf(name))
	}
	return http.StatusNoContent, nil, err
}

func listTags(ctx context.Context, r *request, template string) (int, any, error) {
	list, err := r.caller.Images(ctx)
	if err != nil {
		return 0, nil, err
	}
	var tags []object
	for _, image := range list.Images {
		if tag, isTagged := strings.CutPrefix(image.Name, template+tagSeparator); isTagged || image.Name == template {
			if !isTagged {
				tag = defaultTag
			}
			tags = append(tags, object{"tag": tag, "buildID": buildIDOf(image.Name), "createdAt": time.Unix(0, 0).UTC()})
		}
	}
	if tags == nil {
		return 0, nil, proto.Errorf(proto.NotFound, "the template %s is not an image", proto.Quote(template))
	}
	return http.StatusOK, tags, nil
}

func assignTags(ctx context.Context, r *request, in tagging) (int, any, error) {
	images, tags, err := taggedImages(in.Target, in.Tags)
	if err != nil {
		return 0, nil, err
	}
	from, err := r.findImage(ctx, in.Target)
	for i := 0; i < len(images) && err == nil; i++ {
		err = r.caller.CopyImage(ctx, from, images[i])
	}
	return http.StatusCreated, object{"buildID": buildIDOf(from), "tags": tags}, err
}

func removeTags(ctx context.Context, r *request, in tagging) (int, any, error) {
	images, _, err := taggedImages(in.Name, in.Tags)
	for _, image := range images {
		err = cmp.Or(err, r.caller.RemoveImage(ctx, image))
	}
	return http.StatusNoContent, nil, err
}
