// Package objstore keeps what outlasts a fleet's nodes in an S3 store: small objects by name, and files by their
// content, which manifests list.
package objstore

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/carrel-vm/carrel/desktop/config"
	"github.com/carrel-vm/carrel/internal/background"
	"github.com/carrel-vm/carrel/proto"
)

// timeLimit bounds a call on a small object.
const timeLimit = 30 * time.Second

// Bucket is one fleet's part of a store. What the store cannot do is proto.Unavailable.
type Bucket struct {
	client       *minio.Client
	name, prefix string
	scratch      string
	sums         sums
}

// Open makes no call. It empties scratch, a folder on the same file system as all that is to be fetched.
func Open(settings config.Bucket, scratch string) (*Bucket, error) {
	if err := errors.Join(os.RemoveAll(scratch), os.MkdirAll(scratch, 0o700)); err != nil {
		return nil, err
	}
	endpoint, _ := url.Parse(settings.Endpoint) // The configuration has been checked.
	client, err := minio.New(endpoint.Host, &minio.Options{
		Secure: endpoint.Scheme == "https", Region: settings.Region, MaxRetries: 3,
		Creds: credentials.NewChainCredentials([]credentials.Provider{
			&credentials.EnvAWS{},
			&credentials.FileAWSCredentials{},
			&credentials.IAM{},
		}),
	})
	if err != nil {
		return nil, fmt.Errorf("fleet.bucket: %w", err)
	}
	prefix := strings.Trim(settings.Prefix, "/")
	if prefix != "" {
		prefix += "/"
	}
	return &Bucket{client: client, name: settings.Name, scratch: scratch, prefix: prefix}, nil
}

func (b *Bucket) explain(err error, name string) error {
	if err == nil {
		return nil
	}
	if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
		return proto.Errorf(proto.NotFound, "the bucket has no %s", name)
	}
	return proto.Errorf(proto.Unavailable, "the bucket %s, asked of %s: %v", b.name, name, err)
}

// Get reads an object.
func (b *Bucket) Get(ctx context.Context, name string) (data []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	object, err := b.client.GetObject(ctx, b.name, b.prefix+name, minio.GetObjectOptions{})
	if err == nil {
		defer object.Close()
		data, err = io.ReadAll(object)
	}
	return data, b.explain(err, name)
}

func (b *Bucket) put(ctx context.Context, name string, data []byte, options minio.PutObjectOptions) error {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	options.DisableMultipart = true
	_, err := b.client.PutObject(ctx, b.name, b.prefix+name, bytes.NewReader(data), int64(len(data)), options)
	return err
}

// Put writes an object, in place of any of its name.
func (b *Bucket) Put(ctx context.Context, name string, data []byte) error {
	return b.explain(b.put(ctx, name, data, minio.PutObjectOptions{}), name)
}

// Create writes an object unless there is one. It returns whichever there then is.
func (b *Bucket) Create(ctx context.Context, name string, data []byte) ([]byte, error) {
	pauses := backoff.NewExponentialBackOff()
	pauses.InitialInterval = 20 * time.Millisecond
	for deadline := time.Now().Add(timeLimit); ; {
		kept, raced, err := b.tryToCreate(ctx, name, data)
		if !raced || time.Now().After(deadline) {
			return kept, err
		}
		if err := background.Sleep(ctx, pauses.NextBackOff()); err != nil {
			return nil, err
		}
	}
}

// tryToCreate reports whether it failed only because another write or a delete of that name came at the same time.
func (b *Bucket) tryToCreate(ctx context.Context, name string, data []byte) (kept []byte, raced bool, err error) {
	var options minio.PutObjectOptions
	options.SetMatchETagExcept("*")
	err = b.put(ctx, name, data, options)
	if status := minio.ToErrorResponse(err).StatusCode; status != http.StatusPreconditionFailed {
		return data, status == http.StatusConflict, b.explain(err, name)
	}
	if kept, err = b.Get(ctx, name); proto.CodeOf(err) == proto.NotFound {
		return nil, true, proto.Errorf(proto.Unavailable, "another node has just removed %s; try again", name)
	}
	return kept, false, err
}

