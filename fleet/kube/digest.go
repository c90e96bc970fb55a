package kube

import (
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/carrel-vm/carrel/proto"
)

// DigestCall is the nodes' call for Lease.Digest.
const DigestCall = "nodes"

// Mark is how far a node has heard from one watcher.
type Mark struct {
	Series string `json:"series"`
	Count  int64  `json:"count"`
}

// Question asks for a Digest.
type Question struct {
	From string `json:"from"`
	Mark Mark   `json:"mark"`
}

// Digest is what a watcher of the Leases tells another node. While no node comes or goes, its size does not grow with
// their number.
type Digest struct {
	Mark Mark `json:"mark"`
	// IsWhole is set if the question's mark is of another series. Changed then has all the nodes, and otherwise those
	// that have changed since that mark.
	IsWhole bool     `json:"whole,omitempty"`
	Changed []Report `json:"changed,omitempty"`
	// Used is by all the nodes but the one that asked.
	Used []TenantUsage `json:"used,omitempty"`
}

// Report is a node as a watcher has it.
type Report struct {
	Node    Node      `json:"node"`
	Lease   leaseSpec `json:"lease"`
	Version string    `json:"version"`
	// Down means that this version has stood for its whole time, or has no holder.
	Down bool `json:"down"`
}

// gist is what other nodes must hear of when it changes.
func (r Report) gist() string {
	gist := fmt.Sprint(r.Node.Address, " ", r.Node.State, " ", r.Lease.Holder, " ", r.Node.Machines)
	if r.Down {
		gist += r.Version
	}
	return gist
}

// TenantUsage is what a tenant has used on some nodes, in one period.
type TenantUsage struct {
	Tenant string `json:"tenant"`
	Usage
}

// tally sums usage.
type tally map[tenantPeriod]proto.Budget

type tenantPeriod struct {
	tenant string
	period int64
}

// add counts a node's usage so many times, which may be -1.
func (t tally) add(usage map[string]Usage, times int64) {
	for tenant, used := range usage {
		key := tenantPeriod{tenant, used.Period}
		sum := t[key]
		sum.RunningSeconds += times * used.RunningSeconds
		sum.Actions += times * used.Actions
		sum.NetworkBytes += times * used.NetworkBytes
		t[key] = sum
	}
}

func (t tally) list() (all []TenantUsage) {
	for key, sum := range t {
		all = append(all, TenantUsage{key.tenant, Usage{key.period, sum}})
	}
	return all
}

// digester is a watcher's side. It looks over the nodes once for all the questions of a moment.
type digester struct {
	mu sync.Mutex
	// mark has no series unless the Leases are being watched.
	mark    Mark
	reports map[string]datedReport
	used    tally
	taken   time.Time
}

type datedReport struct {
	Report
	// changed is the count at which its gist last did.
	changed int64
}

func (d *digester) start() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.mark, d.reports, d.taken = Mark{Series: rand.Text()}, nil, time.Time{}
}

func (d *digester) stop() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.mark = Mark{}
}

func (d *digester) isStarted() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.mark.Series != ""
}

// take is called with mu held.
func (d *digester) take(reports []Report) {
	before, known := d.reports, 0
	d.reports, d.used, d.taken = map[string]datedReport{}, tally{}, time.Now()
	for _, report := range reports {
		was, isKnown := before[report.Node.Name]
		if isKnown {
			known++
		}
		if !isKnown || was.gist() != report.gist() {
			d.mark.Count++
			was.changed = d.mark.Count
		}
		d.reports[report.Node.Name] = datedReport{report, was.changed}
		d.used.add(report.Node.Usage, 1)
	}
	// Only a whole list tells that a Lease has been deleted.
	if known < len(before) {
		d.mark.Series = rand.Text()
	}
}

// answer is called with mu held.
func (d *digester) answer(question Question) Digest {
	others := maps.Clone(d.used)
	others.add(d.reports[question.From].Node.Usage, -1)
	digest := Digest{Mark: d.mark, IsWhole: question.Mark.Series != d.mark.Series, Used: others.list()}
	if question.Mark == d.mark {
		return digest
	}
	for _, report := range d.reports {
		if digest.IsWhole || report.changed > question.Mark.Count {
			report.Node.Usage = nil
			digest.Changed = append(digest.Changed, report.Report)
		}
	}
	return digest
}

// Digest answers another node, if this one watches the Leases and is in touch with the API server.
func (l *Lease) Digest(question Question) (Digest, error) {
	if l.Term().Err() != nil {
		return Digest{}, ErrCutOff
	}
	d := &l.NodeList.digests
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.mark.Series == "" {
		return Digest{}, proto.Errorf(proto.Unavailable, "this node does not watch the others")
	}
	if time.Since(d.taken) > Part(l.Duration, askPart/4) {
		d.take(l.NodeList.reports())
	}
	return d.answer(question), nil
}

func (r *NodeList) reports() (reports []Report) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, seen := range r.nodes {
		reports = append(reports, Report{seen.Node, seen.lease, seen.version, r.isDown(seen)})
	}
	return reports
}

// relay is what a NodeList has of its last Digest, beside the nodes.
type relay struct {
	mark Mark
	used []TenantUsage
}

func (r *NodeList) lastMark() Mark {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if r.relayed == nil {
		return Mark{}
	}
	return r.relayed.mark
}

// relyOn takes another node's word for which nodes are down. Confirm still asks the API server whether their Leases
// are as that node saw them.
func (r *NodeList) relyOn(digest Digest) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if digest.IsWhole {
		clear(r.nodes)
	} else if r.relayed == nil || r.relayed.mark.Series != digest.Mark.Series {
		return // It answers a question from before a doubt.
	}
	for _, report := range digest.Changed {
		seen := sighting{Node: report.Node, lease: report.Lease, version: report.Version}
		if !report.Down {
			seen.since = time.Now()
		}
		r.nodes[seen.Name] = seen
	}
	r.relayed = &relay{digest.Mark, digest.Used}
}

// stopRelying has the list judge for itself, from now on, those that it has not heard to be down.
func (r *NodeList) stopRelying() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.relayed == nil {
		return
	}
	r.relayed = nil
	for name, seen := range r.nodes {
		if !seen.since.IsZero() {
			seen.since = time.Now()
			r.nodes[name] = seen
		}
	}
}

// UsedByOthers is what all the nodes but this one last said that each tenant had used.
func (r *NodeList) UsedByOthers(self string) []TenantUsage {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if r.relayed != nil {
		return slices.Clone(r.relayed.used)
	}
	sum := tally{}
	for name, seen := range r.nodes {
		if name != self {
			sum.add(seen.Usage, 1)
		}
	}
	return sum.list()
}
