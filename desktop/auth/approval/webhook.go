package approval

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/carrel-vm/carrel/desktop/config"
	"github.com/carrel-vm/carrel/desktop/storage/database"
	"github.com/carrel-vm/carrel/proto"
)

const secretPrefix = "whsec_"

// A redirect would take the operation's arguments to a host that the operator did not name.
var client = &http.Client{Timeout: 15 * time.Second, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

// Hook is a webhook, signed as Standard Webhooks says.
type Hook struct {
	config.Webhook
	secret []byte
}

// OpenHooks reads the hooks' secrets, making those that do not exist.
func OpenHooks(settings []config.Webhook) (hooks []Hook, err error) {
	for _, hook := range settings {
		text, err := database.KeyFile(hook.SecretFile, func() string {
			secret := make([]byte, 32)
			_, _ = rand.Read(secret) // It never fails.
			return secretPrefix + base64.StdEncoding.EncodeToString(secret)
		})
		if err != nil {
			return nil, fmt.Errorf("a webhook's secret_file: %w", err)
		}
		secret, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(text, secretPrefix))
		if err != nil || len(secret) < 24 {
			return nil, fmt.Errorf("%s must hold %s and at least 24 bytes in base64; delete it to have one made", hook.SecretFile, secretPrefix)
		}
		hooks = append(hooks, Hook{hook, secret})
	}
	return hooks, nil
}

// Announce tries until the hook has taken it, or it is settled. It then returns the last failure.
func (h Hook) Announce(ctx context.Context, approval proto.Approval, settled <-chan struct{}) error {
	if h.Tenants != nil && !slices.Contains(h.Tenants, approval.Tenant) {
		return nil
	}
	approval.Text = ""
	body, err := json.Marshal(map[string]any{"type": "approval.requested", "timestamp": approval.CreatedAt, "data": approval})
	for delay := 500 * time.Millisecond; err == nil; delay = min(2*delay, time.Minute) {
		failure := h.post(ctx, approval.ID, body)
		if failure == nil {
			break
		}
		select {
		case <-time.After(delay):
		case <-settled:
			return failure
		case <-ctx.Done():
			return failure
		}
	}
	return err
}

func (h Hook) post(ctx context.Context, id string, body []byte) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, h.URL, bytes.NewReader(body))
	if err != nil {
		return err
	}
	now, mac := strconv.FormatInt(time.Now().Unix(), 10), hmac.New(sha256.New, h.secret)
	fmt.Fprintf(mac, "%s.%s.%s", id, now, body)
	request.Header = http.Header{
		"Content-Type": {"application/json"}, "Webhook-Id": {id}, "Webhook-Timestamp": {now},
		"Webhook-Signature": {"v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))},
	}
	response, err := client.Do(request)
	// The address may have a secret in its path, so it stays out of the log.
	if failure := new(url.Error); errors.As(err, &failure) {
		return fmt.Errorf("%s: %w", request.URL.Host, failure.Err)
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("%s answered %s", request.URL.Host, response.Status)
	}
	return nil
}