// Delete removes an object, if there is one, with every version that the store has kept of it.
func (b *Bucket) Delete(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	versions, err := b.versionsOf(ctx, name)
	for i := 0; i < len(versions) && err == nil; i++ {
		err = b.client.RemoveObject(ctx, b.name, b.prefix+name, minio.RemoveObjectOptions{VersionID: versions[i]})
	}
	return b.explain(err, name)
}

// versionsOf lists the oldest first, so that a delete which is cut short brings no old one back. Without versioning it
// gives the empty one, which stands for the object.
func (b *Bucket) versionsOf(ctx context.Context, name string) (versions []string, _ error) {
	key := b.prefix + name
	// A delete marker has a version too, which comes with the error.
	latest, err := b.client.StatObject(ctx, b.name, key, minio.StatObjectOptions{})
	if latest.VersionID == "" {
		if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
			return nil, nil
		}
		return []string{""}, err
	}
	options := minio.ListObjectsOptions{Prefix: key, Recursive: true, WithVersions: true}
	for object := range b.client.ListObjectsIter(ctx, b.name, options) {
		if object.Err != nil {
			return nil, fmt.Errorf("it has versioning, and erasing needs the right to list versions: %w", object.Err)
		}
		if object.Key == key {
			versions = append(versions, object.VersionID)
		}
	}
	slices.Reverse(versions)
	return versions, ctx.Err()
}

// Check writes an object of its own, tries to replace it by Create, lists it and removes it.
func (b *Bucket) Check(ctx context.Context) (err error) {
	folder := "checks/" + rand.Text() + "/"
	name, first := folder+"object", []byte("first")
	if _, err := b.Create(ctx, name, first); err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, b.Delete(context.WithoutCancel(ctx), name)) }()
	if kept, err := b.Create(ctx, name, []byte("second")); err != nil {
		return err
	} else if !bytes.Equal(kept, first) {
		return errors.New("the store ignores If-None-Match on a write, so a repeated request could run twice; " +
			"use one that has conditional writes")
	}
	_, err = b.List(ctx, folder, "")
	return err
}

// Item is an object in a listing.
type Item struct {
	// Name leaves out the folder that was listed.
	Name    string
	Written time.Time
}

// List gives all that is below a folder, at any depth, and comes after a name, which may be empty.
func (b *Bucket) List(ctx context.Context, folder, after string) (items []Item, _ error) {
	err := b.Each(ctx, folder, after, func(item Item) (bool, error) {
		items = append(items, item)
		return true, nil
	})
	if err != nil {
		return nil, err
	}
	return items, nil
}

// Each is List one item at a time, in the order of their names, for as long as visit asks for more.
func (b *Bucket) Each(ctx context.Context, folder, after string, visit func(Item) (more bool, _ error)) error {
	options := minio.ListObjectsOptions{Prefix: b.prefix + folder, Recursive: true}
	if after != "" {
		options.StartAfter = options.Prefix + after
	}
	for object := range b.client.ListObjectsIter(ctx, b.name, options) {
		if object.Err != nil {
			return b.explain(object.Err, folder)
		}
		more, err := visit(Item{strings.TrimPrefix(object.Key, options.Prefix), object.LastModified})
		if !more || err != nil {
			return err
		}
	}
	// A listing that is cancelled just stops.
	return b.explain(ctx.Err(), folder)
}

// Prune removes whatever below a folder is chosen.
func (b *Bucket) Prune(ctx context.Context, folder string, chosen func(Item) bool) error {
	items, err := b.List(ctx, folder, "")
	if err != nil {
		return err
	}
	for _, item := range items {
		if !chosen(item) {
			continue
		}
		if err := b.Delete(ctx, folder+item.Name); err != nil {
			return err
		}
	}
	return nil
}

// Everything chooses all.
func Everything(Item) bool { return true }

// OlderThan chooses by age.
func OlderThan(age time.Duration) func(Item) bool {
	return func(item Item) bool { return time.Since(item.Written) > age }
}
