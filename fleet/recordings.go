package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/carrel-vm/carrel/desktop/session/state"
	"github.com/carrel-vm/carrel/desktop/storage/recording"
	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/fleet/objstore"
	"github.com/carrel-vm/carrel/internal/paging"
	"github.com/carrel-vm/carrel/proto"
)

// A deleted session's recording is in the bucket as a manifest of its files, and an object that describes it. The
// manifest's note is the name of that object. Any node that is asked for the recording keeps a copy.
const (
	// recordingFolder has the manifests by session, and outside the manifests' folder the descriptions.
	recordingFolder = "recordings/"
	// descriptionPurpose is part of the encryption, and must not change.
	descriptionPurpose = "recording description"
)

// archive implements desktop.Archive.
type archive struct{ *Node }

// storedRecording is what the name of a description says: CURSOR_UPDATED_TENANT. So they are listed in the API's order.
type storedRecording struct {
	name, session, tenant string
	updated               time.Time
}

func descriptionName(r proto.Recording, tenant string) string {
	return fmt.Sprint(paging.Cursor(r.StartedAt, r.Session), "_", r.UpdatedAt.UnixMicro(), "_", tenant)
}

func parseDescriptionName(name string) storedRecording {
	cursor, rest, _ := strings.Cut(name, "_")
	_, session, _ := strings.Cut(cursor, "-")
	updated, tenant, _ := strings.Cut(rest, "_")
	micros, _ := strconv.ParseInt(updated, 10, 64) // Then it is as old as can be.
	return storedRecording{name, session, tenant, time.UnixMicro(micros)}
}

func (n *Node) eachStoredRecording(
	ctx context.Context, after string, visit func(storedRecording) (more bool, _ error),
) error {
	return n.bucket.Each(ctx, recordingFolder, after, func(item objstore.Item) (bool, error) {
		return visit(parseDescriptionName(item.Name))
	})
}

func (n *Node) lockRecording(session string) (unlock func()) {
	lock := &n.movingRecordings[xxhash.Sum64String(session)%uint64(len(n.movingRecordings))]
	lock.Lock()
	return lock.Unlock
}

// recordingFiles has the paths of those that exist, by their names.
func (n *Node) recordingFiles(session string) map[string]string {
	files := n.core.Stores.Recordings.Files(session)
	maps.DeleteFunc(files, func(_, path string) bool { return !exists(path) })
	return files
}

func (n *Node) hasRecording(session string) bool {
	return n.recordingFiles(session)[recording.VideoFile] != ""
}

// storeRecordings stores those of deleted sessions that the bucket lacks, as it does after an outage or a crash.
func (n *Node) storeRecordings(ctx context.Context) error {
	for _, r := range n.core.Stores.Recordings.List() {
		if _, settled := n.settledRecordings.Load(r.Session); settled {
			continue
		}
		if n.core.Sessions.Get(r.Session) != nil || n.core.Stores.Recordings.IsUnderWay(r.Session) || n.mayExist(ctx, r.Session) {
			continue
		}
		if err := n.storeRecording(ctx, r.Session); err != nil {
			return fmt.Errorf("store the recording of session %s: %w", r.Session, err)
		}
	}
	return nil
}

// storeRecording is for a session that has been deleted. Of two nodes' recordings of it, the first stays.
func (n *Node) storeRecording(ctx context.Context, session string) error {
	defer n.lockRecording(session)()
	described, err := n.core.Stores.Recordings.Describe(session)
	if proto.CodeOf(err) == proto.NotFound {
		return nil
	}
	if err != nil {
		return err
	}
	key, err := n.storedKey(ctx, session)
	if proto.CodeOf(err) == proto.NotFound || err == nil && (key.Doomed || key.Wrapped == nil) {
		return nil // It has been purged, or has expired.
	}
	if err != nil {
		return err
	}
	name := descriptionName(described, key.Tenant)
	if err := n.bucket.Store(ctx, recordingFolder+session, n.recordingFiles(session), []byte(name)); err != nil {
		return err
	}
	listing, err := n.bucket.Open(ctx, recordingFolder+session)
	if err == nil && string(listing.Metadata) == name {
		err = n.storeDescription(ctx, name, described)
	}
	if err == nil {
		n.settledRecordings.Store(session, true)
	}
	return err
}

func (n *Node) storeDescription(ctx context.Context, name string, described proto.Recording) error {
	data, _ := json.Marshal(described) // Its fields are plain.
	sealed, err := n.core.Stores.Keys.Seal(described.Session, descriptionPurpose, data)
	if err != nil {
		return err
	}
	return n.bucket.Put(ctx, recordingFolder+name, sealed)
}

