package router

import (
	"maps"
	"strings"
	"sync"

	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/proto"
)

// directory is the sessions as their objects last were. It may lag, so a node that is wrongly asked says so.
type directory struct {
	mu   sync.RWMutex
	byID map[string]kube.Session
	// byName has ids, by tenant and name.
	byName map[[2]string]string
}

func (d *directory) note(o kube.Object[kube.Session]) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.byID == nil {
		d.byID, d.byName = map[string]kube.Session{}, map[[2]string]string{}
	}
	o.Spec.Sealed = nil
	if d.byID[o.Name] = o.Spec; o.Spec.Name != "" && d.byName[[2]string{o.Spec.Tenant, o.Spec.Name}] == "" {
		d.byName[[2]string{o.Spec.Tenant, o.Spec.Name}] = o.Name
	}
}

func (d *directory) forget(id string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if name := [2]string{d.byID[id].Tenant, d.byID[id].Name}; d.byName[name] == id {
		delete(d.byName, name)
	}
	delete(d.byID, id)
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
	if id := d.byName[[2]string{caller.Makes, ref}]; id != "" {
		return []string{id}
	}
	return matching(maps.All(d.byID), ref, caller)
}

func matching(sessions func(func(string, kube.Session) bool), ref string, caller kube.Tenancy) (ids []string) {
	for id, session := range sessions {
		if session.Name == ref && session.Tenant == caller.Makes {
			return []string{id}
		} else if strings.HasPrefix(id, ref) && (caller.Sees == "" || caller.Sees == session.Tenant) {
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
