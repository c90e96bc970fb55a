// Package kube is the record that many servers share in Kubernetes: a Lease for each node, and custom resources
// for sessions, snapshots and whatever else holds for them all. It also says how its members know each other.
package kube

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/connrotation"
	"k8s.io/klog/v2"

	"github.com/carrel-vm/carrel/desktop/config"
	"github.com/carrel-vm/carrel/proto"
)

// Group is the API group of the custom resources, which deploy/chart/crds defines.
const Group = "carrel-vm.github.io"

// callTimeout bounds each call but a watch.
const callTimeout = 15 * time.Second

// Cluster is one namespace's record.
type Cluster struct {
	Sessions  Kind[Session]
	Snapshots Kind[Snapshot]
	Records   Kind[Record]
	leases    Kind[leaseSpec]
	// hangUp closes the connections to the API server.
	hangUp func()
}

// Connect makes no call. Without a kubeconfig it uses the pod's service account.
func Connect(settings config.Fleet) (*Cluster, error) {
	loading := &clientcmd.ClientConfigLoadingRules{ExplicitPath: settings.Kubeconfig}
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(loading, &clientcmd.ConfigOverrides{})
	rest, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("this is not a pod, so fleet.kubeconfig is required")
	}
	if err != nil {
		return nil, fmt.Errorf("fleet.kubeconfig: %w", err)
	}
	// A limit here would have a node's renewal wait behind its other calls. The API server has its own.
	rest.QPS, rest.UserAgent = -1, "carrel/"+proto.Version
	dialer := connrotation.NewDialer((&net.Dialer{Timeout: callTimeout}).DialContext)
	rest.Dial = dialer.DialContext
	client, err := dynamic.NewForConfig(rest)
	if err != nil {
		return nil, err
	}
	in := func(group, kind, plural string) resource {
		version := schema.GroupVersion{Group: group, Version: "v1"}
		return resource{client.Resource(version.WithResource(plural)).Namespace(settings.Namespace), version.WithKind(kind)}
	}
	return &Cluster{
		Kind[Session]{in(Group, "Session", "sessions")}, Kind[Snapshot]{in(Group, "Snapshot", "snapshots")},
		Kind[Record]{in(Group, "Record", "records")},
		Kind[leaseSpec]{in("coordination.k8s.io", "Lease", "leases")},
		dialer.CloseAll,
	}, nil
}

// Check reads an object of each kind, which shows that the kind is installed and may be read.
func (c *Cluster) Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	const name = "check"
	for _, r := range []resource{c.leases.resource, c.Sessions.resource, c.Snapshots.resource, c.Records.resource} {
		_, err := r.api.Get(ctx, name, metav1.GetOptions{})
		if err = r.explain(err, name); err != nil && proto.CodeOf(err) != proto.NotFound {
			return err
		}
	}
	return nil
}

// LogTo has Kubernetes's client write its few messages to a log.
func LogTo(log *slog.Logger) { klog.SetSlogLogger(log) }

// Object is one resource.
type Object[S any] struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              S `json:"spec"`
}

// Named is an object that does not exist yet.
func Named[S any](name string, spec S) Object[S] {
	return Object[S]{metav1.ObjectMeta{Name: name}, spec}
}

type resource struct {
	api  dynamic.ResourceInterface
	kind schema.GroupVersionKind
}

// Kind is the objects of one kind. What the API server cannot do is proto.Unavailable.
type Kind[S any] struct{ resource }

// ErrChanged refuses a write that was based on another version of an object than the present one.
var ErrChanged = proto.Errorf(proto.Unavailable, "another node has just changed it; try again")

func (r resource) explain(err error, name string) error {
	var status apierrors.APIStatus
	switch {
	case err == nil:
		return nil
	case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err):
		return ErrChanged
	case apierrors.IsRequestEntityTooLargeError(err):
		return proto.Errorf(proto.TooLarge, "it is more than Kubernetes stores in one object")
		// A kind that is not installed is not found either, and says nothing of any object.
	case apierrors.IsNotFound(err) && errors.As(err, &status) &&
		status.Status().Details != nil && status.Status().Details.Name == name && name != "":
		return proto.Errorf(proto.NotFound, "%s %s not found", r.kind.Kind, proto.Quote(name))
	}
	return proto.Errorf(proto.Unavailable, "the Kubernetes API server, asked of a %s: %v", r.kind.Kind, err)
}

func decode[S any](u *unstructured.Unstructured) (o Object[S], err error) {
	err = runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, &o)
	o.ManagedFields = nil
	return o, err
}

// Get reads an object as it is now.
func (k Kind[S]) Get(ctx context.Context, name string) (Object[S], error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	u, err := k.api.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return Object[S]{}, k.explain(err, name)
	}
	return decode[S](u)
}

// Where selects by fields of the spec. One that is empty selects all.
type Where map[string]string

func (k Kind[S]) selecting(where Where, options metav1.ListOptions) metav1.ListOptions {
	set := fields.Set{}
	for field, value := range where {
		if value != "" {
			set["spec."+field] = value
		}
	}
	options.FieldSelector = set.AsSelector().String()
	if k.kind.Group != Group {
		options.LabelSelector = nodeLabel
	}
	return options
}

// List reads objects as they are now.
func (k Kind[S]) List(ctx context.Context, where Where) ([]Object[S], error) {
	return k.ListWithin(ctx, where, Span{})
}

// ListWithin is List for the objects that were made in a span of time.
func (k Kind[S]) ListWithin(ctx context.Context, where Where, span Span) ([]Object[S], error) {
	ctx, cancel := context.WithTimeout(ctx, 4*callTimeout)
	defer cancel()
	list, err := k.api.List(ctx, k.selecting(where, metav1.ListOptions{LabelSelector: span.selector()}))
	if err != nil {
		return nil, k.explain(err, "")
	}
	objects := make([]Object[S], len(list.Items))
	for i := 0; i < len(objects) && err == nil; i++ {
		objects[i], err = decode[S](&list.Items[i])
	}
	return objects, err
}

// Put creates an object that has no version, and otherwise replaces that version. It returns the new one.
func (k Kind[S]) Put(ctx context.Context, o Object[S]) (Object[S], error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&o)
	if err != nil {
		return o, err
	}
	u := &unstructured.Unstructured{Object: content}
	u.SetGroupVersionKind(k.kind)
	if o.ResourceVersion == "" {
		u, err = k.api.Create(ctx, u, metav1.CreateOptions{})
	} else {
		u, err = k.api.Update(ctx, u, metav1.UpdateOptions{})
	}
	if err != nil {
		return o, k.explain(err, o.Name)
	}
	return decode[S](u)
}

// Delete removes that version of an object, or with none whichever there is. One that has gone is no error.
func (k Kind[S]) Delete(ctx context.Context, name, version string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var options metav1.DeleteOptions
	if version != "" {
		options.Preconditions = &metav1.Preconditions{ResourceVersion: &version}
	}
	if err := k.explain(k.api.Delete(ctx, name, options), name); proto.CodeOf(err) != proto.NotFound {
		return err
	}
	return nil
}
