package router

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"

	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/web/reply"
)

// defaultBody is the most that is kept of a body that need not be read here.
const defaultBody = 64 << 10

// exchange is one request, on its way to whichever nodes.
type exchange struct {
	*Gateway
	w http.ResponseWriter
	r *http.Request
	// body is what has been read of the request's. With whole, that is all of it, and it can be sent again.
	body        []byte
	read, whole bool
	// opaque means that the answer may be a guest's, whose refusals are no reason to send the request again.
	opaque bool
	// pinned means that, as far as the gateway knows, only one node can answer for the request's session.
	pinned bool
	// seed is optional. Requests that have the same, and that any node could answer, go to the same node.
	seed string
}

func (x *exchange) ctx() context.Context { return x.r.Context() }

// keepBody reads a body that is small, or that is needed. Any other is a stream, which may wait for its answer.
func (x *exchange) keepBody(needed bool) {
	if x.read || !needed && (x.r.ContentLength < 0 || x.r.ContentLength > defaultBody) {
		return
	}
	limit := x.settings.Limits.BodyBytes
	var err error
	x.body, err = io.ReadAll(io.LimitReader(x.r.Body, int64(limit)+1))
	x.read, x.whole = true, err == nil && len(x.body) <= limit
}

// send passes the request to a node. It can be called again if the body is whole, or if it failed with
// kube.ErrUnreached.
func (x *exchange) send(ctx context.Context, node kube.Node) (*http.Response, error) {
	x.keepBody(false)
	out := x.r.Clone(ctx)
	out.URL.Scheme = "https"
	out.URL.Host = node.Address
	out.RequestURI = ""
	out.Close = false
	// With no way to get the body again, the transport itself repeats only what has none.
	out.Body = io.NopCloser(io.MultiReader(bytes.NewReader(x.body), x.r.Body))
	if x.whole {
		out.Body = io.NopCloser(bytes.NewReader(x.body))
		out.ContentLength = int64(len(x.body))
		out.TransferEncoding = nil
		if len(x.body) == 0 {
			out.Body = nil
		}
	}
	if _, given := out.Header["User-Agent"]; !given {
		out.Header.Set("User-Agent", "")
	}
	if node.State == proto.NodeReady || x.pinned {
		out.Header.Set(kube.ReadyHeader, "true")
	}
	if node.Address == "" {
		return nil, kube.ErrUnreached
	}
	return x.peers.Transport.RoundTrip(out)
}

// codeOf reads the code of a refusal, at any door, and leaves it to be read again.
func (x *exchange) codeOf(response *http.Response) proto.Code {
	mayBeGuests := x.opaque && response.Header.Get(kube.AskHeader) == ""
	isSmall := response.ContentLength >= 0 && response.ContentLength <= defaultBody
	if mayBeGuests || !isSmall || response.StatusCode < http.StatusBadRequest {
		return ""
	}
	data, _ := io.ReadAll(response.Body) // Then it has no code.
	_ = response.Body.Close()
	response.Body = io.NopCloser(bytes.NewReader(data))
	var problem struct{ Code, Message any }
	_ = json.Unmarshal(data, &problem)
	code, _ := problem.Code.(string)
	message, _ := problem.Message.(string)
	// E2B's door has the code at the start of its message.
	before, _, _ := strings.Cut(message, ":")
	return proto.Code(cmp.Or(before, code))
}

func discard(response *http.Response) {
	if response != nil {
		_ = response.Body.Close() // It is not wanted.
	}
}

// errAnswered stands for a request that has had its answer already.
var errAnswered = errors.New("it has been answered")

// given is a transport that answers with a response that has come already.
type given struct{ response *http.Response }

func (g given) RoundTrip(*http.Request) (*http.Response, error) { return g.response, nil }

type buffers struct{ sync.Pool }

func (b *buffers) Get() []byte {
	if buffer, ok := b.Pool.Get().(*[]byte); ok {
		return *buffer
	}
	return make([]byte, 32<<10)
}

func (b *buffers) Put(buffer []byte) { b.Pool.Put(&buffer) }

var (
	copyBuffers buffers
	quiet       = log.New(io.Discard, "", 0)
)

// answer gives the client a node's answer, as a stream or a socket if it is one.
func (x *exchange) answer(response *http.Response, err error) {
	var refusal *proto.Error
	switch {
	case errors.Is(err, errAnswered):
	case errors.As(err, &refusal):
		reply.Error(x.w, err)
	case err != nil:
		// With no code, clients take it for a lost server, and ask again under the same idempotency key.
		http.Error(x.w, "the node was lost, and may have had the request: "+err.Error(), http.StatusBadGateway)
	default:
		kube.DropHeaders(response.Header)
		_ = http.NewResponseController(x.w).EnableFullDuplex() // HTTP/2 needs no leave for it.
		x.w.Header()["Content-Type"] = nil
		// The proxy would close a body that may still be on its way.
		r := x.r.WithContext(x.ctx())
		r.Body = http.NoBody
		proxy := httputil.ReverseProxy{
			Transport:  given{response},
			Rewrite:    func(*httputil.ProxyRequest) {},
			BufferPool: &copyBuffers,
			ErrorLog:   quiet,
		}
		proxy.ServeHTTP(x.w, r)
	}
}
