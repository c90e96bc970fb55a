package fleet

import (
	"context"
	"net/http"
	"strings"

	"github.com/carrel-vm/carrel/fleet/kube"
)

// hints are what a gateway says of the rest of the fleet, beside a request. None widens what the caller may see.
type hints struct {
	steps kube.Steps
	// asked are all the nodes that have been sent the request, if more than this one could have been.
	asked []string
}

type hintsKey struct{}

// WithHints gives a request's context what a gateway has put in its headers.
func WithHints(ctx context.Context, header http.Header) context.Context {
	return context.WithValue(ctx, hintsKey{}, hints{
		steps: kube.ParseSteps(header.Get(kube.StepsHeader)),
		asked: strings.FieldsFunc(header.Get(kube.AskedHeader), func(r rune) bool { return r == ',' }),
	})
}

func hintsOf(ctx context.Context) hints {
	found, _ := ctx.Value(hintsKey{}).(hints)
	return found
}

// answersForTheRest reports whether a node is to add what is stored to its answer.
func (h hints) answersForTheRest(node string) bool { return len(h.asked) > 0 && h.asked[0] == node }
