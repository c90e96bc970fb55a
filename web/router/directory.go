package router

import (
	"slices"
	"strings"
	"sync"

	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/proto"
)

// directory is the sessions as their objects last were. It may lag, so a node that is wrongly asked says so.
type directory struct {
	mu   sync.RWMutex
	byID map[string]kube.Session
	// madeAt has the time of each, as kube.Object.MadeAt gives it.
	madeAt map[string]int64
	// times are the same, in order.
	times []int64
	// byName has the id of the first session that was seen with each name.
	byName map[tenantName]string
}

type tenantName struct{ tenant, name string }

func (d *directory) note(o kube.Object[kube.Session]) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.byID == nil {
		d.byID, d.byName = map[string]kube.Session{}, map[tenantName]string{}
		d.madeAt = map[string]int64{}
	}
	if at, isKnown := d.madeAt[o.Name]; !isKnown || at != o.MadeAt() {
		d.forgetTime(o.Name)
		place, _ := slices.BinarySearch(d.times, o.MadeAt())
		d.madeAt[o.Name], d.times = o.MadeAt(), slices.Insert(d.times, place, o.MadeAt())
	}
	o.Spec.Sealed = nil
	d.byID[o.Name] = o.Spec
	name := tenantName{o.Spec.Tenant, o.Spec.Name}
	if o.Spec.Name != "" && d.byName[name] == "" {
		d.byName[name] = o.Name
	}
}

func (d *directory) forget(id string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	name := tenantName{d.byID[id].Tenant, d.byID[id].Name}
	if d.byName[name] == id {
		delete(d.byName, name)
	}
	delete(d.byID, id)
	d.forgetTime(id)
}

func (d *directory) forgetTime(id string) {
	if at, isKnown := d.madeAt[id]; isKnown {
		place, _ := slices.BinarySearch(d.times, at)
		d.times = slices.Delete(d.times, place, place+1)
		delete(d.madeAt, id)
	}
}

// steps divides the sessions made since a time into spans, of which the first fills a page. It gives none if any
// session's object lacks its time, since no span would have that one.
func (d *directory) steps(since int64, pageSize int) kube.Steps {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if len(d.times) > 0 && d.times[0] == 0 {
		return nil
	}
	return kube.NewSteps(d.times, since, pageSize)
}

func (d *directory) get(id string) (kube.Session, bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	session, known := d.byID[id]
	return session, known
}

// find gives the ids that a name or the start of an id stands for, to a caller.
func (d *directory) find(ref string, caller kube.Tenancy) (ids []string) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if id := d.byName[tenantName{caller.Makes, ref}]; id != "" {
		return []string{id}
	}
	return matching(d.byID, ref, caller)
}

func matching(sessions map[string]kube.Session, ref string, caller kube.Tenancy) (ids []string) {
	for id, session := range sessions {
		if session.Name == ref && session.Tenant == caller.Makes {
			return []string{id}
		}
		if strings.HasPrefix(id, ref) && (caller.Sees == "" || caller.Sees == session.Tenant) {
			ids = append(ids, id)
		}
	}
	return ids
}

// count has how many sessions are in each state.
func (d *directory) count(nodeList *kube.NodeList) map[proto.State]int {
	d.mu.RLock()
	defer d.mu.RUnlock()
	counts := map[proto.State]int{proto.Running: 0, proto.Paused: 0, proto.Stopped: 0, proto.Failed: 0, proto.Lost: 0}
	for _, session := range d.byID {
		if nodeList.Lost(session) {
			session.State = proto.Lost
		}
		counts[session.State]++
	}
	return counts
}
