package fleet

import (
	"context"
	"fmt"
	"strings"

	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/fleet/objstore"
	"github.com/carrel-vm/carrel/proto"
)

// A node's audit chains are in the bucket as pieces, audit/NODE/HOLDER/TENANT/LAST, under the fleet's secret. A node
// writes them as it writes the sessions' journals.
const (
	auditFolder = "audit/"
	// leftMark, beside a node's chains, is a journalProgress: where they end. It is there from a clean stop until the
	// next start.
	leftMark = "left"
	// startMark, among a chain's pieces, is a chainStart: how much of it retention has removed from the bucket.
	startMark = "start"
)

// chainPiece is some records in a row. Its JSON is a stored format.
type chainPiece struct {
	// Head is the chain's as this was stored, and may be past the last record.
	Head proto.AuditHead `json:"head"`
	// Records of sessions have no contents. Those are in the journal segments that Segments names, by session.
	Records  []proto.AuditRecord `json:"records"`
	Segments map[string]string   `json:"segments,omitempty"`
}

func (p chainPiece) last() proto.AuditRecord { return p.Records[len(p.Records)-1] }

// chainStart is the last record that has been removed. Its JSON is a stored format.
type chainStart struct {
	N    int64  `json:"n"`
	Hash string `json:"hash"`
}

func (n *Node) ownAuditFolder() string { return auditFolder + n.name + "/" + n.holder + "/" }

func (n *Node) putSealed(ctx context.Context, name string, value any) error {
	return n.bucket.Put(ctx, name, n.secret.Seal(name, value))
}

func (n *Node) getSealed(ctx context.Context, name string, into any) error {
	data, err := n.bucket.Get(ctx, name)
	if err != nil {
		return err
	}
	if err := n.secret.Open(name, data, into); err != nil {
		return proto.Errorf(proto.Damaged, "it is damaged: %v", err)
	}
	return nil
}

// storeLinks writes the sessions' journals, and then the piece of the chain that names them.
func (n *Node) storeLinks(ctx context.Context, head proto.AuditHead, links []journal.Link) (err error) {
	piece := chainPiece{Head: head}
	if piece.Segments, err = n.storeSegments(ctx, links); err != nil {
		return err
	}
	for _, link := range links {
		if kube.IsSessionID(link.Record.Session) {
			link.Record.Content = nil
		}
		piece.Records = append(piece.Records, link.Record)
	}
	return n.putSealed(ctx, fmt.Sprintf("%s%s/%019d", n.ownAuditFolder(), head.Tenant, piece.last().N), piece)
}

// storeLastOfJournal is for a node that will write no more.
func (n *Node) storeLastOfJournal(ctx context.Context) error {
	if err := n.storeJournal(ctx); err != nil {
		return err
	}
	return n.putSealed(ctx, n.ownAuditFolder()+leftMark, n.readProgress())
}

// clearLeft is called with storingJournal held, or before anything else can hold it.
func (n *Node) clearLeft(ctx context.Context) error {
	if n.leftIsCleared {
		return nil
	}
	err := n.bucket.Delete(ctx, n.ownAuditFolder()+leftMark)
	n.leftIsCleared = err == nil
	return err
}

// chainFolder is what the bucket has of one chain.
type chainFolder struct {
	path, node, holder, tenant string
	// pieces are in order.
	pieces            []objstore.Item
	hasStart, hasLeft bool
}

func (f *chainFolder) leftPath() string {
	return auditFolder + f.node + "/" + f.holder + "/" + leftMark
}

// chainFolders lists those below a folder, with at least one piece each.
func (n *Node) chainFolders(ctx context.Context, below string) ([]*chainFolder, error) {
	items, err := n.bucket.List(ctx, below, "")
	for i := range items {
		items[i].Name = below + items[i].Name
	}
	return groupChains(items), err
}

func groupChains(items []objstore.Item) (folders []*chainFolder) {
	marks, byPath := map[string]bool{}, map[string]*chainFolder{}
	for _, item := range items {
		parts := strings.Split(strings.TrimPrefix(item.Name, auditFolder), "/")
		if len(parts) != 4 || parts[3] == startMark {
			marks[item.Name] = true
			continue
		}
		path := strings.TrimSuffix(item.Name, parts[3])
		if byPath[path] == nil {
			byPath[path] = &chainFolder{path: path, node: parts[0], holder: parts[1], tenant: parts[2]}
			folders = append(folders, byPath[path])
		}
		byPath[path].pieces = append(byPath[path].pieces, item)
	}
	for _, f := range folders {
		f.hasStart = marks[f.path+startMark]
		f.hasLeft = marks[f.leftPath()]
	}
	return folders
}

// expireChains removes the pieces that have outlived the audit trail's retention.
func (n *Node) expireChains(ctx context.Context) error {
	age := n.core.Config.Retention.Audit
	if age == "" {
		return nil
	}
	folders, err := n.chainFolders(ctx, auditFolder)
	for i := 0; i < len(folders) && err == nil; i++ {
		err = n.expireChain(ctx, folders[i], objstore.OlderThan(age.Duration()))
	}
	return err
}

func (n *Node) expireChain(ctx context.Context, f *chainFolder, isOld func(objstore.Item) bool) error {
	old := 0
	for old < len(f.pieces) && isOld(f.pieces[old]) {
		old++
	}
	if old == 0 {
		return nil
	}
	var piece chainPiece
	if err := n.getSealed(ctx, f.pieces[old-1].Name, &piece); err != nil {
		return err
	}
	// The new start comes first, so that a piece which is missing for any other reason shows as a gap.
	err := n.putSealed(ctx, f.path+startMark, chainStart{piece.last().N, piece.last().Hash})
	for i := 0; i < old && err == nil; i++ {
		err = n.bucket.Delete(ctx, f.pieces[i].Name)
	}
	return err
}
