package fleet

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/audit"
)

// Chains has those of this node's earlier state folders and, on the first node asked, those of the nodes that were not.
func (a archive) Chains(ctx context.Context, tenant string) (chains []desktop.StoredChain, _ error) {
	hints, below := hintsOf(ctx), auditFolder+a.name+"/"
	if hints.answersForTheRest(a.name) {
		below = auditFolder
	}
	folders, err := a.chainFolders(ctx, below)
	if err != nil {
		return nil, err
	}
	for _, f := range folders {
		isGivenByItsNode := f.holder == a.holder || f.node != a.name && slices.Contains(hints.asked, f.node)
		if isGivenByItsNode || tenant != "" && f.tenant != tenant {
			continue
		}
		chain, err := a.openChain(ctx, f)
		if err != nil {
			return nil, fmt.Errorf("the stored audit chain of node %s: %w", f.node, err)
		}
		chains = append(chains, chain)
	}
	return chains, nil
}

// storedChain implements desktop.StoredChain.
type storedChain struct {
	node   *Node
	folder *chainFolder
	head   proto.AuditHead
	// isWhole is set if its node stopped cleanly at that head.
	isWhole bool
}

// openChain signs a head for what is in the bucket.
func (n *Node) openChain(ctx context.Context, f *chainFolder) (*storedChain, error) {
	var piece chainPiece
	var start chainStart
	err := n.getSealed(ctx, f.pieces[len(f.pieces)-1].Name, &piece)
	if err == nil && f.hasStart {
		err = n.getSealed(ctx, f.path+startMark, &start)
	}
	var left journalProgress
	if err == nil && f.hasLeft {
		err = n.getSealed(ctx, f.leftPath(), &left)
	}
	if err != nil {
		return nil, err
	}
	head := piece.Head
	head.N, head.Hash = piece.last().N, piece.last().Hash
	if start.N > head.Start {
		head.Start, head.StartHash = start.N, start.Hash
	}
	if head.Start > head.N {
		head.N, head.Hash = head.Start, head.StartHash
	}
	head.Signed = n.core.Journal.SignText(audit.HeadText(head))
	return &storedChain{n, f, head, left.Chains[f.tenant] == head.N}, nil
}

func (c *storedChain) Head() proto.AuditHead { return c.head }

func (c *storedChain) Export(ctx context.Context, emit func(proto.AuditLine) error) error {
	if err := emit(proto.AuditLine{Head: &c.head}); err != nil {
		return err
	}
	// erased has the sessions that lack contents, and that no later record accounts for.
	erased, after := map[string]bool{}, c.head.Start
	for _, item := range c.folder.pieces {
		records, err := c.node.readPiece(ctx, item.Name)
		if err != nil {
			return fmt.Errorf("the stored audit chain of node %s: %w", c.folder.node, err)
		}
		for _, record := range records {
			// A node that dies as it stores a piece stores some of it again.
			if record.N <= after {
				continue
			}
			after = record.N
			if record.Op == proto.OpErase {
				delete(erased, record.Session)
			} else if record.Content == nil && record.Digest != "" {
				erased[record.Session] = true
			}
			if err := emit(proto.AuditLine{Record: &record}); err != nil {
				return err
			}
		}
	}
	gap := proto.AuditGap{
		Tenant: c.head.Tenant,
		Node:   c.head.Node,
		N:      c.head.N,
		Time:   c.head.Time,
		Whole:  c.isWhole,
		Erased: slices.Sorted(maps.Keys(erased)),
	}
	gap.Signed = c.node.core.Journal.SignText(audit.GapText(gap))
	if err := emit(proto.AuditLine{Gap: &gap}); err != nil {
		return err
	}
	return emit(proto.AuditLine{Head: &c.head})
}

// readPiece gives its records, with the contents that have not been erased.
func (n *Node) readPiece(ctx context.Context, name string) ([]proto.AuditRecord, error) {
	const atOnce = 8
	var piece chainPiece
	if err := n.getSealed(ctx, name, &piece); err != nil {
		return nil, err
	}
	contents := map[string]json.RawMessage{}
	var mu sync.Mutex
	var reads errgroup.Group
	reads.SetLimit(atOnce)
	for session, segment := range piece.Segments {
		reads.Go(func() error {
			if err := n.fetchKey(ctx, session); err != nil && proto.CodeOf(err) != proto.NotFound {
				return err
			}
			entries, err := n.readSegment(ctx, session, segment)
			mu.Lock()
			defer mu.Unlock()
			for _, entry := range entries {
				maps.Copy(contents, entry.Contents)
			}
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	for i, record := range piece.Records {
		if record.Content == nil {
			piece.Records[i].Content = contents[record.Digest]
		}
	}
	return piece.Records, nil
}
