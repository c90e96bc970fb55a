package router

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/identity"
	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/internal/paging"
	"github.com/carrel-vm/carrel/proto"
)

const (
	// longestPause ends the ever longer pauses with which a request follows a session that keeps being elsewhere.
	longestPause = 3 * time.Second
	// mostTries bounds the nodes that are offered one request.
	mostTries = 8
)

// ownSession is the session whose own token the request has, or "". Only a node that has the session can check that.
func (x *exchange) ownSession() string {
	_, token, _ := strings.Cut(x.r.Header.Get("Authorization"), " ")
	return identity.SessionOf(strings.TrimSpace(cmp.Or(token, x.r.Header.Get("X-API-Key"))))
}

// toSession passes the request to the node of a session, given by its id, its name or the start of its id. If ref
// is empty or matches no session, any node answers.
func (x *exchange) toSession(ref string) (*http.Response, error) {
	id, err := x.resolve(ref)
	if err != nil {
		return nil, err
	}
	if id == "" {
		return x.toAnyNode()
	}
	x.r.Header.Set(kube.SessionHeader, id)
	session, known := x.directory.get(id)
	var last *http.Response
	for pause := 5 * time.Millisecond; ; pause *= 2 {
		if !known {
			o, failure := x.cluster.Sessions.Get(x.ctx(), id)
			if proto.CodeOf(failure) == proto.NotFound {
				discard(last)
				return x.toAnyNode()
			}
			if failure != nil && last == nil && err == nil {
				return nil, failure
			}
			// A node that has refused for a reason of its own would only do so again.
			moved := o.Spec.Node != session.Node || o.Spec.Epoch != session.Epoch || o.Spec.Movable != session.Movable
			if failure != nil || !moved && (err != nil || last != nil && last.Header.Get(kube.AskHeader) == "") {
				return last, err
			}
			session = o.Spec
		}
		discard(last)
		x.pinned = !session.Movable
		last, err = x.offer(x.nodesFor(id, session))
		again := proto.CodeOf(err) == proto.Unavailable || err == nil && x.whole && x.codeOf(last) == proto.Unavailable
		known = false
		if !again || pause > longestPause {
			return last, err
		}
		select {
		case <-time.After(pause):
		case <-x.ctx().Done():
			return last, err
		}
	}
}

// nodesFor lists those that may answer for a session, best first. One that runs has only its own, unless that is down.
func (x *exchange) nodesFor(id string, session kube.Session) []kube.Node {
	owner := x.nodeList.Get(session.Node)
	if !session.Movable {
		// If the API server does not say at once, the node may well be there.
		ctx, cancel := context.WithTimeout(x.ctx(), time.Second)
		defer cancel()
		if confirmed, err := x.nodeList.Confirm(ctx, session.Node); err != nil || confirmed.State != proto.NodeDown {
			return []kube.Node{confirmed}
		}
	}
	all := x.nodeList.All()
	nodes := kube.Place(all, kube.Want{Machine: session.Machine, MemoryMB: int(session.MemoryMB), Seed: id})
	nodes = slices.DeleteFunc(nodes, func(n kube.Node) bool { return n.Name == owner.Name })
	memoryMB := int(session.MemoryMB)
	fitsElsewhere := len(nodes) > 0 && nodes[0].Fits(memoryMB)
	switch {
	case owner.State == proto.NodeReady && (owner.Fits(memoryMB) || !fitsElsewhere):
		return slices.Insert(nodes, 0, owner)
	case owner.State != proto.NodeDown:
		return append(nodes, owner)
	case len(nodes) == 0:
		// None can run it, and any can say so.
		return x.anyNodes(id)
	}
	return nodes
}

