package e2b

import (
	"context"
	"net/http"
	"strings"

	"github.com/carrel-vm/carrel/proto"
)

const (
	metadataHeader = "X-Metadata-"
	// metadataPrefix starts the attributes of a file that are its metadata.
	metadataPrefix = "e2b."
	// maxMetadataBytes leaves room for ext4's own bookkeeping, in the block that it has for a file's attributes.
	maxMetadataBytes, entryOverhead, maxKeyBytes = 4000, 28, 246
)

// metadataIn reads an upload's headers as attributes.
func metadataIn(header http.Header) (map[string]*string, error) {
	attributes, size := map[string]*string{}, 0
	for name := range header {
		key, isMetadata := strings.CutPrefix(name, metadataHeader)
		if !isMetadata {
			continue
		}
		size += len(key) + len(header.Get(name)) + entryOverhead
		if key == "" || len(key) > maxKeyBytes || size > maxMetadataBytes {
			return nil, proto.Errorf(proto.Invalid,
				"a file's metadata may have %d bytes, less %d for each key, and a key 1 to %d", maxMetadataBytes, entryOverhead, maxKeyBytes)
		}
		attributes[metadataPrefix+strings.ToLower(key)] = new(header.Get(name))
	}
	return attributes, nil
}

// replaceMetadata leaves a file that has just been written with this metadata, and no other.
func (f filesOf) replaceMetadata(ctx context.Context, file proto.File, metadata map[string]*string) (proto.File, error) {
	stale := map[string]*string{}
	for key := range metadataOf(file) {
		stale[metadataPrefix+key] = nil
	}
	if len(stale)+len(metadata) == 0 {
		return file, nil
	}
	return f.SetAttributes(ctx, file.Path, proto.Merge(stale, metadata))
}

func metadataOf(file proto.File) map[string]string {
	metadata := map[string]string{}
	for name, value := range file.Attributes {
		if key, isMetadata := strings.CutPrefix(name, metadataPrefix); isMetadata {
			metadata[key] = value
		}
	}
	return metadata
}

// withMetadata adds a file's to its entry, if it has any.
func withMetadata(entry object, file proto.File) object {
	if metadata := metadataOf(file); len(metadata) > 0 {
		entry["metadata"] = metadata
	}
	return entry
}