// fetchPausedRecording is for a session that has been deleted from a node that never ran it.
func (n *Node) fetchPausedRecording(ctx context.Context, rec state.Record) error {
	defer n.lockRecording(rec.ID)()
	if rec.StoredState == "" || n.hasRecording(rec.ID) {
		return nil
	}
	listing, err := n.bucket.Open(ctx, stateName(rec.ID, rec.StoredState))
	if err != nil {
		return err
	}
	return n.fetchRecordingFiles(ctx, rec.ID, listing)
}

// fetchRecordingFiles takes the video last, since there is a recording once there is that.
func (n *Node) fetchRecordingFiles(ctx context.Context, session string, listing objstore.Manifest) error {
	paths := n.core.Stores.Recordings.Files(session)
	video := paths[recording.VideoFile]
	delete(paths, recording.VideoFile)
	err := n.bucket.FetchAll(ctx, listing, func(file string) string { return paths[file] })
	if sum := listing.Files[recording.VideoFile]; err == nil && sum != "" {
		err = n.bucket.Fetch(ctx, sum, video)
	}
	return err
}

func (a archive) FetchRecording(ctx context.Context, session string) error {
	if !kube.IsSessionID(session) || a.core.Sessions.Get(session) != nil || a.hasRecording(session) {
		return nil
	}
	defer a.lockRecording(session)()
	listing, err := a.bucket.Open(ctx, recordingFolder+session)
	if proto.CodeOf(err) == proto.NotFound {
		return nil
	}
	if err == nil {
		err = a.fetchRecordingFiles(ctx, session, listing)
	}
	if err != nil {
		return fmt.Errorf("fetch the recording of session %s: %w", session, err)
	}
	a.settledRecordings.Store(session, true)
	// Retention counts from this.
	updated := parseDescriptionName(string(listing.Metadata)).updated
	return os.Chtimes(a.core.Stores.Recordings.Files(session)[recording.VideoFile], updated, updated)
}

func (a archive) Recordings(ctx context.Context, tenant string, page paging.Page) (found []proto.Recording, _ error) {
	size, err := page.Size()
	if err != nil || !hintsOf(ctx).answersForTheRest(a.name) {
		return nil, err
	}
	err = a.eachStoredRecording(ctx, page.After, func(r storedRecording) (bool, error) {
		isCursorsOwn := strings.HasPrefix(r.name, page.After+"_")
		if isCursorsOwn || tenant != "" && r.tenant != tenant {
			return true, nil
		}
		described, err := a.readDescription(ctx, r)
		if proto.CodeOf(err) == proto.NotFound {
			return true, nil // It has just been deleted or purged.
		}
		found = append(found, described)
		return len(found) <= size, err
	})
	return found, err
}

func (n *Node) readDescription(ctx context.Context, r storedRecording) (described proto.Recording, err error) {
	if described, err = n.core.Stores.Recordings.Describe(r.session); err == nil {
		return described, nil
	}
	if err := n.fetchKey(ctx, r.session); err != nil {
		return described, err
	}
	data, err := n.bucket.Get(ctx, recordingFolder+r.name)
	if err == nil {
		data, err = n.core.Stores.Keys.Unseal(r.session, descriptionPurpose, data)
	}
	if err == nil {
		err = json.Unmarshal(data, &described)
	}
	return described, err
}

// RemoveRecording has the copies go first, so that no node that is still storing its own can put it back.
func (a archive) RemoveRecording(ctx context.Context, session string) error {
	if missed := a.tellPeers(ctx, dropCall, session); missed != nil {
		if err := a.put(ctx, droppedKind, session, nil, time.Now().Add(purgeOrderLife)); err != nil {
			return err
		}
	}
	defer a.lockRecording(session)()
	return a.discardRecording(ctx, session)
}

// dropRecording deletes this node's copy. It is also the applier of droppedKind.
func (n *Node) dropRecording(session string, _ []byte) error {
	defer n.lockRecording(session)()
	if err := n.core.Stores.Recordings.Remove(session); proto.CodeOf(err) != proto.NotFound {
		return err
	}
	return nil
}

func (n *Node) discardRecording(ctx context.Context, session string) error {
	listing, err := n.bucket.Open(ctx, recordingFolder+session)
	if proto.CodeOf(err) == proto.NotFound {
		return nil
	}
	if err == nil {
		err = n.bucket.Delete(ctx, recordingFolder+string(listing.Metadata))
	}
	if err != nil {
		return err
	}
	return n.bucket.Discard(ctx, recordingFolder+session)
}

// expireRecordings removes from the bucket those that have outlived their retention. Each node sees to its own copies.
func (n *Node) expireRecordings(ctx context.Context) error {
	age := n.core.Config.Retention.Recordings
	if age == "" {
		return nil
	}
	return n.eachStoredRecording(ctx, "", func(r storedRecording) (bool, error) {
		if time.Since(r.updated) <= age.Duration() {
			return true, nil
		}
		return true, errors.Join(n.bucket.Discard(ctx, recordingFolder+r.session), n.bucket.Delete(ctx, recordingFolder+r.name))
	})
}