// offer sends the request to each node in turn, for as long as they cannot be reached or have no room.
func (x *exchange) offer(nodes []kube.Node, also ...proto.Code) (last *http.Response, err error) {
	err = proto.Errorf(proto.Unavailable, "no node of the fleet is ready")
	for _, node := range nodes[:min(len(nodes), mostTries)] {
		response, failure := x.send(x.ctx(), node)
		if errors.Is(failure, kube.ErrUnreached) {
			if last == nil {
				err = proto.Errorf(proto.Unavailable,
					"node %s does not answer, and if that lasts its sessions will be reported lost: %v",
					node.Name, failure)
			}
			continue
		}
		discard(last)
		last, err = response, failure
		if err != nil || !x.whole || len(nodes) == 1 {
			break
		}
		if code := x.codeOf(last); code != proto.NoCapacity && !slices.Contains(also, code) {
			break
		}
	}
	return last, err
}

// resolve gives the id that a ref stands for, or "" if the caller sees no such session.
func (x *exchange) resolve(ref string) (string, error) {
	if _, known := x.directory.get(ref); known {
		return ref, nil
	}
	if own := x.ownSession(); kube.IsSessionID(own) {
		return own, nil
	}
	if kube.IsSessionID(ref) {
		if _, err := x.cluster.Sessions.Get(x.ctx(), ref); proto.CodeOf(err) != proto.NotFound {
			return ref, err
		}
	}
	caller, known := x.tenancy(ref)
	if !known {
		return "", nil
	}
	ids := x.directory.find(ref, caller)
	if len(ids) == 0 && !kube.IsSessionID(ref) {
		// It may have been made a moment ago.
		where := kube.Where{"tenant": caller.Sees}
		if mayStartAnID := strings.Trim(ref, "0123456789abcdef") == ""; !mayStartAnID {
			where["name"] = ref
		}
		objects, err := x.cluster.Sessions.List(x.ctx(), where)
		if err != nil {
			return "", err
		}
		listed := map[string]kube.Session{}
		for _, o := range objects {
			listed[o.Name] = o.Spec
		}
		ids = matching(listed, ref, caller)
	}
	if len(ids) > 1 {
		return "", proto.Errorf(proto.Conflict,
			"%d sessions have an id that starts with %s; give more of it", len(ids), proto.Quote(ref))
	}
	return cmp.Or(ids...), nil
}

// tenancy asks a node whose the request's credential is, if there is a name to look for.
func (x *exchange) tenancy(ref string) (caller kube.Tenancy, known bool) {
	if proto.CheckName("", ref) != nil {
		return caller, false
	}
	// The method and the path are constants, so this cannot fail.
	r, _ := http.NewRequestWithContext(x.ctx(), http.MethodGet, kube.CallPrefix+kube.TenantCall, http.NoBody)
	r.Header = x.r.Header.Clone()
	if key := r.Header.Get("X-API-Key"); key != "" {
		r.Header.Set("Authorization", "Bearer "+key)
	}
	for _, name := range []string{"Upgrade", "Connection", "Expect", kube.SchemeHeader} {
		r.Header.Del(name)
	}
	response, err := (&exchange{Gateway: x.Gateway, r: r}).offer(x.anyNodes(""))
	defer discard(response)
	if err != nil || response.StatusCode != http.StatusOK {
		return caller, false
	}
	err = json.NewDecoder(response.Body).Decode(&caller)
	return caller, err == nil
}

// listSessions tells the node which spans of time to read, so that a page does not cost it the whole list.
func (x *exchange) listSessions() (*http.Response, error) {
	query := x.r.URL.Query()
	limit, _ := strconv.Atoi(query.Get("limit")) // The node says what is wrong with it.
	if size, err := (paging.Page{Limit: limit}).Size(); err == nil {
		x.r.Header.Set(kube.StepsHeader, x.directory.steps(paging.TimeOf(query.Get("after")), size).String())
	}
	return x.toAny()
}

// toRecording also looks on the other nodes, since a recording stays where it was last written until it is stored.
func (x *exchange) toRecording() (*http.Response, error) {
	// A player asks for one range after another, and only one node should have to fetch a deleted session's.
	x.seed = x.r.PathValue("id")
	response, err := x.toSession(x.r.PathValue("id"))
	if err != nil || x.codeOf(response) != proto.NotFound {
		return response, err
	}
	discard(response)
	x.r.Header.Del(kube.SessionHeader)
	return x.toWhoeverHasIt()
}
